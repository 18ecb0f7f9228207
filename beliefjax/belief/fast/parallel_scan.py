"""The forward algorithm for long histories, which are cut into about √T segments of √T steps.

    α_T = α_0 P_1 P_2 ... P_√T,   where P_i is the product of the matrices of segment i

*Parallel in time* (Hassan, Särkkä and García-Fernández, 2021): matrix products associate, so every
P_i can be found at once and a short scan joins them. That is S times the arithmetic in √T
sequential steps, and suits a few long histories of a small model. Their scan has log T levels, and
this one has two.

*Checkpointed*: otherwise the segments run in turn, and a gradient keeps one α for each.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Int, PyTree

from beliefjax.belief.fast import batched
from beliefjax.belief.fast.batched import Exact
from beliefjax.belief.forward_backward import Final
from beliefjax.compute.chunks import map_chunks
from beliefjax.compute.devices import scaled_chunk
from beliefjax.compute.extended_float import ExtendedFloat, saturate, scale
from beliefjax.compute.grouped.costs import elementwise
from beliefjax.compute.grouped.matmul import matmul_cost
from beliefjax.compute.profile import profile
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.operator import Operator, Steps

SHORTEST_CUT = 2**11
"""Histories of fewer steps are never cut into segments."""
_SHORTEST_CHECKPOINTED = 2**14
_LAUNCHES_A_STEP = 6
_STEP_LATENCY_ON_CPU = 1500
"""Nanoseconds that a step takes, however small its batch."""


def _segments(steps: Steps) -> Steps:
    """From [batch, step] to [segment, batch, step]."""
    batch, length = steps.shape
    count = math.isqrt(length)

    def cut(leaf: Array) -> Array:
        return leaf.reshape(batch, count, -1, *leaf.shape[2:]).swapaxes(0, 1)

    return jax.tree.map(cut, steps.padded(0, -length % count))


def _as_one_batch(by_segment: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), by_segment)


def checkpointed(operator: Operator, start: ExtendedFloat, steps: Steps, exact: Exact) -> Final:
    """The segments in turn. The gradient runs each one's forward pass again."""

    @jax.checkpoint
    def advance(so_far: Final, segment: Steps) -> tuple[Final, None]:
        end = batched.forward(operator, so_far.alpha, segment, max(exact, Exact.BELIEF))
        # The α between two segments belongs to both, and counts once.
        return Final(end.alpha, so_far.possible + jnp.maximum(end.possible - 1, 0)), None

    first = Final(start, start.any().astype(jnp.int32))
    return jax.lax.scan(advance, first, _segments(steps))[0]


def _segment_products(operator: Operator, segments: Steps, dtype: DTypeLike) -> ExtendedFloat:
    """P_i, as [segment, batch, state, state]. Row s is the α of a history that starts in s."""
    states = operator.states

    def products(chunk: Steps) -> ExtendedFloat:
        start = ExtendedFloat.of(jnp.tile(jnp.eye(states, dtype=dtype), (chunk.shape[0], 1)))
        repeated = jax.tree.map(lambda leaf: leaf.repeat(states, axis=0), chunk)
        rows = batched.forward_without_vjp(operator, start, repeated, Exact.BELIEF).alpha
        return jax.tree.map(lambda leaf: leaf.reshape(-1, states, states), rows.canonical())

    limit = batched.histories_at_once(operator) // (8 * states)
    stacked = map_chunks(products, _as_one_batch(segments), limit)
    return jax.tree.map(lambda leaf: leaf.reshape(*segments.shape[:2], states, states), stacked)


def _scan_products(
    vector: ExtendedFloat, products: ExtendedFloat, *, reverse: bool = False
) -> tuple[ExtendedFloat, ExtendedFloat]:
    """The vector times all the products, and what it was before each."""
    return jax.lax.scan(lambda v, p: (v.dot(p), v), vector.canonical(), products, reverse=reverse)


def _count_possible(
    operator: Operator, segments: Steps, alphas: ExtendedFloat
) -> Int[Array, " batch"]:
    """Only the last segment that is reached can hold the first impossible step."""
    _, batch, length = segments.shape
    reached = jnp.maximum(alphas.any().sum(axis=0, dtype=jnp.int32) - 1, 0)
    alpha, steps = jax.tree.map(lambda leaf: leaf[reached, jnp.arange(batch)], (alphas, segments))
    within = batched.forward_without_vjp(operator, alpha, steps, Exact.IMPOSSIBLE_STEP)
    return reached * length + within.possible


class _Residuals(NamedTuple):
    operator: Operator
    start: ExtendedFloat
    segments: Steps
    products: ExtendedFloat
    alphas: ExtendedFloat
    """α before each segment."""
    last_exponent: Int[Array, "batch state"]


def _parallel_rule(
    operator: Operator, start: ExtendedFloat, steps: Steps, exact: Exact
) -> tuple[Final, _Residuals]:
    batch, length = steps.shape
    segments = _segments(steps)
    products = _segment_products(operator, segments, start.mantissa.dtype)
    last, alphas = _scan_products(start, products)
    if exact == Exact.IMPOSSIBLE_STEP:
        possible = _count_possible(operator, segments, alphas)
    else:
        possible = jnp.full(batch, length + 1, jnp.int32)
    residuals = _Residuals(operator, start, segments, products, alphas, last.exponent)
    return Final(last, possible), residuals


def _parallel_backward_rule(
    exact: Exact, residuals: _Residuals, on_final: Final
) -> tuple[Operator, ExtendedFloat, None]:
    """Given α before each segment and β after it, the segments are separate histories."""
    operator, start, segments, products, alphas, last_exponent = residuals
    last_beta = ExtendedFloat(on_final.alpha.mantissa, -last_exponent)
    transposed = jax.tree.map(lambda leaf: leaf.swapaxes(2, 3), products)
    first_beta, betas = _scan_products(last_beta, transposed, reverse=True)

    def segment_ends(operator: Operator) -> tuple[Array, ExtendedFloat]:
        alpha, steps = _as_one_batch((alphas, segments))
        ends = batched.forward(operator, alpha, steps, Exact.BELIEF).alpha
        return ends.mantissa, ends

    def on_mantissa(alpha: ExtendedFloat, beta: ExtendedFloat) -> Array:
        return saturate(scale(beta.mantissa, beta.exponent + alpha.exponent))

    _, ends_vjp, ends = jax.vjp(segment_ends, operator, has_aux=True)
    (on_operator,) = ends_vjp(on_mantissa(ends, _as_one_batch(betas)))
    return on_operator, ExtendedFloat.cotangent(on_mantissa(start, first_beta)), None


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def parallel(operator: Operator, start: ExtendedFloat, steps: Steps, exact: Exact) -> Final:
    """All segments at once."""
    return _parallel_rule(operator, start, steps, exact)[0]


parallel.defvjp(_parallel_rule, _parallel_backward_rule)


def _parallel_pays(operator: Operator, batch: int, length: int) -> bool:
    """Whether a step's latency outweighs S times its arithmetic."""
    if length < SHORTEST_CUT or not isinstance(operator.matrices, Dense) or batch == 0:
        return False
    count, states, _ = operator.matrices.shape
    rates = profile().rates
    latency = _STEP_LATENCY_ON_CPU + states**2 if rates is None else _LAUNCHES_A_STEP * rates.launch
    rows = scaled_chunk(2**10)
    return batch * states * (matmul_cost(count, states, rows) + elementwise(states, rows)) < latency


def forward(operator: Operator, start: ExtendedFloat, steps: Steps, exact: Exact) -> Final:
    """α_T for each history, by the route that suits their number and length."""
    batch, length = steps.shape
    if _parallel_pays(operator, batch, length):
        return parallel(operator, start, steps, exact)
    if length >= _SHORTEST_CHECKPOINTED:
        return checkpointed(operator, start, steps, exact)
    return batched.forward(operator, start, steps, exact)


def log_likelihood(operator: Operator, start: ExtendedFloat, steps: Steps) -> Array:
    """log Σ α_T for each history."""
    batch, length = steps.shape
    if _parallel_pays(operator, batch, length) or length >= _SHORTEST_CHECKPOINTED:
        return forward(operator, start, steps, Exact.LIKELIHOOD).alpha.normalised()[1]
    return batched.log_likelihood(operator, start, steps)
