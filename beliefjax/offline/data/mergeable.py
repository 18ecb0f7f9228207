"""Mergeable summaries: adding those of two pieces of a log gives the summary of both."""

from dataclasses import dataclass, field
from operator import add
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from beliefjax.compute.ragged import unique_counts

T = TypeVar("T")

MIN_LOG_SCALE = -1e30
"""It stands in for log 0, in float32 too, so that a difference of log-scales is never NaN."""
TINY = 1e-300
"""The floor of a divisor that is 0 only where its dividend is."""
SKETCH_CAPACITY = 2**20


class Mergeable:
    """A summary whose `+` is not that of its arrays."""


def merge(one: T, other: T) -> T:
    """Add two pytrees of arrays and of `Mergeable` summaries."""
    return jax.tree.map(add, one, other, is_leaf=lambda node: isinstance(node, Mergeable))


def group_totals(values: Float[np.ndarray, " n"], keys: Int[np.ndarray, " n"]) -> np.ndarray:
    """For each entry, the sum of the values that share its key."""
    group = unique_counts(keys)[1]
    return np.bincount(group, values)[group]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Maximum(Mergeable):
    """An elementwise running maximum."""

    value: np.ndarray

    @staticmethod
    def of(value: ArrayLike) -> "Maximum":
        """Start from one value or array."""
        return Maximum(np.asarray(value))

    def __add__(self, other: "Maximum") -> "Maximum":
        return Maximum(np.maximum(self.value, other.value))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ScaledSum(Mergeable):
    """The sum `scaled` × exp(`log_scale`), whose magnitude may be beyond a float's range."""

    log_scale: np.ndarray
    """It is finite, and broadcasts to `scaled`."""
    scaled: np.ndarray

    def __add__(self, other: "ScaledSum") -> "ScaledSum":
        log_scale = np.maximum(self.log_scale, other.log_scale)
        first, second = (part.scaled * np.exp(part.log_scale - log_scale) for part in (self, other))
        return ScaledSum(log_scale=log_scale, scaled=first + second)


@dataclass(frozen=True)
class KeyedSums(Mergeable):
    """Sums grouped by an integer key. Only the keys that occur are held, in increasing order."""

    keys: Int[np.ndarray, " key"]
    sums: Float[np.ndarray, "... key"]

    def __add__(self, other: "KeyedSums") -> "KeyedSums":
        keys, _, _ = unique_counts(np.concatenate([self.keys, other.keys]))
        sums = np.zeros((*self.sums.shape[:-1], len(keys)))
        for part in (self, other):
            sums[..., np.searchsorted(keys, part.keys)] += part.sums
        return KeyedSums(keys=keys, sums=sums)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class QuantileSketch(Mergeable):
    """An empirical distribution in bounded memory: its distinct values in order, and their counts.

    It is exact until a merge exceeds `SKETCH_CAPACITY`. Then the lowest bits of the mantissas are
    dropped, which rounds every value toward 0.
    """

    values: Float[np.ndarray, " value"]
    counts: Int[np.ndarray, " value"]
    dropped_bits: int = field(default=0, metadata={"static": True})

    @staticmethod
    def of(sample: Float[np.ndarray, " draw"]) -> "QuantileSketch":
        """The exact distribution of a sample."""
        values, counts = np.unique(sample.astype(float, copy=False), return_counts=True)
        return QuantileSketch(values=values, counts=counts)

    def __add__(self, other: "QuantileSketch") -> "QuantileSketch":
        values, counts = np.append(self.values, other.values), np.append(self.counts, other.counts)
        order = np.argsort(values, kind="stable")
        merged = _truncated(
            values[order], counts[order], max(self.dropped_bits, other.dropped_bits)
        )
        while len(merged.values) > SKETCH_CAPACITY and merged.dropped_bits < np.finfo(float).nmant:
            merged = _truncated(merged.values, merged.counts, merged.dropped_bits + 1)
        return merged


def _truncated(values: np.ndarray, counts: np.ndarray, bits: int) -> QuantileSketch:
    """Drop the lowest bits of sorted values, and merge those that become equal."""
    values = (values.view(np.int64) >> bits << bits).view(float)
    run_starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return QuantileSketch(
        values=values[run_starts], counts=np.add.reduceat(counts, run_starts), dropped_bits=bits
    )
