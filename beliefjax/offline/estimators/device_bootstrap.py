"""The Poisson bootstrap as one kernel, which makes both the counts and the table of terms.

A count is a function of the piece's key, the episode's place in the piece's random order and the
resample's number. So it does not depend on the blocks, the chunks, the precision or the devices.
"""

from dataclasses import replace
from math import gcd

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from beliefjax.compute.arrays import NDArray, einsum
from beliefjax.compute.devices import scaled_chunk, shard_rows
from beliefjax.offline.data.columns import Column
from beliefjax.offline.data.mergeable import MIN_LOG_SCALE, merge
from beliefjax.offline.device.block import Block
from beliefjax.offline.device.poisson import COUNTS_PER_DRAW, count_in, poisson_draws
from beliefjax.offline.estimators.summands import (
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


def sum_block(
    summands: Summands[Plain],
    continuation: Column | None,
    first: Int[Array, ""],
    block: Block,
    *,
    rows: int,
) -> Resampled[Plain]:
    """A block's sums on the log itself, and on `rows` − 1 resamples from the number `first` on."""
    draws = jnp.arange(-(-rows // COUNTS_PER_DRAW))
    size = _chunk_size(block, rows)

    def sum_chunk(index: Int[Array, ""]) -> Resampled[Plain]:
        chunk = block.rows(index * size, size)
        to_weigh, plain = summands(chunk)
        weighted = [_weigh(chunk, each.censored(continuation, chunk)) for each in to_weigh]

        def times_counts(table: Float[NDArray, "episode statistic"]) -> Array:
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


def _count_product(
    draws: Int[Array, " draw"],
    first: Int[Array, ""],
    key: UInt32[Array, " 2"],
    position: Int[Array, " episode"],
    table: Float[Array, "episode statistic"],
) -> Float[Array, "draw 4 statistic"]:
    packed = poisson_draws(key, first + draws, position)

    def product(byte: Int[Array, ""]) -> Float[Array, "draw statistic"]:
        is_log_itself = (draws[:, None] == 0) & (byte == 0)
        counts = jnp.where(is_log_itself, 1, count_in(packed, byte)) * (position >= 0)
        return einsum("de,ek->dk", counts.astype(table.dtype), table)

    # In one product for all four, the compiler would run the generator once for each.
    return jax.lax.map(product, jnp.arange(COUNTS_PER_DRAW)).swapaxes(0, 1)


def _weigh(block: Block, quantities: ToWeigh) -> Weighted:
    # An episode that has ended keeps its weight. One that drops out, like padding, has none.
    keeps_weight = block.is_episode & ~block.drops_out
    after_end = jnp.where(keeps_weight, 0, -jnp.inf)[:, None]
    log_ratios = jnp.where(block.is_decision, quantities.log_ratios, after_end)
    return weigh(
        log_weights=block.cumulative_sums(log_ratios),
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
