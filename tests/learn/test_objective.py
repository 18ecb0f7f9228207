"""Both routes to the likelihood, against enumeration and against each other."""

import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.learn import lanes, objective, samples, starts
from beliefjax.learn.objective import Objective
from beliefjax.learn.tables import Tables, tables_of
from tests import oracle


def family_of(case, behaviour=None):
    return Tables.of(tables_of(case.model, behaviour), (), None, case.reward_values, tied=False)


@pytest.mark.parametrize("form", ["factored", "joint"])
@given(oracle.seeds, strategies.booleans(), strategies.booleans())
def test_the_host_s_likelihood_is_the_sum_over_paths(form, seed, first, confounded):
    case, rng = oracle.random_case(seed, form, zeros=0, first=first), np.random.default_rng(seed)
    logs, behaviour = oracle.random_logs(case, seed, 30), oracle.distributions(rng, (3, 2))
    family = family_of(case, behaviour if confounded else None)
    if confounded:
        case.kernel = case.kernel * behaviour.T[..., None, None, None]
    truth = sum(np.log(oracle.paths(*oracle.step_matrices(case, logs, i)).sum()) for i in range(30))
    found = Objective(family, samples.source_of(logs), None, family)(family.base[None])[0]
    assert_allclose(found, truth, rtol=1e-12)


@pytest.mark.parametrize("form", ["factored", "joint"])
@pytest.mark.parametrize("shape", [(600, 12), (2, 700)])
def test_words_and_groups_change_no_value_or_gradient(form, shape, monkeypatch):
    monkeypatch.setattr(lanes, "_ENTRIES_A_STEP", 2**10)
    monkeypatch.setattr(lanes, "_ENTRIES_KEPT", 2**12)
    case = oracle.random_case(0, form, zeros=0, first=True)
    log, family = samples.source_of(oracle.random_logs(case, 0, *shape)), family_of(case)
    points = starts.fresh_points(family, 3, np.random.default_rng(0))
    host, general = (Objective(family, log, None, layout) for layout in (family, None))
    assert host._spelled._program.rules
    for ours, theirs in zip(host(points), general(points), strict=True):
        assert_allclose(ours, theirs, rtol=1e-9)


def test_an_accelerator_s_batches_of_restarts_give_the_same(monkeypatch):
    case = oracle.random_case(0, "factored", zeros=0)
    log, family = samples.source_of(oracle.random_logs(case, 0)), family_of(case)
    points = starts.fresh_points(family, 11, np.random.default_rng(0))
    truth = Objective(family, log, None, family)(points)
    monkeypatch.setattr(objective.jax, "default_backend", lambda: "gpu")
    for ours, theirs in zip(Objective(family, log, None, None)(points), truth, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9)


def test_a_state_that_plain_floats_lose_is_noticed():
    """A fixed state looks like the first for 500 steps, and then like the second for 600."""
    emission = np.array([[[0.85, 0.15], [0.15, 0.85]]])
    model = bj.POMDP.from_factors(np.eye(2)[None], emission, np.zeros((1, 2)), [0.5, 0.5], 0.9)
    sequences = [[0] * 500 + [1] * 600] * 2 + [[0] * (500 + i) + [1] * 650 for i in range(30)]
    fitted = bj.fit(sequences, initial=model, fixed=["emission", "start"])
    zeros, ones = np.array([(row.count(0), row.count(1)) for row in sequences]).T
    logs = np.outer(zeros, np.log(emission[0, :, 0])) + np.outer(ones, np.log(emission[0, :, 1]))
    assert fitted.log_likelihood == pytest.approx((np.logaddexp(*logs.T) - np.log(2)).sum())
