"""Sums over episodes, for the log itself and for each of many resamples at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from beliefjax.errors import InputError
from beliefjax.offline.decisions import Decisions
from beliefjax.offline.estimators import Weighted
from beliefjax.offline.products import product
from beliefjax.offline.steps import Steps
from beliefjax.offline.summaries import Scaled

_MOST_MULTINOMIAL = 2**12
"""With more episodes, or several pieces, counts are independent and Poisson."""
_ENTRIES_AT_ONCE, _COUNTS_AT_ONCE, _MOST_SUMS = 2**15, 2**18, 2**24
_POISSON = np.searchsorted(
    scipy.special.pdtr(np.arange(12), 1), (np.arange(2**16) + 0.5) / 2**16
).astype(np.uint8)


class Quantities(NamedTuple):
    """What to sum. The weights and `by_step` have an entry for each decision."""

    log_weights: np.ndarray
    """Each one's own factor; W is the running product."""
    by_step: Sequence[np.ndarray] = ()
    final: Sequence[np.ndarray] = ()
    """For each episode."""


def _blocks(steps: Steps) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Episodes of about one length, with the place of each decision and whether there is one."""
    order = np.argsort(-steps.lengths, kind="stable")
    while len(order):
        width = max(int(steps.lengths[order[0]]), 1)
        episodes, order = np.split(order, [np.clip(_ENTRIES_AT_ONCE // width, 64, 2**12)])
        used = np.arange(width) < steps.lengths[episodes, None]
        yield episodes, np.where(used, steps.starts[episodes, None] + np.arange(width), 0), used


def _inside(values: np.ndarray, places: np.ndarray, used: np.ndarray) -> np.ndarray:
    found = values.take(places) if len(values) else np.zeros(places.shape)
    found[~used] = 0
    return found


def _counts(steps: Steps, resamples: int) -> Callable[[np.ndarray, slice], np.ndarray]:
    """A function from episodes and resamples to counts. Resample 0 is the log itself."""
    rng, size = steps.random(1), len(steps.lengths)
    if size <= _MOST_MULTINOMIAL and not steps.place:
        drawn = [
            np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(resamples)
        ]
        table = np.array([np.ones(size), *drawn], np.uint8)
        return lambda episodes, part: table[part, episodes]

    def draw(episodes: np.ndarray, part: slice) -> np.ndarray:
        shape = (min(part.stop, resamples + 1) - part.start, len(episodes))
        bits = rng.bit_generator.random_raw(shape[0] * shape[1] // 4 + 1).view(np.uint16)
        counts = _POISSON.take(bits[: shape[0] * shape[1]]).reshape(shape)
        counts[: int(part.start == 0)] = 1
        return counts

    return draw


def _add(total: Weighted, shift: np.ndarray, sums: np.ndarray) -> None:
    """Add a block's flat sums. Its episodes keep their weights after its last step."""
    width, (rows, kinds, _) = len(shift), total.by_step.shape
    shift = np.pad(shift, (0, len(total.shift) - width), mode="edge")
    common = np.maximum(total.shift, shift)
    old, new = np.exp(total.shift - common), np.exp(shift - common)
    if (old < 1).any():
        total.by_step[:] *= old
        total.final[:] *= old[-1]
    by_step, total.shift[:] = sums[:, : kinds * width].reshape(rows, kinds, width), common
    total.by_step[:, :, :width] += by_step * new[:width]
    total.by_step[:, 0, width:] += by_step[:, 0, -1:] * new[width:]
    total.final[:] += sums[:, kinds * width :] * new[-1]


def _piece(
    steps: Steps, wanted: Sequence[Quantities], plain: Sequence[np.ndarray], resamples: int
) -> tuple[list[Weighted], np.ndarray]:
    """The weighted sums [1 + resamples, ...]; and the count and the sums of `plain` [kind, ...]."""
    rows, length = resamples + 1, steps.shape[0]
    counts, means = _counts(steps, resamples), np.zeros((rows, 1 + len(plain)))
    totals = [
        Weighted(
            np.full(length, -np.inf),
            np.zeros((rows, 1 + len(q.by_step), length)),
            np.zeros((rows, 1 + len(q.final))),
        )
        for q in wanted
    ]
    for episodes, places, used in _blocks(steps):
        each = [
            Weighted.of(
                _inside(q.log_weights, places, used).cumsum(axis=1),
                [_inside(values, places, used) for values in q.by_step],
                [values[episodes] for values in q.final],
            )
            for q in wanted
        ]
        parts = [np.hstack([one.by_step.reshape(len(episodes), -1), one.final]) for one in each]
        table = np.column_stack([*parts, np.ones(len(episodes)), *(x[episodes] for x in plain)])
        size = _COUNTS_AT_ONCE // len(episodes)
        sums = product((counts(episodes, slice(i, i + size)) for i in range(0, rows, size)), table)
        *split, rest = np.split(
            sums, np.cumsum([part.shape[1] for part in parts], dtype=int), axis=1
        )
        for total, one, part in zip(totals, each, split, strict=True):
            _add(total, one.shift, part)
        means += rest
    return totals, means.T


def resampled(
    decisions: Decisions, terms: Callable[[Steps], tuple[list[Quantities], Any]], resamples: int
) -> tuple[list[Weighted], np.ndarray, Any]:
    """[1 + resamples, ...]: the weighted sums, the count of episodes, and the means of the rest.

    `terms` gives a piece's quantities, and a pytree of arrays [episode]. The resamples depend on
    the seed and the pieces alone, so any two results are paired.
    """
    if (resamples + 1) * decisions.shape[0] > _MOST_SUMS:
        raise InputError(f"resamples × steps may be at most {_MOST_SUMS:,}; lower one of them")

    def summary(steps: Steps) -> tuple:
        wanted, plain = terms(steps)
        leaves, tree = jax.tree.flatten(plain)
        totals, (count, *sums) = _piece(steps, wanted, leaves, resamples)
        scaled = [(Scaled(x.shift, x.by_step), Scaled(x.shift[-1], x.final)) for x in totals]
        return scaled, count, jax.tree.unflatten(tree, sums)

    scaled, count, sums = decisions.fold(summary)
    # Poisson counts may leave nothing of a very small log, which then stands for that resample.
    rows = slice(None) if count.all() else np.arange(len(count)) * (count > 0)
    totals = [Weighted(each.shift, each.sums[rows], final.sums[rows]) for each, final in scaled]
    return totals, count[rows], jax.tree.map(lambda total: total[rows] / count[rows], sums)
