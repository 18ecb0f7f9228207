import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.learn.objective.measured_engine import engine
from beliefjax.learn.optimisers.ascent import Optimisers
from tests.learn.measured_logs import log_likelihood, log_of, table

pytestmark = pytest.mark.filterwarnings("ignore:The spread of")

CASES = {
    "plain": ({}, {}),
    "gaps": ({"gaps": 0.2}, {"covariance": "shared-diagonal", "start": "stationary"}),
    "full": ({"gaps": 0.3}, {"covariance": "full", "emission_covariates": "x"}),
    "shared": ({"gaps": 0.1}, {"covariance": "shared-full", "emission_covariates": "z, lag(w)"}),
    "by channel": ({"gaps": 0.1}, {"emission_covariates": {"u": "lag(u), w", "c": "step"}}),
    "logistic": ({}, {"transition_covariates": ["x", "lag(w)"], "structure": "birth-death"}),
    "failure": ({"gaps": 0.1}, {"structure": "left-to-right", "end": "failure", "start": "first"}),
    "hazard": ({}, {"end": "failure", "transition_covariates": "z", "covariance": "shared-full"}),
    "known": ({"known": 0.2}, {"prior": 1.5}),
    "actions": ({"actions": True, "gaps": 0.1}, {"behaviour": "fit", "covariance": "full"}),
    "tied": ({"actions": True}, {"emission_by_action": False, "transition_covariates": "x"}),
}


def problem(case, sizes=(31, 1, 7, 12, 2)):
    """The objective, and points near a start."""
    kind, options = CASES[case]
    fitted = bj.fit(log_of(table(sizes, **kind)), 3, restarts=1, steps=0, **options)
    maximum = fitted.maximum()
    noise = np.random.default_rng(0).normal(0, 0.1, (3, len(maximum.point)))
    return maximum.objective(), maximum.family.constrained(maximum.point + noise)


@pytest.mark.parametrize("length", [4, 1000], ids=["segments", "episodes"])
@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_is_that_of_the_model_and_the_gradient_its_slope(case, length, monkeypatch):
    monkeypatch.setattr(engine, "segment_length", lambda *_, **__: length)
    objective, points = problem(case)
    model, behaviour = objective.family.build(points[1])
    expected = log_likelihood(model, objective.data.log, behaviour)
    assert_allclose(objective.log_likelihood(points).values[1], expected, rtol=1e-11)

    steps = 1e-6 * np.eye(points.shape[1])
    slopes = (objective(points[1] + steps).values - objective(points[1] - steps).values) / 2e-6
    assert_allclose(objective(points).gradients[1], slopes, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"gaps", "logistic", "hazard", "tied"}))
def test_em_never_loses(case):
    objective, points = problem(case, sizes=(200, 150))
    run = Optimisers(objective, len(points), compiled=False).em()(points, None, 7)
    values = np.array([objective(step.points).values for step in run])
    assert (np.diff(values, axis=0) > -1e-2).all()
    assert (values[-1] > values[0] + 1).all()


@pytest.mark.parametrize("case", CASES)
def test_the_tangents_span_the_free_parameters(case):
    objective, points = problem(case)
    family, statistics = objective.family, objective.expectations(points[:1]).statistics
    tangents = family.tangents(points[0], statistics)
    assert np.linalg.matrix_rank(tangents) == len(tangents) == family.free_parameters
    assert not tangents[:, ~family.free].any()


@pytest.mark.parametrize("length", [5, 1000], ids=["segments", "episodes"])
@pytest.mark.parametrize("covariance", ["scale", "covariance"])
def test_a_state_that_underflows_is_not_lost(length, covariance, monkeypatch):
    """The second episode seems to move on for 3,000 nats, and then shows that it had not."""
    monkeypatch.setattr(engine, "segment_length", lambda *_, **__: length)
    sequences = [np.array([0.0, 1, 39, 41]), np.array([0.0, *[40] * 4, *[0] * 9, 1e4, 40])]
    spread = {covariance: np.ones((1, 1, 1, 1)[: 3 + (covariance == "covariance")])}
    emission = bj.Gaussian([[[0.0], [40.0]]], **spread)
    model = bj.POMDP.from_factors([[[0.9, 0.1], [0, 1]]], emission, [[0, 0]], [1, 0], 0.9)
    fitted = bj.fit(sequences, initial=model, fixed=covariance, steps=0)
    maximum = fitted.maximum()
    assert_allclose(
        fitted.log_likelihood, log_likelihood(fitted.model, maximum.data.log), rtol=1e-12
    )

    objective, steps = maximum.objective(), 1e-5 * np.eye(len(maximum.point))
    slopes = (
        objective(maximum.point + steps).values - objective(maximum.point - steps).values
    ) / 2e-5
    assert_allclose(objective(maximum.point[None]).gradients[0], slopes, rtol=1e-5, atol=1e-2)


@pytest.mark.parametrize("covariance", ["diagonal", "shared-full"])
def test_a_narrow_state_far_from_the_centre_costs_no_digits(covariance):
    rng = np.random.default_rng(0)
    values = np.repeat([0, 1e5, 0, 3e5], 25)[:, None] + rng.normal(size=(100, 2))
    fitted = bj.fit(values, 3, channels="gaussian", covariance=covariance, restarts=4)
    assert_allclose(fitted.parameters["0.mean"][0], [0, 1e5, 3e5], atol=0.6)
    expected = log_likelihood(fitted.model, fitted.maximum().data.log)
    assert_allclose(fitted.log_likelihood, expected, rtol=1e-9)


def test_groups_of_episodes_and_chunks_of_points_add_up(monkeypatch):
    objective, points = problem("actions")
    whole = objective(points)
    monkeypatch.setattr(engine, "_MAX_ENTRIES_OF_POINT", 100)
    monkeypatch.setattr(engine, "_ENTRIES_AT_ONCE", 1)
    parts = objective.with_family(objective.family)(points)
    assert_allclose(parts.values, whole.values, rtol=1e-12)
    assert_allclose(parts.gradients, whole.gradients, atol=1e-9)


@pytest.mark.parametrize("spread", ["scale", "covariance"])
def test_em_measures_the_spread_about_a_mean_that_is_fixed(spread):
    values = np.random.default_rng(0).normal([3, -2], 1, (500, 2))
    unit = np.ones((1, 1, 2)) if spread == "scale" else np.eye(2)[None, None]
    emission = bj.Gaussian(np.zeros((1, 1, 2)), **{spread: unit})
    model = bj.POMDP.from_factors([[[1.0]]], emission, [[0]], [1], 0.9)
    maximum = bj.fit(values, initial=model, fixed="0.mean", steps=0).maximum()
    family, points = maximum.family, maximum.point[None]
    moved = family.maximise(points, maximum.objective().expectations(points).statistics)
    (part,) = family.build(moved[0]).model.kernel.emission.parts
    variances = part.scale**2 if spread == "scale" else np.diag(part.covariance[0, 0])
    assert_allclose(
        np.ravel(variances), [(values[:, 0] ** 2).mean(), values[:, 1].var()], rtol=1e-6
    )


def test_the_m_step_keeps_a_covariance_in_float32_whose_floors_differ_widely():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4000, 1)) + rng.normal(size=(4000, 3))
    values[:, 1] = values[:, 1].round()
    maximum = bj.fit(values, 1, channels="gaussian", covariance="full").maximum()
    family, points = maximum.family, maximum.point[None]
    statistics = maximum.objective().expectations(points).statistics
    with jax.enable_x64(False):
        moved = jax.jit(family.maximise)(points, statistics)
    (part,) = family.build(np.asarray(moved[0], float)).model.kernel.emission.parts
    assert_allclose(part.covariance[0, 0], np.cov(values.T, ddof=0), rtol=1e-4)
