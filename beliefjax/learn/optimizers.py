"""Climbing by an optax optimiser, on the whole log or on minibatches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
import optax

from beliefjax.errors import InputError
from beliefjax.learn.ascent import WINDOW, Climbed, settled
from beliefjax.learn.compiled import Family, batch_likelihood
from beliefjax.learn.objective import Objective
from beliefjax.learn.tables import Tables

_RATE = 0.03
_MOST_KEPT = 256


def default_optimizer(steps: int) -> Any:
    """For minibatches, whose noise must die away."""
    return optax.adam(optax.cosine_decay_schedule(_RATE, max(steps, 1)))


@partial(jax.jit, static_argnums=0)
def _update(optimizer: Any, family: Family, batches: Any, shares: Any, *rows: Any) -> Any:
    """The optimiser sees the user's own pytree, and a loss. Only a line search calls `loss`."""

    def loss(parameters: Any) -> Any:
        if batches is None:
            raise InputError(
                "an optimiser with a line search needs minibatches, or a log in memory"
            )
        point = family.joined(parameters)
        likelihood = sum(batch_likelihood(family, batch, point) for batch in batches)
        return -shares[0] * likelihood - shares[1] * family.penalty(point)

    def update(point: Any, state: Any, value: Any, gradient: Any) -> Any:
        parameters, slope = family.split(point), family.split(-gradient)
        updates, state = optax.with_extra_args_support(optimizer).update(
            slope, state, parameters, value=-value, grad=slope, value_fn=loss
        )
        return family.joined(optax.apply_updates(parameters, updates)), state

    return jax.vmap(update)(*rows)


class Optimised:
    """A `Climb`. The loss is the mean over the log's steps; tables are the softmax of logits."""

    def __init__(
        self,
        objective: Objective,
        optimizer: Any,
        size: int | None,
        tolerance: float,
        rng: np.random.Generator,
    ) -> None:
        """`size` is the number of episodes in a minibatch."""
        self._tables = (
            objective.family if isinstance(objective.family, Tables) and objective.direct else None
        )
        if self._tables is not None:
            objective = replace(objective, family=replace(self._tables, logits=True))
        self._objective, self._optimizer, self._tolerance = objective, optimizer, tolerance
        self._count, minibatch = objective.minibatches(size, rng)
        self._shares = np.array([self._count, 1]) / objective.events
        self._minibatch = lru_cache(_MOST_KEPT)(minibatch)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        if self._tables is None:
            return logits
        return self._tables.normalised(np.exp(np.nan_to_num(logits).clip(-600, 600)))

    def _part(self, step: int) -> Objective:
        epoch, place = divmod(step, self._count)
        return self._minibatch(np.random.default_rng(epoch).permutation(self._count)[place])

    def __call__(self, points: np.ndarray, memory: tuple) -> Iterator[Climbed]:
        objective, family = self._objective, self._objective.family
        points = points if self._tables is None else np.log(points.clip(1e-30))
        state = jax.vmap(lambda point: self._optimizer.init(family.split(point)))(points)
        past, taken = np.zeros((len(points), 0)), np.zeros(len(points), int)
        if memory:
            points, past, taken, *leaves = memory
            if list(map(np.shape, leaves)) != list(map(np.shape, jax.tree.leaves(state))):
                raise InputError("the checkpoint is of a fit by another optimiser")
            state = jax.tree.unflatten(jax.tree.structure(state), leaves)
        while True:
            part, memory = self._part(int(taken[0])), (points, past, taken, *jax.tree.leaves(state))
            values, gradients = part(points, self._shares)
            past = np.column_stack([past[:, -WINDOW:], values * objective.events])
            converged, hopeless = settled(past, self._tolerance)
            yield Climbed(self._probabilities(points), past[:, -1], converged, memory)
            if self._count == 1 and (converged | hopeless).all():
                return
            moved, state = _update(
                self._optimizer,
                family,
                part.batches if part.source.stream is None else None,
                self._shares,
                points,
                state,
                values,
                gradients,
            )
            points, taken = np.asarray(moved), taken + 1
