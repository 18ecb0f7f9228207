"""One step of any optax transformation, for a batch of runs.

A transformation minimises the loss −F / n, where n is the number of events in the log, so that one
learning rate suits logs of any size. Besides optax's usual `value`, `grad` and `value_fn`, it is
offered the extra arguments that `em` and `lbfgs` take.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, PyTree

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.learn.objective.posterior import Posterior
from beliefjax.learn.optimisers import convergence
from beliefjax.learn.optimisers.coordinates import Coordinates, LocalModel
from beliefjax.learn.optimisers.states import Runs, Standing, Vectors

_NEGLIGIBLE_GRADIENT = 1e-8

Running = Bool[NDArray, " run"]
"""Which runs take the next step."""


@dataclass(frozen=True, kw_only=True)
class Method:
    """A transformation, and how the loop must treat it. A loop is compiled for each."""

    transformation: optax.GradientTransformation
    is_own: bool
    """Whether it is made of `em` and `lbfgs`, which take vectors, and NumPy's batches too.

    Their runs report their best points, and stop one by one. A user's optimiser sees the family's
    pytree, and its runs report their latest points, and stop together.
    """
    searches_lines: bool = False
    """Whether it evaluates the loss itself."""
    is_stochastic: bool = False
    """Whether the values are those of minibatches, which show nothing about convergence."""


class Controls(NamedTuple):
    """What may change from rung to rung without compiling again."""

    tolerance: float
    window: int = convergence.WINDOW
    choice: int = 0
    """Which of the transformations in `one_of` takes the steps."""


def one_of(
    *transformations: optax.GradientTransformationExtraArgs,
) -> optax.GradientTransformationExtraArgs:
    """The transformation that the extra argument `choice` names, so that one program serves all."""

    def init(params: PyTree) -> tuple[optax.OptState, ...]:
        return tuple(transformation.init(params) for transformation in transformations)

    def update(
        gradients: PyTree, states: Any, params: PyTree = None, *, choice: int, **extra: Any
    ) -> tuple[PyTree, optax.OptState]:
        def branch(k: int) -> tuple[PyTree, optax.OptState]:
            updates, state = transformations[k].update(gradients, states[k], params, **extra)
            return updates, (*states[:k], state, *states[k + 1 :])

        if isinstance(choice, int):
            return branch(choice)
        return jax.lax.switch(choice, [partial(branch, k) for k in range(len(states))])

    return optax.GradientTransformationExtraArgs(init, update)


def recorded(runs: Runs, local: LocalModel, coordinates: Coordinates, method: Method) -> Standing:
    """The runs' standing, once their trials have been evaluated."""
    xp, before = array_namespace(runs.trials), runs.standing
    moves = runs.trials - before.parameters
    trapezoid = (moves * (before.gradients + local.gradients)).sum(axis=1) / 2
    gains = convergence.change_in_value(before.values, local.values, trapezoid)
    after = Standing(
        parameters=runs.trials,
        values=local.values,
        gradients=local.gradients,
        penalties=local.penalties,
        recent=convergence.record(before.recent, gains),
    )
    if method.is_own:
        unmoved = before._replace(recent=convergence.record(before.recent, xp.zeros_like(gains)))
        return _where(gains >= 0, after, unmoved)
    if method.searches_lines:
        return after
    # An optimiser may skip an update, as when it accumulates gradients. Such a step shows nothing
    # about convergence, unless the gradient left nowhere to go.
    has_slope = xp.abs(local.gradients).max(axis=1) > _NEGLIGIBLE_GRADIENT * coordinates.events
    was_skipped = (moves == 0).all(axis=1) & has_slope & xp.isfinite(before.values)
    return _where(was_skipped, after._replace(recent=before.recent), after)


def running(standing: Standing, controls: Controls, method: Method) -> Running:
    """It depends on nothing but the standing, so a tighter tolerance lets stopped runs go on."""
    xp = array_namespace(standing.values)
    verdict = convergence.check_convergence(standing, controls.tolerance, controls.window)
    goes_on = ~(verdict.converged | verdict.abandoned)
    if method.is_own:
        return goes_on
    if method.is_stochastic:
        return xp.ones_like(goes_on)
    return xp.full_like(goes_on, goes_on.any() | convergence.is_accelerating(standing))


def updated(
    trials: Vectors,
    memory: PyTree,
    local: LocalModel,
    coordinates: Coordinates,
    posterior: Posterior | None,
    choice: int,
    *,
    method: Method,
) -> tuple[Vectors, PyTree]:
    """The next trials and the transformation's state. Only a line search needs `posterior`."""
    is_batch = isinstance(trials, np.ndarray)
    split, join = pytree_view(coordinates, method)
    for_run = (lambda function: function) if is_batch else _for_one_run

    def update(trial: NDArray, memory: PyTree, local: LocalModel) -> tuple[NDArray, PyTree]:
        def correlate(point: PyTree, vector: PyTree) -> PyTree:
            return split(for_run(coordinates.correlate)(join(point), join(vector)))

        gradient = split(-local.gradients / coordinates.events)
        extra = {
            "value": -local.values / coordinates.events,
            "grad": gradient,
            "value_fn": lambda parameters: _loss(coordinates, posterior, join(parameters)),
        }
        # optax's line searches refuse any argument that they do not know.
        if not method.searches_lines:
            extra |= {
                "preconditioner": split(local.preconditioner * coordinates.events),
                "correlate": correlate,
                "m_step": lambda: split(for_run(coordinates.maximise)(trial, local.statistics)),
                "choice": choice,
            }
        transformation = optax.with_extra_args_support(method.transformation)
        updates, memory = transformation.update(gradient, memory, split(trial), **extra)
        return (trial + join(updates)).astype(trial.dtype), memory

    return (update if is_batch else jax.vmap(update))(trials, memory, local)


def pytree_view(coordinates: Coordinates, method: Method) -> tuple[Callable, Callable]:
    """The maps from a run's vector to what the transformation sees, and back."""
    if method.is_own or coordinates.family is None:
        return (lambda vector: vector), (lambda vector: vector)
    return coordinates.family.split, coordinates.family.join


def _loss(coordinates: Coordinates, posterior: Posterior | None, parameters: Array) -> Array:
    """For a line search. Its derivative is the local model's, whatever computed that."""
    assert posterior is not None
    local = coordinates.evaluate(posterior, jax.lax.stop_gradient(parameters)[None])
    zeros = parameters - jax.lax.stop_gradient(parameters)
    return -(local.values[0] + jnp.sum(zeros * local.gradients[0])) / coordinates.events


def _for_one_run(function: Callable[..., NDArray]) -> Callable[..., NDArray]:
    return lambda *arguments: function(*jax.tree.map(lambda leaf: leaf[None], arguments))[0]


def _where(condition: Bool[NDArray, " run"], chosen: Standing, other: Standing) -> Standing:
    xp = array_namespace(condition)
    return Standing(*(xp.where(condition, a.T, b.T).T for a, b in zip(chosen, other, strict=True)))
