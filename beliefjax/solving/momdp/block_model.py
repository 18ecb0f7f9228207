"""The model as a MOMDP, in which a belief is only as wide as a block.

A belief is a *visible state* and a distribution over the states of one block (`BeliefPoints`). The
visible state is the block together with the step, if there is a horizon. The Bayes update along a
branch (see `branches`) is

    u = (b @ transition) * emission,    c = Σ u,    b' = u / c.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64
from scipy.sparse import csr_array

from beliefjax.compute.ragged import hash_rows, ranges
from beliefjax.solving.budget import charged, work
from beliefjax.solving.momdp.branches import tabulate_branches
from beliefjax.solving.momdp.layout import BeliefPoints, BlockLayout, Rows
from beliefjax.solving.momdp.sparse_model import SparseModel
from beliefjax.solving.numerics import kernels
from beliefjax.solving.numerics.grouped_product import grouped_product

_ENTRIES_PER_CHUNK = 2**18
_KEY_RESOLUTION = 2.0**-42


class Edges(NamedTuple):
    """Edges of the belief tree that leave a batch of points."""

    parent: Int[Any, " edge"]
    """The point that the edge leaves."""
    branch: Int[Any, " edge"]

    @property
    def size(self) -> int:
        """The number of edges."""
        return len(self.parent)

    def take(self, rows: Rows) -> "Edges":
        """Some of the edges."""
        return Edges(self.parent[rows], self.branch[rows])


class SuccessorChunk(NamedTuple):
    """The beliefs at the ends of some edges."""

    rows: Int[np.ndarray, " successor"]
    """Which edges these are."""
    points: BeliefPoints
    probability: Float[np.ndarray, " successor"]


class BlockModel:
    """A model and a horizon in block coordinates, with batched belief updates."""

    def __init__(
        self, model: SparseModel, block: Int[np.ndarray, " state"], horizon: int | None
    ) -> None:
        self.layout = layout = BlockLayout.of(model, block)
        spanning = layout.root_spans_blocks
        self.sparse = model.with_extra_states(model.roots[spanning]) if spanning.any() else model
        self.horizon, self.discount, self.actions = horizon, model.discount, model.actions
        self.blocks, self.width = layout.blocks, layout.width
        self.visible_states = self.blocks * (horizon or 1)
        self.roots = layout.root_points(model.roots)
        self.root_probabilities = model.root_probabilities
        self.reward: Float[np.ndarray, "block width action"] = layout.by_block(self.sparse.reward)
        self.value_offsets = model.reward_offset * discounted_steps(model.discount, horizon)
        """For each step, what must be added to a value here to give that of the POMDP."""

        self.branches, self.factors = tabulate_branches(self.sparse, layout)
        pair = self.branches.source * self.actions + self.branches.action
        branch_counts = np.bincount(pair, minlength=self.blocks * self.actions)
        self._first_branch = np.concatenate([[0], np.cumsum(branch_counts)])
        self.most_branches = int(branch_counts.max())
        """The most branches that one action has in one block."""

        self.key_directions = np.random.default_rng(0).random((self.width, 2)) / _KEY_RESOLUTION
        # For each matrix that leaves only a few states, which those are.
        leaves = (np.diff(self.factors.stacked.indptr) > 0).reshape(-1, self.width)
        few = leaves.sum(axis=1, keepdims=True) <= self.width // 16
        self._few_sources = csr_array(leaves & few)

    def error_per_step(self, error: float) -> float:
        """The error in each backup that would add up to `error` in the value."""
        return error * max(1 - self.discount, 1 / (self.horizon or np.inf))

    def rewards(self, points: BeliefPoints) -> Float[np.ndarray, "point action"]:
        """The expected reward b · r_a."""
        return grouped_product(points.belief, points.visible % self.blocks, self.reward)

    def uniform(self, visible: np.ndarray) -> BeliefPoints:
        """The uniform belief at each of these visible states."""
        sizes = self.layout.sizes[visible % self.blocks, None]
        return BeliefPoints(visible=visible, belief=(np.arange(self.width) < sizes) / sizes)

    def corners(self) -> BeliefPoints:
        """The beliefs that are certain of the state, at every visible state."""
        visible, position = np.nonzero(self.uniform(np.arange(self.visible_states)).belief)
        return BeliefPoints(visible=visible, belief=np.eye(self.width)[position])

    def keys(self, points: BeliefPoints) -> UInt64[np.ndarray, " point"]:
        """Hashes that nearly always agree for beliefs that differ by rounding alone."""
        return belief_keys(points.visible, points.belief @ self.key_directions)

    def first_branch(self, visible: np.ndarray, action: np.ndarray | int) -> np.ndarray:
        """Where each action's branches begin. They are numbered consecutively from there."""
        return self._first_branch[visible % self.blocks * self.actions + action]

    def branch_count(self, visible: np.ndarray, action: np.ndarray | int) -> np.ndarray:
        """How many branches each action has. At the last step of a horizon it has none."""
        pair = visible % self.blocks * self.actions + action
        counts = self._first_branch[pair + 1] - self._first_branch[pair]
        if self.horizon is None:
            return counts
        return counts * (visible < self.visible_states - self.blocks)

    def edges(self, visible: np.ndarray, action: np.ndarray | int) -> Edges:
        """The edges of one action from each visible state."""
        return Edges(
            *ranges(self.first_branch(visible, action), self.branch_count(visible, action))
        )

    def edges_of_actions(
        self, visible: np.ndarray, chosen: Bool[np.ndarray, "point action"]
    ) -> Edges:
        """The edges of any number of actions from each visible state."""
        point, action = np.nonzero(chosen)
        edges = self.edges(visible[point], action)
        return Edges(parent=point[edges.parent], branch=edges.branch)

    def next_visible(self, visible: np.ndarray, branch: np.ndarray) -> np.ndarray:
        """The visible state that each branch leads to."""
        if self.horizon is None:
            return self.branches.target[branch]
        return (visible // self.blocks + 1) * self.blocks + self.branches.target[branch]

    @charged(lambda _, self, __, edges: work(calls=15, entries=(2 * self.width + 60) * edges.size))
    def update(
        self, points: BeliefPoints, edges: Edges
    ) -> tuple[BeliefPoints, Float[np.ndarray, " edge"]]:
        """The posterior and the probability of each edge. An impossible edge gets zeros."""
        # Edges with the same parent and transition matrix share one prediction.
        pair_keys = self.branches.matrix[edges.branch] * points.size + edges.parent
        pair_keys, pair = np.unique(pair_keys, return_inverse=True)
        matrix, parent = np.divmod(pair_keys, points.size)
        beliefs = grouped_product(points.belief[parent], matrix, self.factors.forward)[pair]
        beliefs *= self.factors.emission[self.branches.emission_row[edges.branch]]
        probability = np.einsum("ij->i", beliefs)
        # The reciprocal of a subnormal number would overflow.
        probability[probability < np.finfo(float).tiny] = 0
        scale = np.divide(1, probability, out=np.zeros_like(probability), where=probability > 0)
        beliefs *= scale[:, None]
        visible = self.next_visible(points.visible[edges.parent], edges.branch)
        return BeliefPoints(visible=visible, belief=beliefs), probability

    def successors(
        self, points: BeliefPoints, edges: Edges, *, possible_only: bool = True
    ) -> Iterator[SuccessorChunk]:
        """`update`, in chunks that fit the processor's cache."""
        chunk_size = max(_ENTRIES_PER_CHUNK // self.width // kernels.QUERIES, 1) * kernels.QUERIES
        if possible_only and self._few_sources.nnz:
            candidates = self._maybe_possible(points, edges)
        else:
            candidates = np.arange(edges.size)
        for first in range(0, len(candidates), chunk_size):
            rows = candidates[first : first + chunk_size]
            posteriors, probability = self.update(points, edges.take(rows))
            if possible_only and not probability.all():
                kept = np.flatnonzero(probability)
                rows, posteriors, probability = rows[kept], posteriors.take(kept), probability[kept]
            if len(rows):
                yield SuccessorChunk(rows=rows, points=posteriors, probability=probability)

    def _maybe_possible(self, points: BeliefPoints, edges: Edges) -> np.ndarray:
        """All the edges, less those that leave only a few states where the belief has no mass."""
        starts, matrix = self._few_sources.indptr, self.branches.matrix[edges.branch]
        source_counts = starts[matrix + 1] - starts[matrix]
        edge, entry = ranges(starts[matrix], source_counts)
        mass = points.belief[edges.parent[edge], self._few_sources.indices[entry]]
        return np.flatnonzero((source_counts == 0) | (np.bincount(edge, mass, edges.size) > 0))


def discounted_steps(discount: float, horizon: int | None) -> Float[np.ndarray, " step"]:
    """Σ_t γ^t over the decisions that are left at each step. With no horizon there is one step."""
    if horizon is None:
        return np.array([1 / (1 - discount)])
    return np.cumsum(discount ** np.arange(horizon))[::-1]


def belief_keys(
    visible: np.ndarray, projections: Float[np.ndarray, "point direction"]
) -> UInt64[np.ndarray, " point"]:
    """`BlockModel.keys`, from the beliefs' products with its `key_directions`."""
    return hash_rows(visible, *np.rint(projections).T)
