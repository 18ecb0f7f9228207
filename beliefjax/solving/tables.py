"""Columns that grow."""

from typing import Any

import numpy as np

from beliefjax.solving.meter import Meter


class Table:
    """Rows are appended in amortised constant time. Each column is an attribute."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._count = meter, 0
        self._stores: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self._count

    def __getattr__(self, name: str) -> Any:
        return self._stores[name][: self._count]

    def append(self, **columns: np.ndarray) -> np.ndarray:
        """Add rows, and give their numbers. An interruption leaves the table as it was."""
        first, end = self._count, self._count + len(next(iter(columns.values())))
        for name, column in columns.items():
            store = self._stores.get(name, column[:0])
            if end > len(store) or name not in self._stores:
                self._meter.reserve(store[:first].nbytes + column.nbytes)
                larger = np.empty((2 * end, *column.shape[1:]), column.dtype)
                larger[:first] = store[:first]
                store = self._stores[name] = larger
            store[first:end] = column
        self._count = end
        return np.arange(first, end)

    def keep(self, kept: np.ndarray) -> None:
        """Drop the other rows."""
        rows = np.flatnonzero(kept)
        for store in self._stores.values():
            store[: len(rows)] = store[rows]
        self._count = len(rows)
