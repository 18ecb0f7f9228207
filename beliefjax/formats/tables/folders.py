"""A folder of tables, read one after another as if they were one."""

import os
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jax

from beliefjax.compute import processes
from beliefjax.errors import InputError
from beliefjax.formats import files
from beliefjax.formats.tables.headers import Roles
from beliefjax.formats.tables.sources import Table, open_table


def _in_natural_order(path: Path) -> list[Any]:
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", str(path)))]


def table_files(folder: Path) -> list[Path]:
    """At any depth. A name that starts with a dot or an underscore is a writer's own."""
    found = [
        path
        for path in folder.rglob("*")
        if path.is_file() and files.extension(path) in files.TABLES
        if not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(f"{folder}: the folder holds no {', '.join(files.TABLES)} file")
    return sorted(found, key=_in_natural_order)


class Tables(ExitStack):
    """A file, a frame or a folder. If `shared`, this process takes its own stretch of the files."""

    def __init__(self, source: Any, roles: Roles, shared: bool) -> None:
        super().__init__()
        is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)
        self.folder = Path(source) if is_folder else None
        sources = [source] if self.folder is None else table_files(self.folder)
        if shared and len(sources) < jax.process_count():
            raise InputError(
                f"{jax.process_count()} processes need a folder of at least as many files, and "
                f"this log has {len(sources)}"
            )
        self._sources, self._roles = processes.share(sources) if shared else sources, roles
        self._starts: list[int] = []
        self.rows = 0
        """How many have been read. The reader counts them."""

    def __iter__(self) -> Iterator[Table]:
        """Each stays open until the next is."""
        for source in self._sources:
            self.close()
            self._starts.append(self.rows)
            self._open = self.enter_context(open_table(source, self._roles))
            yield self._open

    def _place(self, row: int) -> str:
        index = bisect_right(self._starts, row) - 1
        if index == len(self._starts) - 1:
            return self._open.place(row - self._starts[index])
        with open_table(self._sources[index], self._roles) as table:
            deque(table.batches, 0)
            return table.place(row - self._starts[index])

    @property
    def whole(self) -> Table:
        """It names the place of any row that has been read, and has no batches."""
        name = str(self.folder or self._open.name)
        return Table(name, self._open.headers, self._open.roles, iter(()), self._place)
