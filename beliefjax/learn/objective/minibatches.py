"""The objective on minibatches of episodes, for stochastic gradient methods."""

from dataclasses import replace
from functools import cached_property, lru_cache

import jax
import numpy as np
from jaxtyping import Int

from beliefjax.compute.chunks import bucket
from beliefjax.compute.devices import scaled_budget
from beliefjax.compute.streams import Spool
from beliefjax.data.histories import padded_steps
from beliefjax.data.log import Log, select_episodes
from beliefjax.data.streamed import concatenate
from beliefjax.errors import InputError
from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.objective.jax_engine import Batch, TraceableLikelihood
from beliefjax.learn.objective.likelihood import Likelihood
from beliefjax.learn.objective.posterior import Objective, Posterior
from beliefjax.learn.training_data import Sample

_MAX_CACHED = 256
_MAX_RESIDENT_STEPS = 2**25
"""The limit on all minibatches together, with their padding."""


class Minibatches:
    """One random partition of the episodes, whose parts are visited in a new order in each epoch.

    All minibatches are padded to one shape, so that the JAX engine is compiled once. Those of a
    streamed log are drawn within each piece, and are kept in a temporary file.
    """

    def __init__(self, objective: Objective, size: int | None, rng: np.random.Generator) -> None:
        """`size` is the most episodes in a minibatch. None makes the whole log the only one."""
        self._objective = objective
        self._cached_minibatch = lru_cache(_MAX_CACHED)(self._minibatch)
        data = objective.data
        if size is None or size >= data.episodes:
            self.count = 1
        elif data.stream is None:
            self._episodes = _partition(data.log, size, rng)
            self._shape = (bucket(len(self._episodes[0])), padded_steps(data.log.lengths))
            self.count = len(self._episodes)
        elif data.shared:
            raise InputError(
                "batch_size cannot be used when several processes share a streamed log; "
                "leave it out, and they will compute the whole gradient together"
            )
        else:
            self._spooled_logs = Spool(
                concatenate([select_episodes(piece, episodes)])
                for piece in data.stream
                for episodes in _partition(piece, size, rng)
            )
            self._shape = (size, data.stream.longest)
            self.count = len(self._spooled_logs)

    def at_step(self, step: int) -> Objective:
        """The objective on this step's minibatch. A resumed fit gets the same one."""
        if self.count == 1:
            return self._objective
        return self._cached_minibatch(int(self.indices(np.array([step]))[0]))

    def indices(self, steps: Int[np.ndarray, " step"]) -> Int[np.ndarray, " step"]:
        """The minibatch of each of these steps."""
        epochs, positions = np.divmod(steps, self.count)
        distinct, places = np.unique(epochs, return_inverse=True)
        orders = [np.random.default_rng(epoch).permutation(self.count) for epoch in distinct]
        return np.array(orders, np.int32)[places, positions]

    @property
    def can_be_resident(self) -> bool:
        """Whether `on_device` can hold them."""
        whole = self._objective.likelihood
        if isinstance(whole.family, MeasuredFamily) or not whole.can_be_resident:
            return False
        return self.count * self._shape[0] * self._shape[1] <= scaled_budget(_MAX_RESIDENT_STEPS)

    @cached_property
    def on_device(self) -> Posterior:
        """The objective with all minibatches in one stack, from which a compiled loop picks."""
        batches = [self._minibatch(index).likelihood.host_batches() for index in range(self.count)]
        stack = TraceableLikelihood(self._objective.family, jax.tree.map(_stacked, *batches))
        return jax.device_put(replace(self._cached_minibatch(0).posterior, e_step=stack))

    def _minibatch(self, index: int) -> Objective:
        whole = self._objective.likelihood
        if whole.data.stream is None:
            episodes = self._episodes[index]
            log = select_episodes(whole.data.log, episodes)
        else:
            log = self._spooled_logs[index]
            episodes = np.arange(len(log))
        data = whole.data.subset(Sample(episodes=episodes, log=log))
        rows = np.arange(len(log))
        batch = Batch.of(log.take(rows, *self._shape), rows, data.covariates)
        likelihood = Likelihood(whole.family, data, whole.layout, batches=[batch])
        return replace(self._objective, likelihood=likelihood, likelihood_weight=float(self.count))


def _stacked(*leaves: np.ndarray) -> np.ndarray:
    """A table of distinct rows, which alone differs in length, is filled with repeats."""
    rows = np.arange(max(map(len, leaves)))
    return np.stack([leaf.take(rows, axis=0, mode="clip") for leaf in leaves])


def _partition(log: Log, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    return np.array_split(rng.permutation(len(log)), -(-len(log) // size))
