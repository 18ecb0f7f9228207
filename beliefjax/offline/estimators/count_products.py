"""The bootstrap's matrix product, counts [resample, episode] @ table [episode, statistic]."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from jaxtyping import Array, Float, UInt8

from beliefjax.compute.arrays import einsum
from beliefjax.compute.chunks import next_power_of_two
from beliefjax.compute.devices import shard_count, shard_rows
from beliefjax.compute.profile import on_host, profile
from beliefjax.compute.program_cache import jit_small

_CHUNKS_PER_TRANSFER = 64


def count_product(
    count_chunks: Iterator[UInt8[np.ndarray, "rows episode"]],
    table: Float[np.ndarray, "episode statistic"],
) -> Float[np.ndarray, "resample statistic"]:
    """Multiply in float64: on the host, or with the resamples shared among several devices."""
    if shard_count() == 1 or not profile().has_float64:
        return np.vstack([counts.astype(float) @ table for counts in count_chunks])
    products, padded_table = [], _padded(table)
    with on_host():
        while chunks := list(islice(count_chunks, _CHUNKS_PER_TRANSFER)):
            counts = np.vstack(chunks)
            product = _sharded_product(_padded(counts), padded_table)
            products.append(np.asarray(product)[: len(counts), : table.shape[1]])
    return np.vstack(products)


@jit_small
def _sharded_product(
    counts: UInt8[Array, "resample episode"], table: Float[Array, "episode statistic"]
) -> Float[Array, "resample statistic"]:
    return shard_rows(
        lambda rows, table: einsum("re,ek->rk", rows.astype(float), table), counts, table
    )


def _padded(array: np.ndarray) -> np.ndarray:
    """Pad each axis with zeros to a power of two, so that few shapes are compiled."""
    return np.pad(array, [(0, next_power_of_two(max(n, 64)) - n) for n in array.shape])
