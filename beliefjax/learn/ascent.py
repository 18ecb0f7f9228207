"""L-BFGS from many points in lockstep.

Each step tries one new point for each climber that is still going, and one that was refused tries a
shorter step next. So a step is one batched gradient, and nothing but that is compiled.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

Slopes = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""From points to values, gradients, and guesses at the inverse curvature along each axis."""

_MEMORY = 48
_MOST_REMEMBERED = 2**25
WINDOW = 10
_PATIENCE = 300
"""A climber gives up if it would need this many windows, at its pace, to catch the leader."""


class Climbed(NamedTuple):
    """Where each climber stands."""

    points: np.ndarray
    values: np.ndarray
    converged: np.ndarray
    memory: tuple[np.ndarray, ...] = ()
    """An optimiser's state, with a row for each."""


def _dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", one, other)[:, None]


def _direction(gradients: np.ndarray, scales: np.ndarray, pairs: deque) -> np.ndarray:
    direction, shares = gradients.copy(), []
    for move, change, weight in reversed(pairs):
        shares.append(weight * _dot(move, direction))
        direction -= shares[-1] * change
    direction *= scales
    for (move, change, weight), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - weight * _dot(change, direction)) * move
    return direction


def settled(past: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """From recent values [climber, step]: which gained under `tolerance`; which are hopeless."""
    finite, past = np.isfinite(past[:, -1]), past.clip(-1e300)
    values, spread = past[:, -1], np.ptp(past, axis=1) if past.shape[1] > WINDOW else np.inf
    converged = (spread <= tolerance + 1e-13 * np.abs(values)) & finite
    return converged, ~finite | (spread < (values.max() - values) / _PATIENCE)


def ascend(
    slopes: Slopes, points: np.ndarray, memory: tuple, tolerance: float, reach: float
) -> Iterator[Climbed]:
    """It yields before each step, until all have stopped. `reach` limits a step's relative size."""
    points = memory[0] if memory else points
    values, gradients, scales = slopes(points)
    past, (length, stretch) = values[:, None], np.ones((2, len(points), 1))
    (converged, stopped), kept = settled(past, tolerance), []
    if memory:
        _, past, length, stretch, converged, stopped, *kept = memory
    most = int(np.clip(_MOST_REMEMBERED // points.size, 4, _MEMORY))
    pairs = deque(zip(kept[::3], kept[1::3], kept[2::3], strict=True), most)
    while True:
        memory = (points, past, length, stretch, converged, stopped, *chain(*pairs))
        yield Climbed(points, values, converged, memory)
        if not len(going := np.flatnonzero(~stopped)):
            return
        move = _direction(gradients, stretch * scales, pairs)
        length = np.minimum(
            length,
            reach
            * (1 + np.abs(points).max(axis=1, keepdims=True))
            / np.abs(move).max(axis=1, keepdims=True).clip(1e-300),
        )
        move *= length
        found = [values.copy(), gradients.copy(), scales.copy()]
        for whole, part in zip(found, slopes((points + move)[going]), strict=True):
            whole[going] = part
        taken = (~stopped & (found[0] >= values + 1e-4 * _dot(move, gradients)[:, 0].clip(0)))[
            :, None
        ]
        change = np.where(taken, gradients - found[1], 0)
        bend, size = _dot(move, change), _dot(change, scales * change)
        curved = bend > 1e-10 * np.sqrt(size * _dot(move, move / scales)) + 1e-200
        pairs.append((move, change, np.divide(1, bend, np.zeros_like(bend), where=curved)))
        stretch = np.divide(bend, size, stretch.copy(), where=curved)
        # Where it curves upward, as on leaving a saddle, longer steps are better.
        length = np.where(
            taken, np.where(curved, np.minimum(4 * length, 1), 3 * length), length / 4
        )
        points, values = (
            np.where(taken, points + move, points),
            np.where(taken[:, 0], found[0], values),
        )
        gradients, scales = np.where(taken, found[1], gradients), np.where(taken, found[2], scales)
        past = np.column_stack([past[:, -WINDOW:], values])
        done, hopeless = settled(past, tolerance)
        converged, stopped = converged | (done & ~stopped), stopped | done | hopeless
