"""The refinement of an optimum by L-BFGS with a Newton preconditioner.

In a narrow valley of the objective, steps become small long before the optimum is reached, so small
gains do not prove convergence. Each round here measures the observed information J, and runs L-BFGS
in coordinates in which J is the identity. Its first step is then Newton's, J⁻¹ g.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from beliefjax.learn.information import conditional_errors, observed_information
from beliefjax.learn.optimisers.ascent import lbfgs_on_host
from beliefjax.learn.points import Differentiable, Evaluation, Point, Points

_MAX_ROUNDS = 12
_STEPS_PER_ROUND = 100


class Refined(NamedTuple):
    """The result of `refine`."""

    point: Point
    value: float
    converged: bool


def refine(objective: Differentiable, point: Point, min_gain: float) -> Refined:
    """Run rounds until one gains less than `min_gain`, or the objective is not finite."""
    origin = np.zeros((1, len(point)))
    for _ in range(_MAX_ROUNDS):
        basis = _whitening_basis(objective, point)
        if basis is None:
            return Refined(point=point, value=objective(point[None]).values[0], converged=False)
        function = _in_basis(objective, point, basis)
        lbfgs = lbfgs_on_host(function, tolerance=1e-3 * min_gain, max_step=10)
        first, *later = lbfgs(origin, None, _STEPS_PER_ROUND)
        if not later:
            return Refined(point=point, value=first.values[0], converged=False)
        last = later[-1]
        if last.values[0] < first.values[0] + min_gain:
            return Refined(point=point, value=first.values[0], converged=True)
        point = point + last.points[0] @ basis
    return Refined(point=point, value=last.values[0], converged=False)


def _whitening_basis(
    objective: Differentiable, point: Point
) -> Float[np.ndarray, "direction entry"] | None:
    """The eigenvectors of the information, each scaled to a curvature of magnitude 1.

    There are none if the information overflows.
    """
    with np.errstate(all="ignore"):
        scales = conditional_errors(objective, point)
        information = observed_information(objective, point, np.diag(scales))
    if not np.isfinite(information).all():
        return None
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    return (eigenvectors / np.sqrt(np.abs(eigenvalues) + 1e-8)).T * scales


def _in_basis(
    objective: Differentiable, centre: Point, basis: Float[np.ndarray, "direction entry"]
) -> Differentiable:
    def function(coordinates: Points) -> Evaluation:
        values, gradients = objective(centre + coordinates @ basis)
        return Evaluation(values=values, gradients=gradients @ basis.T)

    return function
