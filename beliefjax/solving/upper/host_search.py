"""The steps of `gap_search` in NumPy, on a `BeliefGraph`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array, sparray

from beliefjax.solving.budget import charged, reserve, work
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.store import VectorSet
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.numerics.top_k import top_k
from beliefjax.solving.upper.belief_graph import BeliefGraph
from beliefjax.solving.upper.priorities import (
    MAX_OCCUPANCY_STEPS,
    NodeSummary,
    WeightedPoints,
    estimated_gaps,
    interpolation_gaps,
    optimistic_policy,
)


class _Frontier(NamedTuple):
    """Edges whose ends could become nodes."""

    edges: Int[np.ndarray, " edge"]
    occupancy: Float[np.ndarray, " edge"]
    priority: Float[np.ndarray, " edge"]


def discounted_occupancy(
    weights: csr_array, policy: Float[np.ndarray, "action node"], start: np.ndarray, steps: int
) -> Float[np.ndarray, " node"]:
    """Σ_t start (γ P_π)^t up to t = `steps`, where `weights` stacks γ P_a for each action."""
    nodes, pairs = len(start), np.flatnonzero(policy)
    entries = (policy.ravel()[pairs], (pairs % nodes, np.arange(len(pairs))))
    forward = (csr_array(entries, (nodes, len(pairs))) @ weights[pairs]).T
    arrivals, occupancy = start, start.copy()
    for _ in range(steps):
        arrivals = _advance(forward, arrivals)
        occupancy += arrivals
        if not arrivals.any():
            break
    return occupancy


@charged(lambda mass, forward, _: work(calls=5, entries=1.5 * forward.nnz + 3 * len(mass)))
def _advance(forward: sparray, mass: np.ndarray) -> np.ndarray:
    return forward @ mass


class HostSearch:
    """The graph, with its frontier, its optimistic policy and that policy's occupancy."""

    def __init__(
        self, model: BlockModel, bounds: InitialBounds, lower: VectorSet, *, by_hull: bool
    ) -> None:
        self._model, self._graph = model, BeliefGraph(model, bounds, by_hull=by_hull)
        unbounded = np.full(model.roots.size, np.inf)
        self._roots = self._graph.add(model.roots, unbounded, lower.best(model.roots).value)

    @property
    def value(self) -> float:
        """The upper bound at the start."""
        return float(self._model.root_probabilities @ self._graph.nodes.upper[self._roots])

    @property
    def node_count(self) -> int:
        """The number of beliefs in the graph."""
        return len(self._graph.nodes)

    @property
    def edge_count(self) -> int:
        """The number of edges in the graph."""
        return len(self._graph.edges)

    @property
    def greatest_priority(self) -> float:
        """That of the frontier's best edge, or 0."""
        return float(self._frontier.priority.max(initial=0))

    def add(
        self, points: BeliefPoints, upper: np.ndarray, lower: VectorSet, gap: float | None
    ) -> None:
        """Make nodes of points with known upper bounds. Given the gap, interpolate between them."""
        nodes = self._graph.add(points, upper, lower.best(points).value, gap)
        np.minimum.at(self._graph.nodes.upper, nodes, upper)

    @charged(lambda _, self, *__: work(calls=20, entries=20 * len(self._graph.edges)))
    def examine(self, count: int, lower: VectorSet, gap: float) -> None:
        """Bring the bounds of the `count` most promising edges up to date, as the frontier."""
        graph, nodes, edges = self._graph, self._graph.nodes, self._graph.edges
        graph.refresh_interpolator(gap)
        important = self._important_nodes(count)
        current_lower = lower.best(graph.points.take(important)).value
        nodes.lower[important] = np.maximum(nodes.lower[important], current_lower)
        node_gaps = nodes.upper - nodes.lower

        action_probability = self._policy[edges.action, edges.node]
        occupancy = self._occupancy[edges.node] * action_probability * edges.weight
        gaps = estimated_gaps(edges.upper, edges.lower, node_gaps[edges.node])
        chosen = top_k(occupancy * gaps * ~edges.exact, count)
        for chunk in self._model.successors(graph.points, graph.tree_edges(chosen)):
            edges.lower[chosen[chunk.rows]] = lower.best(chunk.points).value
            graph.tighten(chosen[chunk.rows], chunk.points)

        inherited = graph.interpolate(node_gaps)[chosen]
        gaps = interpolation_gaps((edges.upper - edges.lower)[chosen], inherited)
        occupancy = occupancy[chosen] * ~edges.exact[chosen]
        self._frontier = _Frontier(edges=chosen, occupancy=occupancy, priority=occupancy * gaps)

    def expand(self, count: int, lower: VectorSet) -> None:
        """Make nodes of the ends of the frontier's best edges. Their edges become the frontier."""
        frontier = self._frontier
        chosen = top_k(frontier.priority, count)
        self._frontier = self._expand(frontier.edges[chosen], frontier.occupancy[chosen], lower)

    def solve(self, error: float) -> None:
        """Solve the graph to within about `error`, and find the optimistic policy's occupancy."""
        model, nodes = self._model, self._graph.nodes
        solved = self._graph.solve(error)
        self._policy = optimistic_policy(solved.q_values, nodes.lower)
        start = np.bincount(self._roots, model.root_probabilities, len(nodes))
        steps = model.horizon or MAX_OCCUPANCY_STEPS
        self._occupancy = discounted_occupancy(solved.mdp.weights, self._policy, start, steps)

    def important_chunks(self, count: int) -> Iterator[WeightedPoints]:
        """The `count` nodes of greatest priority, in one chunk."""
        nodes = self._important_nodes(count)
        yield WeightedPoints(points=self.points(nodes), occupancy=self._occupancy[nodes])

    def summary(self) -> NodeSummary:
        """Every node's bounds."""
        nodes = self._graph.nodes
        return NodeSummary(nodes.visible, nodes.upper, nodes.informed, self._node_priorities())

    def points(self, nodes: np.ndarray) -> BeliefPoints:
        """These nodes' beliefs."""
        return self._graph.points.take(nodes)

    def _node_priorities(self) -> Float[np.ndarray, " node"]:
        gaps = self._graph.nodes.upper - self._graph.nodes.lower
        # After an interrupted round, the newest nodes have no occupancy yet.
        return self._occupancy * gaps[: len(self._occupancy)]

    def _important_nodes(self, count: int) -> np.ndarray:
        return top_k(self._node_priorities(), count)

    def _expand(self, chosen: np.ndarray, occupancy: np.ndarray, lower: VectorSet) -> _Frontier:
        """Make nodes of the ends of these edges, and return the new nodes' edges."""
        graph, nodes, edges = self._graph, self._graph.nodes, self._graph.edges
        reserve(48 * len(chosen) * self._model.width)
        ends, _ = self._model.update(graph.points, graph.tree_edges(chosen))
        new_nodes, new_edges = slice(len(nodes), None), slice(len(edges), None)
        end_nodes = graph.add(ends, edges.upper[chosen], lower.best(ends).value)
        graph.connect(chosen, end_nodes)

        # Back up the new nodes once, so that the next level can be chosen without a full solve.
        parent = edges.node[new_edges] - new_nodes.start
        action, weight = edges.action[new_edges], edges.weight[new_edges]
        q_upper = nodes.reward[new_nodes].T.copy()
        np.add.at(q_upper, (action, parent), weight * edges.upper[new_edges])
        np.minimum(nodes.upper[new_nodes], q_upper.max(axis=0), out=nodes.upper[new_nodes])

        node_occupancy = np.bincount(end_nodes, occupancy, len(nodes))[new_nodes]
        edge_occupancy = node_occupancy[parent] * weight * ~edges.exact[new_edges]
        edge_occupancy *= optimistic_policy(q_upper, nodes.lower[new_nodes])[action, parent]
        node_gaps = nodes.upper[new_nodes] - nodes.lower[new_nodes]
        return _Frontier(
            edges=np.arange(new_edges.start, len(edges)),
            occupancy=edge_occupancy,
            priority=edge_occupancy * node_gaps[parent],
        )
