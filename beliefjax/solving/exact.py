"""Exact value iteration by incremental pruning, over every belief.

With no horizon, each backup is followed by an evaluation of the controller that it implies
(Hansen's policy iteration), which saves hundreds of backups.
"""

import numpy as np

from beliefjax.planning.costs import HOST_CALL, HOST_ENTRY, Metered
from beliefjax.planning.pruning import Hull, essential_rows
from beliefjax.planning.vectors import MOST_ENTRIES
from beliefjax.solving.controller import Controller, evaluated, starting_nodes
from beliefjax.solving.grouping import grouped_product
from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.pull import NONE
from beliefjax.solving.space import Space


def _pruned(nodes: Controller, tolerance: float) -> Metered[Controller]:
    kept = yield from essential_rows(nodes.values, tolerance)
    return nodes.take(kept.rows)._replace(witness=kept.witness)


def _backed_up(
    space: Space, place: int, later: np.ndarray, numbers: np.ndarray, tolerance: float
) -> Metered[Controller]:
    """One exact backup of the vectors `later`, whose nodes have these numbers."""
    each, parts = tolerance / (2 * space.most_branches + 1), []
    for action in range(space.actions):
        values, links = space.reward[:1, :, action], np.full((1, space.most_branches), NONE)
        for slot, branch in enumerate(space.branches(np.array([place]), action)[1]):
            yield 30 * HOST_CALL + 4 * HOST_ENTRY * later.size
            weighed = space.discount * later * space.emission[space.row[branch]]
            matrix = np.full(len(later), space.matrix[branch])
            pulled = grouped_product(weighed, matrix, space.backward, space.meter)
            useful = (yield from essential_rows(pulled, each)).rows
            size = values.size * len(useful)
            yield HOST_ENTRY * size if size <= MOST_ENTRIES else np.inf
            sums = (values[:, None] + pulled[useful]).reshape(-1, space.width)
            kept = np.arange(len(sums))
            if min(len(values), len(useful)) > 1:
                kept = (yield from essential_rows(sums, each)).rows
            values, links = sums[kept], links[kept // len(useful)]
            links[:, slot] = numbers[useful[kept % len(useful)]]
        column = np.zeros(len(values), int)
        parts.append(Controller(column + place, column + action, links, values, values))
    return (yield from _pruned(parts[0].plus(*parts[1:]), each))


class Induction:
    """Work that can be paused. `best` and `upper` are true throughout. It needs a single block."""

    def __init__(self, space: Space, bounds: FirstBounds, start: Controller, gap: float) -> None:
        self._space, self._bounds, self._gap = space, bounds, gap
        self._tolerance = space.per_step(gap) / 4
        self.best = (self._at_start(start), start)
        self.upper = float(space.chances @ bounds.upper(space.roots))
        self.steps = self._converge(start) if space.horizon is None else self._induce()

    def _at_start(self, controller: Controller) -> float:
        nodes, roots = starting_nodes(self._space, controller), self._space.roots
        return float(self._space.chances @ (controller.values[nodes] * roots.belief).sum(axis=1))

    def _induce(self) -> Metered[None]:
        space, layers = self._space, []
        later, numbers = np.zeros((0, space.width)), np.zeros(0, int)
        for place in reversed(range(space.places)):
            layers.append((yield from _backed_up(space, place, later, numbers, self._tolerance)))
            later = layers[-1].values
            numbers = numbers.max(initial=-1) + 1 + np.arange(len(later))
        controller = layers[0].plus(*layers[1:])
        self.best = (self._at_start(controller), controller)
        self.upper = min(self.upper, self.best[0] + self._gap / 4)

    def _residual(self, old: np.ndarray, new: np.ndarray) -> Metered[float]:
        """The most by which one set of vectors exceeds another at any belief."""
        shift = old.max(axis=0)
        scale = max(np.abs(new - shift).max(), np.abs(old - shift).max(), 1e-300)
        hull, most = Hull(old.shape[1]), 0.0
        for row in old:
            hull.add((row - shift) / scale)
        for row in new:
            yield hull.cost
            most = max(
                most, min(scale * hull.excess((row - shift) / scale), (row - old).max(1).min())
            )
        return most

    def _converge(self, controller: Controller) -> Metered[None]:
        space, discount = self._space, self._space.discount
        tolerance = 1e-3 * (1 - discount) * np.ptp(space.reward)
        while True:
            # Early backups need not be exact, and exact ones would be far larger.
            tolerance = max(tolerance, self._tolerance)
            kept = yield from essential_rows(controller.values, self._tolerance)
            controller, inside = controller.closure(kept.rows)
            active = (np.cumsum(inside) - 1)[kept.rows]
            self.best = max(self.best, (self._at_start(controller), controller), key=lambda b: b[0])
            new = yield from _backed_up(space, 0, controller.values[active], active, tolerance)
            residual = yield from self._residual(controller.values[active], new.values)
            error = (discount * residual + tolerance) / (1 - discount)
            both, count = controller.plus(new), len(controller.place)
            self.upper = min(self.upper, self._at_start(new) + error)
            tolerance = min(tolerance, 0.02 * residual)
            yield 1000 * HOST_CALL
            # Each old node gives way to the new one that is nearest to covering it.
            heirs = np.array([(row - new.values).max(axis=1).argmin() for row in controller.values])
            looped = evaluated(space, new.redirected(heirs), 0, self._bounds.worst, self._tolerance)
            if error <= self._gap:
                whole = both.closure(count + np.arange(len(new.place)))[0]
                final = looped if error + (new.values - looped.values).max() <= self._gap else whole
                self.best = (self._at_start(final), final)
                return
            controller = both.plus(looped.redirected(len(both.place) + np.arange(len(new.place))))
