"""Tables whose columns have types: Parquet files, Arrow files, and any batches of Arrow columns."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from beliefjax.data.tables.arrow_types import as_labels, has_floats, is_list, plain
from beliefjax.data.tables.headers import Roles, Sought
from beliefjax.data.tables.table import Columns, Table
from beliefjax.errors import InputError, located

Read = Callable[[list[int]], Iterable[list[pa.Array]]]
"""From the positions of some columns, to those columns in batches."""


def open_parquet(file: IO[bytes], name: str, sought: Sought, batch_rows: int) -> Table:
    """A Parquet file. Text stays dictionary-encoded, so that each label is decoded once."""
    schema = pq.read_schema(file)
    text = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    parquet = pq.ParquetFile(file, read_dictionary=text, pre_buffer=False, buffer_size=2**20)

    def batches(headers: list[str]) -> Iterable[pa.RecordBatch]:
        return parquet.iter_batches(batch_rows, columns=headers)

    return _table_with_schema(name, schema, sought, batches, parquet.metadata.num_rows)


def open_arrow(
    file: IO[bytes], name: str, sought: Sought, batch_rows: int, *, is_stream: bool
) -> Table:
    """Arrow's IPC format: a file, which is also called Feather, or a stream."""
    reader = pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)

    def batches(headers: list[str]) -> Iterator[pa.RecordBatch]:
        stored = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        for batch in stored:
            for start in range(0, len(batch), batch_rows):
                yield batch.select(headers).slice(start, batch_rows)

    return _table_with_schema(name, reader.schema, sought, batches, None)


def _table_with_schema(
    name: str,
    schema: pa.Schema,
    sought: Sought,
    batches: Callable[[list[str]], Iterable[pa.RecordBatch]],
    rows: int | None,
) -> Table:
    """A file's columns, and a named pandas index that is stored only as a range in its metadata."""
    ranges = {
        str(index["name"]): index
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] not in (None, *schema.names)
    }
    headers = [*schema.names, *ranges]

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        wanted = [headers[position] for position in positions]
        rows_above = 0
        for batch in batches([header for header in wanted if header not in ranges]):
            columns = {field.name: plain(batch[field.name], field) for field in batch.schema}
            for header, index in ranges.items():
                numbers = np.arange(rows_above, rows_above + len(batch))
                columns[header] = pa.array(index["start"] + index["step"] * numbers)
            rows_above += len(batch)
            yield [columns[header] for header in wanted]

    return table_of_batches(name, headers, sought, read, rows)


def table_of_batches(
    name: str,
    headers: list[str],
    sought: Sought,
    read: Read,
    rows: int | None,
    place_of: Callable[[int], str] = lambda row: f"row {row} (from 0)",
) -> Table:
    """The table of a source that can read any of its columns."""
    with located(name):
        positions = sought.find(headers)
    needed = list(dict.fromkeys(positions.values()))
    # Where one column alone is read, an empty cell is a step at which nothing was seen. In a
    # regime's data every person keeps their row, so that results line up with the frame.
    drops_empty_rows = (
        len(needed) > 1 and isinstance(sought, Roles) and not sought.has_empty_steps(headers)
    )
    dropped: list[np.ndarray] = [np.zeros(0, int)]

    def flat(column: pa.Array, position: int) -> pa.Array:
        """In a log, a list such as a grid's coordinates is one label."""
        if not (pa.types.is_nested(column.type) and isinstance(sought, Roles)):
            return column
        roles = [role for role, own in positions.items() if own == position]
        if is_list(column.type) and all(map(sought.may_be_vector, roles)):
            return column
        if has_floats(column.type) and position not in map(positions.get, sought.may_hold_anything):
            raise InputError(
                f'{name}: the column "{headers[position]}" holds vectors of floats; '
                "it must hold one number or label in each row, unless --channels names it"
            )
        return as_labels(column, str)

    def batches() -> Iterator[Columns]:
        rows_above = 0
        for batch in read(needed) if needed else ():
            columns, count = list(map(flat, batch, needed)), len(batch[0])
            if drops_empty_rows and all(column.null_count for column in columns):
                is_empty = reduce(pc.and_, (column.is_null() for column in columns))
                dropped.append(rows_above + np.flatnonzero(is_empty))
                columns = [column.filter(pc.invert(is_empty)) for column in columns]
            rows_above += count
            yield {role: columns[needed.index(position)] for role, position in positions.items()}

    def place(row: int) -> str:
        empty_rows = np.concatenate(dropped)
        kept_above = empty_rows - np.arange(len(empty_rows))
        return f"{name}, {place_of(row + int(np.searchsorted(kept_above, row, 'right')))}"

    return Table(
        name=name, headers=headers, roles=positions, batches=batches(), place=place, rows=rows
    )
