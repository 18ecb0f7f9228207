"""The scaled forward–backward algorithm (Rabiner, 1989), in plain floats.

    α_t = 2^k_t α_{t-1} M_t,   β_{t-1} = 2^k_t M_t β_t

It departs from Rabiner's in four ways. The scale factors are powers of two, so scaling is exact.
They bring Σ α to the square root of the greatest float and not to 1, which leaves more room below.
They are found only as often as the model's least probabilities require, and k_t is 0 in between.
And the forward pass reports each history in which a state may still have underflowed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PyTree

from beliefjax.compute import extended_float
from beliefjax.compute.arrays import any_of, least_positive, row_sums
from beliefjax.compute.extended_float import (
    LOWEST,
    ExtendedFloat,
    ceiling,
    exponent_of,
    log_of_scaled,
    power_of_two,
    saturate,
)
from beliefjax.compute.flagged_rows import any_across_vmap, branch
from beliefjax.model.operator import Operator, Steps

Total = TypeVar("Total")
Tree = TypeVar("Tree")

_TERMS_A_PARTIAL_SUM = 2**12


class Trace(NamedTuple):
    """What the backward pass needs of each time: α_t = predicted_t * likelihoods_t."""

    predicted: Float[Array, "*time batch state"]
    factor: Float[Array, "*time batch"]
    """2^k_t, which `predicted` already includes."""


class Forward(NamedTuple):
    """The result of the forward pass."""

    last: Float[Array, "batch state"]
    """The scaled α_T."""
    exponent: Int[Array, " batch"]
    may_underflow: Bool[Array, " batch"]
    """The histories in which a state may have been lost, and whose results cannot be trusted."""
    kept: PyTree
    """What was kept of each time, stacked."""

    @property
    def alpha(self) -> ExtendedFloat:
        """α_T."""
        return ExtendedFloat(self.last, jnp.broadcast_to(self.exponent[:, None], self.last.shape))

    def log_likelihood(self) -> Float[Array, " batch"]:
        """log Σ α_T."""
        return log_of_scaled(row_sums(self.last), self.exponent)


def headroom(dtype: DTypeLike) -> int:
    """The binary exponent at which Σ α is held."""
    return int(jnp.finfo(dtype).maxexp) // 2


class _Shrinkage(NamedTuple):
    """How fast an operator's steps can shrink α, and so how often it must be looked at."""

    is_mixing: Bool[Array, ""]
    """Whether every step refills each state that it can reach by far more than underflow loses."""
    octaves: Int[Array, ""]
    """The most that one step takes from Σ α if it is mixing, and otherwise from any entry."""
    period: Int[Array, ""]
    """The steps from one rescaling to the next."""


def _octaves_under_one(value: Float[Array, ""]) -> Int[Array, ""]:
    return -exponent_of(jnp.minimum(value, 1))


def _shrinkage(operator: Operator) -> _Shrinkage:
    values, emission = jax.lax.stop_gradient((operator.matrices.values, operator.emission))
    of_move = _octaves_under_one(least_positive(values))
    of_entry = of_move + (0 if emission is None else _octaves_under_one(emission.least_positive()))
    is_mixing, of_sum = jnp.asarray(False), of_move
    if operator.is_dense_table:
        reached = values.max(axis=1) > 0
        if emission is not None:
            by_action = reached.reshape(-1, emission.table.shape[0], 1, operator.states)
            likeliest = jnp.where(by_action, emission.table.values, 0).max(axis=-1)
            of_sum += _octaves_under_one(least_positive(likeliest))
        has_no_gap = ~any_of((values > 0) != reached[:, None])
        is_mixing = has_no_gap & (of_move + of_sum <= ceiling(values.dtype))
    octaves = jnp.where(is_mixing, of_sum, of_entry)
    # Entries need room to differ from one another, which a sum does not. Nor may a sum overflow.
    room = jnp.where(is_mixing, 2, 1).astype(jnp.int32) * (headroom(values.dtype) // 2)
    period = jax.lax.div(room, jnp.clip(octaves, operator.states.bit_length() + 1, room))
    return _Shrinkage(is_mixing, octaves, period)


def _is_endangered(alpha: Array, shift: Array, shrinkage: _Shrinkage) -> Bool[Array, " batch"]:
    """Whether an entry might underflow in the next step, or in the period after its rescaling."""
    loss = jnp.maximum(shrinkage.octaves, shrinkage.period * shrinkage.octaves - shift)
    # Stop at the ceiling's reciprocal, so that the backward pass stays under the ceiling.
    least = power_of_two(4 - ceiling(alpha.dtype) + loss, alpha.dtype)
    return any_of((alpha > 0) & (alpha < least[:, None]), axis=1)


class _Scale(NamedTuple):
    """Each history's scale, as of the last rescaling."""

    exponent: Int[Array, " batch"]
    """The true α is the scaled one times 2^exponent."""
    may_underflow: Bool[Array, " batch"]


def _initial(start: ExtendedFloat) -> tuple[Float[Array, "batch state"], _Scale]:
    first, exponent = start.aligned(headroom(start.mantissa.dtype))
    return first, _Scale(exponent, any_of((start.mantissa != 0) & (first == 0), axis=1))


def _is_due(time: Int[Array, ""], shrinkage: _Shrinkage) -> Bool[Array, ""]:
    """Whether α is rescaled in the step that leaves this time."""
    return jax.lax.rem(time, shrinkage.period) == 0


def _times(count: int) -> Int[Array, " time"]:
    """As a constant, since an iota would be one more kernel to compile."""
    return jnp.asarray(np.arange(count, dtype=np.int32))


def _arriving(steps: Steps) -> Steps:
    """The step that arrives at each time from 0 to T + 1. The first and the last are idle."""
    return steps.padded(1, 1).time_major()


def _at(by_time: Tree, time: Int[Array, ""] | int) -> Tree:
    index = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda leaf: index(leaf, time), by_time)


def _predict(
    operator: Operator, shrinkage: _Shrinkage, alpha: Array, scale: _Scale, step: Steps, due: Array
) -> tuple[Trace, _Scale]:
    """The first half of a step: the product with its matrix, rescaled if that is due."""
    target = headroom(alpha.dtype)

    def rescale(alpha: Array, scale: _Scale) -> tuple[Array, _Scale]:
        shift = jnp.minimum(target - exponent_of(row_sums(alpha)), 2 * target - 1)
        may_underflow = branch(
            any_across_vmap(~shrinkage.is_mixing),
            lambda: scale.may_underflow | _is_endangered(alpha, shift, shrinkage),
            lambda: scale.may_underflow,
        )
        exponent = jnp.maximum(scale.exponent - shift, LOWEST)
        return power_of_two(shift, alpha.dtype), _Scale(exponent, may_underflow)

    def leave(alpha: Array, scale: _Scale) -> tuple[Array, _Scale]:
        return jnp.ones(len(alpha), alpha.dtype), scale

    factor, scale = branch(
        any_across_vmap(due), rescale, leave, jax.lax.stop_gradient(alpha), scale
    )
    return Trace(operator.predict(step, alpha) * factor[:, None], factor), scale


def forward(operator: Operator, start: ExtendedFloat, steps: Steps) -> Forward:
    """Push `start` through every step, and keep whether each history is possible after each."""
    shrinkage = _shrinkage(operator)

    def advance(
        carry: tuple[Array, _Scale], inputs: tuple[Steps, Array]
    ) -> tuple[tuple[Array, _Scale], PyTree]:
        (alpha, scale), (step, time) = carry, inputs
        due = _is_due(time, shrinkage)
        (predicted, _), scale = _predict(operator, shrinkage, alpha, scale, step, due)
        alpha = predicted * operator.likelihoods(step)
        return (alpha, scale), row_sums(alpha) != 0

    inputs = steps.time_major(), _times(steps.shape[1])
    (last, scale), kept = jax.lax.scan(advance, _initial(start), inputs)
    return Forward(last, scale.exponent, scale.may_underflow & ~shrinkage.is_mixing, kept)


def traced_forward(
    operator: Operator,
    start: ExtendedFloat,
    steps: Steps,
    keep: Callable[[Trace, Array], PyTree] = lambda trace, alpha: trace,
) -> Forward:
    """`forward`, which stacks what `keep` picks from the trace and α of the T + 1 times.

    Its loop turns over after the matrix product. XLA would otherwise repeat the product for each
    use of it.
    """
    shrinkage, arriving, length = _shrinkage(operator), _arriving(steps), steps.shape[1]

    def advance(carry: tuple[Trace, _Scale], time: Array) -> tuple[tuple[Trace, _Scale], PyTree]:
        trace, scale = carry
        alpha = trace.predicted * operator.likelihoods(_at(arriving, time))
        step, due = _at(arriving, time + 1), _is_due(time, shrinkage) & (time < length)
        return _predict(operator, shrinkage, alpha, scale, step, due), keep(trace, alpha)

    first, scale = _initial(start)
    initial = Trace(first, jnp.ones(len(first), first.dtype)), scale
    ((last, _), scale), kept = jax.lax.scan(advance, initial, _times(length + 1))
    return Forward(last, scale.exponent, scale.may_underflow & ~shrinkage.is_mixing, kept)


class _Time(NamedTuple):
    """All that the backward pass knows at time t."""

    step: Steps
    """The step that arrives at t. At time 0 it is idle."""
    alpha_before: Float[Array, "batch state"]
    predicted: Float[Array, "batch state"]
    beta: Float[Array, "batch state"]
    weighted: Float[Array, "batch state"]
    """β_t times this time's likelihoods and scale factor."""


def _fold_backward(
    operator: Operator,
    steps: Steps,
    trace: Trace,
    last_beta: Float[Array, "batch state"],
    visit: Callable[[Total, _Time], tuple[Total, PyTree]],
    total: Total,
) -> tuple[Float[Array, "batch state"], Total, PyTree]:
    """Scan `visit` from time T down to 0. Gives β_0, the total, and what `visit` stacked."""
    transposed, by_time = operator.transposed(), (_arriving(steps), trace)

    def retreat(carry: tuple[Array, Total], time: Array) -> tuple[tuple[Array, Total], PyTree]:
        (beta, total), (step, (predicted, factor)) = carry, _at(by_time, time)
        step_before, before = _at(by_time, jnp.maximum(time - 1, 0))
        alpha_before = before.predicted * operator.likelihoods(step_before)
        # Only a state that is ruled out can saturate, and it passes nothing to one that is not.
        weighted = saturate(beta * operator.likelihoods(step) * factor[:, None])
        total, kept = visit(total, _Time(step, alpha_before, predicted, beta, weighted))
        return (transposed.predict(step, weighted), total), kept

    times = _times(len(trace.factor))
    (first_beta, total), kept = jax.lax.scan(retreat, (last_beta, total), times, reverse=True)
    return first_beta, total, kept


class _BlockedSum(NamedTuple):
    """A gradient summed in two stages. In one, a long log's late terms would round to nothing."""

    recent: Operator
    earlier: Operator
    times: Int[Array, ""]

    def flushed(self) -> "_BlockedSum":
        zeros = jax.tree.map(jnp.zeros_like, self.recent)
        return _BlockedSum(zeros, jax.tree.map(jnp.add, self.recent, self.earlier), self.times)


def vjp(
    operator: Operator,
    start: ExtendedFloat,
    steps: Steps,
    trace: Trace,
    cotangent: Float[Array, "batch state"],
) -> tuple[Operator, Float[Array, "batch state"]]:
    """The gradient in the operator and in the mantissa of α_0, from that in the scaled α_T.

    This is the backward pass from β_T = `cotangent`: the gradient in M_t is α_{t-1}ᵀ β_t.
    """
    period = max(_TERMS_A_PARTIAL_SUM // max(steps.shape[0], 1), 1)

    def add_time(total: _BlockedSum, time: _Time) -> tuple[_BlockedSum, None]:
        recent = operator.add_matrix_gradient(
            total.recent, time.step, time.alpha_before, time.weighted
        )
        recent = operator.add_emission_gradient(recent, time.step, time.predicted * time.beta)
        due = total.times % period == 0
        total = _BlockedSum(recent, total.earlier, total.times + 1)
        if period == 1:
            return total.flushed(), None
        return branch(due, _BlockedSum.flushed, lambda same: same, total), None

    # α is large, so its cotangent is small: lift that clear of underflow for the pass.
    dtype, size = cotangent.dtype, jnp.abs(cotangent).max(initial=0)
    lift = jnp.where(size == 0, 0, jnp.maximum(-headroom(dtype) - 1 - exponent_of(size), 0))
    lifted = cotangent * power_of_two(lift, dtype)
    zeros = jax.tree.map(jnp.zeros_like, operator)
    nothing = _BlockedSum(zeros, zeros, jnp.int32(0))
    on_start, total, _ = _fold_backward(operator, steps, trace, lifted, add_time, nothing)
    gradients = (total.flushed().earlier, on_start)
    on_operator, on_start = jax.tree.map(lambda leaf: leaf * power_of_two(-lift, dtype), gradients)
    top = _initial(start)[1].exponent + headroom(dtype)
    shift = start.exponent - top[:, None]
    return on_operator, extended_float.scale(on_start * 2.0 ** headroom(dtype), shift)


def smoothed(operator: Operator, steps: Steps, trace: Trace) -> Float[Array, "batch time state"]:
    """α_t β_t, which is P(state at t | the whole history) but for a factor."""

    def weigh(_: None, time: _Time) -> tuple[None, Array]:
        return None, time.predicted * operator.likelihoods(time.step) * time.beta

    last_beta = jnp.full_like(trace.predicted[0], 2.0 ** -headroom(trace.factor.dtype))
    _, _, weights = _fold_backward(operator, steps, trace, last_beta, weigh, None)
    return weights.swapaxes(0, 1)
