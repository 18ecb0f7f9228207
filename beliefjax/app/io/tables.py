"""Writing a task's tables: whole, or in blocks from each process."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import jax
import pyarrow as pa

from beliefjax.app.distributed import barrier
from beliefjax.data import files
from beliefjax.data.tables.writing import require_table_name, table_writer
from beliefjax.errors import InputError, WriteError


def require_table_names(*paths: str | None) -> None:
    """Refuse any of these optional outputs whose name is not that of a table."""
    for path in paths:
        if path is not None:
            require_table_name(path)


def write_table(path: str, table: pa.Table) -> None:
    """Write a table that is small enough to hold in memory."""
    with table_writer(path) as append:
        append(table)


@contextmanager
def part_writer(
    path: str, vector_labels: Mapping[str, Sequence[str]] | None = None
) -> Iterator[Callable[[pa.Table], None]]:
    """A `table_writer` for this process's rows.

    With several processes `path` is a folder, in which each writes one file. None of them replaces
    an old file until all the new ones are complete.
    """
    own_path = path if jax.process_count() == 1 else _part_path(path)
    with table_writer(own_path, vector_labels) as append:
        yield append
        barrier()


def _part_path(folder: str) -> str:
    extension = files.extension(folder)
    if folder.lower().endswith(".gz"):
        extension += ".gz"
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise WriteError(f"{folder}: this folder cannot be created: {error.strerror}") from None
    ending = f"-of-{jax.process_count()}{extension}"
    for name in os.listdir(folder):
        if name.startswith("part-") and not name.endswith(ending):
            raise InputError(f"{folder}: it holds {name}, from another run; name an empty folder")
    return os.path.join(folder, f"part-{jax.process_index()}{ending}")
