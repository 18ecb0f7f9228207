"""What the fit needs of a group of channels that is independent of the rest, given the state.

Parameters are in standardised units, so that a fit does not depend on a column's unit or origin.
Their tables have the axes [point, context, state, ...], where a *context* is the action that came
before an emission, or the start of an episode. `evaluate` sees one context, without that axis.

Whatever takes parameters or statistics runs in NumPy and in JAX, in either precision.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.learn.families.measured.rows import Columns, Rows
from beliefjax.model.measurements.distribution import Distribution

Tables = dict[str, Any]
"""Arrays by name: parameters, a gradient in them, or expected sufficient statistics."""
ByState = Float[Any, "point state row"]

TINY_COUNT = 1e-8
"""The weight with which a state that has no rows keeps its parameters."""
AT_FLOOR = 0.05
"""A state has collapsed if its variance exceeds the floor by less than this share of the floor."""
LEAST_EXCESS = 0.01
"""EM leaves this much excess over a floor, since none at all would be a saddle for L-BFGS."""
_SPIKE, _SPIKE_ROWS_PER_PARAMETER = 0.03, 6
"""A state is a spike if its spread is this share of the widest state's, on so few rows."""


class Densities(NamedTuple):
    """The result of `Part.evaluate`."""

    log_density: ByState
    """A new array, which the caller may overwrite."""
    statistics: Callable[[ByState], Tables]
    """The expected sufficient statistics, from each row's posterior over the states."""


class Ascent(NamedTuple):
    """What L-BFGS needs at a point."""

    gradient: Tables
    preconditioner: Tables
    """The inverse of the curvature that there would be if the states were seen."""


class Collapse(NamedTuple):
    """The states whose spread in a channel is at its floor, or is a spike on a few rows."""

    collapsed: Bool[NDArray, "point context state channel"]
    gain: Float[NDArray, "point context state channel"]
    """The nats that each such state gains by being narrower than the channel's widest state."""


@dataclass(frozen=True, eq=False)
class Design:
    """The regressors (1, (x − centre) / unit) of a linear predictor."""

    names: tuple[str, ...]
    centre: Float[np.ndarray, " covariate"]
    unit: Float[np.ndarray, " covariate"]

    @property
    def size(self) -> int:
        """The number of regressors, with the intercept."""
        return 1 + len(self.names)

    def matrix(self, covariates: Columns, rows: int) -> Float[np.ndarray, "regressor row"]:
        """A covariate that is missing counts as 0 in its own units."""
        matrix = np.ones((self.size, rows))
        for k, name in enumerate(self.names):
            matrix[k + 1] = (np.nan_to_num(covariates[name]) - self.centre[k]) / self.unit[k]
        return matrix

    def natural(self, coefficients: NDArray) -> tuple[NDArray, NDArray | None]:
        """The intercept, and the slopes if there are any, for the covariates in their own units."""
        slopes = coefficients[..., 1:] / self.unit
        intercept = coefficients[..., 0] - (slopes * self.centre).sum(axis=-1)
        return intercept, slopes if self.names else None

    def standardised(self, intercept: NDArray, slopes: NDArray | None) -> np.ndarray:
        """The inverse of `natural`."""
        intercept = np.asarray(intercept, float)
        slopes = np.zeros((*intercept.shape, 0)) if slopes is None else np.asarray(slopes, float)
        at_centre = intercept + slopes @ self.centre
        return np.concatenate([at_centre[..., None], slopes * self.unit], axis=-1)


class Observed(NamedTuple):
    """A part's channels and regressors."""

    values: Float[np.ndarray, "channel row"]
    """NaN where a channel is missing, or where a covariate that it depends on is."""
    regressors: Float[np.ndarray, "regressor row"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Part(ABC):
    """A family of emissions for some channels."""

    channels: tuple[str, ...]
    design: Design

    def observed(self, rows: Rows) -> Observed:
        """Its own columns of the rows."""
        values = np.stack([rows.values[name] for name in self.channels])
        for name in self.design.names:
            values[:, np.isnan(rows.covariates[name])] = np.nan
        return Observed(values=values, regressors=self.design.matrix(rows.covariates, rows.size))

    @property
    def entries_per_density(self) -> int:
        """The width of the largest arrays of `evaluate`, for each point, state and row."""
        return len(self.channels) if self.design.names else 1

    @abstractmethod
    def neutral(self, contexts: int, states: int) -> Tables:
        """Parameters [context, state, ...] with which every state is like the whole log."""

    def free(self, neutral: Tables) -> Tables:
        """Which entries of those are parameters."""
        return {name: np.ones(table.shape, bool) for name, table in neutral.items()}

    @abstractmethod
    def prepare(self, rows: Rows) -> Any:
        """All that `evaluate` needs of the rows, and that does not depend on the parameters."""

    def prepare_pieces(self, rows: Rows, count: int) -> Any:
        """`prepare` for a device: for so many equal pieces of the rows, along a new first axis."""
        return in_pieces(self.prepare(rows), count)

    @abstractmethod
    def evaluate(self, parameters: Tables, prepared: Any) -> Densities:
        """Each row's log-density in each state, in the channels' own units."""

    @abstractmethod
    def ascent(self, parameters: Tables, statistics: Tables) -> Ascent:
        """By Fisher's identity, the gradient is that of the expected complete log-likelihood."""

    def correlate(self, parameters: Tables, vectors: Tables) -> Tables:
        """The product with the factor of the preconditioner that is not diagonal."""
        return vectors

    @abstractmethod
    def maximise(self, parameters: Tables, statistics: Tables) -> Tables:
        """The M-step. Slopes that have no closed form stay as they are."""

    def collapse(self, parameters: Tables, statistics: Tables) -> Collapse | None:
        """None if the family's likelihood is bounded."""
        return None

    @abstractmethod
    def distribution(self, parameters: Tables) -> Distribution:
        """The emission for parameters [context, state, ...], which may be traced."""

    @abstractmethod
    def parameters_of(self, distribution: Any) -> Tables:
        """The inverse of `distribution`."""

    @abstractmethod
    def features(self, rows: Rows) -> Float[np.ndarray, "feature row"]:
        """Numbers by which to cluster the rows for a starting point. NaN is missing."""


def in_pieces(columns: PyTree, count: int) -> PyTree:
    """Each leaf [..., row] as [piece, ..., row]."""

    def cut(leaf: np.ndarray) -> np.ndarray:
        return np.moveaxis(leaf.reshape(*leaf.shape[:-1], count, leaf.shape[-1] // count), -2, 0)

    return jax.tree.map(cut, columns)


def above_floor(floor: NDArray, excess: NDArray) -> NDArray:
    """√(floor² + excess²). In `excess`, a spread at its floor is an ordinary interior optimum."""
    return array_namespace(excess).sqrt(floor**2 + excess**2)


def excess_over(floor: np.ndarray, variance: NDArray) -> NDArray:
    """The inverse of `above_floor`, from the square of its result."""
    xp = array_namespace(variance)
    return xp.sqrt(xp.maximum(variance - floor**2, LEAST_EXCESS * floor**2))


def collapse_of(
    at_floor: NDArray, floor: np.ndarray, spread: NDArray, rows: NDArray, regressors: int
) -> Collapse:
    """From the spreads and the expected numbers of rows, each [..., state, channel].

    Without ties a state can still shrink onto a few rows that happen to lie close together. Such a
    spurious maximum counts as a collapse too.
    """
    xp, is_used = array_namespace(spread), rows > 0.5
    widest = xp.where(is_used, spread, floor).max(axis=-2, keepdims=True)
    is_spike = (rows < _SPIKE_ROWS_PER_PARAMETER * (regressors + 1)) & (spread < _SPIKE * widest)
    collapsed = is_used & (at_floor | is_spike)
    gain = rows * xp.log(widest / xp.where(at_floor, floor, spread))
    return Collapse(collapsed=collapsed, gain=xp.where(collapsed, gain, 0))
