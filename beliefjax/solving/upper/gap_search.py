"""Heuristic search that lowers the upper bound, by growing a `BeliefGraph`.

As in HSVI and GapMin, it follows the *optimistic policy*, which is greedy for the upper bound, and
expands the beliefs that contribute most to the gap at the start:

    priority = (discounted occupancy under the optimistic policy) × (upper − lower).

Sources: Smith and Simmons (2004), "Heuristic search value iteration for POMDPs"; Poupart, Kim and
Kim (2011), "Closing the gap: improved bounds on optimal POMDP solutions".

Ours computes the occupancy over the whole graph, and expands a batch of edges at a time. Its
optimistic policy also gives some probability to the actions that are nearly the best.

This module only steers. The steps run where the graph lives: in `host_search` or `device.search`.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from beliefjax.planning.measurements.hull import MAX_HULL_STATES
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.store import VectorSet
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.numerics.top_k import top_k
from beliefjax.solving.upper.host_search import HostSearch
from beliefjax.solving.upper.priorities import WeightedPoints

if TYPE_CHECKING:
    from beliefjax.solving.device.problem import DeviceProblem
    from beliefjax.solving.upper.device.search import DeviceSearch

_GROWTH = 0.1
"""The first level of a round adds this share of the graph's nodes, and each later level half."""
_EXAMINED_PER_EXPANSION = 12
_LEVELS = 5
_MAX_CORNERS = 512


class BoundedPoints(NamedTuple):
    """Beliefs, and an upper bound on V* at each."""

    points: BeliefPoints
    upper: Float[np.ndarray, " point"]


class UpperBound:
    """The bound at the start, which each round lowers."""

    def __init__(
        self,
        model: BlockModel,
        bounds: InitialBounds,
        lower: VectorSet,
        *,
        measured: bool = False,
        device: "DeviceProblem | None" = None,
    ) -> None:
        """Outcomes that stand for measurements are many, and often reveal the state.

        So if `measured`, the corners are nodes from the start, and each round examines more edges.
        """
        self._model, self._measured = model, measured
        self._search: HostSearch | DeviceSearch
        if device is None:
            by_hull = measured and model.width <= MAX_HULL_STATES
            self._search = HostSearch(model, bounds, lower, by_hull=by_hull)
        else:
            # A solve on the host starts sooner without it.
            from beliefjax.solving.upper.device import search

            self._search = search.DeviceSearch(model, bounds, device, lower)
        if measured and model.visible_states * model.width <= _MAX_CORNERS:
            corners = model.corners()
            self._search.add(corners, np.full(corners.size, np.inf), lower, gap=None)
        self._search.solve(error=np.inf)

    @property
    def value(self) -> float:
        """The upper bound at the start."""
        return self._search.value

    @property
    def size(self) -> int:
        """The number of beliefs in the graph."""
        return self._search.node_count

    def improve(self, lower: VectorSet, gap: float) -> None:
        """One round: expand the best edges, then the best of their edges and so on, and solve."""
        search = self._search
        count = int(8 + _GROWTH * search.node_count)
        examined = _EXAMINED_PER_EXPANSION * count
        if self._measured:
            examined = max(examined, search.edge_count // 2)
        search.examine(examined, lower, gap)
        for level in range(self._model.horizon or _LEVELS):
            if not search.greatest_priority > (1e-4 * gap if level >= _LEVELS else 0):
                break
            search.expand(max(count >> level, 2), lower)
        search.solve(error=3e-3 * gap)

    def important_chunks(self, count: int) -> Iterator[WeightedPoints]:
        """The beliefs that contribute most to the gap at the start, where the graph lives.

        On a device the chunks have one size, and the rows that pad them have no occupancy.
        """
        return self._search.important_chunks(count)

    def important_points(self, count: int) -> WeightedPoints:
        """The same beliefs on the host, with no padding."""
        none = WeightedPoints(self._model.roots.take(slice(0)), np.zeros(0))
        chunks = jax.device_get(list(self.important_chunks(count)))
        points, occupancy = jax.tree.map(lambda *parts: np.concatenate(parts), none, *chunks)
        return WeightedPoints(points.take(occupancy > 0), occupancy[occupancy > 0])

    def snapshot(self, count: int) -> BoundedPoints:
        """The nodes from which `restore` can rebuild most of the bound.

        Nodes that the optimistic policy avoids count too, since their bounds are why it does.
        """
        nodes = self._search.summary()
        worth = nodes.informed - nodes.upper
        worth[top_k(nodes.priority, count // 2)] = np.inf
        worth[~self._model.layout.in_model_block(nodes.visible)] = 0
        chosen = top_k(worth, count)
        return BoundedPoints(points=self._search.points(chosen), upper=nodes.upper[chosen])

    def restore(self, saved: BoundedPoints, lower: VectorSet, gap: float) -> None:
        """Take in the `snapshot` of an earlier run."""
        self._search.add(saved.points, saved.upper, lower, gap)
        self._search.solve(error=1e-3 * gap)
