"""Run a batched function in pieces of bounded size, and pad batches so that shapes recur."""

from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from beliefjax.compute.arrays import NDArray, array_namespace, is_concrete
from beliefjax.compute.precision import context_of_program
from beliefjax.compute.profile import profile

AnyArray = TypeVar("AnyArray", bound=NDArray)
Tree = TypeVar("Tree")


def bucket(size: int, sizes_an_octave: int = 4) -> int:
    """Round up to one of a few sizes an octave. With four, padding wastes under a quarter."""
    step = 1 << max((size - 1).bit_length() - sizes_an_octave.bit_length(), 0)
    return -(-size // step) * step


def next_power_of_two(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def batch_size(batch: PyTree) -> int:
    """The length of the leading axis that all leaves share."""
    return jax.tree.leaves(batch)[0].shape[0]


def rows_on_host(batch: Tree, rows: np.ndarray | slice) -> Tree:
    """These rows of every leaf, by NumPy, since JAX would compile for each number of them."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[rows], batch)


def split(batch: PyTree, limit: int) -> PyTree:
    """Reshape leaves from [B, ...] to [chunks, size, ...], with size <= limit and zero padding."""
    total = batch_size(batch)
    count = -(-total // max(limit, 1))
    size = -(-total // count)

    def cut(leaf: jax.Array) -> jax.Array:
        padding = [(0, count * size - total)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding).reshape(count, size, *leaf.shape[1:])

    return jax.tree.map(cut, batch)


def join(chunks: PyTree, total: int) -> PyTree:
    """Undo `split`."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:total], chunks)


def map_chunks(function: Callable[[PyTree], PyTree], batch: PyTree, limit: int) -> PyTree:
    """`function(batch)`, on at most `limit` rows at a time. It must accept rows of zeros.

    A gradient recomputes each chunk, so its memory is bounded too.
    """
    total = batch_size(batch)
    if total <= max(limit, 1):
        return function(batch)
    pieces = jax.lax.map(jax.checkpoint(function, prevent_cse=False), split(batch, limit))
    return join(pieces, total)


def scan_chunks(
    function: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    carry: PyTree,
    batch: PyTree,
    limit: int,
) -> tuple[PyTree, PyTree]:
    """`map_chunks` for a function that also passes a `carry` from each chunk to the next."""
    total = batch_size(batch)
    if total <= max(limit, 1):
        return function(carry, batch)
    carry, pieces = jax.lax.scan(function, carry, split(batch, limit))
    return carry, join(pieces, total)


def without_compiling(function: Callable[[NDArray], NDArray], array: AnyArray) -> AnyArray:
    """`function(array)`, by NumPy in a CPU's memory, since JAX would compile for each new shape."""
    if isinstance(array, jax.Array) and is_concrete(array) and not profile().is_accelerator:
        return cast(AnyArray, jax.device_put(function(np.asarray(array))))
    with context_of_program(array):
        return cast(AnyArray, function(array))


def resized(leaf: AnyArray, *sizes: int) -> AnyArray:
    """With its leading axes cut, or padded with zeros, to these sizes."""
    sizes = (*sizes, *leaf.shape[len(sizes) :])[: leaf.ndim]

    def resize(array: NDArray) -> NDArray:
        cut = array[tuple(map(slice, sizes))]
        widths = [(0, size - has) for size, has in zip(sizes, cut.shape, strict=True)]
        return cut if cut.shape == sizes else array_namespace(cut).pad(cut, widths)

    return leaf if sizes == leaf.shape else without_compiling(resize, leaf)


def reshaped(leaf: AnyArray, *shape: int) -> AnyArray:
    """`leaf.reshape(shape)`."""
    return leaf if shape == leaf.shape else without_compiling(lambda x: x.reshape(shape), leaf)
