"""What planning costs, in *operations*: multiply-adds of a dense product, or their time.

The figures were fitted on a CPU. They choose among exact routes, so they never change an answer.
"""

import math
from collections.abc import Generator
from typing import TypeVar

from beliefjax.errors import TooCostlyError

Result = TypeVar("Result")
Metered = Generator[float, None, Result]
"""Work that yields the cost of each piece before doing it, so that it can be paused or dropped."""

DEFAULT_LIMIT = 2e13
PER_SECOND = 5e10
"""On two CPU cores."""

DEVICE_ENTRY = 20.0
"""Writing one number in a compiled kernel and reading it back."""
DEVICE_BELIEF = 1500.0
"""Carrying one belief through the tree, however short it is."""
DEVICE_CALL = 2e7
HOST_ENTRY = 100.0
"""One number through one NumPy operation."""
HOST_CALL = 2e5
SPARSE_ENTRY = 6000.0
"""One entry of a sparse belief, through a push and a merge."""

BEYOND = 1e300


def power(base: float, exponent: int) -> float:
    """base ** exponent, stopping short of overflow."""
    return BEYOND if exponent * math.log10(max(base, 1)) > 300 else float(base) ** exponent


def _duration(seconds: float) -> str:
    for unit, length in (("years", 3.156e7), ("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.2g} {unit}".replace("e+0", "e").replace("e+", "e")
    return f"{seconds:.2g} seconds"


def require(cost: float, limit: float, horizon: int, beliefs: int) -> None:
    """Refuse a job that costs more than `limit`."""
    if cost <= limit:
        return
    estimate = f"about {cost:.0e} operations ({_duration(cost / PER_SECOND)} on two CPU cores)"
    raise TooCostlyError(
        f"exact planning to horizon {horizon} for {beliefs:,} belief{'s' * (beliefs != 1)} would "
        f"take {estimate if cost < BEYOND else 'over 1e+300 operations'}, and the limit is "
        f"{limit:.0e}; shorten the horizon, or raise the limit (max_cost, or --max-cost)"
    )
