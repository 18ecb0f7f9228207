"""Opening a file or a data frame as a `Table`. A file's format is told by what it holds."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa

from beliefjax.data import files, tables
from beliefjax.data.file_types import FileType, file_type, require_table
from beliefjax.data.signatures import Format, format_of
from beliefjax.data.tables.columnar import open_arrow, open_parquet
from beliefjax.data.tables.headers import Sought
from beliefjax.data.tables.table import NoTableError, Table
from beliefjax.errors import InputError

Source = Any
"""A path, or a data frame of any library that Narwhals supports."""

ROWS_AT_ONCE = 2**18
_PART_OF_FORMAT = re.compile(r"xl/workbook\.(xml|bin)|content\.xml|.*\.npy")
"""A member that makes a zip archive a workbook, or an archive of NumPy's."""


@contextmanager
def open_table(source: Source, sought: Sought) -> Iterator[Table]:
    """The table in a file or a pipe, compressed or not, or in a data frame."""
    is_path = isinstance(source, str | os.PathLike)
    name = str(source) if is_path else "the frame"
    if is_path and source == files.STANDARD_INPUT:
        name = "standard input"
    try:
        if not is_path:
            yield tables.open_frame(source, name, sought, ROWS_AT_ONCE)
            return
        with (
            files.reading(source) as outer,
            _unzipped(outer, name) as file,
            ExitStack() as stack,
        ):
            yield _open_file(file, name, sought, stack)
    except pa.ArrowException as error:
        raise InputError(f"{name}: cannot be read as a table: {error}") from None


def _open_file(file: IO[bytes], name: str, sought: Sought, stack: ExitStack) -> Table:
    format = format_of(file)
    try:
        # A header such as <TICKER>,<DATE> starts as XML does.
        if file_type(file, name) is not FileType.XML:
            require_table(file, name)
        text = None if format else stack.enter_context(files.as_text(file, name))
    except InputError as error:
        raise NoTableError(error) from None
    if text is not None:
        open_text = tables.open_json if tables.is_json(text) else tables.open_delimited
        return stack.enter_context(open_text(text, name, sought, ROWS_AT_ONCE))
    if format is Format.PARQUET:
        return open_parquet(file, name, sought, ROWS_AT_ONCE)
    if format in (Format.ARROW, Format.ARROW_STREAM):
        return open_arrow(file, name, sought, ROWS_AT_ONCE, is_stream=format is Format.ARROW_STREAM)
    if format in (Format.ZIP, Format.OFFICE):
        return tables.open_workbook(file, name, sought, ROWS_AT_ONCE)
    cause = f"this is {format}, which cannot be read as a table"
    raise NoTableError(f"{name}: {cause}; save the table as CSV or Parquet")


@contextmanager
def _unzipped(file: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """The one file in a zip archive. A file of any other format stays as it is."""
    with ExitStack() as stack:
        if format_of(file) is Format.ZIP:
            try:
                with zipfile.ZipFile(file) as archive:
                    if not any(map(_PART_OF_FORMAT.fullmatch, archive.namelist())):
                        with archive.open(_only_member(archive, name)) as member:
                            copy = stack.enter_context(files.temporary_copy(member))
                        file = stack.enter_context(open(copy, "rb"))
            # The last is for a password, or an unknown compression.
            except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
                cause = f"this workbook or zip archive cannot be opened ({error})"
                raise InputError(f"{name}: {cause}") from None
        yield file


def _only_member(archive: zipfile.ZipFile, name: str) -> str:
    # macOS adds a hidden file for each that it packs.
    members = [
        member
        for member in archive.namelist()
        if not (member.endswith("/") or PurePosixPath(member).name.startswith("."))
    ]
    if len(members) != 1:
        raise NoTableError(f"{name}: this is a zip archive of {len(members)} files; unpack it")
    return members[0]
