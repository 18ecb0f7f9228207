"""The steps of `gap_search` on a device. The host launches kernels and reads back a few scalars.

Beliefs pass from kernel to kernel in chunks of one size, with no wait between chunks. That size
follows the graph's capacity, so a round takes about as many launches however large the graph is.
Programs are compiled anew only when the capacity grows.
"""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
from jaxtyping import Array

from beliefjax.compute.profile import profile
from beliefjax.solving.budget import (
    LimitReached,
    active_budget,
    charged,
    reserve,
    signals_deferred,
    work,
)
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.alpha_vectors import AlphaVectorSet
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.device_model import to_device
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.numerics.kernels import capacity, padded
from beliefjax.solving.upper.device import expansion, fixed_point, tables
from beliefjax.solving.upper.device.expansion import NO_EDGE, Chunk
from beliefjax.solving.upper.device.interpolation import index_points
from beliefjax.solving.upper.device.queues import Queue, top_rows
from beliefjax.solving.upper.device.rounding import Allowances
from beliefjax.solving.upper.lp_interpolation import packing_cost
from beliefjax.solving.upper.priorities import MAX_OCCUPANCY_STEPS, NodeSummary, WeightedPoints

_FIRST_CAPACITY = 2048
"""Nodes. It is less if the beliefs are very wide."""
_LEAST_CAPACITY = 256
_LARGE_TABLE = 2**28
"""The capacity grows fourfold while the beliefs would take fewer bytes than this; then twofold."""
_NODES_PER_CHUNK_ROW = 16
_FIRST_EDGES_PER_NODE = 32
_SWEEPS_BEFORE_POLICY_ITERATION = 200


class DeviceSearch:
    """As `HostSearch`, whose methods these are."""

    def __init__(self, model: BlockModel, bounds: InitialBounds, lower: AlphaVectorSet) -> None:
        self._model, self._problem = model, tables.Problem.of(model, bounds)
        self._allowances = Allowances.of(model, bounds)
        self._graph = tables.empty_graph(self._problem)
        self._dtype = self._problem.reward.dtype
        self.node_count = self.edge_count = 0
        self.value, self._gap = np.inf, np.inf
        self._add(model.roots, np.full(model.roots.size, np.inf), lower, may_merge=False)

    @property
    def rounding(self) -> float:
        """About how much of `value` is an allowance for rounding."""
        _, node, edge, point = self._allowances
        return float(node + edge + point) / self._model.error_per_step(1)

    @property
    def greatest_priority(self) -> float:
        """That of the frontier's best edge, or 0."""
        return float(self._frontier.greatest)

    def add(
        self, points: BeliefPoints, upper: np.ndarray, lower: AlphaVectorSet, gap: float | None
    ) -> None:
        """Make nodes of points with known upper bounds. Given the gap, interpolate between them."""
        self._gap = np.inf if gap is None else gap
        self._add(points, upper, lower, may_merge=True)

    def examine(self, count: int, lower: AlphaVectorSet, gap: float) -> None:
        """Bring the bounds of the `count` most promising edges up to date, as the frontier."""
        self._gap = gap
        self._refresh_index()
        for chunk in self._important_nodes(count):
            values, nodes = lower.best(chunk.points).value, self._graph.nodes
            with signals_deferred():
                nodes = nodes._replace(lower=expansion.raise_lower(nodes.lower, chunk, values))
                self._graph = self._graph._replace(nodes=nodes)

        queue, size = self._best_edges(expansion.estimated_frontier(self._graph), count)
        for ends in self._ends(queue, size):
            self._tighten(ends, lower.best(ends.points).value)
        self._frontier = expansion.examined_frontier(self._graph, queue)

    def expand(self, count: int, lower: AlphaVectorSet) -> None:
        """Make nodes of the ends of the frontier's best edges. Their edges become the frontier."""
        queue, size = self._best_edges(self._frontier, count)
        occupancy = self._frontier.occupancy
        if self._make_room(size):
            rows, occupancy = tables.padded((queue.rows, occupancy), rows=self._edge_capacity)
            queue = queue._replace(rows=rows)
            self._refresh_index()
        first_node, first_edge = self.node_count, self.edge_count
        for ends in self._ends(queue, size):
            self._add_nodes(ends, lower, occupancy, may_merge=True)
        self._read_counts()
        self._tighten_from(first_edge)
        with signals_deferred():
            self._graph, self._frontier = expansion.back_up_new_nodes(
                self._graph, np.int32(first_node), np.int32(first_edge)
            )

    def solve(self, error: float) -> None:
        """Solve the graph to within about `error`, and find the optimistic policy's occupancy."""
        # A gain of less than the allowances is not worth iterating for.
        least = self._allowances.edge / 16
        tolerance = self._dtype.type(max(self._model.error_per_step(error), least))
        if not self._iterate_values(tolerance).converged and self._model.horizon is None:
            with signals_deferred():
                self._graph = fixed_point.iterate_policies(self._problem, self._graph, tolerance)
            self._iterate_values(tolerance)

    def important_chunks(self, count: int) -> Iterator[WeightedPoints]:
        """The `count` nodes of greatest priority, on the device."""
        return (WeightedPoints(c.points, c.weight) for c in self._important_nodes(count))

    def summary(self) -> NodeSummary:
        """Every node's bounds, which hold for the beliefs that `points` gives."""
        nodes, count = self._graph.nodes, int(self._graph.node_count)
        columns = jax.device_get((nodes.visible, nodes.upper, nodes.informed, nodes.priority))
        visible, upper, informed, priority = (column[:count] for column in columns)
        upper, informed = (x.astype(float) + self._allowances.point for x in (upper, informed))
        return NodeSummary(visible.astype(int), upper, informed, priority)

    def points(self, nodes: np.ndarray) -> BeliefPoints:
        """These nodes' beliefs, on the host and normalised in float64."""
        # A solution is also put together after `solve` has left its context.
        with jax.enable_x64(self._dtype == np.float64):
            queue = Queue(*to_device((padded(nodes, self._node_capacity), 0, len(nodes))))
            chunks = [jax.device_get(chunk.points) for chunk in self._nodes(queue, len(nodes))]
        none = self._model.roots.take(slice(0))
        visible, belief = BeliefPoints.concatenate(none, *chunks).take(slice(len(nodes)))
        return BeliefPoints(visible=visible, belief=belief / belief.sum(axis=1, keepdims=True))

    @property
    def _node_capacity(self) -> int:
        return len(self._graph.nodes.upper)

    @property
    def _edge_capacity(self) -> int:
        return len(self._graph.edges.node)

    @property
    def _chunk_size(self) -> int:
        return self._node_capacity // _NODES_PER_CHUNK_ROW

    def _make_room(self, nodes: int) -> bool:
        """Grow the tables, if so many more nodes and their edges may not fit; and say if so.

        The edges' capacity is set to last as long as the nodes' does, since either compiles anew.
        """
        graph, most_edges = self._graph, self._problem.branch_probability.shape[1]
        needed_nodes, needed_edges = self.node_count + nodes, self.edge_count + nodes * most_edges
        if needed_nodes <= self._node_capacity and needed_edges <= self._edge_capacity:
            return False
        node_bytes, node_capacity = tables.row_bytes(graph.nodes), self._node_capacity
        if not node_capacity:
            node_capacity = _FIRST_CAPACITY
            while node_capacity > _LEAST_CAPACITY and node_capacity * node_bytes > _LARGE_TABLE / 4:
                node_capacity //= 2
        while node_capacity < needed_nodes:
            node_capacity *= 4 if 4 * node_capacity * node_bytes <= 1.1 * _LARGE_TABLE else 2
        per_node = (
            1.25 * self.edge_count / self.node_count if self.node_count else _FIRST_EDGES_PER_NODE
        )
        edges = max(needed_edges, min(per_node, most_edges) * node_capacity)
        edge_capacity = capacity(edges, least=max(self._edge_capacity, node_capacity), factor=2)

        # The index of points and the kernels' own arrays take about as much again.
        size = 2 * (node_capacity * node_bytes + edge_capacity * tables.row_bytes(graph.edges))
        reserve(size)
        if size > (profile().memory or np.inf) / 2:
            raise LimitReached("memory")
        self._graph = tables.enlarged(graph, nodes=node_capacity, edges=edge_capacity)
        self._every_edge = to_device(np.arange(edge_capacity))
        self._unexamined = to_device(np.full(self._chunk_size, -np.inf))
        return True

    def _refresh_index(self) -> None:
        gap = self._dtype.type(min(self._gap, 2 * self._allowances.lipschitz))
        self._index = index_points(self._problem.bounds, self._graph.nodes, gap)

    def _read_counts(self) -> None:
        counts = jax.device_get((self._graph.node_count, self._graph.edge_count))
        self.node_count, self.edge_count = map(int, counts)

    def _add(
        self, points: BeliefPoints, upper: np.ndarray, lower: AlphaVectorSet, *, may_merge: bool
    ) -> None:
        first_edge, first = self.edge_count, 0
        while first < points.size:
            # Room is made a chunk at a time, since most points have far fewer edges than they may.
            count = min(
                points.size - first, max(self._chunk_size, _LEAST_CAPACITY // _NODES_PER_CHUNK_ROW)
            )
            self._make_room(count)
            rows, size = slice(first, first + count), self._chunk_size
            chunk = Chunk(
                row=np.full(size, NO_EDGE),
                real=np.arange(size) < count,
                points=jax.tree.map(partial(padded, size=size), points.take(rows)),
                weight=np.zeros(size),
                upper=padded(upper[rows], size),
            )
            no_occupancy = to_device(np.zeros(self._edge_capacity))
            self._add_nodes(to_device(chunk), lower, no_occupancy, may_merge=may_merge)
            self._read_counts()
            first += count
        self._refresh_index()
        self._tighten_from(first_edge)

    def _chunks(
        self, next_chunk: Callable[[Queue], tuple[Chunk, Array]], queue: Queue, rows: int
    ) -> Iterator[Chunk]:
        """The queue's place stays on the device, so nothing crosses between chunks."""
        for done in range(0, rows, self._chunk_size):
            chunk, first = next_chunk(queue)
            queue, self._real_rows = queue._replace(first=first), min(rows - done, self._chunk_size)
            yield chunk

    def _nodes(self, queue: Queue, rows: int) -> Iterator[Chunk]:
        size = self._chunk_size
        return self._chunks(
            lambda q: expansion.next_nodes(self._graph.nodes, q, size=size), queue, rows
        )

    def _ends(self, queue: Queue, rows: int) -> Iterator[Chunk]:
        model, size = self._problem.model, self._chunk_size
        return self._chunks(
            lambda q: expansion.next_ends(model, self._graph, q, size=size), queue, rows
        )

    def _important_nodes(self, count: int) -> Iterator[Chunk]:
        queue = top_rows(self._graph.nodes.priority, np.int32(count))
        return self._nodes(queue, int(queue.end))

    @charged(lambda _, self, *__: work(calls=20, entries=10 * self.edge_count))
    def _best_edges(self, frontier: expansion.Frontier, count: int) -> tuple[Queue, int]:
        queue = top_rows(frontier.priority, np.int32(count))
        return queue, int(queue.end)

    def _tighten_from(self, first: int) -> None:
        """Give the new edges their first bounds."""
        queue = Queue(self._every_edge, *to_device((first, self.edge_count)))
        for ends in self._ends(queue, self.edge_count - first):
            self._tighten(ends, self._unexamined)

    @charged(lambda _, self, *__: self._tightening_cost())
    def _tighten(self, ends: Chunk, lower: Array) -> None:
        with signals_deferred():
            self._graph = expansion.tighten(self._problem, self._index, self._graph, ends, lower)

    def _tightening_cost(self) -> float:
        """What the host's search is charged for a chunk, so that the bounds share work alike."""
        model, rows = self._model, self._real_rows
        candidates = self.node_count / model.visible_states
        return packing_cost(rows, model.width) + work(
            calls=100,
            entries=rows * (18 * model.width + 210),
            products=rows * model.width * (0.5 * candidates + 8 * model.actions),
        )

    @charged(lambda _, self, ends, *__, **___: work(calls=100, entries=ends.points.belief.size))
    def _add_nodes(
        self, ends: Chunk, lower: AlphaVectorSet, occupancy: Array, *, may_merge: bool
    ) -> None:
        values = lower.best(ends.points).value
        with signals_deferred():
            self._graph = expansion.add_nodes(
                self._problem, self._graph, ends, values, occupancy, np.bool_(may_merge)
            )

    @charged(
        lambda report, self, _: work(
            calls=60, entries=self.edge_count * (150 + 4.0 * report.sweeps + report.occupancy_steps)
        )
    )
    def _iterate_values(self, tolerance: np.floating) -> fixed_point.SolveReport:
        model = self._model
        most_sweeps = np.int32(model.horizon or _SWEEPS_BEFORE_POLICY_ITERATION)
        most_steps = np.int32(model.horizon or MAX_OCCUPANCY_STEPS)
        with signals_deferred():
            self._graph, report = fixed_point.solve_graph(
                self._graph, self._problem.root_probabilities, tolerance, most_sweeps, most_steps
            )
        report = jax.device_get(report)
        self.value = float(model.root_probabilities @ report.root_upper + self._allowances.point)
        return report
