"""The upper bound: grow a graph of beliefs where the optimistic policy goes and the gap is wide."""

import numpy as np
import scipy.sparse

from beliefjax.solving.beliefgraph import BeliefGraph
from beliefjax.solving.controller import Envelope
from beliefjax.solving.grouping import greatest
from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.space import Points, Space

_GROWTH = 0.1
_REVIEWED = 12
"""Edges looked at again for each one that is expanded."""
_NEAR_BEST = 0.05
"""Actions within this share of a node's gap of its best must come down too."""
_DIVE = 5
_LONGEST_FLOW = 200


def _optimistic(q_values: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Probabilities [A, n]."""
    best = q_values.max(axis=0)
    shares = (q_values - best + np.maximum(_NEAR_BEST * (best - lower), 1e-300)).clip(0)
    return shares / shares.sum(axis=0)


class Upper:
    """The graph, and how much of the optimistic policy's discounted time each node gets."""

    def __init__(self, space: Space, bounds: FirstBounds, envelope: Envelope) -> None:
        self._space, self.graph = space, BeliefGraph(space, bounds)
        unknown = np.full(len(space.chances), np.inf)
        self._roots = self.graph.add(space.roots, unknown, envelope(space.roots)[1])
        self._settle(np.inf)

    @property
    def value(self) -> float:
        """The bound at the start."""
        return float(self._space.chances @ self.graph.nodes.upper[self._roots])

    def _settle(self, error: float) -> None:
        space, (q_values, weights) = self._space, self.graph.solve(error)
        count = len(self.graph.nodes)
        self._policy = _optimistic(q_values, self.graph.nodes.lower)
        taken = np.flatnonzero(self._policy)
        entries = (self._policy.ravel()[taken], (taken % count, np.arange(len(taken))))
        onward = (scipy.sparse.csr_array(entries, (count, len(taken))) @ weights[taken]).T
        arriving = np.bincount(self._roots, space.chances, count)
        flow = arriving.copy()
        for _ in range(space.horizon or _LONGEST_FLOW):
            arriving = onward @ arriving
            flow += arriving
            space.meter.spend(5, 1.5 * onward.nnz + 3 * count)
            if not arriving.any():
                break
        self._flow = flow

    def important(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that bear most on the start's gap, and their flows."""
        nodes, flow = self.graph.nodes, self._flow
        chosen = greatest(flow * (nodes.upper - nodes.lower)[: len(flow)], count)
        return chosen, flow[chosen]

    def recall(self, points: Points, values: np.ndarray, envelope: Envelope, gap: float) -> None:
        """Take in the bounds of an earlier run."""
        found = self.graph.add(points, values, envelope(points)[1], gap)
        np.minimum.at(self.graph.nodes.upper, found, values)
        self._settle(1e-3 * gap)

    def _review(self, chosen: np.ndarray, envelope: Envelope) -> None:
        graph, edges = self.graph, self.graph.edges
        owner, branch = edges.node[chosen], edges.branch[chosen]
        for at, after, _ in self._space.successors(graph.points, owner, branch):
            edges.lower[chosen[at]] = envelope(after)[1]
            graph.tighten(chosen[at], after)

    def _frontier(self, count: int, envelope: Envelope) -> tuple[np.ndarray, ...]:
        """Some edges, their flows, and how much of the start's gap each may account for."""
        nodes, edges = self.graph.nodes, self.graph.edges
        active, _ = self.important(count)
        found = envelope(self.graph.points.take(active))[1]
        nodes.lower[active] = np.maximum(nodes.lower[active], found)
        gaps = nodes.upper - nodes.lower
        flow = self._flow[edges.node] * self._policy[edges.action, edges.node] * edges.weight
        guess = np.where(np.isfinite(edges.lower), edges.upper - edges.lower, gaps[edges.node])
        chosen = greatest(flow * guess * ~edges.exact, count)
        self._space.meter.spend(20, 20 * len(edges))
        self._review(chosen, envelope)
        # The part of an edge's gap that comes from its nodes is counted at those nodes.
        width, flow = (edges.upper - edges.lower)[chosen], flow[chosen] * ~edges.exact[chosen]
        own = np.maximum(width - self.graph.through_terms(gaps)[chosen], 0.1 * width)
        return chosen, flow, flow * own

    def _expand(
        self, chosen: np.ndarray, flow: np.ndarray, envelope: Envelope
    ) -> tuple[np.ndarray, ...]:
        """Give these edges nodes of their own. The result is as for `_frontier`, of new edges."""
        graph, nodes, edges = self.graph, self.graph.nodes, self.graph.edges
        self._space.meter.reserve(48 * len(chosen) * self._space.width)
        after, _ = self._space.push(graph.points, edges.node[chosen], edges.branch[chosen])
        new, later = slice(len(nodes), None), slice(len(edges), None)
        found = graph.add(after, edges.upper[chosen], envelope(after)[1])
        graph.join(chosen, found)
        node, action, weight = (
            edges.node[later] - new.start,
            edges.action[later],
            edges.weight[later],
        )
        q_values = nodes.reward[new].T.copy()
        np.add.at(q_values, (action, node), weight * edges.upper[later])
        np.minimum(nodes.upper[new], q_values.max(axis=0), out=nodes.upper[new])
        flow = np.bincount(found, flow, len(nodes))[new][node] * weight * ~edges.exact[later]
        flow *= _optimistic(q_values, nodes.lower[new])[action, node]
        gaps = nodes.upper[new] - nodes.lower[new]
        return np.arange(later.start, len(edges)), flow, flow * gaps[node]

    def improve(self, envelope: Envelope, gap: float) -> None:
        """One round: add a share of new nodes, dive on from them, and solve."""
        count = int(8 + _GROWTH * len(self.graph.nodes))
        self.graph.interpolate(gap)
        chosen, flow, stakes = self._frontier(_REVIEWED * count, envelope)
        for level in range(self._space.horizon or _DIVE):
            picked = greatest(stakes, max(count >> level, 2))
            if not len(picked) or (level >= _DIVE and stakes.max() < 1e-4 * gap):
                break
            chosen, flow, stakes = self._expand(chosen[picked], flow[picked], envelope)
        self._settle(3e-3 * gap)
