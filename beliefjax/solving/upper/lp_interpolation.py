"""An upper bound at any belief, from upper bounds at some points p_i: LP interpolation.

V* is convex and positively homogeneous. So for any weights c >= 0, with the remainder
r = b − Σ_i c_i p_i split into its positive and negative parts,

    V*(b) <= Σ_i c_i V*(p_i) + FIB(r₊) − worst · r₋.

Let g_i be how far the bound at p_i lies under the fast informed bound. Good weights solve the
packing LP

    maximise g · c    subject to    Σ_i c_i p_i <= b.

The *sawtooth* approximation allows only one point a non-zero weight.

Ours lies between the two. It picks a few candidates by a smoothed sawtooth score, and takes a few
multiplicative steps of the LP on them. Any weights give a valid bound, so this is done in float32.
The functions serve NumPy and JAX alike; `Interpolator` is their use on the host.
"""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.solving.budget import charged, reserve, work
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.numerics.best_alpha import BestAlphaIndex

CANDIDATES = 4
_STEPS = 4
_OVERSHOOT = 0.02
"""The share of the gap that may be lost by treating tiny entries of a belief as larger."""
_MIN_WEIGHT = 1e-3

Values = TypeVar("Values", np.ndarray, jax.Array)
Ratios = Float[NDArray, "query candidate width"]
"""p_i(s) / b(s), in terms of which the LP's constraint is c @ ratios <= 1."""
ByCandidate = Float[NDArray, "query candidate"]


class Interpolation(NamedTuple):
    """V*(b) <= offset + weights @ V*(points), for each query b."""

    offset: Float[np.ndarray, " query"]
    weights: csr_array


def remainder_bound(
    remainder: Float[Values, "query width"],
    informed: Callable[[Values], Values],
    worst: Float[Values, "query width"],
) -> Float[Values, " query"]:
    """FIB(r₊) − worst · r₋."""
    negative_part = array_namespace(remainder).minimum(remainder, 0)
    return informed(remainder - negative_part) + _inner(negative_part, worst)


def with_remainder(
    bounds: InitialBounds, queries: BeliefPoints, weights: csr_array, beliefs: np.ndarray
) -> Interpolation:
    """The bound that any weights c >= 0 on these beliefs give."""
    offset = remainder_bound(
        queries.belief - weights @ beliefs,
        informed=lambda belief: bounds.upper(queries._replace(belief=belief)),
        worst=bounds.worst[queries.visible],
    )
    return Interpolation(offset=offset, weights=weights)


def sawtooth(ratios: Ratios, gains: ByCandidate) -> ByCandidate:
    """The best weights that use a single point: c_i = min_s b(s) / p_i(s) for that point."""
    return _best_single(1 / ratios.max(axis=2), gains)


def _best_single(largest_weight: ByCandidate, gains: ByCandidate) -> ByCandidate:
    best = (largest_weight * gains).argmax(axis=1)
    return largest_weight * (np.arange(gains.shape[1], dtype=np.int32) == best[:, None])


def packing_weights(ratios: Ratios, gains: ByCandidate) -> ByCandidate:
    """Feasible weights for the packing LP, which gain at least as much as `sawtooth`."""
    xp = array_namespace(ratios)
    largest_weight = 1 / ratios.max(axis=2)

    def step(weights: ByCandidate) -> ByCandidate:
        load = combine(weights, ratios)
        peak = load.max(axis=1, keepdims=True)
        # The nearly tight constraints get nearly all of the price, as the LP's duals would.
        price = xp.square(_fourth_power(xp.divide(load, peak)))
        cost = _inner(ratios, price[:, None]) + 1e-9
        mean_cost_per_gain = (weights * cost).sum(axis=1) / (weights * gains).sum(axis=1)
        advantage = gains / cost * mean_cost_per_gain[:, None]
        return weights / peak * xp.sqrt(advantage.clip(max=16))

    weights = largest_weight * gains * largest_weight
    weights = _repeat(step, weights / weights.max(axis=1, keepdims=True), _STEPS)
    weights /= combine(weights, ratios).max(axis=1, keepdims=True)

    single = _best_single(largest_weight, gains)
    beats_sawtooth = ((weights - single) * gains).sum(axis=1, keepdims=True) > 0
    return xp.where(beats_sawtooth, weights, single)


def _repeat(step: Callable[[NDArray], NDArray], value: NDArray, count: int) -> NDArray:
    """In JAX it is a loop, whose body is compiled once."""
    if not isinstance(value, np.ndarray):
        return jax.lax.fori_loop(np.int32(0), np.int32(count), lambda _, x: step(x), value)
    for _ in range(count):
        value = step(value)
    return value


def packing_entries(queries: int, width: int) -> float:
    """The work of `packing_weights`, as `budget.work` counts it."""
    return (1 + _STEPS) * queries * (0.6 * CANDIDATES * width + 300)


def combine(weights: ByCandidate, rows: Ratios) -> Float[NDArray, "query width"]:
    """Σ_i c_i p_i. A compiler fuses the sum as written, and NumPy is faster with a product."""
    if isinstance(rows, np.ndarray):
        return np.matmul(weights[:, None], rows)[:, 0]
    return reduce(add, (weights[:, i, None] * rows[:, i] for i in range(rows.shape[1])))


def _inner(left: NDArray, right: NDArray) -> Any:
    if not isinstance(left, np.ndarray):
        return (left * right).sum(axis=-1)
    if left.ndim == 2:
        return np.einsum("ij,ij->i", left, right)
    return np.matmul(left, right.swapaxes(1, 2))[..., 0]


def _fourth_power(values: Values) -> Values:
    xp = array_namespace(values)
    return xp.square(xp.square(values))


def is_useful(gains: Float[Values, " point"], gap: float | Values) -> Values:
    """Which points lie far enough under the fast informed bound to be candidates."""
    return gains > 1e-3 * gap


def relative_gains(gains: Float[Values, " point"], gap: float | Values) -> Values:
    """The gains on a scale from 10⁻³ to 1, whose fourth powers float32 can hold."""
    scale = array_namespace(gains).maximum(gains.max(initial=0), gap)
    return (gains / scale).clip(1e-3).astype(np.float32)


def candidate_costs(beliefs: Float[Values, "point width"], gains: Values) -> Values:
    """(p / g)⁴. The sawtooth's point minimises max_s p(s) / (g b(s)).

    With a 4-norm in place of the maximum, that is the smallest (p / g)⁴ · b⁻⁴, so the search for
    candidates is a search for a best vector.
    """
    return _fourth_power(beliefs.clip(1e-8) / gains[:, None])


def candidate_probes(reciprocals: Float[Values, "query width"]) -> Values:
    """b⁻⁴, the other factor of `candidate_costs`."""
    return _fourth_power(reciprocals.clip(max=1e6))


def belief_floors(
    value_range: Float[Values, " visible"], width: int, gap: float | Values
) -> Float[Values, " visible"]:
    """Raising an entry of b to this floor adds to r₋, at a price of at most the value's range."""
    return (_OVERSHOOT * gap / width / value_range.clip(gap)).clip(1e-12).astype(np.float32)


def usable_weights(weights: ByCandidate, is_candidate: NDArray) -> ByCandidate:
    """Without the tiny ones, and summing to at most 1, so that the graph is a contraction."""
    xp = array_namespace(weights)
    weights = xp.where(is_candidate & (weights > _MIN_WEIGHT), weights.clip(max=1), 0)
    return weights / xp.maximum(weights.sum(axis=1, keepdims=True), 1)


class Interpolator:
    """A set of points, indexed for many queries. `gap` is the gap at the start, and sets scales."""

    @charged(lambda _, self, *__: work(calls=20, entries=5 * self._useful_beliefs.size))
    def __init__(
        self, bounds: InitialBounds, points: BeliefPoints, gains: np.ndarray, gap: float
    ) -> None:
        self._bounds, self._beliefs = bounds, points.belief
        width = points.belief.shape[1]
        self._useful = np.flatnonzero(is_useful(gains, gap))
        reserve(24 * len(self._useful) * width)
        self._gains = relative_gains(gains[self._useful], gap)
        self._useful_beliefs = points.belief[self._useful].astype(np.float32)
        costs = candidate_costs(self._useful_beliefs, self._gains)
        self._index = BestAlphaIndex()
        self._index.add(points.visible[self._useful], -costs)
        self._floor = belief_floors(bounds.value_range, width, gap)

    @charged(lambda _, self, queries: work(calls=10, entries=6 * queries.belief.size))
    def __call__(self, queries: BeliefPoints) -> Interpolation:
        if len(self._useful):
            weights = self._weights(queries)
        else:
            weights = csr_array((queries.size, len(self._beliefs)))
        return with_remainder(self._bounds, queries, weights, self._beliefs)

    @charged(
        lambda _, self, queries: work(calls=90, entries=packing_entries(*queries.belief.shape))
    )
    def _weights(self, queries: BeliefPoints) -> csr_array:
        floor = self._floor[queries.visible, None]
        reciprocals = 1 / np.maximum(queries.belief.astype(np.float32), floor)
        candidates = self._index.search(queries.visible, candidate_probes(reciprocals), CANDIDATES)

        ratios = self._useful_beliefs[candidates]
        ratios *= reciprocals[:, None]
        with np.errstate(all="ignore"):
            weights = packing_weights(ratios, self._gains[candidates]).astype(float)
        weights = usable_weights(weights, candidates >= 0)

        query, slot = np.nonzero(weights)
        starts = np.searchsorted(query, np.arange(queries.size + 1))
        entries = (weights[query, slot], self._useful[candidates[query, slot]], starts)
        return csr_array(entries, (queries.size, len(self._beliefs)))
