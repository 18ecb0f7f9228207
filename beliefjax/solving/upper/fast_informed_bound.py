"""The fast informed bound (FIB), for models too large to expand.

    Q(s, a) = r(s, a) + γ Σ_z max_a' Σ_s' M_az(s, s') Q(s', a')

It is the value of an agent that learns each state one step late, so max_a b · Q(·, a) >= V*(b).
Source: Hauskrecht (2000), "Value-function approximations for partially observable Markov decision
processes".

Ours lists the entries of M_az, or keeps its two factors where the transition is dense. For an
action too large for either, it moves the maximum inside the sum over s'. That is the term of QMDP,
which is looser and still an upper bound.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.sparse import coo_array, csr_array, sparray

from beliefjax.solving.budget import charged, reserve, work
from beliefjax.solving.momdp.sparse_model import SparseModel
from beliefjax.solving.numerics.fixed_points import optimal_values, optimise_from_above
from beliefjax.solving.upper.extrapolation import extrapolated

_MAX_ENTRIES = 2**23
"""The most entries of M_az that are listed for one action. With over 8 actions it is less."""
_MAX_SCORES = 2**26
"""The most numbers that one sweep may hold: one for each row of every M_az and each next action."""
_MIN_DENSE_ENTRIES = 2**16
_MAX_DENSE_PRODUCTS = 2**31
"""The most multiply-adds in one sweep of an action that keeps its factors."""
_MAX_EXTRAPOLATED_SWEEPS = 48
_MAX_SHORT_ROW = 64


def informed_q_values(
    model: SparseModel, horizon: int | None, error: float
) -> Float[np.ndarray, "step action state"]:
    """The bound's Q at each step. With no horizon there is one step, about `error` too high."""
    operator, discount = InformedOperator.of(model), model.discount
    if horizon is None and len(operator.dense.action):
        values = _optimise_dense(operator, discount, error)[None]
    else:
        values = optimal_values(operator, model.reward.size, discount, horizon, error)
    return values.reshape(len(values), model.actions, -1)


def _optimise_dense(operator: "InformedOperator", discount: float, error: float) -> np.ndarray:
    """Dense transitions mix quickly, and policy iteration would have to list their entries."""
    values = np.zeros(operator.reward.size)
    for _ in range(_MAX_EXTRAPOLATED_SWEEPS):
        values, converged = extrapolated(values, operator(values), discount, error * (1 - discount))
        if converged:
            break
    return optimise_from_above(operator, values, discount, error)


def row_maxima(values: Float[np.ndarray, "row column"]) -> Float[np.ndarray, " row"]:
    """`values.max(axis=1)`, but many times as fast where the rows are short."""
    if values.shape[1] > _MAX_SHORT_ROW:
        return values.max(axis=1)
    return reduce(np.maximum, values.T)


class DenseActions(NamedTuple):
    """The actions whose M_az = transition @ diag(emission[:, z]) are kept as dense factors."""

    action: Int[np.ndarray, " dense"]
    transition: Float[np.ndarray, "dense state state"]
    """Discounted."""
    emission: Float[np.ndarray, "dense state outcome"]

    @staticmethod
    def of(model: SparseModel, actions: list[int]) -> "DenseActions":
        """These actions of a model."""
        states = len(model.reward)
        reserve(8 * len(actions) * states * (states + model.outcomes))
        transition = np.zeros((len(actions), states, states))
        emission = np.zeros((len(actions), states, model.outcomes))
        for row, action in enumerate(actions):
            transition[row, :, : model.states] = model.transitions[action].toarray()
            emission[row, : model.states] = model.emissions[action].toarray()
        transition *= model.discount
        return DenseActions(np.array(actions, int), transition, emission)

    def scores(self, q_values: np.ndarray) -> Float[np.ndarray, "dense*state*outcome action"]:
        """γ Σ_s' M_az(s, s') Q(s', a')."""
        weighted = self.emission[..., None] * q_values.T[:, None]
        weighted = weighted.reshape(*self.emission.shape[:2], -1)
        return (self.transition @ weighted).reshape(-1, len(q_values))

    def greedy_matrix(self, q_values: np.ndarray) -> coo_array:
        """Their part of `InformedOperator.greedy_matrix`."""
        actions, states = q_values.shape
        best = self.scores(q_values).argmax(axis=1).reshape(self.emission.shape)
        blocks = [[coo_array((states, states))] * actions for _ in range(actions)]
        for action, transition, emission, choice in zip(*self, best, strict=True):
            for later in np.unique(choice):
                blocks[action][later] = coo_array(transition * ((choice == later) @ emission.T))
        return scipy.sparse.block_array(blocks, format="coo")


class InformedOperator(NamedTuple):
    """The bound's Bellman operator, on Q flattened from [action, state].

    A pair (a, s) has one row of `revealed`, or one row of `by_outcome` for each outcome, or else
    its action is among the `dense`.
    """

    reward: Float[np.ndarray, "action state"]
    revealed: csr_array
    """[action * state, state]: γ P_a(s, ·), where the next state is taken to be known."""
    by_outcome: csr_array
    """[row, state]: γ M_az(s, ·)."""
    pair: Int[np.ndarray, " row"]
    """The pair (a, s) that each row of `by_outcome` belongs to."""
    dense: DenseActions

    @staticmethod
    def of(model: SparseModel) -> "InformedOperator":
        """The operator of a model."""
        terms = [_action_terms(model, action) for action in range(model.actions)]
        return InformedOperator(
            reward=np.ascontiguousarray(model.reward.T),
            revealed=model.discount * scipy.sparse.vstack([t.revealed for t in terms], "csr"),
            by_outcome=model.discount * scipy.sparse.vstack([t.by_outcome for t in terms], "csr"),
            pair=np.concatenate([t.pair for t in terms]),
            dense=DenseActions.of(model, [a for a, t in enumerate(terms) if t.is_dense]),
        )

    def _sweep_cost(self) -> float:
        actions, dense = len(self.reward), self.dense
        listed = 2 * self.by_outcome.nnz + 3 * dense.emission.size
        return work(
            calls=15,
            entries=4 * self.reward.size + listed * actions + dense.transition.size,
            products=dense.transition.size * dense.emission.shape[2] * actions,
        )

    @charged(lambda _, self, __: self._sweep_cost())
    def __call__(self, values: np.ndarray) -> np.ndarray:
        q_values, dense = values.reshape(self.reward.shape), self.dense
        result = self.reward.ravel() + self.revealed @ q_values.max(axis=0)
        if len(self.pair):
            future = row_maxima(self.by_outcome @ q_values.T)
            result += np.bincount(self.pair, future, len(result))
        if len(dense.action):
            future = row_maxima(dense.scores(q_values)).reshape(dense.emission.shape).sum(axis=2)
            result.reshape(self.reward.shape)[dense.action] += future
        return result

    @charged(lambda matrix, *_: work(calls=40, entries=40 * matrix.nnz))
    def greedy_matrix(self, values: np.ndarray) -> sparray:
        """The operator's weights, with each next action fixed at the one that is best for Q."""
        q_values = values.reshape(self.reward.shape)
        revealed, by_outcome = self.revealed.tocoo(), self.by_outcome.tocoo()
        best_by_state = q_values.argmax(axis=0)
        best_by_outcome = (self.by_outcome @ q_values.T).argmax(axis=1)
        next_action = np.concatenate([best_by_state[revealed.col], best_by_outcome[by_outcome.row]])
        next_state = np.concatenate([revealed.col, by_outcome.col])
        rows = np.concatenate([revealed.row, self.pair[by_outcome.row]])
        columns = next_action * self.reward.shape[1] + next_state
        weights = np.concatenate([revealed.data, by_outcome.data])
        matrix = coo_array((weights, (rows, columns)), (len(values), len(values)))
        return matrix + self.dense.greedy_matrix(q_values) if len(self.dense.action) else matrix


class _ActionTerms(NamedTuple):
    """One action's rows of `InformedOperator`, undiscounted."""

    revealed: csr_array
    by_outcome: csr_array
    pair: Int[np.ndarray, " row"]
    entries: int
    """The number of non-zero entries that were gone through."""
    is_dense: bool = False
    """Whether the action is left to `DenseActions`, and so has no rows here."""


def _can_list(model: SparseModel, entries: int) -> bool:
    return entries <= _MAX_ENTRIES and entries * model.actions <= 8 * _MAX_ENTRIES


def _suits_dense_factors(model: SparseModel, transition: csr_array, entries: int) -> bool:
    """Whether they are much faster than a list of so many entries, and affordable."""
    cells, scores = len(model.reward) ** 2, len(model.reward) * model.outcomes * model.actions**2
    is_factored = transition.shape[1] == model.states
    is_dense = cells <= 4 * transition.nnz and cells * model.outcomes <= 16 * entries
    return (
        is_factored
        and is_dense
        and entries >= _MIN_DENSE_ENTRIES
        and scores <= _MAX_SCORES
        and cells * model.outcomes * model.actions <= _MAX_DENSE_PRODUCTS
        and _can_list(model, min(entries, cells * model.actions))
    )


@charged(lambda terms, *_: work(calls=100, entries=50 * terms.entries))
def _action_terms(model: SparseModel, action: int) -> _ActionTerms:
    transition, states = model.transitions[action], len(model.reward)
    entries = int(np.diff(model.emissions[action].indptr)[transition.indices].sum())
    if _suits_dense_factors(model, transition, entries):
        no_rows = csr_array((states, states)), csr_array((0, states)), np.zeros(0, int)
        return _ActionTerms(*no_rows, entries=transition.nnz, is_dense=True)
    # Where the next state is certain, the outcome says nothing more about it.
    listed = np.diff(transition.indptr) > 1
    rows = min(int(listed.sum()) * model.outcomes, entries)
    listed &= _can_list(model, entries) and rows * model.actions**2 <= _MAX_SCORES
    revealed = model.by_next_state(scipy.sparse.diags_array(1.0 * ~listed) @ transition)
    by_outcome, state = csr_array((0, states)), np.flatnonzero(listed)
    if len(state):
        corners = scipy.sparse.eye_array(states, format="csr")[state]
        successors = model.action(action).matrices.push(corners)
        by_outcome, state = successors.joint, state[successors.parent]
    return _ActionTerms(
        revealed=revealed, by_outcome=by_outcome, pair=action * states + state, entries=entries
    )
