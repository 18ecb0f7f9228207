"""Choosing rows of a table on the device, and working through them in batches of one shape."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from beliefjax.compute.arrays import gather
from beliefjax.compute.program_cache import jit_small

State = TypeVar("State")

_TIE_BITS = 2**12 - 1
_PAGES = 16
"""A pass over a table skips those of so many equal parts that are not in use."""


class Queue(NamedTuple):
    """The rows rows[first:end] are still to be done."""

    rows: Int[Array, " capacity"]
    first: Int[Array, ""]
    end: Int[Array, ""]

    @staticmethod
    def of(chosen: Bool[Array, " capacity"]) -> "Queue":
        """The chosen rows, in order."""
        place, rows = ranks(chosen), indices(len(chosen))
        rows = jnp.zeros_like(rows).at[jnp.where(chosen, place, len(rows))].set(rows, mode="drop")
        return Queue(rows=rows, first=jnp.int32(0), end=place[-1] + 1)

    def pop(self, size: int) -> tuple[Int[Array, " size"], Bool[Array, " size"], Int[Array, ""]]:
        """The next rows, padded with row 0; which of them are real; and the new `first`."""
        place = self.first + indices(size)
        real = place < self.end
        rows = gather(self.rows, jnp.where(real, place, 0))
        return jnp.where(real, rows, 0), real, self.first + size


def indices(count: int) -> Int[Array, " count"]:
    """0, 1, ..., as int32."""
    return jnp.arange(count, dtype="int32")


def ranks(chosen: Bool[Array, " row"]) -> Int[Array, " row"]:
    """Each chosen row's place among the chosen."""
    return jnp.cumsum(chosen, dtype="int32") - 1


@jit_small
def top_rows(scores: Float[Array, " row"], count: Int[Array, ""]) -> Queue:
    """`top_k`, for a `count` that is traced. Scores are compared to about three digits.

    Positive floats are ordered as their bits are, so the threshold is found a bit at a time. That
    compiles and runs faster than a sort.
    """
    relative = jnp.where(scores > 0, scores / scores.max(), 0).astype("float32")
    bits = jax.lax.bitcast_convert_type(relative, "int32")
    # The row's number takes the place of the last bits, so that symmetric beliefs do not tie.
    bits = jnp.where(bits > 0, (bits | _TIE_BITS) - (indices(len(bits)) & _TIE_BITS), 0)

    def try_bit(threshold: Array, bit: Array) -> tuple[Array, None]:
        enough = (bits >= threshold + bit).sum(dtype="int32") >= count
        return jnp.where(enough, threshold + bit, threshold), None

    threshold, _ = jax.lax.scan(try_bit, jnp.int32(0), 2**29 >> indices(30))
    queue = Queue.of(bits >= jnp.maximum(threshold, 1))
    return queue._replace(end=jnp.minimum(queue.end, count))


def fold_pages(
    function: Callable[[State, PyTree], State],
    state: State,
    table: PyTree,
    first: Array,
    end: Array,
) -> State:
    """Fold over the pages of a table that hold its rows from `first` to `end`."""
    size = len(jax.tree.leaves(table)[0]) // _PAGES

    def visit(page: Array, state: State) -> State:
        return function(state, jax.tree.map(lambda x: rows_from(x, page * size, size), table))

    return jax.lax.fori_loop(first // size, (end + size - 1) // size, visit, state)


def rows_from(array: Array, first: Array, size: int) -> Array:
    """array[first : first + size]."""
    return jax.lax.dynamic_slice_in_dim(array, first, size, allow_negative_indices=False)
