"""A graph of beliefs, which is a finite MDP whose value is at least V*.

Each node has an edge for each possible branch. An edge ends exactly at a node, or else in a
mixture of nodes (its *terms*) and a known rest.
"""

from itertools import count

import numpy as np
import scipy.sparse

from beliefjax.solving.fixed_points import Choices, from_above
from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.packing import Interpolator
from beliefjax.solving.space import Points, Space
from beliefjax.solving.tables import Table

_SWEEPS = 40


class BeliefGraph:
    """`nodes.upper` is a true bound at every moment."""

    def __init__(self, space: Space, bounds: FirstBounds) -> None:
        self._space, self._bounds, meter = space, bounds, space.meter
        self._index: dict[int, int] = {}
        self.nodes, self.edges, self.terms = Table(meter), Table(meter), Table(meter)
        self.between: Interpolator | None = None
        none = np.zeros(0, int)
        self._link(none, none, none, 0.0 * none, 0.0 * none)
        self._replace_terms(none, none, none, 0.0 * none)

    @property
    def points(self) -> Points:
        """The nodes' beliefs."""
        return Points(self.nodes.place, self.nodes.belief)

    def _link(
        self,
        node: np.ndarray,
        branch: np.ndarray,
        action: np.ndarray,
        weight: np.ndarray,
        bound: np.ndarray,
    ) -> np.ndarray:
        return self.edges.append(
            node=node,
            branch=branch,
            action=action,
            weight=weight,
            rest=bound,
            upper=bound,
            lower=np.full(len(node), -np.inf),
            exact=np.zeros(len(node), bool),
            version=np.zeros(len(node), np.int32),
        )

    def _replace_terms(
        self, changed: np.ndarray, edge: np.ndarray, node: np.ndarray, weight: np.ndarray
    ) -> None:
        self.edges.version[changed] += 1
        version, node = self.edges.version[edge], node.astype(np.int32)
        self.terms.append(edge=edge, node=node, weight=weight, version=version)

    def interpolate(self, gap: float) -> None:
        """From now on, bound edges by mixtures of the present nodes."""
        self.between = None
        gains = self.nodes.informed - self.nodes.upper
        self.between = Interpolator(self._space, self._bounds, self.points, gains, gap)

    def add(
        self, points: Points, upper: np.ndarray, lower: np.ndarray, gap: float | None = None
    ) -> np.ndarray:
        """Each point's node. New ones come last, as their edges do.

        Given the start's gap, the new edges may end in mixtures of the new nodes too.
        """
        space, index, before = self._space, self._index, len(self.nodes)
        keys = space.keys(points).tolist()
        found = np.array([index.setdefault(key, len(index)) for key in keys], int)
        distinct, first = np.unique(found, return_index=True)
        first = first[distinct >= before]
        points, lower = points.take(first), lower[first]
        q_values = self._bounds.q_values(points)
        # An action that cannot beat the policy needs no edges.
        hopeful, informed = q_values > lower[:, None], q_values.max(axis=1)
        new = self.nodes.append(
            place=points.place,
            belief=points.belief,
            upper=np.minimum(upper[first], informed),
            lower=lower,
            informed=informed,
            reward=np.where(hopeful, space.rewards(points), q_values),
        )
        if gap is not None:
            self.interpolate(gap)
        owner, branch = space.branches(points.place, among=hopeful)
        for at, after, chance in space.successors(points, owner, branch):
            taken, bound = branch[at], self._bounds.upper(after)
            edges = self._link(
                new[owner[at]], taken, space.action[taken], space.discount * chance, bound
            )
            self.tighten(edges, after)
        return found

    def join(self, edges: np.ndarray, nodes: np.ndarray) -> None:
        """These edges lead exactly to these nodes."""
        table = self.edges
        table.rest[edges], table.exact[edges], table.upper[edges] = 0, True, self.nodes.upper[nodes]
        self._replace_terms(edges, edges, nodes, np.ones(len(edges)))

    def tighten(self, edges: np.ndarray, after: Points) -> None:
        """Look again for the best way to bound these edges, which lead to `after`."""
        keys, table = self._space.keys(after).tolist(), self.edges
        found = np.array([self._index.get(key, -1) for key in keys], int)
        self._space.meter.spend(40, 150 * len(keys) + after.belief.size)
        self.join(edges[found >= 0], found[found >= 0])
        if self.between is not None and (found < 0).any():
            edges, (rest, weights) = edges[found < 0], self.between(after.take(found < 0))
            bound = rest + weights @ self.nodes.upper[: weights.shape[1]]
            better, terms = bound < table.upper[edges], weights.tocoo()
            table.rest[edges[better]], table.upper[edges[better]] = rest[better], bound[better]
            kept = better[terms.row]
            self._replace_terms(
                edges[better], edges[terms.row[kept]], terms.col[kept], terms.data[kept]
            )

    def through_terms(self, values: np.ndarray) -> np.ndarray:
        """For each edge, the weighted sum of its nodes' values."""
        terms = self.terms
        terms.keep(terms.version == self.edges.version[terms.edge])
        self._space.meter.spend(15, 15 * len(terms) + 2 * len(self.edges))
        return np.bincount(terms.edge, terms.weight * values[terms.node], len(self.edges))

    def solve(self, error: float) -> tuple[np.ndarray, scipy.sparse.csr_array]:
        """Spread every gain through the graph. Gives Q [A, n], and the weights [A * n, n]."""
        space, nodes, edges, terms = self._space, self.nodes, self.edges, self.terms
        shape = (space.actions * len(nodes), len(nodes))
        space.meter.reserve(60 * len(terms) + 24 * len(edges) + 48 * shape[0])
        terms.keep(terms.version == edges.version[terms.edge])
        row = (edges.action * len(nodes) + edges.node).astype(np.int32)
        rests = np.bincount(row, edges.weight * edges.rest, shape[0]).reshape(-1, len(nodes))
        space.meter.spend(30, 15 * len(terms) + 15 * len(edges))
        entries = (edges.weight[terms.edge] * terms.weight, (row[terms.edge], terms.node))
        weights = scipy.sparse.csr_array(entries, shape)
        space.meter.spend(30, 35 * len(terms))
        choices = Choices(rests + nodes.reward.T, weights, space.meter)
        for sweep in count(1):
            before = nodes.upper.copy()
            np.minimum(before, choices(before), out=nodes.upper)
            if (before - nodes.upper).max() <= space.per_step(error) or sweep == space.horizon:
                break
            if sweep == _SWEEPS and space.horizon is None:
                found = from_above(choices, before, space.discount, error, sweeps=2)
                np.minimum(nodes.upper, found, out=nodes.upper)
                break
        edges.upper[:] = edges.rest + self.through_terms(nodes.upper)
        return choices.q_values(nodes.upper), weights
