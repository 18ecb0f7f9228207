"""Reading a task's log, with progress and timings shown."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from beliefjax.app.arguments.types import parse_columns
from beliefjax.app.tasks import Check, Filter, Fit, Forecast, OfflineTask, Plan, Replay
from beliefjax.app.terminal import Terminal
from beliefjax.data.log import Log
from beliefjax.data.streamed import StreamedLog
from beliefjax.formats.logs.reader import LogReader
from beliefjax.model.pomdp import POMDP


def log_reader(
    task: Check | Filter | Plan | Forecast | Replay | Fit | OfflineTask,
    model: POMDP | None,
    **options: Any,
) -> LogReader:
    """A reader that follows the arguments which all tasks with a log have."""
    return LogReader(
        model, parse_columns(task.columns), gaps=task.gaps, subset=task.subset, **options
    )


def stream_with_progress(
    path: str, reader: LogReader, terminal: Terminal, piece_rows: float | None = None
) -> StreamedLog:
    """Validate the log in one pass, and keep it on disk in pieces."""
    with terminal.timing("reading"):
        reader = replace(reader, progress=partial(terminal.progress, "rows"))
        log = reader.stream(path, piece_rows)
    if marks := log.template.marks:
        headers = " and ".join(f'"{header}"' for header in marks)
        terminal.say(f"note: the ends of the {log.episodes:,} episodes are read from {headers}")
    return log


def read_with_progress(path: str, reader: LogReader, terminal: Terminal) -> Log:
    """The whole log, in memory."""
    log = stream_with_progress(path, reader, terminal, math.inf)
    return replace(log.template, unread=log.unread)
