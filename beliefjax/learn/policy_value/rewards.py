"""The error of rewards that were regressed on a fit's beliefs, by the sandwich formula.

The regression solves ψ(θ̂, R) = Σ_t w_t b_t (r_t − b_t · R[a_t]) = 0 (see `reward_regression`). With
G = Σ_t w_t b_t b_t' for each action,

    R̂ − R = G⁻¹ (ψ + ∂ψ/∂θ (θ̂ − θ)).

A residual depends on the hidden state, and so is correlated with later residuals, and with the
likelihood's score u, which is what drives θ̂ − θ. Both are therefore summed over clusters of steps:
whole episodes, or blocks of them if they are few and long.

It is the variance of a two-step estimator, as in Murphy and Topel (1985), "Estimation and inference
in two-step econometric models".
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float

from beliefjax.belief import forward_backward
from beliefjax.belief.inputs import encode, validate
from beliefjax.compute.program_cache import jit_large
from beliefjax.data.failures import models_failure
from beliefjax.data.histories import Histories
from beliefjax.data.log import Log, batches
from beliefjax.learn.families.model_tables import BuiltModel
from beliefjax.learn.reward_regression import (
    MIN_EIGENVALUE,
    StepWeights,
    first_regression,
    given_action,
)
from beliefjax.learn.training_data import TrainingData
from beliefjax.model.pomdp import POMDP

_MIN_CLUSTERS = 128
_MIN_BLOCK_STEPS = 16
_ENTRIES_AT_ONCE = 2**24


class _Sums(NamedTuple):
    """Sums over the log. An *entry* is one of the reward table's, [A, S] flattened."""

    gram: Float[np.ndarray, "action state state"]
    powers: Float[np.ndarray, "action 3"]
    """Those of 1, r and r²."""
    changes: Float[np.ndarray, "coordinate entry"]
    """The change in ψ at each of the moved models."""
    products: Float[np.ndarray, "entry+coordinate entry+coordinate"]
    """Over clusters, the outer product of ψ and the changes in the log-likelihood."""


class RewardErrors(NamedTuple):
    """The parts of R̂ − R."""

    response: Float[np.ndarray, "coordinate entry"]
    """How much the estimate changes at each of the moved models."""
    coupled: Float[np.ndarray, "direction entry"]
    """The noise that goes with each of the standard normal errors of θ̂."""
    own: Float[np.ndarray, "entry entry"]
    """A square root of the covariance of the rest of the noise."""
    flat: Float[np.ndarray, "flat entry"]
    """The changes that the regression cannot see, as large as the logged rewards' spread."""


def reward_errors(
    data: TrainingData,
    reward: Float[np.ndarray, "action state"],
    fitted: BuiltModel,
    moved: Sequence[BuiltModel],
    normal: Float[np.ndarray, "direction coordinate"],
) -> RewardErrors:
    """Each of `moved` is a small step from `fitted`, and `normal` is θ̂'s error in such steps."""
    fitted, *moved = (
        built._replace(model=replace(built.model, _reward=jnp.asarray(reward)))
        for built in (fitted, *moved)
    )
    weights = first_regression(fitted.model, _behaviour(fitted), data.pieces).weights
    block = max(data.events // _MIN_CLUSTERS, _MIN_BLOCK_STEPS)
    sums = data.pieces.map_reduce(lambda log: _sums(log, fitted, moved, weights, block))
    inverse, flat = _inverse_and_null_space(sums, fails=models_failure(fitted.model))

    entries = reward.size
    noise, cross = sums.products[:entries, :entries], sums.products[entries:, :entries]
    # The standardised scores have variance 1 in theory. Where the sample's is more, dividing by it
    # keeps their correlations with ψ, and the variance that is left positive.
    variances, axes = np.linalg.eigh(normal @ sums.products[entries:, entries:] @ normal.T)
    coupled = axes / np.sqrt(variances.clip(1)) @ axes.T @ normal @ cross
    variances, axes = np.linalg.eigh(noise - coupled.T @ coupled)
    return RewardErrors(
        response=sums.changes @ inverse,
        coupled=coupled @ inverse,
        own=(axes * np.sqrt(variances.clip(0))).T @ inverse,
        flat=flat,
    )


def _behaviour(built: BuiltModel) -> np.ndarray | None:
    return None if built.behaviour is None else np.asarray(built.behaviour)


def _inverse_and_null_space(sums: _Sums, *, fails: bool) -> tuple[np.ndarray, np.ndarray]:
    """G⁺ for all actions, and the directions that it leaves out.

    The reward of the state `failed` is given, and not estimated.
    """
    count, total, squares = sums.powers.sum(axis=0)
    spread = np.sqrt(max(squares / max(count, 1) - (total / max(count, 1)) ** 2, 0)) or 1.0
    inverses, null_spaces = [], []
    for gram, steps in zip(sums.gram, sums.powers[:, 0], strict=True):
        eigenvalues, axes = np.linalg.eigh(gram)
        is_seen = eigenvalues > MIN_EIGENVALUE
        # With no more steps than coefficients, no residual is left to show the noise.
        is_seen &= steps > is_seen.sum()
        inverses.append(axes[:, is_seen] / eigenvalues[is_seen] @ axes[:, is_seen].T)
        null_spaces.append(axes[:, ~is_seen].T * spread)
        null_spaces[-1][:, -1] *= not fails
    return scipy.linalg.block_diag(*inverses), scipy.linalg.block_diag(*null_spaces)


def _sums(
    log: Log, fitted: BuiltModel, moved: Sequence[BuiltModel], weights: StepWeights, block: int
) -> _Sums:
    actions, states = fitted.model.reward.shape
    size = actions * states + len(moved)
    gram, powers = np.zeros((actions, states, states)), np.zeros((actions, 3))
    changes, products = np.zeros((len(moved), actions * states)), np.zeros((size, size))
    entries = int(log.lengths.sum()) * states + len(log) * size
    chunks = max(min(-(-entries // _ENTRIES_AT_ONCE), len(log)), 1)
    for episodes in np.array_split(np.arange(len(log)), chunks):
        for _, histories in batches(log, episodes):
            steps = _RewardedSteps(histories, block)
            beliefs, likelihoods = steps.filtered(fitted)
            weight = np.zeros(len(beliefs))
            for action in np.unique(steps.actions):
                own = steps.actions == action
                weight[own] = weights(action, beliefs[own])
                gram[action] += beliefs[own].T * weight[own] @ beliefs[own]
                powers[action] += (steps.rewards[own, None] ** np.arange(3)).sum(axis=0)
            psi = steps.estimating_function(fitted.model, beliefs, weight)
            columns = [psi]
            for coordinate, built in enumerate(moved):
                beliefs, moved_likelihoods = steps.filtered(built)
                moved_psi = steps.estimating_function(built.model, beliefs, weight)
                changes[coordinate] += (moved_psi - psi).sum(axis=0)
                columns.append(moved_likelihoods - likelihoods)
            by_cluster = np.column_stack(columns)
            products += by_cluster.T @ by_cluster
    return _Sums(gram=gram, powers=powers, changes=changes, products=products)


class _RewardedSteps:
    """The steps of a batch that have a reward, each in its cluster."""

    def __init__(self, histories: Histories, block: int) -> None:
        self._histories = histories
        rewards = np.asarray(histories.rewards)
        self._at = episode, step = np.nonzero(np.asarray(histories.active) & ~np.isnan(rewards))
        self.actions, self.rewards = np.asarray(histories.actions)[self._at], rewards[self._at]
        batch, length = rewards.shape
        self._ends = np.append(np.arange(block, length, block), length)
        self._cluster_count = batch * len(self._ends)
        self._clusters = episode * len(self._ends) + step // block

    def filtered(
        self, built: BuiltModel
    ) -> tuple[Float[np.ndarray, "step state"], Float[np.ndarray, " cluster"]]:
        """Each step's belief, and each cluster's log-likelihood given the earlier ones."""
        model, histories = validate(built.model, self._histories, built.behaviour)
        beliefs, so_far = (np.asarray(x).swapaxes(0, 1) for x in _filter(model, histories))
        likelihoods = np.diff(so_far[:, self._ends], prepend=0).ravel()
        informed = given_action(beliefs[self._at], self.actions, _behaviour(built))
        return np.asarray(informed), likelihoods

    def estimating_function(
        self, model: POMDP, beliefs: np.ndarray, weight: np.ndarray
    ) -> Float[np.ndarray, "cluster entry"]:
        """Each cluster's part of ψ."""
        reward = np.asarray(model.reward)
        actions, states = reward.shape
        residuals = self.rewards - (beliefs * reward[self.actions]).sum(axis=1)
        cells = (self._clusters * actions + self.actions)[:, None] * states + np.arange(states)
        terms = beliefs * (weight * residuals)[:, None]
        sums = np.bincount(cells.ravel(), terms.ravel(), self._cluster_count * reward.size)
        return sums.reshape(-1, reward.size)


@jit_large
def _filter(
    model: POMDP, histories: Histories
) -> tuple[Float[Array, "time batch state"], Float[Array, "time batch"]]:
    """The belief, and the log-likelihood so far."""
    return forward_backward.forward(*encode(model, histories)).normalised()
