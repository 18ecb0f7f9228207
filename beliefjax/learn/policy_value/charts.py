"""Local coordinates around a fit's maximum, for each family of models.

The *interior* coordinates are steps along tangents, each about one standard error long if the
states were seen. A *boundary* coordinate is the probability of an outcome that was fitted as zero,
and can only rise.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.information import conditional_errors
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.points import Point, Points
from beliefjax.learn.uncertainty import tangents_of_tables, vanishing_roots

Masses = Float[np.ndarray, "point zero"]


class Chart(NamedTuple):
    """The map from local coordinates to a family's points."""

    point: Point
    tangents: Float[np.ndarray, "direction entry"]
    zeros: Int[np.ndarray, " zero"]
    """The entries of the point that are on the boundary."""
    raised: Callable[[Masses], Points]
    """The points at which these probabilities are added to the zeros."""
    slopes: Callable[[Points, Points], Masses]
    """From points and a function's gradients at them, its derivatives in those probabilities."""


def chart_at(objective: Objective, point: Point) -> Chart:
    """The chart for the objective's family. A user's own parameters have no boundary."""
    family = objective.family
    if isinstance(family, TabularFamily):
        return _for_tables(objective, family, point)
    if isinstance(family, MeasuredFamily):
        return _for_measurements(objective, family, point)
    return Chart(
        point=point,
        tangents=np.diag(conditional_errors(objective, point)),
        zeros=np.zeros(0, int),
        raised=lambda masses: np.tile(point, (len(masses), 1)),
        slopes=lambda points, gradients: gradients[:, :0],
    )


def _for_tables(objective: Objective, family: TabularFamily, point: Point) -> Chart:
    tangents, on_boundary = tangents_of_tables(objective, family, point)
    zeros, row_sums = np.flatnonzero(on_boundary), family.layout.row_sums

    def raised(masses: Masses) -> Points:
        points = np.tile(point, (len(masses), 1))
        points[:, zeros] += masses
        return points / row_sums(points)

    def slopes(points: Points, gradients: Points) -> Masses:
        return (gradients - row_sums(points * gradients))[:, zeros]

    return Chart(point=point, tangents=tangents, zeros=zeros, raised=raised, slopes=slopes)


def _for_measurements(objective: Objective, family: MeasuredFamily, point: Point) -> Chart:
    """A probability is its root's square, over the sum of its row's squares."""
    statistics = objective.likelihood.expectations(point[None]).statistics
    on_boundary = family.free & vanishing_roots(family, point, statistics, objective.data.events)
    interior = replace(family, initial=point, fixed=on_boundary | ~family.free)
    zeros, squares = np.flatnonzero(on_boundary), point**2
    for name in family.multinomials:
        rows = family.split(squares)[name]["roots"]
        rows[...] = rows.sum(axis=-1, keepdims=True)
    row_sums = squares[zeros]

    def raised(masses: Masses) -> Points:
        points = np.tile(point, (len(masses), 1))
        points[:, zeros] = np.sqrt(point[zeros] ** 2 + masses * row_sums)
        return points

    def slopes(points: Points, gradients: Points) -> Masses:
        return gradients[:, zeros] * row_sums / (2 * points[:, zeros])

    tangents = interior.tangents(point, statistics)
    return Chart(point=point, tangents=tangents, zeros=zeros, raised=raised, slopes=slopes)
