"""RockSample (Smith and Simmons, 2004): a rover samples the good rocks, and leaves to the east."""

from typing import Any

import numpy as np
import scipy.sparse

from beliefjax.errors import InputError
from beliefjax.model.limits import require_size
from beliefjax.model.pomdp import POMDP

# The rocks' cells, and the distance at which the sensor's efficiency halves.
_PUBLISHED = {
    (4, 4): ([(3, 1), (2, 1), (1, 3), (1, 0)], np.log(2)),
    (5, 7): ([(1, 0), (2, 1), (1, 2), (2, 2), (4, 2), (0, 3), (3, 4)], 20),
    (7, 8): ([(2, 0), (0, 1), (3, 1), (6, 3), (2, 4), (3, 4), (5, 5), (1, 6)], 20),
    (11, 11): (
        [(0, 3), (0, 7), (1, 8), (2, 4), (3, 3), (3, 8), (4, 3), (5, 8), (6, 1), (9, 3), (9, 9)],
        20,
    ),
}
_MOVES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
_BLUNDER = -100


def _layout(size: int, count: int, seed: int | None) -> tuple[Any, float]:
    if seed is None and (size, count) in _PUBLISHED:
        return _PUBLISHED[size, count]
    if count > size**2:
        raise InputError(f"{count} rocks do not fit on a grid of {size} by {size}")
    cells = np.random.default_rng(seed or 0).choice(size**2, count, replace=False)
    return list(zip(*np.divmod(cells, size), strict=True)), 20


def rocksample(dtype: Any, size: int, count: int, seed: int | None = None) -> POMDP:
    """A grid of size by size with `count` rocks, placed as published or else at random.

    Leaving by another side, or sampling where there is no rock, costs 100 and ends the episode.
    """
    end = size**2 << min(count, 64)
    require_size(end and end + 1, count + 5, 2)
    rocks, halving = _layout(size, count, seed)
    states = np.arange(end)
    x, y = np.divmod(states >> count, size)
    ends, reward = np.full((count + 5, end + 1), end), np.zeros((count + 5, end + 1), dtype)
    says_good = np.ones((count + 5, end + 1))
    for action, (dx, dy) in enumerate(_MOVES.values()):
        inside = (x + dx >= 0) & (x + dx < size) & (y + dy >= 0) & (y + dy < size)
        ends[action, :end] = np.where(inside, states + ((dx * size + dy) << count), end)
        reward[action, :end] = np.where(inside, 0, 10 if dx == 1 else _BLUNDER)
    reward[-1, :end] = _BLUNDER
    for rock, (rock_x, rock_y) in enumerate(rocks):
        bit = 1 << (count - 1 - rock)
        good, distance = states & bit != 0, np.hypot(x - rock_x, y - rock_y)
        ends[4 + rock, :end] = states
        says_good[4 + rock, :end] = 0.5 + np.where(good, 0.5, -0.5) * 2 ** (-distance / halving)
        here = np.flatnonzero(distance == 0)
        ends[-1, here], reward[-1, here] = here & ~bit, np.where(good[here], 10, -10)
    start = np.append((x == 0) & (y == size // 2), False) / 2**count
    ones, rows = np.ones(end + 1, dtype), np.arange(end + 2)
    qualities = [format(bits, f"0{count}b") if count else "" for bits in range(1 << count)]
    return POMDP.from_factors(
        [scipy.sparse.csr_array((ones, columns, rows), (end + 1, end + 1)) for columns in ends],
        np.stack([says_good, 1 - says_good], axis=2).astype(dtype),
        reward,
        start.astype(dtype),
        0.95,
    ).with_names(
        states=[f"x{i}-y{j}-{q}" for i, j in np.ndindex(size, size) for q in qualities] + ["done"],
        actions=[*_MOVES, *(f"check-{rock}" for rock in range(count)), "sample"],
        observations=["good", "bad"],
    )
