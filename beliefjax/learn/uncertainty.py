"""Standard errors and Wald intervals, from the observed information J at the fit.

By the delta method, a quantity whose gradient in the parameters is g has the variance

    g' J⁻¹ g.

A hidden-state model is often unidentified or on a boundary, where that does not hold. So a quantity
that changes along a null direction of J gets an infinite error, and a probability that was fitted
as zero gets none.

An interval is symmetric in the log-odds of a probability, and in the logarithm of a scale, a rate
or a variance. So it stays in range, and its coverage is better.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Array, Bool, Float, PyTree
from scipy.special import expit, logit, ndtri

from beliefjax.compute.profile import on_host
from beliefjax.display import Displayable
from beliefjax.errors import InputError
from beliefjax.learn.families.measured.family import Blocks, MeasuredFamily
from beliefjax.learn.families.named_tables import (
    estimable_tables,
    labels_of,
    marked_entries,
    range_of,
)
from beliefjax.learn.families.parametric import ParametricFamily
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.fitted import Fitted
from beliefjax.learn.information import conditional_errors, observed_information
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.optimisers.em import expected_visits
from beliefjax.learn.points import Point
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP

MAX_PARAMETERS = 2**11
_MAX_JACOBIAN_ENTRIES = 2**25
_BOUNDARY_COUNT = 0.01
"""A probability counts as zero if it times the number of events in the log is less than this."""
_NULL_EIGENVALUE = 1e-6
NEGATIVE_EIGENVALUE = -1e-3
_MAX_NULL_SHARE = 1e-4
"""A quantity is unidentified if more of its gradient's square lies in the null space of J."""
_STEP = 1e-3
"""The finite difference of a measured family's tables, in standard errors."""
_SPREADS = ("scale", "covariance", "shape")


@dataclass(frozen=True, repr=False)
class Uncertainty(Displayable):
    """A standard error is inf where the log does not identify a quantity, and NaN on a boundary."""

    errors: PyTree
    """The standard errors, shaped like the fit's `parameters`."""
    lower: PyTree
    """The lower ends of the confidence intervals, shaped likewise."""
    upper: PyTree
    """The upper ends."""
    tables: dict[str, np.ndarray]
    """The standard errors of the model's tables, by name. It is empty if there is no one model."""
    singular: bool
    """Whether the observed information is singular."""
    boundary: tuple[str, ...]
    """The names of the probabilities that were fitted as zero."""
    statement: str
    """Whether the errors hold, in sentences."""

    def __repr__(self) -> str:
        return f"Uncertainty({self.statement!r})"


class _Spectrum(NamedTuple):
    """The eigendecomposition of J, in coordinates where its eigenvalues ought to be about 1."""

    eigenvalues: Float[np.ndarray, " direction"]
    eigenvectors: Float[np.ndarray, "coordinate direction"]

    @staticmethod
    def along(objective: Objective, point: Point, directions: np.ndarray) -> "_Spectrum":
        """The coordinates are the steps along these directions."""
        return _Spectrum(*np.linalg.eigh(observed_information(objective, point, directions)))

    @property
    def is_null(self) -> Bool[np.ndarray, " direction"]:
        """The directions along which the objective is flat, or is not at a maximum."""
        return self.eigenvalues < _NULL_EIGENVALUE

    def delta_method(
        self, gradients: Float[np.ndarray, "quantity coordinate"]
    ) -> Float[np.ndarray, " quantity"]:
        """The standard errors of the quantities with these gradients."""
        squares = (gradients @ self.eigenvectors) ** 2
        null = self.is_null
        variances = squares[:, ~null] @ (1 / self.eigenvalues[~null])
        unidentified = squares[:, null].sum(axis=1) > _MAX_NULL_SHARE * squares.sum(axis=1)
        return np.where(unidentified, np.inf, np.sqrt(variances))


class _Inference(NamedTuple):
    """The numbers behind an `Uncertainty`. The first three are shaped like the parameters."""

    errors: PyTree
    lower: PyTree
    upper: PyTree
    table_errors: dict[str, np.ndarray]
    on_boundary: dict[str, np.ndarray]
    spectrum: _Spectrum


def standard_errors(fitted: Fitted, level: float = 0.95) -> Uncertainty:
    """Standard errors and confidence intervals, from the observed information.

    They assume that the model is correctly specified. With a prior, its curvature is included.
    """
    if not 0 < level < 1:
        raise InputError(f"level is {level}; it must be between 0 and 1")
    maximum = fitted.maximum()
    require_few_parameters(fitted)
    family, z = maximum.family, ndtri((1 + level) / 2)
    with on_host():
        if isinstance(family, TabularFamily):
            inference = _for_tables(maximum.objective(), family, maximum.point, z)
        elif isinstance(family, MeasuredFamily):
            inference = _for_measurements(fitted, family, z)
        else:
            assert isinstance(family, ParametricFamily)
            inference = _for_parameters(fitted, family, z)
    boundary = []
    for table, marked in inference.on_boundary.items():
        boundary += marked_entries(fitted.model, table, marked)
    return Uncertainty(
        errors=inference.errors,
        lower=inference.lower,
        upper=inference.upper,
        tables=inference.table_errors,
        singular=bool(inference.spectrum.is_null.any()),
        boundary=tuple(boundary),
        statement=_statement(fitted, inference.spectrum, boundary),
    )


def require_few_parameters(fitted: Fitted) -> None:
    """Refuse a fit whose information matrix would be too costly."""
    if fitted.free_parameters > MAX_PARAMETERS:
        raise InputError(
            f"standard errors are limited to {MAX_PARAMETERS:,} parameters, "
            f"and this fit has {fitted.free_parameters:,}"
        )


def tangents_of_tables(
    objective: Objective, family: TabularFamily, point: Point
) -> tuple[Float[np.ndarray, "direction entry"], Bool[np.ndarray, " entry"]]:
    """The directions in which the tables can change; and the entries that were fitted as zero."""
    on_boundary = family.free & (point * objective.data.events < _BOUNDARY_COUNT)
    visits = expected_visits(family, point, objective(point[None]).gradients[0])
    return _simplex_tangents(family, point, family.free & ~on_boundary, visits), on_boundary


def _for_tables(objective: Objective, family: TabularFamily, point: Point, z: float) -> _Inference:
    tangents, on_boundary = tangents_of_tables(objective, family, point)
    spectrum = _Spectrum.along(objective, point, tangents)
    errors = spectrum.delta_method(tangents.T)
    # A probability of 1 is on the boundary too, when the rest of its row was fitted as zero.
    row_has_boundary = family.layout.row_sums(on_boundary.astype(float)) > 0
    errors[on_boundary | (family.free & row_has_boundary & (errors == 0))] = np.nan
    return _Inference(
        errors=family.split(errors),
        lower=family.split(_shifted_in_log_odds(point, -z * errors)),
        upper=family.split(_shifted_in_log_odds(point, z * errors)),
        table_errors=family.split(errors),
        on_boundary=family.split(on_boundary),
        spectrum=spectrum,
    )


def _simplex_tangents(
    family: TabularFamily,
    point: Point,
    interior: Bool[np.ndarray, " entry"],
    visits: Float[np.ndarray, " entry"],
) -> Float[np.ndarray, "direction entry"]:
    """A basis of the changes to the interior entries that keep each row's sum.

    It is orthonormal in the information that there would be if the states were seen.
    """
    tangents = [np.zeros((0, len(point)))]
    for row in np.split(np.arange(len(point)), family.layout.row_starts[1:]):
        entries = row[interior[row]]
        if len(entries) > 1:
            roots = np.sqrt(point[entries])
            block = np.zeros((len(entries) - 1, len(point)))
            block[:, entries] = scipy.linalg.null_space(roots[None]).T * roots
            tangents.append(block / np.sqrt(max(visits[entries[0]], 1)))
    return np.vstack(tangents)


def _shifted_in_log_odds(probabilities: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The probabilities after a move in log-odds that is, to first order, this shift."""
    with np.errstate(all="ignore"):
        moves = np.where(shifts == 0, 0, shifts / (probabilities * (1 - probabilities)))
        return expit(logit(probabilities) + moves)


def _shifted(model: POMDP, name: str, table: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """One end of each entry's interval, within the table's range."""
    kind = range_of(name)
    if kind == "probability":
        return _shifted_in_log_odds(table, shifts)
    is_positive = np.asarray(kind == "positive")
    if kind == "covariance":
        # A channel's table is its row of the matrix, in which only its own entry is a variance.
        channel = name.removesuffix(".covariance")
        channels = labels_of(model, name)[-1]
        is_positive = np.array([channel in (c, f"initial.{c}") for c in channels])
    with np.errstate(all="ignore"):
        return np.where(is_positive & (shifts != 0), table * np.exp(shifts / table), table + shifts)


def _for_measurements(fitted: Fitted, family: MeasuredFamily, z: float) -> _Inference:
    maximum = fitted.maximum()
    objective, point = maximum.objective(), maximum.point
    statistics = objective.likelihood.expectations(point[None]).statistics
    tangents = family.tangents(point, statistics)
    spectrum = _Spectrum.along(objective, point, tangents)

    tables = {name: np.asarray(table) for name, table in family.tables(point).items()}
    gradients = {name: np.zeros((table.size, len(tangents))) for name, table in tables.items()}
    for k, tangent in enumerate(_STEP * tangents):
        ahead, behind = family.tables(point + tangent), family.tables(point - tangent)
        for name in tables:
            gradients[name][:, k] = (ahead[name] - behind[name]).ravel() / (2 * _STEP)
    errors: dict[str, np.ndarray] = {
        n: spectrum.delta_method(gradients[n]).reshape(t.shape) for n, t in tables.items()
    }

    on_boundary = _zero_probabilities(family, point, statistics, objective.data.events)
    for name, is_zero in on_boundary.items():
        is_alone = ((tables[name] > 0) & ~is_zero).sum(axis=-1, keepdims=True) == 1
        is_one = is_alone & is_zero.any(axis=-1, keepdims=True) & (tables[name] > 0)
        errors[name][is_zero | is_one] = np.nan
    for state, channel in fitted.collapsed:
        for name in errors.keys() & {f"{channel}.{kind}" for kind in _SPREADS}:
            errors[name][:, fitted.model.states.index(state) % errors[name].shape[1]] = np.nan
    return _Inference(
        errors=errors,
        lower={n: _shifted(fitted.model, n, table, -z * errors[n]) for n, table in tables.items()},
        upper={n: _shifted(fitted.model, n, table, z * errors[n]) for n, table in tables.items()},
        table_errors=errors,
        on_boundary=on_boundary,
        spectrum=spectrum,
    )


def _zero_probabilities(
    family: MeasuredFamily, point: Point, statistics: Blocks, events: int
) -> dict[str, Bool[np.ndarray, "..."]]:
    """The entries of each table of probabilities that were fitted as zero.

    They are those that shrink with the roots of the outcomes that the log never shows. Size alone
    does not tell, since a table holds its probabilities at covariates of 0, which may be remote.
    """
    vanishes = vanishing_roots(family, point, statistics, events)
    small, smaller = (family.tables(np.where(vanishes, root, point)) for root in (1e-6, 1e-7))
    return {n: np.less(smaller[n], small[n] / 10) for n in small if range_of(n) == "probability"}


def vanishing_roots(
    family: MeasuredFamily, point: Point, statistics: Blocks, events: int
) -> Bool[np.ndarray, " entry"]:
    """The entries of a point that are the roots of outcomes which the log never shows."""
    vanishes = np.zeros(len(point), bool)
    blocks, marks = family.split(point), family.split(vanishes)
    for name, table in family.multinomials.items():
        is_rare = np.asarray(table.probabilities(blocks[name])) * events < _BOUNDARY_COUNT
        is_absent = statistics[name]["observed"][0, ..., 0] < _BOUNDARY_COUNT
        marks[name]["roots"][...] = is_rare & is_absent
    return vanishes


def _for_parameters(fitted: Fitted, family: ParametricFamily, z: float) -> _Inference:
    objective, point = fitted.maximum().objective(), fitted.maximum().point
    scales = conditional_errors(objective, point)
    spectrum = _Spectrum.along(objective, point, np.diag(scales))
    errors = spectrum.delta_method(np.diag(scales))

    table_errors, on_boundary = {}, {}
    jacobians, tables = _table_jacobians(family, point) if fitted.has_model else ({}, {})
    for name, table in tables.items():
        gradients = np.reshape(jacobians[name], (-1, len(point))) * scales
        varies = gradients.any(axis=1).reshape(table.shape)
        is_zero = np.asarray(table * objective.data.events < _BOUNDARY_COUNT)
        is_logistic = f"{name.removesuffix('.probabilities')}.slopes" in tables
        on_boundary[name] = is_zero & varies & (range_of(name) == "probability" and not is_logistic)
        entry_errors = spectrum.delta_method(gradients).reshape(table.shape)
        table_errors[name] = np.where(on_boundary[name], np.nan, entry_errors)
    return _Inference(
        errors=family.split(errors),
        lower=family.split(point - z * errors),
        upper=family.split(point + z * errors),
        table_errors=table_errors,
        on_boundary=on_boundary,
        spectrum=spectrum,
    )


def _table_jacobians(
    family: ParametricFamily, point: Point
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The Jacobians of the model's tables, and the tables. Both are empty if they are too large."""

    def tables_twice(point: Array) -> tuple[dict, dict]:
        tables = estimable_tables(*family.build(point))
        return tables, tables

    shapes, _ = jax.eval_shape(tables_twice, point)
    if sum(table.size for table in shapes.values()) * len(point) > _MAX_JACOBIAN_ENTRIES:
        return {}, {}
    return jax.jacfwd(tables_twice, has_aux=True)(point)


def _statement(fitted: Fitted, spectrum: _Spectrum, boundary: list[str]) -> str:
    sentences = []
    if not fitted.converged or (spectrum.eigenvalues < NEGATIVE_EIGENVALUE).any():
        sentences.append("The fit is not at a maximum, so these standard errors do not hold.")
    if null_directions := int(spectrum.is_null.sum()):
        sentences.append(
            f"The observed information is singular: the likelihood is flat along {null_directions} "
            f"of {len(spectrum.eigenvalues)} directions. A quantity that changes along those is "
            "not identified, and its standard error is infinite."
        )
    if boundary:
        sentences.append(
            f"The fit is on a boundary, with zero as the estimate of {listing(boundary)}. Such "
            "entries have no standard error, and the other errors treat them as known."
        )
    if fitted.collapsed:
        places = listing([f"state {state} in {channel}" for state, channel in fitted.collapsed])
        sentences.append(
            f"The spread of {places} is at its floor. It has no standard error, and the errors of "
            "that state's other parameters reflect the floor and not the log."
        )
    if not sentences:
        return "The fit is at a regular maximum, so the standard errors hold for a large log."
    return " ".join(sentences)
