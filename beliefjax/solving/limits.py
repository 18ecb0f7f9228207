"""The solver's edge: the clock, the process's memory, and word of how it is going."""

import math
import time
from collections.abc import Callable

import psutil

from beliefjax.errors import TooCostlyError
from beliefjax.solving.meter import Meter, Stop

_LOOK_EVERY = 0.02
_LONGEST_PAUSE = 0.5
_LARGE = 2**22


class Limits(Meter):
    """Stops after `seconds`, or before the process grows by `memory` bytes.

    `pulse` is called many times a second.
    """

    def __init__(self, seconds: float | None, memory: float, pulse: Callable[[], None]) -> None:
        super().__init__()
        self._began, self._next_look, self._pulse = time.perf_counter(), 0.0, pulse
        self._seconds = math.inf if seconds is None else seconds
        self._process, self._memory = psutil.Process(), memory
        self._most = self._process.memory_info().rss + memory

    @property
    def elapsed(self) -> float:
        """Seconds since the start."""
        return time.perf_counter() - self._began

    def reserve(self, size: float) -> None:
        now = self.elapsed
        if now > self._seconds:
            raise Stop("time")
        if now > self._next_look or size > _LARGE:
            self._next_look = now + _LOOK_EVERY
            if self._process.memory_info().rss + size > self._most:
                raise Stop("memory")
            self._pulse()

    def require(self, size: float, horizon: int | None) -> None:
        """Refuse a horizon for which even the first bounds would not fit."""
        if horizon is not None and size > self._memory:
            raise TooCostlyError(
                f"a horizon of {horizon:,} needs at least {size / 2**30:.2g} GiB, and the limit is "
                f"{self._memory / 2**30:.2g}; shorten it, or raise the limit (memory, or --memory)"
            )

    def can_pause(self) -> bool:
        return self.elapsed + _LONGEST_PAUSE < self._seconds
