"""The steps of `evaluate`: test overlap, fit the nuisance models, bootstrap, bound and warn.

The estimators are importance sampling, the direct method, doubly robust estimation and marginalised
importance sampling.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from beliefjax.compute.profile import profile
from beliefjax.compute.streams import Stream
from beliefjax.data.log import Unread
from beliefjax.offline.bounds.betting import betting_interval
from beliefjax.offline.bounds.manski import manski_bounds, model_based_manski_bounds
from beliefjax.offline.bounds.ranges import RewardRanges
from beliefjax.offline.bounds.sensitivity import PolicyProbabilities, SensitivityAnalysis
from beliefjax.offline.data.columns import Column, is_compilable
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.setting import Mask, Table
from beliefjax.offline.data.targets import Target, TargetProbabilities
from beliefjax.offline.data.transitions import Transitions
from beliefjax.offline.diagnostics import assumptions, warnings
from beliefjax.offline.diagnostics.identification import Identification, identify
from beliefjax.offline.diagnostics.influence import Influence, influence_on_mean
from beliefjax.offline.diagnostics.markov_test import history_predicts
from beliefjax.offline.diagnostics.omitted_variables import (
    predictors_of_action,
    predictors_of_censoring,
)
from beliefjax.offline.diagnostics.support import impossible_actions
from beliefjax.offline.estimators.from_log import Nuisances, bootstrap_estimates, fit_nuisances
from beliefjax.offline.estimators.statistics import Scalar
from beliefjax.offline.nuisance.fold_models import FoldModels
from beliefjax.offline.nuisance.propensity_model import propensities_of
from beliefjax.offline.results import Evaluation
from beliefjax.stats.estimates import Estimate, Interval

_MARKOV_TEST_DECISIONS = 2**17


class _Bounds(NamedTuple):
    point: Interval
    with_sampling_error: Interval


@dataclass(frozen=True, eq=False)
class Evaluator:
    """One log and the options of `evaluate`. It caches what all targets share."""

    dataset: Dataset
    behaviour: Table | None
    q_values: Table | None
    ranges: RewardRanges
    unread: Unread | None
    horizon_is_default: bool
    unseen_limit: float
    level: float
    resamples: int

    def evaluate(self, targets: list[Target]) -> list[Evaluation]:
        """Evaluate all targets on one set of resamples."""
        identifications = [self._identify(target) for target in targets]
        nuisances = [self._fit_nuisances(identification) for identification in identifications]
        draws = bootstrap_estimates(self.dataset, nuisances, self.resamples)
        is_float32 = self.dataset.device is not None and not profile().has_float64
        if is_float32 and not np.isfinite(jax.tree.leaves(draws)).all():
            # The state ratios of mis are not logarithms, and can overflow.
            on_host = replace(self.dataset, may_use_device=False)
            return replace(self, dataset=on_host).evaluate(targets)
        logged = self._with_interval(draws.logged)
        on_logged = influence_on_mean(self.dataset, logged.value)
        return [
            self._evaluation(identification, estimates, logged, on_logged)
            for identification, estimates in zip(identifications, draws.estimates, strict=True)
        ]

    def _identify(self, target: Target) -> Identification:
        return identify(
            self.dataset,
            target,
            self._propensities,
            propensities_are_known=not self._propensities_are_estimated,
            impossible=self._impossible_actions if target.gives_all_actions else None,
            unseen_limit=self.unseen_limit,
        )

    def _fit_nuisances(self, identification: Identification) -> Nuisances:
        if not identification.identified:
            return Nuisances(identification.log_ratios)
        occupancy = identification.overlap.occupancy if identification.shows_cells else None
        target, log_ratios = identification.target, identification.log_ratios
        models = self._fold_models if target.gives_all_actions and self.q_values is None else None
        return fit_nuisances(self.dataset, target, log_ratios, occupancy, self.q_values, models)

    def _evaluation(
        self,
        identification: Identification,
        draws: Mapping[str, Scalar],
        logged: Estimate,
        on_logged: Influence,
    ) -> Evaluation:
        overlap, identified = identification.overlap, identification.identified
        estimates = {key: self._with_interval(each) for key, each in draws.items() if identified}
        guaranteed_interval = self._guaranteed_interval(identification)
        bounds = None if identified else self._bounds(identification)
        return Evaluation(
            identified=identified,
            estimates=estimates,
            bounds=bounds.point if bounds else None,
            bounds_interval=bounds.with_sampling_error if bounds else None,
            guaranteed_interval=guaranteed_interval,
            logged=logged,
            coverage=overlap.coverage,
            warnings=self._warnings(identification, estimates, on_logged),
            assumptions=self._assumptions(identification, guaranteed_interval is not None),
            _sensitivity=self._sensitivity(identification.target),
            weight_concentration=overlap.concentration,
            horizon=self.dataset.horizon,
        )

    # Estimates and bounds

    def _with_interval(self, draws: Scalar) -> Estimate:
        summary = self.dataset.summary
        origin = (self.level, self.dataset.seed, self.resamples, *summary.fingerprint.tolist())
        # The device draws other resamples than the host.
        ordering = int(summary.ordering) if self.dataset.device is None else ~int(summary.ordering)
        return Estimate.of(np.asarray(draws), origin, ordering=ordering)

    def _bounds(self, identification: Identification) -> _Bounds:
        dataset, overlap = self.dataset, identification.overlap
        draws = manski_bounds(
            dataset,
            self.ranges,
            identification.log_ratios,
            overlap.exit_probability,
            self.resamples,
        )
        # The quantiles of an infinite bound are NaN, which `fmin` and `fmax` then ignore.
        with np.errstate(invalid="ignore"):
            low, high = self._with_interval(draws.low), self._with_interval(draws.high)
        lower, upper = low.value, high.value
        if self._bounds_need_model(identification):
            assert overlap.occupancy is not None
            assert overlap.unsupported is not None
            lower, upper = model_based_manski_bounds(
                dataset, self.ranges, overlap.occupancy, overlap.unsupported
            )
        widened = (float(np.fmin(low.interval[0], lower)), float(np.fmax(high.interval[1], upper)))
        return _Bounds(point=(lower, upper), with_sampling_error=widened)

    def _bounds_need_model(self, identification: Identification) -> bool:
        """Whether no episode has any weight, while the empirical MDP can still say something."""
        coverage = identification.overlap.coverage
        return bool(
            coverage.effective_sample_size == 0
            and coverage.lacking_mass < 1 - 1e-9
            and identification.unfollowed_mass == 0
            and identification.target.table is not None
            and self.dataset.shape.steps > 1
            and np.isfinite(self.ranges.reward).all()
            and not identification.overlap.has_weight_deficit
        )

    def _guaranteed_interval(self, identification: Identification) -> Interval | None:
        if not identification.identified or self._propensities_are_estimated:
            return None
        return betting_interval(self.dataset, self.ranges, identification.log_ratios, self.level)

    def _sensitivity(self, target: Target) -> SensitivityAnalysis:
        dataset, pieces = self.dataset, self.dataset.pieces
        of_piece = Partial(_probabilities, target.on, self._propensities, dataset.continuation)
        if dataset.device is None or not is_compilable(of_piece):
            return SensitivityAnalysis(pieces.map(of_piece), dataset.discounts)
        # The host has not computed these columns, and need not unless the analysis is asked for.
        lazily = Stream(partial(map, of_piece, pieces), pieces.count, pieces.shared)
        return SensitivityAnalysis(lazily, dataset.discounts)

    # Warnings and assumptions

    def _warnings(
        self,
        identification: Identification,
        estimates: Mapping[str, Estimate],
        on_logged: Influence,
    ) -> tuple[str, ...]:
        dataset, estimated = self.dataset, self._propensities_are_estimated
        identified, is_tabular = identification.identified, identification.target.table is not None
        fits_dm = identified and is_tabular and self.q_values is None
        sentences = [
            *warnings.about_support(dataset, identification, fits_dm),
            *warnings.about_follow_up(dataset, identification.unfollowed_mass),
            *warnings.about_unread_columns(self._predictors_of_action),
            *warnings.about_censoring(self._predictors_of_censoring),
        ]
        if identification.target.is_reduced:
            sentences.append(warnings.NO_TABLES)
        if identified:
            sentences += warnings.about_weights(dataset, identification, estimated)
        if identified or np.isfinite(self.ranges.of_return(dataset)).any():
            sentences += warnings.about_intervals(dataset, identification, estimates, on_logged)
        else:
            sentences.append(warnings.NO_RANGE)
        if fits_dm and identification.shows_cells:
            sentences += warnings.about_pooling(dataset, identification)
        markov = identified and self._estimates_assume_markov(identification)
        if markov or estimated:
            sentences += warnings.about_history(self._history_predicts, estimated, markov)
        return (*sentences, *warnings.about_horizon(dataset, self.horizon_is_default))

    def _assumptions(self, identification: Identification, is_guaranteed: bool) -> tuple[str, ...]:
        identified, estimated = identification.identified, self._propensities_are_estimated
        has_range = np.isfinite(self.ranges.of_return(self.dataset)).any()
        uses_ranges = is_guaranteed or (has_range and not identified)
        applies = {
            assumptions.NO_CONFOUNDING: True,
            assumptions.ESTIMATED_PROPENSITIES: estimated,
            assumptions.TRUE_PROPENSITIES: not estimated,
            assumptions.UNSEEN_BY_CHANCE: identified and identification.unseen_by_chance,
            assumptions.MARKOV_STATE: identified and self._estimates_assume_markov(identification),
            assumptions.EXACT_VALUES: identified and self.q_values is not None,
            assumptions.GIVEN_RANGES: uses_ranges,
            assumptions.NO_EARLY_END: uses_ranges and self._ranges_assume_no_early_end(),
            assumptions.MARKOV_BOUNDS: not identified and self._bounds_need_model(identification),
            **dict.fromkeys(assumptions.about_ends(self.dataset, self.horizon_is_default), True),
            assumptions.INDEPENDENT_EPISODES: True,
            assumptions.SAMPLING_ERROR_ONLY: identified,
            assumptions.BOUNDS_OMIT_SAMPLING_ERROR: not identified,
            assumptions.FIXED_WEIGHTS: estimated or self.dataset.censoring is not None,
        }
        return tuple(sentence for sentence, is_assumed in applies.items() if is_assumed)

    def _estimates_assume_markov(self, identification: Identification) -> bool:
        """A tabular target gets dm and mis. With one step, there is no history to matter."""
        return identification.target.table is not None and self.dataset.shape.steps > 1

    def _ranges_assume_no_early_end(self) -> bool:
        """An early end would earn 0, which matters only if the reward's range excludes 0."""
        dataset, reward = self.dataset, self.ranges.reward
        return dataset.shortest_episode == dataset.horizon > 1 and (
            reward.low > 0 or reward.high < 0
        )

    # What all targets share

    @property
    def _propensities_are_estimated(self) -> bool:
        return self.behaviour is None and "propensity" not in self.dataset.log.columns

    @cached_property
    def _propensities(self) -> Column:
        return propensities_of(self.dataset, self.behaviour)

    @cached_property
    def _fold_models(self) -> FoldModels | None:
        return None if self.dataset.device is None else FoldModels.of(self.dataset)

    @cached_property
    def _impossible_actions(self) -> Mask:
        return impossible_actions(self.dataset, self.behaviour)

    @cached_property
    def _predictors_of_action(self) -> list[str]:
        sample = self.unread() if self.unread and self._propensities_are_estimated else None
        return [] if sample is None else predictors_of_action(sample)

    @cached_property
    def _predictors_of_censoring(self) -> list[str]:
        censoring = self.dataset.censoring
        return (
            predictors_of_censoring(self._sample, censoring.shows_next_state) if censoring else []
        )

    @cached_property
    def _sample(self) -> Transitions:
        return self.dataset.head(_MARKOV_TEST_DECISIONS)

    @cached_property
    def _history_predicts(self) -> dict[str, bool | None]:
        return history_predicts(self._sample, _MARKOV_TEST_DECISIONS)


def _probabilities(
    target: Callable[[Transitions], TargetProbabilities],
    propensities: Column,
    continuation: Column | None,
    piece: Transitions,
) -> PolicyProbabilities:
    probability = target(piece).of_logged_action
    if continuation is not None:
        probability = probability * piece.at_previous(continuation(piece)).clip(1)
    return PolicyProbabilities(piece, target=probability, propensity=propensities(piece))
