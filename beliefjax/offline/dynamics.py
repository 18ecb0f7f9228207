"""What the log says of each observation and action, taking the observation to be the state.

A step's own decisions count most. Those of all steps count as one more, and so serve where a step
has none.
"""

import numpy as np
import scipy.sparse

from beliefjax.offline.steps import ENDED, FOLDS, Steps
from beliefjax.offline.targets import Target


def _share(sums: np.ndarray, counts: np.ndarray, otherwise: object = 0) -> np.ndarray:
    return np.where(counts > 0, sums / np.maximum(counts, 1), otherwise)  # type: ignore[call-overload]


class Dynamics:
    """From the decisions in `used`, or all. With `pooled`, all steps are taken to be alike."""

    def __init__(self, steps: Steps, used: np.ndarray | None, pooled: bool = False) -> None:
        self._steps, self._pooled, edges = steps, pooled, steps.edges
        self._counts = counts = edges.summed(used)
        self._earned = edges.summed(steps.reward if used is None else steps.reward * used)
        _, states, actions = steps.shape
        self.visits = np.bincount(edges.pair, counts, size := states * actions)
        self._reward = _share(np.bincount(edges.pair, self._earned, size), self.visits)
        # Where the horizon cuts an episode, what would have followed is not known.
        known = np.flatnonzero(counts[: edges.by_time[-1].start])
        self._going = np.bincount(edges.pair[known], counts[known], size)
        known = known[edges.following[known] != ENDED]
        places = (edges.pair[known], edges.following[known])
        self.moves = scipy.sparse.csr_array(
            (counts[known] / self._going[places[0]], places), (size, states)
        )

    def backup(self, time: int, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Q [state, action], given the next step's values; and the decisions that each rests on."""
        steps, edges, shape = self._steps, self._steps.edges, self._steps.shape[1:]
        own = self._counts[now := edges.by_time[time]]
        onward = own * np.append(later, 0)[edges.following[now]]
        usual = np.where(self._going > 0, self.moves @ later, onward.sum() / max(own.sum(), 1))
        q_values, counts = self._reward + steps.discount * usual, self.visits
        if not self._pooled:
            counts = np.bincount(edges.pair[now], own, len(q_values))
            sums = np.bincount(
                edges.pair[now], self._earned[now] + steps.discount * onward, len(counts)
            )
            q_values = (sums + q_values) / (counts + 1)
        q_values, visits = q_values.reshape(shape), self.visits.reshape(shape)
        # An action that was never taken gets its state's mean, and a state never seen the log's.
        sums = (q_values * visits).sum(axis=1)
        means = _share(sums, visits.sum(axis=1), sums.sum() / max(visits.sum(), 1))
        return np.where(visits > 0, q_values, means[:, None]), counts.reshape(shape)

    def q_values(self, table: np.ndarray) -> np.ndarray:
        """[step, state, action], of the policy in such a table."""
        found, later = np.zeros(table.shape), np.zeros(table.shape[1])
        for time in reversed(range(len(table))):
            found[time] = self.backup(time, later)[0]
            later = np.einsum("sa,sa->s", table[time], found[time])
        return found

    def occupancy(self, table: np.ndarray, lacking: np.ndarray) -> np.ndarray:
        """[step, state, action]: where that policy goes, until it takes a lacking action."""
        steps, found, states = self._steps, np.zeros(table.shape), table.shape[1]
        now, edges = steps.counts[0].sum(axis=1) / len(steps.lengths), steps.edges
        for time, own in enumerate(edges.by_time):
            found[time] = now[:, None] * table[time]
            flat, counts = (found[time] * ~lacking[time]).ravel(), steps.counts[time].ravel()
            moved = _share(flat, counts)[edges.pair[own]] * self._counts[own]
            now = np.bincount(edges.following[own] + 1, moved, states + 1)[1:]
            now += (flat * (counts == 0)) @ self.moves
        return found


def averaged(steps: Steps, target: Target) -> np.ndarray:
    """The target's table, or for one that goes by the history, its mean at each step and state."""
    if target.table is not None:
        return target.table
    assert target.rows is not None
    table = np.zeros(steps.counts.shape)
    np.add.at(table, (steps.time, steps.state), np.nan_to_num(target.rows))
    return table / table.sum(axis=2, keepdims=True).clip(1e-300)


def at_decisions(steps: Steps, target: Target, q_values: np.ndarray) -> np.ndarray:
    """[2, decision]: the logged action's value, and the target's mean."""
    return np.stack(
        [
            q_values.ravel()[steps.cell],
            target.mean(steps, q_values),
        ]
    )


def cross_fitted(steps: Steps, target: Target) -> np.ndarray:
    """`at_decisions`, with each fold's values fitted to the others."""
    table, found = averaged(steps, target), np.zeros((2, len(steps.time)))
    for own in (steps.fold == fold for fold in range(FOLDS)):
        q_values = Dynamics(steps, ~own).q_values(table)
        np.copyto(found, at_decisions(steps, target, q_values), where=own)
    return found


def marginalised(steps: Steps, ratios: np.ndarray) -> np.ndarray:
    """Each episode's influence on the estimate of Xie, Ma and Wang (2019), which is their mean."""
    (length, states, actions), edges, visits = steps.shape, steps.edges, steps.counts.sum(axis=2)
    weights, earned, state = (
        edges.summed(ratios),
        edges.summed(ratios * steps.reward),
        edges.pair // actions,
    )
    shares, now = np.zeros(len(state)), visits[0]
    for own, counts in zip(edges.by_time, visits, strict=True):
        shares[own] = _share(now, counts)[state[own]]
        now = np.bincount(edges.following[own] + 1, shares[own] * weights[own], states + 1)[1:]
    later, (onward, usual) = np.zeros(states), np.zeros((2, len(state)))
    for time in reversed(range(length)):
        own = edges.by_time[time]
        onward[own] = steps.discount * np.append(later, 0)[edges.following[own]]
        later = _share(
            np.bincount(state[own], earned[own] + weights[own] * onward[own], states), visits[time]
        )
        shares[own] *= steps.discounts[time]
        # The first state's value is a term of its own, and cancels the first step's baseline.
        usual[own] = shares[own] * later[state[own]] * (time > 0)
    return steps.totals(
        shares[edges.of] * ratios * (steps.reward + onward[edges.of]) - usual[edges.of]
    )
