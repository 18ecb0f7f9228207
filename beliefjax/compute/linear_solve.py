"""The solution of x = b + M x, where M is a discounted Markov chain, with implicit differentiation.

Since (I − M) dx = db + dM x, a derivative is one more solve, and keeps no iterate. A small system
is solved by LU factorisation. A large one needs only products with M: it is solved by BiCGSTAB, in
rounds of iterative refinement that each end by computing the true residual.

Source: van der Vorst (1992), "Bi-CGSTAB: a fast and smoothly converging variant of Bi-CG for the
solution of nonsymmetric linear systems".

Departures: BiCGSTAB can stall or break down, so a round that does is followed by one of plain
sweeps, which cannot. And it is preconditioned by the Neumann series I + M + … + M^(k−1), which
leaves I − M^k, whose eigenvalues are clustered at 1.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float, Int

LinearMap = Callable[[Array], Array]
Norm = Callable[[Array], Float[Array, ""]]

MOST_DIRECT = 256
"""The most unknowns for which the matrix is formed."""
_SERIES_TERMS = 3
_FIRST_ROUND, _MAX_ITERATIONS = 64, 2**18
_WANTED_RESIDUAL, _ACCEPTED_RESIDUAL = 4, 256
"""In units of the solution's rounding. The second is accepted only once a round stops gaining."""


def _max_norm(x: Array) -> Array:
    return jnp.abs(x).max()


def _sum_norm(x: Array) -> Array:
    return jnp.abs(x).sum()


def _dot(x: Array, y: Array) -> Array:
    return (x * y).sum()


class _Bicgstab(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    rho: Float[Array, ""]
    iteration: Int[Array, ""]


def _bicgstab(
    apply: LinearMap,
    target: Array,
    is_unsolved: Callable[[_Bicgstab], Bool[Array, ""]],
    is_plain: Bool[Array, ""],
) -> _Bicgstab:
    """Towards apply(x) = target. If `is_plain`, its coefficients are those of plain sweeps."""
    # The usual shadow residual is the target itself, which often breaks down if that is sparse.
    noise = jnp.cos(jnp.arange(target.size, dtype=target.dtype) ** 1.5).reshape(target.shape)
    shadow = target + 0.1 * _max_norm(target) * noise

    def coefficient(numerator: Array, denominator: Array, plain: float) -> Array:
        return jnp.where(is_plain | (denominator == 0), plain, numerator / denominator)

    def iterate(state: _Bicgstab) -> _Bicgstab:
        direction_image = apply(state.direction)
        alpha = coefficient(state.rho, _dot(shadow, direction_image), plain=1)
        halfway = state.residual - alpha * direction_image
        halfway_image = apply(halfway)
        omega = coefficient(_dot(halfway_image, halfway), _dot(halfway_image, halfway_image), 1)
        residual = halfway - omega * halfway_image
        rho = _dot(shadow, residual)
        beta = coefficient(rho * alpha, state.rho * omega, plain=0)
        return _Bicgstab(
            solution=state.solution + alpha * state.direction + omega * halfway,
            residual=residual,
            direction=residual + beta * (state.direction - omega * direction_image),
            rho=rho,
            iteration=state.iteration + 1,
        )

    first = _Bicgstab(jnp.zeros_like(target), target, target, _dot(shadow, target), jnp.int32(0))
    return jax.lax.while_loop(is_unsolved, iterate, first)


class Refined(NamedTuple):
    """The best solution so far, and how it was reached."""

    solution: Array
    residual: Array
    error: Float[Array, ""]
    """The residual's norm. It is infinite until the guess has been checked."""
    iterations: Int[Array, ""]
    is_plain: Bool[Array, ""]
    """Whether the next round is of plain sweeps."""
    is_solved: Bool[Array, ""]
    is_hopeless: Bool[Array, ""]


def refine(
    chain: LinearMap, constant: Array, guess: Array, tolerance: Array | float, norm: Norm
) -> Refined:
    """Towards x = constant + chain(x), for a chain that is a contraction in this norm."""
    eps = jnp.finfo(constant.dtype).eps

    def apply(x: Array) -> Array:
        return x - jax.lax.fori_loop(0, _SERIES_TERMS, lambda _, y: chain(y), x)

    def advance(state: Refined) -> Refined:
        is_first = state.iterations < 0
        # A unit residual keeps the inner products in range.
        scale, size = jnp.where(is_first, 1, state.error), norm(state.solution)

        def is_unsolved(inner: _Bicgstab) -> Array:
            rounding = eps * jnp.maximum(size / scale, _SERIES_TERMS * norm(inner.solution))
            is_far = norm(inner.residual) > jnp.maximum(rounding, tolerance / scale / 2)
            return is_far & (inner.iteration < jnp.maximum(state.iterations, _FIRST_ROUND))

        inner = _bicgstab(apply, state.residual / scale, is_unsolved, state.is_plain)
        step = scale * inner.solution
        correction = jax.lax.fori_loop(1, _SERIES_TERMS, lambda _, y: step + chain(y), step)
        solution = state.solution + correction
        residual = constant + chain(solution) - solution
        # XLA's maximum of a long array skips NaN.
        error = jnp.where(jnp.isfinite(residual).all(), norm(residual), jnp.nan)

        is_better, is_stalled = error < state.error, ~(error < state.error / 2)
        solution, residual, error = jax.tree.map(
            partial(jnp.where, is_better), (solution, residual, error), state[:3]
        )
        units = jnp.where(is_stalled, _ACCEPTED_RESIDUAL, _WANTED_RESIDUAL)
        iterations = state.iterations + jnp.maximum(inner.iteration, 1)
        return Refined(
            solution=solution,
            residual=residual,
            error=error,
            iterations=iterations,
            is_plain=is_stalled & ~state.is_plain,
            is_solved=error <= jnp.maximum(units * eps * norm(solution), tolerance),
            is_hopeless=(~is_better & (state.is_plain | is_first)) | (iterations > _MAX_ITERATIONS),
        )

    # The first round only checks the guess, so that the check is compiled once.
    no, unknown = jnp.bool(False), jnp.array(jnp.inf, constant.dtype)
    first = Refined(guess, jnp.zeros_like(guess), unknown, jnp.int32(-1), no, no, no)
    return jax.lax.while_loop(lambda state: ~(state.is_solved | state.is_hopeless), advance, first)


def _iterative(
    chain: LinearMap,
    constant: Array,
    guess: Array | None = None,
    tolerance: Array | float = 0,
    norm: Norm = _max_norm,
) -> Array:
    start = jnp.zeros_like(constant) if guess is None else guess
    refined = refine(chain, constant, start, tolerance, norm)
    return jnp.where(refined.is_solved, refined.solution, jnp.nan)


def _direct(chain: LinearMap, constant: Array) -> Array:
    def apply(flat: Array) -> Array:
        return flat - chain(flat.reshape(constant.shape)).ravel()

    # These are the columns of I − M. Its transpose is diagonally dominant by columns, so it is
    # factorised without pivoting.
    columns = jax.vmap(apply)(jnp.eye(constant.size, dtype=constant.dtype))
    factors = lu_factor(jax.lax.stop_gradient(columns))
    solution = jax.lax.custom_linear_solve(
        apply,
        constant.ravel(),
        solve=lambda _, target: lu_solve(factors, target, trans=1),
        transpose_solve=lambda _, target: lu_solve(factors, target),
    )
    return solution.reshape(constant.shape)


def transposed(chain: LinearMap, like: Array) -> LinearMap:
    """The transpose of a linear map of arrays like this one."""
    return lambda y: jax.linear_transpose(chain, like)(y)[0]


def solve_chain(
    chain: LinearMap,
    constant: Array,
    *,
    transpose: Callable[[], LinearMap] | None = None,
    guess: Array | None = None,
    tolerance: Array | float = 0,
) -> Array:
    """x = constant + chain(x); or NaN, if no entry-wise residual of about rounding was reached.

    `transpose` builds the chain's transpose, if there is a faster one than JAX derives. A `guess`,
    and a `tolerance` for the residual, save work on x; its derivatives are solved for in full.
    """
    if constant.size <= MOST_DIRECT:
        return _direct(chain, constant)

    def solve_transposed(_: LinearMap, target: Array) -> Array:
        onward = transposed(chain, target) if transpose is None else transpose()
        return _iterative(onward, target, norm=_sum_norm)

    def solve_tangent(apply: LinearMap, target: Array) -> Array:
        return jax.lax.custom_linear_solve(
            apply, target, lambda _, target: _iterative(chain, target), solve_transposed
        )

    return jax.lax.custom_root(
        lambda x: x - chain(x) - constant,
        jnp.zeros_like(constant) if guess is None else guess,
        lambda _, guess: _iterative(chain, constant, guess, tolerance),
        solve_tangent,
    )
