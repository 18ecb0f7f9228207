"""The objective's second derivatives, and what they say of a user's parameters."""

from itertools import islice

import numpy as np

from beliefjax.learn.ascent import ascend
from beliefjax.learn.objective import Objective

MOST_PROBED = 256
"""With more parameters, a fit does not stop to measure their curvature."""
_STEP = 1e-4
"""In units of about a standard error."""
_ROUNDS, _STEPS_A_ROUND = 12, 100


def bending(objective: Objective, point: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """-moves H moves', by central differences of the exact gradient; one-sided at a wall."""
    values, gradients = objective(np.vstack([point, point + _STEP * moves, point - _STEP * moves]))
    sound = np.isfinite(values)[:, None]
    ahead, behind = np.split(np.where(sound, gradients, gradients[0])[1:], 2)
    found = (behind - ahead) / (_STEP * np.maximum(sum(np.split(1 * sound[1:], 2)), 1)) @ moves.T
    return (found + found.T) / 2


def natural_steps(objective: Objective, point: np.ndarray) -> np.ndarray:
    """For each parameter alone, the change that costs about half a nat."""
    sizes = 0.01 * np.where(np.abs(point) > 1e-6, np.abs(point), 1)
    rough = np.abs(bending(objective, point, np.diag(sizes)).diagonal()) / sizes**2
    # Rounding must not pass for curvature, as it would for a parameter that does nothing.
    return np.minimum(1 / np.sqrt(rough + 1e-300), 10 * (1 + np.abs(point)))


def units_at(objective: Objective, point: np.ndarray) -> np.ndarray:
    """1, or less for a parameter to which the model is very sensitive, as to an income's weight."""
    if len(point) > MOST_PROBED:
        return np.ones(len(point))
    return np.minimum(natural_steps(objective, point) * objective.events**0.5, 1)


def polished(
    objective: Objective, point: np.ndarray, slack: float
) -> tuple[np.ndarray, float, bool]:
    """Climb on where the curvature is made even, until a round gains under `slack`.

    In a narrow valley, small steps look like an optimum. Gives the point, its value, and whether
    it settled.
    """
    for _ in range(_ROUNDS):
        scales = natural_steps(objective, point)
        curvatures, axes = np.linalg.eigh(bending(objective, point, np.diag(scales)))
        moves = (axes / np.sqrt(np.abs(curvatures) + 1e-8)).T * scales

        def slopes(shifts: np.ndarray, at: np.ndarray = point, moves: np.ndarray = moves) -> tuple:
            values, gradients = objective(at + shifts @ moves)
            return values, gradients @ moves.T, np.ones(shifts.shape)

        climb = ascend(slopes, np.zeros((1, len(point))), (), 1e-3 * slack, 10)
        first, *_, last = islice(climb, _STEPS_A_ROUND)
        if last.values[0] < first.values[0] + slack:
            return point, first.values[0], True
        point = point + last.points[0] @ moves
    return point, last.values[0], False
