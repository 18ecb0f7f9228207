import gc

import numpy as np
import optax
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import beliefjax as bj
from beliefjax.learn.objective.likelihood import Likelihood
from beliefjax.learn.restarts.schedules import parts, tabular
from tests import oracle

TRANSITION = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.4, 0.6], [0.1, 0.9]]])
EMISSION = np.array([[[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], [[0.8, 0.1, 0.1], [0.2, 0.1, 0.7]]])
REWARD = np.array([[1.0, -2], [0, 3]])


@pytest.fixture(scope="module")
def truth():
    return bj.POMDP.from_factors(TRANSITION, EMISSION, REWARD, [0.7, 0.3], 0.9)


@pytest.fixture(scope="module")
def logs(truth):
    return bj.simulate(truth, 0, 1500, 20).histories


@pytest.fixture(scope="module")
def best(truth, logs):
    return bj.fit(logs, 2, reference=truth, restarts=16)


def test_it_recovers_a_model_whose_actions_differ(truth, logs, best):
    assert best.converged
    assert best.reached_best > 1
    assert best.log_likelihood == pytest.approx(
        float(bj.log_likelihood(best.model, logs).sum()), rel=1e-12
    )
    assert 0 < best.log_likelihood - bj.log_likelihood(truth, logs).sum() < 20
    assert_allclose(best.parameters["transition"], TRANSITION, atol=0.04)
    assert_allclose(best.parameters["emission"], EMISSION, atol=0.04)
    assert best.bic == pytest.approx(13 * np.log(30_000) - 2 * best.log_likelihood)


def test_rewards_are_regressed_on_the_belief_and_do_not_shrink(best):
    assert_allclose(best.model.reward, REWARD, atol=0.2)


@given(oracle.seeds)
def test_one_state_gives_the_frequencies_and_a_prior_adds_to_the_counts(seed):
    rng = np.random.default_rng(seed)
    rows = [rng.integers(3, size=length) for length in (40, 0, 1, 7)]
    counts = np.bincount(np.concatenate(rows))
    for prior in (1, 3.5):
        fitted, shares = bj.fit(rows, 1, prior=prior, restarts=2), counts + prior - 1
        assert_allclose(fitted.parameters["emission"][0, 0], shares / shares.sum(), atol=1e-5)
        assert fitted.log_likelihood == pytest.approx(counts @ np.log(shares / shares.sum()), 1e-6)


def test_a_joint_kernel_with_an_initial_observation_is_recovered():
    kernel = np.einsum("aij,ajo,ir->aijor", TRANSITION, EMISSION, [[0.9, 0.1], [0.2, 0.8]])
    truth = bj.POMDP.from_joint(kernel, [0, 2], [0.7, 0.3], 0.9, EMISSION[0])
    logs = bj.simulate(truth, 0, 3000, 12).histories
    fitted = bj.fit(logs, 2, kernel="joint", reference=truth, restarts=16)
    assert fitted.log_likelihood == pytest.approx(bj.log_likelihood(fitted.model, logs).sum())
    assert_array_equal(fitted.model.kernel.reward_values, [0, 2])
    assert_allclose(fitted.parameters["kernel"], kernel, atol=0.08)
    assert_allclose(fitted.parameters["initial_emission"], EMISSION[0], atol=0.08)


def test_zeros_and_fixed_tables_of_an_initial_model_stay(logs):
    transition = np.array([[[0.5, 0.5], [0, 1]]] * 2)
    initial = bj.POMDP.from_factors(transition, EMISSION, 0 * REWARD + 7, [0.5, 0.5], 0.8)
    for options in ({}, {"restarts": 12}, {"optimizer": optax.adam(0.1), "steps": 30}):
        fitted = bj.fit(logs, initial=initial, fixed=["emission", "reward"], **options)
        tables = oracle.tables(fitted.model)
        assert_array_equal(tables["T"][:, 1], [[0, 1]] * 2)
        assert_allclose(tables["O"], EMISSION, rtol=1e-15)
        assert (tables["reward"] == 7).all()
        assert (fitted.free_parameters, tables["discount"]) == (3, 0.8)
        assert fitted.log_likelihood > bj.log_likelihood(initial, logs).sum() + 10


def test_what_the_log_never_visits_is_named_and_has_no_nan(truth):
    logs = bj.simulate(truth, 0, 200, 10, bj.tabular_policy([1, 0])).histories
    fitted = bj.fit(logs, 2, reference=truth.with_names(actions=["stay", "go"]), restarts=8)
    unvisited = {
        f"{table}[go, {s}]" for table in ("transition", "emission", "reward") for s in "01"
    }
    assert set(fitted.uninformed) == unvisited
    assert "does not inform transition[go, 0]" in fitted.notes[-1]
    assert all(np.isfinite(table).all() for table in oracle.tables(fitted.model).values())
    assert np.isinf(bj.standard_errors(fitted).errors["transition"][1]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": optax.adam(0.1), "restarts": 12, "steps": 600},
        {"optimizer": optax.lbfgs(), "restarts": 1, "steps": 150},
        {"batch_size": 300, "restarts": 4, "steps": 300},
    ],
)
@pytest.mark.slow
def test_optax_and_minibatches_get_there_too(logs, best, options):
    fitted = bj.fit(logs, 2, **options)
    assert fitted.log_likelihood == pytest.approx(bj.log_likelihood(fitted.model, logs).sum())
    assert fitted.log_likelihood == pytest.approx(best.log_likelihood, abs=0.1)


def test_a_fit_that_stopped_short_says_so(logs):
    for options in ({"steps": 2}, {"optimizer": optax.sgd(1e-12)}):
        fitted = bj.fit(logs, 2, restarts=1, **options)
        assert not fitted.converged
        assert "not converged" in " ".join(fitted.notes)


def test_successive_halving_on_a_sample_ends_on_the_whole_log(logs, best, monkeypatch):
    monkeypatch.setattr(parts, "MIN_SAMPLE_EVENTS", 100)
    values = []
    fitted = bj.fit(logs, 2, restarts=8, progress=lambda _, value: values.append(value))
    assert values[0] > best.log_likelihood / 2, "the first rung was not on a small sample"
    assert fitted.log_likelihood == pytest.approx(best.log_likelihood, abs=1e-3)


def test_a_fit_keeps_no_engine_alive(logs):
    def engines():
        gc.collect()
        return sum(type(thing) is Likelihood for thing in gc.get_objects())

    before = engines()
    fitted = bj.fit(logs, 2, restarts=1, steps=3)
    bj.standard_errors(fitted)
    assert engines() == before


@pytest.mark.slow
def test_tiger_fitted_and_solved_earns_the_optimum(single):
    tiger = bj.load_model("tiger")
    fitted = bj.fit(bj.simulate(tiger, 0, 10_000, 30).histories, 2, restarts=4)
    run = bj.simulate(tiger, 2, 50_000, 150, bj.solve(fitted.model, gap=0.01, time=5).graph)
    assert fitted.model.dtype == np.float32
    assert run.value > 0.98 * 19.3714


def test_bic_and_held_out_steps_find_the_number_of_states(logs):
    candidates = bj.compare_states(logs, [1, 2, 3], restarts=4, steps=100)
    assert min(candidates, key=lambda candidate: candidate.bic).states == 2
    assert candidates[1].held_out > candidates[0].held_out + 0.02
    assert candidates[1].held_out == pytest.approx(
        candidates[1].fitted.log_likelihood / 30_000, abs=0.02
    )


def test_one_sequence_has_its_end_held_out():
    (candidate,) = bj.compare_states([0, 0, 0, 1] * 2 + [1, 1], [1])
    assert candidate.held_out == pytest.approx(np.log((3 + 0.5) / (9 + 1)), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "how many states"),
        ({"states": 0}, "states is 0"),
        ({"states": 10**5}, "the limit is"),
        ({"states": 2, "prior": 0.5}, "at least 1"),
        ({"states": 2, "prior": {"emision": 2}}, "the tables are"),
        ({"states": 2, "kernel": "both"}, "factored"),
        ({"states": 2, "fixed": ["start"]}, "needs an initial model"),
        ({"states": 2, "behaviour": np.eye(3)}, "behaviour has shape"),
        ({"states": 2, "restarts": 10**9}, "limit"),
        ({"states": 2, "optimizer": "adam"}, "optax"),
        ({"states": 2, "decision_weight": -1}, "not negative"),
        ({"states": 2, "decision_weight": 1, "behaviour": "fit"}, "cannot be combined"),
    ],
)
def test_bad_requests_are_refused(logs, options, message):
    with pytest.raises(bj.InputError, match=message):
        bj.fit(logs, **options)


def test_a_log_that_the_zeros_rule_out_is_refused_by_its_step():
    model = bj.POMDP.from_factors([[[0.5, 0.5], [0, 1]]], np.eye(2)[None], [[0, 0]], [0.5, 0.5], 1)
    with pytest.raises(bj.InputError, match="of episode 1 is impossible"):
        bj.fit([[0, 1], [0, 1, 0]], initial=model)


@pytest.mark.parametrize(
    ("name", "states", "value"),
    [
        ("geyser.csv", 2, -126.70776),
        ("reversal.csv", 2, -1127.30175),
        ("bus.csv", 2, -2872.32825),
        ("mvad.csv.gz", 5, -16250.03347),
        ("biofam.csv.gz", 5, -13876.41494),
    ],
)
def test_the_best_known_values_of_public_data(public_models, name, states, value):
    log = bj.read_log(public_models.parent / "sequences" / name)
    assert bj.fit(log, states).log_likelihood == pytest.approx(value, abs=1e-3)


def test_an_initial_model_keeps_the_rewards_of_actions_never_taken(truth):
    logs = bj.simulate(truth, 0, 200, 10, bj.tabular_policy([1, 0])).histories
    assert_array_equal(bj.fit(logs, initial=truth).model.reward[1], REWARD[1])


def test_twin_states_in_an_initial_model_come_apart(logs, best):
    even = bj.POMDP.from_factors(
        0 * TRANSITION + 0.5, 0 * EMISSION + 1 / 3, REWARD, [0.5, 0.5], 0.9
    )
    assert bj.fit(logs, initial=even).log_likelihood > bj.fit(logs, 1).log_likelihood + 100


def test_a_reference_must_have_as_many_states_and_excludes_an_initial_model(truth, logs):
    with pytest.raises(bj.InputError, match="the reference has 2 states; it needs 3"):
        bj.fit(logs, 3, reference=truth)
    with pytest.raises(bj.InputError, match="not both"):
        bj.fit(logs, initial=truth, reference=truth)


def test_a_decision_aware_fit_has_no_standard_errors(truth):
    logs = bj.simulate(truth, 0, 50, 4).histories
    fitted = bj.fit(logs, 2, decision_weight=1, restarts=1, steps=1)
    assert fitted.has_tables
    with pytest.raises(bj.InputError, match="does not maximise the likelihood"):
        bj.standard_errors(fitted)


def test_a_costly_fit_reaches_the_same_optimum_through_its_semifinal(logs, best, monkeypatch):
    monkeypatch.setattr(tabular, "_COSTLY_SECONDS_PER_POINT", 0)
    fitted = bj.fit(logs, 2, restarts=9)
    assert fitted.log_likelihood == pytest.approx(best.log_likelihood, abs=1e-3)
    assert fitted.converged
    assert fitted.reached_best > 1
