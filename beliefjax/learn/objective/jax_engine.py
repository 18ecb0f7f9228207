"""The log-likelihood by the package's own filter, and its gradient by automatic differentiation.

This engine serves any model and any device, and it does not underflow. It must be compiled for each
shape of its input.

The likelihood is that of the forward algorithm, and its gradient that of the backward algorithm.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from beliefjax.belief.filtering import log_likelihood
from beliefjax.compute.devices import jit_sharded, shard_count, shard_rows
from beliefjax.compute.program_cache import jit_large, jit_small, signature
from beliefjax.compute.streams import tree_add
from beliefjax.data.histories import Histories
from beliefjax.data.log import Log, batches
from beliefjax.learn.families import Family
from beliefjax.learn.families.parametric import ParametricFamily, probabilities_of
from beliefjax.learn.objective import routing
from beliefjax.learn.objective.by_row import RowBatch
from beliefjax.learn.objective.chunking import chunk_indices, join_chunks
from beliefjax.learn.points import Evaluation, Point, Points

_MANY_POINTS = 8
_add_on_device = jit_small(tree_add)


class Batch(NamedTuple):
    """Episodes that are padded to one shape."""

    histories: Histories
    is_episode: Bool[np.ndarray, " row"]
    """False for the rows that only pad the batch."""
    covariates: PyTree

    @staticmethod
    def of(
        histories: Histories, episodes: Int[np.ndarray, " episode"], covariates: PyTree
    ) -> "Batch":
        """The first rows of `histories` hold these episodes of the log that has the covariates."""
        rows = np.arange(len(histories.lengths))
        padded_episodes = episodes.take(rows, mode="clip")
        return Batch(
            histories=histories,
            is_episode=rows < len(episodes),
            covariates=jax.tree.map(lambda leaf: leaf[padded_episodes], covariates),
        )


def batches_of(log: Log, covariates: PyTree = None) -> Iterator[Batch]:
    """All episodes of a log, in batches of similar lengths."""
    for episodes, histories in batches(log, np.arange(len(log))):
        yield Batch.of(histories, episodes, covariates)


def prepared(family: Family, batch: Batch) -> Batch | RowBatch:
    """The batch in the form that this family's likelihood reads."""
    if isinstance(family, ParametricFamily) and family.row_covariates:
        return RowBatch.of(batch.histories, batch.is_episode)
    return batch


class JaxEngine:
    """For the host. It keeps its programs while it lives, since a log may have many shapes."""

    def __init__(self, family: Family, work: routing.Workload) -> None:
        self._family, self._work, self._kernel = family, work, _values_and_gradients.pinned()

    def __call__(self, points: Points, data: Iterable[Batch | RowBatch]) -> Evaluation:
        """The sum over the batches stays on the device, so that the host waits only at the end."""
        # Two widths serve for any number of points, so that few programs are compiled.
        many = _MANY_POINTS * shard_count() if len(points) >= max(shard_count(), 2) else 1
        chunks = chunk_indices(len(points), routing.points_at_once(self._work, many))
        totals = None
        for batch in data:
            terms = [self._kernel(points[rows], self._family, batch) for rows in chunks]
            totals = terms if totals is None else list(map(_add_on_device, totals, terms))
        if totals is None:
            return Evaluation(values=np.zeros(len(points)), gradients=np.zeros(points.shape))
        return Evaluation(*(total.astype(float) for total in join_chunks(totals, len(points))))

    def value(self, point: Point, data: Iterable[Batch | RowBatch]) -> float:
        """The log-likelihood alone, which is quicker to compile."""
        return sum(float(_value(self._family, batch, point)) for batch in data)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TraceableLikelihood:
    """For use inside a compiled function, of which it can be an argument."""

    family: Family
    batches: list[Batch | RowBatch]

    def __call__(self, points: Float[Array, "point entry"]) -> Evaluation:
        """Batches of one shape share their code, so that a long log makes no long program."""

        def add(total: PyTree, batch: Batch | RowBatch) -> tuple[PyTree, None]:
            return tree_add(total, _values_and_gradients.function(points, self.family, batch)), None

        total: PyTree = (jnp.zeros_like(points[:, 0]), jnp.zeros_like(points))
        for _, group in groupby(self.batches, signature):
            first, *others = group
            if others:
                stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), first, *others)
                total, _ = jax.lax.scan(add, total, stack)
            else:
                total, _ = add(total, first)
        return Evaluation(*total)

    def minibatch(self, index: Int[Array, ""]) -> "TraceableLikelihood":
        """For one whose batch is a stack of minibatches: the likelihood of one of them."""
        return replace(self, batches=jax.tree.map(lambda leaf: leaf[index], self.batches))


@jit_sharded
def _values_and_gradients(
    points: Float[Array, "point entry"], family: Family, batch: Batch | RowBatch
) -> tuple[Float[Array, " point"], Float[Array, "point entry"]]:
    """Devices share out the points if there are several, and otherwise the histories."""
    value_and_gradient = jax.value_and_grad(partial(batch_log_likelihood, family, batch))
    if len(points) == 1:
        value, gradient = value_and_gradient(points[0])
        return value[None], gradient[None]
    return jax.vmap(value_and_gradient)(points)


def batch_log_likelihood(
    family: Family, batch: Batch | RowBatch, point: Float[Array, " entry"]
) -> Float[Array, ""]:
    """The sum of the log-likelihoods of a batch's episodes."""
    if isinstance(batch, RowBatch):
        assert isinstance(family, ParametricFamily)
        by_episode = batch.log_likelihoods(family, point)
    else:
        by_episode = shard_rows(_log_likelihoods_by_row, batch, family, point)
    return jnp.where(batch.is_episode, by_episode, 0).sum()


_value = jit_large(batch_log_likelihood)


def _log_likelihoods_by_row(batch: Batch, family: Family, point: Array) -> Float[Array, " row"]:
    if batch.covariates is None:
        return _log_likelihoods(family, point, batch.histories, None)
    # With covariates each episode has its own model, and so is a batch of one.
    singletons = jax.tree.map(lambda leaf: leaf[:, None], batch.histories)
    return jax.vmap(partial(_log_likelihoods, family, point))(singletons, batch.covariates)[:, 0]


def _log_likelihoods(
    family: Family, point: Array, histories: Histories, covariates: PyTree
) -> Float[Array, " row"]:
    model, behaviour = family.build(point, covariates)
    model = jax.tree.map(_widened, model)
    is_valid = all_non_negative((probabilities_of(model), behaviour))
    total = log_likelihood(model, histories, behaviour=behaviour)
    agent = family.agent(point, covariates) if isinstance(family, ParametricFamily) else None
    if agent is not None:
        total += agent.log_likelihood(histories)
        is_valid &= all_non_negative(probabilities_of(agent.model))
    return jnp.where(is_valid, total, jnp.nan)


def _widened(leaf: Array) -> Array:
    """In the widest floats, unless it holds integers, as the parameters of a `Density` may."""
    return leaf.astype(float) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf


def all_non_negative(probabilities: PyTree) -> Bool[Array, ""]:
    """A user's function may give negative entries, with which the likelihood has no maximum."""
    return jnp.array([leaf.min() for leaf in jax.tree.leaves(probabilities)]).min() >= 0
