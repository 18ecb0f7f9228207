"""rows[b] @ matrices[choice[b]], by the fastest of several routes."""

import math
from collections.abc import Callable
from functools import partial, reduce, wraps

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import einsum, gather
from beliefjax.compute.grouped import costs
from beliefjax.compute.grouped.costs import MULTIPLY_ADD, TileRates, on_accelerator
from beliefjax.compute.grouped.tiles import Groups, PaddedTiles, Tile
from beliefjax.compute.profile import profile

Route = Callable[[Array, Array, Array, Array], Array]
"""It has the arguments and the result of `grouped_matmul`."""

_LONGEST_UNROLLED = 64


def _unless_idle(product: Callable[[Array, Array, Array], Array]) -> Route:
    @wraps(product)
    def route(matrices: Array, choice: Array, rows: Array, idle: Array) -> Array:
        return jnp.where(idle[:, None], rows, product(matrices, choice, rows))

    return route


@_unless_idle
def _single(matrices: Array, choice: Array, rows: Array) -> Array:
    return einsum("bi,ij->bj", rows, matrices[0])


@_unless_idle
def _gathered(matrices: Array, choice: Array, rows: Array) -> Array:
    return einsum("bi,bij->bj", rows, gather(matrices, choice))


@_unless_idle
def _unrolled(matrices: Array, choice: Array, rows: Array) -> Array:
    """Written out, the sum fuses into one pass; as a reduction it is several times slower."""

    def term(index: int) -> Array:
        matrix_rows = gather(jax.lax.index_in_dim(matrices, index, 1, keepdims=False), choice)
        return jax.lax.mul(matrix_rows, jax.lax.index_in_dim(rows, index, 1))

    return reduce(jax.lax.add, map(term, range(rows.shape[1])))


def _select(matrices: Array, choice: Array, rows: Array) -> Array:
    count, size, width = matrices.shape
    side_by_side = matrices.transpose(1, 0, 2).reshape(size, count * width)
    products = einsum("bi,ij->bj", rows, side_by_side).reshape(-1, width)
    return gather(products, jnp.arange(len(rows), dtype=jnp.int32) * count + choice)


@_unless_idle
def _all_then_select(matrices: Array, choice: Array, rows: Array) -> Array:
    return _select(matrices, choice, rows)


def _by_tile(matrices: Array, choice: Array) -> Callable[[Array], Array]:
    tiles = PaddedTiles.of(choice, len(matrices))
    of_tile = gather(matrices, tiles.choice)

    def multiply(rows: Array) -> Array:
        products = einsum("tpi,tij->tpj", tiles.fill(rows), of_tile)
        return gather(products.reshape(-1, matrices.shape[2]), tiles.slot)

    return multiply


@_unless_idle
def _padded_tiles(matrices: Array, choice: Array, rows: Array) -> Array:
    return _by_tile(matrices, choice)(rows)


@jax.custom_jvp
def _tiles_in_turn(matrices: Array, choice: Array, rows: Array, idle: Array) -> Array:
    """For a CPU, where a turn of a loop is cheap. Idle rows and unused matrices cost nothing."""
    groups = Groups.of(choice, len(matrices), idle)

    def multiply(rows: Array, tile: Tile) -> Array:
        before = tile.of(rows)
        product = einsum("pi,ij->pj", before, gather(matrices, tile.choice))
        after = jnp.where(tile.in_group, product, before)
        return jax.lax.dynamic_update_slice_in_dim(
            rows, after, tile.first, 0, allow_negative_indices=False
        )

    return gather(groups.fold(multiply, gather(rows, groups.source)), groups.place)


# A loop whose length depends on the data cannot be reversed.
_tiles_in_turn.defjvp(partial(jax.jvp, _padded_tiles))


def _costs_on_cpu(count: int, size: int, batch: int) -> dict[Route, float]:
    side_by_side = 11 + count * size * (0.2 + size * (MULTIPLY_ADD + 1.2 / batch))
    return {
        _single: side_by_side - 6,
        _all_then_select: side_by_side,
        _unrolled: 9 + size**2 * (0.054 + 0.02 * min(count * size**2 / 2**20, 1)),
        _gathered: 50 + 0.5 * size**2,
        _padded_tiles: TileRates(100, 0.5, 0.033, 0.4).padded(count, size, batch),
        _tiles_in_turn: TileRates(2000, 1.6, 0.009, 0.8).in_turn(count, size, batch),
    }


def _costs_on_accelerator(count: int, size: int, batch: int) -> dict[Route, float]:
    return {
        _single: on_accelerator(batch, 1, 2 * size, multiply_adds=size**2),
        _all_then_select: on_accelerator(batch, 2, (count + 2) * size, size, count * size**2),
        _unrolled: on_accelerator(batch, 1, 2 * size, indexed=size**2),
        _gathered: on_accelerator(batch, 2, 2 * size**2, indexed=size**2),
        _padded_tiles: costs.padded_tiles_on_accelerator(count, size, batch),
    }


def route_costs(count: int, size: int, batch: int) -> dict[Route, float]:
    """Each route that serves these shapes, with its estimate."""
    estimates = _costs_on_accelerator if profile().is_accelerator else _costs_on_cpu
    routes = estimates(count, size, batch)
    if count > 1:
        del routes[_single]
    if size > _LONGEST_UNROLLED:
        del routes[_unrolled]
    return routes


def matmul_cost(count: int, size: int, batch: int) -> float:
    """The estimate for `grouped_matmul`."""
    return min(route_costs(count, size, batch).values())


def grouped_matmul(
    matrices: Float[Array, "count size size"],
    choice: Int[Array, " batch"],
    rows: Float[Array, "batch size"],
    idle: Bool[Array, " batch"],
) -> Float[Array, "batch size"]:
    """rows[b] @ matrices[choice[b]]; or rows[b] itself, where idle."""
    if len(rows) == 0:
        return rows
    dtype = jnp.result_type(matrices, rows)
    matrices, rows = matrices.astype(dtype), rows.astype(dtype)
    routes = route_costs(len(matrices), matrices.shape[1], len(rows))
    return min(routes, key=routes.__getitem__)(matrices, choice, rows, idle)


def grouped_linear_map(
    matrices: Float[Array, "count size width"], choice: Int[Array, " batch"]
) -> Callable[[Float[Array, "batch size"]], Float[Array, "batch width"]]:
    """rows[b] ↦ rows[b] @ matrices[choice[b]], with the rows' grouping worked out once.

    It takes only the routes that have no loop, so that `jax.linear_transpose` accepts it.
    """
    count, size, width = matrices.shape
    routes = route_costs(count, math.isqrt(size * width), len(choice))
    if routes[_all_then_select] <= routes[_padded_tiles]:
        return partial(_select, matrices, choice)
    return _by_tile(matrices, choice)
