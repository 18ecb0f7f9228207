"""The coordinates in which an optimiser moves through a family, and the objective in them.

Probability tables are optimised in square roots, θ_i = x_i² / Σ_j x_j² within each row. An optimum
with zeros is then an ordinary interior one, whereas its logits would be infinite. And if the states
were seen, a row with n visits would have the curvature 4 n / |x|² in every direction that changes
it. With the inverse of that as the preconditioner, the first step of L-BFGS is nearly EM's.

A measured family's points are in such coordinates already, and it gives the like preconditioner.
A user's optimiser sees the user's own parameters, or else tables of logits.

Each class is a pytree. Its methods take a batch, of NumPy's arrays or JAX's.
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from beliefjax.compute.arrays import array_namespace
from beliefjax.errors import InputError
from beliefjax.learn.families import Family
from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.tabular import LogitFamily, TabularFamily
from beliefjax.learn.objective.posterior import Objective, Posterior
from beliefjax.learn.optimisers.em import em_step, expected_counts, expected_visits
from beliefjax.learn.optimisers.states import Scalars, Vectors
from beliefjax.learn.points import Point, Points

_MIN_INITIAL_COUNT = 1e-4
_MAX_STEP_IN_ROOTS = 0.15
_DAMPING = 0.1
"""It is added to a curvature, so that rows which the log hardly uses take bounded steps."""


class LocalModel(NamedTuple):
    """What an optimiser learns from one evaluation of the objective F at each run's parameters."""

    values: Scalars
    gradients: Vectors
    preconditioner: Vectors
    """A guess at the inverse of the curvature along each axis."""
    penalties: Scalars
    """They are taken off the values that are reported, but play no part in a run's own steps."""
    statistics: PyTree
    """What the M-step needs."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coordinates:
    """A family's points themselves. The subclasses say how other coordinates differ."""

    family: Family | None
    events: float
    """The sample size, in proportion to which the curvature grows."""
    units: Point | float = 1.0
    """For each parameter, a change that alters the model by about 1."""
    max_step: float = field(default=1, metadata={"static": True})
    """The longest step that L-BFGS should take, as a multiple of 1 + max |x|."""
    has_m_step: ClassVar[bool] = False

    def of_points(self, points: Points) -> Points:
        """The parameters from which to start, for these points of the family."""
        return points

    def to_points(self, parameters: Vectors) -> Vectors:
        """The family's points that the parameters stand for."""
        return parameters

    def evaluate(self, posterior: Posterior, parameters: Vectors) -> LocalModel:
        """Where F or its gradient is not finite, the value is -inf and the gradient zero."""
        xp = array_namespace(parameters)
        values, gradients = posterior(parameters)
        preconditioner = xp.ones_like(gradients) * self.units**2 / self.events
        return LocalModel(values, gradients, preconditioner, xp.zeros_like(values), None)

    def maximise(self, parameters: Vectors, statistics: PyTree) -> Vectors:
        """The parameters after an M-step."""
        raise InputError("this model has no M-step for the optimiser to take; choose another")

    def correlate(self, parameters: Vectors, vectors: Vectors) -> Vectors:
        """The product with the preconditioner's factor that is not diagonal."""
        return vectors


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SquareRoots(Coordinates):
    """The square roots of a tabular family's probabilities."""

    family: TabularFamily
    has_m_step: ClassVar[bool] = True

    def of_points(self, points: Points) -> Points:
        """Zero is a saddle for an entry that ought to grow, so no free entry starts there."""
        floored = np.maximum(points, _MIN_INITIAL_COUNT / self.events)
        return np.sqrt(np.where(self.family.free, floored, points))

    def to_points(self, parameters: Vectors) -> Vectors:
        """The squares, normalised within each row."""
        return self.family.normalise(parameters**2)

    def evaluate(self, posterior: Posterior, parameters: Vectors) -> LocalModel:
        """The statistics are the gradients in the probabilities."""
        points = self.to_points(parameters)
        squared_norms = self.family.layout.row_sums(parameters**2)
        values, gradients = posterior(points)
        visits = expected_visits(self.family, points, gradients)
        return LocalModel(
            values=values,
            gradients=self.family.free * (2 * parameters * (gradients - visits) / squared_norms),
            preconditioner=squared_norms / (4 * visits + _DAMPING),
            penalties=array_namespace(values).zeros_like(values),
            statistics=gradients,
        )

    def maximise(self, parameters: Vectors, statistics: Vectors) -> Vectors:
        """A step of Baum-Welch."""
        return em_step(self.family, self.to_points(parameters), statistics) ** 0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Logits(Coordinates):
    """The logarithms of a tabular family's probabilities, up to a constant in each row."""

    family: TabularFamily
    has_m_step: ClassVar[bool] = True

    def of_points(self, points: Points) -> Points:
        """The logarithms themselves."""
        return LogitFamily.from_probabilities(points)

    def to_points(self, parameters: Vectors) -> Vectors:
        """The softmax of each row."""
        return LogitFamily(self.family).to_probabilities(parameters)

    def evaluate(self, posterior: Posterior, parameters: Vectors) -> LocalModel:
        """The statistics are the gradients in the probabilities."""
        points = self.to_points(parameters)
        values, gradients = posterior(points)
        predicted_counts = points * expected_visits(self.family, points, gradients)
        return LocalModel(
            values=values,
            gradients=self.family.free * (expected_counts(points, gradients) - predicted_counts),
            preconditioner=1 / (predicted_counts + _DAMPING),
            penalties=array_namespace(values).zeros_like(values),
            statistics=gradients,
        )

    def maximise(self, parameters: Vectors, statistics: Vectors) -> Vectors:
        """A step of Baum-Welch."""
        points = em_step(self.family, self.to_points(parameters), statistics)
        return LogitFamily.from_probabilities(points)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MeasuredCoordinates(Coordinates):
    """A measured family's points, with its own preconditioner and M-step."""

    family: MeasuredFamily
    has_m_step: ClassVar[bool] = True

    def of_points(self, points: Points) -> Points:
        """With no free root at zero."""
        return self.family.off_saddles(points, int(self.events))

    def evaluate(self, posterior: Posterior, parameters: Vectors) -> LocalModel:
        """The penalties are what collapsed states gain."""
        xp = array_namespace(parameters)
        values, statistics = posterior.e_step(parameters)
        gradients, preconditioner = self.family.ascent(parameters, statistics)
        if posterior.has_prior:
            prior = posterior.log_prior(parameters)
            values, gradients = values + prior.values, gradients + prior.gradients
        finite = xp.isfinite(gradients + preconditioner).all(axis=1) & xp.isfinite(values)
        return LocalModel(
            values=xp.where(finite, values, -xp.inf),
            gradients=xp.where(finite[:, None], gradients, 0),
            preconditioner=xp.where(finite[:, None], preconditioner, 1),
            penalties=self.family.penalties(parameters, statistics),
            statistics=statistics,
        )

    def maximise(self, parameters: Vectors, statistics: PyTree) -> Vectors:
        """A run whose M-step is not finite stays where it is."""
        xp = array_namespace(parameters)
        moved = self.family.maximise(parameters, statistics)
        return xp.where(xp.isfinite(moved).all(axis=1, keepdims=True), moved, parameters)

    def correlate(self, parameters: Vectors, vectors: Vectors) -> Vectors:
        """Full covariances have such a factor."""
        return self.family.correlate(parameters, vectors)


def coordinates_for(objective: Objective, *, own_optimiser: bool) -> Coordinates:
    """Those that suit EM and L-BFGS, or else those that a user's optimiser is promised."""
    family, events = objective.family, float(objective.data.events)
    if isinstance(family, TabularFamily):
        if own_optimiser:
            return SquareRoots(family, events, max_step=_MAX_STEP_IN_ROOTS)
        return Logits(family, events)
    if isinstance(family, MeasuredFamily) and own_optimiser:
        return MeasuredCoordinates(family, events, max_step=_MAX_STEP_IN_ROOTS)
    return Coordinates(family, events, objective.units)
