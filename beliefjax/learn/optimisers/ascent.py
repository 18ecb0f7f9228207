"""A fit's optimisers: optax transformations, each in suitable coordinates and on a suitable loop.

EM, L-BFGS, a user's optimiser and any `optax.chain` of them all take the same steps (`loop.step`).
Whether those are compiled or run on the host is the choice of `objective.routing`.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from beliefjax.compute.chunks import bucket, next_power_of_two
from beliefjax.compute.devices import scaled_budget
from beliefjax.compute.profile import on_host
from beliefjax.errors import InputError
from beliefjax.learn.families import Family
from beliefjax.learn.objective import routing
from beliefjax.learn.objective.minibatches import Minibatches
from beliefjax.learn.objective.posterior import Objective, Posterior
from beliefjax.learn.optimisers.convergence import WINDOW, check_convergence
from beliefjax.learn.optimisers.coordinates import Coordinates, SquareRoots, coordinates_for
from beliefjax.learn.optimisers.em import em
from beliefjax.learn.optimisers.lbfgs import MAX_HISTORY, lbfgs
from beliefjax.learn.optimisers.loop import step
from beliefjax.learn.optimisers.loop.compiled import CompiledLoop, full_precision
from beliefjax.learn.optimisers.loop.host import HostLoop
from beliefjax.learn.optimisers.loop.step import Controls, Method
from beliefjax.learn.optimisers.states import Optimiser, OptimiserState, Progress
from beliefjax.learn.points import Differentiable, Points

_LBFGS, _EM = range(2)
_MIN_HISTORY = 4
_MAX_HISTORY_ENTRIES = 2**25
_MIN_CAPACITY = 8
_LEARNING_RATE = 0.03

Loop = HostLoop | CompiledLoop


@dataclass(frozen=True)
class Ascent:
    """An `Optimiser`."""

    loop_for: Callable[[int, int], Loop]
    """The loop for so many runs, whose points have so many entries."""
    controls: Controls

    def __call__(
        self, points: Points, state: OptimiserState | None, max_steps: int
    ) -> Iterator[Progress]:
        """Start from the points, or resume from the state if there is one."""
        loop = self.loop_for(*points.shape)
        if state is None:
            state = loop.start(loop.coordinates.of_points(points))
        else:
            state = loop.resume(state)
        first = state.evaluations
        if not state.has_standing:
            first += 1
            state = loop.advance(state, np.ones(len(points), bool), self.controls, 1 + max_steps)
        while True:
            standing, steps = loop.standing(state), state.evaluations - first
            with np.errstate(all="ignore"):
                is_running = step.running(standing, self.controls, loop.method)
                verdict = check_convergence(standing, self.controls.tolerance, self.controls.window)
                values = np.asarray(standing.values, float) - np.asarray(standing.penalties)
                progress = Progress(
                    points=np.asarray(
                        loop.coordinates.to_points(standing.parameters.astype(float))
                    ),
                    values=values,
                    converged=np.asarray(verdict.converged),
                    state=state,
                    steps=steps,
                )
            yield progress
            if steps >= max_steps or not is_running.any():
                return
            state = loop.advance(state, is_running, self.controls, max_steps - steps)


class Optimisers:
    """The optimisers of one objective. They share their compiled loop, and their data."""

    def __init__(
        self,
        objective: Objective,
        runs: int,
        *,
        steps: int | None = None,
        compiled: bool | None = None,
    ) -> None:
        """`runs` is about the largest population, and `steps` the user's limit, if there is one.

        `compiled` overrules the choice of a loop, as far as the objective allows.
        """
        self._objective, self._runs, self._steps, self._compiled = objective, runs, steps, compiled
        self._own_loops: dict[tuple[int, int], Loop] = {}

    def em(self) -> Optimiser:
        """EM, of which a fit takes a few steps before L-BFGS."""
        return Ascent(self._own_loop, Controls(tolerance=0, choice=_EM))

    def lbfgs(self, tolerance: float, window: int = WINDOW) -> Optimiser:
        """L-BFGS. A run ends once `window` steps together gain no more than the tolerance."""
        return Ascent(self._own_loop, Controls(tolerance=tolerance, window=window, choice=_LBFGS))

    def users(
        self,
        optimizer: optax.GradientTransformation,
        *,
        tolerance: float,
        batch_size: int | None,
        rng: np.random.Generator,
    ) -> Optimiser:
        """A user's optimiser. On minibatches its values are noisy, and it never stops by itself."""
        minibatches = Minibatches(self._objective, batch_size, rng)
        loop_for = cache(partial(self._users_loop, optimizer, minibatches))
        return Ascent(loop_for, Controls(tolerance=tolerance))

    @property
    def is_compiled(self) -> bool:
        """Whether EM and L-BFGS take the compiled loop."""
        evaluations = routing.expected_evaluations(self._runs, self._steps)
        return self._takes_compiled_loop(self._objective, evaluations)

    def _takes_compiled_loop(self, objective: Objective, evaluations: float) -> bool:
        wanted = self._compiled
        if wanted is None:
            wanted = objective.likelihood.prefers_compiled_loop(evaluations)
        return wanted and self._objective.likelihood.can_be_resident

    def _own_loop(self, runs: int, entries: int) -> Loop:
        objective, is_compiled = self._objective, self.is_compiled
        rows = self._capacity(runs, entries) if is_compiled else runs
        history = int(np.clip(_history_entries() // (rows * entries), _MIN_HISTORY, MAX_HISTORY))
        coordinates = coordinates_for(objective, own_optimiser=True)
        method = _own_method(
            coordinates.max_step,
            history,
            rescales=isinstance(coordinates, SquareRoots),
            with_em=coordinates.has_m_step,
        )
        if not is_compiled:
            posterior = objective.posterior
            return HostLoop(
                coordinates=coordinates,
                method=method,
                posterior_at=lambda _: posterior,
                precision=self._precision_for(objective),
            )
        if (rows, entries) not in self._own_loops:
            self._own_loops[rows, entries] = self._compiled_loop(coordinates, method, rows, None)
        return self._own_loops[rows, entries]

    def _users_loop(
        self,
        optimizer: optax.GradientTransformation,
        minibatches: Minibatches,
        runs: int,
        entries: int,
    ) -> Loop:
        coordinates = coordinates_for(self._objective, own_optimiser=False)
        with full_precision():
            searches_lines = _searches_lines(optimizer, self._objective.family, entries)
        is_stochastic = minibatches.count > 1
        method = Method(
            transformation=optimizer,
            is_own=False,
            searches_lines=searches_lines,
            is_stochastic=is_stochastic,
        )
        typical = minibatches.at_step(0)
        evaluations = routing.expected_evaluations(self._runs, self._steps, first_order=True)
        # A line search is compiled with the likelihood in it, whichever loop calls it.
        is_compiled = self._takes_compiled_loop(typical, np.inf if searches_lines else evaluations)
        if is_compiled and (not is_stochastic or minibatches.can_be_resident):
            capacity = self._capacity(runs, entries)
            return self._compiled_loop(
                coordinates, method, capacity, minibatches if is_stochastic else None
            )
        if searches_lines and typical.data.stream is not None:
            raise InputError(
                "an optimiser with a line search cannot read a streamed log whole; "
                "give a batch_size, or read the log into memory with read_log"
            )
        return HostLoop(
            coordinates=coordinates,
            method=method,
            posterior_at=lambda number: minibatches.at_step(number).posterior,
            precision=self._precision_for(typical),
            traceable_at=(lambda number: minibatches.at_step(number).traceable)
            if searches_lines
            else None,
        )

    def _precision_for(self, objective: Objective) -> Callable[[], AbstractContextManager]:
        """A device with no float64 still reads a streamed log, unless the host is asked for."""
        is_for_device = objective.data.stream is not None and self._compiled is not False
        return full_precision if is_for_device else on_host

    def _compiled_loop(
        self,
        coordinates: Coordinates,
        method: Method,
        capacity: int,
        minibatches: Minibatches | None,
    ) -> CompiledLoop:
        evaluated = self._objective if minibatches is None else minibatches.at_step(0)
        with full_precision():
            posterior = (minibatches or self._objective).on_device
        width = routing.points_at_once(evaluated.likelihood.workload, self._runs)
        return CompiledLoop(
            coordinates=coordinates,
            method=method,
            posterior=posterior,
            minibatches=minibatches,
            capacity=capacity,
            width=width,
            visits_per_dispatch=routing.calls_per_dispatch(evaluated.likelihood.workload, width),
        )

    def _capacity(self, runs: int, entries: int) -> int:
        """One for the whole fit, unless the idle rows' memory would shorten L-BFGS's history."""
        shared = bucket(max(self._runs + self._runs // 4, _MIN_CAPACITY))
        if runs <= shared and shared * entries * MAX_HISTORY <= _history_entries():
            return shared
        return next_power_of_two(runs)


def lbfgs_on_host(function: Differentiable, *, tolerance: float, max_step: float) -> Optimiser:
    """L-BFGS for any function of NumPy's points, with no preconditioner."""
    loop = HostLoop(
        coordinates=Coordinates(family=None, events=1.0),
        method=_own_method(max_step, MAX_HISTORY, rescales=False, with_em=False),
        posterior_at=lambda _: cast(Posterior, function),  # These coordinates only call it.
    )
    return Ascent(lambda *_: loop, Controls(tolerance=tolerance, choice=_LBFGS))


# A loop is compiled for each transformation, so fits of equal length share one.
@lru_cache(16)
def default_optimizer(steps: int) -> optax.GradientTransformation:
    """Adam, with a rate that decays to zero so that the noise of the minibatches dies away."""
    return optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, max(steps, 1)))


@cache
def _own_method(max_step: float, history_size: int, *, rescales: bool, with_em: bool) -> Method:
    """L-BFGS, and EM too for a family that has an M-step."""
    choices = [lbfgs(max_step, history_size, rescales=rescales)]
    if with_em:
        choices.append(em())
    return Method(transformation=step.one_of(*choices), is_own=True)


def _history_entries() -> int:
    return scaled_budget(_MAX_HISTORY_ENTRIES)


class _LossNeeded(Exception):
    """The optimiser evaluates the loss itself."""


def _searches_lines(optimizer: optax.GradientTransformation, family: Family, entries: int) -> bool:
    """Whether an update calls `value_fn`. It is traced, and nothing is compiled."""

    def loss(parameters: PyTree, m_step: None = None) -> Array:
        raise _LossNeeded

    def update(point: Array) -> PyTree:
        tree = family.split(point)
        extra = {"value": point[0], "grad": tree, "value_fn": loss, "m_step": lambda: tree}
        with_extras = optax.with_extra_args_support(optimizer)
        return with_extras.update(tree, optimizer.init(tree), tree, **extra)

    try:
        jax.eval_shape(update, jax.ShapeDtypeStruct((entries,), jnp.result_type(float)))
    except _LossNeeded:
        return True
    return False
