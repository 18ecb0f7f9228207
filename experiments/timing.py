"""What the benchmarks share: a fair clock, and the verdict on a set of ratios."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Timed(NamedTuple):
    result: Any
    seconds: float
    compile_seconds: float
    """How much longer the first call took."""


def wait_until_idle() -> None:
    """XLA frees a program's buffers after its result is ready, which would slow the next call."""
    for _ in range(200):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return


def once(function: Callable[[], Any]) -> tuple[Any, float]:
    wait_until_idle()
    began = time.perf_counter()
    result = jax.block_until_ready(function())
    return result, time.perf_counter() - began


def time_in_turns(*functions: Callable[[], Any], rounds: int = 7) -> list[Timed]:
    """Each function's median time. They take turns, so that a slow spell hits all alike."""
    first = [once(function) for function in functions]
    times = [[once(function)[1] for function in functions] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    return [
        Timed(result, median, max(cold - median, 0))
        for (result, cold), median in zip(first, medians, strict=True)
    ]


def machine() -> str:
    device = jax.devices()[0].device_kind
    return f"{device}, {platform.machine()}, {os.cpu_count()} cores, jax {jax.__version__}"


def verdict(job: str, ratios: list[float], mean_target: float, least_target: float) -> bool:
    mean = statistics.geometric_mean(ratios)
    met = mean >= mean_target and min(ratios) >= least_target
    print(
        f"{job}: geometric mean {mean:.1f}x (target {mean_target:g}), "
        f"least {min(ratios):.1f}x (target {least_target:g}): {'met' if met else 'MISSED'}\n"
    )
    return met
