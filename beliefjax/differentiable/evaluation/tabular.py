"""A table of actions by the latest observation, as the controller that remembers only that."""

import jax
import numpy as np

from beliefjax.compute.arrays import NDArray, is_concrete
from beliefjax.errors import InputError, TooCostlyError
from beliefjax.model.pomdp import POMDP
from beliefjax.policies.partition import Partition
from beliefjax.policies.stochastic_controller import StochasticController
from beliefjax.policies.tabular import TabularPolicy

_MAX_SUCCESSOR_ENTRIES = 2**26


def controller_of_table(policy: TabularPolicy, model: POMDP) -> StochasticController:
    """A node for each step and row of the table. The last row is for when nothing was seen."""
    with jax.ensure_compile_time_eval():
        policy = policy.for_model(model)
    policy.check(model, 0)
    table: NDArray = policy.probabilities
    horizon, (rows, actions) = len(table) if table.ndim == 3 else None, table.shape[-2:]
    if is_concrete(table):
        table = np.asarray(table, float)
        _require_complete(table.reshape(-1, rows, actions), model, by_step=horizon is not None)
        table = np.where(table.any(axis=-1, keepdims=True), table, 1 / actions)
    steps, symbols, partition = horizon or 1, model.kernel.sizes[2], None
    if model.channels:
        symbols = len(model.channels[0].levels) if rows > 1 else 1
        partition = _by_level(symbols, actions, channels=len(model.channels))
    if (steps * rows) ** 2 * actions * symbols > _MAX_SUCCESSOR_ENTRIES:
        raise TooCostlyError(
            f"the policy's table has {steps * rows:,} rows in all, which is too many for an exact "
            "value; use a table with fewer steps or observations"
        )
    row_of = np.eye(rows)[np.arange(symbols + 1).clip(max=rows - 1)]
    next_step = np.eye(steps)[np.arange(1, steps + 1).clip(max=steps - 1)]
    successor = np.einsum("tu,zr->tzur", next_step, row_of[:-1]).reshape(steps, symbols, -1)
    return StochasticController(
        action_probabilities=table.reshape(-1, actions),
        successor_probabilities=successor.repeat(rows, axis=0)[:, None].repeat(actions, axis=1),
        start_probabilities=np.pad(row_of, ((0, 0), (0, (steps - 1) * rows))),
        horizon=horizon,
        partition=partition,
    )


def _require_complete(table: np.ndarray, model: POMDP, *, by_step: bool) -> None:
    """A table from a file may leave out rows. Any observation is taken to be possible."""
    is_empty = table.sum(axis=-1) == 0
    if table.shape[1] > 1:
        sees_first = model.initial_emission is not None
        has_unseen_row = bool(model.channels) or table.shape[1] > model.kernel.sizes[2]
        if has_unseen_row:
            is_empty[int(not sees_first) :, -1] = False
        if by_step and not sees_first:
            is_empty[0, :-1] = False
    if is_empty.any():
        raise InputError(
            "the policy's table leaves out an observation that may occur; give it a row for each"
        )


def _by_level(levels: int, actions: int, channels: int) -> Partition:
    """A cell for each level of the only channel; or for one level, a cell that holds everything."""
    ends = np.concatenate([[-np.inf], np.arange(levels - 1) + 0.5, [np.inf]])
    ends = np.tile(ends[:, None], (actions + 1, 1, 1))
    zeros = np.zeros((actions + 1, channels))
    weights = zeros[:, None] + (levels > 1)
    return Partition(
        centre=zeros, typical=zeros, weights=weights, low=ends[:, :-1], high=ends[:, 1:]
    )
