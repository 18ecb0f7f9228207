"""The observed information: the negative Hessian of the log-likelihood at a point,

    J(θ) = −∇² F(θ).

With a prior, F is the log-posterior. Here J comes from central differences of the exact gradient,
since both engines give gradients and the NumPy engine cannot be differentiated again.
"""

import numpy as np
from jaxtyping import Float

from beliefjax.learn.points import Differentiable, Point

MAX_PROBED_PARAMETERS = 256
"""With more parameters than this, `fit_parameters` does not measure the information."""
_STEP = 1e-4
"""The finite difference, as a multiple of a direction."""


def observed_information(
    objective: Differentiable, point: Point, directions: Float[np.ndarray, "direction entry"]
) -> Float[np.ndarray, "direction direction"]:
    """D J D', where each row of D is a direction about one standard error long.

    The difference is one-sided where the objective is not finite on the other side.
    """
    if not len(directions):
        return np.zeros((0, 0))
    offsets = _STEP * directions
    values, gradients = objective(np.vstack([point, point + offsets, point - offsets]))
    finite = np.isfinite(values[1:, None])
    ahead, behind = np.split(np.where(finite, gradients[1:], gradients[0]), 2)
    finite_ahead, finite_behind = np.split(finite, 2)
    width = np.where(finite_ahead & finite_behind, 2 * _STEP, _STEP)
    information = (behind - ahead) / width @ directions.T
    return (information + information.T) / 2


def conditional_errors(objective: Differentiable, point: Point) -> Point:
    """1 / √|J_ii|: each parameter's standard error if the others were known.

    Changing that parameter alone by so much costs about half a nat.
    """
    probes = 0.01 * np.where(np.abs(point) > 1e-6, np.abs(point), 1)
    information = observed_information(objective, point, np.diag(probes))
    curvatures = np.abs(information.diagonal()) / probes**2
    # Without the cap, rounding would pass for curvature in a parameter that has no effect.
    return np.minimum(1 / np.sqrt(curvatures + 1e-300), 10 * (1 + np.abs(point)))


def parameter_units(objective: Differentiable, point: Point, events: int) -> Point:
    """For each parameter, a change that costs about half a nat for each event, but at most 1.

    It is small where the model is sensitive, as to the weight of a covariate with large values.
    """
    if len(point) > MAX_PROBED_PARAMETERS:
        return np.ones(len(point))
    return np.minimum(conditional_errors(objective, point) * events**0.5, 1)
