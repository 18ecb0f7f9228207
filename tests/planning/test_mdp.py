import itertools
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given

import beliefjax as bj
from tests import oracle

METHODS = [bj.value_iteration, bj.policy_iteration]


def random_mdp(seed, batch=()):
    rng = np.random.default_rng(seed)
    return oracle.distributions(rng, (*batch, 3, 4, 4), 0.5), rng.normal(size=(*batch, 3, 4))


def values_of(moves, reward, discount, policy):
    chosen = (np.asarray(policy), np.arange(len(policy)))
    return np.linalg.solve(np.eye(len(policy)) - discount * moves[chosen], reward[chosen])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("discount", [0, 0.9, 0.999])
@given(oracle.seeds)
def test_it_finds_the_best_of_all_policies(method, discount, seed):
    model = (*random_mdp(seed), discount)
    every = [values_of(*model, policy) for policy in itertools.product(range(3), repeat=4)]
    result = method(*model)
    assert result.error < 1e-8
    np.testing.assert_allclose(result.values, np.max(every, axis=0), rtol=0, atol=2e-8)
    np.testing.assert_allclose(values_of(*model, result.actions), result.values, rtol=0, atol=2e-8)


def test_a_rough_result_states_its_error():
    model = (*random_mdp(0), 0.95)
    rough, fine = bj.value_iteration(*model, tolerance=0.1), bj.policy_iteration(*model)
    assert 1e-3 < np.abs(rough.values - fine.values).max() <= rough.error + 1e-12 <= 0.1


def test_a_policy_s_values_by_actions_probabilities_and_steps():
    moves, reward = random_mdp(1)
    actions = [2, 0, 1, 1]
    result = bj.policy_values(moves, reward, 0.9, actions)
    np.testing.assert_allclose(result, values_of(moves, reward, 0.9, actions))
    even, mean = np.full((4, 3), 1 / 3), (moves.mean(0, keepdims=True), reward.mean(0)[None])
    np.testing.assert_allclose(
        bj.policy_values(moves, reward, 0.9, even), values_of(*mean, 0.9, [0] * 4)
    )
    two_steps = mean[1][0] + mean[0][0] @ mean[1][0]
    np.testing.assert_allclose(bj.policy_values(moves, reward, 1, even, 2), two_steps)


def test_induction_agrees_with_the_tree_of_a_model_that_shows_its_state():
    moves, reward = random_mdp(2)
    result, kernel = bj.backward_induction(moves, reward, 1, 3), moves[..., None] * np.eye(4)
    for step, state in itertools.product(range(3), range(4)):
        truth = oracle.q_values(kernel, reward, 1, np.eye(4)[state], 3 - step)
        np.testing.assert_allclose(result.q_values[step, :, state], truth)
        assert result.actions[step, state] == truth.argmax()


ALL = [
    *(lambda *model, method=method: method(*model).values for method in METHODS),
    lambda *model: bj.backward_induction(*model, 5).values,
    lambda *model: bj.policy_values(*model, [0, 1, 2, 0]),
]


@pytest.mark.parametrize("values", ALL)
def test_models_and_discounts_broadcast(values):
    (moves, reward), discounts = random_mdp(3, (5,)), np.array([[0.5], [0.9]])
    result = values(moves, reward, discounts)
    for i, j in itertools.product(range(2), range(5)):
        np.testing.assert_allclose(result[i, j], values(moves[j], reward[j], discounts[i, 0]))


@pytest.mark.parametrize("values", ALL)
def test_gradients_agree_with_differences(values):
    model, total = (*random_mdp(4), np.array(0.8)), jax.jit(lambda model: values(*model).sum())
    direction = oracle.random_direction(0, model)
    result = oracle.along(jax.grad(total)(model), direction)
    assert result == pytest.approx(oracle.slope(total, model, direction, 1e-5), rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_float32_ends_at_its_rounding(method):
    moves, reward = random_mdp(5)
    result = method(moves.astype("f"), reward.astype("f"), 0.99)
    assert result.values.dtype == np.float32
    np.testing.assert_allclose(result.values, method(moves, reward, 0.99).values, rtol=1e-4)


def test_bad_models_are_refused():
    moves, reward = random_mdp(0)
    for arguments, message in [
        ((moves, reward, 1), "needs a horizon"),
        ((moves, reward.T, 0.9), "reward has shape"),
        ((2 * moves, reward, 0.9), "sums to 2"),
        ((moves, reward, [0.5, 1.5]), "discount"),
    ]:
        with pytest.raises(bj.InputError, match=message):
            bj.value_iteration(*arguments)
    with pytest.raises(bj.InputError, match="from 0 to 2"):
        bj.policy_values(moves, reward, 0.9, [0, 1, 2, 3])


@pytest.mark.parametrize("method", METHODS)
def test_a_costly_trap_does_not_blur_the_other_states(method):
    moves, reward = np.array([np.eye(2)] * 2, "f"), np.array([[0, -1e4], [0.5, -1e4]], "f")
    result = method(moves, reward, 0.99)
    assert (result.actions[0], float(result.values[0])) == (1, pytest.approx(50, rel=1e-4))


@pytest.mark.parametrize("method", [bj.value_iteration, partial(bj.backward_induction, horizon=2)])
def test_a_traced_nan_is_not_lost_in_a_large_maximum(method):
    moves, reward = np.full((20, 256, 256), 1 / 256, "f"), np.ones((20, 256), "f")
    reward[1, 2] = np.nan
    result = jax.jit(lambda *tables: method(*tables, 0.9))(moves, reward)
    assert np.isnan(result.values.reshape(-1, 256)[0]).all()
    assert np.isnan(result.values[..., 2]).all()
    assert np.isnan(result.error) or method is not bj.value_iteration
