"""Timing and checking the jobs, against the device's own matrix-product rate."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from beliefjax.benchmark.jobs import JOBS, Setting
from beliefjax.compute.arrays import einsum
from beliefjax.compute.devices import relative_speed, shard_count
from beliefjax.compute.program_cache import jit_small

Span = tuple[float, float]

_CPU_RATE = 1e11
"""In FLOP/s, about that of the CPU for which the jobs are sized."""
_MOST_SCALE = 16
"""Larger jobs would spend their time making data on the host."""
_MOST_REPEATS = 5
_SECONDS_OF_REPEATS = 5.0


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One job's figures. They are None from the point at which it failed."""

    job: str
    passed: bool = False
    check: str = ""
    """What the answer agreed with, or else the error."""
    size: str | None = None
    seconds: float | None = None
    """The median of the calls after the first; for a job with a time limit, of its one call."""
    compile_seconds: float | None = None
    share_of_product_rate: float | None = None


class _Timed(NamedTuple):
    result: Any
    seconds: float
    compile_seconds: float


def product_rate(dtype: np.dtype, size: float) -> float:
    """The best FLOP/s of square products at full precision, which grow until they take a while."""
    best, side = 0.0, 512
    while True:
        square = jax.device_put(np.ones((side, side), dtype))
        seconds = _timed(partial(_product, square), repeats=3).seconds
        best, side = max(best, 2 * side**3 / seconds), 2 * side
        if seconds > 0.05 * min(size, 1) or side > 8192:
            return best * shard_count()


def scale_for(rate: float) -> int:
    """The profile's nominal speed, unless the device is slower, as a GPU may be in float64."""
    measured = 2 ** math.floor(math.log2(max(rate / _CPU_RATE, 1)))
    return min(relative_speed(), measured, _MOST_SCALE)


def run_job(name: str, setting: Setting, rate: float) -> Outcome:
    """Any error is reported and not raised, since the other jobs are still worth running."""
    figures: dict[str, Any] = {}
    try:
        job = JOBS[name](setting)
        figures["size"] = job.size
        timed = _timed(job.work, repeats=0 if job.is_timed_by_itself else _MOST_REPEATS)
        figures |= {"seconds": timed.seconds, "compile_seconds": timed.compile_seconds}
        if job.multiply_adds:
            figures["share_of_product_rate"] = 2 * job.multiply_adds / timed.seconds / rate
        return Outcome(job=name, passed=True, check=job.check(timed.result), **figures)
    except Exception as error:
        return Outcome(job=name, check=f"{type(error).__name__}: {error}", **figures)


def covered(spans: Iterable[Span]) -> float:
    """The length of their union."""
    total, reached = 0.0, -math.inf
    for began, ended in sorted(spans):
        total += max(ended - max(began, reached), 0)
        reached = max(reached, ended)
    return total


@jit_small
def _product(square: jax.Array) -> jax.Array:
    return einsum("ij,jk->ik", square, square)


def _timed(work: Callable[[], Any], repeats: int) -> _Timed:
    """The first call compiles. The others go on while they have taken little time."""
    compiling: list[Span] = []

    def listen(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            compiling.append((start_time, end_time))

    times: list[float] = []
    jax.monitoring.register_event_time_span_listener(listen)
    try:
        while len(times) <= repeats and sum(times[1:]) < _SECONDS_OF_REPEATS:
            began = time.perf_counter()
            result = jax.block_until_ready(work())
            times.append(time.perf_counter() - began)
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    return _Timed(result, statistics.median(times[1:] or times), covered(compiling))
