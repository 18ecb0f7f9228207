"""Sets of alpha vectors on the host. A set stands for b -> max over its vectors of b . alpha."""

from collections.abc import Callable

import numpy as np

from beliefjax.planning.costs import HOST_CALL, HOST_ENTRY, Metered

Prune = Callable[[np.ndarray], Metered[np.ndarray]]

MOST_ENTRIES = 2**24
_BLOCK = 48
_COMPARED_AT_ONCE = 2**22
_ROUNDING = 2.0**-50
_COMPARISON = HOST_ENTRY / 3


def _covers(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """[i, j]: whether column i of `above` is nowhere under column j of `below`."""
    covered = np.ones((above.shape[1], below.shape[1]), bool)
    step = max(_COMPARED_AT_ONCE // covered.size, 1)
    for first in range(0, len(above), step):
        part = slice(first, first + step)
        covered &= (above[part, :, None] >= below[part, None, :]).all(axis=0)
    return covered


def undominated_rows(vectors: np.ndarray) -> Metered[np.ndarray]:
    """Which vectors no other equals or exceeds in every state, to within rounding."""
    if len(vectors) < 2:
        return np.arange(len(vectors))
    yield 10 * HOST_CALL + 5 * HOST_ENTRY * vectors.size
    varying = vectors.T[(vectors != vectors[0]).any(axis=0)]
    # A vector can only be covered by one of a greater sum, so one pass in that order is enough.
    order = np.argsort(-varying.sum(axis=0), kind="stable")
    rest, kept = np.ascontiguousarray(varying[:, order]), []
    while len(order):
        size = min(_BLOCK, len(order))
        yield 10 * HOST_CALL + rest.size * (size * _COMPARISON + HOST_ENTRY)
        raised = rest[:, :size] + _ROUNDING * np.abs(rest[:, :size])
        survives = ~np.triu(_covers(raised, rest[:, :size]), 1).any(axis=0)
        kept.append(order[:size][survives])
        order, rest = order[size:], rest[:, size:]
        if len(order):
            left = ~_covers(raised[:, survives], rest).any(axis=0)
            order, rest = order[left], np.compress(left, rest, axis=1)
    return np.concatenate(kept)


def undominated(vectors: np.ndarray) -> Metered[np.ndarray]:
    """Those vectors themselves."""
    return vectors[(yield from undominated_rows(vectors))]


def cross_sum(base: np.ndarray, groups: list[np.ndarray], prune: Prune) -> Metered[np.ndarray]:
    """`base` plus one vector from each group, in every way that can be the best."""
    total = base[None]
    for index, group in enumerate(sorted(groups, key=len)):
        entries = len(total) * group.size
        yield HOST_CALL + HOST_ENTRY * entries if entries <= MOST_ENTRIES else np.inf
        total = (total[:, None] + group).reshape(-1, len(base))
        if index:
            total = yield from prune(total)
    return total
