"""Run a batched function in pieces of bounded size, and pad batches so that shapes recur."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PyTree


def bucket(size: int) -> int:
    """Round up to one of four sizes an octave, so that padding wastes under a quarter."""
    step = 1 << max((size - 1).bit_length() - 3, 0)
    return -(-size // step) * step


def batch_size(batch: PyTree) -> int:
    """The length of the leading axis that all leaves share."""
    return jax.tree.leaves(batch)[0].shape[0]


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


def map_chunks(function: Callable[[Any], Any], batch: PyTree, limit: int) -> PyTree:
    """`function(batch)`, on at most `limit` rows at a time. It must accept rows of zeros.

    A gradient recomputes each chunk, so its memory is bounded too.
    """
    total = batch_size(batch)
    if total <= max(limit, 1):
        return function(batch)
    pieces = jax.lax.map(jax.checkpoint(function, prevent_cse=False), split(batch, limit))
    return join(pieces, total)
