"""A model's fingerprint, which tells whether a saved bound was proven for the model at hand."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from beliefjax.compute.arrays import NDArray, is_concrete
from beliefjax.compute.profile import profile
from beliefjax.model.by_step import with_step_in_action
from beliefjax.model.kernels import FactoredKernel, SymbolKernel
from beliefjax.model.measurements.channels import Channels
from beliefjax.model.measurements.covariates import STEP, lag
from beliefjax.model.measurements.density import Density
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.measurements.transitions import Varying
from beliefjax.model.pomdp import POMDP

UNKNOWN = np.zeros(0)
"""The fingerprint that agrees with none."""
_TOLERANCE = 1e-12
_PROBE_SCALES = (1, 10, 100, 1e3, 1e5)
"""A density may be zero everywhere near the origin."""


def _probe(size: int, salt: int) -> np.ndarray:
    """A fixed pseudo-random vector. Saved policies hold projections on it, so it cannot change."""
    return (np.arange(1, size + 1, dtype=np.int64) * (48271 + salt) % 65537) ** 2 % 65537 / 65537


def fingerprint(model: POMDP) -> np.ndarray:
    """A few numbers that change with the model, and hardly with the way that it is stored."""
    if not is_concrete(model):
        return UNKNOWN
    states = len(model.start)
    # A reward that depends on the step has a row for each step and action.
    reward = np.asarray(model.reward, float).reshape(-1, states)
    actions = len(reward)
    sizes = np.abs(reward)
    typical = sizes[sizes > 1e-9].min(initial=1)
    projections = [
        float(model.discount),
        _probe(actions, 0) @ reward @ _probe(states, 1),
        # One huge penalty would hide every other reward in that sum.
        _probe(actions, 8) @ np.arcsinh(reward / typical) @ _probe(states, 9),
        _probe(states, 2) @ np.asarray(model.start, float),
    ]
    kernel = with_step_in_action(model).kernel
    if isinstance(kernel, MeasuredKernel):
        return np.array(projections + _measured_projections(kernel, model.initial_emission))
    assert not isinstance(model.initial_emission, Channels)
    projections += list(_kernel_projections(kernel) @ _probe(states, 5))
    for first in [] if model.initial_emission is None else model.initial_emission.on_host():
        projections.append(_probe(states, 6) @ (first @ _probe(first.shape[1], 7)))
    return np.array(projections)


def _table_projections(tables: PyTree) -> list[float]:
    """One for each table, compressed so that a huge entry hides no other."""
    entries = [np.asarray(table, float).ravel() for table in jax.tree.leaves(tables)]
    return [(1 + _probe(len(table), 10)) @ np.arcsinh(table) for table in entries]


def _measured_projections(kernel: MeasuredKernel, initial_emission: object) -> list[float]:
    actions, states, _ = kernel.sizes
    if isinstance(kernel.transition, Varying):
        projections = _table_projections(kernel.transition)
    else:
        moved = kernel.transition.times_on_host(np.tile(_probe(states, 4), (actions, 1)))
        projections = list(moved @ _probe(states, 5))
    # Covariates count by their place, since a channel's name is only a label.
    places = [*kernel.emission.names, *map(lag, kernel.emission.names), STEP, *kernel.covariates]
    projections += [places.index(name) for name in kernel.covariates]
    for emission in (kernel.emission, initial_emission):
        for part in emission.parts if isinstance(emission, Channels) else ():
            form = [part.FAMILY, *part.tables(), *map(places.index, part.covariates)]
            projections += [zlib.crc32(str(form).encode()), *_table_projections(part)]
            if isinstance(part, Density):
                projections += _table_projections([probed_density(part, s) for s in _PROBE_SCALES])
    return projections


def probed_density(density: Density, scale: float = 1) -> np.ndarray:
    """The user's code is known only by its results, here at a few points for each action."""
    action = np.repeat(np.arange(len(density.actions)), 8)
    points = scale * (4 * _probe(len(action) * density.width, 11).reshape(len(action), -1) - 1)
    points[::2] = points[::2].round()
    x = {name: _probe(len(action), 12 + c) for c, name in enumerate(density.covariates)}
    with jax.ensure_compile_time_eval():
        found = density.log_density(*jax.tree.map(jnp.asarray, (action, points, x)))
    return np.nan_to_num(np.asarray(found, float), posinf=0, neginf=0)


def _kernel_projections(kernel: SymbolKernel) -> Float[np.ndarray, "action state"]:
    """moves @ ((probe @ outcomes) * probe), for the matrices of each `HostAction`."""
    (actions, states, _), by_outcome = kernel.sizes, _probe(kernel.outcomes, 3)
    if isinstance(kernel, FactoredKernel):
        seen = kernel.emission.times_on_host(
            np.broadcast_to(by_outcome, (actions, len(by_outcome)))
        )
        return kernel.transition.times_on_host(seen * _probe(states, 4))
    seen = by_outcome[:, None] * _probe(kernel.outcomes * states, 4).reshape(-1, states)
    table = np.asarray(kernel.probabilities).reshape(actions, states, states, -1)
    return np.einsum("asnz,zn->as", table, seen)


def same_model(one: NDArray, other: NDArray, tolerance: float = _TOLERANCE) -> bool:
    """Whether two fingerprints agree."""
    return 0 < len(one) == len(other) and np.allclose(one, other, rtol=tolerance, atol=tolerance)


def is_fingerprint_of(model: POMDP, saved: NDArray) -> bool:
    """Whether a saved policy was solved for this model.

    Beside a device with no float64, `solve` takes a model's own digits, and other tasks round them.
    """
    is_rounded = model.dtype == np.float32 and not profile().has_float64
    return same_model(saved, fingerprint(model), 1e-6 if is_rounded else _TOLERANCE)
