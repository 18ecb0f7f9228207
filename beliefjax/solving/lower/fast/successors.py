"""The inner step of a backup: for each edge, c(b, a, z) and the best node at B(b, a, z).

There are two routes. Usually the host forms the posteriors, and `AlphaVectorSet` searches them. For
a wide dense model with one visible state, a fused kernel does both. Only the predicted beliefs are
then sent to the device, and those are fewer by a factor of the number of outcomes. That kernel's
values, like its choices, are only as precise as the `AlphaVectorSet` was asked to be.

It is part of the point-based backup (Pineau et al., 2003); see `solving.backup`.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, UInt64

from beliefjax.compute.devices import scaled_chunk, shard_count
from beliefjax.compute.ragged import groups
from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.budget import active_budget, charged, work
from beliefjax.solving.lower.alpha_vectors import AlphaVectorSet, BestNodes
from beliefjax.solving.momdp.block_model import BlockModel, Edges, belief_keys
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.numerics import kernels
from beliefjax.solving.numerics.grouped_product import grouped_product

_MIN_FUSED_WIDTH = 128
_MIN_FUSED_EDGES = 4096
_FUSED_CHUNKS_IN_FLIGHT = 8


class SuccessorValues(NamedTuple):
    """A row for each edge. An impossible edge has `NO_NODE` and zeros."""

    probability: Float[np.ndarray, " edge"]
    node: Int[np.ndarray, " edge"]
    value: Float[np.ndarray, " edge"]
    key: UInt64[np.ndarray, " edge"]
    """The posterior's `BlockModel.keys`, if they were asked for."""


class _Chunk(NamedTuple):
    """Some possible edges, whose search a device may still be running."""

    rows: Int[np.ndarray, " edge"]
    probability: Float[np.ndarray, " edge"]
    key: UInt64[np.ndarray, " edge"] | int
    finish: Callable[[], BestNodes]


def successor_values(
    model: BlockModel,
    vectors: AlphaVectorSet,
    points: BeliefPoints,
    edges: Edges,
    *,
    with_keys: bool,
) -> SuccessorValues:
    """The host prepares the next chunks while the device searches one."""
    result = SuccessorValues(
        probability=np.zeros(edges.size),
        node=np.full(edges.size, NO_NODE),
        value=np.zeros(edges.size),
        key=np.zeros(edges.size, np.uint64),
    )
    if _fusing_pays(model, vectors, edges):
        chunks, in_flight = _fused_chunks(model, vectors, points, edges), _FUSED_CHUNKS_IN_FLIGHT
    else:
        chunks, in_flight = _host_chunks(model, vectors, points, edges, with_keys), 1
    started = deque(islice(chunks, in_flight))
    while started:
        started.extend(islice(chunks, 1))
        chunk = started.popleft()
        result.probability[chunk.rows], result.key[chunk.rows] = chunk.probability, chunk.key
        result.node[chunk.rows], result.value[chunk.rows] = chunk.finish()
    return result


def _is_one_wide_block(model: BlockModel) -> bool:
    return model.visible_states == 1 and model.width >= _MIN_FUSED_WIDTH


def _fusing_pays(model: BlockModel, vectors: AlphaVectorSet, edges: Edges) -> bool:
    suitable = _is_one_wide_block(model) and isinstance(model.factors.forward, np.ndarray)
    if not (suitable and edges.size > _MIN_FUSED_EDGES and len(vectors) > kernels.FEW_VECTORS):
        return False
    host_seconds = work(products=edges.size * len(vectors) * model.width)
    return active_budget().worth_compiling(("successors", vectors.kernel_signature), host_seconds)


def _host_chunks(
    model: BlockModel, vectors: AlphaVectorSet, points: BeliefPoints, edges: Edges, with_keys: bool
) -> Iterator[_Chunk]:
    order = np.arange(edges.size)
    if _is_one_wide_block(model):
        # Each chunk then reads one large matrix, and not all of them for a few points each.
        order = np.argsort(model.branches.matrix[edges.branch], kind="stable")
    for chunk in model.successors(points, edges.take(order)):
        finish = vectors.start_search(chunk.points)
        key = model.keys(chunk.points) if with_keys else 0
        yield _Chunk(rows=order[chunk.rows], probability=chunk.probability, key=key, finish=finish)


def _fused_chunks(
    model: BlockModel, vectors: AlphaVectorSet, points: BeliefPoints, edges: Edges
) -> Iterator[_Chunk]:
    # Wide beliefs go in smaller chunks, which stay in the cache.
    size = (2048 if model.width <= 256 else 1024) * min(scaled_chunk(shard_count()), 8)
    search = _FusedSearch(model, vectors, size)
    # Edges with the same parent and transition matrix share one prediction.
    pair_keys = model.branches.matrix[edges.branch] * points.size + edges.parent
    pair_keys, pair = np.unique(pair_keys, return_inverse=True)
    edge_batch, edge_prediction = np.divmod(pair, size)

    for batch, members in groups(edge_batch):
        matrix, parent = np.divmod(pair_keys[batch * size : (batch + 1) * size], points.size)
        predicted = grouped_product(points.belief[parent], matrix, model.factors.forward)
        rows = np.arange(edges.size)[members]
        branch = edges.branch[rows]
        sums = _joint_sums(model, predicted, edge_prediction[rows], branch, search.centre)
        possible = sums[:, 0] >= np.finfo(float).tiny
        rows, probability = rows[possible], sums[possible, 0]
        means = sums[possible, 1:] / probability[:, None]
        at_centre, keys = means[:, 0], belief_keys(np.zeros_like(rows), means[:, 1:])
        emission_row = model.branches.emission_row[edges.branch[rows]]

        uploaded = jax.device_put(kernels.padded(predicted, size))
        for first in range(0, len(rows), size):
            part = slice(first, first + size)
            finish = search.start(
                uploaded,
                edge_prediction[rows[part]],
                emission_row[part],
                probability[part],
                at_centre[part],
            )
            yield _Chunk(
                rows=rows[part], probability=probability[part], key=keys[part], finish=finish
            )


@charged(
    lambda sums, model, *_: work(
        calls=30, entries=60 * len(sums), products=3 * sums.size * model.width
    )
)
def _joint_sums(
    model: BlockModel,
    predicted: np.ndarray,
    prediction: np.ndarray,
    branch: np.ndarray,
    centre: np.ndarray,
) -> Float[np.ndarray, "edge 2+direction"]:
    """Σ u, u · centre and u @ key_directions, without forming u = predicted * emission."""
    directions = np.vstack([np.ones(model.width), centre, model.key_directions.T])
    sums = np.empty((len(branch), len(directions)))
    for _, members in groups(model.branches.action[branch]):
        rows, row = np.unique(model.branches.emission_row[branch[members]], return_inverse=True)
        beliefs, belief = np.unique(prediction[members], return_inverse=True)
        columns = (model.factors.emission[rows, None] * directions).reshape(-1, model.width)
        all_pairs = (predicted[beliefs] @ columns.T).reshape(len(beliefs), len(rows), -1)
        sums[members] = all_pairs[belief, row]
    return sums


class _FusedSearch:
    """`kernels.best_successors` for chunks of up to `size` edges, with its tables uploaded once."""

    def __init__(self, model: BlockModel, vectors: AlphaVectorSet, size: int) -> None:
        self._size, self._shape = size, vectors.values.shape
        self._emission = jax.device_put(model.factors.emission)
        self._pages, self.centre = vectors.on_device()

    @charged(
        lambda _, self, __, prediction, *___: kernels.search_cost(len(prediction), *self._shape)
    )
    def start(
        self,
        predicted: Float[Array, "belief width"],
        prediction: Int[np.ndarray, " edge"],
        emission_row: Int[np.ndarray, " edge"],
        probability: Float[np.ndarray, " edge"],
        at_centre: Float[np.ndarray, " edge"],
    ) -> Callable[[], BestNodes]:
        columns = (prediction, emission_row, 1 / probability)
        rows = tuple(kernels.padded(column, self._size) for column in columns)
        node, score = kernels.best_successors(rows, predicted, self._emission, *self._pages)
        count, vector_count = len(prediction), self._shape[0]
        return lambda: BestNodes(
            node=np.asarray(node)[:count] % vector_count,
            value=at_centre + np.asarray(score)[:count],
        )
