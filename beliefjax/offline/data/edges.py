"""The edges of the log's transition graph: the distinct (step, state, action, next state).

Their number is bounded however large the log is, and their totals are sufficient statistics for
every tabular model of it. Decisions after which the record is censored have edges of their own.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from beliefjax.offline.data.columns import Values
from beliefjax.offline.data.setting import TableShape

TERMINAL = -1
"""The next state of a decision that ends its episode, or is the horizon's last."""


def edge_keys(cell: Values, next_state: Values, is_censored: Values, shape: TableShape) -> Values:
    """Encode each edge as one integer, given which are censored. The keys sort by step first."""
    keys = cell * (2 * shape.states + 1)
    keys += next_state
    keys += 1 + is_censored * np.int32(shape.states)
    return keys


class Edges(NamedTuple):
    """Distinct edges, sorted by step."""

    cell: Int[np.ndarray, " edge"]
    """The flat index of (step, state, action)."""
    pair: Int[np.ndarray, " edge"]
    """The flat index of (state, action)."""
    next_state: Int[np.ndarray, " edge"]
    censored: Bool[np.ndarray, " edge"]
    at_step: list[slice]

    @staticmethod
    def of(keys: Int[np.ndarray, " edge"], shape: TableShape) -> "Edges":
        """Decode sorted, distinct `edge_keys`."""
        cell, outcome = np.divmod(keys, 2 * shape.states + 1)
        censored = outcome > shape.states
        step, pair = np.divmod(cell, shape.pairs)
        boundaries = np.searchsorted(step, np.arange(shape.steps + 1)).tolist()
        at_step = [slice(start, stop) for start, stop in pairwise(boundaries)]
        next_state = outcome - 1 - censored * shape.states
        return Edges(
            cell=cell, pair=pair, next_state=next_state, censored=censored, at_step=at_step
        )

    def next_values(
        self, step: int, values: Float[np.ndarray, " state"]
    ) -> Float[np.ndarray, " step_edge"]:
        """V(s') on each edge of one step; 0 where the episode ends."""
        return np.append(values, 0)[self.next_state[self.at_step[step]]]

    def inflow(
        self, step: int, flow: Float[np.ndarray, " step_edge"], states: int
    ) -> Float[np.ndarray, " state"]:
        """Sum a flow along one step's edges by next state. What ends the episode is dropped."""
        return np.bincount(self.next_state[self.at_step[step]] + 1, flow, states + 1)[1:]


class EdgeTotals(NamedTuple):
    """The number of decisions on each edge, and the sum of their rewards."""

    counts: Float[np.ndarray, "*fold edge"]
    rewards: Float[np.ndarray, "*fold edge"]
