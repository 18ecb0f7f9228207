"""Find the part of the state that is always known.

States are in one *block* if some history leaves both possible. After the first step, every belief
then lies within a block.
"""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from beliefjax.solving.flat import Flat
from beliefjax.solving.meter import Meter

UNREACHED = -1
_MOST_WORK = 5.0
_MOST_PADDING = 2**22


def _reached(flat: Flat, meter: Meter) -> np.ndarray:
    """The states that can follow an action, and those that are known at the start."""
    steps = flat.folded(flat.moves[0])
    for moves in flat.moves[1:]:
        meter.spend(20, 10 * steps.nnz)
        steps = steps + flat.folded(moves)
    roots = flat.roots
    first = (roots.sum(axis=0) > 0) @ steps + roots[np.diff(roots.indptr) == 1].sum(axis=0)
    graph = scipy.sparse.vstack([steps, scipy.sparse.csr_array(first[None])], "csr")
    graph.resize(flat.states + 1, flat.states + 1)
    return np.sort(breadth_first_order(graph, flat.states, return_predecessors=False)[1:])


def _pattern(matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Products of tiny probabilities underflow; those of truth values do not."""
    return matrix.astype(bool)


def find_blocks(flat: Flat, meter: Meter) -> np.ndarray:
    """Each state's block, or `UNREACHED`: the finest partition that every step respects."""
    states, reached, began = flat.states, _reached(flat, meter), meter.spent
    label = np.arange(states)
    steps = []
    for action, moves in enumerate(flat.moves):
        spread, outcome, state = flat.spread(action)
        steps.append((_pattern(moves), _pattern(spread), outcome, state))
        meter.spend(40, 30 * spread.nnz)
    # Only a block that has just grown can force others to merge.
    supports = _pattern(scipy.sparse.vstack([flat.roots, _members(label, reached)], "csr"))
    while supports.nnz and meter.spent < began + _MOST_WORK:
        joined = []
        for moves, spread, outcome, state in steps:
            after = supports @ moves @ spread
            after.sort_indices()
            after = after.tocoo()
            same = (np.diff(after.row) == 0) & (np.diff(outcome[after.col]) == 0)
            labels = label[state[after.col]]
            same &= np.diff(labels) != 0
            joined.append(np.stack([labels[:-1][same], labels[1:][same]]))
            meter.spend(80, 40 * after.nnz + 2 * spread.nnz)
        pairs = np.hstack(joined)
        graph = scipy.sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), (states, states))
        merged = connected_components(graph, directed=False)[1]
        label, grown = merged[label], np.zeros(states, bool)
        grown[merged[pairs[0]]] = True
        supports = _members(label, np.flatnonzero(grown[label]))
    block = np.full(states, UNREACHED)
    _, block[reached], sizes = np.unique(label[reached], return_inverse=True, return_counts=True)
    # Blocks are padded to one width. One block of all states is always right too.
    if supports.nnz or len(sizes) * sizes.max() > 4 * len(reached) + _MOST_PADDING:
        block[reached] = 0
    return block


def _members(label: np.ndarray, states: np.ndarray) -> scipy.sparse.csr_array:
    """A row for each block among these states."""
    blocks, row = np.unique(label[states], return_inverse=True)
    entries = (np.ones(len(states), bool), (row, states))
    return scipy.sparse.csr_array(entries, (len(blocks), len(label)))
