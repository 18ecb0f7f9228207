"""The inputs of the Bayes filter, forward–backward and Viterbi: validated, padded and encoded."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from beliefjax.belief import measured_inputs
from beliefjax.belief.bayes import initial_joint, with_behaviour
from beliefjax.compute.arrays import ArrayInput, NDArray, is_concrete
from beliefjax.compute.extended_float import ExtendedFloat
from beliefjax.compute.padding import call_padded
from beliefjax.compute.precision import rounded_for_device
from beliefjax.compute.program_cache import Compiled
from beliefjax.compute.threads import RowsOnCores
from beliefjax.data.histories import Histories, describe_entry, tight_shape
from beliefjax.data.log import Log
from beliefjax.data.sequences import Sequences, histories_for
from beliefjax.data.streamed import StreamedLog
from beliefjax.errors import InputError
from beliefjax.model import validation
from beliefjax.model.by_step import action_at, with_step_in_action
from beliefjax.model.emissions import UNSEEN
from beliefjax.model.kernels import JointKernel, update_cost, within_rounding
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.measurements.operator import AnyOperator
from beliefjax.model.names import Names
from beliefjax.model.operator import Steps
from beliefjax.model.pomdp import POMDP, require_one_model


class HasHistories(Protocol):
    """What `simulate` returns."""

    @property
    def histories(self) -> Histories: ...


Episodes = Histories | Log | StreamedLog | HasHistories | Sequences


def _check_range(name: str, symbols: Array | None, count: int, kind: str) -> None:
    if symbols is None or not is_concrete(symbols):
        return
    values = np.asarray(symbols)
    if values.max(initial=0) >= count:
        index = np.argwhere(values >= count)[0]
        raise InputError(
            f"{describe_entry(name, index)} is {values[tuple(index)]}, "
            f"but the model's {kind} run from 0 to {count - 1}"
        )


def _check_rewards(kernel: JointKernel, logs: Histories) -> None:
    if logs.rewards is None or not is_concrete((kernel.reward_values, logs.rewards, logs.lengths)):
        return
    rewards, values = np.asarray(logs.rewards), np.asarray(kernel.reward_values)
    distance = reduce(np.minimum, (np.abs(rewards - value) for value in values))
    known = np.isnan(rewards) | (np.isfinite(rewards) & within_rounding(distance, rewards))
    unknown = ~known & (np.arange(rewards.shape[1]) < np.asarray(logs.lengths)[:, None])
    if unknown.any():
        index = np.argwhere(unknown)[0]
        raise InputError(
            f"{describe_entry('rewards', index)} is {rewards[tuple(index)]}, "
            f"which is not among the model's reward values, {kernel.reward_values}"
        )


def checked_behaviour(behaviour: ArrayInput, actions: int, states: int) -> NDArray:
    """A behaviour policy β(a | s), as [S, A]."""
    table = validation.as_numbers("behaviour", behaviour)
    validation.check_shape("behaviour", table.shape, "S,A", {"S": states, "A": actions})
    validation.check_distributions("behaviour", table)
    return table


def as_histories(model: POMDP, logs: Episodes) -> tuple[POMDP, Histories]:
    """The model to filter with, and the episodes in its indices."""
    require_one_model(model)
    if isinstance(logs, Histories):
        return model, logs
    if isinstance(logs, Log | StreamedLog) or not hasattr(logs, "histories"):
        return histories_for(model, logs)
    return model, logs.histories


def _any_seen(observations: np.ndarray) -> bool:
    return bool((~np.isnan(observations) & (observations != UNSEEN)).any())


def _check_symbols(logs: Histories, count: int) -> None:
    if logs.measured:
        raise InputError(
            f"next_observations has shape {logs.next_observations.shape}, as measurements do, but "
            "the model's observations are symbols; give their indices, as [histories, steps]"
        )
    if logs.covariates is not None or logs.known_states is not None:
        raise InputError(
            "covariates and known states need a model with channels; give the emission as "
            "beliefjax.Categorical(probabilities)"
        )
    _check_range("next_observations", logs.next_observations, count, "observations")
    _check_range("initial_observations", logs.initial_observations, count, "observations")


def validate(
    model: POMDP, logs: Histories, behaviour: ArrayInput | None = None, *, continuing: bool = False
) -> tuple[POMDP, Histories]:
    """Refuse known values that the model lacks, and drop what would only cause recompiling.

    `continuing` histories go on from others, and so their time 0 is not read.
    """
    if logs.actions.ndim != 2:
        raise InputError("Histories are a batch already; map over several batches, not over one")
    actions, states, observations = model.kernel.sizes
    _check_range("actions", logs.actions, actions, "actions")
    initial = logs.initial_observations
    if model.initial_emission is None and initial is not None:
        if not is_concrete(initial) or _any_seen(np.asarray(initial)):
            raise InputError(
                "initial_observations were given, but the model has no initial_emission; "
                "for a log without actions, filter with log.adapt(model)"
            )
        logs = replace(logs, initial_observations=None)
    if isinstance(model.kernel, MeasuredKernel):
        _check_range("known_states", logs.known_states, states, "states")
        logs = measured_inputs.validate(model, logs)
        if model.kernel.covariates and not continuing:
            measured_inputs.check_covariates(model, logs)
    else:
        _check_symbols(logs, observations)
    if isinstance(model.kernel, JointKernel):
        _check_rewards(model.kernel, logs)
    else:
        logs = replace(logs, rewards=None)
    if behaviour is not None:
        model = with_behaviour(model, checked_behaviour(behaviour, actions, states))
    return replace(model, names=Names(), payoff=None), logs


def call_on_histories(
    compiled: Compiled, model: POMDP, logs: Episodes, behaviour: ArrayInput | None
) -> Any:
    """Validate, and then call with padding. The result keeps the padding of the steps."""
    model, logs = validate(*as_histories(model, logs), behaviour)
    return padded_call(compiled, model, logs, logs)


def padded_call(
    compiled: Callable[..., PyTree], model: POMDP, logs: Histories, batch: PyTree, *shared: Any
) -> Any:
    """`compiled(batch, model, *shared)`, with the padding that suits these validated histories."""
    tight = tight_shape(logs) if is_concrete(logs) else None
    cost, batch = update_cost(model.kernel), rounded_for_device(batch, model.dtype)
    on_cores = RowsOnCores(compiled, cost)
    return call_padded(on_cores, batch, model, *shared, entry_cost=cost, tight=tight)


class Encoded(NamedTuple):
    """The arguments of every recursion."""

    operator: AnyOperator
    start: ExtendedFloat
    steps: Steps


def encode(model: POMDP, logs: Histories, first_step: Array | int = 0) -> Encoded:
    """From what `validate` returned. `first_step` [B,1] is for symbols that go on from others."""
    if isinstance(model.kernel, MeasuredKernel):
        return Encoded(*measured_inputs.encode(model, logs))
    times = first_step + np.arange(logs.actions.shape[1])
    actions = jnp.asarray(action_at(model, logs.actions, times))
    model = with_step_in_action(model)
    assert not isinstance(model.kernel, MeasuredKernel)
    operator = model.kernel.operator(rewards_seen=logs.rewards is not None)
    start = initial_joint(model, logs.initial_observations, len(logs.lengths))
    steps = model.kernel.steps(operator, actions, logs.next_observations, logs.rewards, logs.active)
    return Encoded(operator, start, steps)
