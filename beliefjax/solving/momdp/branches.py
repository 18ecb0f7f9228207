"""The step matrices M_az, cut into blocks.

A *branch* is one edge of the belief tree: a block, an action, and an outcome that is possible
there. It leads to one target block, and its part of M_az is

    (a transition matrix [width, width]) @ diag(an emission row [width]).

A *move* is a block, an action and a target block. The branches of one move share its transition
matrix, so a belief is multiplied by that matrix once for all of them. (A joint kernel has a move
for each outcome.)

It is part of the reduction to mixed observability (Ong et al., 2010); see `momdp.blocks`.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.sparse import coo_array, csr_array

from beliefjax.compute.ragged import hash_rows
from beliefjax.solving.budget import charged, reserve, work
from beliefjax.solving.momdp.blocks import UNREACHED
from beliefjax.solving.momdp.layout import BlockLayout
from beliefjax.solving.momdp.sparse_model import SparseModel
from beliefjax.solving.numerics.grouped_product import Matrices

_DENSE_ADVANTAGE = 60
"""How many entries of a dense product take as long as one entry of a sparse product."""
_MAX_DENSE_ENTRIES = 2**24


class Branches(NamedTuple):
    """A row for each branch."""

    source: Int[Any, " branch"]
    action: Int[Any, " branch"]
    outcome: Int[Any, " branch"]
    target: Int[Any, " branch"]
    move: Int[Any, " branch"]
    matrix: Int[Any, " branch"]
    """The number of its transition matrix in `BranchFactors`."""
    emission_row: Int[Any, " branch"]
    """Its row of `BranchFactors.emission`."""


class BranchFactors(NamedTuple):
    """The distinct transition matrices and the emission rows that the branches refer to."""

    forward: Matrices
    """The transition matrices, for `grouped_product` with beliefs."""
    backward: Matrices
    """Their transposes, for `grouped_product` with vectors."""
    stacked: csr_array
    """[matrix * width, width]: the transition matrices, one under another."""
    emission: Float[np.ndarray, "row width"]
    """The last row is all zeros, and serves as padding."""


class _MatrixPool:
    """Stores equal transition matrices once, so that their products can be batched."""

    def __init__(self, width: int) -> None:
        self.matrices: list[csr_array] = []
        self._width = width
        self._number_by_hash: dict[int, int] = {}

    def add(
        self, move: np.ndarray, row: np.ndarray, column: np.ndarray, value: np.ndarray
    ) -> Int[np.ndarray, " move"]:
        """Take the entries of several moves' matrices, and return each matrix's number."""
        width, known, stored = self._width, self._number_by_hash, len(self.matrices)
        hashes = np.zeros(move.max() + 1, np.uint64)
        np.add.at(hashes, move, hash_rows(row * width + column, value.view(np.uint64)))
        numbers = np.array([known.setdefault(key, len(known)) for key in hashes.tolist()])

        distinct, first_move = np.unique(numbers, return_index=True)
        new = np.isin(move, first_move[distinct >= stored])
        stacked_row = (numbers[move[new]] - stored) * width + row[new]
        height = (len(known) - stored) * width
        stack = csr_array((value[new], (stacked_row, column[new])), (height, width))
        self.matrices += [stack[top : top + width] for top in range(0, height, width)]
        return numbers


def tabulate_branches(model: SparseModel, layout: BlockLayout) -> tuple[Branches, BranchFactors]:
    """Every branch, sorted by source block and then by action, and the factors of each."""
    pool = _MatrixPool(layout.width)
    tables, emissions = [], []
    moves = emission_rows = 0
    for action in range(model.actions):
        table, emission = _action_branches(model, layout, action, pool)
        tables.append(
            table._replace(move=table.move + moves, emission_row=table.emission_row + emission_rows)
        )
        emissions.append(emission)
        moves += int(table.move.max()) + 1
        emission_rows += len(emission)
    unsorted = Branches(
        *(np.concatenate(column, dtype=int) for column in zip(*tables, strict=True))
    )
    order = np.lexsort((unsorted.action, unsorted.source))
    emission = np.concatenate([*emissions, np.zeros((1, layout.width))])
    return Branches(*(column[order] for column in unsorted)), _factors(pool.matrices, emission)


def _action_branches(
    model: SparseModel, layout: BlockLayout, action: int, pool: _MatrixPool
) -> tuple[Branches, Float[np.ndarray, "row width"]]:
    """One action's branches and emission rows. Its moves and rows are numbered from 0."""
    entries = _entries_from_reached_states(model.transitions[action], layout)
    copy, next_state = np.divmod(entries.col, model.states)
    source, target = layout.block[entries.row], layout.block[next_state]
    move_keys = (source * (copy.max() + 1) + copy) * layout.blocks + target
    _, first_entry, entry_move = np.unique(move_keys, return_index=True, return_inverse=True)
    matrix = pool.add(
        entry_move, layout.position[entries.row], layout.position[next_state], entries.data
    )

    # A move has a branch for each outcome that one of its next states can emit.
    emission = model.emissions[action]
    shape = (len(first_entry), emission.shape[0])
    reaches = csr_array((np.ones(entries.nnz, bool), (entry_move, entries.col)), shape)
    move, outcome = (reaches @ emission.astype(bool)).sorted_indices().tocoo().coords
    source, target = source[first_entry][move], target[first_entry][move]

    row_keys, row = np.unique(outcome.astype(int) * layout.blocks + target, return_inverse=True)
    branches = Branches(
        source=source,
        action=np.full(len(move), action),
        outcome=outcome,
        target=target,
        move=move,
        matrix=matrix[move],
        emission_row=row,
    )
    return branches, _emission_rows(emission, row_keys, layout, model.states)


@charged(lambda entries, *_: work(calls=100, entries=200 * entries.nnz))
def _entries_from_reached_states(transition: csr_array, layout: BlockLayout) -> coo_array:
    entries = transition.tocoo()
    kept = layout.block[entries.row] != UNREACHED
    return coo_array((entries.data[kept], (entries.row[kept], entries.col[kept])), entries.shape)


@charged(lambda _, emission, *__: work(entries=50 * emission.nnz))
def _emission_rows(
    emission: csr_array, row_keys: np.ndarray, layout: BlockLayout, states: int
) -> Float[np.ndarray, "row width"]:
    """P(outcome | s') over a block's states s', for each sorted key outcome * blocks + block."""
    reserve(16 * len(row_keys) * layout.width)
    entries = emission.tocoo()
    state = entries.row % states
    entry_keys = entries.col.astype(int) * layout.blocks + layout.block[state]
    row = np.minimum(np.searchsorted(row_keys, entry_keys), len(row_keys) - 1)
    wanted = (row_keys[row] == entry_keys) & (layout.block[state] != UNREACHED)
    rows = np.zeros((len(row_keys), layout.width))
    rows[row[wanted], layout.position[state[wanted]]] = entries.data[wanted]
    return rows


def _factors(matrices: list[csr_array], emission: np.ndarray) -> BranchFactors:
    """Store the matrices densely or sparsely, whichever multiplies faster and fits."""
    stacked, width = scipy.sparse.vstack(matrices, "csr"), emission.shape[1]
    dense_entries = len(matrices) * width**2
    dense_is_faster = dense_entries <= min(_MAX_DENSE_ENTRIES, _DENSE_ADVANTAGE * stacked.nnz)
    if dense_is_faster or dense_entries <= 4 * stacked.nnz:
        dense = stacked.toarray().reshape(-1, width, width)
        return BranchFactors(
            forward=dense, backward=dense.swapaxes(1, 2), stacked=stacked, emission=emission
        )
    identity = scipy.sparse.eye_array(width)
    # `grouped_product` takes sparse matrices transposed, and None for the identity.
    backward = [matrix if (matrix != identity).nnz else None for matrix in matrices]
    forward = [None if matrix is None else matrix.T.tocsr() for matrix in backward]
    return BranchFactors(forward=forward, backward=backward, stacked=stacked, emission=emission)
