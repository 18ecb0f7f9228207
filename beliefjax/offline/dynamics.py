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
    """From the decisions marked in `used`. With `pooled`, all steps are taken to be alike."""

    def __init__(self, steps: Steps, used: np.ndarray, pooled: bool = False) -> None:
        self._steps, self._pooled = steps, pooled
        self._rows = [rows[used[rows]] for rows in steps.by_time]
        length, states, actions = steps.shape
        pair, size = steps.pair[used], states * actions
        self.visits = np.bincount(pair, minlength=size)
        self._reward = _share(np.bincount(pair, steps.reward[used], size), self.visits)
        # Where the horizon cuts an episode, what would have followed is not known.
        going = used & (steps.time < length - 1)
        self._going = np.bincount(steps.pair[going], minlength=size)
        going &= steps.following != ENDED
        entries = (1 / self._going[steps.pair[going]], (steps.pair[going], steps.following[going]))
        self.moves = scipy.sparse.csr_array(entries, (size, states))

    def backup(self, time: int, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Q [state, action], given the next step's values; and the decisions that each rests on."""
        steps, rows, shape = self._steps, self._rows[time], self._steps.shape[1:]
        onward = np.append(later, 0)[steps.following[rows]]
        usual = np.where(self._going > 0, self.moves @ later, onward.mean() if len(rows) else 0)
        q_values, counts = self._reward + steps.discount * usual, self.visits
        if not self._pooled:
            counts = np.bincount(steps.pair[rows], minlength=len(q_values))
            sums = np.bincount(
                steps.pair[rows], steps.reward[rows] + steps.discount * onward, len(counts)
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
        now: np.ndarray = np.bincount(steps.state[self._rows[0]], minlength=states) / len(
            steps.lengths
        )
        for time, rows in enumerate(self._rows):
            found[time] = now[:, None] * table[time]
            flat, counts = (found[time] * ~lacking[time]).ravel(), steps.counts[time].ravel()
            now = np.bincount(
                steps.following[rows] + 1, _share(flat, counts)[steps.pair[rows]], states + 1
            )[1:]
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
            q_values[steps.time, steps.state, steps.action],
            np.nan_to_num(target.mean(steps, q_values)),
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
    states, shares = steps.shape[1], np.zeros(len(ratios))
    visits = [np.bincount(steps.state[rows], minlength=states) for rows in steps.by_time]
    now: np.ndarray = visits[0]
    for rows, counts in zip(steps.by_time, visits, strict=True):
        shares[rows] = _share(now, counts)[steps.state[rows]]
        now = np.bincount(steps.following[rows] + 1, shares[rows] * ratios[rows], states + 1)[1:]
    later, surprise = np.zeros(states), np.zeros(len(ratios))
    for rows, counts in zip(steps.by_time[::-1], visits[::-1], strict=True):
        earned = ratios[rows] * (
            steps.reward[rows] + steps.discount * np.append(later, 0)[steps.following[rows]]
        )
        later = _share(np.bincount(steps.state[rows], earned, states), counts)
        surprise[rows] = earned - later[steps.state[rows]]
    return steps.summed(shares * surprise + np.where(steps.time == 0, later[steps.state], 0))
