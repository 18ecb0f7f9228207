"""The compiled loop: a `while_loop` of steps, with the runs under `vmap`.

The data and the runs' state stay on the device. A dispatch takes steps until its share of the work
is spent, and the host then reads only where the runs stand.

The state has a fixed number of rows, its capacity, of which any may be in use. Each step gathers
the runs that are still going, `width` at a time, in a loop whose length is not fixed. So runs that
have stopped or been eliminated cost nothing, and a population of any size needs no new program.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from beliefjax.compute.arrays import gather
from beliefjax.compute.devices import shard_rows
from beliefjax.compute.precision import in_device_precision
from beliefjax.compute.profile import profile
from beliefjax.compute.program_cache import Compiled, jit_large
from beliefjax.learn.objective.minibatches import Minibatches
from beliefjax.learn.objective.posterior import Posterior
from beliefjax.learn.optimisers.coordinates import Coordinates
from beliefjax.learn.optimisers.loop import memory, step
from beliefjax.learn.optimisers.loop.step import Controls, Method, Running
from beliefjax.learn.optimisers.states import OptimiserState, Runs, Standing
from beliefjax.learn.points import Points

_MAX_STEPS_PER_DISPATCH = 512


class _Dispatch(NamedTuple):
    """The host's orders for one dispatch."""

    is_member: Bool[np.ndarray, " row"]
    is_running: Bool[np.ndarray, " row"]
    max_steps: int
    max_visits: int
    """No step begins once so many groups of `width` runs have been evaluated."""
    minibatches: Int[np.ndarray, " step"] | None


class _Carry(NamedTuple):
    runs: Runs
    is_running: Bool[Array, " row"]
    steps: Int[Array, ""]
    visits: Int[Array, ""]


@jit_large
def take_steps(
    runs: Runs,
    posterior: Posterior,
    coordinates: Coordinates,
    controls: Controls,
    orders: _Dispatch,
    *,
    method: Method,
    width: int,
) -> tuple[Runs, Int[Array, ""]]:
    """The runs after one dispatch, and the number of steps that it took."""

    def running(runs: Runs) -> Bool[Array, " row"]:
        values = jnp.where(orders.is_member, runs.standing.values, -jnp.inf)
        standing = runs.standing._replace(values=values)
        return orders.is_member & step.running(standing, controls, method)

    def goes_on(carry: _Carry) -> Bool[Array, ""]:
        has_time = (carry.steps < orders.max_steps) & (carry.visits < orders.max_visits)
        return has_time & carry.is_running.any()

    def step_all(carry: _Carry) -> _Carry:
        target = posterior
        if orders.minibatches is not None:
            target = posterior.on_minibatch(jnp.asarray(orders.minibatches)[carry.steps])
        count = carry.is_running.sum(dtype=jnp.int32)
        queue = jnp.argsort(~carry.is_running, stable=True)

        def visit(group: Array, runs: Runs) -> Runs:
            # The last group is filled with copies of its last run, which all give the same.
            rows = _take(queue, jnp.minimum(group * width + jnp.arange(width), count - 1))
            some = jax.tree.map(lambda leaf: _take(leaf, rows), runs)
            moved = _step(some, target, coordinates, controls.choice, method)
            return jax.tree.map(lambda leaf, new: _put(leaf, rows, new), runs, moved)

        groups = -(-count // width)
        runs = jax.lax.fori_loop(0, groups, visit, carry.runs)
        return _Carry(runs, running(runs), carry.steps + 1, carry.visits + groups)

    zero = jnp.zeros((), jnp.int32)
    first = _Carry(runs, jnp.asarray(orders.is_running), steps=zero, visits=zero)
    last = jax.lax.while_loop(goes_on, step_all, first)
    return last.runs, last.steps


def _take(leaf: Array, rows: Int[Array, " width"]) -> Array:
    """`leaf[rows]`. A slice compiles sooner than a gather."""
    if len(rows) == 1:
        return jax.lax.dynamic_slice_in_dim(leaf, rows[0], 1, allow_negative_indices=False)
    return gather(leaf, rows)


def _put(leaf: Array, rows: Int[Array, " width"], new: Array) -> Array:
    if len(rows) == 1:
        return jax.lax.dynamic_update_slice_in_dim(
            leaf, new, rows[0], 0, allow_negative_indices=False
        )
    return leaf.at[rows].set(new, mode="promise_in_bounds", wrap_negative_indices=False)


def _step(
    runs: Runs, posterior: Posterior, coordinates: Coordinates, choice: int, method: Method
) -> Runs:
    """Devices share out the runs if there are several, and otherwise the histories."""
    local = shard_rows(
        lambda trials, coordinates, posterior: coordinates.evaluate(posterior, trials),
        *(runs.trials, coordinates, posterior),
    )
    trials, state = step.updated(
        runs.trials, runs.memory, local, coordinates, posterior, choice, method=method
    )
    standing = step.recorded(runs, local, coordinates, method)
    return jax.tree.map(memory.cast_like, runs, Runs(trials, state, standing))


@contextmanager
def full_precision() -> Iterator[None]:
    """A context in which floats are the widest that the device has, and products keep them so."""
    is_rounded_otherwise = profile().is_accelerator
    with (
        in_device_precision(),
        jax.default_matmul_precision("highest") if is_rounded_otherwise else nullcontext(),
    ):
        yield


@dataclass(frozen=True, kw_only=True)
class CompiledLoop:
    """It works in the device's widest floats."""

    coordinates: Coordinates
    method: Method
    posterior: Posterior
    """With its arrays on the device."""
    minibatches: Minibatches | None
    capacity: int
    width: int
    """How many runs are evaluated at once."""
    visits_per_dispatch: int
    _take_steps: Compiled = field(default_factory=take_steps.pinned)

    @cached_property
    def _resident_coordinates(self) -> Coordinates:
        return jax.device_put(self.coordinates)

    def start(self, parameters: Points) -> OptimiserState:
        """The state before the first evaluation."""
        with full_precision():
            padded = self._padded(parameters)
            runs = memory.initial_runs(padded, self._resident_coordinates, method=self.method)
        return OptimiserState(runs=runs, rows=np.arange(len(parameters)), evaluations=0)

    def resume(self, state: OptimiserState) -> OptimiserState:
        """The state in this loop's form. One that is so already stays where it is."""
        if state.is_on_device and len(state.runs.trials) == self.capacity:
            return state
        with full_precision():
            padded = jax.tree.map(self._padded, state.on_host())
            runs = jax.device_put(memory.restored(padded, self.coordinates, self.method))
        return state._replace(runs=runs, rows=np.arange(len(state.rows)))

    def standing(self, state: OptimiserState) -> Standing:
        """That of the population's members, on the host."""
        return Standing(*(leaf[state.rows] for leaf in jax.device_get(state.runs.standing)))

    def advance(
        self, state: OptimiserState, is_running: Running, controls: Controls, evaluations: int
    ) -> OptimiserState:
        """The state after one dispatch, of at most so many evaluations."""
        rows = np.arange(self.capacity)
        numbers = state.evaluations + np.arange(_MAX_STEPS_PER_DISPATCH)
        orders = _Dispatch(
            is_member=np.isin(rows, state.rows),
            is_running=np.isin(rows, state.rows[is_running]),
            max_steps=int(min(evaluations, len(numbers))),
            max_visits=self.visits_per_dispatch,
            minibatches=None if self.minibatches is None else self.minibatches.indices(numbers),
        )
        controls = controls._replace(tolerance=float(controls.tolerance))
        with full_precision():
            runs, steps = self._take_steps(
                *(state.runs, self.posterior, self._resident_coordinates, controls, orders),
                method=self.method,
                width=self.width,
            )
        return state.after(runs, evaluations=int(steps))

    def _padded(self, leaf: np.ndarray) -> np.ndarray:
        return leaf.take(np.arange(self.capacity), axis=0, mode="clip")
