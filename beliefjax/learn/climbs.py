"""The default ways up: EM and then L-BFGS for tables, and L-BFGS for a user's parameters."""

from collections.abc import Callable, Iterator

import numpy as np

from beliefjax.learn.ascent import Climbed, ascend
from beliefjax.learn.objective import Objective
from beliefjax.learn.tables import Tables

Climb = Callable[[np.ndarray, tuple], Iterator[Climbed]]
"""From points, and a state to resume from if there is one, to each step's standing."""

_LIFT = 1e-4


def expectation_maximisation(
    objective: Objective, points: np.ndarray, memory: tuple = ()
) -> Iterator[Climbed]:
    """An entry times the gradient in it is its expected count, so an EM step is one gradient."""
    family = objective.family
    assert isinstance(family, Tables)
    while True:
        values, gradients = objective(points)
        yield Climbed(points, values, np.zeros(len(points), bool))
        points = family.normalised(points * gradients)


def _by_roots(
    objective: Objective, family: Tables, points: np.ndarray, memory: tuple, tolerance: float
) -> Iterator[Climbed]:
    """In the square roots of the entries, an optimum with zeros is an ordinary one.

    The curvature of complete data is then alike along a row, so the first step is nearly EM's.
    """

    def slopes(roots: np.ndarray) -> tuple[np.ndarray, ...]:
        points, sizes = family.normalised(roots**2), family.row_sums(roots**2)
        values, gradients = objective(points)
        visits = family.row_sums(points * gradients)
        along = family.free * 2 * roots * (gradients - visits) / sizes
        return values, along, sizes / (4 * visits + 0.1)

    # Zero is a saddle for an entry that ought to grow.
    roots = np.sqrt(np.where(family.free, np.maximum(points, _LIFT / objective.events), points))
    for climbed in ascend(slopes, roots, memory, tolerance, 0.15):  # type: ignore[arg-type]
        yield climbed._replace(points=family.normalised(climbed.points**2))


def quasi_newton(
    objective: Objective, tolerance: float, points: np.ndarray, memory: tuple = ()
) -> Iterator[Climbed]:
    """L-BFGS."""
    if isinstance(objective.family, Tables) and objective.direct:
        return _by_roots(objective, objective.family, points, memory, tolerance)

    def slopes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return *objective(points), np.full(points.shape, objective.units**2 / objective.events)

    return ascend(slopes, points, memory, tolerance, 1)
