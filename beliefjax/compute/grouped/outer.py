"""total[choice[b]] += outer(left[b], right[b]): the gradient of a grouped product's matrices."""

from collections.abc import Callable
from functools import partial, wraps

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import einsum, gather, scatter_add
from beliefjax.compute.chunks import scan_chunks
from beliefjax.compute.grouped import costs
from beliefjax.compute.grouped.costs import MULTIPLY_ADD, TileRates, on_accelerator
from beliefjax.compute.grouped.tiles import Groups, PaddedTiles, Tile
from beliefjax.compute.profile import profile

Route = Callable[[Array, Array, Array, Array, Array], Array]
"""It has the arguments and the result of `add_grouped_outer`."""

_ENTRIES_IN_CACHE = 2**18


def _unless_idle(add: Callable[[Array, Array, Array, Array], Array]) -> Route:
    @wraps(add)
    def route(total: Array, choice: Array, left: Array, right: Array, idle: Array) -> Array:
        return add(total, choice, jnp.where(idle[:, None], 0, left), right)

    return route


@_unless_idle
def _single(total: Array, choice: Array, left: Array, right: Array) -> Array:
    return total + einsum("bi,bj->ij", left, right)


@_unless_idle
def _one_hot(total: Array, choice: Array, left: Array, right: Array) -> Array:
    count, size, width = total.shape
    chosen = choice[:, None, None] == jnp.arange(count, dtype=jnp.int32)[:, None]
    side_by_side = jnp.where(chosen, right[:, None, :], 0).reshape(len(right), count * width)
    sums = einsum("bi,bj->ij", left, side_by_side).reshape(size, count, width)
    return total + sums.transpose(1, 0, 2)


@_unless_idle
def _padded_tiles(total: Array, choice: Array, left: Array, right: Array) -> Array:
    tiles = PaddedTiles.of(choice, len(total))
    left = jnp.where(tiles.source[..., None] < len(left), tiles.fill(left), 0)
    sums = einsum("tpi,tpj->tij", left, tiles.fill(right))
    return scatter_add(total, tiles.choice, sums)


@jax.custom_jvp
def _tiles_in_turn(total: Array, choice: Array, left: Array, right: Array, idle: Array) -> Array:
    groups = Groups.of(choice, len(total), idle)
    factors = gather(left, groups.source), gather(right, groups.source)

    def add(total: Array, tile: Tile) -> Array:
        sums = einsum("pi,pj->ij", *(jnp.where(tile.in_group, tile.of(x), 0) for x in factors))
        return jax.lax.dynamic_update_index_in_dim(
            total, gather(total, tile.choice) + sums, tile.choice, 0, allow_negative_indices=False
        )

    return groups.fold(add, total)


# A loop whose length depends on the data cannot be reversed.
_tiles_in_turn.defjvp(partial(jax.jvp, _padded_tiles))


@_unless_idle
def _scattered(total: Array, choice: Array, left: Array, right: Array) -> Array:
    def add(total: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, None]:
        choice, left, right = chunk
        return scatter_add(total, choice, left[:, :, None] * right[:, None, :]), None

    # A CPU writes the products out before it adds them, so it takes as many as its cache holds.
    rows = len(left) if profile().is_accelerator else _ENTRIES_IN_CACHE // total[0].size
    return scan_chunks(add, total, (choice, left, right), rows)[0]


def route_costs(count: int, size: int, batch: int) -> dict[Route, float]:
    """Each route that serves these shapes, with its estimate."""
    one_hot = _one_hot if count > 1 else _single
    if profile().is_accelerator:
        return {
            one_hot: on_accelerator(batch, 3, 2 * count * size, multiply_adds=count * size**2),
            _padded_tiles: 1.2 * costs.padded_tiles_on_accelerator(count, size, batch),
            _scattered: on_accelerator(batch, 1, indexed=4 * size**2),
        }
    if count == 1:
        return {_single: size * (0.5 + size * 1.5 * MULTIPLY_ADD)}
    return {
        _one_hot: 20 + count * size * (0.7 + size * (0.02 + 1.6 / batch)),
        _padded_tiles: TileRates(200, 3.4, 0.006, 0.6).padded(count, size, batch),
        _tiles_in_turn: TileRates(2000, 3.2, 0.008, 1.0).in_turn(count, size, batch),
        _scattered: 11 + 0.36 * size**2,
    }


def outer_cost(count: int, size: int, batch: int) -> float:
    """The estimate for `add_grouped_outer`."""
    return min(route_costs(count, size, batch).values())


def add_grouped_outer(
    total: Float[Array, "count size size"],
    choice: Int[Array, " batch"],
    left: Float[Array, "batch size"],
    right: Float[Array, "batch size"],
    idle: Bool[Array, " batch"],
) -> Float[Array, "count size size"]:
    """Add the outer product of left[b] and right[b] to total[choice[b]], unless b is idle."""
    if len(left) == 0:
        return total
    routes = route_costs(len(total), total.shape[1], len(left))
    return min(routes, key=routes.__getitem__)(total, choice, left, right, idle)
