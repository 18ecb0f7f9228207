"""b M and M β in extended-range arithmetic: each state has its own exponent, so none underflows.

A sum's terms are first scaled to the exponent of the greatest, as in log-sum-exp, but by exact
powers of two. Every stored entry of M is read for every history, so this is slow.

This is the arithmetic of `forward_backward`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from beliefjax.compute.devices import scaled_chunk
from beliefjax.compute.extended_float import ExtendedFloat, lowest, saturate, scale
from beliefjax.model.matrices.stack import MatrixStack
from beliefjax.model.measurements.operator import AnyOperator, MeasuredOperator
from beliefjax.model.operator import Steps

Guard = Callable[[Array], Array]
"""The identity, applied to mantissas so that it can act on their cotangents."""


@jax.custom_vjp
def saturate_cotangent(values: Array) -> Array:
    """The `Guard` for reverse mode. The derivative in a probability of zero can pass any float."""
    return values


saturate_cotangent.defvjp(lambda values: (values, None), lambda _, bar: (saturate(bar),))


def unguarded(values: Array) -> Array:
    """The `Guard` for forward mode, which cannot pass through a `custom_vjp`."""
    return values


def histories_at_once(operator: AnyOperator) -> int:
    """The batch size for this arithmetic: small, since a batch seldom has many that need it."""
    return max(min(scaled_chunk(2**18) // operator.stored, scaled_chunk(512)), 1)


def _product(
    matrices: MatrixStack, choice: Int[Array, " batch"], vectors: ExtendedFloat, guard: Guard
) -> ExtendedFloat:
    """vectors[b] @ matrices[choice[b]]."""
    by_entry = ExtendedFloat(
        matrices.at_rows(choice, guard(vectors.mantissa)),
        matrices.at_rows(choice, vectors.exponent),
    )
    terms = by_entry.times(ExtendedFloat.of(matrices.entries(choice)))
    no_term = 2 * lowest(terms.exponent)
    exponents = jnp.where(terms.mantissa != 0, terms.exponent, no_term)
    greatest = matrices.max_columns(choice, exponents, no_term)
    greatest = jnp.where(greatest == no_term, vectors.exponent.max(1, keepdims=True), greatest)
    scaled = scale(terms.mantissa, terms.exponent - matrices.at_columns(choice, greatest))
    return ExtendedFloat(matrices.sum_columns(choice, scaled), greatest, vectors.log_scale)


def _unless_idle(
    step: Steps, before: ExtendedFloat, after: ExtendedFloat, guard: Guard
) -> ExtendedFloat:
    after = after._replace(mantissa=guard(after.mantissa)).canonical()
    return jax.tree.map(lambda old, new: jnp.where(step.idle[:, None], old, new), before, after)


def weighted(
    operator: AnyOperator, step: Steps, vectors: ExtendedFloat, guard: Guard = unguarded
) -> ExtendedFloat:
    """Each entry times the step's likelihood in that state."""
    if isinstance(operator, MeasuredOperator):
        guarded = vectors._replace(mantissa=guard(vectors.mantissa))
        return guarded.times_exp(operator.log_likelihoods(step))
    return vectors.times(ExtendedFloat.of(operator.likelihoods(step)))


def push(operator: AnyOperator, step: Steps, alpha: ExtendedFloat, guard: Guard) -> ExtendedFloat:
    """α M."""
    predicted = _product(*operator.moves(step), alpha, guard)
    return _unless_idle(step, alpha, weighted(operator, step, predicted, guard), guard)


def pull(operator: AnyOperator, step: Steps, beta: ExtendedFloat, guard: Guard) -> ExtendedFloat:
    """M β."""
    matrices, choice = operator.moves(step)
    evidence = weighted(operator, step, beta, guard).canonical()
    return _unless_idle(step, beta, _product(matrices.transposed(), choice, evidence, guard), guard)
