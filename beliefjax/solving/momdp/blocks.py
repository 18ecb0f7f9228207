"""Finding the fully observed part of the state, which makes a POMDP a MOMDP.

In a mixed-observability MDP the state is a pair (x, y), of which x is always known, so a belief
is a distribution over y alone. Source: Ong, Png, Hsu and Lee (2010), "Planning under uncertainty
for robotic tasks with mixed observability".

There the modeller declares x. Here it is inferred: two states are in the same *block* if some
history leaves both possible. After the first step every belief lies within one block, so the block
plays the part of x.
"""

import numpy as np
import scipy.sparse
from jaxtyping import Int
from scipy.sparse import csr_array

from beliefjax.model.matrices.host_push import StepMatrices
from beliefjax.solving.budget import active_budget, charged, work
from beliefjax.solving.momdp.sparse_model import SparseModel

UNREACHED = -1
"""The block of a state that no belief holds after the first step."""

_MAX_SECONDS = 5.0
_MAX_PADDING = 2**22


def find_blocks(model: SparseModel) -> Int[np.ndarray, " state"]:
    """Each state's block, in the finest partition such that no successor belief spans two.

    If that takes too long to find, or its blocks are too unequal to pad to one width, all the
    states form one block. That is always correct, but slower to solve.
    """
    reachable = _reachable_states(model)
    block = np.full(model.states, UNREACHED)
    block[reachable] = 0
    labels = _merge_until_closed(model, reachable)
    if labels is not None:
        _, numbers, sizes = np.unique(labels[reachable], return_inverse=True, return_counts=True)
        if len(sizes) * sizes.max() <= 4 * len(reachable) + _MAX_PADDING:
            block[reachable] = numbers
    return block


def _reachable_states(model: SparseModel) -> np.ndarray:
    """The states that can follow an action, and those that are known for certain at the start."""
    edges = model.by_next_state(model.transitions[0])
    for transition in model.transitions[1:]:
        edges = _union(edges, model.by_next_state(transition))
    after_one_step = (model.roots.sum(axis=0) > 0) @ edges
    certain_roots = model.roots[np.diff(model.roots.indptr) == 1]
    sources = after_one_step + certain_roots.sum(axis=0)
    if sources.all():
        return np.arange(model.states)
    # One more vertex, with an edge to every source, lets a single search start from them all.
    origin = model.states
    graph = scipy.sparse.vstack([edges, csr_array(sources[None])], "csr")
    graph.resize(origin + 1, origin + 1)
    found = scipy.sparse.csgraph.breadth_first_order(graph, origin, return_predecessors=False)
    return np.sort(found[1:])


@charged(lambda _, edges, more: work(calls=20, entries=10 * edges.nnz))
def _union(edges: csr_array, more: csr_array) -> csr_array:
    return edges + more


def _merge_until_closed(model: SparseModel, reachable: np.ndarray) -> np.ndarray | None:
    """Start from single states, and merge the blocks that one successor spans, until none does.

    The result is a label for each state, or None if the work ran over its limit.
    """
    budget, states = active_budget(), model.states
    deadline = budget.spent + _MAX_SECONDS
    actions = [_boolean_action(model, index) for index in range(model.actions)]
    labels = np.arange(states)
    supports, never_grown = model.roots.astype(bool), reachable
    while supports.nnz and budget.spent < deadline:
        spans = []
        for action in actions:
            successors = _next_supports(action, supports)
            if np.diff(successors.indptr).max(initial=0) == len(reachable):
                # One belief holds every state, as in most models with no visible part.
                return np.zeros(states, int)
            spans.append(_spanned_pairs(successors, labels))
        pairs = np.hstack(spans)
        graph = scipy.sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), (states, states))
        _, merged = scipy.sparse.csgraph.connected_components(graph, directed=False)
        labels = merged[labels]
        # Only a block that has just grown can force others to merge.
        grown = np.zeros(states, bool)
        grown[merged[pairs[0]]] = True
        due, never_grown = np.flatnonzero(grown[labels]), never_grown[~grown[labels[never_grown]]]
        if not len(due):
            # Single states come last, since what follows from the roots may take them all in.
            due, never_grown = never_grown, due
        supports = _block_supports(labels, due)
    return None if supports.nnz else labels


@charged(lambda action, *_: work(calls=40, entries=30 * action.emission.nnz))
def _boolean_action(model: SparseModel, index: int) -> StepMatrices:
    """Products of tiny probabilities underflow, but those of truth values do not."""
    action = model.action(index).matrices
    return action._replace(
        transition=action.transition.astype(bool), emission=action.emission.astype(bool)
    )


@charged(lambda rows, action, _: work(calls=80, entries=40 * rows.nnz + 2 * action.emission.nnz))
def _next_supports(action: StepMatrices, supports: csr_array) -> csr_array:
    return action.push(supports).joint


def _spanned_pairs(supports: csr_array, labels: np.ndarray) -> Int[np.ndarray, "2 pair"]:
    """Pairs of different labels, enough to connect all those that share a support."""
    entries = supports.tocoo()
    label = labels[entries.col]
    spanned = (np.diff(entries.row) == 0) & (np.diff(label) != 0)
    return np.stack([label[:-1][spanned], label[1:][spanned]])


def _block_supports(labels: np.ndarray, states: np.ndarray) -> csr_array:
    """[block, state]: these states, grouped by label."""
    blocks, row = np.unique(labels[states], return_inverse=True)
    return csr_array((np.ones(len(states), bool), (row, states)), (len(blocks), len(labels)))
