"""The compiled loop: a `while_loop` of steps, with the runs under `vmap`.

The data and the runs' state stay on the device. A dispatch takes steps until its share of the work
is spent, and the host then reads only where the runs stand.

The state has a fixed number of rows, its capacity, of which any may be in use. Each step gathers
the runs that are still going, `width` at a time, in a loop whose length is not fixed. So runs that
have stopped or been eliminated cost nothing, and a population of any size needs no new program.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from beliefjax.compute.devices import shard_rows
from beliefjax.compute.profile import profile
from beliefjax.compute.program_cache import Compiled, jit_large
from beliefjax.learn.objective.minibatches import Minibatches
from beliefjax.learn.objective.posterior import Posterior
from beliefjax.learn.optimisers.coordinates import Coordinates
from beliefjax.learn.optimisers.loop import memory, step
from beliefjax.learn.optimisers.loop.step import Controls, Method
from beliefjax.learn.optimisers.states import OptimiserState, Runs, Standing
from beliefjax.learn.points import Points

_MAX_STEPS_PER_DISPATCH = 512


class _Dispatch(NamedTuple):
    """The host's orders for one dispatch."""

    is_member: Bool[np.ndarray, " row"]
    is_first: bool
    """Whether the runs have not been evaluated yet."""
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
) -> tuple[Runs, Int[Array, ""], Bool[Array, ""]]:
    """The runs after one dispatch, the number of steps taken, and whether any run goes on."""

    def running(runs: Runs) -> Bool[Array, " row"]:
        values = jnp.where(orders.is_member, runs.standing.values, -jnp.inf)
        standing = runs.standing._replace(values=values)
        return orders.is_member & ~step.stopped(standing, controls, method)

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
            rows = queue[jnp.minimum(group * width + jnp.arange(width), count - 1)]
            some = jax.tree.map(lambda leaf: leaf[rows], runs)
            moved = _step(some, target, coordinates, controls.choice, method)
            return jax.tree.map(lambda leaf, new: leaf.at[rows].set(new), runs, moved)

        groups = -(-count // width)
        runs = jax.lax.fori_loop(0, groups, visit, carry.runs)
        return _Carry(runs, running(runs), carry.steps + 1, carry.visits + groups)

    is_running = jnp.where(orders.is_first, orders.is_member, running(runs))
    zero = jnp.zeros((), jnp.int32)
    last = jax.lax.while_loop(goes_on, step_all, _Carry(runs, is_running, zero, zero))
    return last.runs, last.steps, last.is_running.any()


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


def device_precision() -> AbstractContextManager:
    """A context in which JAX's floats are the widest that the device has."""
    return jax.enable_x64(profile().has_float64)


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
        with device_precision():
            padded = self._padded(parameters)
            runs = memory.initial_runs(padded, self._resident_coordinates, method=self.method)
        return OptimiserState(runs=runs, rows=np.arange(len(parameters)), evaluations=0)

    def resume(self, state: OptimiserState) -> OptimiserState:
        """The state in this loop's form. One that is so already stays where it is."""
        if isinstance(state.runs.trials, jax.Array) and len(state.runs.trials) == self.capacity:
            return state
        with device_precision():
            padded = jax.tree.map(self._padded, state.on_host())
            runs = jax.device_put(memory.restored(padded, self.coordinates, self.method))
        return state._replace(runs=runs, rows=np.arange(len(state.rows)))

    def run(
        self, state: OptimiserState, controls: Controls, evaluations: int
    ) -> Iterator[tuple[OptimiserState, Standing]]:
        """Each state, from the first that has been evaluated to that with so many evaluations."""
        if state.has_standing:
            yield state, jax.device_get(state.runs.standing)
        goes_on = True
        while goes_on and state.evaluations < evaluations:
            with device_precision():
                runs, *counts = self._take_steps(
                    state.runs,
                    self.posterior,
                    self._resident_coordinates,
                    controls._replace(tolerance=float(controls.tolerance)),
                    self._orders(state, evaluations),
                    method=self.method,
                    width=self.width,
                )
            standing, (steps, goes_on) = jax.device_get((runs.standing, counts))
            state = state.after(runs, evaluations=int(steps))
            yield state, standing

    def _orders(self, state: OptimiserState, evaluations: int) -> _Dispatch:
        numbers = range(state.evaluations, state.evaluations + _MAX_STEPS_PER_DISPATCH)
        return _Dispatch(
            is_member=np.isin(np.arange(self.capacity), state.rows),
            is_first=not state.has_standing,
            max_steps=int(min(evaluations - state.evaluations, len(numbers))),
            max_visits=self.visits_per_dispatch,
            minibatches=None if self.minibatches is None else self.minibatches.indices(numbers),
        )

    def _padded(self, leaf: np.ndarray) -> np.ndarray:
        return leaf.take(np.arange(self.capacity), axis=0, mode="clip")
