"""The state at every step of a history: beliefs, pairs of states, and whole paths.

Time runs from 0, before the first action, to T. Past a history's end, its last entry repeats.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from beliefjax.belief import extended_range, forward_backward
from beliefjax.belief.bayes import condition
from beliefjax.belief.fast import batched, scaled
from beliefjax.belief.fast.measured import batched as measured
from beliefjax.belief.inputs import (
    Encoded,
    Episodes,
    as_histories,
    call_on_histories,
    encode,
    padded_call,
    validate,
)
from beliefjax.belief.path_sampling import sampled_paths
from beliefjax.belief.viterbi import viterbi
from beliefjax.compute.arrays import ArrayInput
from beliefjax.compute.chunks import map_chunks, reshaped, resized
from beliefjax.compute.devices import jit_sharded, scaled_chunk
from beliefjax.compute.extended_float import ExtendedFloat, exponent_of, power_of_two
from beliefjax.compute.flagged_rows import recompute_flagged
from beliefjax.compute.program_cache import Compiled
from beliefjax.compute.random_keys import as_key
from beliefjax.model.measurements.operator import AnyOperator, MeasuredOperator
from beliefjax.model.operator import Steps
from beliefjax.model.pomdp import POMDP
from beliefjax.model.validation import checked_count

_MATRIX_ENTRIES = 2**22


def _normalised(values: Float[Array, "*batch state"]) -> Float[Array, "*batch state"]:
    # Bring the sum near 1 first, since a derivative squares it.
    exponent = exponent_of(jnp.sum(values, axis=-1, keepdims=True))
    return condition(values * power_of_two(-exponent, values.dtype))[0]


def _filtered(operator: AnyOperator, start: ExtendedFloat, steps: Steps) -> Array:
    if isinstance(operator, MeasuredOperator):
        return _normalised(measured.state_weights(operator, start, steps, smoothed=False))
    fast = scaled.traced_forward(operator, start, steps, keep=lambda _, alpha: _normalised(alpha))
    exact = partial(forward_backward.filtered, operator)
    limit = extended_range.histories_at_once(operator)
    beliefs = fast.kept.swapaxes(0, 1)
    return recompute_flagged(exact, beliefs, fast.may_underflow, limit, start, steps)


def _smoothed(operator: AnyOperator, start: ExtendedFloat, steps: Steps) -> Array:
    if isinstance(operator, MeasuredOperator):
        return _normalised(measured.state_weights(operator, start, steps, smoothed=True))
    fast = scaled.traced_forward(operator, start, steps)
    exact = partial(forward_backward.smoothed, operator)
    limit = extended_range.histories_at_once(operator)
    weights = scaled.smoothed(operator, steps, fast.kept)
    return _normalised(recompute_flagged(exact, weights, fast.may_underflow, limit, start, steps))


def _in_chunks(algorithm: Callable[..., Array], encoded: Encoded, *by_row: Array) -> Array:
    operator, start, steps = encoded
    limit = batched.histories_at_once(operator, steps_kept=steps.shape[1])
    if algorithm not in (_filtered, _smoothed):
        limit = min(limit, scaled_chunk(_MATRIX_ENTRIES) // operator.stored)
    elif isinstance(operator, MeasuredOperator):
        limit = min(limit, measured.histories_at_once(operator, steps))

    def run(chunk: tuple) -> Array:
        start, steps, *by_row = chunk
        if not isinstance(operator, MeasuredOperator):
            return algorithm(operator, start, steps, *by_row)
        given, steps = measured.tabulated(operator, steps)
        return algorithm(given, start, steps, *by_row)

    return map_chunks(run, (start, steps, *by_row), limit)


class Programs(NamedTuple):
    """The compiled algorithms for one form of input, as functions of (rows, shared arguments)."""

    filtered: Compiled
    smoothed: Compiled
    pairwise: Compiled
    likeliest: Compiled
    sampled: Compiled
    """Its rows come with their indices, and it also takes a key and the samples' indices."""

    @staticmethod
    def of(encoder: Callable[[PyTree, PyTree], Encoded]) -> "Programs":
        """For the inputs that `encoder(shared, rows)` reads."""

        def compiled(algorithm: Callable[..., Array]) -> Compiled:
            return jit_sharded(lambda rows, shared: _in_chunks(algorithm, encoder(shared, rows)))

        def sample(
            indexed: tuple[PyTree, Array], shared: PyTree, key: Array, samples: Array
        ) -> Array:
            def paths(
                operator: AnyOperator, start: ExtendedFloat, steps: Steps, index: Array
            ) -> Array:
                keys = fold_in_each(key, index)
                keys = jax.vmap(fold_in_each, (0, None))(keys, samples)
                return sampled_paths(operator, start, steps, keys)

            return _in_chunks(paths, encoder(shared, indexed[0]), indexed[1])

        fold_in_each = jax.vmap(jax.random.fold_in, (None, 0))
        algorithms = (_filtered, _smoothed, forward_backward.pairwise, viterbi)
        filtered, smoothed, pairwise, likeliest = map(compiled, algorithms)
        return Programs(filtered, smoothed, pairwise, likeliest, jit_sharded(sample))


def draw_paths(
    call: Callable[..., Array], batch: int, times: int, key: PRNGKeyArray | int, samples: int | None
) -> Int[Array, "batch *sample time"]:
    """The paths from `call(row indices, key, sample indices)`, cut back to their shape."""
    count = 1 if samples is None else checked_count("samples", samples, 1)
    padded = call(np.arange(batch, dtype=np.int32), as_key(key), np.arange(count, dtype=np.int32))
    paths = resized(padded, batch, count, times)
    return reshaped(paths, batch, times) if samples is None else paths


_PROGRAMS = Programs.of(encode)


def _run(
    compiled: Compiled, model: POMDP, logs: Episodes, behaviour: ArrayInput | None, spare: int = 1
) -> Array:
    """The result has `spare` more entries than the histories have steps."""
    model, logs = as_histories(model, logs)
    padded = call_on_histories(compiled, model, logs, behaviour)
    return resized(padded, len(padded), logs.actions.shape[1] + spare)


def filtered_beliefs(
    model: POMDP, logs: Episodes, *, behaviour: ArrayInput | None = None
) -> Float[Array, "batch time state"]:
    """P(state at t | the history up to t), as [B, T+1, S]; zeros from an impossible step on."""
    return _run(_PROGRAMS.filtered, model, logs, behaviour)


def smoothed_beliefs(
    model: POMDP, logs: Episodes, *, behaviour: ArrayInput | None = None
) -> Float[Array, "batch time state"]:
    """P(state at t | the whole history), as [B, T+1, S]; zeros for an impossible history."""
    return _run(_PROGRAMS.smoothed, model, logs, behaviour)


def most_likely_states(
    model: POMDP, logs: Episodes, *, behaviour: ArrayInput | None = None
) -> Int[Array, "batch time"]:
    """The likeliest sequence of states (Viterbi), as [B, T+1]; -1 for an impossible history."""
    return _run(_PROGRAMS.likeliest, model, logs, behaviour)


def pairwise_beliefs(
    model: POMDP, logs: Episodes, *, behaviour: ArrayInput | None = None
) -> Float[Array, "batch step state next_state"]:
    """P(states before and after step t | the whole history), as [B, T, S, S'].

    They are zeros past a history's end, so their sum is the expected count of each transition.
    """
    return _run(_PROGRAMS.pairwise, model, logs, behaviour, spare=0)


def sample_states(
    model: POMDP,
    logs: Episodes,
    key: PRNGKeyArray | int,
    samples: int | None = None,
    *,
    behaviour: ArrayInput | None = None,
) -> Int[Array, "batch *sample time"]:
    """Sequences of states drawn given each history, as [B, T+1] or [B, samples, T+1].

    They are -1 for an impossible history. A draw depends only on the key, its row and its index.
    """
    model, histories = validate(*as_histories(model, logs), behaviour)

    def call(rows: Array, *draws: Array) -> Array:
        return padded_call(_PROGRAMS.sampled, model, histories, (histories, rows), *draws)

    batch, steps = histories.actions.shape
    return draw_paths(call, batch, steps + 1, key, samples)
