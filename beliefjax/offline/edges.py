"""The distinct combinations of a step, a state, an action and the next state."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

ENDED = -1


class Edges(NamedTuple):
    """In order of step. Their number is bounded, however large the log."""

    keys: np.ndarray
    cell: np.ndarray
    pair: np.ndarray
    following: np.ndarray
    by_time: list[slice]

    @staticmethod
    def key(cell: np.ndarray, following: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
        """One number for each."""
        return cell * (shape[1] + 1) + following + 1

    @staticmethod
    def of(keys: np.ndarray, shape: tuple[int, int, int]) -> "Edges":
        """From distinct keys, in order."""
        length, states, actions = shape
        cell, following = np.divmod(keys, states + 1)
        time, pair = np.divmod(cell, states * actions)
        spans = pairwise(np.searchsorted(time, np.arange(length + 1)).tolist())
        return Edges(keys, cell, pair, following - 1, [slice(*span) for span in spans])
