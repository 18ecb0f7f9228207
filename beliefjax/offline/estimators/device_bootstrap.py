"""The Poisson bootstrap as one kernel, which makes both the counts and the table of terms.

A count is a function of the piece's key, the episode's place in the piece's random order and the
resample's number, by the counter-based generator Threefry. So it does not depend on the blocks, the
chunks, the precision or the number of devices.

Source: Salmon, Moraes, Dror and Shaw (2011), "Parallel random numbers: as easy as 1, 2, 3".
"""

from dataclasses import replace
from math import gcd

import jax
import jax.numpy as jnp
from jax.extend.random import threefry2x32_p
from jaxtyping import Array, Float, Int, UInt32

from beliefjax.compute.arrays import einsum
from beliefjax.compute.devices import scaled_chunk, shard_rows
from beliefjax.offline.data.columns import Column
from beliefjax.offline.data.mergeable import MIN_LOG_SCALE, merge
from beliefjax.offline.device.block import Block
from beliefjax.offline.estimators.summands import (
    POISSON_THRESHOLDS,
    Plain,
    Resampled,
    Summands,
    ToWeigh,
    resampled_sums,
)
from beliefjax.offline.estimators.weighting import Weighted, weigh

_COUNTS_PER_CHUNK = 2**18
_DECISIONS_PER_CHUNK = 2**16
_MOST_FLOAT32_EPISODES = 2**13
"""A longer sum within one matrix product would lose too many digits."""
_ROWS_PER_DRAW = 4
"""Threefry gives 64 bits, and a count takes 16."""


def sum_block(
    summands: Summands[Plain],
    continuation: Column | None,
    first: Int[Array, ""],
    block: Block,
    *,
    rows: int,
) -> Resampled[Plain]:
    """A block's sums on the log itself, and on `rows` − 1 resamples from the number `first` on."""
    draws = jnp.arange(-(-rows // _ROWS_PER_DRAW), dtype=jnp.uint32)
    size = _chunk_size(block, rows)

    def sum_chunk(index: Int[Array, ""]) -> Resampled[Plain]:
        chunk = block.rows(index * size, size)
        to_weigh, plain = summands(chunk)
        weighted = [_weigh(chunk, each.censored(continuation, chunk)) for each in to_weigh]

        def times_counts(table: Float[Array, "episode statistic"]) -> Array:
            sums = shard_rows(_count_product, draws, first, block.key, chunk.position, table)
            return sums.reshape(-1, table.shape[1])[:rows]

        return resampled_sums(times_counts, jnp.ones(size), weighted, plain)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(sum_chunk, 0))
    weightless = [
        replace(each, log_scale=each.log_scale + MIN_LOG_SCALE) for each in zeros.weighted
    ]
    return jax.lax.fori_loop(
        0,
        len(block.lengths) // size,
        lambda index, total: merge(total, sum_chunk(index)),
        zeros._replace(weighted=weightless),
    )


def poisson_counts(
    key: UInt32[Array, " 2"], draws: UInt32[Array, " draw"], position: Int[Array, " episode"]
) -> Int[Array, "draw 4 episode"]:
    """Independent Poisson(1) counts, by inversion."""
    words = threefry2x32_p.bind(
        *jnp.broadcast_arrays(*key, draws[:, None], position.astype(jnp.uint32))
    )
    bits = jnp.stack([half for word in words for half in (word >> 16, word & 0xFFFF)], axis=1)
    return sum((bits >= int(each)).astype(jnp.int32) for each in POISSON_THRESHOLDS)  # type: ignore[return-value]


def _count_product(
    draws: UInt32[Array, " draw"],
    first: Int[Array, ""],
    key: UInt32[Array, " 2"],
    position: Int[Array, " episode"],
    table: Float[Array, "episode statistic"],
) -> Float[Array, "draw 4 statistic"]:
    counts = poisson_counts(key, first.astype(jnp.uint32) + draws, position)
    is_log_itself = (draws[:, None] == 0) & (jnp.arange(_ROWS_PER_DRAW) == 0)
    counts = jnp.where(is_log_itself[..., None], 1, counts) * (position >= 0)
    sums = einsum("re,ek->rk", counts.astype(table.dtype).reshape(-1, len(table)), table)
    return sums.reshape(len(draws), _ROWS_PER_DRAW, -1)


def _weigh(block: Block, quantities: ToWeigh) -> Weighted:
    # An episode that has ended keeps its weight. One that drops out, like padding, has none.
    keeps_weight = block.is_episode & ~block.drops_out
    after_end = jnp.where(keeps_weight, 0, -jnp.inf)[:, None]
    return weigh(
        log_ratios=jnp.where(block.is_decision, quantities.log_ratios, after_end),
        terms=jax.tree.map(block.masked, quantities.terms),
        returns=quantities.returns,
    )


def _chunk_size(block: Block, rows: int) -> int:
    """A number of episodes that divides the block's."""
    limit = min(
        scaled_chunk(_COUNTS_PER_CHUNK) // rows, scaled_chunk(_DECISIONS_PER_CHUNK) // block.width
    )
    if block.reward.dtype == jnp.float32:
        limit = min(limit, _MOST_FLOAT32_EPISODES)
    episodes = len(block.lengths)
    return episodes if episodes <= limit else gcd(episodes, 1 << max(limit.bit_length() - 1, 0))
