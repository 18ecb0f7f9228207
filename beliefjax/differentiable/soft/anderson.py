"""Anderson acceleration of a fixed-point iteration, with implicit differentiation.

With the residual g(x) = f(x) − x, and the latest differences of f and g as the rows of ΔF and ΔG,

    x ← f(x) − ΔF' c,    c = argmin |g(x) − ΔG' c|.

Source: Walker and Ni (2011), "Anderson acceleration for fixed-point iterations".

Unlike `compute.fixed_point`, it does not need a contraction, which a point-based backup is not. So
it may fail, and says whether it did. The derivative solves (I − ∂f/∂x) dx = ∂f/∂θ dθ by the same
iteration, and keeps no iterate.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import einsum

Map = Callable[[Array], Array]

_MEMORY = 12
_DAMPING = 0.7
"""The share of each step of f that is taken. Less than all of it calms an oscillation."""
_MAX_SWEEPS = 5000
_PATIENCE = 100
"""It gives up after this many sweeps without a smaller residual."""


class _Iteration(NamedTuple):
    x: Float[Array, " entry"]
    image: Float[Array, " entry"]
    """f of the iterate before."""
    residual: Float[Array, " entry"]
    image_changes: Float[Array, "memory entry"]
    residual_changes: Float[Array, "memory entry"]
    best: Float[Array, " entry"]
    least_error: Float[Array, ""]
    """The greatest entry of the residual of `best`, relative to that of its image."""
    best_sweep: Int[Array, ""]
    sweep: Int[Array, ""]


def _advance(f: Map, state: _Iteration) -> _Iteration:
    image = f(state.x)
    residual = image - state.x
    tiny = jnp.finfo(image.dtype).tiny

    # Differences are kept at unit length, so that one ridge suits old and new ones alike.
    change = residual - state.residual
    scale = jnp.where(state.sweep > 0, 1 / jnp.sqrt(einsum("i,i->", change, change) + tiny), 0)
    row = state.sweep % _MEMORY
    image_changes = state.image_changes.at[row].set((image - state.image) * scale)
    residual_changes = state.residual_changes.at[row].set(change * scale)
    ridge = jnp.finfo(image.dtype).eps ** 0.5 * jnp.eye(_MEMORY, dtype=image.dtype)
    gram = einsum("mi,ni->mn", residual_changes, residual_changes) + ridge
    mixture = jnp.linalg.solve(gram, einsum("mi,i->m", residual_changes, residual))

    error = jnp.abs(residual).max() / (jnp.abs(image).max() + tiny)
    # On a CPU, the maximum of a large array may skip a NaN.
    is_best = (error < state.least_error) & jnp.isfinite(residual).all()
    return _Iteration(
        x=image - einsum("m,mi->i", mixture, image_changes),
        image=image,
        residual=residual,
        image_changes=image_changes,
        residual_changes=residual_changes,
        best=jnp.where(is_best, image, state.best),
        least_error=jnp.where(is_best, error, state.least_error),
        best_sweep=jnp.where(is_best, state.sweep, state.best_sweep),
        sweep=state.sweep + 1,
    )


def _iterate(f: Map, start: Array) -> tuple[Array, Float[Array, ""]]:
    """The iterate with the least relative residual, and that residual."""
    tolerance = jnp.finfo(start.dtype).eps ** 0.8

    def goes_on(state: _Iteration) -> Bool[Array, ""]:
        is_improving = state.sweep < jnp.minimum(state.best_sweep + _PATIENCE, _MAX_SWEEPS)
        return is_improving & (state.least_error > tolerance)

    def damped(x: Array) -> Array:
        return x + _DAMPING * (f(x.reshape(start.shape)).ravel() - x)

    x, changes = start.ravel(), jnp.zeros((_MEMORY, start.size), start.dtype)
    first = _Iteration(
        x=x,
        image=x,
        residual=x,
        image_changes=changes,
        residual_changes=changes,
        best=x * jnp.nan,
        least_error=jnp.asarray(jnp.inf, start.dtype),
        best_sweep=jnp.int32(0),
        sweep=jnp.int32(0),
    )
    last = jax.lax.while_loop(goes_on, lambda state: _advance(damped, state), first)
    return last.best.reshape(start.shape), last.least_error


def _is_small(error: Float[Array, ""]) -> Bool[Array, ""]:
    """Rounding may keep an iteration from its tolerance, so half the digits count as success."""
    return error <= jnp.finfo(error.dtype).eps ** 0.5


def fixed_point(f: Map, start: Array) -> tuple[Array, Bool[Array, ""]]:
    """x = f(x), and whether it was found. A derivative whose own iteration fails is NaN."""

    def invert(apply: Map, target: Array) -> Array:
        solution, error = _iterate(lambda x: x - apply(x) + target, target)
        return jnp.where(_is_small(error), solution, jnp.nan)

    x, error = jax.lax.custom_root(
        lambda x: x - f(x),
        start,
        lambda residual, x: _iterate(lambda x: x - residual(x), x),
        lambda apply, target: jax.lax.custom_linear_solve(apply, target, invert, invert),
        has_aux=True,
    )
    return x, _is_small(error)
