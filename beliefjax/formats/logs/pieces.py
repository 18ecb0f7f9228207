"""From a log's rows as they come, to pieces of whole episodes in the order of their labels.

Rows that do not fit in one piece are spooled to disk. If their episodes are out of order, they are
sorted there (`external_sort`).
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beliefjax import formats
from beliefjax.compute.streams import Spool
from beliefjax.errors import InputError
from beliefjax.formats.logs import episodes
from beliefjax.formats.logs.episodes import Runs


class Rows(NamedTuple):
    """Some decoded rows of a log."""

    runs: Runs
    """The episode column."""
    columns: dict[str, np.ndarray]
    """The other columns, by role."""
    source_rows: range | np.ndarray
    """Each row's number in the table, for messages."""

    def split(self, run: int) -> tuple["Rows", "Rows"]:
        """The rows before this run of the episode column, and the rest."""
        row = int(self.runs.lengths[:run].sum())
        return self._slice(slice(run), slice(row)), self._slice(slice(run, None), slice(row, None))

    def _slice(self, runs: slice, rows: slice) -> "Rows":
        return Rows(
            runs=Runs(self.runs.labels[runs], self.runs.lengths[runs]),
            columns={role: column[rows] for role, column in self.columns.items()},
            source_rows=self.source_rows[rows],
        )


def _concatenate(parts: Sequence[Rows], dtypes: Mapping[str, np.dtype]) -> Rows:
    """Join the parts, in these types. This empties their columns as it goes, to save memory."""
    runs = Runs(
        labels=pa.concat_arrays([part.runs.labels for part in parts]),
        lengths=np.concatenate([part.runs.lengths for part in parts]),
    )
    columns = {
        role: np.concatenate([part.columns.pop(role) for part in parts], dtype=dtypes[role])
        for role in list(parts[0].columns)
    }
    first, last = parts[0].source_rows, parts[-1].source_rows
    if isinstance(first, range) and isinstance(last, range):
        return Rows(runs, columns, range(first[0], last[-1] + 1))
    return Rows(runs, columns, np.concatenate([part.source_rows for part in parts]))


def downcast(values: np.ndarray) -> np.ndarray:
    """Integers in the smallest signed type that holds them. Other arrays are left alone."""
    if values.dtype.kind != "i" or not len(values):
        return values
    magnitude = max(-1 - int(values.min()), int(values.max()))
    return values.astype(np.min_scalar_type(-1 - magnitude), copy=False)


class RowBuffer:
    """All of a log's rows: in memory while they fit in one piece, and otherwise on disk."""

    def __init__(self, piece_rows: float, row_bytes: float = math.inf) -> None:
        """A piece has fewer rows, in proportion, if they are wider than `row_bytes`."""
        self._row_bytes = row_bytes
        self.integer_labels = True
        """Whether every episode's label is an integer."""
        self._piece_rows = piece_rows
        self._row_count = 0
        self._batches: list[Rows] | Spool[Rows] = []
        self._label_types: set[pa.DataType] = set()
        self._dtypes: dict[str, np.dtype] = {}
        self._ascends, self._last_label = True, -math.inf
        """Whether the labels so far are integers in order."""

    @property
    def in_memory(self) -> bool:
        """Whether the rows fit in one piece."""
        return self._row_count <= self._piece_rows

    def add(self, rows: Rows) -> None:
        """Append these rows."""
        if not self._row_count:
            width = sum(column.itemsize for column in rows.columns.values())
            self._piece_rows *= min(self._row_bytes / max(width, 1), 1)
        self._row_count += len(rows.source_rows)
        self._label_types.add(rows.runs.labels.type)
        self.integer_labels = self.integer_labels and episodes.are_integers(rows.runs.labels)
        self._ascends = self._ascends and episodes.are_ascending_integers(rows.runs.labels)
        if self._ascends:
            self._ascends = rows.runs.labels[0].as_py() >= self._last_label
            self._last_label = rows.runs.labels[-1].as_py()
        for role, column in rows.columns.items():
            dtype = self._dtypes.get(role, column.dtype)
            if (dtype.kind in "iuf") != (column.dtype.kind in "iuf"):
                raise InputError(f"the {role} column holds both times and numbers")
            self._dtypes[role] = np.result_type(dtype, column.dtype)
        if not self.in_memory:
            compact = {role: downcast(column) for role, column in rows.columns.items()}
            rows = rows._replace(columns=compact)
            if isinstance(self._batches, list):
                self._batches = Spool(self._batches)
        self._batches.append(rows)

    def batches(self, integer_labels: bool) -> Iterator[Rows]:
        """The batches, with one type for the labels. Other integers may be `downcast`."""
        for (labels, lengths), columns, source_rows in self._batches:
            if not integer_labels:
                labels = labels.cast(pa.string())
            elif len(self._label_types) > 1 or not pa.types.is_integer(labels.type):
                labels = episodes.as_integers(labels)
            yield Rows(Runs(labels, lengths), columns, source_rows)

    def copy(self) -> Rows:
        """All the rows so far, once they are on disk."""
        return _concatenate(list(self.batches(self.integer_labels)), self._dtypes)

    def pieces(
        self,
        integer_labels: bool,
        relabel: Callable[[Iterator[Rows]], Iterator[Rows]] | None = None,
    ) -> Iterator[Rows]:
        """Pieces of whole episodes. `integer_labels` speaks for the rows of every process."""

        def labelled() -> Iterator[Rows]:
            return (relabel or iter)(self.batches(integer_labels))

        batches = labelled()
        if self.in_memory:
            return iter([_concatenate(list(batches), self._dtypes)])
        is_known_sorted = self._ascends and integer_labels and relabel is None
        if not (is_known_sorted or _is_sorted(rows.runs.labels for rows in labelled())):
            batches = formats.sorted_by_episode(map(self._with_one_type, batches))
        pieces = _cut_between_episodes(batches, self._piece_rows)
        return (_concatenate(parts, self._dtypes) for parts in pieces)

    def _with_one_type(self, rows: Rows) -> Rows:
        columns = {
            role: x.astype(self._dtypes[role], copy=False) for role, x in rows.columns.items()
        }
        return rows._replace(columns=columns)


def _is_sorted(label_batches: Iterable[pa.Array]) -> bool:
    previous: list[pa.Array] = []
    for labels in label_batches:
        _, rank = episodes.rank_labels(pa.concat_arrays([*previous, labels]))
        if (np.diff(rank) < 0).any():
            return False
        previous = [labels[-1:]]
    return True


def _cut_between_episodes(batches: Iterable[Rows], piece_rows: float) -> Iterator[list[Rows]]:
    """The parts of each piece of sorted rows. A piece ends with the episode that fills it."""
    pending: list[Rows] = []
    pending_rows = 0
    for rows in batches:
        while pending_rows + len(rows.source_rows) > piece_rows:
            labels, lengths = rows.runs
            filling_run = int(np.searchsorted(np.cumsum(lengths), piece_rows - pending_rows))
            is_full = pending_rows >= piece_rows
            last_episode = pending[-1].runs.labels[-1] if is_full else labels[filling_run]
            cut = pc.index(pc.not_equal(labels, last_episode), True, start=filling_run).as_py()
            if cut < 0:
                # That episode may go on in the next batch.
                break
            head, rows = rows.split(cut)
            yield [*pending, head] if cut > 0 else pending
            pending, pending_rows = [], 0
        pending.append(rows)
        pending_rows += len(rows.source_rows)
    yield pending
