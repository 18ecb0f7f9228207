"""Upper bounds between points. V* is convex and homogeneous, so for any weights c >= 0

    V*(b) <= sum_i c_i V*(p_i) + V*(r+) - worst . r-,      r = b - sum_i c_i p_i.

The best weights solve a packing LP. Rough ones give a bound that is looser, and as true.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.matching import Matcher
from beliefjax.solving.space import Points, Space

_CANDIDATES = 4
_STEPS = 4
_OVERSHOOT = 0.02
"""The share of the gap that may be lost by treating tiny entries of a belief as larger."""
_LEAST_WEIGHT = 1e-3


class Mixture(NamedTuple):
    """V*(b) <= rest + weights @ V*(points), for each b."""

    rest: np.ndarray
    weights: scipy.sparse.csr_array


def _fourth_power(values: np.ndarray) -> np.ndarray:
    return np.square(np.square(values))


def _packed(shares: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Nearly maximise gains . c, with c @ shares <= 1, for shares [n, k, width].

    It takes multiplicative steps, and keeps the best single point if that is better.
    """
    alone = 1 / shares.max(axis=2)
    single = alone * (np.arange(gains.shape[1]) == (alone * gains).argmax(axis=1)[:, None])
    mix = alone * gains * alone
    mix /= mix.max(axis=1, keepdims=True)
    for _ in range(_STEPS):
        load = np.matmul(mix[:, None], shares)[:, 0]
        top = load.max(axis=1, keepdims=True)
        cost = np.matmul(shares, np.square(_fourth_power(load / top))[:, :, None])[..., 0] + 1e-9
        worth = gains / cost * ((mix * cost).sum(axis=1) / (mix * gains).sum(axis=1))[:, None]
        mix = mix / top * np.sqrt(worth.clip(max=16))
    mix /= np.matmul(mix[:, None], shares)[:, 0].max(axis=1, keepdims=True)
    return np.where(((mix - single) * gains).sum(axis=1, keepdims=True) > 0, mix, single)


class Interpolator:
    """Some points, laid out for many queries. `gains` is what each is below the first bound.

    The best single point maximises gain / max(p / b). A 4-norm in place of that maximum makes the
    search a matrix product.
    """

    def __init__(
        self, space: Space, bounds: FirstBounds, points: Points, gains: np.ndarray, gap: float
    ) -> None:
        self._meter, self._bounds, self._beliefs = space.meter, bounds, points.belief
        self._useful = np.flatnonzero(gains > 1e-3 * gap)
        space.meter.reserve(24 * len(self._useful) * space.width)
        gains = gains[self._useful]
        self._gains = (gains / gains.max(initial=gap)).clip(1e-3).astype(np.float32)
        self._rounded = points.belief[self._useful].astype(np.float32)
        costs = _fourth_power(self._rounded.clip(1e-8) / self._gains[:, None])
        self._matcher = Matcher(space.meter)
        self._matcher.add(points.place[self._useful], -costs)
        stakes = (bounds.corners - bounds.worst).max(axis=1).clip(gap)
        self._floor = (_OVERSHOOT * gap / space.width / stakes).clip(1e-12).astype(np.float32)
        space.meter.spend(20, 5 * costs.size)

    def _weights(self, queries: Points) -> scipy.sparse.csr_array:
        shape = (len(queries.place), len(self._beliefs))
        if not len(self._useful):
            return scipy.sparse.csr_array(shape)
        inverse = 1 / np.maximum(
            queries.belief.astype(np.float32), self._floor[queries.place, None]
        )
        found = self._matcher.best(queries.place, _fourth_power(inverse.clip(max=1e6)), _CANDIDATES)
        shares = self._rounded[found]
        shares *= inverse[:, None]
        with np.errstate(all="ignore"):
            weights = _packed(shares, self._gains[found]).astype(float)
        weights = np.where((found >= 0) & (weights > _LEAST_WEIGHT), weights.clip(max=1), 0)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        row, slot = np.nonzero(weights)
        starts = np.searchsorted(row, np.arange(shape[0] + 1))
        self._meter.spend(30 + 15 * _STEPS, (1 + _STEPS) * (0.6 * shares.size + 300 * shape[0]))
        return scipy.sparse.csr_array(
            (weights[row, slot], self._useful[found[row, slot]], starts), shape
        )

    def __call__(self, queries: Points) -> Mixture:
        weights = self._weights(queries)
        left = queries.belief - weights @ self._beliefs
        over = np.minimum(left, 0)
        left -= over
        rest = self._bounds.upper(Points(queries.place, left))
        rest += np.einsum("ij,ij->i", over, self._bounds.worst[queries.place])
        self._meter.spend(10, 6 * left.size)
        return Mixture(rest, weights)
