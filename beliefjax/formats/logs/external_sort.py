"""Sorting a log's rows by episode on disk, with DuckDB."""

import tempfile
from collections.abc import Iterator
from itertools import chain

import duckdb
import numpy as np
import pyarrow as pa

from beliefjax.data.tables.sources import ROWS_AT_ONCE
from beliefjax.errors import WriteError, writing_temporary_files
from beliefjax.formats.logs import episodes
from beliefjax.formats.logs.episodes import Runs
from beliefjax.formats.logs.pieces import Rows

_SORTING_MEMORY = "400MB"


def _to_record_batch(rows: Rows) -> pa.RecordBatch:
    keys = pa.record_batch(episodes.natural_sort_keys(rows.runs.labels))
    keys = keys.take(np.repeat(np.arange(len(keys)), rows.runs.lengths))
    columns = dict(zip(keys.schema.names, keys.columns, strict=True))
    columns["source_row"] = np.arange(rows.source_rows[0], rows.source_rows[-1] + 1)
    # To DuckDB, names that differ in letter case are the same, so the columns go by number.
    for number, (_, column) in enumerate(sorted(rows.columns.items())):
        # Times travel as integers, so that they come back as they were.
        columns[f"column{number}"] = column.view(np.int64) if column.dtype.kind in "mM" else column
    return pa.record_batch(columns)


def _from_record_batch(batch: pa.RecordBatch, like: Rows) -> Rows:
    columns = {
        role: batch[f"column{number}"].to_numpy(zero_copy_only=False).astype(column.dtype)
        for number, (role, column) in enumerate(sorted(like.columns.items()))
    }
    return Rows(Runs.of(batch["label"]), columns, batch["source_row"].to_numpy())


def sorted_by_episode(batches: Iterator[Rows]) -> Iterator[Rows]:
    """A stable sort by episode, in bounded memory."""
    first = next(batches)
    keys = ", ".join([*episodes.natural_sort_keys(first.runs.labels), "source_row"])
    unsorted = pa.RecordBatchReader.from_batches(
        _to_record_batch(first).schema, map(_to_record_batch, chain([first], batches))
    )
    with (
        writing_temporary_files(),
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(
            config={"temp_directory": folder, "memory_limit": _SORTING_MEMORY, "threads": "2"}
        ) as database,
    ):
        database.execute("SET enable_progress_bar = false")
        try:
            for batch in database.from_arrow(unsorted).order(keys).to_arrow_reader(ROWS_AT_ONCE):
                yield _from_record_batch(batch, like=first)
        except (duckdb.Error, OSError) as error:
            raise WriteError(f"{folder}: the log could not be sorted there: {error}") from None
