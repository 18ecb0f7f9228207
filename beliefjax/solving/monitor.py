"""Following a run of the solver: the trace of its bounds, and the calls of the user's functions.

It only reads the run, so it changes nothing that the solver computes. At most it has a float32
device's lower bound proved sooner.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beliefjax.solving.anytime import AnytimeRun
from beliefjax.solving.solution import Solution

_TRACE_SPACING = 1.01
"""Each row of the trace is later than the last by at least this factor."""
_FIRST_SAVE, _MAX_SECONDS_BETWEEN_SAVES = 5.0, 20.0
_WORK_PER_PROGRESS = 9
"""After a call of `progress` the solver works for this many times as long, up to a second."""


class _TraceRow(NamedTuple):
    seconds: float
    lower: float
    upper: float


class Monitor:
    """The arguments are those of `solve`."""

    def __init__(
        self,
        progress: Callable[[float, float, float], None] | None,
        save: Callable[[Solution], None] | None,
    ) -> None:
        self._progress, self._save = progress, save
        self._trace: list[_TraceRow] = []
        self._next_progress, self._next_save = 0.0, _FIRST_SAVE

    def observe(self, run: AnytimeRun, seconds: float) -> None:
        """Record the bounds, and call whichever functions are due."""
        row = _TraceRow(seconds, *run.bounds)
        if not self._trace or _worth_recording(row, self._trace[-1]):
            self._trace.append(row)
        if self._progress is not None and seconds >= self._next_progress:
            start = time.perf_counter()
            self._progress(*row)
            duration = time.perf_counter() - start
            self._next_progress = seconds + duration + min(_WORK_PER_PROGRESS * duration, 1)
        if self._save is not None and seconds >= self._next_save:
            start = time.perf_counter()
            self._save(self.solution(run, seconds, stopped="interrupt"))
            duration = time.perf_counter() - start
            # However slow the disk, at least half of the time is left for solving.
            self._next_save = seconds + max(min(seconds, _MAX_SECONDS_BETWEEN_SAVES), 2 * duration)

    def solution(self, run: AnytimeRun, seconds: float, stopped: str) -> Solution:
        """The run's solution so far, with the trace up to this moment."""
        run.prove()
        return run.solution(stopped, np.array([*self._trace, _TraceRow(seconds, *run.bounds)]))


def _worth_recording(row: _TraceRow, last: _TraceRow) -> bool:
    moved = (row.lower, row.upper) != (last.lower, last.upper)
    return moved and row.seconds > _TRACE_SPACING * last.seconds
