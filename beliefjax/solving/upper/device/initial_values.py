"""The iterations of the initial bounds on a device, with the operators that the host uses.

With no horizon the device only proposes values. The host's `optimise_from_above` proves them in
float64, which takes one sweep if they have converged, and goes on by policy iteration if not.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.sparse import issparse

from beliefjax.compute.fixed_point import Map
from beliefjax.compute.profile import profile
from beliefjax.compute.program_cache import jit_small
from beliefjax.solving.budget import charged, reserve, uncharged, work
from beliefjax.solving.momdp.device_model import device_float, to_device
from beliefjax.solving.numerics import fixed_points
from beliefjax.solving.numerics.fixed_points import BellmanOperator
from beliefjax.solving.upper.device.matrices import device_matrix
from beliefjax.solving.upper.extrapolation import extrapolated, residual_floor

_SWEEPS_PER_LAUNCH = 64
"""The limits on time and memory are checked between launches."""
_MAX_LAUNCHES = 16


class _Iteration(NamedTuple):
    values: Float[Array, " size"]
    converged: Bool[Array, ""]
    sweeps: Int[Array, ""]


def optimal_values(
    operator: BellmanOperator, size: int, discount: float, horizon: int | None, error: float
) -> Float[np.ndarray, "step size"]:
    """As `fixed_points.optimal_values`, for an operator whose weights add up to exactly γ."""
    if horizon is not None and not profile().has_float64:
        # To prove backward induction is to repeat it.
        return fixed_points.optimal_values(operator, size, discount, horizon, error)
    on_device = jax.tree.map(lambda x: device_matrix(x) if issparse(x) else to_device(x), operator)
    values = to_device(np.zeros(size))
    if horizon is not None:
        reserve(24 * horizon * size)
        return np.asarray(_backward_induction(on_device, values, horizon=horizon))

    settings = to_device((discount, error * (1 - discount) / 2))
    for _ in range(_MAX_LAUNCHES):
        values, converged, _ = _launch(on_device, values, *settings)
        if converged:
            break
    guess = np.nan_to_num(np.asarray(values, float), posinf=0, neginf=0)
    # The rest of the device's work is no more precise than this.
    error = max(error, 4 * float(residual_floor(guess, device_float())) / (1 - discount))
    return fixed_points.optimise_from_above(operator, guess, discount, error)[None]


@charged(lambda result, *_: work(calls=5, entries=20.0 * result.values.size * int(result.sweeps)))
def _launch(operator: Map, *arguments: Array) -> _Iteration:
    # Tracing the operator is no work.
    with uncharged():
        return _value_iteration(operator, *arguments)


@jit_small
def _value_iteration(operator: Map, values: Array, discount: Array, tolerance: Array) -> _Iteration:
    def sweep(state: _Iteration) -> _Iteration:
        values, converged = extrapolated(state.values, operator(state.values), discount, tolerance)
        return _Iteration(values, converged, state.sweeps + 1)

    def unfinished(state: _Iteration) -> Array:
        return ~state.converged & (state.sweeps < _SWEEPS_PER_LAUNCH)

    return jax.lax.while_loop(unfinished, sweep, _Iteration(values, jnp.bool(False), jnp.int32(0)))


@jit_small
def _backward_induction(operator: Map, last: Array, *, horizon: int) -> Array:
    def step(later: Array, _: None) -> tuple[Array, Array]:
        with uncharged():
            values = operator(later)
        return values, values

    return jax.lax.scan(step, last, length=horizon, reverse=True)[1]
