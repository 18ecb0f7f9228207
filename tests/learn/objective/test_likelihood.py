"""Both engines, against enumeration and against each other."""

from unittest.mock import Mock

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.compute.profile import GPU, assuming
from beliefjax.learn.families.model_tables import tables_of
from beliefjax.learn.families.tabular import LogitFamily, TabularFamily
from beliefjax.learn.objective import jax_engine, routing
from beliefjax.learn.objective.likelihood import Likelihood
from beliefjax.learn.objective.numpy_engine import schedule
from beliefjax.learn.objective.numpy_engine.pair_encoding import encode
from beliefjax.learn.restarts.random_starts import random_starts
from beliefjax.learn.training_data import training_data
from tests import oracle


def family_of(case, behaviour=None):
    tables = tables_of(case.model, behaviour)
    return TabularFamily.of(tables, discount=0.9, reward_values=case.reward_values)


def problem(form="factored", shape=(12, 4), points=3):
    case = oracle.random_case(0, form, zeros=0, first=True)
    family, data = family_of(case), training_data(oracle.random_logs(case, 0, *shape))
    return family, data, random_starts(family, points, np.random.default_rng(0))


def assert_same_evaluation(actual, expected):
    chex.assert_trees_all_equal_shapes(actual, expected)
    assert_allclose(actual.values, expected.values, rtol=1e-9)
    assert_allclose(actual.gradients, expected.gradients, rtol=1e-9)


@pytest.mark.parametrize("form", ["factored", "joint"])
@given(oracle.seeds, strategies.booleans(), strategies.booleans())
def test_the_numpy_likelihood_is_the_sum_over_paths(form, seed, first, confounded):
    case = oracle.random_case(seed, form, zeros=0, first=first)
    logs = oracle.random_logs(case, seed, 30)
    behaviour = oracle.distributions(np.random.default_rng(seed), (3, 2))
    family = family_of(case, behaviour if confounded else None)
    if confounded:
        case.kernel = case.kernel * behaviour.T[..., None, None, None]
    paths = (oracle.paths(*oracle.step_matrices(case, logs, row)) for row in range(30))
    expected = sum(np.log(table.sum()) for table in paths)
    likelihood = Likelihood(family, training_data(logs), family.layout)
    assert_allclose(likelihood(family.base[None]).values, expected, rtol=1e-12)
    assert likelihood.uses_numpy_engine


@pytest.mark.parametrize("form", ["factored", "joint"])
@pytest.mark.parametrize("shape", [(600, 12), (2, 700)])
def test_pairs_and_groups_change_no_value_or_gradient(form, shape, monkeypatch):
    family, data, points = problem(form, shape)
    encoded = encode(data.log, 3, with_rewards=form == "joint")
    assert encoded.pairs
    batch = schedule.Shape(states=3, models=8, dtype=np.dtype(float))
    groups = len(schedule.episode_groups(encoded, batch))
    monkeypatch.setattr(schedule, "_BYTES_PER_OPERATION", 2**13)
    monkeypatch.setattr(schedule, "_STORED_MESSAGE_BYTES", 2**15)
    monkeypatch.setattr(schedule, "_BYTES_WORTH_THREADS", 0)
    assert len(schedule.episode_groups(encoded, batch)) > groups or len(data.log) == 2
    in_numpy, in_jax = Likelihood(family, data, family.layout), Likelihood(family, data, None)
    assert_same_evaluation(in_numpy(points), in_jax(points))
    assert in_numpy.uses_numpy_engine


def test_the_engines_agree_on_the_gradient_in_logits():
    family, data, points = problem()
    logits, points = LogitFamily(family), LogitFamily.from_probabilities(points)
    in_numpy, in_jax = Likelihood(logits, data, family.layout), Likelihood(logits, data, None)
    chex.assert_trees_all_close(in_numpy(points), in_jax(points), rtol=1e-9, atol=1e-12)


def test_an_accelerator_takes_eight_points_at_once_and_gives_the_same(monkeypatch):
    family, data, points = problem(points=11)
    expected = Likelihood(family, data, family.layout)(points)
    kernel, widths = jax_engine._values_and_gradients, set()

    def spy(points, *rest):
        widths.add(len(points))
        return kernel(points, *rest)

    monkeypatch.setattr(jax_engine, "_values_and_gradients", Mock(pinned=lambda: spy))
    with assuming(GPU):
        assert_same_evaluation(Likelihood(family, data, None)(points), expected)
    assert widths == {8}


def test_the_jax_engine_takes_over_once_compiling_would_have_paid(monkeypatch):
    family, data, points = problem()
    likelihood = Likelihood(family, data, family.layout)
    # Each point now costs a quarter of the time for compiling more in NumPy.
    jax_seconds = likelihood.seconds_per_point - routing._COMPILE_SECONDS / 4
    monkeypatch.setattr(routing, "jax_engine_seconds", lambda *_: jax_seconds)
    before = likelihood(points)
    assert likelihood.uses_numpy_engine
    after = likelihood(points)
    assert not likelihood.uses_numpy_engine
    assert_same_evaluation(after, before)


def test_a_fit_notices_that_a_state_underflowed_in_numpy():
    """A fixed state looks like the first for 500 steps, and then like the second for 600."""
    emission = np.array([[[0.85, 0.15], [0.15, 0.85]]])
    model = bj.POMDP.from_factors(np.eye(2)[None], emission, np.zeros((1, 2)), [0.5, 0.5], 0.9)
    sequences = [[0] * 500 + [1] * 600] * 2 + [[0] * (500 + i) + [1] * 650 for i in range(30)]
    fitted = bj.fit(sequences, initial=model, fixed=["emission", "start"])
    zeros, ones = np.array([(row.count(0), row.count(1)) for row in sequences]).T
    logs = np.outer(zeros, np.log(emission[0, :, 0])) + np.outer(ones, np.log(emission[0, :, 1]))
    assert fitted.log_likelihood == pytest.approx((np.logaddexp(*logs.T) - np.log(2)).sum())


@pytest.mark.slow
def test_batches_of_one_shape_are_scanned_and_add_up():
    family, data, points = problem(points=1)
    parts = np.split(np.arange(12), 3)
    batches = [jax_engine.Batch.of(data.log.take(rows, 4, 4), rows, None) for rows in parts]
    actual = jax.jit(jax_engine.TraceableLikelihood(family, batches).__call__)(points)
    assert_same_evaluation(actual, Likelihood(family, data, family.layout)(points))
