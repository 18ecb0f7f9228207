"""The choices between two engines and two loops, which give the same results up to rounding.

The JAX engine and the compiled loop must first be compiled, which takes longer than the whole fit
of a small model. So on a CPU a small fit takes the loop on the host, with the NumPy engine if that
can hold the model. Costs are in nominal seconds, counted from the sizes and never read from a
clock, so that a fit is reproducible.

The likelihood is that of the forward algorithm, and its gradient that of the backward algorithm.
"""

from dataclasses import dataclass
from typing import NamedTuple

from beliefjax.compute.devices import relative_speed, shard_count
from beliefjax.compute.profile import profile
from beliefjax.data.streamed import event_count
from beliefjax.learn.families.layout import Sizes, TableLayout
from beliefjax.learn.training_data import TrainingData

_MAX_STATES = 16
_MAX_STEP_MATRIX_ENTRIES = 2**20
_MAX_WORK_ON_CPU, _MAX_WORK_BESIDE_ACCELERATOR = 2**27, 2**22
"""The NumPy engine's limits on the log's steps times the square of the number of states."""
_COMPILE_SECONDS = 6.0
_SMALL_FIT_SECONDS = 3 * _COMPILE_SECONDS
"""A fit that needs the JAX engine anyway compiles a loop too, unless it is shorter than this."""
_HOST_LOOP_SECONDS_PER_POINT = 1e-4
_SECONDS_PER_DISPATCH = 0.5
"""About how long an interrupt, a checkpoint or a report of progress may have to wait."""
_ENTRIES_THAT_FILL_AN_ACCELERATOR = 2**18
_MAX_POINTS_AT_ONCE = 64
_BYTES_PER_STATE_AND_EVENT = 32


class Workload(NamedTuple):
    """The sizes on which the cost of one evaluation depends."""

    states: int
    events: int
    episodes: int
    longest: int

    @staticmethod
    def of(states: int | None, data: TrainingData) -> "Workload":
        """A user's function may hide the number of states."""
        longest = int(data.log.lengths.max())
        return Workload(states or _MAX_STATES, data.events, data.episodes, longest)


def is_small(sizes: Sizes) -> bool:
    """Whether the NumPy engine can hold a matrix for every action and outcome of such a model."""
    entries = sizes.actions * sizes.outcomes * sizes.states**2
    return sizes.states <= _MAX_STATES and entries <= _MAX_STEP_MATRIX_ENTRIES


def suits_numpy_engine(layout: TableLayout, data: TrainingData) -> bool:
    """Whether evaluations for the host should start on the NumPy engine."""
    if data.stream is not None or shard_count() > 1 or not is_small(layout.sizes):
        return False
    max_work = _MAX_WORK_BESIDE_ACCELERATOR if profile().is_accelerator else _MAX_WORK_ON_CPU
    return event_count(data.log) * layout.sizes.states**2 <= max_work


def jax_engine_seconds(work: Workload) -> float:
    """The nominal time that the JAX engine takes for one point on a CPU, once it is compiled."""
    arithmetic = work.events * (40 + 6 * work.states + 0.6 * work.states**2)
    loop_overhead = 5000 * min(work.longest, 2**14)
    return 1e-9 * (arithmetic + loop_overhead)


def expected_evaluations(runs: int, steps: int | None, *, first_order: bool = False) -> float:
    """About how many points a search from so many restarts evaluates."""
    usual = 1000 * min(runs, 8) + 150 * runs if first_order else 200 + 80 * runs
    return usual if steps is None else min(usual, 4 * runs * (steps + 1))


def prefers_compiled_loop(work: Workload, numpy_seconds: float | None, evaluations: float) -> bool:
    """`numpy_seconds` is the NumPy engine's time for a point, or None if it cannot serve."""
    if profile().is_accelerator or shard_count() > 1:
        return True
    jax_seconds = jax_engine_seconds(work)
    if numpy_seconds is None:
        return evaluations * (jax_seconds + _HOST_LOOP_SECONDS_PER_POINT) > _SMALL_FIT_SECONDS
    saved = numpy_seconds + _HOST_LOOP_SECONDS_PER_POINT - jax_seconds
    return evaluations * saved > _COMPILE_SECONDS


def points_at_once(work: Workload, points: int) -> int:
    """How many of so many points the JAX engine takes in one call.

    A CPU is busy with one. An accelerator takes as many as give each step of the filter enough
    entries to fill it, and no more, since a call costs the same when few runs are left.
    """
    if points < max(shard_count(), 2):
        return 1
    if (memory := profile().memory) is None:
        return shard_count()
    to_fill = _ENTRIES_THAT_FILL_AN_ACCELERATOR // (work.episodes * work.states)
    that_fit = memory // (4 * _BYTES_PER_STATE_AND_EVENT * work.events * work.states)
    most = min(to_fill, that_fit, points // shard_count(), _MAX_POINTS_AT_ONCE)
    return shard_count() << max(most.bit_length() - 1, 0)


def calls_per_dispatch(work: Workload, points: int) -> int:
    """How many evaluations of so many points the compiled loop makes before it returns."""
    seconds = points * jax_engine_seconds(work) / relative_speed()
    return max(int(_SECONDS_PER_DISPATCH / seconds), 1)


@dataclass
class BreakEven:
    """The break-even rule of the ski-rental problem, applied to compiling the JAX engine.

    A fit may need far more evaluations than was expected. So the host pays the NumPy engine's extra
    cost for each, until those payments add up to the cost of compiling, and then it compiles.
    """

    extra_seconds_per_point: float
    """Negative where the NumPy engine is the faster one, so that the fit never leaves it."""
    extra_seconds: float = 0

    def charge(self, points: int) -> None:
        """Count the evaluation of this many points."""
        self.extra_seconds += points * self.extra_seconds_per_point

    @property
    def reached(self) -> bool:
        """Whether compiling at the start would by now have been cheaper."""
        return self.extra_seconds > _COMPILE_SECONDS
