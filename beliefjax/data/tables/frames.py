"""Data frames as tables."""

from collections.abc import Iterator
from typing import Any

import narwhals
import numpy as np
import pyarrow as pa

from beliefjax.data.tables.arrow_types import plain
from beliefjax.data.tables.columnar import table_of_batches
from beliefjax.data.tables.headers import Sought
from beliefjax.data.tables.table import Table


def open_frame(source: Any, name: str, sought: Sought, batch_rows: int) -> Table:
    """A data frame, eager or lazy. The named levels of a pandas index count as columns."""
    # Narwhals refuses repeated headers, which do no harm in columns that are not read.
    if narwhals.dependencies.is_pandas_dataframe(source):
        levels = [level for level in source.index.names if not (level is None or level in source)]
        source = source.reset_index(levels) if levels else source
        headers = list(map(str, source.columns))

        def column(position: int) -> pa.Array | pa.ChunkedArray:
            return _from_pandas(source.iloc[:, position])

    elif isinstance(source, pa.Table | pa.RecordBatch):
        headers, column = source.schema.names, source.column
    else:
        frame = narwhals.from_native(source, pass_through=True)
        if not isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
            raise TypeError(f"expected a path or a data frame, not {type(source).__name__}")
        source = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
        headers = source.columns

        def column(position: int) -> pa.Array | pa.ChunkedArray:
            return _from_narwhals(source[headers[position]])

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        table = pa.table({str(position): column(position) for position in positions})
        return (list(map(plain, batch.columns)) for batch in table.to_batches(batch_rows))

    return table_of_batches(name, headers, sought, read, len(source))


def _from_pandas(series: Any) -> pa.Array | pa.ChunkedArray:
    try:
        column = pa.array(series)
        # Tuples are labels as they print, which Arrow's lists do not.
        if not (pa.types.is_nested(column.type) and tuple in map(type, series)):
            return column
    except (pa.ArrowException, OverflowError):
        pass  # A column of Python objects may mix names and numbers.
    return pa.array(list(map(str, series)), pa.string(), mask=np.asarray(series.isna()))


def _from_narwhals(series: narwhals.Series) -> pa.Array | pa.ChunkedArray:
    # Arrow has no integers this wide, and for Python objects polars would give their addresses.
    if series.dtype in (narwhals.Object, narwhals.Int128, narwhals.UInt128):
        return pa.array([None if cell is None else str(cell) for cell in series], pa.string())
    return series.to_arrow()
