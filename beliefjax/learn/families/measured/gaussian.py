"""The fit of independent normal channels, whose means are linear in the covariates.

The log-density is linear in the products x x', y x and y², so for all states and restarts it is one
matrix product, and the sufficient statistics are another. That expansion of (y − mean)² cancels
where a state is very narrow for its distance from the centre, and then the residuals are formed.
A device always forms them: it fuses that into one loop, and may have only float32's digits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.learn.families.measured.part import (
    AT_FLOOR,
    TINY_COUNT,
    Ascent,
    ByState,
    Collapse,
    Densities,
    Part,
    Tables,
    above_floor,
    collapse_of,
    excess_over,
    in_pieces,
)
from beliefjax.learn.families.measured.row_arrays import combine, dot_rows, outer_rows
from beliefjax.learn.families.measured.rows import Rows
from beliefjax.model.measurements.gaussian import Gaussian

MAX_CANCELLATION = 1e6
"""The largest (mean / scale)² at which the square is expanded, for an error of 1e-10 a row."""


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalPart(Part):
    """What independent and correlated normal channels share. They see (y − centre) / unit."""

    centre: Float[np.ndarray, " channel"]
    unit: Float[np.ndarray, " channel"]
    floor: Float[np.ndarray, " channel"]
    """The least standard deviation, in standardised units."""
    shared: bool
    """Whether all states have one covariance."""
    moving: Bool[np.ndarray, "context state channel regressor"] | None = None
    """The coefficients that an M-step may change, if some are fixed."""

    def features(self, rows: Rows) -> np.ndarray:
        return (self.observed(rows).values - self.centre[:, None]) / self.unit[:, None]

    @property
    def _log_normalisers(self) -> Float[np.ndarray, " channel"]:
        """Those of a standard normal in the channel's own units, which may not fit float32."""
        return np.log(self.unit) + np.log(2 * np.pi) / 2

    def _pooled(self, by_state: NDArray, axis: int) -> NDArray:
        return by_state.sum(axis=axis, keepdims=True) if self.shared else by_state

    def _natural_mean(self, coefficients: NDArray) -> tuple[NDArray, NDArray | None]:
        mean, slopes = self.design.natural(coefficients * self.unit[:, None])
        return mean + self.centre, slopes

    def _coefficients_of(self, distribution: Gaussian) -> np.ndarray:
        centred = np.asarray(distribution.mean, float) - self.centre
        return self.design.standardised(centred, distribution.slopes) / self.unit[:, None]

    def _regression_step(self, gram: NDArray, cross: NDArray) -> NDArray:
        """The change in the coefficients [..., channel, regressor] by weighted least squares."""
        xp = array_namespace(gram)
        share = max(TINY_COUNT, 8 * float(xp.finfo(gram.dtype).eps))
        ridge = (TINY_COUNT + share * gram[..., :1, :1]) * np.eye(self.design.size)
        if self.moving is not None:
            gram = gram * (self.moving[..., None] & self.moving[..., None, :])
            cross = cross * self.moving
        if not self.design.names:
            return cross / (gram + ridge)[..., 0]
        return xp.linalg.solve(gram + ridge, cross[..., None])[..., 0]


class _Prepared(NamedTuple):
    values: Float[np.ndarray, "channel row"]
    """Standardised, and 0 where missing."""
    seen: Float[np.ndarray, "#channel row"]
    """It has one row if all channels are missing together."""
    regressors: Float[np.ndarray, "regressor row"]
    products: Float[np.ndarray, "product row"] | None = None
    """seen x x', y x and y², one above the other."""


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianPart(NormalPart):
    """Its parameters are `coefficients`, and the `excess` of each scale over its floor.

    With r the residual, its statistics are `gram` Σ x x', `cross` Σ r x and `square` Σ r².
    """

    def neutral(self, contexts: int, states: int) -> Tables:
        width = len(self.channels)
        return {
            "coefficients": np.zeros((contexts, states, width, self.design.size)),
            "excess": np.ones((contexts, 1 if self.shared else states, width)),
        }

    def _columns(self, rows: Rows) -> _Prepared:
        values, x = self.features(rows), self.design.matrix(rows.covariates, rows.size)
        is_seen = ~np.isnan(values)
        seen = 1.0 * (is_seen[:1] if (is_seen == is_seen[0]).all() else is_seen)
        return _Prepared(values=np.where(is_seen, values, 0), seen=seen, regressors=x)

    def prepare(self, rows: Rows) -> _Prepared:
        y, seen, x, _ = self._columns(rows)
        products = np.vstack([outer_rows(seen, outer_rows(x, x)), outer_rows(y, x), y**2])
        return _Prepared(values=y, seen=seen, regressors=x, products=products)

    def prepare_pieces(self, rows: Rows, count: int) -> _Prepared:
        return in_pieces(self._columns(rows), count)

    def _scale(self, parameters: Tables) -> NDArray:
        return above_floor(self.floor, parameters["excess"])

    def evaluate(self, parameters: Tables, prepared: _Prepared) -> Densities:
        coefficients = parameters["coefficients"]
        xp = array_namespace(coefficients)
        scale = xp.broadcast_to(self._scale(parameters), coefficients.shape[:-1])
        products, distances = prepared.products, (coefficients / scale[..., None]) ** 2
        if products is None or (distances > MAX_CANCELLATION).any():
            return self._by_residuals(coefficients, scale, prepared)
        return self._by_products(
            coefficients, scale, products, seen_together=len(prepared.seen) == 1
        )

    def _log_peaks(self, scale: NDArray) -> NDArray:
        return -array_namespace(scale).log(scale) - self._log_normalisers

    def _by_products(
        self, b: np.ndarray, scale: np.ndarray, products: np.ndarray, *, seen_together: bool
    ) -> Densities:
        points, states, width, size = b.shape
        precision = scale**-2
        linear = b * precision[..., None]
        constant = -0.5 * linear[..., None] * b[..., None, :]
        constant[..., 0, 0] += self._log_peaks(scale)
        if seen_together:
            constant = constant.sum(axis=2)
        weights = [w.reshape(points, states, -1) for w in (constant, linear, -0.5 * precision)]

        def statistics(posterior: ByState) -> Tables:
            sums = dot_rows(posterior, products)
            gram = sums[..., : -width * (size + 1)].reshape(points, states, -1, size, size)
            gram = np.broadcast_to(gram, (*b.shape, size))
            yx, yy = sums[..., -width * (size + 1) : -width].reshape(b.shape), sums[..., -width:]
            cross = yx - (gram * b[..., None, :]).sum(axis=-1)
            return {"gram": gram, "cross": cross, "square": yy - (b * (yx + cross)).sum(axis=-1)}

        return Densities(combine(np.concatenate(weights, axis=-1), products), statistics)

    def _by_residuals(self, b: NDArray, scale: NDArray, prepared: _Prepared) -> Densities:
        xp, y, x = array_namespace(b), prepared.values, prepared.regressors
        seen = xp.broadcast_to(prepared.seen, y.shape)
        # NumPy takes one channel at a time, which needs no more memory than the products do.
        blocks = [slice(d, d + 1) for d in range(len(y))] if xp is np else [slice(None)]

        def residual(d: slice) -> Float[NDArray, "point state channel row"]:
            mean = combine(b[:, :, d], x) if self.design.names else b[:, :, d]
            return (y[d] - mean) * seen[d]

        def moments(d: slice, posterior: ByState) -> tuple[NDArray, NDArray]:
            weighted = posterior[:, :, None] * (r := residual(d))
            cross = dot_rows(weighted, x) if self.design.names else weighted.sum(-1, keepdims=True)
            return cross, (weighted * r).sum(axis=-1)

        def statistics(posterior: ByState) -> Tables:
            gram = dot_rows(posterior, outer_rows(seen, outer_rows(x, x)))
            by_block = zip(*(moments(d, posterior) for d in blocks), strict=True)
            cross, square = (xp.concatenate(sums, axis=2) for sums in by_block)
            return {"gram": gram.reshape(*b.shape, len(x)), "cross": cross, "square": square}

        log_density = combine(self._log_peaks(scale), seen)
        for d in blocks:
            log_density -= ((residual(d) / scale[:, :, d, None]) ** 2).sum(axis=2) / 2
        return Densities(log_density, statistics)

    def ascent(self, parameters: Tables, statistics: Tables) -> Ascent:
        variance = self._scale(parameters) ** 2
        gram = statistics["gram"]
        n, square = self._pooled(gram[..., 0, 0], -2), self._pooled(statistics["square"], -2)
        return Ascent(
            gradient={
                "coefficients": statistics["cross"] / variance[..., None],
                "excess": parameters["excess"] * (square / variance - n) / variance,
            },
            preconditioner={
                "coefficients": variance[..., None] / (gram.diagonal(axis1=-2, axis2=-1) + 0.1),
                "excess": variance / (2 * n + 0.1),
            },
        )

    def maximise(self, parameters: Tables, statistics: Tables) -> Tables:
        step = self._regression_step(statistics["gram"], statistics["cross"])
        square = self._pooled(statistics["square"] - (step * statistics["cross"]).sum(axis=-1), -2)
        n = self._pooled(statistics["gram"][..., 0, 0], -2)
        variance = (square + TINY_COUNT * self._scale(parameters) ** 2) / (n + TINY_COUNT)
        return {
            "coefficients": parameters["coefficients"] + step,
            "excess": excess_over(self.floor, variance),
        }

    def collapse(self, parameters: Tables, statistics: Tables) -> Collapse:
        at_floor = parameters["excess"] ** 2 < AT_FLOOR * self.floor**2
        rows = statistics["gram"][..., 0, 0]
        return collapse_of(at_floor, self.floor, self._scale(parameters), rows, self.design.size)

    def distribution(self, parameters: Tables) -> Gaussian:
        mean, slopes = self._natural_mean(parameters["coefficients"])
        scale = self._scale(parameters) * self.unit
        return Gaussian(mean, scale, slopes=slopes, covariates=self.design.names)

    def parameters_of(self, distribution: Gaussian) -> Tables:
        variance = (np.asarray(distribution.scale, float) / self.unit) ** 2
        return {
            "coefficients": self._coefficients_of(distribution),
            "excess": excess_over(self.floor, variance),
        }
