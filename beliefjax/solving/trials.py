"""Many episodes at once, to find the beliefs at which the lower bound matters."""

import numpy as np

from beliefjax.solving.controller import Controller, Envelope
from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.space import Points, Space

_HABITS = np.cumsum([0.45, 0.3])
"""An episode acts by the policy, by the upper bound, or else as if a drawn state were known."""
_RANDOM = len(_HABITS) + 1
_CHANGE = 0.1
"""The chance at each step of a random action, and that of a new habit."""
_FEWEST_EPISODES = 8
_STEPS = (8, 96)


class Trials:
    """Half of the episodes go on from one call to the next, so that late beliefs are seen too."""

    def __init__(self, space: Space, bounds: FirstBounds, rng: np.random.Generator) -> None:
        self._space, self._bounds, self._rng = space, bounds, rng
        self._points, self._habits = space.roots.take(slice(0)), np.zeros(0, int)

    def _draw(self, bounds: np.ndarray, count: int) -> np.ndarray:
        return np.searchsorted(bounds, self._rng.random(count))

    def _fill(self, count: int) -> None:
        space, missing = self._space, max(count - len(self._habits), 0)
        roots = space.roots.take(self._draw(np.cumsum(space.chances)[:-1], missing))
        self._points = Points.joined(self._points, roots)
        self._habits = np.concatenate([self._habits, self._draw(_HABITS, missing)])

    def _move(self, owner: np.ndarray, branch: np.ndarray) -> None:
        """Take one of its branches for each episode. One that has none ends."""
        count, done = len(self._habits), 0
        parts, first, chosen = (
            [self._points.take(slice(0))],
            np.full(count, np.inf),
            np.zeros(count, int),
        )
        for at, after, chance in self._space.successors(self._points, owner, branch):
            # Of the branches' exponential clocks, each rings first with its own probability.
            rings = np.log(self._rng.exponential(size=len(at))) - np.log(chance)
            np.minimum.at(first, owner[at], rings)
            leading = np.flatnonzero(rings == first[owner[at]])
            chosen[owner[at[leading]]] = done + np.arange(len(leading))
            parts.append(after.take(leading))
            done += len(leading)
        going = np.isfinite(first)
        self._points, self._habits = Points.joined(*parts).take(chosen[going]), self._habits[going]

    def _step(self, controller: Controller, envelope: Envelope, closed: float) -> None:
        space, points, count = self._space, self._points, len(self._habits)
        (node, lower), upper = envelope(points), self._bounds.q_values(points)
        draws = self._rng.random((4, count))
        state = (points.belief.cumsum(axis=1)[:, :-1] < draws[0, :, None]).sum(axis=1)
        options = [
            controller.action[node],
            upper.argmax(axis=1),
            self._bounds.informed[points.place, state].argmax(axis=1),
            (self._rng.random(upper.shape) * (upper > lower[:, None])).argmax(axis=1),
        ]
        action = np.choose(np.where(draws[1] < _CHANGE, _RANDOM, self._habits), options)
        self._habits = np.where(draws[2] < _CHANGE, self._draw(_HABITS, count), self._habits)
        going = np.flatnonzero((upper.max(axis=1) > lower + closed) & (draws[3] < space.discount))
        owner, branch = space.branches(points.place[going], action[going])
        self._move(going[owner], branch)
        space.meter.spend(50, 5 * points.belief.size)

    def visit(
        self, count: int, controller: Controller, envelope: Envelope, closed: float
    ) -> list[Points]:
        """About `count` beliefs, by step. An episode ends where its bounds are within `closed`."""
        space, seen = self._space, []
        steps = space.horizon or int(np.clip(1.5 / (1 - space.discount), *_STEPS))
        episodes = max(-(-count // steps), _FEWEST_EPISODES)
        space.meter.reserve(48 * episodes * steps * space.width)
        kept = slice(len(self._habits) if space.horizon else (len(self._habits) + 1) // 2, None)
        self._points, self._habits = self._points.take(kept), self._habits[kept]
        for step in range(steps):
            if step == 0 or space.horizon is None or not len(self._habits):
                self._fill(episodes)
            seen.append(self._points)
            self._step(controller, envelope, closed)
        return seen
