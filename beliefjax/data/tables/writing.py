"""Writing a table in pieces, as CSV, TSV or Parquet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from beliefjax.data import files
from beliefjax.data.tables.cells import escape_formulas, is_text
from beliefjax.errors import InputError

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SAMPLED_CELLS = 2**12
_PAGE_BYTES = 2**18
"""A page of Parquet this small is still in the cache when it is compressed."""


def labelled(indices: ArrayLike, names: Sequence[str] | None) -> pa.Array:
    """A column of names, or of the indices where there are none. A negative index is empty."""
    indices = np.asarray(indices, np.int32).ravel()
    column = pa.array(indices, mask=indices < 0 if indices.min(initial=0) < 0 else None)
    return column if names is None else pa.DictionaryArray.from_arrays(column, pa.array(names))


def vectors(rows: np.ndarray, empty: np.ndarray) -> pa.Array:
    """A column with a list in each cell, but for the `empty` ones."""
    offsets = np.append(0, np.cumsum(~empty) * rows.shape[1]).astype(np.int32)
    values = rows[~empty] if empty.any() else rows
    return pa.ListArray.from_arrays(offsets, values.ravel(), mask=pa.array(empty))


def _for_csv(table: pa.Table, entries: Mapping[str, Sequence[str]]) -> pa.Table:
    """With a column for each entry of a list, and with labels safe to open in a spreadsheet."""
    columns = {}
    for header, chunked in zip(table.column_names, table.columns, strict=True):
        column = chunked.combine_chunks()
        if header in entries:
            for i, name in enumerate(entries[header]):
                columns[f"{header}_{name}"] = pc.list_element(column, i)
        else:
            columns[header] = escape_formulas(column) if is_text(column) else column
    return pa.table(columns)


def _open_writer(
    file: IO[bytes], first: pa.Table, extension: str
) -> pyarrow.csv.CSVWriter | pq.ParquetWriter:
    if extension in _DELIMITERS:
        options = pyarrow.csv.WriteOptions(delimiter=_DELIMITERS[extension])
        return pyarrow.csv.CSVWriter(file, first.schema, write_options=options)
    # Looking for repeats that are not there would be most of the time spent on a column.
    scalars = [field.name for field in first.schema if not pa.types.is_list(field.type)]
    return pq.ParquetWriter(
        file,
        first.schema,
        use_dictionary=[name for name in scalars if _has_repeats(first[name])],
        write_statistics=scalars,
        data_page_size=_PAGE_BYTES,
        store_schema=False,
    )


def _has_repeats(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary would halve it, judging by its first cells."""
    sample = column[:_SAMPLED_CELLS]
    if pa.types.is_dictionary(column.type) or pa.types.is_nested(column.type):
        return True
    return 2 * len(sample.unique()) <= len(sample)


def require_table_name(path: files.Location) -> str:
    """Refuse a name that is not a table's, and return its extension."""
    if (extension := files.extension(path)) not in (*_DELIMITERS, ".parquet"):
        raise InputError(f"{path}: a table's name must end in .csv, .tsv or .parquet")
    return extension


@contextmanager
def table_writer(
    path: files.Location, entries: Mapping[str, Sequence[str]] | None = None
) -> Iterator[Callable[[pa.Table], None]]:
    """A function that appends rows. In CSV a column of lists is spread, and named by `entries`."""
    extension = require_table_name(path)
    with files.replacing(path) as file, ExitStack() as stack:
        writer: pyarrow.csv.CSVWriter | pq.ParquetWriter | None = None

        def append(table: pa.Table) -> None:
            nonlocal writer
            if extension in _DELIMITERS:
                table = _for_csv(table, entries or {})
            if writer is None:
                writer = stack.enter_context(_open_writer(file, table, extension))
            writer.write_table(table)

        yield append
