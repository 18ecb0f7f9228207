"""What the log says of each observation and action, taking the observation to be the state.

A step's own decisions count most. Those of all steps count as one more, and so serve where a step
has none.
"""

import numpy as np
import scipy.sparse

from beliefjax.offline.decisions import Decisions
from beliefjax.offline.edges import ENDED, Edges
from beliefjax.offline.frames import Frame
from beliefjax.offline.steps import FOLDS, Steps


def share(sums: np.ndarray, counts: np.ndarray, otherwise: object = 0) -> np.ndarray:
    """The mean, where there is one."""
    return np.where(counts > 0, sums / np.maximum(counts, 1), otherwise)  # type: ignore[call-overload]


class Dynamics:
    """From each edge's decisions and rewards. With `pooled`, all steps are taken to be alike."""

    def __init__(self, frame: Frame, edges: Edges, sums: np.ndarray, pooled: bool = False) -> None:
        self._frame, self._edges, self._pooled = frame, edges, pooled
        self._counts, self._earned = sums
        counts, (_, states, actions) = self._counts, frame.shape
        self.visits = np.bincount(edges.pair, counts, size := states * actions)
        self._reward = share(np.bincount(edges.pair, self._earned, size), self.visits)
        # Where the horizon cuts an episode, what would have followed is not known.
        known = np.flatnonzero(counts[: edges.by_time[-1].start])
        self._going = np.bincount(edges.pair[known], counts[known], size)
        known = known[edges.following[known] != ENDED]
        places = (edges.pair[known], edges.following[known])
        self.moves = scipy.sparse.csr_array(
            (counts[known] / self._going[places[0]], places), (size, states)
        )

    @staticmethod
    def of(steps: Steps, used: np.ndarray, pooled: bool = False) -> "Dynamics":
        """From the decisions marked in `used`."""
        keys, index = steps.edges
        sums = np.array([np.bincount(index, x) for x in (used, steps.reward * used)])
        return Dynamics(steps, Edges.of(keys, steps.shape), sums, pooled)

    @staticmethod
    def of_all(decisions: Decisions, without: int | None = None) -> "Dynamics":
        """From the whole log, perhaps but for one fold."""
        sums = decisions.tally.sums
        kept = sum(sums[:, fold] for fold in range(FOLDS) if fold != without)
        return Dynamics(decisions, decisions.edges, np.asarray(kept))

    def backup(self, time: int, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Q [state, action], given the next step's values; and the decisions that each rests on."""
        discount, edges, shape = self._frame.discount, self._edges, self._frame.shape[1:]
        own = self._counts[now := edges.by_time[time]]
        onward = own * np.append(later, 0)[edges.following[now]]
        usual = np.where(self._going > 0, self.moves @ later, onward.sum() / max(own.sum(), 1))
        q_values, counts = self._reward + discount * usual, self.visits
        if not self._pooled:
            counts = np.bincount(edges.pair[now], own, len(q_values))
            sums = np.bincount(edges.pair[now], self._earned[now] + discount * onward, len(counts))
            q_values = (sums + q_values) / (counts + 1)
        q_values, visits = q_values.reshape(shape), self.visits.reshape(shape)
        # An action that was never taken gets its state's mean, and a state never seen the log's.
        sums = (q_values * visits).sum(axis=1)
        means = share(sums, visits.sum(axis=1), sums.sum() / max(visits.sum(), 1))
        return np.where(visits > 0, q_values, means[:, None]), counts.reshape(shape)

    def q_values(self, table: np.ndarray) -> np.ndarray:
        """[step, state, action], of the policy in such a table."""
        found, later = np.zeros(table.shape), np.zeros(table.shape[1])
        for time in reversed(range(len(table))):
            found[time] = self.backup(time, later)[0]
            later = np.einsum("sa,sa->s", table[time], found[time])
        return found

    def occupancy(self, decisions: Decisions, table: np.ndarray, lacking: np.ndarray) -> np.ndarray:
        """[step, state, action]: where that policy goes, until it takes a lacking action."""
        found, states = np.zeros(table.shape), table.shape[1]
        now, edges = decisions.counts[0].sum(axis=1) / decisions.episodes, self._edges
        for time, own in enumerate(edges.by_time):
            found[time] = now[:, None] * table[time]
            flat, counts = (found[time] * ~lacking[time]).ravel(), decisions.counts[time].ravel()
            moved = share(flat, counts)[edges.pair[own]] * self._counts[own]
            now = np.bincount(edges.following[own] + 1, moved, states + 1)[1:]
            now += (flat * (counts == 0)) @ self.moves
        return found
