"""The exact dynamic-programming backup of alpha vectors, on the host.

If U_h(b) = max_{α ∈ Γ} b·α, then

    Q_{h+1}(b, a) = b·r_a + Σ_z max_{α ∈ Γ_az} b·α,    Γ_az = prune {γ M_az α : α ∈ Γ}
    Γ' = prune ∪_a ({r_a} ⊕ Γ_a1 ⊕ … ⊕ Γ_aZ)

Source: Cassandra, Littman and Zhang (1997), "Incremental pruning: a simple, fast, exact method for
partially observable Markov decision processes".

Departure: Q is kept in the factored form of the first line, which has far fewer vectors and is as
easy to evaluate. The cross sums of the second line are formed only if another backup follows.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from beliefjax.model.kernels import HostAction
from beliefjax.planning.costs import HOST_CALL, HOST_ENTRY, Metered
from beliefjax.planning.pruning.incremental import MAX_ENTRIES, Prune, incremental_prune
from beliefjax.planning.pruning.pointwise import pointwise_prune_rows

Vectors = Float[np.ndarray, "vector state"]


class FactoredQ(NamedTuple):
    """Q(b, a) = b·linear[a] + the sum, over each set in sets[a], of max_α b·α."""

    linear: Float[np.ndarray, "action state"]
    """The reward, plus every Γ_az that has a single vector."""
    sets: list[list[Vectors]]
    """For each action, the other Γ_az."""

    @staticmethod
    def of_vectors(vectors: Vectors) -> "FactoredQ":
        """A linear Q: Q_1 from the rewards, or a value function with each vector as an action."""
        return FactoredQ(linear=vectors, sets=[[] for _ in vectors])

    @property
    def size(self) -> int:
        """The number of vectors."""
        return len(self.linear) + sum(len(vectors) for sets in self.sets for vectors in sets)

    def __call__(
        self, beliefs: np.ndarray | scipy.sparse.csr_array
    ) -> Float[np.ndarray, "n action"]:
        """Q at beliefs [n, S]."""
        q_values = np.asarray(beliefs @ self.linear.T)
        for action, sets in enumerate(self.sets):
            if sets:
                set_starts = np.cumsum([0, *map(len, sets[:-1])])
                values = beliefs @ np.concatenate(sets).T
                q_values[:, action] += np.maximum.reduceat(values, set_starts, axis=1).sum(axis=1)
        return q_values


def alpha_backup(
    actions: list[HostAction],
    reward: Float[np.ndarray, "action state"],
    discount: float,
    next_q: FactoredQ,
    prune: Prune,
) -> Metered[FactoredQ]:
    """Q_{h+1}, from Q_h."""
    next_vectors = discount * (yield from _value_function(next_q, prune))
    q = FactoredQ.of_vectors(reward.copy())
    for index, action in enumerate(actions):
        linear, q.sets[index] = yield from _projections(action, next_vectors, prune)
        q.linear[index] += linear
        yield from _stop_if_too_large(q.size * reward.shape[1])
    return q


def _value_function(q: FactoredQ, prune: Prune) -> Metered[Vectors]:
    """U = max_a Q(·, a), as one pruned set."""
    if not any(q.sets):
        # A solved policy's vectors come so, and may be very many.
        yield from _stop_if_too_large(q.linear.size)
        return (yield from _pruned(q.linear, prune))
    by_action: list[Vectors] = []
    for linear, sets in zip(q.linear, q.sets, strict=True):
        if sets:
            yield HOST_CALL * len(sets)
        cross_sum = yield from incremental_prune(linear, sorted(sets, key=len), prune)
        by_action.append(cross_sum.vectors)
        yield from _stop_if_too_large(sum(vectors.size for vectors in by_action))
    return (yield from _pruned(np.concatenate(by_action), prune))


def _projections(
    action: HostAction, vectors: Vectors, prune: Prune
) -> Metered[tuple[Float[np.ndarray, " state"], list[Vectors]]]:
    """prune {M_z α} for each outcome z: the sum of the sets with one vector, and the others."""
    moves, outcomes = action
    states, support_sizes = vectors.shape[1], np.diff(outcomes.indptr)
    yield _revealing_cost(action, vectors)
    linear = _revealing_projections(action, vectors, np.flatnonzero(support_sizes == 1))
    sets = []
    for outcome in np.flatnonzero(support_sizes > 1):
        entries = slice(outcomes.indptr[outcome], outcomes.indptr[outcome + 1])
        support = outcomes.indices[entries]
        yield _projection_cost(action, vectors, len(support))
        weighted = vectors[:, support % states] * outcomes.data[entries]
        if 2 * len(support) <= states:
            # Dominance is cheaper to find on a narrow support, and M_z preserves it.
            weighted = yield from _pruned(weighted, pointwise_prune_rows)
        projected = yield from _pruned((moves[:, support] @ weighted.T).T, prune)
        if len(projected) == 1:
            linear = linear + projected[0]
        else:
            sets.append(projected)
        yield from _stop_if_too_large(sum(kept.size for kept in sets))
    return linear, sets


def _revealing_projections(
    action: HostAction, vectors: Vectors, revealing: Int[np.ndarray, " outcome"]
) -> Float[np.ndarray, " state"]:
    """Σ_z M_z α_z over outcomes that reveal the next state, where one α_z is best at any belief."""
    moves, outcomes = action
    entries = outcomes.indptr[revealing]
    columns = outcomes.indices[entries]
    best_values = vectors.max(axis=0)[columns % vectors.shape[1]]
    weighted = np.bincount(columns, outcomes.data[entries] * best_values, moves.shape[1])
    return moves @ weighted.astype(float)


def _pruned(vectors: Vectors, prune: Prune) -> Metered[Vectors]:
    return vectors[(yield from prune(vectors))] if len(vectors) > 1 else vectors


# What each piece costs.


def _stop_if_too_large(entries: int) -> Metered[None]:
    if entries > MAX_ENTRIES:
        yield np.inf


def _column_cost(action: HostAction) -> float:
    """A product with one column of the action's transition matrix."""
    states, columns = action.moves.shape
    if not isinstance(action.moves, np.ndarray):
        return action.moves.nnz / columns * HOST_ENTRY
    return 3 * states


def _revealing_cost(action: HostAction, vectors: Vectors) -> float:
    entries = vectors.size + action.outcomes.nnz
    return 12 * HOST_CALL + HOST_ENTRY * entries + _column_cost(action) * action.moves.shape[1]


def _projection_cost(action: HostAction, vectors: Vectors, support: int) -> float:
    calls = 40 if scipy.sparse.issparse(action.moves) else 5
    return calls * HOST_CALL + (len(vectors) + 8) * support * _column_cost(action)
