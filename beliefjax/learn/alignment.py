"""States have no order of their own: find the one that best matches another model's."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import scipy.optimize

from beliefjax.errors import InputError
from beliefjax.learn.tables import AXES, require_room, tables_of
from beliefjax.model.kernels import JointKernel
from beliefjax.model.pomdp import POMDP

_MOST_SWAPPED = 32


def permuted(tables: dict[str, Any], order: np.ndarray) -> dict[str, Any]:
    """With state order[i] in place i."""
    result = {name: np.asarray(table) for name, table in tables.items()}
    for name in tables:
        for axis, letter in enumerate("".join(AXES[name])):
            result[name] = np.take(result[name], order, axis) if letter in "st" else result[name]
    return result


def assembled(tables: dict[str, Any], reward: Any, discount: Any, dtype: Any) -> POMDP:
    """The checked model. For a joint kernel, `reward` holds the reward values."""
    given = {name: np.asarray(table, dtype) for name, table in tables.items()}
    ends = (np.asarray(reward, dtype), given["start"], discount, given.get("initial_emission"))
    if "kernel" in given:
        return POMDP.from_joint(given["kernel"], *ends)
    return POMDP.from_factors(given["transition"], given["emission"], *ends)


def _traits(model: POMDP, like: POMDP) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Moves [A,S,S], rewards [A,S] and each state's other traits, ordered as in `like`."""
    actions, states, seen = model.kernel.sizes
    require_room(actions * states * max(states, seen))
    tables = {name: np.asarray(table, float) for name, table in tables_of(model).items()}
    if "kernel" in tables:
        moves, arriving = tables["kernel"].sum(axis=(3, 4)), tables["kernel"].sum(axis=(1, 4))
        emits = arriving / arriving.sum(axis=2, keepdims=True).clip(1e-300)
    else:
        moves, emits = tables["transition"], tables["emission"]
    acts, seen_ = (
        [own.index(name) for name in other] if set(own) == set(other) else slice(None)
        for own, other in ((model.actions, like.actions), (model.observations, like.observations))
    )
    emits = emits[acts][:, :, seen_]
    traits = [*emits, *(moves[acts] @ emits), moves[acts].diagonal(0, 1, 2).T, tables["start"]]
    return moves[acts], np.asarray(model.reward, float)[acts], np.column_stack(traits)


def best_order(model: POMDP, reference: POMDP) -> np.ndarray:
    """For each of the reference's states, the model's that is most like it."""
    if model.kernel.sizes != reference.kernel.sizes:
        raise InputError(
            f"the (actions, states, observations) are {model.kernel.sizes}, and the reference's "
            f"{reference.kernel.sizes}"
        )
    (moves, reward, own), (goal, wanted, other) = (
        _traits(m, reference) for m in (model, reference)
    )
    scale = max(np.ptp(reward), np.ptp(wanted), 1e-300)
    likeness = other @ own.T + (wanted.T / scale) @ (reward / scale)
    order = scipy.optimize.linear_sum_assignment(likeness, maximize=True)[1]

    def score(order: np.ndarray) -> float:
        return likeness[:, order].trace() + (goal * moves[:, order][:, :, order]).sum()

    # The moves tie pairs of states together, which an assignment cannot see.
    best, improved = score(order), len(order) <= _MOST_SWAPPED
    while improved:
        improved = False
        for pair in map(list, combinations(range(len(order)), 2)):
            trial = order.copy()
            trial[pair] = order[pair[::-1]]
            if (found := score(trial)) > best + 1e-12:
                order, best, improved = trial, found, True
    return order


def align_states(model: POMDP, reference: POMDP) -> POMDP:
    """The same model, with its states ordered and named to best match the reference's."""
    order, kernel = best_order(model, reference), model.kernel
    reward = kernel.reward_values if isinstance(kernel, JointKernel) else model.reward[:, order]
    aligned = assembled(permuted(tables_of(model), order), reward, model.discount, model.dtype)
    return replace(aligned, names=replace(model.names, states=reference.names.states, visible=1))
