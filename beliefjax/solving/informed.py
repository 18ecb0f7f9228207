"""The first bounds: the fast informed bound above, and the worst that can happen below."""

from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse

from beliefjax.solving.fixed_points import Backup, Choices, from_above
from beliefjax.solving.flat import Flat
from beliefjax.solving.grouping import grouped_product
from beliefjax.solving.meter import Meter
from beliefjax.solving.space import Points, Space

_MOST_PRODUCTS = 2**23
"""For one action. Past it, the action's outcomes are taken to reveal the state."""


def _row_maxima(values: np.ndarray) -> np.ndarray:
    """Many times as fast as `max` along a short last axis."""
    return reduce(np.maximum, values.T)


class Informed:
    """Q(s, a) = r(s, a) + discount * sum_z max_a' sum_s' M_az(s, s') Q(s', a'), on flat [A, S]."""

    def __init__(self, flat: Flat, meter: Meter) -> None:
        self.meter, self._reward = meter, flat.reward.T.ravel()
        self._states, certain, groups, owners = len(flat.reward), [], [], []
        for action, moves in enumerate(flat.moves):
            # Where the next state is certain, the outcome adds nothing.
            several = np.diff(moves.indptr) > 1
            entries = np.diff(flat.outcomes[action].indptr)[moves.indices].sum()
            several &= entries * len(flat.moves) <= 8 * _MOST_PRODUCTS and entries <= _MOST_PRODUCTS
            certain.append(flat.folded(scipy.sparse.diags_array(1.0 * ~several) @ moves))
            if several.any():
                spread, outcome, state = flat.spread(action)
                after = (moves[several] @ spread).sorted_indices().tocoo()
                keys = after.row.astype(int) * flat.outcomes[action].shape[1] + outcome[after.col]
                starts = np.flatnonzero(np.diff(keys, prepend=-1))
                layout = (after.data, state[after.col], np.append(starts, after.nnz))
                groups.append(scipy.sparse.csr_array(layout, (len(starts), self._states)))
                owners.append(np.flatnonzero(several)[after.row[starts]] + action * self._states)
            meter.spend(100, 50 * entries)
        none = scipy.sparse.csr_array((0, self._states))
        self._certain = flat.discount * scipy.sparse.vstack(certain, "csr")
        self._groups = flat.discount * scipy.sparse.vstack([none, *groups], "csr")
        self._owners = np.concatenate([np.zeros(0, int), *owners])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        table = values.reshape(-1, self._states)
        self.meter.spend(15, 4 * values.size + 2 * self._groups.nnz * len(table))
        result = self._reward + self._certain @ table.max(axis=0)
        if len(self._owners):
            result += np.bincount(self._owners, _row_maxima(self._groups @ table.T), len(result))
        return result

    def slope(self, values: np.ndarray) -> Any:
        table = values.reshape(-1, self._states)
        certain, groups = self._certain.tocoo(), self._groups.tocoo()
        later = (self._groups @ table.T).argmax(axis=1)[groups.row]
        actions = np.concatenate([table.argmax(axis=0)[certain.col], later])
        rows = np.concatenate([certain.row, self._owners[groups.row]])
        columns = actions * self._states + np.concatenate([certain.col, groups.col])
        self.meter.spend(40, 40 * len(rows))
        entries = np.concatenate([certain.data, groups.data])
        return scipy.sparse.coo_array((entries, (rows, columns)), (len(values), len(values)))


def by_step(
    backup: Backup, size: int, discount: float, horizon: int | None, error: float
) -> np.ndarray:
    """[steps, size]: the fixed point from above, or backward induction."""
    if horizon is None:
        return from_above(backup, np.zeros(size), discount, error)[None]
    backup.meter.reserve(24 * horizon * size)
    values = np.zeros((horizon + 1, size))
    for step in reversed(range(horizon)):
        values[step] = backup(values[step + 1])
    return values[:-1]


class FirstBounds:
    """Linear bounds that hold at every belief."""

    def __init__(self, space: Space, error: float) -> None:
        flat, meter, self._space = space.flat, space.meter, space
        meter.reserve(8 * space.places * space.width * (space.actions + 3))
        self.moves = flat.discount * scipy.sparse.vstack(list(map(flat.folded, flat.moves)), "csr")
        terms = (space.discount, space.horizon, error)
        losses = Choices(np.ascontiguousarray(-flat.reward.T), self.moves, meter)
        self.worst_by_state = -by_step(losses, len(flat.reward), *terms)
        """[steps, state]: no policy earns less."""
        self.worst = np.concatenate([space.by_block(step) for step in self.worst_by_state])
        informed = by_step(Informed(flat, meter), flat.reward.size, *terms)
        by_action = informed.reshape(len(informed), space.actions, -1)
        self.informed = np.concatenate([space.by_block(step.T) for step in by_action])
        """[place, width, A]."""
        self.corners = self.informed.max(axis=2)

    def q_values(self, points: Points) -> np.ndarray:
        """[n, A], from above."""
        return grouped_product(points.belief, points.place, self.informed, self._space.meter)

    def upper(self, points: Points) -> np.ndarray:
        """[n]."""
        return _row_maxima(self.q_values(points))
