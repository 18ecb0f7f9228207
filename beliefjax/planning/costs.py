"""The cost model of exact planning, and the refusal of a job that costs too much.

The unit is an *operation*: one multiply-add of a dense product, or the time that one takes. The
figures were fitted on a CPU. They choose among exact routes, so they never change an answer.
"""

import math
from collections.abc import Generator
from typing import TypeVar

from beliefjax.compute.profile import profile
from beliefjax.errors import TooCostlyError
from beliefjax.model.names import counted

Result = TypeVar("Result")
Metered = Generator[float, None, Result]
"""Work that yields the cost of each piece before doing it, so that it can be paused or dropped.

An infinite cost marks a piece that must not be done, as when it would not fit in memory.
"""

DEFAULT_LIMIT = 2e13
"""The default of `max_cost`."""
PER_SECOND = 5e10
"""Operations a second, on two CPU cores."""

DEVICE_ENTRY = 20.0
"""Writing one number in a compiled kernel and reading it back."""
DEVICE_BELIEF = 1500.0
"""Carrying one belief through the compiled tree, however few its states."""
DEVICE_CALL = 2e7
"""Calling a compiled kernel."""
HOST_ENTRY = 100.0
"""One number through one NumPy operation."""
HOST_CALL = 2e5
"""Calling one NumPy operation."""
SPARSE_ENTRY = 6000.0
"""One entry of a sparse belief, through a push and a merge."""

SATURATED = 1e300
"""Estimates stop growing here, so that they never overflow."""

_SECONDS_IN = {"years": 3.156e7, "days": 86400, "hours": 3600, "minutes": 60}


def saturating_power(base: float, exponent: int) -> float:
    """base ** exponent, or `SATURATED` if that is less."""
    return SATURATED if exponent * math.log10(max(base, 1)) > 300 else float(base) ** exponent


def require_affordable(
    cost: float, limit: float, horizon: int, beliefs: int, advice: str = ""
) -> None:
    """Refuse a job that costs more than `limit`. `advice` ends the message."""
    if cost <= limit:
        return
    estimate = "over 1e+300 operations"
    if cost < SATURATED:
        where = "at this device's nominal speed" if profile().is_accelerator else "on two CPU cores"
        estimate = f"about {cost:.0e} operations ({_duration(cost / PER_SECOND)} {where})"
    raise TooCostlyError(
        f"exact planning to horizon {horizon} for {counted(beliefs, 'belief')} would take "
        f"{estimate}, and the limit is {limit:.0e}; shorten the horizon, or raise the limit "
        f"(max_cost, or --max-cost){advice}"
    )


def _duration(seconds: float) -> str:
    for unit, length in _SECONDS_IN.items():
        if seconds >= 2 * length:
            return f"{seconds / length:.2g} {unit}".replace("e+0", "e").replace("e+", "e")
    return f"{seconds:.2g} seconds"
