"""Filtering a log of any size in bounded memory, one block of episodes at a time.

All blocks have one shape, so that the filter and the planner are compiled once. The stages
overlap: while the caller uses one block, later ones are filtered, and the next is read and padded.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from beliefjax.app.terminal import Terminal
from beliefjax.belief.filtering import filter_histories
from beliefjax.compute.arrays import NDArray
from beliefjax.compute.chunks import bucket
from beliefjax.compute.devices import scaled_budget, shard_count
from beliefjax.compute.padding import COMPILATION_COST
from beliefjax.compute.profile import profile
from beliefjax.compute.program_cache import jit_small
from beliefjax.compute.streams import prefetch
from beliefjax.compute.threads import in_this_context
from beliefjax.data.histories import Histories
from beliefjax.data.log import Log, batches, select_episodes
from beliefjax.data.streamed import StreamedLog, concatenate
from beliefjax.errors import InputError
from beliefjax.model.kernels import update_cost
from beliefjax.model.pomdp import POMDP

# The size of a block on a CPU; `scaled_budget` scales the upper limits for an accelerator.
_MIN_EPISODES = 16
_MAX_EPISODES = 2**16
_MAX_STEPS = 2**22
_MAX_BELIEF_ENTRIES = 2**21
_MAX_DISCARDED_COST = COMPILATION_COST / 10
_BLOCKS_AHEAD = 4
"""So many may be filtered ahead, as while the planner is compiled."""

_Batch = tuple[Int[np.ndarray, " row"], Histories]
"""Histories of similar lengths, after their row numbers in the block."""


class FilteredBlock(NamedTuple):
    """Consecutive episodes of a log, with the filter's result for each."""

    episodes: Shaped[np.ndarray, " episode"]
    """Their labels."""
    belief: Float[NDArray, "padded_episode state"]
    """Padded with rows of zeros to the size that all blocks share. An accelerator keeps it."""
    log_likelihood: Float[np.ndarray, " episode"]
    impossible_at: Int[np.ndarray, " episode"]
    """The first step of probability zero, or -1."""
    log: Log | None = None

    @property
    def impossible(self) -> Bool[np.ndarray, " episode"]:
        """Which episodes have probability zero."""
        return self.impossible_at >= 0


def compile_filter(model: POMDP, beginning: Log, terminal: Terminal) -> int | None:
    """Filter one block from the beginning of a log, only so that the filter is compiled.

    Return the block's size; or None if later blocks may differ from it, or the work is not small.
    """
    # The last episode may be cut short.
    beginning = select_episodes(beginning, slice(-1))
    if not len(beginning) or np.ptp(beginning.lengths) or beginning.lengths[0] < 2:
        return None
    size = bucket(_max_block_size(model, StreamedLog.of(beginning)))
    cost = size * int(beginning.lengths[0]) * update_cost(model.kernel)
    if size > len(beginning) or cost > _MAX_DISCARDED_COST:
        return None
    # Whatever is wrong with the log is reported once all of it has been read.
    with terminal.timing("compiling"), suppress(InputError):
        for _, histories in batches(beginning, np.arange(size), size):
            filter_histories(model, histories)
    return size


def filtered_blocks(
    model: POMDP, log: StreamedLog, terminal: Terminal, compiled_size: int | None = None
) -> Iterator[FilteredBlock]:
    """Filter this process's episodes, in blocks of the size from `compile_filter` if it suits."""
    total, limit = math.ceil(log.episodes / jax.process_count()), _max_block_size(model, log)
    size = even_block_size(total, limit)
    if compiled_size is not None and compiled_size <= bucket(limit):
        size = compiled_size

    def with_batches(episodes: Log) -> tuple[Log, list[_Batch]]:
        return episodes, list(batches(episodes, np.arange(len(episodes)), size))

    def filtered(padded: tuple[Log, list[_Batch]]) -> FilteredBlock:
        with terminal.timing("filtering"):
            return _filter_block(model, *padded, size)

    with ExitStack() as stages:
        padded = stages.enter_context(closing(prefetch(map(with_batches, _regroup(log, size)))))
        blocks: Iterator[FilteredBlock] = map(in_this_context(filtered), padded)
        # Several devices must get their programs in one order, and an accelerator's are queued.
        if total > size and shard_count() == 1 and not profile().is_accelerator:
            blocks = stages.enter_context(closing(prefetch(blocks, _BLOCKS_AHEAD)))
        done = 0
        for block in blocks:
            yield block
            done += len(block.episodes)
            terminal.progress("episodes", done, total)


def even_block_size(total: int, limit: int) -> int:
    """A size that splits `total` evenly into the fewest blocks of about `limit` or less."""
    block_count = math.ceil(total / limit)
    return bucket(math.ceil(total / block_count))


def first_episode(log: Log) -> Log:
    """A copy of the log's first episode, which does not keep the rest in memory."""
    return _copy_of(log, slice(1))


def _copy_of(log: Log, episodes: slice) -> Log:
    return concatenate([select_episodes(log, episodes)])


def _max_block_size(model: POMDP, log: StreamedLog) -> int:
    by_beliefs = scaled_budget(_MAX_BELIEF_ENTRIES) // len(model.start)
    # Long episodes make short blocks, so that a block is no larger than a piece of the log.
    width = max(len(model.channels) + len(model.covariates), 1)
    by_steps = scaled_budget(_MAX_STEPS) * log.episodes // max(log.steps * width, 1)
    return max(min(scaled_budget(_MAX_EPISODES), by_beliefs, by_steps), _MIN_EPISODES)


def _regroup(log: StreamedLog, size: int) -> Iterator[Log]:
    """Cut and join the log's pieces into blocks of `size` episodes. The last may be shorter."""
    leftovers: list[Log] = []
    for piece in log:
        start = 0
        needed = size - sum(map(len, leftovers))
        while start + needed <= len(piece):
            episodes = select_episodes(piece, slice(start, start + needed))
            yield concatenate([*leftovers, episodes]) if leftovers else episodes
            start += needed
            leftovers, needed = [], size
        if start < len(piece):
            leftovers.append(_copy_of(piece, slice(start, None)))
    if leftovers:
        yield concatenate(leftovers)


def _filter_block(model: POMDP, log: Log, padded_batches: list[_Batch], size: int) -> FilteredBlock:
    log_likelihoods, first_impossible = np.zeros(len(log), model.dtype), np.zeros(len(log), int)
    beliefs = []
    # All batches are launched before the first is awaited.
    results = [filter_histories(model, histories) for _, histories in padded_batches]
    for (rows, histories), result in zip(padded_batches, results, strict=True):
        log_likelihood, impossible_at = jax.device_get(
            (result.log_likelihood, result.impossible_at)
        )
        if log.passive and log.initial is not None and (impossible_at >= 0).any():
            impossible_at = _passive_position(model, histories, impossible_at)
        log_likelihoods[rows] = log_likelihood[: len(rows)]
        first_impossible[rows] = impossible_at[: len(rows)]
        beliefs.append((rows, result.belief))
    return FilteredBlock(
        episodes=log.episodes,
        belief=_in_order(beliefs, size),
        log_likelihood=log_likelihoods,
        impossible_at=first_impossible,
        log=log,
    )


def _in_order(
    batches: list[tuple[Int[np.ndarray, " row"], Float[Array, "padded_row state"]]], size: int
) -> Float[NDArray, "size state"]:
    """The batches' beliefs at their rows of one array, in which any other row is zero."""
    first_rows, first = batches[0]
    if len(first) == size and np.array_equal(first_rows, np.arange(size)):
        return first
    if profile().is_accelerator:
        block = None
        for rows, beliefs in batches:
            padded_rows = np.pad(rows, (0, len(beliefs) - len(rows)), constant_values=size)
            block = _with_rows(block, padded_rows.astype(np.int32), beliefs, size=size)
        return cast(Array, block)
    on_host = np.zeros((size, first.shape[1]), first.dtype)
    for rows, beliefs in batches:
        on_host[rows] = np.asarray(beliefs)[: len(rows)]
    return on_host


@jit_small
def _with_rows(block: Array | None, rows: Array, beliefs: Array, *, size: int) -> Array:
    block = jnp.zeros((size, beliefs.shape[1]), beliefs.dtype) if block is None else block
    return block.at[rows].set(beliefs, mode="drop")


def _passive_position(
    model: POMDP, histories: Histories, impossible_at: Int[np.ndarray, " episode"]
) -> Int[np.ndarray, " episode"]:
    """The position of the impossible observation in a sequence that has no actions.

    The filter counts both the first observation and the one after the first move as step 0. A
    passive log has a row for each, so every later observation is one further on.
    """
    initial = filter_histories(model, replace(histories, lengths=0 * histories.lengths))
    begins_possibly = np.asarray(initial.impossible_at) < 0
    return impossible_at + (begins_possibly & (impossible_at >= 0))
