"""Models of leaving with no outcome, by which those who stayed are weighted.

There are two moments after a treatment. Anybody may leave before the next stage's covariates are
seen. After that, only those with a decision to come may leave before it: one who is excused from
it counts as having reached that stage.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from beliefjax.compute.chunks import bucket
from beliefjax.errors import located
from beliefjax.regimes.bases import basis, independent
from beliefjax.regimes.courses import Course
from beliefjax.regimes.decisions import Shares
from beliefjax.regimes.logit import Logit
from beliefjax.regimes.people import People, distinct_rows
from beliefjax.regimes.stages import Stage, Timeline, where
from beliefjax.regimes.terms import Design, Model, fitted_terms


def require_formulas(stages: Sequence[Stage], course: Course, people: People, outcome: str) -> None:
    """Nobody is dropped unasked. `stages` are this one, and the next if there is one."""
    for moment, (_, left) in enumerate(course.risks):
        if all(stage.censoring is None for stage in stages[: moment + 1]):
            people.refuse(
                left,
                f"{outcome} is empty",
                f"to weigh those who stayed, give {stages[0].treatment} a censoring formula "
                f'("1" if leaving was at random); to drop the rest, set subset to '
                f'"known({outcome})"',
            )


def _before_next(
    stages: Sequence[Stage], course: Course, people: People, given: Collection[str]
) -> Model:
    """This stage's terms, and those of the next that all of these people have."""
    rows, designs = course.waiting, []
    for stage, among in zip(stages, (course.reached, rows & ~course.left), strict=True):
        with located(where(stage, "censoring", formula := stage.censoring or "1")):
            designs.append(Design.of(formula, people, among, given))
    design = designs[0] | designs[1]
    matrix, later = np.where(rows, design.matrix(people), 0), people.headers[stages[1].treatment]
    usable = [
        i
        for i, term in enumerate(design.terms)
        if np.isfinite(matrix[i]).all()
        and later not in map(people.headers.get, replace(design, terms=(term,)).columns)
    ]
    kept = [usable[i] for i in independent(matrix[usable])]
    design = replace(design, terms=tuple(design.terms[i] for i in kept))
    return Model(design, basis(design.names, matrix[kept], rows))


def by_formulas(
    stages: Sequence[Stage], course: Course, people: People, given: Collection[str]
) -> list[tuple[Model, Logit]]:
    """For each moment at which some left. Those with no decision have a level of their own."""
    found, nobody = [], np.zeros((1, len(people)))
    for moment, (could, left) in enumerate(course.risks):
        if left.any():
            spare = {"no decision": could & ~course.deciding}
            model = (
                _before_next(stages, course, people, given)
                if moment
                else fitted_terms(stages[0], "censoring", could, people, given, spare)
            )
            logit = Logit(model.basis.matrix, left[None], could[None], nobody[0] > 0, nobody)
            found.append((model, logit))
    return found


def by_table(k: int, course: Course, people: People, timeline: Timeline) -> tuple[Shares, ...]:
    """Each is by all that was known of everybody who could leave then."""
    found = []
    for moment, (could, left) in enumerate(course.risks):
        if left.any():
            fresh = timeline.fresh(k + 1) if moment else []
            names = timeline.history(k) + [x for x in fresh if people.columns[x].known[could].all()]
            cell, count = distinct_rows([people.histories(names)[0], *course.took], len(people))
            found.append(Shares(cell, could, left, bucket(count)))
    return tuple(found)
