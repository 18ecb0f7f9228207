"""Multiply each row of a batch by its own choice among a few dense matrices.

No one way is fastest, so each product estimates the cost of each from its shapes. The estimates
are nanoseconds a row, fitted on a CPU in float32; only their order matters.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import einsum, gather, scatter_add
from beliefjax.compute.chunks import split
from beliefjax.compute.devices import memory

_MULTIPLY_ADD = 0.015
"""Between those of two CPUs, with AVX-512 and with AVX2."""
_LONGEST_UNROLLED = 40
_LONGEST_SUMMED = 4
_MOST_COUNTED = 16
_TALLEST = 128
_WORK_A_CALL = 2**26
_CACHED = 2**15


class _Tiles(NamedTuple):
    """Rows regrouped into equal tiles, each of which uses one matrix."""

    choice: Int[Array, " tile"]
    source: Int[Array, "tile place"]
    place: Int[Array, " batch"]

    def fill(self, rows: Array) -> Array:
        return rows.at[self.source].get(mode="fill", fill_value=0)


def _tile_height(batch: int, count: int) -> int:
    return min(max(1 << (batch // (4 * count)).bit_length(), 4), _TALLEST)


def _tile_count(batch: int, count: int) -> int:
    height = _tile_height(batch, count)
    return min((batch + count * (height - 1)) // height, batch)


def _tiles(choice: Array, count: int) -> _Tiles:
    batch = len(choice)
    height, tiles = _tile_height(batch, count), _tile_count(batch, count)
    rows = jnp.arange(batch, dtype=jnp.int32)
    if count <= _MOST_COUNTED:
        running = jnp.cumsum(choice[:, None] == jnp.arange(count), axis=0, dtype=jnp.int32)
        sizes, rank = running[-1], gather(running, rows, choice) - 1
    else:
        sizes = scatter_add(jnp.zeros(count, jnp.int32), choice, jnp.ones_like(rows))
        ordered = jnp.zeros_like(rows).at[jnp.argsort(choice)].set(rows)
        rank = ordered - gather(jnp.cumsum(sizes) - sizes, choice)
    needed = -(-sizes // height)
    ends = jnp.cumsum(needed)
    place = gather(ends - needed, choice) * height + rank
    source = jnp.full(tiles * height, batch, jnp.int32).at[place].set(rows)
    owner = jnp.minimum(jnp.searchsorted(ends, jnp.arange(tiles), side="right"), count - 1)
    return _Tiles(owner, source.reshape(tiles, height), place)


def _tiled_cost(batch: int, count: int, size: int) -> float:
    tiles = _tile_count(batch, count) / batch
    padding = tiles * _tile_height(batch, count)
    ranking = 30 if count <= _MOST_COUNTED else 110
    return ranking + padding * size * (1.5 + size * _MULTIPLY_ADD) + tiles * size**2 * 0.25


def _unrolled(matrices: Array, choice: Array, rows: Array) -> Array:
    # Written out, the sum fuses into one pass; as a reduction it is several times slower.
    terms = (gather(matrices[:, i], choice) * rows[:, i, None] for i in range(1, rows.shape[1]))
    return sum(terms, start=gather(matrices[:, 0], choice) * rows[:, :1])


def _against_all(matrices: Array, choice: Array, rows: Array) -> Array:
    count, size, width = matrices.shape
    beside = matrices.transpose(1, 0, 2).reshape(size, count * width)
    products = einsum("bi,ij->bj", rows, beside).reshape(-1, width)
    return gather(products, jnp.arange(len(rows)) * count + choice)


def _tiled(matrices: Array, choice: Array, rows: Array) -> Array:
    tiles = _tiles(choice, len(matrices))
    products = einsum("tpi,tij->tpj", tiles.fill(rows), gather(matrices, tiles.choice))
    return gather(products.reshape(-1, matrices.shape[2]), tiles.place)


@jax.custom_jvp
def _in_place(matrices: Array, choice: Array, rows: Array, idle: Array) -> Array:
    """One matrix is in the cache at a time. Spare tiles and idle rows cost nothing."""
    count = len(matrices)
    tiles = _tiles(jnp.where(idle, count, choice), count + 1)
    firsts = jnp.searchsorted(tiles.choice, jnp.arange(count + 1), method="compare_all")
    # One tile of a small matrix is too little work to share among threads, so several go at once.
    most = min(_WORK_A_CALL // (tiles.source.shape[1] * matrices[0].size), len(tiles.source))
    spans = [span for span in (8, 4) if span <= most] + [1]

    def with_matrix(rows: Array, own: tuple[Array, Array, Array]) -> tuple[Array, None]:
        matrix, first, end = own

        def multiply(span: int, first: Array, turn: Array, rows: Array) -> Array:
            source = jax.lax.dynamic_slice_in_dim(tiles.source, first + span * turn, span).ravel()
            product = einsum("pi,ij->pj", gather(rows, jnp.minimum(source, len(rows) - 1)), matrix)
            return rows.at[source].set(product, mode="drop", wrap_negative_indices=False)

        for span in spans:
            turns = (end - first) // span
            rows = jax.lax.fori_loop(0, turns, partial(multiply, span, first), rows)
            first += span * turns
        return rows, None

    return jax.lax.scan(with_matrix, rows, (matrices, firsts[:-1], firsts[1:]))[0]


@_in_place.defjvp
def _in_place_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """A loop whose length depends on the data cannot be reversed."""
    return jax.jvp(partial(_unless_idle, _tiled), primals, tangents)


def _unless_idle(
    route: Callable[..., Array], matrices: Array, choice: Array, rows: Array, idle: Array
) -> Array:
    return jnp.where(idle[:, None], rows, route(matrices, choice, rows))


def _one_by_one(matrices: Array, choice: Array, rows: Array) -> Array:
    return einsum("bi,bij->bj", rows, gather(matrices, choice))


def _against_one(matrices: Array, choice: Array, rows: Array) -> Array:
    return einsum("bi,ij->bj", rows, matrices[0])


def _product_routes(count: int, size: int, batch: int) -> dict[Callable[..., Array], float]:
    costs: dict[Callable[..., Array], float] = {
        _against_all: 8 + count * size * (0.2 + size * (_MULTIPLY_ADD + 0.15 / batch)),
        _tiled: _tiled_cost(batch, count, size) + 5000 / batch,
        _one_by_one: 50 + 0.5 * size**2,
    }
    if count == 1:
        costs[_against_one] = costs[_against_all] - 4
    if size <= _LONGEST_UNROLLED:
        costs[_unrolled] = 4 + size**2 * (0.04 + min(count * size**2 / 2**23, 0.1))
    return costs


def product_cost(count: int, size: int, batch: int) -> float:
    """The estimate for `chosen_product`."""
    return min(_product_routes(count, size, batch).values())


def chosen_product(
    matrices: Float[Array, "count size size"],
    choice: Int[Array, " batch"],
    rows: Float[Array, "batch size"],
    idle: Bool[Array, " batch"],
) -> Float[Array, "batch size"]:
    """rows[b] @ matrices[choice[b]]; or rows[b] itself, where idle."""
    count, size, batch = len(matrices), matrices.shape[1], max(len(rows), 1)
    costs = _product_routes(count, size, batch)
    route = min(costs, key=costs.__getitem__)
    large = min(size, _tile_height(batch, count + 1)) >= _TALLEST
    if route is _tiled and large and memory() is None:
        return _in_place(matrices, choice, rows, idle)
    return _unless_idle(route, matrices, choice, rows, idle)


def _outer_spread(total: Array, choice: Array, left: Array, right: Array) -> Array:
    count, size, width = total.shape
    chosen = choice[:, None, None] == jnp.arange(count)[:, None]
    spread = jnp.where(chosen, right[:, None, :], 0).reshape(len(right), count * width)
    sums = einsum("bi,bj->ij", left, spread).reshape(size, count, width)
    return total + sums.transpose(1, 0, 2)


def _outer_tiled(total: Array, choice: Array, left: Array, right: Array) -> Array:
    tiles = _tiles(choice, len(total))
    sums = einsum("tpi,tpj->tij", tiles.fill(left), tiles.fill(right))
    return scatter_add(total, tiles.choice, sums)


def _outer_scattered(total: Array, choice: Array, left: Array, right: Array) -> Array:
    def add(total: Array, rows: tuple[Array, Array, Array]) -> tuple[Array, None]:
        return scatter_add(total, rows[0], rows[1][:, :, None] * rows[2][:, None, :]), None

    # The products are written out before they are added, so take as many as the cache holds.
    return jax.lax.scan(add, total, split((choice, left, right), _CACHED // total[0].size))[0]


def _outer_of_one(total: Array, choice: Array, left: Array, right: Array) -> Array:
    return total + einsum("bi,bj->ij", left, right)


def _outer_routes(count: int, size: int, batch: int) -> dict[Callable[..., Array], float]:
    if count == 1:
        return {_outer_of_one: size * (0.5 + size * 1.5 * _MULTIPLY_ADD)}
    return {
        _outer_spread: count * size * (0.8 + size * (1.5 * _MULTIPLY_ADD + 0.5 / batch)),
        _outer_tiled: 1.2 * _tiled_cost(batch, count, size) + 5000 / batch,
        _outer_scattered: 3 + 0.5 * size**2,
    }


def outer_cost(count: int, size: int, batch: int) -> float:
    """The estimate for `add_chosen_outer`."""
    return min(_outer_routes(count, size, batch).values())


def add_chosen_outer(
    total: Float[Array, "count size size"],
    choice: Int[Array, " batch"],
    left: Float[Array, "batch size"],
    right: Float[Array, "batch size"],
) -> Float[Array, "count size size"]:
    """Add the outer product of left[b] and right[b] to total[choice[b]]."""
    costs = _outer_routes(len(total), total.shape[1], max(len(left), 1))
    return min(costs, key=costs.__getitem__)(total, choice, left, right)


def row_sums(rows: Float[Array, "batch size"]) -> Float[Array, " batch"]:
    """Each row's sum. Short rows are written out, which a CPU does faster than a reduction."""
    if rows.shape[1] > _LONGEST_SUMMED:
        return rows.sum(axis=1)
    return reduce(jnp.add, jnp.unstack(rows, axis=1))
