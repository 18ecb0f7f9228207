"""Vectors -> discount * sum_z M_az (the vector that z links to), for a batch of nodes."""

from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse

from beliefjax.solving import device
from beliefjax.solving.grouping import grouped_product
from beliefjax.solving.meter import ENTRY
from beliefjax.solving.space import Space

NONE = -1
"""A link that leads nowhere."""

_LEAST_FOR_DEVICE = 2**17
_MOST_UNROLLED = 64
_MOST_IN_A_SPARSE_ROW = 8


class Pull:
    """There is a row for each segment of each node: first the sum over outcomes, then the moves.

    `count` is the number of vectors. `repeated` says that it pays to prepare for many calls.
    """

    def __init__(
        self, space: Space, first: np.ndarray, links: np.ndarray, count: int, repeated: bool
    ) -> None:
        self._space, self._nodes, self._repeated = space, len(links), repeated
        node, slot = np.nonzero(links != NONE)
        branch = first[node] + slot
        opens = np.diff(node * len(space.segment) + space.segment[branch], prepend=-1) != 0
        row, starts = np.cumsum(opens) - 1, np.flatnonzero(opens)
        lengths = np.diff(starts, append=len(row))
        # With the longest sums first, each term covers a leading slice of the rows.
        order = np.lexsort((space.matrix[branch[starts]], -lengths))
        places = (np.argsort(order)[row], np.arange(len(row)) - starts[row])
        self._linked = np.zeros((len(starts), lengths.max(initial=1)), np.int32)
        self._emitted = np.full_like(self._linked, len(space.emission) - 1)
        self._linked[places], self._emitted[places] = links[node, slot], space.row[branch]
        self._covered = np.bincount(places[1]).tolist()
        self._node, self._matrix = node[starts][order], space.matrix[branch[starts]][order]
        self.entries = len(row) * space.width
        self._room = device.capacity(max(count, len(starts)), 256, 2)
        self._on_device: Any = None
        space.meter.reserve(48 * self._room * space.width)
        rows = space.moves.shape[0]
        self._move = self._grouped_moves
        if repeated and space.moves.nnz <= _MOST_IN_A_SPARSE_ROW * rows:
            self._move = partial(lambda matrix, sums: matrix @ sums.ravel(), self._listed_moves())
        space.meter.spend(30, 50 * len(row))

    def _listed_moves(self) -> Any:
        space, width = self._space, self._space.width
        moves = space.moves[(self._matrix[:, None] * width + np.arange(width)).ravel()].tocoo()
        segment, state = np.divmod(moves.row, width)
        places = (self._node.astype(np.int32)[segment] * width + state, segment * width + moves.col)
        shape = (self._nodes * width, len(self._node) * width)
        space.meter.spend(60, 30 * moves.nnz)
        return scipy.sparse.csr_array((space.discount * moves.data, places), shape)

    def _grouped_moves(self, sums: np.ndarray) -> np.ndarray:
        space = self._space
        moved = space.discount * grouped_product(sums, self._matrix, space.backward, space.meter)
        places = (self._node[:, None] * space.width + np.arange(space.width)).ravel()
        return np.bincount(places, moved.ravel(), self._nodes * space.width)

    def _suits_device(self) -> bool:
        rows, terms = self._linked.shape
        large = self._repeated and self.entries >= _LEAST_FOR_DEVICE and 2 < terms <= _MOST_UNROLLED
        tight = rows * terms * self._space.width <= 3 * self.entries
        meter = self._space.meter
        return large and tight and meter.worth_compiling((self._room, terms), self.entries * ENTRY)

    def _sums(self, vectors: np.ndarray) -> np.ndarray:
        space = self._space
        if self._on_device is None and self._suits_device():
            tables = (device.padded(table, self._room) for table in (self._linked, self._emitted))
            self._on_device = jax.device_put((space.emission, *tables))
        if self._on_device is not None:
            space.meter.spend(30, 0.25 * self.entries)
            sums = device.weighted_sums(device.padded(vectors, self._room), *self._on_device)
            return np.asarray(sums)[: len(self._linked)]
        sums = np.zeros((len(self._linked), space.width))
        for linked, emitted, rows in zip(
            self._linked.T, self._emitted.T, self._covered, strict=False
        ):
            term = vectors.take(linked[:rows], axis=0)
            term *= space.emission.take(emitted[:rows], axis=0)
            sums[:rows] += term
        space.meter.spend(2 * len(self._covered), self.entries)
        return sums

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """Flat, as the vectors are."""
        if not self.entries:
            return np.zeros(self._nodes * self._space.width)
        self._space.meter.spend(8, 6 * self._nodes * self._space.width)
        return self._move(self._sums(vectors.reshape(-1, self._space.width)))
