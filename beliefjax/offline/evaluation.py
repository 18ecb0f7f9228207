"""`evaluate`: say whether the logs can value a policy, and only then what it is worth."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from beliefjax.errors import InputError
from beliefjax.model.log import in_terms_of
from beliefjax.model.pomdp import POMDP
from beliefjax.model.validation import whole_number
from beliefjax.offline import cautions, dynamics
from beliefjax.offline.bootstrap import Quantities, resampled
from beliefjax.offline.bounds import Ranges, guaranteed, identified_set, modelled_set
from beliefjax.offline.coverage import Survey, impossible_actions, survey
from beliefjax.offline.diagnosis import Memory, memories
from beliefjax.offline.estimators import NAMES, Weighted, combined, log_ratios
from beliefjax.offline.frequencies import estimated_propensities
from beliefjax.offline.results import Estimate, Evaluation
from beliefjax.offline.sensitivity import Sensitivity
from beliefjax.offline.steps import Steps, logged
from beliefjax.offline.targets import Target, named, table_for, target_of, with_actions_of
from beliefjax.planning.policies import TabularPolicy

RESAMPLES = 1000
UNSEEN_LIMIT = 0.1
_TESTED = 2**17


class _Prepared(NamedTuple):
    """One target, ready for the bootstrap."""

    target: Target
    ratios: np.ndarray
    survey: Survey
    identified: bool
    weighted: Quantities
    plain: dict[str, np.ndarray]
    """For each episode: the `baseline` of dr, and the terms whose means are dm and mis."""


@dataclass(frozen=True, eq=False)
class Evaluator:
    """What all targets on one log share."""

    steps: Steps
    behaviour: np.ndarray | None
    q_values: np.ndarray | None
    ranges: Ranges
    level: float
    resamples: int
    unseen_limit: float

    @property
    def _estimated(self) -> bool:
        return self.behaviour is None and "propensity" not in self.steps.columns

    @cached_property
    def propensities(self) -> np.ndarray:
        """Logged, or from the behaviour table, or estimated."""
        steps, found = self.steps, self.steps.columns.get("propensity")
        if self.behaviour is None:
            if found is None and steps.log.passive:
                raise InputError("the log has neither actions nor propensities")
            return estimated_propensities(steps) if found is None else found
        table = self.behaviour[steps.time, steps.state, steps.action]
        if (wrong := (table == 0) | (found is not None and np.abs(found - table) > 0.0051)).any():
            given = table[row := np.argmax(wrong)]
            said = f"gives this action {given:.6g}" if given else "lacks or rules out this action"
            steps.fail(row, f"the behaviour table {said}, which the log contradicts")
        return table

    @cached_property
    def _ruled_out(self) -> np.ndarray:
        return impossible_actions(self.steps, self.behaviour)

    @cached_property
    def _memories(self) -> dict[str, Memory | None]:
        return memories(self.steps, _TESTED)

    def _values(self, target: Target, known: bool) -> np.ndarray:
        steps, supplied = self.steps, self.q_values
        if supplied is None:
            return dynamics.cross_fitted(steps, target)
        if not known:
            raise InputError("q_values need the target's probability of every action")
        if (missing := np.isnan(supplied)).any():
            if (needed := target.mean(steps, 1.0 * missing) > 0).any():
                steps.fail(
                    np.argmax(needed), "the table of values lacks an action that the target takes"
                )
            supplied = np.nan_to_num(supplied)
        return dynamics.at_decisions(steps, target, supplied)

    def _by_model(self, one: _Prepared) -> bool:
        """Whether the bounds need the Markov assumption, for want of any weight."""
        bounded = np.isfinite(self.ranges.reward).all() and not one.survey.betrayed
        return bool(
            bounded
            and one.target.table is not None
            and self.steps.shape[0] > 1
            and not one.survey.coverage.effective_sample_size
            and one.survey.coverage.lacking_mass < 1 - 1e-9
        )

    def _prepare(self, target: Target) -> _Prepared:
        steps, known = self.steps, target.table is not None or target.rows is not None
        ratios, plain, by_step = log_ratios(target.chosen, self.propensities), {}, [steps.reward]
        ruled_out = self._ruled_out if known else None
        found = survey(steps, target, ratios, ruled_out)
        identified = not found.impossible and found.coverage.lacking_mass <= self.unseen_limit
        if identified and not steps.discount:
            # Later steps are worth nothing, so they need no coverage; but then they cannot weigh.
            later = survey(replace(steps, discount=1.0), target, ratios, ruled_out)
            if later.impossible or later.coverage.lacking_mass:
                found = survey(
                    steps, target, ratios := np.where(steps.time > 0, 0, ratios), ruled_out
                )
        if identified and (known or self.q_values is not None):
            supplied, (q, v) = self.q_values, self._values(target, known)
            by_step.append(surprise := steps.reward - q + steps.discount * steps.later(v))
            plain["baseline"] = first = np.where(
                steps.lengths > 0, v.take(steps.starts, mode="clip"), 0
            )
            if supplied is not None:
                plain["dm"] = first
            elif target.table is not None and found.occupancy is not None:
                # The fit's own error, to first order, is the mean of its weighted surprises.
                shares = (found.occupancy / steps.counts.clip(1)).ravel()[steps.cell] * len(first)
                influence = steps.summed(shares * surprise)
                plain["dm"] = first + influence - influence.mean()
            if target.table is not None:
                plain["mis"] = dynamics.marginalised(steps, np.exp(ratios))
        weighted = Quantities(ratios, by_step, [steps.returns])
        return _Prepared(target, ratios, found, identified, weighted, plain)

    def _said(self, one: _Prepared) -> tuple[tuple[str, ...], tuple[str, ...]]:
        steps, markov = self.steps, "mis" in one.plain
        warnings = cautions.about_lacks(one.survey, one.identified)
        assumed = [cautions.UNCONFOUNDED] + [cautions.ESTIMATED] * self._estimated
        if one.identified:
            warnings += cautions.about_weights(steps, one.survey, one.ratios, self._estimated)
            markov &= steps.shape[0] > 1
            if markov or self._estimated:
                warnings += cautions.about_memory(self._memories, self._estimated, markov)
            assumed += [cautions.MARKOV] * markov + [cautions.SUPPLIED] * (
                self.q_values is not None
            )
        elif not np.isfinite(self.ranges.whole(steps)).any():
            warnings.append("Give the range of a reward or of a return, to get finite bounds.")
        elif steps.lengths.min() == steps.horizon > 1 and np.prod(self.ranges.reward) > 0:
            assumed.append(cautions.FULL_LENGTH)
        assumed += [cautions.BY_MODEL] * (not one.identified and self._by_model(one))
        if steps.horizon > steps.shape[0]:
            warnings.append(
                f"No episode has over {steps.shape[0]} steps; each is taken to have ended."
            )
        return tuple(warnings), tuple(assumed)

    def _result(
        self, one: _Prepared, sums: Weighted, means: dict[str, np.ndarray], origin: Any
    ) -> Evaluation:
        steps, estimates, bounds, widened, sure = self.steps, {}, None, None, None
        if one.identified:
            draws = combined(sums, means["count"], means.get("baseline"), steps.discounts)
            draws = {k: v for k, v in draws.items() if k != "dm"} | means
            if not one.survey.coverage.effective_sample_size:
                del draws["snis"], draws["snpdis"]
            estimates = {name: Estimate.of(draws[name], origin) for name in NAMES if name in draws}
            sure = (
                None if self._estimated else guaranteed(steps, self.ranges, one.ratios, self.level)
            )
        else:
            sides = identified_set(steps, self.ranges, one.ratios, one.survey.exits, self.resamples)
            with np.errstate(invalid="ignore"):
                lower, upper = (Estimate.of(side, origin) for side in sides)
            bounds = (lower.value, upper.value)
            if self._by_model(one):
                bounds = modelled_set(steps, self.ranges, one.survey)
            widened = (
                float(np.fmin(lower.interval[0], bounds[0])),
                float(np.fmax(upper.interval[1], bounds[1])),
            )
        rest = (Estimate.of(means["logged"], origin), one.survey.coverage, *self._said(one))
        sensitivity = Sensitivity(steps, one.target.chosen, self.propensities)
        return Evaluation(one.identified, estimates, bounds, widened, sure, *rest, sensitivity)

    def __call__(self, targets: list[Target]) -> list[Evaluation]:
        """All share one set of resamples."""
        steps, prepared = self.steps, list(map(self._prepare, targets))
        returns = steps.returns
        plain = [returns, *(terms for one in prepared for terms in one.plain.values())]
        sums, (count, *totals) = resampled(
            steps, [one.weighted for one in prepared], plain, self.resamples
        )
        means = iter(total / count for total in totals)
        shared = {"count": count, "logged": next(means)}
        origin = (
            self.level,
            steps.seed,
            self.resamples,
            len(steps.time),
            returns @ np.arange(len(returns)),
        )
        return [
            self._result(one, own, shared | {name: next(means) for name in one.plain}, origin)
            for one, own in zip(prepared, sums, strict=True)
        ]


def evaluate(
    logs: Any,
    target: Any = None,
    *,
    model: POMDP | None = None,
    behaviour: Any = None,
    q_values: Any = None,
    discount: float = 1.0,
    horizon: int | None = None,
    reward_range: tuple[float, float] | None = None,
    return_range: tuple[float, float] | None = None,
    unseen_limit: float = UNSEEN_LIMIT,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Any:
    """An `Evaluation` of the first `horizon` steps; for a dict of targets, a dict of them.

    `target` is a table [A], [O,A] or [T,O,A]; a policy, with its `model` if it goes by the history;
    a function from `Histories` to probabilities [B,T,A]; or None, for the log's own column.
    `behaviour` and `q_values` are such tables too, and are otherwise logged or cross-fitted.
    """
    if not (0 < level < 1 and 0 <= unseen_limit <= 1):
        raise InputError("level must be between 0 and 1, and unseen_limit from 0 to 1")
    given = target if isinstance(target, dict) else {None: target}
    own = logged(logs)
    log = own if model is None else in_terms_of(model, own)

    def by_name(name: str, table: Any, **options: Any) -> Any:
        """An array's axes are the log's as it was given; a policy's are its model's."""
        plain = own.actions and not isinstance(table, TabularPolicy)
        return named(name, table, own if plain else log, **options)

    given = {key: by_name("the target", one) for key, one in given.items()}
    behaviour = by_name("the behaviour table", behaviour)
    q_values = by_name("q_values", q_values, probabilities=False)
    if not all(
        table is None or isinstance(table, TabularPolicy) for table in (behaviour, q_values)
    ):
        raise InputError("behaviour and q_values must be tables")
    steps = Steps.of(
        with_actions_of(log, *given.values(), behaviour), discount, horizon, seed
    ).checked()
    evaluator = Evaluator(
        steps,
        None if behaviour is None else table_for("the behaviour table", behaviour, steps),
        None if q_values is None else table_for("q_values", q_values, steps, np.nan),
        Ranges.of(steps, reward_range, return_range),
        level,
        whole_number("resamples", resamples),
        unseen_limit,
    )
    found = evaluator([target_of(one, model, steps) for one in given.values()])
    return dict(zip(given, found, strict=True)) if isinstance(target, dict) else found[0]
