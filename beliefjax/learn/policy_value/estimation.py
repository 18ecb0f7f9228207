"""The sampling distribution of a fit's parameters, from the observed information J.

In the interior, θ̂ − θ is normal with covariance J⁻¹. Unlike `standard_errors`, this does not treat
a probability that was fitted as zero as known. With the other parameters at their best, raising it
to t changes the log-likelihood by −λ t − S t² / 2.

- If λ is within three times √S, the zero is a noisy estimate that was cut off at the boundary, as
  is usual with hidden states. The maximum without that constraint, at t = −λ / S, is unbiased and
  normal wherever the truth lies. So an interval is centred there.
- Otherwise the outcome would have been plain to see, and never occurred. Its count is Poisson, with
  the mean λ t.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from beliefjax.compute.profile import on_host
from beliefjax.compute.program_cache import jit_small
from beliefjax.errors import InputError
from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.parametric import ParametricFamily, probabilities_of
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.fitted import Fitted, Maximum, collapse_note
from beliefjax.learn.information import observed_information
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.points import Points
from beliefjax.learn.policy_value.charts import Chart, chart_at
from beliefjax.learn.policy_value.distribution import Errors, SamplingDistribution
from beliefjax.learn.policy_value.parameters import (
    NO_ROW,
    OwnParameters,
    Parameters,
    TableEntries,
)
from beliefjax.learn.policy_value.rewards import reward_errors
from beliefjax.learn.uncertainty import NEGATIVE_EIGENVALUE, require_few_parameters

_STEP = 1e-4
"""The finite difference in an interior coordinate."""
_RAISED_COUNT = 1e-3
"""That in a boundary coordinate, times the number of events in the log."""
_FLAT_MOVE = 0.5
"""A direction is flat if one standard error along it moves some probability by more than this."""
_WEAK_MOVE = 0.1
_MAX_SLACK = 3
_MIN_CORRELATION_EIGENVALUE = 0.25

Steps = Float[np.ndarray, "direction coordinate"]


class _LocalErrors(NamedTuple):
    """The fields of `Errors` in a chart's coordinates, the interior ones first."""

    normal: Steps
    flat: Steps
    one_sided: Steps
    offset: Float[np.ndarray, " coordinate"]
    is_maximum: bool


class _Ruler(NamedTuple):
    """It measures a step against the range of the parameters."""

    probabilities: Float[np.ndarray, "coordinate probability"]
    """The Jacobian of the model's probabilities."""
    units: Float[np.ndarray, " coordinate"]
    """A step of 1 / this changes the law of one event altogether."""

    def __call__(self, steps: Steps) -> Float[np.ndarray, " direction"]:
        """The greatest move of a probability; or the like for a mean, a scale or a slope."""
        moves = np.abs(steps @ self.probabilities).max(axis=1, initial=0)
        return np.maximum(moves, _FLAT_MOVE * np.linalg.norm(steps * self.units, axis=1))

    def shortened(self, steps: Steps) -> tuple[Steps, Bool[np.ndarray, " direction"]]:
        """The steps, none of which is longer than a flat one; and which of them are flat."""
        excess = self(steps) / _FLAT_MOVE
        return steps / excess.clip(1)[:, None], excess > 1


def sampling_distribution(fitted: Fitted, covariates: PyTree = None) -> SamplingDistribution:
    """`covariates` choose one model from a fit that has many."""
    maximum = fitted.maximum()
    require_few_parameters(fitted)
    with on_host():
        parameters = _parameters(fitted, covariates)
        objective, events = maximum.objective(), maximum.data.events
        chart = chart_at(objective, maximum.point)
        interior, zeros = len(chart.tangents), len(chart.zeros)
        sizes = np.repeat([_STEP, _RAISED_COUNT / events], [interior, zeros])
        raised = chart.raised(np.eye(zeros) * _RAISED_COUNT / events)
        moved = np.vstack([chart.point + _STEP * chart.tangents, raised])

        jacobian = _changes(parameters, maximum, moved) / sizes[:, None]
        ruler = _Ruler(
            probabilities=_of_probabilities(parameters, jacobian),
            units=np.repeat([events**-0.5, 0], [interior, zeros]),
        )
        local = _local_errors(objective, chart, ruler)
        errors = _in_parameters(local, jacobian, ruler, parameters, interior)
        if maximum.regresses_rewards:
            errors = _with_rewards(errors, local, fitted, moved, sizes)

    doubts = [collapse_note(fitted.collapsed)] if fitted.collapsed else []
    if not (fitted.converged and local.is_maximum):
        doubts.append("The fit is not at a maximum, so the interval may not hold.")
    return SamplingDistribution(
        parameters=parameters, errors=errors, assumption=fitted.assumption, doubts=tuple(doubts)
    )


def _parameters(fitted: Fitted, covariates: PyTree) -> Parameters:
    maximum = fitted.maximum()
    if fitted.has_model == (covariates is not None):
        raise InputError(
            "this fit has one model, so leave out covariates"
            if fitted.has_model
            else "this fit has a model for each value of its covariates; give the ones at which to "
            "value the policy, in the form that build takes"
        )
    if not isinstance(maximum.family, ParametricFamily):
        tables = [name for name in fitted.parameters if name != "behaviour"]
        return TableEntries.of(fitted.model, (*tables, *["reward"] * maximum.regresses_rewards))
    covariates = jax.tree.map(jnp.asarray, covariates)
    point = jnp.asarray(maximum.point)
    model = fitted.model if fitted.has_model else maximum.family.build(point, covariates).model
    return OwnParameters(
        family=maximum.family, estimate=maximum.point, covariates=covariates, names=model.names
    )


def _changes(
    parameters: Parameters, maximum: Maximum, points: Points
) -> Float[np.ndarray, "point parameter"]:
    """From the parameters at the maximum to those at these points, with any rewards held still."""
    family = maximum.family
    if isinstance(parameters, OwnParameters):
        return points - maximum.point
    assert isinstance(family, TabularFamily | MeasuredFamily)
    tables_at = family.split if isinstance(family, TabularFamily) else family.tables
    shapes = {name: parameters.model.tables[name].shape for name in parameters.tables}
    vectors = np.array(
        [
            np.concatenate([np.broadcast_to(t.get(n, 0), shapes[n]).ravel() for n in shapes])
            for t in map(tables_at, [maximum.point, *points])
        ]
    )
    return vectors[1:] - vectors[0]


def _of_probabilities(parameters: Parameters, jacobian: np.ndarray) -> np.ndarray:
    if isinstance(parameters, TableEntries):
        return jacobian[:, parameters.rows != NO_ROW]
    return np.asarray(_built_probabilities(parameters, jacobian))


@jit_small
def _built_probabilities(parameters: OwnParameters, tangents: Array) -> Array:
    def probabilities(point: Array) -> Array:
        return jnp.concatenate([*map(jnp.ravel, probabilities_of(parameters.build(point)))])

    return jax.vmap(jax.linearize(probabilities, parameters.estimate)[1])(tangents)


def _local_errors(objective: Objective, chart: Chart, ruler: _Ruler) -> _LocalErrors:
    interior, zeros = len(chart.tangents), len(chart.zeros)
    eigenvalues, axes = np.linalg.eigh(observed_information(objective, chart.point, chart.tangents))
    steps = np.pad(_standard_steps(eigenvalues, axes), ((0, 0), (0, zeros)))
    steps, is_flat = ruler.shortened(steps)

    slack, cross, curvature = _boundary_derivatives(objective, chart)
    root = steps[~is_flat, :interior]
    response = cross @ root.T @ root
    profiled, curvature = np.hstack([-response, np.eye(zeros)]), curvature - response @ cross.T
    is_cut_off = slack**2 < _MAX_SLACK**2 * curvature.diagonal()
    masses = _inverse_root(curvature[np.ix_(is_cut_off, is_cut_off)])
    cut_off, is_free = ruler.shortened(masses @ profiled[is_cut_off])
    unseen, is_cheap = ruler.shortened((profiled / slack.clip(1e-9)[:, None])[~is_cut_off])
    return _LocalErrors(
        normal=np.vstack([steps[~is_flat], cut_off[~is_free]]),
        flat=np.vstack([steps[is_flat], cut_off[is_free], unseen[is_cheap]]),
        one_sided=unseen[~is_cheap],
        offset=-(masses[~is_free] @ slack[is_cut_off]) @ cut_off[~is_free],
        is_maximum=bool((eigenvalues > NEGATIVE_EIGENVALUE).all()),
    )


def _standard_steps(eigenvalues: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """One standard error along each eigenvector of an information matrix."""
    return (axes / np.sqrt(eigenvalues.clip(1e-30))).T


def _inverse_root(curvature: np.ndarray) -> np.ndarray:
    """L with L'L = S⁻¹. At a constrained maximum S may be indefinite, so it is kept from that."""
    scales = np.sqrt(curvature.diagonal())
    eigenvalues, axes = np.linalg.eigh(curvature / np.outer(scales, scales))
    return _standard_steps(eigenvalues.clip(_MIN_CORRELATION_EIGENVALUE), axes) / scales


def _boundary_derivatives(objective: Objective, chart: Chart) -> tuple[np.ndarray, ...]:
    """λ; and the boundary's rows of J, for the interior's columns and then for its own."""
    zeros, step = len(chart.zeros), _RAISED_COUNT / objective.data.events
    # A root of exactly zero has no derivative in its square.
    points = chart.raised(step * (1e-3 + np.eye(zeros + 1, zeros, k=-1)))
    gradients = objective(points).gradients
    slopes = chart.slopes(points, gradients)
    cross = (gradients[0] - gradients[1:]) @ chart.tangents.T / step
    curvature = (slopes[0] - slopes[1:]) / step
    return (-slopes[0]).clip(0), cross, (curvature + curvature.T) / 2


def _in_parameters(
    local: _LocalErrors, jacobian: np.ndarray, ruler: _Ruler, parameters: Parameters, interior: int
) -> Errors:
    """√(p + c) has a constant variance, as for a Poisson count on a background c.

    Here p + c = n σ², for a probability with the standard error σ whose row was used n times.
    """
    normal, p = local.normal @ jacobian, parameters.estimate
    variance, if_seen = (normal**2).sum(axis=0), (jacobian[:interior] ** 2).sum(axis=0)
    is_skewed = (parameters.rows != NO_ROW) & (variance * p * (1 - p) > 0)
    skew = np.zeros(len(p))
    skew[is_skewed] = (
        np.minimum(if_seen[is_skewed] / variance[is_skewed], 1) / (4 * p * (1 - p))[is_skewed]
    )
    return Errors(
        normal=normal,
        is_weak=ruler(local.normal) > _WEAK_MOVE,
        flat=local.flat @ jacobian,
        one_sided=local.one_sided @ jacobian,
        offset=local.offset @ jacobian,
        skew=np.where(p < 0.5, skew, 0),
    )


def _with_rewards(
    errors: Errors, local: _LocalErrors, fitted: Fitted, moved: Points, sizes: np.ndarray
) -> Errors:
    """The rewards are the last of the parameters."""
    maximum, reward = fitted.maximum(), np.asarray(fitted.model.reward, float)
    at_maximum, *nearby = (maximum.family.build(jnp.asarray(p)) for p in (maximum.point, *moved))
    found = reward_errors(maximum.data, reward, at_maximum, nearby, local.normal / sizes)

    def placed(entries: np.ndarray) -> np.ndarray:
        others = np.zeros((*entries.shape[:-1], len(errors.offset) - reward.size))
        return np.concatenate([others, entries], axis=-1)

    response = placed(found.response / sizes[:, None])
    normal = errors.normal + local.normal @ response + placed(found.coupled)
    return errors._replace(
        normal=np.vstack([normal, placed(found.own)]),
        is_weak=np.pad(errors.is_weak, (0, len(found.own))),
        flat=np.vstack([errors.flat + local.flat @ response, placed(found.flat)]),
        one_sided=errors.one_sided + local.one_sided @ response,
        offset=errors.offset + local.offset @ response,
    )
