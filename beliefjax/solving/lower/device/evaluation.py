"""Policy evaluation for a controller on the device: `fixed_points.evaluate_from_below`, compiled.

It too alternates plain sweeps with BiCGSTAB (van der Vorst, 1992), and shifts the result down by
its error bound. The host reads four numbers after each block of iterations, to enforce the limits.

It is part of point-based policy iteration (Ji et al., 2007); see `lower.policy_iteration`.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from beliefjax.compute.arrays import gather, max_or_nan
from beliefjax.compute.program_cache import donating, jit_large, jit_small
from beliefjax.solving.budget import active_budget
from beliefjax.solving.device.model import DeviceModel
from beliefjax.solving.lower.device.backups import future_values
from beliefjax.solving.lower.device.memory import Batch
from beliefjax.solving.numerics.fixed_points import shortfall

Values = Float[Array, "node width"]

_BLOCK_SECONDS = 0.25
"""The nominal work between two checks of the limits."""
_ATTEMPTS = 4
_MIN_KRYLOV_STEPS, _MAX_KRYLOV_STEPS = 12, 400


class System(NamedTuple):
    """v = constant + L v. Past the nodes in use, every row of v is zero."""

    model: DeviceModel
    nodes: Batch
    """As `future_values` takes them."""
    constant: Values

    def linear(self, values: Values, tile: int) -> Values:
        """L v."""
        image = self.nodes.map(
            tile, partial(future_values, self.model, values), jnp.zeros_like(values)
        )
        return jnp.where(jnp.arange(len(values))[:, None] < self.nodes.used, image, 0)


class _Iterate(NamedTuple):
    """T v for the last v of some sweeps, and what the host knows of T v − v."""

    values: Values
    residual: Values
    norm: float
    least: float
    resolution: float
    """Rounding allows no smaller norm."""


class _Krylov(NamedTuple):
    solution: Values
    residual: Values
    direction: Values
    rho: Array
    steps: Array


def evaluate_from_below(
    system: System,
    guess: Values,
    worst: Float[Array, "visible width"],
    *,
    discount: float,
    error: float,
    sweeps: int,
    tile: int,
    cost: float,
) -> Values:
    """A v <= constant + L v within about `error` of equality, and at least `worst`.

    One product with L takes `cost` nominal seconds.
    """
    budget, tolerance, scalar = active_budget(), error * (1 - discount), guess.dtype.type
    block = max(int(_BLOCK_SECONDS / cost), 2)

    def swept(values: Values, count: int) -> _Iterate:
        while True:
            limit = np.int32(min(count, block))
            values, residual, summary = _sweep(system, values, limit, scalar(tolerance), tile=tile)
            done, *figures = np.asarray(summary).tolist()
            budget.charge(done * cost)
            iterate, count = _Iterate(values, residual, *figures), count - block
            if count <= 0 or has_converged(iterate):
                return iterate

    def has_converged(iterate: _Iterate) -> bool:
        return iterate.norm <= max(tolerance, iterate.resolution)

    def corrected(iterate: _Iterate, steps: int) -> _Iterate:
        target = scalar(0.5 * max(tolerance, iterate.resolution))
        arguments = (system, iterate.values, iterate.residual, np.int32(steps), target)
        candidate, done = _bicgstab(*arguments, tile=tile)
        budget.charge(2 * int(done) * cost)
        return swept(candidate, 1)

    steps = int(np.clip(block, _MIN_KRYLOV_STEPS, _MAX_KRYLOV_STEPS))
    iterate = swept(guess, sweeps)
    for attempt in range(1, _ATTEMPTS + 1):
        # BiCGSTAB is restarted for as long as it gains.
        for _ in range(_MAX_KRYLOV_STEPS // steps):
            if (
                has_converged(iterate)
                or not (better := corrected(iterate, steps)).norm < iterate.norm
            ):
                break
            iterate = better
        if has_converged(iterate) or attempt == _ATTEMPTS:
            break
        iterate = swept(iterate.values, sweeps * 4**attempt)
    shift = scalar(shortfall(iterate.least, discount))
    return _lowered(iterate.values, shift, worst, system.nodes)


@jit_large
def _sweep(
    system: System, values: Values, limit: Array, tolerance: Array, *, tile: int
) -> tuple[Values, Values, Float[Array, "4"]]:
    def resolution(values: Values) -> Array:
        return 4 * jnp.finfo(values.dtype).eps * jnp.abs(values).max()

    def sweep(state: tuple[Array, Values, Values]) -> tuple[Array, Values, Values]:
        done, values, _ = state
        image = system.constant + system.linear(values, tile)
        return done + 1, image, image - values

    def goes_on(state: tuple[Array, Values, Values]) -> Array:
        done, _, residual = state
        return (done < limit) & (jnp.abs(residual).max() > tolerance)

    start = jnp.zeros_like(limit), values, jnp.full_like(values, jnp.inf)
    done, values, residual = jax.lax.while_loop(goes_on, sweep, start)
    figures = [
        done.astype(values.dtype),
        max_or_nan(jnp.abs(residual)),
        residual.min(),
        resolution(values),
    ]
    return values, residual, jnp.stack(figures)


@jit_large
def _bicgstab(
    system: System, image: Values, target: Values, limit: Array, tolerance: Array, *, tile: int
) -> tuple[Values, Array]:
    """Correct the v whose image is v + `target`, as `numerics.bicgstab` does; and count steps."""

    def apply(values: Values) -> Values:
        return values - system.linear(values, tile)

    def dot(left: Values, right: Values) -> Array:
        return (left * right).sum()

    # The usual shadow residual is the target itself, which often breaks down if that is sparse.
    row, column = (jnp.arange(size, dtype=target.dtype) for size in target.shape)
    shadow = target + 0.1 * jnp.abs(target).max() * jnp.cos(row)[:, None] * jnp.cos(column)

    def step(state: _Krylov) -> _Krylov:
        direction_image = apply(state.direction)
        alpha = state.rho / dot(shadow, direction_image)
        residual = state.residual - alpha * direction_image
        residual_image = apply(residual)
        omega = jnp.nan_to_num(dot(residual_image, residual) / dot(residual_image, residual_image))
        solution = state.solution + alpha * state.direction + omega * residual
        residual -= omega * residual_image
        rho = dot(shadow, residual)
        direction = rho / state.rho * alpha / omega * (state.direction - omega * direction_image)
        solution = jnp.where(jnp.isfinite(alpha), solution, state.solution)
        return _Krylov(solution, residual, residual + direction, rho, state.steps + 1)

    def goes_on(state: _Krylov) -> Array:
        return (state.steps < limit) & (jnp.abs(state.residual).max() > tolerance)

    start = _Krylov(image - target, target, target, dot(shadow, target), jnp.zeros_like(limit))
    end = jax.lax.while_loop(goes_on, step, start)
    return jnp.nan_to_num(end.solution, posinf=0, neginf=0), end.steps


@donating(0)
@jit_small
def _lowered(values: Values, shift: Array, worst: Array, nodes: Batch) -> Values:
    return jnp.maximum(values - shift, gather(worst, nodes.columns[0]))
