"""Fitted Q evaluation (FQE), in tables and cross-fitted.

    Q_t(s,a) = Ê[r + γ V_{t+1}(s') | t, s, a],    V_t(s) = Σ_a π_t(a|s) Q_t(s,a),    V_T = 0

Source: Le, Voloshin and Yue (2019), "Batch policy learning under constraints". With a table as the
regressor, each regression is a mean, so FQE is policy evaluation in the empirical MDP, and we have
one table for each step. Each episode's values come from a fit to the other folds.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from beliefjax.compute.arrays import NDArray
from beliefjax.errors import InputError
from beliefjax.offline.data.columns import Piece
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.policy_tables import normalised_rows
from beliefjax.offline.data.setting import Table
from beliefjax.offline.data.targets import Target, TargetProbabilities, mean_over_actions
from beliefjax.offline.data.transitions import FOLDS, Transitions
from beliefjax.offline.nuisance.empirical_mdp import EmpiricalMDP
from beliefjax.offline.nuisance.fold_models import FoldModels


def fitted_q_evaluation(mdp: EmpiricalMDP, policy: Table, pool_steps: bool = False) -> Table:
    """The policy's Q-values, from the last step backward."""
    q_values, values = np.zeros(policy.shape), np.zeros(mdp.shape.states)
    for step in reversed(range(len(policy))):
        q_values[step] = mdp.backup(step, values, pool_steps).q_values
        values = np.einsum("sa,sa->s", policy[step], q_values[step])
    return q_values


class Values(NamedTuple):
    """The target's values at the decisions of one piece."""

    q: NDArray
    """Q_t(s_t, a_t), of the logged action."""
    v: NDArray
    """V_t = Σ_a π(a|h_t) Q_t(s_t, a)."""


ValueModel = Callable[[Piece], Values]
_TargetColumn = Callable[[Piece], TargetProbabilities]


def cross_fitted_values(dataset: Dataset, target: Target, models: FoldModels | None) -> ValueModel:
    """Run FQE once for each fold, on the other folds: on the device, if the models are there."""
    policy = _markov_projection(dataset, target)
    if models is None:
        tables = _fitted_on_host(dataset, policy)
    else:
        rows = dataset.shape.steps * dataset.shape.states
        tables = _FoldTables(np.arange(rows), np.array(rows), *models.values(policy))
    return Partial(_values_of_other_folds, tables, None if target.table is not None else target.on)


class _FoldTables(NamedTuple):
    """Flat tables, with a row for each fold and visited (step, state)."""

    row_of_visited: np.ndarray
    rows_per_fold: np.ndarray
    q: NDArray
    v: NDArray


def _fitted_on_host(dataset: Dataset, policy: Table) -> _FoldTables:
    # To save memory, only the (step, state) that the log visits are kept, one row each.
    visited = dataset.counts.any(axis=2)
    models = (EmpiricalMDP(dataset, without_fold=fold) for fold in range(FOLDS))
    q_by_fold = np.stack([fitted_q_evaluation(mdp, policy)[visited] for mdp in models])
    return _FoldTables(
        row_of_visited=(np.cumsum(visited) - 1).clip(0),
        rows_per_fold=np.array(np.count_nonzero(visited)),
        q=q_by_fold.ravel(),
        v=mean_over_actions(policy[visited], q_by_fold).ravel(),
    )


def _values_of_other_folds(
    tables: _FoldTables, by_history: _TargetColumn | None, piece: Piece
) -> Values:
    row = piece.fold * tables.rows_per_fold + tables.row_of_visited[piece.step_and_state]
    actions = piece.shape.actions
    if by_history is None:
        v = tables.v.take(row)
    else:
        q_rows = tables.q[: len(tables.q) // actions * actions].reshape(-1, actions)
        v = mean_over_actions(by_history(piece).rows, q_rows[row])
    return Values(q=tables.q.take(row * actions + piece.action), v=v)


def _markov_projection(dataset: Dataset, target: Target) -> Table:
    """The target's table; for a target of the history, its mean at each step and state.

    The Q-values of that mean are not the target's own, but they still serve as control variates.
    """
    if target.table is not None:
        return target.table
    return normalised_rows(dataset.total(_state_sums, target.on))


def _state_sums(target: _TargetColumn, piece: Piece) -> Table:
    return piece.state_sums(target(piece).rows)


def supplied_values(dataset: Dataset, target: Target, q_values: Table) -> ValueModel:
    """Use the caller's Q-values in place of a fit. They are NaN where the table has no entry."""
    if not target.gives_all_actions:
        raise InputError(
            "q_values need the target's probability of every action, which a target_probability "
            "column does not give; pass the target as a table, a policy or a function"
        )
    if (is_missing := np.isnan(q_values)).any():
        dataset.total_on_host(partial(_check_supplied, target, is_missing.astype(float)))
    return Partial(_supplied, np.nan_to_num(q_values), target.on)


def _check_supplied(target: Target, missing: Table, piece: Transitions) -> None:
    needs_missing = target.on(piece).expectation(piece, missing) > 0
    if needs_missing.any():
        message = "the table of values lacks an action that the target takes"
        piece.refuse(int(needs_missing.argmax()), message)


def _supplied(q_values: Table, target: _TargetColumn, piece: Piece) -> Values:
    return Values(q=q_values.ravel()[piece.cell], v=target(piece).expectation(piece, q_values))
