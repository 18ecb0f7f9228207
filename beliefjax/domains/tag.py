"""Tag (Pineau, Gordon and Thrun, 2003): a robot seeks an opponent who moves away from it."""

from collections import Counter
from typing import Any

import numpy as np
import scipy.sparse

from beliefjax.model.pomdp import POMDP

_CELLS = [(x, y) for y in range(5) for x in (range(10) if y < 2 else range(5, 8))]
_MOVES = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
_TAGGED = len(_CELLS)


def _moved(cell: int, dx: int, dy: int) -> int:
    target = (_CELLS[cell][0] + dx, _CELLS[cell][1] + dy)
    return _CELLS.index(target) if target in _CELLS else cell


def _flight(robot: int, opponent: int) -> Counter[int]:
    """Where the opponent goes, in fifths: two along each axis, away from the robot; one stays."""
    fifths = Counter([opponent])
    gap_x, gap_y = np.sign(np.subtract(_CELLS[opponent], _CELLS[robot]))
    for side in (-1, 1):
        fifths.update([_moved(opponent, gap_x or side, 0), _moved(opponent, 0, gap_y or side)])
    return fifths


def tag(dtype: Any) -> POMDP:
    """The robot sees its own cell, or that it has just moved onto the opponent's."""
    width = _TAGGED + 1
    states = _TAGGED * width
    robot, opponent = np.divmod(np.arange(states), width)
    transition = [scipy.sparse.dok_array((states, states), dtype=dtype) for _ in range(5)]
    for state, (here, there) in enumerate(zip(robot, opponent, strict=True)):
        transition[4][state, here * width + _TAGGED if here == there else state] = 1
        for action, move in enumerate(_MOVES.values()):
            if there == _TAGGED:
                transition[action][state, state] = 1
                continue
            for cell, fifths in _flight(here, there).items():
                transition[action][state, _moved(here, *move) * width + cell] = fifths / 5
    seen = [np.where(robot == opponent, _TAGGED, robot)] * 4 + [robot]
    free = opponent != _TAGGED
    catch = np.where(robot == opponent, 10, -10) * free
    labels = [*map(str, range(_TAGGED)), "tagged"]
    return POMDP.from_factors(
        transition,
        np.eye(width, dtype=dtype)[np.array(seen)],
        np.vstack([np.full((4, states), -1), catch]),
        (free / free.sum()).astype(dtype),
        0.95,
    ).with_names(
        states=[f"at-{labels[i]}-{labels[j]}" for i, j in zip(robot, opponent, strict=True)],
        actions=[*_MOVES, "catch"],
        observations=[f"at-{cell}" for cell in range(_TAGGED)] + ["together"],
    )
