"""From people and what the user says of each stage, to the arrays that the estimators read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from beliefjax.compute.chunks import bucket
from beliefjax.errors import InputError, located
from beliefjax.regimes import leaving
from beliefjax.regimes.bases import require_independent
from beliefjax.regimes.courses import Course, courses, holds
from beliefjax.regimes.decisions import Cohort, Decision, Linear, Tabular
from beliefjax.regimes.expressions import require_finite, require_labels
from beliefjax.regimes.logit import Logit
from beliefjax.regimes.people import People
from beliefjax.regimes.sample import Sample
from beliefjax.regimes.stages import Stage, Timeline
from beliefjax.regimes.syntax import parse
from beliefjax.regimes.terms import Model, fitted_terms


@dataclass(frozen=True)
class Study:
    """One entry for each stage in every list."""

    people: People
    stages: Sequence[Stage]
    outcome: str
    timeline: Timeline
    sample: Sample
    courses: list[Course]
    models: list[dict[str, Model]]
    """By the stage's keys; none for a table."""
    cohort: Cohort

    @property
    def weights(self) -> np.ndarray:
        """[1, n]: the data as they are."""
        return self.sample.mass[None]

    def effects(self, k: int) -> list[str]:
        """The names of stage k's contrast coefficients, or with `tailoring` those of its rule."""
        models, stage = self.models[k], self.stages[k]
        names, course = models.get("tailoring", models["contrast"]).basis.names, self.courses[k]
        later = [course.treatments[i] for i in course.later]
        if len(later) == 1:
            return names
        return [f"{stage.treatment}[{label}]:{name}" for label in later for name in names]

    def doubts(self) -> Iterator[str]:
        """Where an empty treatment may not mean that there was no decision."""
        for stage, before, course in zip(
            self.stages[1:], self.courses, self.courses[1:], strict=False
        ):
            name, count = stage.treatment, self.sample.counts @ course.absent
            if (
                stage.eligible is not None
                and (wrong := course.absent & (holds(stage.eligible, self.people) == 1)).any()
            ):
                yield (
                    f"{self.sample.counts @ wrong:,} people are eligible for {name} and have an "
                    "outcome but no treatment; they are taken to have had no such decision"
                )
            elif count and before.left.any():
                yield (
                    f"some with no {name} have an outcome and some have none, and one model of "
                    f"leaving serves them and the treated; say who had a decision with eligible"
                )

    def require_estimable(self) -> None:
        """Refuse a regression whose contrasts the data cannot tell from its other terms."""
        for stage, course, models in zip(self.stages, self.courses, self.models, strict=True):
            if not models:
                continue
            names, terms = [*models["baseline"].basis.names], [models["baseline"].basis.terms]
            contrast = models["contrast"].design
            for k in course.later:
                given = f"{stage.treatment}[{course.treatments[k]}]"
                names += [f"{given}:{name}".removesuffix(":Intercept") for name in contrast.names]
                terms.append(np.where(course.took[k], contrast.matrix(self.people), 0))
            with located(f"the baseline and contrast of {stage.treatment}"):
                rows = course.deciding & ~course.left
                require_independent(names, np.concatenate(terms)[:, rows])


def _choice_terms(course: Course, balanced: Model | None) -> dict[str, np.ndarray]:
    """What a baseline needs where not all people chose among the same treatments.

    Each set that shares no treatment with another needs its own level. And dWOLS weighs the open
    treatments equally, so it is robust only beside the contrast's terms times that equal share.
    """
    found: dict[str, Any] = {}
    for first in sorted({course.groups[k] for k in course.later})[1:]:
        members = np.equal(course.groups, first)
        labels = " or ".join(np.array(course.treatments)[members])
        found[f"choice of {labels}"] = course.open[members].any(0)
    if balanced is not None and (course.open[:, course.deciding] == 0).any():
        shares, own = course.open / course.open.sum(0).clip(1), balanced.basis
        for k, (name, term) in product(course.later, zip(own.names, own.terms, strict=True)):
            found[f"share of {course.treatments[k]}:{name}"] = shares[k] * term
    return found


def choice_model(design: np.ndarray, course: Course) -> Logit:
    """Of which treatment was given."""
    later = list(course.later)
    no_reference = course.deciding & ~np.delete(course.open, later, 0).any(0)
    took, is_open = course.took[later], course.open[later]
    return Logit(design, took, is_open, no_reference, np.zeros(took.shape))


def _linear(
    stages: Sequence[Stage], course: Course, people: People, given: set[str], method: str
) -> tuple[dict[str, Model], Linear]:
    """`stages` are this one, and the next if there is one."""
    stage, keys = stages[0], ["contrast", "propensity"]
    keys += ["tailoring"] * (method == "direct" and stage.tailoring is not None)
    models = {key: fitted_terms(stage, key, course.deciding, people, given) for key in keys}
    spare = _choice_terms(course, models["contrast"] if method == "dwols" else None)
    models["baseline"] = fitted_terms(stage, "baseline", course.deciding, people, given, spare)
    censoring = leaving.by_formulas(stages, course, people, given)
    models |= {f"censoring {i}": model for i, (model, _) in enumerate(censoring)}
    return models, Linear(
        *course.arrays,
        censoring=tuple(logit for _, logit in censoring),
        baseline=models["baseline"].basis.matrix,
        contrast=models["contrast"].basis.matrix,
        tailoring=models["tailoring"].basis.matrix if "tailoring" in models else None,
        propensity=choice_model(models["propensity"].basis.matrix, course),
        later=course.later,
    )


def _tabular(k: int, course: Course, people: People, timeline: Timeline) -> Tabular:
    for name in timeline.fresh(k):
        people.refuse(course.deciding & ~people.columns[name].known, f"{name} is empty")
    index, count = people.histories(timeline.history(k))
    censoring = leaving.by_table(k, course, people, timeline)
    return Tabular(*course.arrays, censoring, history=index, histories=bucket(count))


def chosen(people: People, subset: str | None) -> People:
    """Those in the subset, without rows that are empty."""
    kept = np.any([column.known for column in people.columns.values()], axis=0)
    if subset is not None:
        with located(f'the subset "{subset}"'):
            require_labels(node := parse(subset), people)
            require_finite(node, inside := holds(subset, people), people, kept)
        kept &= inside == 1
    if not kept.any():
        raise InputError(f"{people.source}: there is nobody" + " in the subset" * bool(subset))
    return people.only(kept)


def prepare(
    people: People,
    stages: Sequence[Stage],
    outcome: str,
    timeline: Timeline,
    sample: Sample,
    method: str,
) -> Study:
    """Check the data against the stages."""
    earned = people.columns[outcome].numbers(outcome)
    known = ~np.isnan(earned)
    if not known.any():
        raise InputError(f"{people.source}: {outcome} is empty in every row")
    found = courses(stages, people, known, timeline)
    given = {people.headers[stage.treatment] for stage in stages}
    models, decisions = list[dict[str, Model]](), list[Decision]()
    for k, course in enumerate(found):
        leaving.require_formulas(stages[k : k + 2], course, people, outcome)
        if method == "tabular":
            models.append({})
            decisions.append(_tabular(k, course, people, timeline))
        else:
            fitted, decision = _linear(stages[k : k + 2], course, people, given, method)
            models.append(fitted)
            decisions.append(decision)
    cohort = Cohort(tuple(decisions), np.nan_to_num(earned), known * 1.0)
    return Study(people, stages, outcome, timeline, sample, found, models, cohort)
