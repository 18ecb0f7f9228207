"""The reward table of a factored model, by feasible generalised least squares.

In a factored model the rewards are not evidence about the state, so the likelihood says nothing of
them. With b the belief before the action,

    E[reward | history, a] = b · R[a],

so R[a] is the linear regression of that action's rewards on the beliefs. (Means weighted by the
belief would instead shrink toward each other.) A reward varies most where the state is most
uncertain, so a second regression weights each step by the inverse of

    Var[reward | history, a] = σ_a² + Var_{s ~ b} R[a, s],

with R and σ² from the first.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from beliefjax.belief.paths import filtered_beliefs
from beliefjax.compute.streams import Stream
from beliefjax.data.log import Log, batches
from beliefjax.model.pomdp import POMDP

_BELIEF_ENTRIES_AT_ONCE = 2**24
MIN_EIGENVALUE = 0.01
"""The least sum of squares that the beliefs must have along a direction to identify it."""
_MAX_UNIDENTIFIED_SHARE = 0.01
"""An entry is unidentified if more of its unit vector's square lies in the other directions."""
_MIN_VARIANCE_SHARE = 0.05
"""A floor on σ², as a share of the residual variance; and a floor on each step's weight."""

Moments = Float[np.ndarray, "action state+1 state+1"]
"""For each action, the sum over its steps of w x x', where x is the belief and then the reward."""
StepWeights = Callable[[int, Float[np.ndarray, "step state"]], np.ndarray | float]
"""The weights w of an action's steps, from their beliefs."""


class RewardEstimate(NamedTuple):
    """The result of the regression."""

    reward: Float[np.ndarray, "action state"]
    unidentified: Bool[np.ndarray, "action state"]
    """The entries that the beliefs cannot separate from their action's mean."""


class FirstRegression(NamedTuple):
    """The unweighted estimate, and the weights that it gives to the second regression."""

    estimate: RewardEstimate
    weights: StepWeights


def regress_rewards(
    model: POMDP, behaviour: np.ndarray | None, pieces: Stream[Log]
) -> RewardEstimate:
    """Both regressions, each in one pass over the log."""
    first = first_regression(model, behaviour, pieces)
    weighted = least_squares(_moments(model, behaviour, pieces, first.weights))
    return RewardEstimate(reward=weighted.reward, unidentified=first.estimate.unidentified)


def first_regression(
    model: POMDP, behaviour: np.ndarray | None, pieces: Stream[Log]
) -> FirstRegression:
    """Ordinary least squares."""
    moments = _moments(model, behaviour, pieces, lambda action, beliefs: 1)
    estimate = least_squares(moments)
    return FirstRegression(estimate, _inverse_variances(moments, estimate.reward))


def _moments(
    model: POMDP, behaviour: np.ndarray | None, pieces: Stream[Log], weights: StepWeights
) -> Moments:
    actions, states, _ = model.kernel.sizes

    def of_piece(log: Log) -> Moments:
        total = np.zeros((actions, states + 1, states + 1))
        for action, rows in _beliefs_and_rewards(model, behaviour, log):
            total[action] += rows.T * weights(action, rows[:, :-1]) @ rows
        return total

    return pieces.map_reduce(of_piece)


def least_squares(moments: Moments) -> RewardEstimate:
    """Solve the normal equations by a pseudo-inverse, for the deviations from each action's mean.

    An action that was never taken gets the mean of all rewards.
    """
    gram, cross = moments[:, :-1, :-1], moments[:, :-1, -1]
    # Beliefs sum to 1, so these sums are the total weight and the weighted total of the rewards.
    counts, totals = gram.sum(axis=(1, 2)), cross.sum(axis=1)
    reward = np.zeros(cross.shape)
    unidentified = np.zeros(cross.shape, bool)
    for action, count in enumerate(counts):
        mean = totals[action] / count if count else totals.sum() / max(counts.sum(), 1)
        centred_cross = cross[action] - mean * gram[action].sum(axis=1)
        eigenvalues, eigenvectors = np.linalg.eigh(gram[action])
        identified = eigenvalues > MIN_EIGENVALUE
        basis, null_space = eigenvectors[:, identified], eigenvectors[:, ~identified]
        reward[action] = mean + basis @ (centred_cross @ basis / eigenvalues[identified])
        unidentified[action] = (null_space**2).sum(axis=1) > _MAX_UNIDENTIFIED_SHARE
    return RewardEstimate(reward=reward, unidentified=unidentified)


def _inverse_variances(moments: Moments, reward: Float[np.ndarray, "action state"]) -> StepWeights:
    """The second regression's weights, which are scaled to be about 1."""
    gram = moments[:, :-1, :-1]
    counts = gram.sum(axis=(1, 2)).clip(1)
    # The residual is b · R[a] − reward, which is linear in x.
    residual = np.column_stack([reward, -np.ones(len(reward))])
    squared_residuals = np.einsum("ai,aij,aj->a", residual, moments, residual)
    residual_variance = (squared_residuals / counts).clip(1e-300)
    # Var_b R = Σ_ij b_i b_j R_i (R_i − R_j), so the Gram matrix gives its sum over the steps.
    variance_form = reward[:, :, None] * (reward[:, :, None] - reward[:, None])
    mean_state_variance = np.einsum("aij,aij->a", gram, variance_form) / counts
    noise_variance = np.maximum(
        residual_variance - mean_state_variance, _MIN_VARIANCE_SHARE * residual_variance
    )

    def weights(action: int, beliefs: np.ndarray) -> np.ndarray:
        deviations = reward[action] - (beliefs @ reward[action])[:, None]
        variance = noise_variance[action] + (beliefs * deviations**2).sum(axis=1)
        return (residual_variance[action] / variance).clip(_MIN_VARIANCE_SHARE)

    return weights


def given_action(
    beliefs: Float[np.ndarray, "step state"], actions: np.ndarray, behaviour: np.ndarray | None
) -> Float[np.ndarray, "step state"]:
    """If the behaviour policy saw the state, an action is evidence about the state that it saw."""
    if behaviour is None:
        return beliefs
    joint = beliefs * behaviour.T[actions]
    return joint / joint.sum(axis=1, keepdims=True)


def _beliefs_and_rewards(
    model: POMDP, behaviour: np.ndarray | None, log: Log
) -> Iterator[tuple[int, Float[np.ndarray, "step state+1"]]]:
    """Chunks of the steps that have a reward: an action, and the rows x of its steps."""
    belief_entries = int(log.lengths.sum()) * len(model.start)
    chunks = min(-(-belief_entries // _BELIEF_ENTRIES_AT_ONCE), len(log))
    for episodes in np.array_split(np.arange(len(log)), max(chunks, 1)):
        for _, histories in batches(log, episodes):
            rewards = np.asarray(histories.rewards)
            has_reward = np.asarray(histories.active) & ~np.isnan(rewards)
            actions = np.asarray(histories.actions)[has_reward]
            paths = np.asarray(filtered_beliefs(model, histories, behaviour=behaviour))
            beliefs = given_action(paths[:, :-1][has_reward], actions, behaviour)
            rows = np.column_stack([beliefs, rewards[has_reward]])
            for action in np.unique(actions):
                yield action, rows[actions == action]
