"""The lower bound: point-based policy iteration on a controller.

A *deep* round backs up along a few episodes from their ends, which carries value a long way. A
*wide* round backs up thousands of points at once. Either then tries to close loops, so that a gain
is earned at every visit, and keeps them only if the start's value bears that out.
"""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from beliefjax.solving.backups import back_up, relinked
from beliefjax.solving.controller import Controller, Envelope, evaluated, one_step, starting_nodes
from beliefjax.solving.grouping import greatest
from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.pull import NONE
from beliefjax.solving.space import Points, Space
from beliefjax.solving.trials import Trials

_ERROR = 3e-3
"""The share of the gap that rough evaluation may cost."""
_SETBACK = 0.03
"""The share of the gap that a smaller controller may lose, in the hope of a better one."""
_GROWTH = 0.1
_REMEMBERED = 3
_LONG_CHAIN = 40


class Lower:
    """`best` is replaced in one step, so it is whole whenever the work is interrupted."""

    def __init__(
        self, space: Space, bounds: FirstBounds, rng: np.random.Generator, controller: Controller
    ) -> None:
        self._space, self._bounds, self._trials = space, bounds, Trials(space, bounds, rng)
        self._everywhere = space.uniform(np.arange(space.places))
        self._recent: list[Points] = []
        self._rounds, self._error, self._next_fold = 0, 0.0, 0
        self.failed_folds = 0
        """How many wide rounds running have lost by closing loops."""
        self.best = (-np.inf, controller)
        self._adopt(controller)

    def _at_start(self, controller: Controller) -> float:
        nodes = starting_nodes(self._space, controller)
        return float(
            self._space.chances @ (controller.values[nodes] * self._space.roots.belief).sum(1)
        )

    def _adopt(self, controller: Controller) -> None:
        self.controller, self._value = controller, self._at_start(controller)
        if self._value >= self.best[0]:
            self.best = (self._value, controller)
        self.envelope = Envelope(self._space, controller, self._space.per_step(self._error))

    def _prune(self, seen: Points) -> None:
        """Keep the nodes that were lately of use, one at each place, and all that they lead to."""
        self._recent = [seen, *self._recent[: _REMEMBERED - 1]]
        useful = [self.envelope(part)[0] for part in (*self._recent, self._everywhere)]
        useful.append(starting_nodes(self._space, self.controller))
        self._adopt(self.controller.closure(np.concatenate(useful))[0])

    def _explore(self, gap: float, least: int) -> list[Points]:
        self._rounds, self._error = self._rounds + 1, _ERROR * gap
        count = least + len(self.controller.place) // 2 + 8 * self._rounds
        return self._trials.visit(count, self.controller, self.envelope, self._error)

    def _gamble(
        self, controller: Controller, fixed: int, needed: float, layers: list[slice] | None = None
    ) -> Controller | None:
        """The controller evaluated, if that is quick enough and gives `needed` at the start."""
        space, worst = self._space, self._bounds.worst
        result = space.meter.attempt(
            partial(evaluated, space, controller, fixed, worst, self._error, layers),
            0.3 + 0.3 * space.meter.spent,
        )
        return result if result is not None and self._at_start(result) >= needed else None

    def deepen(self, gap: float) -> None:
        """A deep round."""
        space, old, before = self._space, self.controller, self._value
        steps, envelope, parts = self._explore(gap, 0), self.envelope, []
        for points in reversed(steps):
            backed = back_up(space, self._bounds, envelope, points, space.per_step(self._error))
            nodes = backed.nodes.take(backed.gain > 0)
            if len(nodes.place):
                nodes = relinked(space, nodes, nodes.links == NONE, envelope)
                nodes = nodes.take(np.unique(nodes.twins()))
                parts.append(nodes._replace(values=one_step(space, nodes, envelope.values)))
                envelope.add(nodes.place, parts[-1].values)
        self._adopt(old.plus(*parts))
        if space.horizon is None and self._value - before > 1e-3 * gap:
            # The chains end in old nodes. Lead them back into the new ones.
            new = self.controller.take(slice(len(old.place), None))
            new = relinked(space, new, new.links < len(old.place), envelope)
            ends = np.cumsum([0, *(len(part.place) for part in parts)]).tolist()
            layers = [slice(*span) for span in pairwise(ends)] if len(parts) > _LONG_CHAIN else None
            if looped := self._gamble(old.plus(new), len(old.place), self._value, layers):
                self._adopt(looped)
        self._prune(Points.joined(*steps))

    def _gather(self, guides: Points, flows: np.ndarray, gap: float) -> tuple[Any, ...]:
        """Distinct points, and their keys and weights; then where the witnesses and roots are."""
        space, old = self._space, self.controller
        visited = Points.joined(*self._explore(gap, 96))
        space.meter.reserve(64 * (2 * len(old.place) + len(flows)) * space.width)
        points = Points.joined(Points(old.place, old.witness), space.roots, visited, guides)
        keys, first, index = np.unique(space.keys(points), return_index=True, return_inverse=True)
        order = np.argsort(points.place[first], kind="stable")
        homes, index = np.split(np.argsort(order)[index], [len(old.place)])
        even = np.full(len(visited.place), 1 / len(visited.place))
        weights = np.concatenate([space.chances, even, flows / max(flows.sum(), 1e-300)])
        weights = np.bincount(index, weights, len(keys))
        return points.take(first[order]), keys[order], weights, homes, index[: len(space.chances)]

    def _folded(self, both: Controller, heirs: np.ndarray, needed: float) -> Controller | None:
        """With each node giving way to its heir, if that is worth `needed` at the start."""
        if self._rounds < self._next_fold:
            return None
        result = self._gamble(both.redirected(heirs).closure(heirs)[0], 0, needed)
        self.failed_folds = 0 if result else self.failed_folds + 1
        self._next_fold = self._rounds + 2 * self.failed_folds
        return result

    def widen(self, guides: Points, flows: np.ndarray, gap: float) -> None:
        """A wide round. `guides` are beliefs that the upper bound finds important."""
        space, old, count = self._space, self.controller, len(self.controller.place)
        points, keys, weights, homes, roots = self._gather(guides, flows, gap)
        least = space.per_step(self._error)
        backed = back_up(space, self._bounds, self.envelope, points, least, keys)
        stakes = weights * backed.gain
        stakes[homes] = 0
        seeds = np.concatenate([homes, roots, greatest(stakes, int(16 + _GROWTH * count))])
        seeds = np.concatenate([np.arange(count), count + seeds[backed.gain[seeds] > 0]])
        both, kept = old.plus(backed.nodes).closure(seeds)
        both = relinked(space, both, both.links == NONE, self.envelope)
        twins = np.append(np.arange(count), count + both.take(slice(count, None)).twins())
        best = twins[np.where(kept[count:], np.cumsum(kept)[count:] - 1, backed.current)]
        both, promised = both.redirected(twins), space.chances @ backed.value[roots]
        # An old node's heir is the one that is now best at its witness.
        heirs = np.concatenate([best[homes], twins[count:], best[weights > 0]])
        result = self._folded(both, heirs, (self.best[0] + promised) / 2 - _SETBACK * gap)
        if result is None:
            result = evaluated(
                space, both.closure(twins)[0], count, self._bounds.worst, self._error
            )
        self._adopt(result)
        self._prune(points.take(weights > 0))
