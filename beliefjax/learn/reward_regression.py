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

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from beliefjax.belief.bayes import beliefs_before
from beliefjax.belief.inputs import call_on_histories, encode
from beliefjax.belief.paths import filtered_beliefs
from beliefjax.compute.arrays import NDArray, einsum
from beliefjax.compute.chunks import resized
from beliefjax.compute.devices import jit_sharded
from beliefjax.compute.profile import profile
from beliefjax.compute.program_cache import jit_small
from beliefjax.compute.streams import Stream
from beliefjax.data.histories import Histories
from beliefjax.data.log import Log, batches
from beliefjax.model.kernels import FactoredKernel
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.pomdp import POMDP

_BELIEF_ENTRIES_AT_ONCE = 2**24
MIN_EIGENVALUE = 0.01
"""The least sum of squares that the beliefs must have along a direction to identify it."""
_MAX_UNIDENTIFIED_SHARE = 0.01
"""An entry is unidentified if more of its unit vector's square lies in the other directions."""
_MIN_VARIANCE_SHARE = 0.05
"""A floor on σ², as a share of the residual variance; and a floor on each step's weight."""
_MIN_SAFE_PROBABILITY = 1e-75
"""A product of four is still a normal float64."""

Moments = Float[np.ndarray, "action state+1 state+1"]
"""For each action, the sum over its steps of w x x', where x is the belief and then the reward."""


class StepWeights(NamedTuple):
    """The inverse of Var[reward | history, a], scaled to be about 1."""

    reward: Float[NDArray, "action state"]
    noise_variance: Float[NDArray, " action"]
    residual_variance: Float[NDArray, " action"]

    def __call__(self, action: int | Array, beliefs: Float[NDArray, "step state"]) -> NDArray:
        """The weights w of an action's steps, from their beliefs."""
        reward = self.reward[action]
        deviations = reward - (beliefs @ reward)[:, None]
        variance = self.noise_variance[action] + (beliefs * deviations**2).sum(axis=1)
        return (self.residual_variance[action] / variance).clip(_MIN_VARIANCE_SHARE)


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
    actions, states, _ = model.kernel.sizes
    equal = StepWeights(np.zeros((actions, states)), np.ones(actions), np.ones(actions))
    moments = _moments(model, behaviour, pieces, equal)
    estimate = least_squares(moments)
    return FirstRegression(estimate, _inverse_variances(moments, estimate.reward))


def _moments(
    model: POMDP, behaviour: np.ndarray | None, pieces: Stream[Log], weights: StepWeights
) -> Moments:
    actions, states, _ = model.kernel.sizes
    of_batch = _moments_on_device if profile().is_accelerator else _moments_on_host

    def of_piece(log: Log) -> Moments:
        total = np.zeros((actions, states + 1, states + 1))
        for histories in _batches(log, states):
            rewards = np.asarray(histories.rewards)
            is_padding = np.arange(rewards.shape[1]) >= np.asarray(histories.lengths)[:, None]
            rewards = np.where(is_padding, np.nan, rewards)
            beliefs = _beliefs_before(model, histories, behaviour)
            total += np.asarray(of_batch(beliefs, histories.actions, rewards, behaviour, weights))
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
    """The second regression's weights."""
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
    return StepWeights(reward, noise_variance, residual_variance)


def given_action(
    beliefs: Float[NDArray, "step state"], actions: NDArray, behaviour: NDArray | None
) -> Float[NDArray, "step state"]:
    """If the behaviour policy saw the state, an action is evidence about the state that it saw."""
    if behaviour is None:
        return beliefs
    joint = beliefs * behaviour.T[actions]
    return joint / joint.sum(axis=1, keepdims=True)


def _batches(log: Log, states: int) -> Iterator[Histories]:
    chunks = min(-(-int(log.lengths.sum()) * states // _BELIEF_ENTRIES_AT_ONCE), len(log))
    for episodes in np.array_split(np.arange(len(log)), max(chunks, 1)):
        yield from (histories for _, histories in batches(log, episodes))


def _beliefs_before(
    model: POMDP, histories: Histories, behaviour: np.ndarray | None
) -> Float[Array, "episode step state"]:
    """The plain Bayes update, where it is exact, since it compiles in a fifth of the time."""
    if _cannot_underflow(model, behaviour):
        beliefs = call_on_histories(_plain_beliefs_before, model, histories, behaviour)
    else:
        beliefs = filtered_beliefs(model, histories, behaviour=behaviour)
    return resized(beliefs, *histories.actions.shape)


def _cannot_underflow(model: POMDP, behaviour: np.ndarray | None) -> bool:
    """Whether every step refills every state, so that what a belief loses never matters."""
    kernel = model.kernel
    if not isinstance(kernel, FactoredKernel) or not isinstance(kernel.transition, Dense):
        return False
    tables = (
        kernel.transition.values,
        kernel.emission.dense(),
        1 if behaviour is None else behaviour,
    )
    return all(float(np.asarray(table).min()) > _MIN_SAFE_PROBABILITY for table in tables)


@jit_sharded
def _plain_beliefs_before(histories: Histories, model: POMDP) -> Array:
    operator, start, steps = encode(model, histories)
    return beliefs_before(operator, start.normalised()[0], steps)


def _moments_on_host(
    beliefs: Float[Array, "episode step state"],
    actions: Int[Array, "episode step"],
    rewards: Float[np.ndarray, "episode step"],
    behaviour: np.ndarray | None,
    weights: StepWeights,
) -> Moments:
    """A reward of NaN marks a step that does not count."""
    counts = ~np.isnan(rewards)
    taken = np.asarray(actions)[counts]
    before = given_action(np.asarray(beliefs)[counts], taken, behaviour)
    rows = np.column_stack([before, rewards[counts]])
    own_rows = (rows[taken == action] for action in range(len(weights.reward)))
    return np.stack([x.T * weights(action, x[:, :-1]) @ x for action, x in enumerate(own_rows)])


@jit_small
def _moments_on_device(
    beliefs: Float[Array, "episode step state"],
    actions: Int[Array, "episode step"],
    rewards: Float[Array, "episode step"],
    behaviour: Array | None,
    weights: StepWeights,
) -> Float[Array, "action state+1 state+1"]:
    """The same with masks, so that the beliefs stay on the device."""
    taken = jnp.where(jnp.isnan(rewards), -1, actions).ravel()
    before = given_action(beliefs.reshape(len(taken), -1), taken, behaviour)
    rows = jnp.where(taken[:, None] >= 0, jnp.column_stack([before, rewards.ravel()]), 0)

    def of_action(action: Array) -> Array:
        own_weights = jnp.where(taken == action, weights(action, rows[:, :-1]), 0)
        return einsum("ni,nj->ij", own_weights[:, None] * rows, rows)

    return jax.lax.map(of_action, jnp.arange(len(weights.reward)))
