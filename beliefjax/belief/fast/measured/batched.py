"""The forward algorithm over a large batch of measurements, with the backward one as its gradient.

Each chunk of histories takes the `shifted` pass. Those in which underflow may have mattered are
then recomputed in extended range, so the result is exact.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jaxtyping import Array, Bool, Float, PyTree

from beliefjax.belief import extended_range, forward_backward
from beliefjax.belief.fast.batched import finite_at_zeros
from beliefjax.belief.fast.measured import diagonal_gaussian, shifted
from beliefjax.belief.fast.measured.shifted import Gradient, is_negligible
from beliefjax.belief.forward_backward import Final
from beliefjax.compute import chunks
from beliefjax.compute.devices import scaled_budget, scaled_chunk
from beliefjax.compute.extended_float import (
    ExtendedFloat,
    exponent_of,
    power_of_two,
    saturate,
    scale,
)
from beliefjax.compute.flagged_rows import fold_flagged, put_rows, recompute_flagged, take_rows
from beliefjax.compute.profile import profile
from beliefjax.model.measurements.operator import MeasuredOperator, Measurement
from beliefjax.model.operator import Steps

_ENTRIES_A_STEP = 2**12
"""Of states × histories: enough to hide a step's overhead, while a chunk's steps stay in cache."""
_LEAST_AT_ONCE = 256
_ENTRIES_KEPT = 2**24
_DENSITY_TERMS_AT_ONCE = 2**20
_RECOMPUTED_AT_ONCE = 64


class Filtering(NamedTuple):
    """The end of a forward pass."""

    log_likelihood: Float[Array, " batch"]
    final: Final | None
    """α_T with no entry lost, for the belief. A gradient through it is always in extended range."""


def _histories_kept(operator: MeasuredOperator, steps: Steps) -> int:
    """How many histories there is room to keep a vector for, at every step."""
    return max(scaled_budget(_ENTRIES_KEPT) // (operator.states * (steps.shape[1] + 1)), 1)


def histories_at_once(operator: MeasuredOperator, steps: Steps) -> int:
    """How many histories a pass takes at once. Only its memory limits an accelerator."""
    if profile().is_accelerator:
        return _histories_kept(operator, steps)
    # A power of two divides the usual batches, which then need no padded copy.
    by_step = max(_ENTRIES_A_STEP >> (operator.states - 1).bit_length(), _LEAST_AT_ONCE)
    return min(by_step, _histories_kept(operator, steps))


def _recomputed_at_once(operator: MeasuredOperator, steps: Steps) -> int:
    limit = min(extended_range.histories_at_once(operator), scaled_chunk(_RECOMPUTED_AT_ONCE))
    return min(limit, _histories_kept(operator, steps))


def tabulated(operator: MeasuredOperator, steps: Steps) -> tuple[MeasuredOperator, Steps]:
    """The same matrices, from steps that hold their log-likelihoods.

    A family is far faster on many rows at once than inside a scan, where it would also factor a
    covariance at every step.
    """
    if operator.emission is None:
        return operator, steps
    shape, leaving = (*steps.shape, operator.states), steps.measurement.leaving
    if 0 in shape:
        densities = jnp.zeros(shape, steps.measurement.values.dtype)
    else:
        emitted = steps._replace(measurement=steps.measurement._replace(leaving={}))
        rows = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), emitted)
        terms = operator.states * len(operator.emission.names)
        limit = scaled_chunk(_DENSITY_TERMS_AT_ONCE) // terms
        densities = chunks.map_chunks(operator.log_likelihoods, rows, limit).reshape(shape)
    return replace(operator, emission=None), Steps(steps.code, Measurement(densities, leaving, {}))


def _exactly(operator: MeasuredOperator, start: ExtendedFloat, steps: Steps) -> Filtering:
    final = forward_backward.final(operator, start, steps)
    return Filtering(final.alpha.normalised()[1], final)


def _last_alpha(
    operator: MeasuredOperator,
    start: ExtendedFloat,
    steps: Steps,
    fast: shifted.Forward,
    total: Array,
) -> ExtendedFloat:
    """α_T, whose sum's logarithm is `total`. The last evidence is applied in extended range."""
    lengths = (~steps.idle).sum(axis=1)
    last = jax.tree.map(lambda leaf: leaf[jnp.arange(len(lengths)), lengths - 1], steps)
    alpha = extended_range.weighted(operator, last, ExtendedFloat.of(fast.predicted))
    log_sum = alpha._replace(log_scale=None).normalised()[1]
    log_scale = jnp.where(start.any()[:, None], jnp.stack([total, -log_sum], axis=1), 0)
    alpha = alpha._replace(log_scale=log_scale)
    return jax.tree.map(partial(jnp.where, (lengths == 0)[:, None]), start.canonical(), alpha)


def _filter(
    operator: MeasuredOperator, start: ExtendedFloat, steps: Steps, beliefs: bool
) -> Filtering:
    scaled_start, log_start = start.normalised()
    rows = (scaled_start, start.mantissa != 0, steps)
    limit = histories_at_once(operator, steps)
    fast = chunks.map_chunks(lambda chunk: shifted.forward(operator, *chunk), rows, limit)

    def recomputed(select: Callable, result: PyTree, trusted: Bool[Array, " batch"]) -> PyTree:
        def exactly(start: ExtendedFloat, steps: Steps) -> PyTree:
            return select(_exactly(operator, start, steps))

        limit, flags = _recomputed_at_once(operator, steps), start.any() & ~trusted
        return recompute_flagged(exactly, result, flags, limit, start, steps)

    # The two are recomputed apart, so that a caller who drops α does not pay for it. In a
    # left-to-right model the early states underflow, and only α needs them.
    total, trusted = log_start + fast.log_likelihood, is_negligible(fast.loss.likelihood)
    log_likelihood = recomputed(lambda exact: exact.log_likelihood, total, trusted)
    if not beliefs:
        return Filtering(log_likelihood, None)
    alpha = _last_alpha(operator, start, steps, fast, total)
    possible = jnp.where(start.any(), steps.shape[1] + 1, 0).astype(jnp.int32)
    trusted &= is_negligible(fast.loss.prediction)
    final = recomputed(lambda exact: exact.final, Final(alpha, possible), trusted)
    return Filtering(log_likelihood, final)


class _Residuals(NamedTuple):
    """No trace is kept: fresh memory for a whole batch costs more than a second forward pass."""

    operator: MeasuredOperator
    start: ExtendedFloat
    steps: Steps
    alpha: ExtendedFloat | None


def _forward_rule(
    operator: PyTree, start: PyTree, steps: PyTree, beliefs: bool
) -> tuple[Filtering, _Residuals]:
    operator, start, steps = custom_vjp_primal_tree_values((operator, start, steps))
    result = _filter(operator, start, steps, beliefs)
    return result, _Residuals(operator, start, steps, result.final and result.final.alpha)


def _fast_gradient(residuals: _Residuals, weights: Array) -> tuple[Gradient, Bool[Array, " batch"]]:
    """As `shifted.gradient`, in chunks, and in the mantissa of α_0."""
    operator, start, steps, _ = residuals
    # Weights near 1 leave β the most room on either side.
    exponent = exponent_of(jnp.abs(weights).max())
    weights, size = (
        weights * power_of_two(-exponent, weights.dtype),
        power_of_two(exponent, weights.dtype),
    )
    scaled_start, pullback = jax.vjp(
        lambda m: start._replace(mantissa=m).aligned()[0], start.mantissa
    )

    def add_chunk(total: MeasuredOperator, chunk: tuple) -> tuple[MeasuredOperator, tuple]:
        (on_operator, *by_row), trusted = shifted.gradient(operator, *chunk)
        return jax.tree.map(jnp.add, total, on_operator), (*by_row, trusted)

    rows = (scaled_start, start.mantissa != 0, steps, weights)
    on_operator, (on_start, on_measurement, trusted) = chunks.scan_chunks(
        add_chunk, jax.tree.map(jnp.zeros_like, operator), rows, histories_at_once(operator, steps)
    )
    gradient = Gradient(on_operator, pullback(saturate(on_start))[0], on_measurement)
    return jax.tree.map(lambda leaf: leaf * size, gradient), trusted


def _carried_over(cotangent: Array, old: ExtendedFloat, new: ExtendedFloat) -> Array:
    """A cotangent on one mantissa, as that on the mantissa of the same vector in another form."""
    (old_values, old_top), (new_values, new_top) = old.aligned(), new.aligned()
    old_sum, new_sum = (values.sum(axis=1, keepdims=True) for values in (old_values, new_values))
    octaves = (new.exponent - new_top[:, None]) - (old.exponent - old_top[:, None])
    at_zeros = scale(old_sum / jnp.where(new_sum == 0, 1, new_sum), octaves)
    is_zero = new.mantissa == 0
    return cotangent * jnp.where(
        is_zero, at_zeros, old.mantissa / jnp.where(is_zero, 1, new.mantissa)
    )


def _exact_gradient(residuals: _Residuals, weights: Array, on_alpha: Array | None) -> Gradient:
    operator, start, steps, alpha = residuals

    def objective(operator: MeasuredOperator, mantissa: Array, measurement: Measurement) -> Array:
        first, guard = start._replace(mantissa=mantissa), extended_range.saturate_cotangent
        last = forward_backward.final(operator, first, Steps(steps.code, measurement), guard).alpha
        total = jnp.where(last.any(), last.normalised()[1], 0) @ weights
        if alpha is None or on_alpha is None:
            return total
        on_last = _carried_over(on_alpha, alpha, jax.lax.stop_gradient(last))
        return total + (on_last * last.mantissa).sum()

    return Gradient(*jax.grad(objective, (0, 1, 2))(operator, start.mantissa, steps.measurement))


def _backward_rule(
    _beliefs: bool, residuals: _Residuals, cotangent: Filtering
) -> tuple[MeasuredOperator, ExtendedFloat, Steps]:
    operator, start, steps, alpha = residuals
    weights, on_alpha = cotangent.log_likelihood, cotangent.final and cotangent.final.alpha.mantissa
    if isinstance(weights, SymbolicZero):
        weights = jnp.zeros(weights.shape, weights.dtype)
    if on_alpha is None or isinstance(on_alpha, SymbolicZero):
        alpha, on_alpha, reads_alpha = None, None, jnp.zeros(len(weights), bool)
    else:
        reads_alpha = (on_alpha != 0).any(axis=1)
    fast, trusted = _fast_gradient(residuals, jnp.where(reads_alpha, 0, weights))

    def add_recomputed(total: Gradient, rows: Array) -> Gradient:
        own = _Residuals(operator, *take_rows((start, steps, alpha), rows))
        exact = _exact_gradient(own, *take_rows((weights, on_alpha), rows))
        on_operator = jax.tree.map(jnp.add, total.operator, exact.operator)
        return Gradient(on_operator, *put_rows(total[1:], rows, exact[1:]))

    flags = start.any() & (reads_alpha | (~trusted & (weights != 0)))
    total = fold_flagged(add_recomputed, fast, flags, _recomputed_at_once(operator, steps))
    on_transition = jax.tree.map(finite_at_zeros, operator.transition, total.operator.transition)
    on_start = ExtendedFloat.cotangent(finite_at_zeros(start.mantissa, total.start))
    on_steps = Steps(None, total.measurement)  # type: ignore[arg-type]
    return replace(total.operator, transition=on_transition), on_start, on_steps


_filter_with_vjp = jax.custom_vjp(_filter, nondiff_argnums=(3,))
_filter_with_vjp.defvjp(_forward_rule, _backward_rule, symbolic_zeros=True)


def _route(
    operator: MeasuredOperator, start: ExtendedFloat, steps: Steps, *, beliefs: bool
) -> Filtering:
    start = start.with_log_scale()
    if 0 in steps.shape:
        return Filtering(start.normalised()[1], Final(start, start.any().astype(jnp.int32)))
    is_inline = diagonal_gaussian.suits(operator.emission) and steps.measurement.known_state is None
    if is_inline or operator.emission is None:
        return _filter_with_vjp(operator, start, steps, beliefs)

    def run(chunk: tuple[ExtendedFloat, Steps]) -> Filtering:
        given, steps = tabulated(operator, chunk[1])
        return _filter_with_vjp(given, chunk[0], steps, beliefs)

    return chunks.map_chunks(run, (start, steps), _histories_kept(operator, steps))


def log_likelihood(
    operator: MeasuredOperator, start: ExtendedFloat, steps: Steps
) -> Float[Array, " batch"]:
    """log Σ α_T for each history."""
    return _route(operator, start, steps, beliefs=False).log_likelihood


def forward(
    operator: MeasuredOperator, start: ExtendedFloat, steps: Steps
) -> tuple[Float[Array, " batch"], Final]:
    """The log-likelihoods, and α_T."""
    total, final = _route(operator, start, steps, beliefs=True)
    assert final is not None
    return total, final


def state_weights(
    operator: MeasuredOperator, start: ExtendedFloat, steps: Steps, *, smoothed: bool
) -> Float[Array, "batch time state"]:
    """One `tabulated` chunk's filtered or smoothed beliefs, but for a factor."""
    arguments = (start.normalised()[0], start.mantissa != 0, steps)
    weights, loss = shifted.state_weights(operator, *arguments, smoothed=smoothed)
    share = loss.likelihood if smoothed else loss.beliefs
    # Stricter than rounding, since a small probability is often read on a logarithmic scale.
    flags = start.any() & ~(share < jnp.finfo(share.dtype).eps ** 3)
    exact = partial(forward_backward.smoothed if smoothed else forward_backward.filtered, operator)
    return recompute_flagged(
        exact, weights, flags, _recomputed_at_once(operator, steps), start, steps
    )
