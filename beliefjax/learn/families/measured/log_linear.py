"""The fit of Poisson and gamma channels. The logarithm of each mean is linear in the covariates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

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
)
from beliefjax.learn.families.measured.row_arrays import (
    combine,
    dot_rows,
    outer_rows,
    special_functions,
)
from beliefjax.learn.families.measured.rows import Rows
from beliefjax.model.measurements.gamma import Gamma
from beliefjax.model.measurements.poisson import Poisson

_LEAST_COUNT = 1e-7
"""EM adds this to a state's counts, so that a state of zeros has a finite log-rate."""


class _Exponential:
    """The terms weight[d, n] exp(coefficients[p, s, d] · x[n]), and their sums."""

    def __init__(self, coefficients: NDArray, weight: NDArray, x: NDArray) -> None:
        self._weight, self._x, self._xp = weight, x, array_namespace(coefficients)
        # Without covariates the exponential is the same in every row, and the sums are products.
        exp = self._xp.exp
        self._terms = exp(coefficients) if len(x) == 1 else exp(combine(coefficients, x)) * weight

    def over_channels(self, factor: Float[NDArray, "point state channel"]) -> ByState:
        """Σ_d factor × term."""
        if len(self._x) == 1:
            return combine(factor * self._terms[..., 0], self._weight)
        return self._xp.einsum("psd,psdn->psn", factor, self._terms)

    def over_rows(self, posterior: ByState) -> Float[NDArray, "point state channel regressor"]:
        """Σ_n posterior × term × x."""
        if len(self._x) == 1:
            return self._terms * dot_rows(posterior, self._weight)[..., None]
        return dot_rows(self._terms * posterior[:, :, None], self._x)


def _with_intercepts_moved(coefficients: NDArray, change: NDArray) -> NDArray:
    return coefficients + change[..., None] * (np.arange(coefficients.shape[-1]) == 0)


class _Counts(NamedTuple):
    seen: Float[np.ndarray, "channel row"]
    regressors: Float[np.ndarray, "regressor row"]
    products: Float[np.ndarray, "product row"]
    """y x."""
    log_factorials: Float[np.ndarray, " row"]


@dataclass(frozen=True, eq=False, kw_only=True)
class PoissonPart(Part):
    """Its parameters are the `coefficients` of log(rate / unit)."""

    unit: Float[np.ndarray, " channel"]

    def neutral(self, contexts: int, states: int) -> Tables:
        return {"coefficients": np.zeros((contexts, states, len(self.channels), self.design.size))}

    def prepare(self, rows: Rows) -> _Counts:
        values, x = self.observed(rows)
        y = np.nan_to_num(values)
        log_factorials = special_functions(y).gammaln(y + 1).sum(axis=0)
        return _Counts(1.0 * ~np.isnan(values), x, outer_rows(y, x), log_factorials)

    def evaluate(self, parameters: Tables, prepared: _Counts) -> Densities:
        b = _with_intercepts_moved(parameters["coefficients"], np.log(self.unit))
        rates = _Exponential(b, prepared.seen, prepared.regressors)
        log_density = combine(b.reshape(*b.shape[:2], -1), prepared.products)
        log_density -= rates.over_channels(array_namespace(b).ones_like(b[..., 0]))
        log_density -= prepared.log_factorials

        def statistics(posterior: ByState) -> Tables:
            observed = dot_rows(posterior, prepared.products).reshape(b.shape)
            return {"observed": observed, "expected": rates.over_rows(posterior)}

        return Densities(log_density, statistics)

    def ascent(self, parameters: Tables, statistics: Tables) -> Ascent:
        return Ascent(
            gradient={"coefficients": statistics["observed"] - statistics["expected"]},
            preconditioner={"coefficients": 1 / (statistics["expected"][..., :1] + 1e-3)},
        )

    def maximise(self, parameters: Tables, statistics: Tables) -> Tables:
        observed, expected = (
            statistics[n][..., 0] + _LEAST_COUNT for n in ("observed", "expected")
        )
        change = array_namespace(observed).log(observed / expected)
        return {"coefficients": _with_intercepts_moved(parameters["coefficients"], change)}

    def distribution(self, parameters: Tables) -> Poisson:
        intercept, slopes = self.design.natural(parameters["coefficients"])
        rate = self.unit * array_namespace(intercept).exp(intercept)
        return Poisson(rate, slopes, self.design.names)

    def parameters_of(self, distribution: Poisson) -> Tables:
        intercept = np.log(np.asarray(distribution.rate, float).clip(1e-300) / self.unit)
        return {"coefficients": self.design.standardised(intercept, distribution.slopes)}

    def features(self, rows: Rows) -> np.ndarray:
        roots = np.sqrt(self.observed(rows).values)
        return (roots - np.sqrt(self.unit)[:, None]) * 2


class _Amounts(NamedTuple):
    values: Float[np.ndarray, "channel row"]
    """y / unit, and 0 where missing."""
    regressors: Float[np.ndarray, "regressor row"]
    products: Float[np.ndarray, "product row"]
    """seen x above log(y / unit)."""


@dataclass(frozen=True, eq=False, kw_only=True)
class GammaPart(Part):
    """Its parameters are the `coefficients` of log(mean / unit), and the `excess` over its floor of
    the coefficient of variation, which is shape^(−1/2).

    Its statistics are `regressors` Σ x, `ratios` Σ (y / mean) x and `logs` Σ log(y / mean).
    """

    unit: Float[np.ndarray, " channel"]
    floor: Float[np.ndarray, " channel"]

    def neutral(self, contexts: int, states: int) -> Tables:
        shape = (contexts, states, len(self.channels))
        return {"coefficients": np.zeros((*shape, self.design.size)), "excess": np.ones(shape)}

    def prepare(self, rows: Rows) -> _Amounts:
        values, x = self.observed(rows)
        y = values / self.unit[:, None]
        products = np.vstack([outer_rows(~np.isnan(y), x), np.nan_to_num(np.log(y))])
        return _Amounts(values=np.nan_to_num(y), regressors=x, products=products)

    def _shape(self, parameters: Tables) -> NDArray:
        return above_floor(self.floor, parameters["excess"]) ** -2

    def evaluate(self, parameters: Tables, prepared: _Amounts) -> Densities:
        b, k, width = parameters["coefficients"], self._shape(parameters), len(self.unit)
        xp = array_namespace(b)
        ratios = _Exponential(-b, prepared.values, prepared.regressors)
        constant = k * xp.log(k) - special_functions(k).gammaln(k) - np.log(self.unit)
        linear = _with_intercepts_moved(-k[..., None] * b, constant).reshape(*k.shape[:2], -1)
        log_density = combine(xp.concatenate([linear, k - 1], axis=-1), prepared.products)
        log_density -= ratios.over_channels(k)

        def statistics(posterior: ByState) -> Tables:
            sums = dot_rows(posterior, prepared.products)
            x = sums[..., :-width].reshape(b.shape)
            logs = sums[..., -width:] - (b * x).sum(axis=-1)
            return {"regressors": x, "ratios": ratios.over_rows(posterior), "logs": logs}

        return Densities(log_density, statistics)

    def ascent(self, parameters: Tables, statistics: Tables) -> Ascent:
        k, x, ratios = self._shape(parameters), statistics["regressors"], statistics["ratios"]
        n = x[..., 0]
        log_less_digamma = array_namespace(k).log(k) - special_functions(k).digamma(k)
        in_shape = n * (log_less_digamma + 1) + statistics["logs"] - ratios[..., 0]
        return Ascent(
            gradient={
                "coefficients": k[..., None] * (ratios - x),
                "excess": -2 * parameters["excess"] * k**2 * in_shape,
            },
            preconditioner={
                "coefficients": 1 / (k * (n + 0.1))[..., None],
                "excess": 1 / (k * (2 * n + 0.1)),
            },
        )

    def maximise(self, parameters: Tables, statistics: Tables) -> Tables:
        """The shape is a closed-form approximation to the root of log k − ψ(k) = s."""
        n = statistics["regressors"][..., 0] + TINY_COUNT
        xp = array_namespace(n)
        change = xp.log((statistics["ratios"][..., 0] + TINY_COUNT) / n)
        s = xp.maximum(change - (statistics["logs"] - TINY_COUNT) / n, 1e-14)
        shape = (3 - s + xp.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
        return {
            "coefficients": _with_intercepts_moved(parameters["coefficients"], change),
            "excess": excess_over(self.floor, 1 / shape),
        }

    def collapse(self, parameters: Tables, statistics: Tables) -> Collapse:
        at_floor = parameters["excess"] ** 2 < AT_FLOOR * self.floor**2
        variation = above_floor(self.floor, parameters["excess"])
        return collapse_of(
            at_floor, self.floor, variation, statistics["regressors"][..., 0], self.design.size
        )

    def distribution(self, parameters: Tables) -> Gamma:
        intercept, slopes = self.design.natural(parameters["coefficients"])
        shape = self._shape(parameters)
        scale = self.unit * array_namespace(intercept).exp(intercept) / shape
        return Gamma(shape, scale, slopes, self.design.names)

    def parameters_of(self, distribution: Gamma) -> Tables:
        shape = np.asarray(distribution.shape, float)
        intercept = np.log(shape * np.asarray(distribution.scale, float) / self.unit)
        return {
            "coefficients": self.design.standardised(intercept, distribution.slopes),
            "excess": excess_over(self.floor, 1 / shape),
        }

    def features(self, rows: Rows) -> np.ndarray:
        return np.log(self.observed(rows).values / self.unit[:, None])
