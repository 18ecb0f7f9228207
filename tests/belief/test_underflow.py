"""Histories on which a floor, or plain scaling, gives a wrong answer."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import beliefjax as bj
from tests import oracle

LISTEN = np.array([[[0.85, 0.15], [0.15, 0.85]]])


def listener(dtype=np.float32, emission=LISTEN):
    arrays = (np.eye(2)[None], emission, np.zeros((1, 2)), np.array([0.5, 0.5]))
    return bj.POMDP.from_factors(*(x.astype(dtype) for x in arrays), 0.95)


def heard(left, right, copies=1):
    seen = np.tile(np.repeat([0, 1], [left, right]), (copies, 1))
    return bj.Histories.from_arrays(np.zeros_like(seen), seen)


def closed_form(left, right):
    each = np.log(0.5) + np.log(LISTEN[0]) @ [left, right]
    return np.logaddexp(*each), np.exp(each - np.logaddexp(*each))


@pytest.mark.parametrize(("left", "right", "worked"), [(40, 30, -64.11), (500, 600, -1046.76)])
@pytest.mark.parametrize("copies", [1, 700])
def test_long_runs_on_each_side_in_float32(left, right, worked, copies, single):
    logs, (likelihood, belief) = heard(left, right, copies), closed_form(left, right)
    assert likelihood == pytest.approx(worked, abs=0.005)
    filtered = bj.filter_histories(listener(), logs)
    assert_allclose(filtered.log_likelihood, likelihood, rtol=1e-6)
    assert_allclose(bj.log_likelihood(listener(), logs), likelihood, rtol=1e-6)
    assert_allclose(filtered.belief[-1], belief, atol=1e-6)


@pytest.mark.parametrize("convert", [lambda model: model, oracle.as_sparse])
def test_a_state_comes_back_from_far_below_the_least_float(convert, single):
    model, logs = convert(listener()), heard(500, 501)
    assert_allclose(bj.filter_histories(model, logs).belief, [[0.15, 0.85]], rtol=1e-4)
    assert_allclose(bj.filtered_beliefs(model, logs)[0, -2], [0.5, 0.5], rtol=1e-4)
    assert_allclose(bj.smoothed_beliefs(model, logs)[0], [[0.15, 0.85]] * 1002, rtol=1e-4)
    assert_array_equal(bj.most_likely_states(model, logs), np.ones((1, 1002)))


def test_online_steps_lose_no_state(single):
    model = listener()
    state = bj.filter_histories(model, heard(150, 0))
    assert state.belief[0, 1] == 0
    for _ in range(151):
        state = bj.update_belief(model, state, 0, 1)
    assert_allclose(state.belief, [[0.15, 0.85]], rtol=1e-4)


def test_the_gradient_follows_the_state_that_came_back(single):
    gradient = jax.grad(lambda m: bj.log_likelihood(m, heard(500, 501, 3)).sum())(listener())
    counts = 3 * np.outer([0.15, 0.85], [500, 501])
    assert_allclose(gradient.kernel.emission.values[0], counts / LISTEN[0], rtol=1e-3)
    assert_allclose(gradient.start, 3 * np.array([0.15, 0.85]) / 0.5, rtol=1e-3)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_an_unlikely_history_is_not_called_impossible(single):
    model = listener(emission=np.array([[[1, 0], [1e-30, 1]]]))
    filtered = bj.filter_histories(model, heard(40, 1))
    assert filtered.impossible_at[0] == -1
    assert_allclose(filtered.log_likelihood, np.log(0.5) + 40 * np.log(1e-30), rtol=1e-6)
    assert_allclose(bj.log_likelihood(model, heard(40, 1)), filtered.log_likelihood)


def test_a_million_steps_in_float32():
    rng = np.random.default_rng(0)
    logs = bj.Histories.from_arrays(*rng.integers(2, size=(2, 1, 10**6)))
    models = [oracle.random_case(0, "factored", zeros=0, dtype=d).model for d in ("f4", "f8")]
    narrow, wide = (bj.log_likelihood(model, logs) for model in models)
    assert narrow.dtype == np.float32
    assert_allclose(narrow, wide, rtol=1e-6)
