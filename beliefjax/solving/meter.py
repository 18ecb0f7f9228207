"""How the solver's loops account for their work, and are stopped."""

import math
from collections.abc import Callable, Hashable
from typing import TypeVar

Result = TypeVar("Result")

CALL = 4e-6
"""One small NumPy operation. Work is in nominal seconds, so that no clock decides a result."""
ENTRY = 1e-9
"""One number through one operation."""
PRODUCT = 2e-11
"""One multiply-add of a matrix product."""
_COMPILING = 0.15


class Stop(Exception):
    """Leaves whatever was under way. Its argument says why."""


class _OverrunError(Exception):
    pass


class Meter:
    """It has no limits; a subclass adds them."""

    def __init__(self) -> None:
        self.spent, self._deadline = 0.0, math.inf
        self._rent: dict[Hashable, float] = {}

    def reserve(self, size: float) -> None:
        """Ask before taking this many bytes. It may raise `Stop`."""

    def spend(self, calls: float = 0, entries: float = 0, products: float = 0) -> None:
        """Count a piece of work. It may raise `Stop`."""
        self.spent += calls * CALL + entries * ENTRY + products * PRODUCT
        self.reserve(0)
        if self.spent > self._deadline:
            raise _OverrunError

    def attempt(self, work: Callable[[], Result], allowance: float) -> Result | None:
        """The result, or None once it has cost more than this."""
        self._deadline = self.spent + allowance
        try:
            return work()
        except _OverrunError:
            return None
        finally:
            self._deadline = math.inf

    def worth_compiling(self, shape: Hashable, work: float) -> bool:
        """Whether the host has by now spent on a kernel about what compiling it would take."""
        rent = self._rent.get(shape, 0.0)
        if rent <= _COMPILING and self.can_pause():
            rent = self._rent[shape] = rent + work
        return rent > _COMPILING

    def can_pause(self) -> bool:
        """Whether there is time for a compilation, which cannot be stopped."""
        return True
