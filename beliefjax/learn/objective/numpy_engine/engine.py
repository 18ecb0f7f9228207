"""The NumPy engine: from points to table entries, to step matrices, to the likelihood, and back.

The likelihood is that of the forward algorithm, and its gradient that of the backward algorithm.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from beliefjax.compute.chunks import next_power_of_two
from beliefjax.compute.program_cache import jit_small
from beliefjax.compute.threads import map_in_threads
from beliefjax.data.log import Log
from beliefjax.learn.families import Family
from beliefjax.learn.families.layout import TableLayout
from beliefjax.learn.families.model_tables import tables_of
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective.chunking import map_in_chunks
from beliefjax.learn.objective.jax_engine import all_non_negative
from beliefjax.learn.objective.numpy_engine.numpy_forward_backward import (
    ForwardBackward,
    LogLikelihoods,
    may_underflow,
)
from beliefjax.learn.objective.numpy_engine.pair_encoding import encode, pair_cost
from beliefjax.learn.objective.numpy_engine.schedule import Shape
from beliefjax.learn.objective.numpy_engine.single_precision import in_single_precision
from beliefjax.learn.objective.numpy_engine.step_matrices import Matrices, StepMatrices
from beliefjax.learn.points import Evaluation, Point, Points

_MAX_MODELS_AT_ONCE = 32
_MAX_MATRIX_ENTRIES = 2**23
"""The limit on the entries of all symbols' matrices, for all models that are evaluated at once."""
_COARSE_SPEED = 2.5
_SECONDS_WORTH_A_THREAD = 0.015
_FAST_COPY_BYTES = 32
"""NumPy's `take` has a fast loop for items whose size is a power of two, up to this."""


class NumpyEngine:
    """The log-likelihood of one log, as a function of a family's points."""

    def __init__(self, family: Family, layout: TableLayout, log: Log) -> None:
        self._family = family
        self._layout = layout
        self._states = layout.sizes.states
        self.encoded = encode(log, self._states, with_rewards=layout.reward_values is not None)
        self._step_matrices = StepMatrices(layout, self.encoded.alphabet)
        models_that_fit = _MAX_MATRIX_ENTRIES // (self.encoded.symbol_count * self._states**2)
        self._models_at_once = int(np.clip(models_that_fit, 1, _MAX_MODELS_AT_ONCE))
        self._recursions: dict[Shape, ForwardBackward] = {}
        _keep_freed_memory()

    @property
    def seconds_per_point(self) -> float:
        """The nominal time for one point."""
        pairs = self.encoded.symbol_count - self.encoded.alphabet.size
        products = len(self.encoded.symbols) + pair_cost(self._states) * pairs
        return 1e-9 * products * (30 + 8 * self._states**2)

    @property
    def seconds_per_point_in_search(self) -> float:
        """The same on average over a search, most of which is coarse if the family allows it."""
        is_dense = isinstance(self._family, TabularFamily) and self._family.base.all()
        return self.seconds_per_point / (_COARSE_SPEED if is_dense else 1)

    def __call__(self, points: Points, *, coarse: bool = False) -> Evaluation:
        """The log-likelihood and its gradient at each point; if `coarse`, to single precision."""
        entries = self._entries(points)
        chunks = np.array_split(entries, -(-len(entries) // self._models_at_once))
        evaluate = partial(self._evaluate_entries, coarse=coarse)
        if len(chunks) > 1 and self._suits_a_thread(len(chunks[0]), coarse):
            evaluations = map_in_threads(evaluate, chunks)
        else:
            evaluations = [evaluate(chunk) for chunk in chunks]
        values = np.concatenate([evaluation.values for evaluation in evaluations])
        gradients = np.concatenate([evaluation.gradients for evaluation in evaluations])
        if not isinstance(self._family, TabularFamily):
            chain_rule = partial(_gradients_in_points, self._family, self._layout)
            gradients = map_in_chunks(chain_rule, points, gradients)
        return Evaluation(values=values, gradients=gradients)

    def may_underflow(self, point: Point) -> bool:
        """False if it is certain that no state's probability is lost to underflow at this point."""
        return may_underflow(self._step_matrices.factors(self._entries(point[None])).product())

    def _entries(self, points: Points) -> Points:
        """A tabular family's points are the entries already, so its fit compiles nothing."""
        if isinstance(self._family, TabularFamily):
            return points
        return map_in_chunks(partial(_entries_at, self._family, self._layout), points)

    def _suits_a_thread(self, models: int, coarse: bool) -> bool:
        """Whether a chunk's operations are long enough to overlap, and yet leave a core idle."""
        recursion = self._recursion(models, np.dtype(np.float32 if coarse else float))
        is_long = models * self.seconds_per_point > _SECONDS_WORTH_A_THREAD
        return is_long and not recursion.uses_threads

    def _evaluate_entries(self, entries: Points, coarse: bool) -> Evaluation:
        factors = self._step_matrices.factors(entries)
        run = partial(in_single_precision, self._run) if coarse else self._run
        values, matrix_gradients = run(factors.product())
        gradients = self._step_matrices.gradients_in_entries(factors, matrix_gradients)
        return Evaluation(values=values, gradients=gradients)

    def _run(self, matrices: Matrices) -> tuple[LogLikelihoods, Matrices]:
        """Forward-backward in the matrices' precision. Copies of a model pad a small batch."""
        models = matrices.shape[-1]
        if models * matrices.itemsize < _FAST_COPY_BYTES:
            matrices = matrices.take(np.arange(next_power_of_two(models)), -1, mode="clip")
        values, gradients = self._recursion(models, matrices.dtype)(matrices)
        return values[:models], gradients[..., :models]

    def _recursion(self, models: int, dtype: np.dtype) -> ForwardBackward:
        """A schedule is costly to make, so three serve for all numbers of models."""
        shape = Shape(self._states, 2 if models < 3 else 8 if models < 13 else 24, dtype)
        if shape not in self._recursions:
            self._recursions[shape] = ForwardBackward(self.encoded, shape)
        return self._recursions[shape]


def _keep_freed_memory() -> None:
    """Save the page faults of each evaluation's temporary arrays, which cost a third of its time.

    glibc returns free memory to the system once it exceeds twice the largest block that has been
    freed, of up to 32 MiB (see mallopt(3)). This frees such a block, which is never touched.
    """
    np.empty(30 * 2**20, np.uint8)


@jit_small
def _entries_at(family: Family, layout: TableLayout, points: Array) -> Array:
    """The entries of each point's tables, or NaN if any of them is negative."""

    def entries_at(point: Array) -> Array:
        tables = tables_of(*family.build(point))
        return jnp.where(all_non_negative(tables), layout.join(tables).astype(float), jnp.nan)

    return jax.vmap(entries_at)(points)


@jit_small
def _gradients_in_points(
    family: Family, layout: TableLayout, points: Array, gradients_in_entries: Array
) -> Array:
    _, pull_back = jax.vjp(partial(_entries_at, family, layout), points)
    return pull_back(gradients_in_entries)[0]
