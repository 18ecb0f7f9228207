"""Fixed points of contractions. What is returned errs on a known side, however rough it is."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import scipy.sparse

from beliefjax.solving.meter import Meter

Map = Callable[[np.ndarray], np.ndarray]

ROUNDING = 2.0**-49
_SWEEPS = 24
_MOST_STEPS = 400
_MOST_ROUNDS = 40


def _size(vector: np.ndarray) -> float:
    return float(max(vector.max(), -vector.min()))


def _stabilised(step: Map, residual: np.ndarray, tolerance: float) -> np.ndarray:
    """Nearly solve x - step(x) = residual, by BiCGSTAB; SciPy's cannot test the largest entry."""
    change, direction = np.zeros_like(residual), residual.copy()
    shadow = residual + _size(residual) * 0.1 * np.cos(np.arange(len(residual)))
    residual, overlap = residual.copy(), shadow @ residual
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            image = direction - step(direction)
            length = overlap / (shadow @ image)
            if not np.isfinite(length):
                break
            change += length * direction
            residual -= length * image
            if not _size(residual) > tolerance:
                break
            second = residual - step(residual)
            weight = (second @ residual) / (second @ second)
            change += weight * residual
            residual -= weight * second
            previous, overlap = overlap, shadow @ residual
            direction -= weight * image
            direction *= overlap / previous * length / weight
            direction += residual
    return np.nan_to_num(change, posinf=0, neginf=0)


def solve_linear(
    step: Map, constant: np.ndarray, guess: np.ndarray, tolerance: float, sweeps: int = _SWEEPS
) -> tuple[np.ndarray, np.ndarray]:
    """x = constant + step(x), nearly; and the residual of the x before it.

    Sweeps finish where there are few cycles, and a Krylov method where the discount is near 1.
    """
    values = guess
    for attempt in range(4):
        for _ in range(sweeps * 4**attempt):
            before, values = values, constant + step(values)
            residual = values - before
            if _size(residual) <= tolerance:
                return values, residual
        tolerance = max(tolerance, ROUNDING * _size(values))
        start = before + _stabilised(step, residual, 0.5 * tolerance)
        image = constant + step(start)
        if _size(image - start) < _size(residual):
            values, residual = image, image - start
        if _size(residual) <= tolerance:
            break
    return values, residual


def from_below(
    step: Map,
    constant: np.ndarray,
    guess: np.ndarray,
    discount: float,
    error: float,
    sweeps: int = _SWEEPS,
) -> np.ndarray:
    """x <= constant + step(x), about `error` under the fixed point. No weight may be negative."""
    values, residual = solve_linear(step, constant, guess, error * (1 - discount), sweeps)
    return values - max(-residual.min(), 0) * discount / (1 - discount)


class Backup(Protocol):
    """The greatest of several affine maps, with weights that add up to the discount at most."""

    meter: Meter

    def __call__(self, values: np.ndarray) -> np.ndarray: ...

    def slope(self, values: np.ndarray) -> Any:
        """The sparse matrix of the map that is the greatest here."""


def from_above(
    backup: Backup, guess: np.ndarray, discount: float, error: float, sweeps: int = 2 * _SWEEPS
) -> np.ndarray:
    """Values that are at least the fixed point and their own backup, and about `error` over."""
    values, tolerance = guess, error * (1 - discount)
    for round_ in range(_MOST_ROUNDS):
        for _ in range(2 if round_ else sweeps):
            before, values = values, backup(values)
            residual = values - before
            if settled := _size(residual) <= max(tolerance, ROUNDING * _size(values)):
                break
        if settled or round_ == _MOST_ROUNDS - 1:
            break
        # Newton's method, which is policy iteration.
        slope = scipy.sparse.csr_array(backup.slope(before))

        def step(vector: np.ndarray, slope: Any = slope) -> np.ndarray:
            backup.meter.spend(5, 1.5 * slope.nnz + 6 * len(vector))
            return slope @ vector

        rough = max(0.5 * tolerance, 1e-3 * _size(residual))
        values = before + solve_linear(step, residual, residual, rough, sweeps=2)[0]
    return values + max(residual.max(), 0) * discount / (1 - discount)


class Choices:
    """V -> max over a of constant[a] + weights[a] @ V: the backup of a fully observed model."""

    def __init__(self, constant: np.ndarray, weights: Any, meter: Meter) -> None:
        self._constant, self._weights, self.meter = constant, weights, meter

    def q_values(self, values: np.ndarray) -> np.ndarray:
        """[A, n]."""
        self.meter.spend(6, 1.5 * self._weights.nnz + 2 * self._constant.size)
        result = (self._weights @ values).reshape(self._constant.shape)
        result += self._constant
        return result

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.q_values(values).max(axis=0)

    def slope(self, values: np.ndarray) -> Any:
        chosen = self.q_values(values).argmax(axis=0) * len(values) + np.arange(len(values))
        self.meter.spend(30, 3 * self._weights.nnz)
        return self._weights[chosen]
