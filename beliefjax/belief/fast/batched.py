"""The forward algorithm over a large batch, with the backward algorithm as its gradient.

Each chunk of histories takes the scaled pass, over a k-gram table where one pays. The histories in
which a state may have underflowed are then recomputed in extended range, so the result is exact.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from beliefjax.belief import extended_range, forward_backward
from beliefjax.belief.fast import kgram_tables, scaled
from beliefjax.belief.fast.kgram_tables import KGramTable
from beliefjax.belief.forward_backward import Final
from beliefjax.compute import chunks
from beliefjax.compute.arrays import row_sums
from beliefjax.compute.devices import scaled_budget, scaled_chunk
from beliefjax.compute.extended_float import (
    ExtendedFloat,
    exponent_of,
    log_of_scaled,
    saturate,
    scale,
)
from beliefjax.compute.flagged_rows import fold_flagged, put_rows, recompute_flagged, take_rows
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.measurements.operator import AnyOperator
from beliefjax.model.operator import Operator, Steps

_ENTRIES_A_STEP = 2**19
_ENTRIES_KEPT = 2**26
_ENTRIES_OF_A_SMALL_TRACE = 2**22
_MIN_TRACED = 1024

Gradient = tuple[Operator, Float[Array, "batch state"]]
"""In the operator, and in the mantissa of α_0."""
LastBeta = Callable[[ExtendedFloat, PyTree], Float[Array, "batch state"]]
"""From α_T, however it is scaled, and its rows of a cotangent, to the gradient in its mantissa."""


class Exact(IntEnum):
    """What the caller needs to be exact. Each level includes those before it."""

    LIKELIHOOD = 0
    """The sum of α_T."""
    BELIEF = 1
    """Every entry of α_T."""
    IMPOSSIBLE_STEP = 2
    """`Final.possible` too."""


def histories_at_once(operator: AnyOperator, steps_kept: int = 0) -> int:
    """How many histories fit in the working memory of one step, and of the steps that are kept."""
    by_step = scaled_chunk(_ENTRIES_A_STEP) // operator.states
    if isinstance(operator, Operator):
        # A step's few arrays then fit in one core's cache.
        by_step = by_step * 2 // operator.matrices.values.itemsize
    by_trace = scaled_budget(_ENTRIES_KEPT) // ((operator.states + 1) * (steps_kept + 1))
    # A large dense matrix is read once a step, which takes many histories to pay for.
    is_dense = isinstance(operator, Operator) and isinstance(operator.matrices, Dense)
    least = min(16 * operator.states, 4096) if is_dense else 32
    return max(min(max(by_step, least), by_trace), 1)


def _traced_at_once(operator: Operator, steps: Steps) -> int:
    """How many histories a gradient takes at once.

    A large trace is fresh memory on every call, and its page faults cost more than a second pass.
    """
    batch, length = steps.shape
    times = length // kgram_tables.best_k(operator, steps, gradient=True) + 1
    small = scaled_chunk(_ENTRIES_OF_A_SMALL_TRACE) // ((operator.states + 1) * times)
    count = batch if batch <= small else max(small // 2, _MIN_TRACED)
    return min(count, histories_at_once(operator, length))


def _underflow_is_negligible(
    operator: Operator, fast: scaled.Forward, length: int
) -> Bool[Array, " batch"]:
    """Whether all that could have underflowed is under the likelihood's rounding error."""
    info, total = jnp.finfo(fast.last.dtype), row_sums(fast.last)
    products = (length + 1) * (operator.matrices.stored + operator.states)
    lost_exponent = info.minexp - scaled.headroom(info.dtype) + math.ceil(math.log2(products))
    return (total > 0) & (fast.exponent + exponent_of(total) > lost_exponent + info.nmant + 4)


class _Pass(NamedTuple):
    """The scaled pass over one chunk."""

    fast: scaled.Forward
    untrusted: Bool[Array, " batch"]
    """The histories to recompute in extended range."""


def _scaled_pass(
    operator: Operator,
    table: KGramTable,
    start: ExtendedFloat,
    steps: Steps,
    exact: Exact,
    forward: Callable[[Operator, ExtendedFloat, Steps], scaled.Forward] = scaled.forward,
) -> _Pass:
    fast = forward(table.operator, start, table.encode(operator, steps))
    untrusted = fast.may_underflow
    if exact == Exact.LIKELIHOOD:
        untrusted &= ~_underflow_is_negligible(operator, fast, steps.shape[1])
    if table.k > 1:
        # A k-gram does not say which of its steps was impossible.
        is_unclear = table.underflows | (exact == Exact.IMPOSSIBLE_STEP)
        untrusted |= (row_sums(fast.last) == 0) & is_unclear
    return _Pass(fast, untrusted)


def _traced_pass(
    operator: Operator, table: KGramTable, start: ExtendedFloat, steps: Steps, exact: Exact
) -> _Pass:
    return _scaled_pass(operator, table, start, steps, exact, scaled.traced_forward)


def scaled_final(
    operator: Operator, start: ExtendedFloat, steps: Steps, exact: Exact
) -> tuple[Final, Bool[Array, " batch"]]:
    """The scaled pass alone, and the histories for which its result cannot be trusted."""
    locates = exact == Exact.IMPOSSIBLE_STEP
    table = kgram_tables.best_table(operator, steps, gradient=False, small=locates)

    def run(chunk: tuple[ExtendedFloat, Steps]) -> tuple[Final, Array]:
        fast, untrusted = _scaled_pass(operator, table, *chunk, exact)
        if locates and table.k == 1:
            possible = chunk[0].any() + fast.kept.sum(axis=0, dtype=jnp.int32)
        else:
            possible = jnp.full_like(fast.exponent, steps.shape[1] + 1)
        return Final(fast.alpha, possible), untrusted

    return chunks.map_chunks(run, (start, steps), histories_at_once(operator))


def forward_without_vjp(
    operator: Operator, start: ExtendedFloat, steps: Steps, exact: Exact
) -> Final:
    """`forward`, for callers that have a gradient rule of their own."""
    final, untrusted = scaled_final(operator, start, steps, exact)
    slow, limit = partial(forward_backward.final, operator), extended_range.histories_at_once
    return recompute_flagged(slow, final, untrusted, limit(operator), start, steps)


def _exact_log_likelihood(
    operator: Operator, start: ExtendedFloat, steps: Steps, fast: Array, untrusted: Array
) -> Float[Array, " batch"]:
    def slow(start: ExtendedFloat, steps: Steps) -> Array:
        total = forward_backward.final(operator, start, steps).alpha.sum()
        return log_of_scaled(total.mantissa, total.exponent)[:, 0]

    limit = extended_range.histories_at_once(operator)
    return recompute_flagged(slow, fast, untrusted, limit, start, steps)


def scaled_log_likelihood(
    operator: Operator, start: ExtendedFloat, steps: Steps
) -> tuple[Float[Array, " batch"], Bool[Array, " batch"]]:
    """`scaled_final`, for the log-likelihood."""
    table = kgram_tables.best_table(operator, steps, gradient=False)

    def run(chunk: tuple[ExtendedFloat, Steps]) -> tuple[Array, Array]:
        fast, untrusted = _scaled_pass(operator, table, *chunk, Exact.LIKELIHOOD)
        return fast.log_likelihood(), untrusted

    return chunks.map_chunks(run, (start, steps), histories_at_once(operator))


def _log_likelihood(operator: Operator, start: ExtendedFloat, steps: Steps) -> Array:
    fast = scaled_log_likelihood(operator, start, steps)
    return _exact_log_likelihood(operator, start, steps, *fast)


def finite_at_zeros(value: Array, gradient: Array) -> Array:
    """A path that a zero rules out can explain the data better than any float can say."""
    return jnp.where(value == 0, saturate(jnp.nan_to_num(gradient)), gradient)


class _Residuals(NamedTuple):
    operator: Operator
    start: ExtendedFloat
    steps: Steps
    traced: _Pass | None = None
    """None where the backward pass makes each chunk's trace itself."""


def _gradient(
    residuals: _Residuals, exact: Exact, last_beta: LastBeta, cotangent: PyTree
) -> tuple[Operator, ExtendedFloat, None]:
    """The backward algorithm: scaled, chunk by chunk, and then in extended range where it must."""
    operator, start, steps, traced = residuals
    k = kgram_tables.best_k(operator, steps, gradient=True)
    kgrams, table_vjp, underflows = jax.vjp(
        partial(kgram_tables.tabulate, k=k), operator, has_aux=True
    )
    table = KGramTable(kgrams, underflows, k)

    def add_chunk(total: Operator, chunk: tuple) -> tuple[Operator, tuple[Array, Array]]:
        start, steps, cotangent = chunk
        fast, untrusted = traced or _traced_pass(operator, table, start, steps, exact)
        beta = last_beta(ExtendedFloat(fast.last, fast.exponent[:, None]), cotangent)
        beta = jnp.where(untrusted[:, None], jnp.zeros_like(fast.last), beta)
        encoded = table.encode(operator, steps)
        on_table, on_start = scaled.vjp(kgrams, start, encoded, fast.kept, beta)
        return jax.tree.map(jnp.add, total, on_table), (on_start, untrusted)

    def add_untrusted(total: Gradient, rows: Array) -> Gradient:
        first, taken, on_rows = take_rows((start, steps, cotangent), rows)
        on_operator, on_start = forward_backward.final_vjp(
            operator, first, taken, lambda alpha: last_beta(alpha, on_rows)
        )
        return jax.tree.map(jnp.add, total[0], on_operator), put_rows(total[1], rows, on_start)

    zeros, rows = jax.tree.map(jnp.zeros_like, kgrams), (start, steps, cotangent)
    on_table, (on_start, untrusted) = chunks.scan_chunks(
        add_chunk, zeros, rows, _traced_at_once(operator, steps)
    )
    (on_operator,) = table_vjp(jax.tree.map(finite_at_zeros, kgrams, on_table))
    limit = min(
        extended_range.histories_at_once(operator), histories_at_once(operator, steps.shape[1])
    )
    on_operator, on_start = fold_flagged(add_untrusted, (on_operator, on_start), untrusted, limit)
    on_operator = jax.tree.map(finite_at_zeros, operator, on_operator)
    return on_operator, ExtendedFloat.cotangent(finite_at_zeros(start.mantissa, on_start)), None


@jax.custom_vjp
def log_likelihood(
    operator: Operator, start: ExtendedFloat, steps: Steps
) -> Float[Array, " batch"]:
    """log Σ α_T. Its gradient does not read the value, so `grad` alone takes one forward pass."""
    return _log_likelihood(operator, start, steps)


def _log_likelihood_rule(
    operator: Operator, start: ExtendedFloat, steps: Steps
) -> tuple[Array, _Residuals]:
    if steps.shape[0] > _traced_at_once(operator, steps):
        return _log_likelihood(operator, start, steps), _Residuals(operator, start, steps)
    table = kgram_tables.best_table(operator, steps, gradient=True)
    traced = _traced_pass(operator, table, start, steps, Exact.LIKELIHOOD)
    fast = traced.fast.log_likelihood()
    value = _exact_log_likelihood(operator, start, steps, fast, traced.untrusted)
    return value, _Residuals(operator, start, steps, traced)


def _log_likelihood_vjp(
    residuals: _Residuals, weights: Float[Array, " batch"]
) -> tuple[Operator, ExtendedFloat, None]:
    def last_beta(alpha: ExtendedFloat, weights: Array) -> Array:
        total = alpha.sum()
        is_possible = total.mantissa != 0
        share = weights[:, None] / jnp.where(is_possible, total.mantissa, 1)
        return scale(jnp.where(is_possible, share, 0), alpha.exponent - total.exponent)

    return _gradient(residuals, Exact.LIKELIHOOD, last_beta, weights)


log_likelihood.defvjp(_log_likelihood_rule, _log_likelihood_vjp)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def forward(operator: Operator, start: ExtendedFloat, steps: Steps, exact: Exact) -> Final:
    """α_T = α_0 M_1 ... M_T for each history."""
    return forward_without_vjp(operator, start, steps, exact)


def _forward_rule(
    operator: Operator, start: ExtendedFloat, steps: Steps, exact: Exact
) -> tuple[Final, tuple[_Residuals, Int[Array, "batch state"]]]:
    final = forward_without_vjp(operator, start, steps, exact)
    return final, (_Residuals(operator, start, steps), final.alpha.exponent)


def _forward_vjp(
    exact: Exact, saved: tuple[_Residuals, Int[Array, "batch state"]], on_final: Final
) -> tuple[Operator, ExtendedFloat, None]:
    def last_beta(alpha: ExtendedFloat, beta: ExtendedFloat) -> Array:
        # The second forward pass need not scale α_T as the first did.
        return saturate(scale(beta.mantissa, beta.exponent + alpha.exponent))

    residuals, exponent = saved
    beta = ExtendedFloat(on_final.alpha.mantissa, -exponent)
    return _gradient(residuals, min(exact, Exact.BELIEF), last_beta, beta)


forward.defvjp(_forward_rule, _forward_vjp)
