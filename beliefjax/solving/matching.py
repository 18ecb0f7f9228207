"""For each belief, the vector at its place with the greatest product: most of the solver's work."""

from typing import Any

import jax
import numpy as np

from beliefjax.compute.devices import shards, working
from beliefjax.solving import device
from beliefjax.solving.grouping import groups
from beliefjax.solving.meter import PRODUCT, Meter
from beliefjax.solving.tables import Table

_SCORES_AT_ONCE = 2**17


class _Shelf:
    """The vectors of one place."""

    def __init__(self, meter: Meter) -> None:
        self.table, self._meter = Table(meter), meter
        self._paged: tuple[int, Any] = (0, None)

    def _on_host(self, queries: np.ndarray, count: int) -> np.ndarray:
        vectors, length = self.table.vector, len(self.table)
        size, share = max(_SCORES_AT_ONCE // length, 64), -(-length // count)
        if count > 1:
            vectors = vectors[np.arange(share * count).reshape(share, count).T.ravel() % length]
        parts = [
            (queries[i : i + size] @ vectors.T).reshape(-1, count, share).argmax(axis=2)
            for i in range(0, len(queries), size)
        ]
        self._meter.spend(4, 0, len(queries) * length * (vectors.shape[1] + 10))
        found = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return (found * count + np.arange(count)) % length if count > 1 else found

    def _on_device(self, queries: np.ndarray, count: int, used: int, room: int) -> np.ndarray:
        vectors, length = self.table.vector, len(self.table)
        if self._paged[0] != length:
            self._meter.reserve(2 * room * device.PAGE * vectors[0].nbytes)
            pages = vectors[np.arange(used * device.PAGE) % length].reshape(used, device.PAGE, -1)
            self._paged = length, jax.device_put(device.padded(pages.swapaxes(1, 2), room))
        size = device.QUERIES * min(working(shards()), 16)
        parts = [
            device.best_vectors(
                device.padded(queries[i : i + size], size),
                self._paged[1],
                np.int32(used),
                count,
            )
            for i in range(0, len(queries), size)
        ]
        found = np.concatenate(parts)[: len(queries)] % length
        self._meter.spend(20, 0, 0.5 * len(queries) * length * (vectors.shape[1] + 30))
        return found

    def best(self, queries: np.ndarray, count: int) -> np.ndarray:
        """The vectors' numbers [n, count]."""
        vectors, used = self.table.vector, -(-len(self.table) // device.PAGE)
        queries, room = queries.astype(vectors.dtype, copy=False), device.capacity(used, 4, 8)
        work = len(queries) * vectors.size * PRODUCT
        large = len(queries) > 0.7 * device.QUERIES and len(vectors) > 1.4 * device.PAGE
        if large and self._meter.worth_compiling((room, count, vectors.dtype), work):
            return self.table.number[self._on_device(queries, count, used, room)]
        return self.table.number[self._on_host(queries, count)]


class Matcher:
    """Vectors by place, numbered in the order in which they were added."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._count = meter, 0
        self._shelves: dict[int, _Shelf] = {}

    def add(self, place: np.ndarray, vectors: np.ndarray) -> None:
        """More vectors."""
        numbers = self._count + np.arange(len(place))
        for key, rows in groups(place):
            if key not in self._shelves:
                self._shelves[key] = _Shelf(self._meter)
            self._shelves[key].table.append(number=numbers[rows], vector=vectors[rows])
        self._count += len(place)
        self._meter.spend(3 * min(len(place), len(self._shelves)), vectors.size)

    def best(self, place: np.ndarray, queries: np.ndarray, count: int = 1) -> np.ndarray:
        """Numbers [n, count], each the best of a share of the vectors; -1 if there is none."""
        found = np.full((len(place), count), -1)
        for key, rows in groups(place):
            if key in self._shelves:
                found[rows] = self._shelves[key].best(queries[rows], count)
        self._meter.spend(4, queries.size)
        return found
