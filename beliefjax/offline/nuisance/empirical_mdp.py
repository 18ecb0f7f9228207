"""The empirical (certainty-equivalence) MDP of a log, with the observation as the state.

Its Bellman backup at step t is the mean of r + γ V_{t+1}(s') over the N_t(s,a) logged decisions
there. We depart from the maximum-likelihood model in two ways, so that every backup is defined.

- The time-homogeneous model, which pools all steps, counts as one further decision:

      Q_t(s,a) = (Σ_i [r_i + γ V_{t+1}(s'_i)] + Q_pooled(s,a)) / (N_t(s,a) + 1)

  Its chances of going on are first rescaled to the share of the episodes that do so at step t.

- An action that the log never shows in a state gets that state's mean value, and a state that it
  never shows gets the overall mean.

A censored record has not ended. Its last decision leads to the next state that it shows; or, if it
shows none, where the continuing decisions of its cell lead, or failing those, of its pair.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float
from numpy.typing import ArrayLike

from beliefjax.compute.arrays import array_namespace
from beliefjax.offline.data.columns import Values
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.edges import TERMINAL
from beliefjax.offline.data.mergeable import group_totals
from beliefjax.offline.data.setting import Mask, Table


def mean_or(sums: Values, counts: Values, default: ArrayLike = 0) -> Values:
    """sums / counts, or the default where the count is 0."""
    xp = array_namespace(counts)
    return xp.where(counts > 0, sums / xp.maximum(counts, 1), default)


def segment_sums(segment: Values, values: Values, size: int) -> Values:
    """The sum of the values in each segment."""
    if array_namespace(values) is np:
        return np.bincount(segment, values, size)
    return jax.ops.segment_sum(values, segment, size)


class Backup(NamedTuple):
    """One step's Q-values, and the number of logged decisions behind each."""

    q_values: Float[np.ndarray, "state action"]
    counts: Float[np.ndarray, "state action"]


class PooledModel(NamedTuple):
    """The time-homogeneous model."""

    visits: Values
    """N(s,a), as a matrix. The other arrays have an entry for each pair."""
    mean_reward: Values
    has_moves: Values
    """Whether the log shows where the pair leads."""
    transition: Any
    """P(s'|s,a), as a sparse matrix. What a row lacks of 1 is the probability of ending."""
    discount: Values


class StepModel(NamedTuple):
    """The edges of one step, with their totals."""

    pair: Values
    next_state: Values
    counts: Values
    rewards: Values
    moves: Values
    """The counts, once the decisions with no known next state have been redistributed."""
    unplaced: Values
    """Those that could not be, over the pooled model's probability of going on."""
    factor: Values
    """The episodes that go on at this step, over the number that the pooled model expects."""


def backup(
    model: PooledModel, now: StepModel, next_values: Values, pool_steps: bool = False
) -> Backup:
    """Q_t(s,a) = Ê[r + γ V_{t+1}(s') | t, s, a]; or that of the time-homogeneous model."""
    xp, by_state, pairs = array_namespace(next_values), model.visits.shape, model.visits.size
    next_value_sums = now.moves * xp.append(next_values, 0)[now.next_state]

    # A pair that shows no transition gets this step's mean next value.
    mean_next_value = next_value_sums.sum() / xp.maximum(now.moves.sum(), 1)
    expected_next_value = xp.where(model.has_moves, model.transition @ next_values, mean_next_value)
    factor = 1 if pool_steps else xp.where(model.has_moves, now.factor, 1)
    pooled = model.mean_reward + model.discount * factor * expected_next_value

    if pool_steps:
        q_values, counts = pooled, model.visits
    else:
        next_value_sums += now.unplaced * expected_next_value[now.pair]
        target_sums = now.rewards + model.discount * next_value_sums
        counts = segment_sums(now.pair, now.counts, pairs)
        q_values = (segment_sums(now.pair, target_sums, pairs) + pooled) / (counts + 1)
    return Backup(
        q_values=_impute_unvisited(q_values.reshape(by_state), model.visits),
        counts=counts.reshape(by_state),
    )


def _impute_unvisited(q_values: Values, visits: Values) -> Values:
    xp, state_sums = array_namespace(q_values), (q_values * visits).sum(axis=1)
    overall_mean = state_sums.sum() / xp.maximum(visits.sum(), 1)
    state_means = mean_or(state_sums, visits.sum(axis=1), overall_mean)
    return xp.where(visits > 0, q_values, state_means[:, None])


class _Moves(NamedTuple):
    """The decisions on each edge, once those with no known next state have been redistributed."""

    counts: Float[np.ndarray, " edge"]
    unplaced: Float[np.ndarray, " edge"]
    """Those whose group has no continuing decision to follow."""

    @staticmethod
    def of(counts: np.ndarray, unknown: np.ndarray, ends: np.ndarray, keys: np.ndarray) -> "_Moves":
        """Share the `unknown` among the continuing edges that have the same key."""
        if not unknown.any():
            return _Moves(counts=counts, unplaced=np.zeros(len(counts)))
        continues = ~unknown & ~ends
        lost, known = group_totals(counts * unknown, keys), group_totals(counts * continues, keys)
        return _Moves(
            counts=counts * (~unknown + continues * mean_or(lost, known)),
            unplaced=counts * unknown * (known == 0),
        )


class EmpiricalMDP:
    """That of a whole log, or of all its folds but one."""

    def __init__(self, dataset: Dataset, without_fold: int | None = None) -> None:
        self.shape = dataset.shape
        self._edges, self._totals = edges, totals = dataset.edges, dataset.edge_totals(without_fold)
        pairs, states = self.shape.pairs, self.shape.states
        visits = np.bincount(edges.pair, totals.counts, pairs)
        mean_reward = mean_or(np.bincount(edges.pair, totals.rewards, pairs), visits)

        # No policy need be defined in a state that only censored records reach.
        has_decisions = np.bincount(edges.pair // self.shape.actions, minlength=states) > 0
        has_decisions[self.shape.unobserved_state] = False
        unknown = edges.censored & ~has_decisions[edges.next_state]
        ends = edges.next_state == TERMINAL
        self._moves = _Moves.of(totals.counts, unknown, ends, edges.cell)

        # Where the horizon cuts the episodes off, the last step's edges show no transition.
        counts, last = totals.counts.copy(), edges.at_step[-1]
        counts[last] *= edges.censored[last].any()
        pooled = _Moves.of(counts, unknown, ends, edges.pair)
        moves = np.bincount(edges.pair, pooled.counts, pairs)
        has_moves = (moves > 0) & (np.bincount(edges.pair, pooled.unplaced, pairs) == 0)
        continuing = np.flatnonzero(pooled.counts * ~ends)
        pair, next_state = edges.pair[continuing], edges.next_state[continuing]
        transition = scipy.sparse.csr_array(
            (pooled.counts[continuing] / moves[pair], (pair, next_state)), (pairs, states)
        )
        self.pooled = PooledModel(
            visits=visits.reshape(states, -1),
            mean_reward=mean_reward,
            has_moves=has_moves,
            transition=transition,
            discount=dataset.discount,
        )
        self._arrival = transition.T
        # An unplaced decision did not end its episode, so its pooled row is rescaled to sum to 1.
        continuation = transition.sum(axis=1)[edges.pair]
        self._unplaced = self._moves.unplaced / np.where(continuation > 0, continuation, 1)
        self._step_factors = self._continuing_over_expected(continuation)

    def _continuing_over_expected(
        self, continuation: Float[np.ndarray, " edge"]
    ) -> Float[np.ndarray, " step"]:
        """At each step: the episodes that go on, over the number that the pooled model expects."""
        edges, steps = self._edges, self.shape.steps
        step = edges.cell // self.shape.pairs
        counts = self._totals.counts * self.pooled.has_moves[edges.pair]
        observed = np.bincount(step, counts * (edges.next_state != TERMINAL), steps)
        expected = np.bincount(step, counts * continuation, steps)
        return np.divide(observed, expected, out=np.ones(steps), where=expected > 0)

    def on_edges(self, edges: Values, steps: Values) -> StepModel:
        """The model on some edges, which belong to these steps."""
        return StepModel(
            pair=self._edges.pair[edges],
            next_state=self._edges.next_state[edges],
            counts=self._totals.counts[edges],
            rewards=self._totals.rewards[edges],
            moves=self._moves.counts[edges],
            unplaced=self._unplaced[edges],
            factor=self._step_factors[steps],
        )

    def backup(
        self, step: int, next_values: Float[np.ndarray, " state"], pool_steps: bool = False
    ) -> Backup:
        """The Bellman backup at this step."""
        now = self.on_edges(self._edges.at_step[step], step)
        return backup(self.pooled, now, next_values, pool_steps)

    def advance(
        self, step: int, occupancy: Float[np.ndarray, " pair"], counts: Float[np.ndarray, " pair"]
    ) -> Float[np.ndarray, " state"]:
        """d_{t+1}(s') = Σ_{s,a} d_t(s,a) P_t(s'|s,a). `counts` are N_t(s,a).

        P_t is the step's own frequency where it has decisions, and the pooled one elsewhere.
        """
        now = self._edges.at_step[step]
        pair = self._edges.pair[now]
        per_decision = mean_or(occupancy, counts)[pair]
        unplaced = np.bincount(pair, per_decision * self._unplaced[now], len(occupancy))
        through_pooled = self._arrival @ (occupancy * (counts == 0) + unplaced)
        flow = per_decision * self._moves.counts[now]
        return self._edges.inflow(step, flow, self.shape.states) + through_pooled


def occupancy_measure(dataset: Dataset, policy: Table, absorbing: Mask) -> Table:
    """d_t^π(s,a) in the empirical MDP. Mass that reaches an `absorbing` cell goes no further."""
    mdp, occupancy = EmpiricalMDP(dataset), np.zeros(policy.shape)
    state_distribution = dataset.counts[0].sum(axis=1) / dataset.episodes
    for step in range(len(policy)):
        occupancy[step] = state_distribution[:, None] * policy[step]
        continuing = occupancy[step] * ~absorbing[step]
        state_distribution = mdp.advance(step, continuing.ravel(), dataset.counts[step].ravel())
    return occupancy


def occupancy_ratios(dataset: Dataset, occupancy: Table) -> Table:
    """d_t^π(s,a) / d_t^β(s,a), with the log's frequencies for d^β; 0 where it has no decision."""
    return mean_or(occupancy, dataset.counts) * dataset.episodes
