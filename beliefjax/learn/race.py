"""Restarts as a race: all climb together, and the weak are dropped after each heat.

The first rounds are among fresh starts. Later ones are among variations on the leaders, for as long
as that finds better. The best of each start's line then climb to the end.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from beliefjax.learn.climbs import Climb

FINAL = -1
FINALISTS = 8
_IDLE_ROUNDS = 3
_MOST_ROUNDS = 20


class Field(NamedTuple):
    """Points, their values, and the fresh start from which each descends."""

    points: np.ndarray
    values: np.ndarray
    origins: np.ndarray

    def take(self, index: np.ndarray) -> "Field":
        """Some of them."""
        return Field(*(column[index] for column in self))

    @property
    def ranking(self) -> np.ndarray:
        """From the best down."""
        return np.argsort(-self.values, kind="stable")


@dataclass(frozen=True)
class Standing:
    """All that is needed to go on."""

    field: Field
    leaders: Field
    """The best of each line in the rounds before."""
    converged: np.ndarray
    memory: tuple[np.ndarray, ...] = ()
    round: int = 0
    heat: int = 0
    step: int = 0
    idle: int = 0
    """Rounds running that found no better."""
    steps: int = 0
    """In all."""

    @staticmethod
    def at(points: np.ndarray) -> "Standing":
        """Before any step."""
        field = Field(points, np.full(len(points), -np.inf), np.arange(len(points)))
        return Standing(field, field.take(field.origins[:0]), np.zeros(len(points), bool))


class Heat(NamedTuple):
    """A climb of at most so many steps, after which this share goes on."""

    climb: Climb
    steps: int
    share: float = 1
    continued: bool = False
    """Whether the next heat goes on with the same optimiser's state."""
    judge: Callable[[np.ndarray], np.ndarray] | None = None
    """The true values of points, where the climb's own are noisy."""


class Patience(NamedTuple):
    """When the rounds end: after a few that find no better, or after one once the race is long."""

    gain: float
    """The least that counts as better."""
    steps: float


Vary = Callable[[Field, int], Field]
"""From the leaders and the round's number to its field."""


def _run(heat: Heat, now: Standing) -> Iterator[Standing]:
    climb, before = heat.climb(now.field.points, now.memory), now.steps - now.step
    for step, climbed in enumerate(islice(climb, max(heat.steps - now.step, 0) + 1), now.step):
        field = now.field._replace(points=climbed.points, values=climbed.values)
        now = replace(now, field=field, converged=climbed.converged, memory=climbed.memory)
        yield (now := replace(now, step=step, steps=before + step))
    if heat.judge is not None:
        yield replace(now, field=now.field._replace(values=heat.judge(now.field.points)))


def _survivors(now: Standing, heat: Heat) -> Standing:
    kept = now.field.ranking[: max(int(len(now.converged) * heat.share), FINALISTS)]
    memory = tuple(np.asarray(leaf)[kept] for leaf in now.memory if heat.continued)
    now = replace(now, field=now.field.take(kept), converged=now.converged[kept], memory=memory)
    return replace(now, heat=now.heat + 1, step=0)


def _next_round(now: Standing, vary: Vary, patience: Patience) -> Standing:
    both = Field(*map(np.concatenate, zip(now.leaders, now.field, strict=True)))
    both = both.take(both.ranking)
    leaders = both.take(np.sort(np.unique(both.origins, return_index=True)[1])[:FINALISTS])
    gained = leaders.values[0] > now.leaders.values.max(initial=-np.inf) + patience.gain
    idle, number = 0 if gained or now.round < 2 else now.idle + 1, now.round + 1
    over = idle >= (1 if now.steps > patience.steps else _IDLE_ROUNDS) or number == _MOST_ROUNDS
    field = leaders if over else vary(leaders, number)
    unsettled = np.zeros(len(field.values), bool)
    return Standing(field, leaders, unsettled, (), FINAL if over else number, 0, 0, idle, now.steps)


def race(
    now: Standing, heats: list[Heat], vary: Vary | None, final: Heat, patience: Patience
) -> Iterator[Standing]:
    """The standing after each step, from which it can be run again."""
    while now.round != FINAL:
        for heat in heats[now.heat :]:
            for now in _run(heat, now):  # noqa: B020
                yield now
            now = _survivors(now, heat)
        now = (
            replace(now, round=FINAL, heat=0) if vary is None else _next_round(now, vary, patience)
        )
    yield from _run(final, now)
