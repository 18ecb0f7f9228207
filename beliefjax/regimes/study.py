"""From people and what the user says of each stage, to the arrays that the estimators read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from beliefjax.errors import InputError, located
from beliefjax.regimes.bases import Basis, basis, independent, require_independent
from beliefjax.regimes.courses import Course, courses, holds
from beliefjax.regimes.decisions import Cohort, Decision, Linear, Tabular
from beliefjax.regimes.expressions import require_finite, require_labels
from beliefjax.regimes.logit import Logit
from beliefjax.regimes.people import People
from beliefjax.regimes.sample import Sample
from beliefjax.regimes.stages import Stage, Timeline, where
from beliefjax.regimes.syntax import parse
from beliefjax.regimes.terms import Design


class Model(NamedTuple):
    """A formula, as it was fitted."""

    design: Design
    basis: Basis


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


def _model(
    stage: Stage,
    key: str,
    rows: np.ndarray,
    people: People,
    given: Collection[str],
    spare: dict[str, np.ndarray] | None = None,
) -> Model:
    """Fitted to these rows. Of the `spare` terms it takes those that add something."""
    formula = getattr(stage, key) or "1"
    with located(where(stage, key, formula)):
        design = Design.of(formula, people, rows, given)
        names, matrix = design.names, design.matrix(people)
        people.refuse(rows & ~np.isfinite(matrix).all(0), "a product of its terms is too large")
        if spare:
            wider = np.vstack([np.where(rows, matrix, 0), *spare.values()])
            kept = sorted({*range(len(names)), *independent(wider)})
            names, matrix = [[*names, *spare][i] for i in kept], wider[kept]
        return Model(design, basis(names, matrix, rows))


def choice_model(design: np.ndarray, course: Course) -> Logit:
    """Of which treatment was given."""
    later = list(course.later)
    no_reference = course.deciding & ~np.delete(course.open, later, 0).any(0)
    took, is_open = course.took[later], course.open[later]
    return Logit(design, took, is_open, no_reference, np.zeros(took.shape))


def _linear(
    stage: Stage, course: Course, people: People, given: set[str], method: str
) -> tuple[dict[str, Model], Linear]:
    keys = ["contrast", "propensity"]
    keys += ["tailoring"] * (method == "direct" and stage.tailoring is not None)
    models = {key: _model(stage, key, course.deciding, people, given) for key in keys}
    spare = _choice_terms(course, models["contrast"] if method == "dwols" else None)
    models["baseline"] = _model(stage, "baseline", course.deciding, people, given, spare)
    censoring = None
    if course.left.any():
        models["censoring"] = _model(stage, "censoring", course.reached, people, given)
        nobody = np.zeros((1, len(people)))
        matrix = models["censoring"].basis.matrix
        censoring = Logit(matrix, course.left[None], course.reached[None], nobody[0] > 0, nobody)
    return models, Linear(
        *course[1:6],
        baseline=models["baseline"].basis.matrix,
        contrast=models["contrast"].basis.matrix,
        tailoring=models["tailoring"].basis.matrix if "tailoring" in models else None,
        propensity=choice_model(models["propensity"].basis.matrix, course),
        censoring=censoring,
        later=course.later,
    )


def _tabular(k: int, course: Course, people: People, timeline: Timeline) -> Tabular:
    for name in timeline.fresh(k):
        people.refuse(course.deciding & ~people.columns[name].known, f"{name} is empty")
    index, count = people.histories(timeline.history(k))
    return Tabular(*course[1:6], history=index, histories=count)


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
    found = courses(stages, people, known)
    given = {people.headers[stage.treatment] for stage in stages}
    models, decisions = list[dict[str, Model]](), list[Decision]()
    for k, (stage, course) in enumerate(zip(stages, found, strict=True)):
        if stage.censoring is None:
            people.refuse(
                course.left,
                f"{outcome} is empty",
                f'to weigh those who stayed, give {stage.treatment} a censoring formula ("1" if '
                f'leaving was at random); to drop the rest, set subset to "known({outcome})"',
            )
        if method == "tabular":
            models.append({})
            decisions.append(_tabular(k, course, people, timeline))
        else:
            fitted, decision = _linear(stage, course, people, given, method)
            models.append(fitted)
            decisions.append(decision)
    cohort = Cohort(tuple(decisions), np.nan_to_num(earned), known * 1.0)
    return Study(people, stages, outcome, timeline, sample, found, models, cohort)
