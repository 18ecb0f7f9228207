"""A sparse matrix's entries by column, in the hybrid format of Bell and Garland (2009).

The first few entries of every column form padded layers (ELLPACK), which a product reads by
gathers that fuse and run on every core. The rest of the few long columns, such as an absorbing
state's, stay in a list (COO), which needs a scatter.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from beliefjax.compute.arrays import StaticIndex

_SCATTER_COST = 4
"""Of an entry of the list, in entries of a layer."""
_DEEPEST = 16
"""A product is written out term by term, so the number of layers is also its program's size."""


class Entries(NamedTuple):
    """Some of each matrix's stored entries, as [count, entry], padded with zeros."""

    place: StaticIndex
    """Among the stored entries; one past the last, for padding."""
    row: StaticIndex


class ByColumn(NamedTuple):
    """Every stored entry is in one layer, or else in the rest."""

    layers: tuple[Entries, ...]
    """Each has one entry for every column."""
    rest: Entries
    rest_column: StaticIndex


@lru_cache(8)
def by_column(rows: StaticIndex, columns: StaticIndex, width: int) -> ByColumn:
    """For the coordinate lists of `Sparse`, at the depth that costs least."""
    count, stored = columns.host.shape
    order = np.argsort(columns.host, axis=1, kind="stable")
    column = np.take_along_axis(columns.host, order, axis=1)
    is_first = np.diff(column, axis=1, prepend=-1) != 0
    rank = np.arange(stored) - np.maximum.accumulate(np.arange(stored) * is_first, axis=1)
    rank[column == width] = -1

    left_over = [int((rank >= depth).sum(axis=1).max()) for depth in range(1, _DEEPEST + 1)]
    depth = 1 + int(np.argmin(np.arange(_DEEPEST) * width + _SCATTER_COST * np.array(left_over)))

    def at(places: np.ndarray, coordinates: StaticIndex) -> StaticIndex:
        return StaticIndex(
            np.take_along_axis(np.pad(coordinates.host, ((0, 0), (0, 1))), places, 1)
        )

    def layer(number: int) -> Entries:
        places, (matrix, entry) = np.full((count, width), stored), np.nonzero(rank == number)
        places[matrix, column[matrix, entry]] = order[matrix, entry]
        return Entries(StaticIndex(places), at(places, rows))

    rest, is_left = np.full((count, left_over[depth - 1]), stored), rank >= depth
    rest[np.arange(rest.shape[1]) < is_left.sum(axis=1)[:, None]] = order[is_left]
    layers = tuple(map(layer, range(depth)))
    return ByColumn(layers, Entries(StaticIndex(rest), at(rest, rows)), at(rest, columns))
