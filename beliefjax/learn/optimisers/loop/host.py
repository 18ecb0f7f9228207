"""The loop on the host: each step evaluates the objective, by whatever engine, and waits for it.

With the NumPy engine, and EM or L-BFGS, it compiles nothing. It also serves where an evaluation
cannot be part of a program, because it reads a streamed log or involves other processes.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jaxtyping import Int

from beliefjax.compute.profile import on_host
from beliefjax.compute.program_cache import jit_large
from beliefjax.learn.objective.posterior import Posterior
from beliefjax.learn.optimisers.convergence import initial_standing
from beliefjax.learn.optimisers.coordinates import Coordinates
from beliefjax.learn.optimisers.loop import memory, step
from beliefjax.learn.optimisers.loop.step import Controls, Method, Running
from beliefjax.learn.optimisers.states import OptimiserState, Runs, Standing
from beliefjax.learn.points import Points

_compiled_update = jit_large(step.updated)
_widened = partial(np.asarray, dtype=float)


@dataclass(frozen=True, kw_only=True)
class HostLoop:
    """Its own arithmetic is in float64, whatever the device."""

    coordinates: Coordinates
    method: Method
    posterior_at: Callable[[int], Posterior]
    """The objective for each evaluation, by its number."""
    traceable_at: Callable[[int], Posterior] | None = None
    """The same for a line search, which is compiled."""
    precision: Callable[[], AbstractContextManager] = on_host
    """The context in which the objective is evaluated."""

    def start(self, parameters: Points) -> OptimiserState:
        """The state before the first evaluation."""
        if self.method.is_own:
            initial = self.method.transformation.init(parameters)
        else:
            with on_host():
                initial = memory.initial_runs(parameters, self.coordinates, method=self.method)
            initial = initial.memory
        runs = Runs(trials=parameters, memory=initial, standing=initial_standing(parameters))
        return OptimiserState(runs=runs, rows=np.arange(len(parameters)), evaluations=0)

    def resume(self, state: OptimiserState) -> OptimiserState:
        """The state in this loop's form, wherever it comes from."""
        runs = state.on_host()
        trials, standing = jax.tree.map(_widened, (runs.trials, runs.standing))
        runs = runs._replace(trials=trials, standing=standing)
        leaves = jax.tree.leaves(runs.memory)
        if self.method.is_own and len(leaves) == self._form.num_leaves:
            runs = runs._replace(memory=jax.tree.unflatten(self._form, map(_widened, leaves)))
        else:
            with on_host():
                runs = memory.restored(runs, self.coordinates, self.method)
        return state._replace(runs=runs, rows=np.arange(len(state.rows)))

    def standing(self, state: OptimiserState) -> Standing:
        """That of the population's members."""
        return state.runs.standing

    def advance(
        self, state: OptimiserState, is_running: Running, controls: Controls, evaluations: int
    ) -> OptimiserState:
        """The state one evaluation later, however many more are allowed."""
        with np.errstate(all="ignore"):
            runs = self._step_some(
                state.runs, np.flatnonzero(is_running), state.evaluations, controls
            )
        return state.after(runs, evaluations=1)

    @property
    def _form(self) -> jax.tree_util.PyTreeDef:
        return jax.tree.structure(self.method.transformation.init(np.zeros((1, 1))))

    def _step_some(
        self, runs: Runs, rows: Int[np.ndarray, " running"], number: int, controls: Controls
    ) -> Runs:
        if len(rows) == len(runs.trials):
            return self._step(runs, number, controls)

        def put(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            merged = np.array(memory.with_newest(old, (len(old), *new.shape[1:])))
            merged[rows] = new
            return merged

        moved = self._step(jax.tree.map(lambda leaf: leaf[rows], runs), number, controls)
        return jax.tree.map(put, runs, moved)

    def _step(self, runs: Runs, number: int, controls: Controls) -> Runs:
        coordinates, method = self.coordinates, self.method
        with self.precision():
            local = coordinates.evaluate(self.posterior_at(number), runs.trials)
        with on_host():
            update = step.updated if method.is_own else _compiled_update
            traceable = self.traceable_at(number) if self.traceable_at else None
            trials, state = update(
                runs.trials,
                runs.memory,
                local,
                coordinates,
                traceable,
                controls.choice,
                method=method,
            )
        standing = step.recorded(runs, local, coordinates, method)
        return Runs(trials=np.asarray(trials), memory=state, standing=standing)
