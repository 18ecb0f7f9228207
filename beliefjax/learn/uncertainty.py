"""Standard errors from the observed information: the curvature of the log-likelihood at the fit."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg
import scipy.special

from beliefjax.errors import InputError
from beliefjax.learn.curvature import bending, natural_steps
from beliefjax.learn.fitted import ASSUMPTIONS, Fitted, named
from beliefjax.learn.parametric import Parametric
from beliefjax.learn.tables import Tables, tables_of
from beliefjax.model.names import listing

MOST_PARAMETERS = 2**11
_MOST_SLOPES = 2**25
_BOUNDARY = 0.01
"""A probability counts as zero if it would be expected under this often in the whole log."""
_FLAT = 1e-6
"""A direction counts as flat if it has under this share of its natural curvature."""
_LEANING = 1e-4


@dataclass(frozen=True, repr=False)
class Uncertainty:
    """An error is inf where the log does not identify its quantity, and NaN on a boundary."""

    errors: Any
    """Shaped like the fit's `parameters`, as are `lower` and `upper`."""
    lower: Any
    upper: Any
    tables: dict[str, np.ndarray]
    """The errors of the model's probabilities, by table; none with covariates."""
    singular: bool
    boundary: tuple[str, ...]
    """The probabilities that were fitted as zero."""
    statement: str

    def __repr__(self) -> str:
        return f"Uncertainty({self.statement!r})"


class _Information(NamedTuple):
    """The curvatures along some axes, in coordinates where they ought to be about 1."""

    curvatures: np.ndarray
    axes: np.ndarray

    def errors(self, slopes: np.ndarray) -> np.ndarray:
        """Those of quantities with these gradients [quantity, coordinate]."""
        squares, flat = (slopes @ self.axes) ** 2, self.curvatures < _FLAT
        unknown = squares[:, flat].sum(axis=1) > _LEANING * squares.sum(axis=1)
        return np.where(unknown, np.inf, np.sqrt(squares[:, ~flat] @ (1 / self.curvatures[~flat])))


def _require(parameters: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise InputError(
            f"standard errors are limited to {MOST_PARAMETERS:,} parameters; "
            f"there are {parameters:,}"
        )


def _tangents(
    family: Tables, point: np.ndarray, inside: np.ndarray, visits: np.ndarray
) -> np.ndarray:
    """[direction, entry]: moves within a row, each of unit curvature if the states were seen."""
    tangents = [np.zeros((0, len(point)))]
    for entries in np.split(np.arange(len(point)), np.cumsum(family.widths)[:-1]):
        if len(entries := entries[inside[entries]]) > 1:
            roots, block = np.sqrt(point[entries]), np.zeros((len(entries) - 1, len(point)))
            block[:, entries] = scipy.linalg.null_space(roots[None]).T * roots
            tangents.append(block / np.sqrt(max(visits[entries[0]], 1)))
    return np.vstack(tangents)


def _of_tables(fitted: Fitted, family: Tables, z: float) -> tuple[Any, ...]:
    objective, point = fitted._objective, fitted._point
    _require(family.freedom)
    zero = family.free & (point * objective.events < _BOUNDARY)
    visits = family.row_sums(point * objective(point[None])[1][0])
    tangents, errors = _tangents(family, point, family.free & ~zero, visits), np.zeros(len(point))
    curvatures = np.zeros(0)
    if len(tangents):
        curvatures, axes = np.linalg.eigh(bending(objective, point, tangents))
        errors = _Information(curvatures, axes).errors(tangents.T)
    errors[zero | ((family.row_sums(1.0 * zero) > 0) & (errors == 0) & family.free)] = np.nan
    with np.errstate(all="ignore"):
        # Intervals on the scale of log-odds stay within 0 and 1, and cover better.
        reach = np.where(errors == 0, 0, z * errors / (point * (1 - point)))
        ends = [scipy.special.expit(scipy.special.logit(point) + side * reach) for side in (-1, 1)]
    tables = family.split(errors)
    return tables, *map(family.split, ends), tables, family.split(zero), curvatures


def _of_parameters(fitted: Fitted, family: Parametric, z: float) -> tuple[Any, ...]:
    objective, point = fitted._objective, fitted._point
    _require(len(point))
    scales = natural_steps(objective, point)
    information = _Information(*np.linalg.eigh(bending(objective, point, np.diag(scales))))
    errors, tables, zero = information.errors(np.diag(scales)), {}, {}
    if objective.covariates is None:
        entries = jax.eval_shape(lambda x: tables_of(*family.model(x)), point)
        if sum(table.size for table in entries.values()) * len(point) <= _MOST_SLOPES:
            slopes, values = jax.jacfwd(lambda x: (tables_of(*family.model(x)),) * 2, has_aux=True)(
                point
            )
            for name, value in values.items():
                rows = np.reshape(slopes[name], (-1, len(point))) * scales
                zero[name] = np.asarray(value * objective.events < _BOUNDARY) & rows.any(
                    axis=1
                ).reshape(value.shape)
                tables[name] = np.where(
                    zero[name], np.nan, information.errors(rows).reshape(value.shape)
                )
    ends = (family.split(point + side * z * errors) for side in (-1, 1))
    return family.split(errors), *ends, tables, zero, information.curvatures


def _statement(fitted: Fitted, curvatures: np.ndarray, boundary: list[str]) -> str:
    said = []
    if not fitted.converged or (curvatures < -1e-3).any():
        said.append("The fit is not at a maximum, so these errors do not hold.")
    if flat := int((curvatures < _FLAT).sum()):
        said.append(
            f"The information is singular: along {flat} of {len(curvatures)} directions the log "
            "cannot tell the parameters apart, and what depends on those has an infinite error."
        )
    if boundary:
        said.append(
            f"The fit is on a boundary: {listing(boundary)} came out as zero. Such entries have no "
            "standard error, and the other errors take them as known."
        )
    return (
        " ".join(said) or "The fit is at a regular maximum, where the errors hold for a large log."
    )


def standard_errors(fitted: Fitted, level: float = 0.95) -> Uncertainty:
    """Errors and intervals, which take the model to be right. With a prior, they include it."""
    if not 0 < level < 1:
        raise InputError(f"level is {level}; it must be between 0 and 1")
    if fitted.assumption == ASSUMPTIONS["deciding"]:
        raise InputError(
            "a decision-aware fit does not maximise the likelihood, so it has no errors"
        )
    family, z = fitted._objective.family, scipy.special.ndtri((1 + level) / 2)
    with jax.enable_x64(True):
        found = (
            _of_tables(fitted, family, z)
            if isinstance(family, Tables)
            else _of_parameters(fitted, family, z)
        )
    errors, lower, upper, tables, zero, curvatures = found
    boundary = [entry for name, marks in zero.items() for entry in named(fitted.model, name, marks)]
    singular, statement = bool((curvatures < _FLAT).any()), _statement(fitted, curvatures, boundary)
    return Uncertainty(errors, lower, upper, tables, singular, tuple(boundary), statement)
