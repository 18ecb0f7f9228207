"""The log-likelihood of the data and its gradient, at a batch of points of a family.

The likelihood is that of the forward algorithm, and its gradient that of the backward algorithm.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import jax
import numpy as np

from beliefjax.compute import processes
from beliefjax.compute.profile import on_host, profile
from beliefjax.compute.streams import prefetch
from beliefjax.data.log import Log
from beliefjax.learn.families import Family
from beliefjax.learn.families.layout import TableLayout
from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.tabular import LogitFamily, TabularFamily
from beliefjax.learn.objective import jax_engine, routing
from beliefjax.learn.objective.by_row import RowBatch
from beliefjax.learn.objective.chunking import join_chunks
from beliefjax.learn.objective.jax_engine import Batch, JaxEngine, TraceableLikelihood
from beliefjax.learn.objective.measured_engine import engine as measured
from beliefjax.learn.objective.measured_engine.compiled.e_step import (
    CompiledEngine,
    compiled_engine,
)
from beliefjax.learn.objective.measured_engine.evidence import Expectations
from beliefjax.learn.objective.numpy_engine.engine import NumpyEngine
from beliefjax.learn.points import Evaluation, Point, Points
from beliefjax.learn.training_data import TrainingData

Result = TypeVar("Result")


class Likelihood:
    """It shares the work among processes, and passes it to the engine that `routing` picks.

    Each engine's form of the data is prepared on first use.
    """

    def __init__(
        self,
        family: Family,
        data: TrainingData,
        layout: TableLayout | None,
        batches: list[Batch] | None = None,
    ) -> None:
        """`layout` is that of the models' dense tables. Without one, only the JAX engine is used.

        `batches` gives the JAX engine the data with a particular padding.
        """
        self.family = family
        self.data = data
        self.layout = layout
        self._padded = batches

    def __call__(self, points: Points, *, coarse: bool = False) -> Evaluation:
        """Processes share out the pieces of a streamed log, or else the points."""
        if isinstance(self.family, MeasuredFamily):
            values, statistics = self.expectations(points)
            return Evaluation(values, self.family.ascent(points, statistics).gradients)
        if self.data.stream is not None:
            return self.data.pieces.map_reduce(lambda piece: self._evaluate_piece(piece, points))
        return self._shared_out(partial(self._evaluate_in_memory, coarse=coarse), points)

    def expectations(self, points: Points) -> Expectations:
        """For a measured family: the log-likelihood, and the expected sufficient statistics."""
        family = self.family
        assert isinstance(family, MeasuredFamily)
        if self.data.stream is None:
            total = self._shared_out(partial(measured.total_of, self._measured_engines), points)
        else:
            total = self.data.pieces.map_reduce(
                lambda piece: measured.total_of(measured.engines_for(family, piece), points),
                merge=measured.add_expectations,
            )
        assert total is not None
        return total

    @cached_property
    def _measured_engines(self) -> list[measured.MeasuredEngine]:
        assert isinstance(self.family, MeasuredFamily)
        return list(measured.engines_for(self.family, self.data.log))

    def _shared_out(self, evaluate: Callable[[Points], Result], points: Points) -> Result:
        if not self.data.shared:
            return evaluate(points)

        def evaluate_local_share() -> Result | None:
            rows = list(processes.local_share(range(len(points))))
            return evaluate(points[rows]) if rows else None

        shares = processes.all_gather(evaluate_local_share)
        return join_chunks([share for share in shares if share is not None], len(points))

    def _evaluate_piece(self, piece: Log, points: Points) -> Evaluation:
        return self._jax_engine(points, prefetch(jax_engine.batches_of(piece)))

    def _evaluate_in_memory(self, points: Points, coarse: bool) -> Evaluation:
        if self._numpy_engine is not None:
            self._break_even.charge(len(points))
            if not self._break_even.reached:
                return self._numpy_engine(points, coarse=coarse)
        return self._jax_engine(points, self.batches)

    @cached_property
    def batches(self) -> list[Batch | RowBatch]:
        """The log in memory as the JAX engine reads it, in float64 where that engine runs."""
        with on_host():
            return jax.device_put(self.host_batches())

    def host_batches(self) -> list[Batch | RowBatch]:
        """The same as NumPy's arrays."""
        batches = self._padded or jax_engine.batches_of(self.data.log, self.data.covariates)
        return [jax_engine.prepared(self.family, batch) for batch in batches]

    @property
    def by_autodiff(self) -> TraceableLikelihood:
        """The JAX engine in float64, as a pytree."""
        return TraceableLikelihood(self.family, self.batches)

    @property
    def can_be_resident(self) -> bool:
        """Whether one program can evaluate it: it reads no file, and needs no other process."""
        if self.data.stream is not None or self.data.shared:
            return False
        return not isinstance(self.family, MeasuredFamily) or self._compiled_engine.suits_device

    @cached_property
    def _compiled_engine(self) -> CompiledEngine:
        assert isinstance(self.family, MeasuredFamily)
        return compiled_engine(self.family, self.data.log)

    @property
    def on_device(self) -> Callable[..., Evaluation | Expectations]:
        """The E-step of a compiled loop: a pytree, for `device_put` in the device's precision."""
        if isinstance(self.family, MeasuredFamily):
            return self._compiled_engine
        if profile().has_float64:
            return self.by_autodiff
        return TraceableLikelihood(self.family, self.host_batches())

    def prefers_compiled_loop(self, evaluations: float) -> bool:
        """Whether a search that evaluates about so many points should be compiled."""
        if isinstance(self.family, MeasuredFamily):
            # Its E-step is a few large matrix products, at which XLA does not beat NumPy on a CPU.
            return profile().is_accelerator
        numpy_seconds = (
            self._numpy_engine.seconds_per_point_in_search if self._numpy_engine else None
        )
        return routing.prefers_compiled_loop(self.workload, numpy_seconds, evaluations)

    @cached_property
    def workload(self) -> routing.Workload:
        """The sizes from which costs are estimated."""
        family = self.family.tabular if isinstance(self.family, LogitFamily) else self.family
        if isinstance(family, MeasuredFamily):
            return routing.Workload.of(family.states, self.data)
        layout = family.layout if isinstance(family, TabularFamily) else self.layout
        return routing.Workload.of(layout.sizes.states if layout else None, self.data)

    @cached_property
    def _jax_engine(self) -> JaxEngine:
        return JaxEngine(self.family, self.workload)

    @cached_property
    def _numpy_engine(self) -> NumpyEngine | None:
        if self.layout is None or not routing.suits_numpy_engine(self.layout, self.data):
            return None
        return NumpyEngine(self.family, self.layout, self.data.log)

    @cached_property
    def _break_even(self) -> routing.BreakEven:
        jax_seconds = routing.jax_engine_seconds(self.workload)
        assert self._numpy_engine is not None
        numpy_seconds = self._numpy_engine.seconds_per_point_in_search
        return routing.BreakEven(extra_seconds_per_point=numpy_seconds - jax_seconds)

    @property
    def seconds_per_point(self) -> float:
        """The nominal time for one point, on the engine that the fit starts with."""
        if isinstance(self.family, MeasuredFamily):
            return measured.seconds_per_point(self.family, self.data.events)
        if self._numpy_engine is None:
            return routing.jax_engine_seconds(self.workload)
        return self._numpy_engine.seconds_per_point

    @property
    def uses_numpy_engine(self) -> bool:
        """Whether evaluations go to the NumPy engine at present."""
        return self._numpy_engine is not None and not self._break_even.reached

    def underflows_at(self, point: Point) -> bool:
        """Whether the value at this point is wrong because a state's probability underflowed.

        Only the NumPy engine can be wrong so. Where it may be, the JAX engine gives the answer.
        """
        with on_host(), np.errstate(all="ignore"):
            if self._numpy_engine is None or not self._numpy_engine.may_underflow(point):
                return False
            exact = self._jax_engine.value(point, self.batches)
            values, gradients = self(point[None])
        is_finite = np.isfinite(values[0]) and np.isfinite(gradients).all()
        return not np.isclose(values[0] if is_finite else -np.inf, exact, rtol=1e-10)
