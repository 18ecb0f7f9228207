"""The forward–backward algorithm (Rabiner, 1989), with M_t = K(., o_t, r_t | ., a_t).

    α_0 = ρ0 E0(o_0 | .),   α_t     = α_{t-1} M_t     P(state at t, what was seen up to t)
    β_T = 1,                β_{t-1} = M_t β_t         P(what is seen after t | state at t)

The likelihood is Σ_s α_T(s), the belief is α_t normalised, and the smoothed belief is α_t β_t
normalised.

Rabiner rescales α by one factor a step, which still loses any state that falls too far below the
likeliest. Here α and β are extended-range numbers, so nothing is rescaled and nothing is lost.
Histories go through `fast` first, and come here when it cannot rule out an underflow.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from beliefjax.belief.extended_range import (
    Guard,
    pull,
    push,
    saturate_cotangent,
    unguarded,
    weighted,
)
from beliefjax.compute.extended_float import ExtendedFloat
from beliefjax.model.measurements.operator import AnyOperator
from beliefjax.model.operator import Operator, Steps


class Final(NamedTuple):
    """The end of a forward pass."""

    alpha: ExtendedFloat
    """α_T, as [B, S]."""
    possible: Int[Array, " batch"]
    """How many of α_0, ..., α_T are not all zero. It is T + 1 for a possible history."""


def forward(operator: AnyOperator, start: ExtendedFloat, steps: Steps) -> ExtendedFloat:
    """α_0, ..., α_T, as [T + 1, B, S]."""

    @jax.checkpoint
    def advance(alpha: ExtendedFloat, step: Steps) -> tuple[ExtendedFloat, ExtendedFloat]:
        return push(operator, step, alpha, saturate_cotangent), alpha

    return jax.lax.scan(advance, start.canonical(), steps.padded(0, 1).time_major())[1]


def backward(operator: AnyOperator, end: ExtendedFloat, steps: Steps) -> ExtendedFloat:
    """β_0, ..., β_T, as [T + 1, B, S], from β_T = `end`."""

    @jax.checkpoint
    def retreat(beta: ExtendedFloat, step: Steps) -> tuple[ExtendedFloat, ExtendedFloat]:
        return pull(operator, step, beta, saturate_cotangent), beta

    return jax.lax.scan(retreat, end, steps.padded(1, 0).time_major(), reverse=True)[1]


def _ones_like(vectors: ExtendedFloat) -> ExtendedFloat:
    return jax.tree.map(jnp.zeros_like, vectors)._replace(mantissa=jnp.ones_like(vectors.mantissa))


def filtered(
    operator: AnyOperator, start: ExtendedFloat, steps: Steps
) -> Float[Array, "batch time state"]:
    """P(state at t | the history up to t) ∝ α_t."""
    return forward(operator, start, steps).normalised()[0].swapaxes(0, 1)


def smoothed(
    operator: AnyOperator, start: ExtendedFloat, steps: Steps
) -> Float[Array, "batch time state"]:
    """P(state at t | the whole history) ∝ α_t β_t."""
    alpha = forward(operator, start, steps)
    beta = backward(operator, _ones_like(start), steps)
    return alpha.times(beta).normalised()[0].swapaxes(0, 1)


def pairwise(
    operator: AnyOperator, start: ExtendedFloat, steps: Steps
) -> Float[Array, "batch step state next_state"]:
    """P(states at t - 1 and t | the whole history) ∝ α_{t-1}(s) M_t(s, s') β_t(s'); 0 if idle."""

    def joint(step: Steps, alpha: ExtendedFloat, beta: ExtendedFloat) -> Array:
        matrices, choice = operator.moves(step)
        later = weighted(operator, step, beta).canonical()
        terms = ExtendedFloat.of(matrices.dense()[choice])
        terms = terms.times(ExtendedFloat(alpha.mantissa[..., None], alpha.exponent[..., None]))
        terms = terms.times(ExtendedFloat(later.mantissa[:, None], later.exponent[:, None]))
        pairs = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 1), terms).normalised()[0]
        return jnp.where(step.idle[:, None], 0, pairs).reshape(terms.mantissa.shape)

    alpha = jax.tree.map(lambda leaf: leaf[:-1], forward(operator, start, steps))
    beta = jax.tree.map(lambda leaf: leaf[1:], backward(operator, _ones_like(start), steps))
    return jax.lax.map(lambda at: joint(*at), (steps.time_major(), alpha, beta)).swapaxes(0, 1)


def final(
    operator: AnyOperator, start: ExtendedFloat, steps: Steps, guard: Guard = unguarded
) -> Final:
    """The forward pass, keeping only its end."""

    @jax.checkpoint
    def advance(so_far: Final, step: Steps) -> tuple[Final, None]:
        alpha = push(operator, step, so_far.alpha, guard)
        return Final(alpha, so_far.possible + alpha.any()), None

    first = Final(start.canonical(), start.any().astype(jnp.int32))
    return jax.lax.scan(advance, first, steps.time_major())[0]


def final_vjp(
    operator: Operator,
    start: ExtendedFloat,
    steps: Steps,
    cotangent: Callable[[ExtendedFloat], Float[Array, "batch state"]],
) -> tuple[Operator, Float[Array, "batch state"]]:
    """The gradient in the operator and in the start's mantissa, from `cotangent(α_T)` in α_T's.

    A mantissa's cotangent is about its state's posterior probability, so plain floats hold it.
    """

    def last_mantissa(operator: Operator, mantissa: Array) -> tuple[Array, ExtendedFloat]:
        first = ExtendedFloat(mantissa, start.exponent)
        last = final(operator, first, steps, saturate_cotangent).alpha
        return last.mantissa, last

    _, vjp, last = jax.vjp(last_mantissa, operator, start.mantissa, has_aux=True)
    return vjp(cotangent(last))
