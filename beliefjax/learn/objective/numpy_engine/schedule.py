"""The order in which the NumPy forward-backward pass reads an encoded log.

It is worked out once, so that each of the pass's operations is on contiguous arrays that fit the
cache. There are two levels. A *block* is a set of episodes that advance together, one time step for
each operation. A *group* is a set of blocks whose forward and backward messages are stored
together, and then summed into the gradient.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from beliefjax.compute.ragged import groups, ranges
from beliefjax.learn.objective.numpy_engine.pair_encoding import EncodedLog
from beliefjax.learn.objective.numpy_engine.step_matrices import Matrices

_BYTES_PER_OPERATION = 2**20
_STORED_MESSAGE_BYTES = 2**22
_BYTES_WORTH_THREADS = 2**23
_TAKE_ADVANTAGE = 4
_BUCKET_RATIO = 1.7
"""The counts of the symbols in a bucket differ by at most this factor, which bounds its padding."""


class Shape(NamedTuple):
    """What a schedule is made for."""

    states: int
    models: int
    dtype: np.dtype

    @property
    def message_bytes(self) -> int:
        """The size of all models' messages at one position."""
        return self.states * self.models * self.dtype.itemsize

    @property
    def matrix_bytes(self) -> int:
        """The size of all models' matrices for one symbol."""
        return self.states * self.message_bytes


class IndexedAdd:
    """`total[:, :, symbols] += matrices`, for distinct symbols that are all below `count`."""

    def __init__(self, symbols: Int[np.ndarray, " symbol"], count: int) -> None:
        self._symbols = symbols
        self._source = None
        # `take` is several times as fast as an indexed assignment, so it pays unless few occur.
        if count < _TAKE_ADVANTAGE * len(symbols):
            self._source = np.full(count, len(symbols))
            self._source[symbols] = np.arange(len(symbols))

    def __call__(self, total: Matrices, matrices: Matrices) -> None:
        """Add in place. `matrices` has one more symbol at its end, whose matrix is zero."""
        if self._source is None:
            total[:, :, self._symbols] += matrices[:, :, :-1]
        else:
            total[:, :, : len(self._source)] += matrices.take(self._source, 2)


class ScatterAdd:
    """`total[:, :, symbols] += matrices` where symbols may repeat: a fast `np.add.at`."""

    def __init__(self, symbols: Int[np.ndarray, " symbol"], shape: Shape) -> None:
        distinct, target = np.unique(symbols, return_inverse=True)
        self._add = IndexedAdd(distinct, distinct[-1] + 1)
        cells, sums = shape.states**2, len(distinct) + 1
        rows = (sums * np.arange(cells)[:, None] + target).ravel().astype(np.int32)
        column_starts = np.arange(len(rows) + 1, dtype=np.int32)
        parts = (np.ones(len(rows), shape.dtype), rows, column_starts)
        self._summation = scipy.sparse.csc_array(parts, (cells * sums, len(rows)))

    def __call__(self, total: Matrices, matrices: np.ndarray) -> None:
        """Add in place."""
        states, _, _, models = total.shape
        sums = self._summation @ matrices.reshape(-1, models)
        self._add(total, sums.reshape(states, states, -1, models))


class PairChunk(NamedTuple):
    """Consecutive pair symbols, whose matrices are computed in one operation."""

    symbols: slice
    left: Int[np.ndarray, " pair"]
    right: Int[np.ndarray, " pair"]
    add_to_halves: ScatterAdd


class Bucket(NamedTuple):
    """Symbols that occur about equally often in a group."""

    symbols: slice
    """Which of the group's distinct symbols they are."""
    positions: Int[np.ndarray, "occurrence symbol"]
    """Where each occurs, padded with the position after the group's last."""


class Group(NamedTuple):
    """The symbols of some episodes, ordered by block, then by time, and then by episode."""

    symbols: Int[np.ndarray, " position"]
    weights: Float[np.ndarray, " position"]
    """The weight of each position's episode."""
    blocks: list[list[slice]]
    """For each block, the positions of each time step.

    The longest episodes come first, so those that continue are a prefix of the step before.
    """
    buckets: list[Bucket]
    add_to_symbols: IndexedAdd
    """It takes a matrix for each distinct symbol, in the order of the buckets."""


def pair_chunks(encoded: EncodedLog, shape: Shape) -> list[PairChunk]:
    """The pair symbols, in an order in which each comes after its halves."""
    chunk_size = 2 * _BYTES_PER_OPERATION // shape.matrix_bytes
    chunks = []
    first_symbol = encoded.alphabet.size
    for halves in encoded.pairs:
        for part in _slices(halves.shape[1], chunk_size):
            chunk = PairChunk(
                symbols=slice(first_symbol + part.start, first_symbol + part.stop),
                left=halves[0, part],
                right=halves[1, part],
                add_to_halves=ScatterAdd(halves[:, part].ravel(), shape),
            )
            chunks.append(chunk)
        first_symbol += halves.shape[1]
    return chunks


def episode_groups(encoded: EncodedLog, shape: Shape) -> list[Group]:
    """All episodes, from the longest to the shortest, in groups of about equal size."""
    block_size = max(_BYTES_PER_OPERATION // shape.matrix_bytes, 1)
    by_length = np.argsort(-encoded.lengths, kind="stable")
    ends = np.cumsum(encoded.lengths[by_length])
    count = _group_count(encoded, shape)
    cuts = np.unique(np.searchsorted(ends, np.arange(1, count) * ends[-1] / count))
    return [
        _group(encoded, episodes, block_size, bucket_size=shape.states * block_size)
        for episodes in np.split(by_length, cuts[cuts > 0])
    ]


def _group_count(encoded: EncodedLog, shape: Shape) -> int:
    """Threads take a group each, so where they pay the count is even.

    It does not depend on the cores, so that every machine sums in the same order.
    """
    positions, episodes = len(encoded.symbols), len(encoded.lengths)
    if positions * shape.matrix_bytes < _BYTES_WORTH_THREADS:
        return 1
    to_fit = 2 * math.ceil(positions * shape.message_bytes / (2 * _STORED_MESSAGE_BYTES))
    with_long_operations = 4 * episodes * shape.matrix_bytes // _BYTES_PER_OPERATION
    return max(min(to_fit, with_long_operations), 1)


def _group(
    encoded: EncodedLog, episodes: Int[np.ndarray, " episode"], block_size: int, bucket_size: int
) -> Group:
    lengths = encoded.lengths[episodes]
    starts = (np.cumsum(encoded.lengths) - encoded.lengths)[episodes]
    longest = lengths[0]
    blocks = -(-len(episodes) // block_size)
    member, time = ranges(np.zeros_like(episodes), lengths)
    # Positions with the same key, which stands for (block, time), are read in one operation.
    keys = member * blocks // len(episodes) * longest + time
    order = np.argsort(keys, kind="stable")
    distinct_keys, counts = np.unique(keys, return_counts=True)
    time_steps = [slice(start, end) for start, end in pairwise([0, *np.cumsum(counts).tolist()])]
    block_starts = np.flatnonzero(distinct_keys % longest == 0).tolist()
    symbols = encoded.symbols[(starts[member] + time)[order]]
    distinct, buckets = _buckets(symbols, bucket_size)
    return Group(
        symbols=symbols,
        weights=encoded.weights[episodes][member[order]].astype(float),
        blocks=[time_steps[start:end] for start, end in pairwise([*block_starts, len(time_steps)])],
        buckets=buckets,
        add_to_symbols=IndexedAdd(distinct, encoded.symbol_count),
    )


def _buckets(
    symbols: Int[np.ndarray, " position"], max_positions: int
) -> tuple[Int[np.ndarray, " distinct"], list[Bucket]]:
    """Each symbol's occurrences in rectangular arrays, so that one contraction sums over them."""
    by_symbol = np.argsort(symbols, kind="stable")
    counts = np.bincount(symbols)
    first_occurrence = np.cumsum(counts) - counts
    present = np.flatnonzero(counts)
    magnitudes = np.ceil(np.log(counts[present]) / np.log(_BUCKET_RATIO))
    distinct: list[int] = []
    buckets = []
    for _, index in groups(magnitudes):
        members = present[index]
        occurrence = np.arange(counts[members].max())[:, None]
        positions = by_symbol.take(first_occurrence[members] + occurrence, mode="clip")
        positions = np.where(occurrence < counts[members], positions, len(symbols))
        for part in _slices(len(members), max_positions // len(occurrence)):
            place = slice(len(distinct) + part.start, len(distinct) + part.stop)
            buckets.append(Bucket(symbols=place, positions=positions[:, part].copy()))
        distinct += members.tolist()
    return np.array(distinct), buckets


def _slices(length: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
