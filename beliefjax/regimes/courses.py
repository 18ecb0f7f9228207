"""Who had which decision, what was open to them, and who left."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beliefjax.errors import InputError, located
from beliefjax.model.names import listing
from beliefjax.regimes.expressions import evaluate, require_finite, require_labels
from beliefjax.regimes.people import People, positions
from beliefjax.regimes.stages import Stage, Timeline, formulas
from beliefjax.regimes.syntax import parse

MOST_TREATMENTS = 32


class Course(NamedTuple):
    """One stage."""

    treatments: tuple[str, ...]
    took: np.ndarray
    open: np.ndarray
    reached: np.ndarray
    """[n]: who was treated here or later, or was excused."""
    left: np.ndarray
    utility: np.ndarray
    absent: np.ndarray
    """[n]: who has an outcome, no treatment, and no condition that says why."""
    waiting: np.ndarray
    """[n]: who came as far as the next stage's covariates, and was not excused from it."""
    groups: tuple[int, ...]
    """For each treatment, the first that it can be compared with, directly or through others."""

    @property
    def deciding(self) -> np.ndarray:
        """[n]."""
        return np.logical_or.reduce(self.took)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Those of a `Decision`."""
        return self.took, self.open, self.left, self.utility

    @property
    def risks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Who could leave and who did: after this treatment, and then just before the next."""
        early = self.left & ~self.waiting
        return [(self.reached, early), (self.waiting, self.left & self.waiting)]

    @property
    def later(self) -> tuple[int, ...]:
        """The treatments that have a contrast."""
        return tuple(k for k, first in enumerate(self.groups) if k != first)


def _groups(is_open: np.ndarray) -> tuple[int, ...]:
    linked = np.array([(is_open & one).any(1) for one in is_open])
    reach = np.linalg.matrix_power(linked | np.eye(len(linked), dtype=bool), len(linked))
    return tuple(reach.argmax(1).tolist())


def holds(condition: str | None, people: People) -> np.ndarray:
    """1, 0, or NaN where a cell that it needs is empty."""
    if condition is None:
        return np.ones(len(people))
    values = evaluate(parse(condition), people).numbers(condition)
    if not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise InputError(f'"{condition}" must be a condition, such as "response == 0"')
    return values


def _certain(condition: str | None, people: People, needed: np.ndarray) -> np.ndarray:
    values = holds(condition, people)
    if condition is not None:
        require_finite(parse(condition), values, people, needed)
    return values


def conditions(feasible: Mapping[str, str], treatments: Sequence[str]) -> list[str | None]:
    """For each treatment, when it is open."""
    places = positions(labels := [str(label) for label in feasible], treatments)
    if (places < 0).any():
        raise InputError(
            f'feasible names "{labels[places.argmin()]}", which nobody had; the treatments are '
            f"{listing(treatments)}"
        )
    return list(map(dict(zip(places, feasible.values(), strict=True)).get, range(len(treatments))))


def _choices(
    stage: Stage, people: People
) -> tuple[tuple[str, ...], np.ndarray, np.ndarray, np.ndarray]:
    """The treatments; who took each and could have; and who is known to have had no choice."""
    name, column = stage.treatment, people.columns[stage.treatment]
    eligible = _certain(stage.eligible, people, column.known)
    treatments, codes = column.coded(eligible == 1)
    if not 2 <= len(treatments) <= MOST_TREATMENTS:
        has = f"{len(treatments):,}: {listing(treatments)}" if treatments else "none"
        raise InputError(f"{name} must have from 2 to {MOST_TREATMENTS} treatments, and has {has}")
    with located(name):
        when = conditions(stage.feasible, treatments)
    feasible = np.array([_certain(one, people, codes >= 0) for one in when])
    took = codes == np.arange(len(treatments))[:, None]
    for label, condition, wrong in zip(treatments, when, took & (feasible == 0), strict=True):
        people.refuse(wrong, f'{name} is {label}, which is feasible only where "{condition}"')
    excused = (eligible == 0) | (feasible.sum(0) < 2)
    deciding = (codes >= 0) & ~excused
    if not deciding.any():
        raise InputError(
            f"nobody had a choice of {name}: two treatments are never feasible at once"
        )
    return treatments, took & deciding, (feasible == 1) & deciding, excused


def _utility(stage: Stage, people: People, needed: np.ndarray) -> np.ndarray:
    if stage.utility is None:
        return np.zeros(len(people))
    values = people.columns[stage.utility].numbers(stage.utility)
    people.refuse(needed & np.isnan(values), f"{stage.utility} is empty")
    return np.nan_to_num(values)


def _arrived(stage: Stage, people: People, fresh: Sequence[str]) -> Any:
    """Whose options are known; or where all have the same, whose covariates are."""
    conditions = [x for x in (stage.eligible, *stage.feasible.values()) if x is not None]
    columns = [holds(x, people) for x in conditions] or [people.columns[x].values for x in fresh]
    return ~np.isnan(columns).any(0) if columns else np.zeros(len(people), bool)


def courses(
    stages: Sequence[Stage], people: People, known: np.ndarray, timeline: Timeline
) -> list[Course]:
    """One with no outcome, as `known` has it, left after the last stage that they reached."""
    for stage in stages:
        for place, node in formulas(stage).items():
            with located(place):
                require_labels(node, people)
    found: list[Course] = []
    treated_later = reached_later = waiting = np.zeros(len(people), bool)
    for k, stage in reversed(list(enumerate(stages))):
        treatments, took, is_open, excused = _choices(stage, people)
        filled = people.columns[stage.treatment].known
        people.refuse(
            ~filled & ~excused & (treated_later | (k == 0)),
            f"{stage.treatment} is empty",
            "if there was no such decision, say who had one with the stage's eligible",
        )
        reached = filled | excused | reached_later
        left = reached & ~reached_later & ~known
        utility = _utility(stage, people, filled & ~left)
        arrays = (took, is_open, reached, left, utility, known & ~reached, waiting & reached)
        found.insert(0, Course(treatments, *arrays, _groups(is_open)))
        treated_later, reached_later = treated_later | took.any(0), reached
        waiting = ~excused & (reached | known | _arrived(stage, people, timeline.fresh(k)))
    return found
