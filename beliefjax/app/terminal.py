"""All that a command prints: progress and warnings on standard error, its report on output."""

import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from pydantic_core import to_json
from rich.console import Console
from rich.progress import Progress, TaskID
from rich.table import Table
from rich.text import Text

from beliefjax.reports.text import printable

_SECONDS_BETWEEN_LINES = 2


@dataclass
class Report:
    """What a task found."""

    values: dict[str, Any]
    """The keys of `--json`."""
    lines: list[str]
    """The same for a person."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """A short table for a person, printed above the lines."""
    episodes: IO[bytes] | None = None
    """The members of the JSON list `episodes`, which may be too many to hold in memory."""
    quantities: list[Any] = field(default_factory=list)
    """For a study's table: each a `Quantity`, and all on one scale."""
    facts: list[Any] = field(default_factory=list)
    """Other quantities."""
    subjects: list[Any] = field(default_factory=list)
    """The results that a page plots."""
    model: Any = None
    plots: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    """The options of some kinds of plot, or None for one to leave out."""


def as_json(value: Any) -> bytes:
    """JSON, with null for a number that is not finite."""
    return to_json(value, inf_nan_mode="null")


class Terminal:
    """As a context, it shows progress: a bar on a terminal, and otherwise an occasional line."""

    def __init__(self) -> None:
        self._errors = Console(stderr=True, soft_wrap=True)
        self._bars = Progress(
            console=self._errors, transient=True, disable=not self._errors.is_terminal
        )
        self._tasks: dict[str, TaskID] = {}
        self._last_line = time.monotonic()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._places: tuple[str, ...] = ()
        self.warnings: list[str] = []

    def __enter__(self) -> "Terminal":
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.stop()

    def say(self, message: str) -> None:
        """Print a line on standard error."""
        self._errors.print(Text(printable(message)))

    def warn(self, message: str) -> None:
        """Say it, and keep it for a page."""
        self.warnings.append(message)
        self.say(": ".join(("warning", *self._places, message)))

    @contextmanager
    def within(self, *places: str) -> Iterator[None]:
        """Inside, warnings name these places. The bars that were begun end with it."""
        self._places, before = places, set(self._tasks)
        try:
            yield
        finally:
            self._places = ()
            for doing in self._tasks.keys() - before:
                self._bars.remove_task(self._tasks.pop(doing))

    def progress(self, doing: str, done: float, total: float | None) -> None:
        """Say how far some work has come."""
        if doing not in self._tasks:
            self._tasks[doing] = self._bars.add_task(doing, total=total)
        self._bars.update(self._tasks[doing], completed=done)
        if done != total:
            self._now_and_then(f"{doing}: {done:,.0f}" + (f" of {total:,.0f}" if total else ""))

    def status(self, text: str) -> None:
        """Say how work that has no known end is going."""
        if "" not in self._tasks:
            self._tasks[""] = self._bars.add_task(text, total=None)
        self._bars.update(self._tasks[""], description=text)
        self._now_and_then(text)

    def _now_and_then(self, text: str) -> None:
        if self._bars.disable and time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(text)

    @contextmanager
    def timing(self, doing: str) -> Iterator[None]:
        """Count the time spent inside toward `--timings`."""
        began = time.perf_counter()
        yield
        self._seconds[doing] += time.perf_counter() - began

    def show(self, report: Report, *, as_json: bool, timings: bool) -> None:
        """Print the report."""
        (_show_json if as_json else _show_summary)(report)
        if timings:
            self.say(", ".join(f"{doing} {s:.2f} s" for doing, s in self._seconds.items()))


def _show_json(report: Report) -> None:
    sys.stdout.flush()
    out, head = sys.stdout.buffer, as_json(report.values)
    if report.episodes is None:
        out.write(head + b"\n")
        return
    with report.episodes:
        out.write(head[:-1] + b',"episodes":[')
        report.episodes.seek(0)
        shutil.copyfileobj(report.episodes, out)
        out.write(b"]}\n")


def _show_summary(report: Report) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    if report.rows:
        table = Table(box=None, pad_edge=False)
        for header, cell in report.rows[0].items():
            side: Any = "right" if isinstance(cell, int | float) else "left"
            table.add_column(Text(printable(header)), justify=side, overflow="fold")
        for row in report.rows:
            table.add_row(*(Text(printable(cell)) for cell in row.values()))
        console.print(table)
        console.print()
    for line in report.lines:
        console.print(Text(printable(line)), soft_wrap=True)
