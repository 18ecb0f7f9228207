"""Forward search on the host, over sparse beliefs: impossible branches go, equal beliefs merge."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from beliefjax.model.kernels import HostAction
from beliefjax.planning import costs
from beliefjax.planning.stages import Stage

Beliefs = Any
"""A SciPy CSR array with a belief in each row."""

ENTRIES_AT_ONCE = 2**21
_EQUAL_WITHIN = 1e-13
_SAMPLED = 24


def merged(beliefs: Beliefs) -> tuple[Beliefs, np.ndarray]:
    """The rows that differ in some entry by more than rounding, and each row's index among them."""
    rows = np.arange(beliefs.shape[0])
    layout = (beliefs.indices, beliefs.indptr)
    logs = scipy.sparse.csr_array((np.log(beliefs.data) - 1, *layout), beliefs.shape)
    keys = np.round(logs @ np.random.default_rng(0).uniform(1, 2, beliefs.shape[1]), 8)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    original = first[inverse]
    copies = rows[original != rows]
    # A key only proposes a match.
    excess = abs(beliefs[copies] - beliefs[original[copies]]) - _EQUAL_WITHIN * beliefs[copies]
    excess = excess.tocoo()
    different = copies[excess.row[excess.data > 0]]
    original[different] = different
    distinct = original == rows
    return beliefs[distinct], (np.cumsum(distinct) - 1)[original]


class Level(NamedTuple):
    """The edges from one frontier to the next."""

    rewards: np.ndarray
    """[n, A]."""
    source: np.ndarray
    """For each edge, its place in the flattened [n, A]."""
    weight: np.ndarray
    """Its discounted probability."""
    child: np.ndarray

    def back_up(self, later: np.ndarray) -> np.ndarray:
        """Q [n, A] of this frontier from Q of the next."""
        gains = self.weight * later.max(axis=1)[self.child]
        return self.rewards + np.bincount(self.source, gains, self.rewards.size).reshape(
            self.rewards.shape
        )


class Expander:
    """Pushes sparse beliefs through every action and outcome of one model."""

    def __init__(self, actions: list[HostAction], reward: np.ndarray, discount: float) -> None:
        self._reward, self._discount = reward, discount
        self._moves = scipy.sparse.hstack([scipy.sparse.csr_array(a.moves) for a in actions], "csr")
        outcomes = scipy.sparse.block_diag([action.outcomes for action in actions], "csr")
        outcomes.sort_indices()
        self._outcomes = outcomes.shape[0] // len(actions)
        # One column for each possible (action, outcome, next state), in that order.
        self._branch = np.repeat(np.arange(outcomes.shape[0]), np.diff(outcomes.indptr))
        self._state = outcomes.indices % reward.shape[1]
        entries = (outcomes.data, (outcomes.indices, np.arange(outcomes.nnz)))
        self._spread = scipy.sparse.csr_array(entries, (outcomes.shape[1], outcomes.nnz))
        self._fan_out = (self._moves != 0) @ np.diff(self._spread.indptr).astype(float)

    def entries_after(self, beliefs: Beliefs) -> np.ndarray:
        """For each belief, a bound on the entries of all its successors."""
        return np.minimum((beliefs != 0) @ self._fan_out, len(self._state))

    def _cost(self, beliefs: Beliefs, entries: float) -> float:
        products = np.diff(self._moves.indptr)[beliefs.indices].sum()
        return 3 * costs.HOST_ENTRY * float(products) + costs.SPARSE_ENTRY * entries

    def cost(self, beliefs: Beliefs) -> float:
        """The estimate for `expand`; infinite where its result might not fit in memory."""
        entries = float(self.entries_after(beliefs).sum())
        fits = entries <= 4 * ENTRIES_AT_ONCE
        return 500 * costs.HOST_CALL + self._cost(beliefs, entries) if fits else np.inf

    def _successors(self, beliefs: Beliefs) -> tuple[Beliefs, np.ndarray, np.ndarray]:
        pushed = beliefs @ self._moves @ self._spread
        pushed.sort_indices()
        parent = np.repeat(np.arange(beliefs.shape[0]), np.diff(pushed.indptr))
        edge = parent * (len(self._reward) * self._outcomes) + self._branch[pushed.indices]
        bounds = np.flatnonzero(np.diff(edge, prepend=-1, append=-2))[: len(edge) + 1]
        chance = np.add.reduceat(pushed.data, bounds[:-1])
        shares = pushed.data / np.repeat(chance, np.diff(bounds))
        shape = (len(chance), beliefs.shape[1])
        children = scipy.sparse.csr_array((shares, self._state[pushed.indices], bounds), shape)
        return children, edge[bounds[:-1]] // self._outcomes, chance

    def expand(self, beliefs: Beliefs) -> tuple[Level, Beliefs]:
        """The edges out of these beliefs, and the distinct beliefs that they reach."""
        children, source, chance = self._successors(beliefs)
        children, child = merged(children)
        return Level(beliefs @ self._reward.T, source, self._discount * chance, child), children

    def survey(self, beliefs: Beliefs) -> Iterator[tuple[float, float]]:
        """For depth 0, 1, ...: the cost of reaching it, and its entries, if nothing merges.

        It follows a few random beliefs down the tree (Knuth's estimator).
        """
        rng, count, cost = np.random.default_rng(0), float(beliefs.shape[0]), 0.0
        while 0 < count < costs.BEYOND and beliefs.shape[0]:
            yield cost, count * beliefs.nnz / beliefs.shape[0]
            size = int(np.clip(ENTRIES_AT_ONCE // (8 * len(self._state)), 2, _SAMPLED))
            sample = beliefs[rng.integers(beliefs.shape[0], size=size)]
            beliefs = self._successors(sample)[0]
            cost += 500 * costs.HOST_CALL + self._cost(sample, beliefs.nnz) * count / size
            count *= beliefs.shape[0] / size

    def q_values(self, beliefs: Beliefs, depth: int, stage: Stage) -> np.ndarray:
        """Q of `depth` more decisions than the stage's, depth first and in bounded pieces."""
        sizes = self.entries_after(beliefs) if depth else np.full(beliefs.shape[0], stage.size)
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // ENTRIES_AT_ONCE)) + 1
        results = []
        for first, end in zip([0, *cuts], [*cuts, beliefs.shape[0]], strict=True):
            if depth:
                level, children = self.expand(beliefs[first:end])
                results.append(level.back_up(self.q_values(children, depth - 1, stage)))
            else:
                results.append(stage.q_values(beliefs[first:end]))
        return np.concatenate(results)
