"""The compiled loop against the host's, and fits under each device's profile."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import beliefjax as bj
from beliefjax.compute.profile import GPU, TPU, assuming
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective import routing
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.optimisers.ascent import Optimisers
from beliefjax.learn.optimisers.convergence import change_in_value
from beliefjax.learn.optimisers.em import em
from beliefjax.learn.optimisers.lbfgs import lbfgs
from beliefjax.learn.restarts.random_starts import random_starts
from beliefjax.learn.training_data import training_data
from experiments.accounting import accounting
from tests.lowering import assert_32_bit, lowered

EMISSION = np.array([[[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], [[0.8, 0.1, 0.1], [0.2, 0.1, 0.7]]])
TRANSITION = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.1, 0.9]]])
TRUTH = bj.POMDP.from_factors(TRANSITION, EMISSION, np.eye(2), [0.6, 0.4], 0.9)


def simulated(episodes=200, steps=12):
    """From TRUTH, under uniform actions."""
    rng = np.random.default_rng(0)

    def draw(rows):
        return (rng.random((episodes, 1)) > rows.cumsum(axis=1)).sum(axis=1)

    actions, seen = rng.integers(2, size=(episodes, steps)), []
    states = draw(np.array([[0.6, 0.4]]))
    for action in actions.T:
        states = draw(TRANSITION[action, states])
        seen.append(draw(EMISSION[action, states]))
    return bj.Histories.from_arrays(actions, np.transpose(seen))


LOGS = simulated()


def problem(runs=6):
    tables = {"start": np.ones(2), "transition": TRANSITION, "emission": EMISSION}
    family = TabularFamily.of(tables, discount=0.9, prior=1.5)
    objective = Objective.of(family, training_data(LOGS), family.layout)
    return objective, random_starts(family, runs, np.random.default_rng(0))


def last(optimiser, points, state, steps):
    return list(optimiser(points, state, steps))[-1]


def halving(optimisers, points):
    """EM, then L-BFGS on ever fewer runs, which keep their state."""
    quasi_newton = optimisers.lbfgs(1e-7)
    progress = last(quasi_newton, last(optimisers.em(), points, None, 3).points, None, 5)
    for kept, steps in (([4, 0, 3, 5], 4), ([2, 1], 300)):
        progress = last(quasi_newton, progress.points[kept], progress.state.take(kept), steps)
    return progress


def test_one_program_serves_em_and_lbfgs_as_the_population_shrinks_and_agrees_with_the_host():
    objective, points = problem()
    with accounting() as on_host:
        expected = halving(Optimisers(objective, 6, compiled=False), points)
    optimisers = Optimisers(objective, 6, compiled=True)
    last(optimisers.em(), points, None, 0)
    with accounting() as account:
        actual = halving(optimisers, points)
    assert not on_host.launches
    assert (account.programs, account.launches["take_steps"]) == (0, 4)
    assert actual.converged.any()
    assert_array_equal(actual.converged, expected.converged)
    assert_allclose(actual.values, expected.values, atol=1e-6, rtol=0)
    assert_allclose(actual.values, objective(actual.points).values, rtol=1e-12)


def test_either_loop_goes_on_from_the_state_of_the_other():
    objective, points = problem()
    host, compiled = (Optimisers(objective, 6, compiled=c).lbfgs(0) for c in (False, True))
    progress = last(host, points, None, 3)
    for optimiser in (compiled, host):
        progress = last(optimiser, progress.points, progress.state, 3)
    assert_allclose(progress.points, last(host, points, None, 9).points, atol=1e-9)


def test_the_gradients_show_a_gain_that_float32_rounds_away():
    before, after = np.float32([-1e7, -1e7]), np.float32([-1e7, -1e7 + 64])
    gains = change_in_value(before, after, trapezoid=np.float32([1e-3, 1e-3]))
    assert_allclose(gains, [1e-3, 64])


def test_only_small_fits_stay_on_the_host_and_none_beside_an_accelerator():
    small, large = routing.Workload(3, 2_000, 100, 20), routing.Workload(32, 10**6, 10**4, 100)
    evaluations = routing.expected_evaluations(64, None)
    assert not routing.prefers_compiled_loop(small, 1e-4, evaluations)
    assert routing.prefers_compiled_loop(large, None, evaluations)
    with assuming(GPU):
        assert routing.prefers_compiled_loop(small, 1e-4, evaluations)


@pytest.mark.parametrize(
    "optimizer", [optax.chain(em(), optax.scale(1.2)), lbfgs()], ids=["over-relaxed EM", "L-BFGS"]
)
def test_our_transformations_serve_as_a_users_optimiser(optimizer):
    expected = bj.fit(LOGS, initial=TRUTH, prior=2)
    fitted = bj.fit(LOGS, initial=TRUTH, prior=2, optimizer=optimizer)
    assert fitted.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.01)


FITS = {
    "factored": {"states": 2, "restarts": 12},
    "confounded": {"states": 2, "restarts": 4, "behaviour": [[0.6, 0.4], [0.5, 0.5]], "prior": 2},
    "adam": {"initial": TRUTH, "optimizer": optax.adam(0.05), "steps": 150},
    "minibatches": {"initial": TRUTH, "batch_size": 50, "steps": 100},
}


@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("factored", TPU),
        pytest.param("factored", GPU, marks=pytest.mark.slow),
        pytest.param("confounded", TPU, marks=pytest.mark.slow),
        pytest.param("adam", GPU, marks=pytest.mark.slow),
        pytest.param("minibatches", TPU, marks=pytest.mark.slow),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_each_profile_gives_the_same_fit(name, device):
    expected = bj.fit(LOGS, **FITS[name])
    with assuming(device), lowered() as programs:
        fitted = bj.fit(LOGS, **FITS[name])
    # On minibatches, Adam follows EM and L-BFGS.
    loops = [program.name for program in programs].count("jit_take_steps")
    assert loops == 1 + (name == "minibatches")
    if not device.has_float64:
        assert_32_bit(programs)
    assert fitted.converged == expected.converged
    assert fitted.log_likelihood == pytest.approx(expected.log_likelihood, abs=2e-3)


@pytest.mark.slow
def test_a_users_parameters_are_fitted_in_float32_and_finished_in_float64():
    def build(p):
        emission = jax.nn.softmax(p["logits"])
        return bj.POMDP.from_factors(TRANSITION, emission, np.eye(2), [0.6, 0.4], 0.9)

    arguments = (build, {"logits": np.log(EMISSION)}, LOGS)
    expected = bj.fit_parameters(*arguments, restarts=2, prior=1.5)
    with assuming(TPU), lowered() as programs:
        fitted = bj.fit_parameters(*arguments, restarts=2, prior=1.5)
    assert "jit_take_steps" in [program.name for program in programs]
    assert_32_bit(programs)
    assert fitted.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)


@pytest.mark.slow
def test_float32_comes_within_a_hundredth_of_a_nat_on_a_million_steps():
    """There the log-likelihood itself is rounded to a sixteenth of a nat."""
    family, data = problem()[0].family, training_data(simulated(20_000, 50))
    objective = Objective.of(family, data, family.layout)
    with assuming(TPU):
        rough = last(Optimisers(objective, 1).lbfgs(1e-5), family.base[None], None, 200)
    assert rough.state.runs.trials.dtype == np.float32
    assert rough.converged[0]
    exact = last(Optimisers(objective, 1, compiled=False).lbfgs(1e-5), rough.points, None, 200)
    assert exact.values[0] - objective.value_at(rough.points[0]) < 0.01
