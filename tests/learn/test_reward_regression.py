"""The regression of rewards on beliefs, against `lstsq` on the beliefs of the exact filter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.compute.profile import CPU, GPU, assuming
from beliefjax.learn.reward_regression import first_regression, regress_rewards
from beliefjax.learn.training_data import training_data
from experiments.accounting import accounting

TRANSITION = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.4, 0.6], [0.1, 0.9]]])
EMISSION = np.array([[[0.85, 0.15], [0.15, 0.85]]] * 2)


def model_with(transition):
    return bj.POMDP.from_factors(transition, EMISSION, np.zeros((2, 2)), [0.7, 0.3], 0.9)


def ragged_logs(episodes=256, steps=16):
    rng = np.random.default_rng(0)
    actions, observations = rng.integers(2, size=(2, episodes, steps))
    rewards = np.where(rng.random(actions.shape) < 0.1, np.nan, rng.normal(observations + actions))
    lengths = rng.integers(steps // 2, steps + 1, episodes)
    return bj.Histories.from_arrays(actions, observations, rewards, lengths=lengths)


@pytest.mark.parametrize("device", [CPU, GPU], ids=lambda device: device.name)
@pytest.mark.parametrize("behaviour", [None, np.array([[0.8, 0.2], [0.3, 0.7]])])
def test_each_regression_is_least_squares_with_its_weights(device, behaviour):
    model, logs = model_with(TRANSITION), ragged_logs()
    with assuming(device):
        first = first_regression(model, behaviour, training_data(logs).pieces)
        second = regress_rewards(model, behaviour, training_data(logs).pieces)
    beliefs = np.asarray(bj.filtered_beliefs(model, logs, behaviour=behaviour))[:, :-1]
    for action in range(2):
        own = np.asarray(logs.active & (logs.actions == action) & ~np.isnan(logs.rewards))
        x, y = beliefs[own], np.asarray(logs.rewards)[own]
        if behaviour is not None:
            x = x * behaviour[:, action] / (x @ behaviour[:, action])[:, None]
        assert_allclose(first.estimate.reward[action], np.linalg.lstsq(x, y)[0])
        roots = first.weights(action, x) ** 0.5
        assert_allclose(second.reward[action], np.linalg.lstsq(roots[:, None] * x, roots * y)[0])


def test_a_state_whose_belief_underflows_keeps_its_rewards():
    """A fixed state looks like the first for 500 steps, and then like the second for 1,000."""
    observations = np.repeat([[0, 1]], [500, 1000], axis=1)
    rewards = np.repeat([[0.0, 5]], [1000, 500], axis=1)
    logs = bj.Histories.from_arrays(0 * observations, observations, rewards)
    model = model_with(np.stack([np.eye(2)] * 2))
    reward = regress_rewards(model, None, training_data(logs).pieces).reward
    assert_allclose(reward[0], [0, 5], atol=0.05)


def test_the_beliefs_stay_on_an_accelerator():
    model, pieces = model_with(TRANSITION), training_data(ragged_logs()).pieces
    with assuming(GPU), accounting() as account:
        regress_rewards(model, None, pieces)
    assert account.downloads.bytes < 1000
