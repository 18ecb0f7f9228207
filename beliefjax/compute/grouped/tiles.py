"""A counting sort of rows by their choice of matrix, and the tiles in which they are multiplied."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import NDArray, einsum, gather, scatter_add
from beliefjax.compute.profile import profile

Carry = TypeVar("Carry")

_WORD_BITS = 5
_LONGEST_TRIANGLE = 256
_TALLEST_PADDED = 128
_TALLEST_IN_TURN = 1280


def _running_sums(counts: Int[Array, "word count"]) -> Int[Array, "word count"]:
    """Down the words. Over few it is a triangular product, which is one kernel and not many."""
    if len(counts) > _LONGEST_TRIANGLE:
        return jnp.cumsum(counts, axis=0, dtype=jnp.int32)
    triangle = np.tri(len(counts), dtype=np.float32)
    return einsum("ij,jk->ik", triangle, counts.astype(jnp.float32)).astype(jnp.int32)


def _row_numbers(batch: int) -> Int[NDArray, " batch"]:
    """On a CPU a constant, which lets XLA merge equal sorts. An accelerator's would be large."""
    return (jnp if profile().is_accelerator else np).arange(batch, dtype=np.int32)


def _ranks(
    choice: Int[Array, " batch"], count: int
) -> tuple[Int[Array, " count"], Int[Array, " batch"]]:
    """How many rows make each choice, and each row's rank among those that make its own.

    Each choice has a bit vector of its rows. A rank is the number of bits in the earlier words,
    plus a population count within one word. So the running sum is over words, and not over rows.
    """
    rows = _row_numbers(len(choice))
    word = (rows >> _WORD_BITS) * count + choice.astype(jnp.int32)
    bit = np.uint32(1) << (rows & (2**_WORD_BITS - 1)).astype(np.uint32)
    words = jnp.zeros(-(-len(choice) >> _WORD_BITS) * count, jnp.uint32)
    words = scatter_add(words, word, bit)
    ones = jax.lax.population_count(words).astype(jnp.int32).reshape(-1, count)
    running = _running_sums(ones)
    from_here = jax.lax.population_count(gather(words, word) & -bit).astype(jnp.int32)
    return running[-1], gather(running.ravel(), word) - from_here


def _inverse(place: Int[Array, " batch"], places: int) -> Int[Array, " place"]:
    """The row in each place; the batch size, where there is none."""
    empty = jnp.full(places, len(place), jnp.int32)
    return scatter_add(empty, place, _row_numbers(len(place)) - len(place))


class PaddedTiles(NamedTuple):
    """Rows regrouped so that each tile uses one matrix, for one product over all the tiles."""

    choice: Int[Array, " tile"]
    source: Int[Array, "tile slot"]
    """The row in each slot; the batch size, where a slot is empty."""
    slot: Int[Array, " batch"]
    """Each row's slot, counted through all tiles."""

    @staticmethod
    def shape(batch: int, count: int) -> tuple[int, int]:
        """Enough tiles for any choices, and a height that gives each matrix a few."""
        height = min(max(1 << (batch // (4 * count)).bit_length(), 4), _TALLEST_PADDED)
        return min((batch + count * (height - 1)) // height, batch), height

    @staticmethod
    def of(choice: Int[Array, " batch"], count: int) -> "PaddedTiles":
        """In the order of their matrices."""
        tiles, height = PaddedTiles.shape(len(choice), count)
        sizes, rank = _ranks(choice, count)
        needed = -(-sizes // height)
        ends = jnp.cumsum(needed, dtype=jnp.int32)
        slot = gather(ends - needed, choice) * height + rank
        numbers = jnp.arange(tiles, dtype=jnp.int32)[:, None]
        tile_choice = (ends[:-1] <= numbers).sum(axis=1, dtype=jnp.int32)
        return PaddedTiles(tile_choice, _inverse(slot, tiles * height).reshape(tiles, -1), slot)

    def fill(self, rows: Float[Array, "batch size"]) -> Float[Array, "tile slot size"]:
        """The rows in their slots. An empty slot repeats the last row, which saves a pass."""
        return gather(rows, jnp.minimum(self.source, len(rows) - 1))


class Tile(NamedTuple):
    """Consecutive sorted rows. It may overhang the group that uses its matrix."""

    choice: Int[Array, ""]
    first: Int[Array, ""]
    in_group: Bool[Array, "slot 1"]

    def of(self, sorted_rows: Float[Array, "batch size"]) -> Float[Array, "slot size"]:
        """Its rows."""
        return jax.lax.dynamic_slice_in_dim(
            sorted_rows, self.first, len(self.in_group), allow_negative_indices=False
        )


def height_in_turn(batch: int, count: int) -> int:
    """A tile holds an even share of the rows with its chance excess, or a whole part of that."""
    share = batch / count + 2.5 * math.sqrt(batch * (count - 1)) / count
    return min(8 * math.ceil(share / math.ceil(share / _TALLEST_IN_TURN) / 8), batch)


class Groups(NamedTuple):
    """Rows sorted by their matrix, for a loop whose length depends on the choices."""

    ends: Int[Array, " count"]
    source: Int[Array, " batch"]
    """The row in each sorted place."""
    place: Int[Array, " batch"]

    @staticmethod
    def of(choice: Int[Array, " batch"], count: int, idle: Bool[Array, " batch"]) -> "Groups":
        """Idle rows come last, and belong to no group."""
        choice = jnp.where(idle, count, choice)
        sizes, rank = _ranks(choice, count + 1)
        ends = jnp.cumsum(sizes, dtype=jnp.int32)
        place = gather(ends - sizes, choice) + rank
        return Groups(ends[:-1], _inverse(place, len(choice)), place)

    def fold(self, visit: Callable[[Carry, Tile], Carry], carry: Carry) -> Carry:
        """Visit tiles in turn, until each row of each group has been in one."""
        batch, count = len(self.source), len(self.ends)
        height = height_in_turn(batch, count)

        def turn(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
            done, carry = state
            choice = (self.ends <= done).sum(dtype=jnp.int32)
            first = jnp.minimum(done, batch - height)
            end = jnp.minimum(gather(self.ends, choice), done + height)
            places = first + jnp.arange(height, dtype=jnp.int32)[:, None]
            return end, visit(carry, Tile(choice, first, (places >= done) & (places < end)))

        return jax.lax.while_loop(lambda s: s[0] < self.ends[-1], turn, (jnp.int32(0), carry))[1]
