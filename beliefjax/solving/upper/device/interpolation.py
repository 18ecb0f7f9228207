"""`upper.lp_interpolation` in fixed shapes: the search for candidates, and then its equations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from beliefjax.compute.arrays import einsum, gather
from beliefjax.compute.program_cache import jit_small
from beliefjax.solving.device.problem import DeviceBounds
from beliefjax.solving.device.queues import indices, rows_from
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.upper import lp_interpolation as lp
from beliefjax.solving.upper.device.tables import Nodes

_PAGES = 16
"""The points are compared with the queries in so many parts, of which only some are needed."""
_TILES = 4
"""With several visible states, so are the queries."""
_NO_POINT = -1


class PointIndex(NamedTuple):
    """The nodes that may be candidates, in order of visible state. The others come last."""

    node: Int[Array, " point"]
    visible: Int[Array, " point"]
    gain: Float[Array, " point"]
    cost: Float[Array, "point width"]
    floor: Float[Array, " visible"]


class Terms(NamedTuple):
    """V*(b) <= offset + Σ_i weight_i V*(node_i), before any allowance for rounding."""

    offset: Float[Array, " query"]
    node: Int[Array, "query term"]
    weight: Float[Array, "query term"]


@jit_small
def index_points(bounds: DeviceBounds, nodes: Nodes, gap: Float[Array, ""]) -> PointIndex:
    """Prepare to interpolate between the present nodes."""
    visible_states, width = bounds.worst.shape
    gains = nodes.informed - nodes.upper
    visible = jnp.where(lp.is_useful(gains, gap), nodes.visible, visible_states)
    visible, node = jax.lax.sort((visible, indices(len(visible))), num_keys=1)
    gain = lp.relative_gains(gather(gains, node), gap)
    return PointIndex(
        node=node,
        visible=visible,
        gain=gain,
        cost=lp.candidate_costs(gather(nodes.belief, node).astype("float32"), gain),
        floor=lp.belief_floors(bounds.value_range, width, gap),
    )


def interpolation_terms(
    bounds: DeviceBounds,
    index: PointIndex,
    beliefs: Float[Array, "node width"],
    queries: BeliefPoints,
) -> Terms:
    """Choose weights in float32, and bound the remainder in the beliefs' own precision."""
    floor = gather(index.floor, queries.visible)[:, None]
    reciprocals = 1 / jnp.maximum(queries.belief.astype("float32"), floor)
    found = _candidates(index, queries.visible, lp.candidate_probes(reciprocals))
    node, gains = (gather(column, found.clip(0)) for column in (index.node, index.gain))

    points = gather(beliefs, node)
    weights = lp.packing_weights(points.astype("float32") * reciprocals[:, None], gains)
    weights = lp.usable_weights(weights.astype(beliefs.dtype), found != _NO_POINT)
    offset = lp.remainder_bound(
        queries.belief - lp.combine(weights, points),
        informed=lambda belief: bounds.upper(queries._replace(belief=belief)),
        worst=gather(bounds.worst, queries.visible),
    )
    return Terms(offset=offset, node=node, weight=jnp.asarray(weights))


def _candidates(
    index: PointIndex, visible: Int[Array, " query"], probes: Float[Array, "query width"]
) -> Int[Array, "query group"]:
    """The point of least cost in each of several interleaved groups, at each query's state."""
    if len(index.floor) == 1:
        return _search(index, visible, probes)
    # Queries that are sorted by visible state need only a short range of the points.
    visible, order = jax.lax.sort((visible, indices(len(visible))), num_keys=1)
    tiles = (visible.reshape(_TILES, -1), order.reshape(_TILES, -1))
    found = jax.lax.map(lambda tile: _search(index, tile[0], gather(probes, tile[1])), tiles)
    found = found.reshape(len(order), -1)
    return jnp.zeros_like(found).at[order].set(found)


def _search(index: PointIndex, visible: Array, probes: Array) -> Int[Array, "query group"]:
    size = len(index.node) // _PAGES
    numbers = indices(size).reshape(-1, lp.CANDIDATES)

    def search_page(page: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        least, point = best
        costs = einsum("qw,pw->qp", probes, rows_from(index.cost, page * size, size))
        same_state = rows_from(index.visible, page * size, size) == visible[:, None]
        costs = jnp.where(same_state, costs, jnp.inf).reshape(len(probes), *numbers.shape)
        cost = costs.min(axis=1)
        # Two plain reductions are several times as fast as an argmin.
        number = jnp.where(costs == cost[:, None], numbers, 0).max(axis=1) + page * size
        return jnp.minimum(cost, least), jnp.where(cost < least, number, point)

    first = (index.visible < visible[0]).sum(dtype="int32")
    end = (index.visible <= visible[-1]).sum(dtype="int32")
    shape = (len(probes), lp.CANDIDATES)
    start = jnp.full(shape, jnp.inf, "float32"), jnp.full(shape, _NO_POINT, "int32")
    return jax.lax.fori_loop(first // size, (end + size - 1) // size, search_page, start)[1]
