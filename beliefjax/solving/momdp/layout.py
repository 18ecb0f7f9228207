"""Block coordinates: a state is a block and a position within it.

Every block is padded to one *width*, so that beliefs and vectors are rows of dense arrays.

It is part of the reduction to mixed observability (Ong et al., 2010); see `momdp.blocks`.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from beliefjax.compute.ragged import ranges
from beliefjax.solving.budget import reserve
from beliefjax.solving.momdp.blocks import UNREACHED
from beliefjax.solving.momdp.sparse_model import SparseModel

Rows = np.ndarray | slice
"""Selects rows of an array: by their numbers, by a mask, or by a slice."""


class BeliefPoints(NamedTuple):
    """A batch of beliefs in block coordinates, on the host or a device. They need not sum to 1."""

    visible: Int[Any, " point"]
    """The fully observed part of the state: step * blocks + block. With no horizon, step is 0."""
    belief: Float[Any, "point width"]
    """The distribution over the states of that block."""

    @property
    def size(self) -> int:
        """The number of points."""
        return len(self.visible)

    def take(self, rows: Rows) -> "BeliefPoints":
        """Some of the points."""
        return BeliefPoints(self.visible[rows], self.belief[rows])

    @staticmethod
    def concatenate(*batches: "BeliefPoints") -> "BeliefPoints":
        """The points of several batches, in order."""
        return BeliefPoints(*map(np.concatenate, zip(*batches, strict=True)))


class BlockLayout(NamedTuple):
    """Where each state lies.

    A root may span several blocks. It then becomes an extra state, alone in an extra block. The
    extra states and blocks are numbered after the model's own.
    """

    block: Int[np.ndarray, " state"]
    position: Int[np.ndarray, " state"]
    members: Int[np.ndarray, "block width"]
    """The states of each block, padded with -1."""
    sizes: Int[np.ndarray, " block"]
    model_blocks: int
    """The number of blocks that hold the model's own states."""
    root_block: Int[np.ndarray, " root"]
    root_spans_blocks: Bool[np.ndarray, " root"]

    @staticmethod
    def of(model: SparseModel, block: Int[np.ndarray, " state"]) -> "BlockLayout":
        """Lay out a model's states, given the block of each."""
        entry_block, starts = block[model.roots.indices], model.roots.indptr[:-1]
        root_block = np.minimum.reduceat(entry_block, starts)
        spans = (root_block == UNREACHED) | (root_block < np.maximum.reduceat(entry_block, starts))
        model_blocks = int(block.max()) + 1
        root_block[spans] = model_blocks + np.arange(spans.sum())
        block = np.concatenate([block, root_block[spans]])

        reached = np.argsort(block, kind="stable")[np.sum(block == UNREACHED) :]
        sizes = np.bincount(block[reached])
        blocks, width = len(sizes), int(sizes.max())
        reserve(16 * blocks * width * (model.actions + 2))
        position = np.zeros(len(block), int)
        position[reached] = ranges(np.zeros(blocks, int), sizes)[1]
        members = np.full((blocks, width), -1)
        members[block[reached], position[reached]] = reached
        return BlockLayout(
            block=block,
            position=position,
            members=members,
            sizes=sizes,
            model_blocks=model_blocks,
            root_block=root_block,
            root_spans_blocks=spans,
        )

    @property
    def blocks(self) -> int:
        """The number of blocks, including the extra ones."""
        return self.members.shape[0]

    @property
    def width(self) -> int:
        """The size of the largest block."""
        return self.members.shape[1]

    def in_model_block(self, visible: np.ndarray) -> np.ndarray:
        """Which visible states belong to the model's own blocks, and not to an extra one."""
        return visible % self.blocks < self.model_blocks

    def by_block(self, values: np.ndarray) -> np.ndarray:
        """From [state, ...] to [block, width, ...], with zeros as padding."""
        return np.concatenate([values, np.zeros_like(values[:1])])[self.members]

    def root_points(self, roots: csr_array) -> BeliefPoints:
        """The model's roots in block coordinates."""
        beliefs = self._by_position(roots)
        beliefs[self.root_spans_blocks] = np.arange(self.width) == 0
        return BeliefPoints(visible=self.root_block, belief=beliefs)

    def to_points(self, beliefs: csr_array, steps: np.ndarray) -> BeliefPoints:
        """From beliefs [n, S], each of which lies within one block, to block coordinates."""
        first_state = beliefs.indices[beliefs.indptr[:-1]]
        visible = steps * self.blocks + self.block[first_state]
        return BeliefPoints(visible=visible, belief=self._by_position(beliefs))

    def to_sparse(self, points: BeliefPoints) -> csr_array:
        """The inverse of `to_points`, for points in the model's own blocks."""
        row, position = np.nonzero(points.belief)
        state = self.members[points.visible[row] % self.blocks, position]
        starts = np.searchsorted(row, np.arange(points.size + 1))
        model_states = len(self.block) - int(self.root_spans_blocks.sum())
        return csr_array((points.belief[row, position], state, starts), (points.size, model_states))

    def _by_position(self, beliefs: csr_array) -> np.ndarray:
        entries, dense = beliefs.tocoo(), np.zeros((beliefs.shape[0], self.width))
        dense[entries.row, self.position[entries.col]] = entries.data
        return dense
