"""`pbvi` against enumeration, dense solves and closed forms. Shapes are shared, to compile less."""

import csv
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import beliefjax as bj
from beliefjax.compute.profile import TPU, assuming
from tests import lowering, oracle

slow = pytest.mark.slow
few = partial(bj.pbvi, nodes=16)


def near(expected, **tolerances):
    return pytest.approx(float(expected), **{k: float(v) for k, v in tolerances.items()})


def tiger(accuracy, discount=0.95, emission=None):
    reset = np.full((2, 2), 0.5)
    heard = jnp.array([[accuracy, 1 - accuracy], [1 - accuracy, accuracy]])
    return bj.POMDP.from_factors(
        np.array([np.eye(2), reset, reset]),
        jnp.stack([heard, reset, reset]) if emission is None else emission,
        [[-1, -1], [-100, 10], [10, -100]],
        [0.5, 0.5],
        discount,
    )


def tiger_optimum(accuracy, discount):
    """The best policy listens until one side has been heard k more times than the other."""

    def value(k):
        moves = accuracy * np.eye(2 * k + 1, k=1) + (1 - accuracy) * np.eye(2 * k + 1, k=-1)
        moves[[0, -1]] = np.eye(2 * k + 1)[k]
        reward = np.r_[-100, np.full(2 * k - 1, -1), 10]
        return np.linalg.solve(np.eye(2 * k + 1) - discount * moves, reward)[k]

    return max(map(value, range(1, 40)))


@jax.jit
@jax.vmap
def tiger_value_and_slope(accuracy, discount, seed):
    key = jax.random.key(seed)
    return jax.value_and_grad(lambda p: bj.pbvi(tiger(p, discount), key).value)(accuracy)


def test_the_gradient_on_tiger_is_that_of_the_optimum(single):
    grid = np.meshgrid([0.62, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99], [0.75, 0.9, 0.95, 0.99])
    accuracy, discount = map(np.ravel, grid)
    value, slope = tiger_value_and_slope(accuracy, discount, np.arange(len(accuracy)))
    optimum, step = np.vectorize(tiger_optimum), 1e-6
    difference = optimum(accuracy + step, discount) - optimum(accuracy - step, discount)
    np.testing.assert_allclose(value, optimum(accuracy, discount), rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(slope, difference / (2 * step), rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(
    ("form", "first"),
    [("factored", False), *(pytest.param(form, True, marks=slow) for form in ("sparse", "joint"))],
)
def test_the_value_is_the_controller_s_and_nearly_optimal(form, first):
    for seed in range(4):
        case = oracle.with_discount(oracle.random_case(seed, form, first=first), 0.5)
        result = few(case.model, seed)
        assert result.value == near(oracle.graph_value(case, result.graph), abs=1e-9)
        assert result.value == near(bj.solve(case.model, gap=1e-3).lower, abs=2e-3)
    assert result.value == near(bj.controller_value(case.model, result.graph), abs=1e-9)


def test_a_short_horizon_is_solved_exactly():
    for seed in range(4):
        case = oracle.random_case(seed, "joint", first=True)
        result = bj.pbvi(case.model, seed, 4)
        assert result.value == near(oracle.optimal_value(case, 4), abs=1e-9)
        assert result.value == near(oracle.graph_value(case, result.graph), abs=1e-9)
        assert oracle.earned(case, result.policy.act, 4) == near(result.value, abs=1e-9)


@slow
def test_a_horizon_in_the_hundreds_has_the_value_and_gradient_of_none():
    found = jax.value_and_grad(lambda p: few(tiger(p), 0, 400).value)(0.85)
    slope = oracle.slope(partial(tiger_optimum, discount=0.95), 0.85, 1.0)
    np.testing.assert_allclose(found, (tiger_optimum(0.85, 0.95), slope), rtol=1e-5)


@slow
def test_tables_may_depend_on_the_step():
    rng = np.random.default_rng(0)
    moves, seen = oracle.distributions(rng, (4, 2, 3, 3)), oracle.distributions(rng, (2, 3, 2))
    model = bj.POMDP.from_factors(moves, seen, rng.normal(size=(4, 2, 3)), [1, 0, 0], 1.0)
    assert few(model, 0, 4).value == near(bj.solve(model, horizon=4, gap=1e-9).lower)


def test_a_warm_start_is_short_never_loses_and_survives_an_invalid_model():
    case = oracle.random_case(1, "factored")
    cold = few(case.model, 0)
    moved = replace(case.model, _reward=case.model.reward + 0.02 * np.eye(2, 3))
    warm = bj.pbvi(moved, 1, start=cold)
    assert warm.iterations < cold.iterations
    held = oracle.graph_value(replace(case, reward=np.asarray(moved.reward)), cold.graph)
    assert warm.value >= held - 1e-12

    spoilt = bj.pbvi(replace(moved, _reward=moved.reward * np.nan), 0, start=warm)
    assert np.isnan(spoilt.value)
    assert bj.pbvi(moved, 0, start=spoilt).value == near(warm.value, abs=1e-2)


@slow
def test_a_long_cycle_is_found_with_a_blind_sensor():
    run = [[0.96, 0.04, 0], [0, 0.9, 0.1], [0, 0, 1]]
    moves = np.array([run, [[1, 0, 0], [0.9, 0.1, 0], [0, 0, 1]], [[1, 0, 0]] * 3])
    reward = np.array([[1, 0.5, -3], [-1, -1, -4], [-8, -8, -8]])
    model = bj.POMDP.from_factors(moves, np.ones((3, 3, 1)), reward, [1, 0, 0], 0.99)

    def replacing_after(runs):
        beliefs = [np.linalg.matrix_power(moves[0], k)[0] for k in range(runs)]
        earned = np.append(beliefs @ reward[0], -8) @ 0.99 ** np.arange(runs + 1)
        return earned / (1 - 0.99 ** (runs + 1))

    assert bj.pbvi(model, 0).value >= max(map(replacing_after, range(1, 40))) - 1e-6


def test_the_policies_are_simulated_saved_and_plotted(tmp_path):
    model = oracle.random_case(2, "factored").model.with_names(actions=["stay", "go"])
    result = few(model, 0)
    for name, policy in (("graph.npz", result.graph), ("vectors.alpha", result.policy)):
        bj.save_policy(tmp_path / name, policy, model)
        run = bj.simulate(model, 0, 1000, 100, policy=bj.load_policy(tmp_path / name, model))
        assert run.value == near(result.value, abs=4 * run.standard_error + 1e-3)
    assert result.plot("graph", model).axes
    assert result.to_frame(library="pyarrow")["value"].to_pylist() == [float(result.value)]


def gaussian_tiger(scale, channels=1):
    mean = np.zeros((3, 2, channels))
    mean[0] = np.array([[-1], [1]]) / np.sqrt(channels)
    return tiger(0.5, emission=bj.Gaussian(mean, scale * jnp.ones((3, 1, channels))))


def gaussian_tiger_optimum():
    """By value iteration on a grid of log-odds, which a reading y moves by 2y."""
    odds = np.linspace(-16, 16, 641)
    right, y = 1 / (1 + np.exp(-odds[:, None])), (odds - odds[:, None]) / 2
    moves = right * norm.pdf(y, 1) + (1 - right) * norm.pdf(y, -1)
    moves, opened = moves / moves.sum(axis=1, keepdims=True), 110 * np.abs(right[:, 0] - 0.5) - 45
    values = np.zeros(len(odds))
    for _ in range(300):
        values = np.maximum(0.95 * (moves @ values) - 1, opened + 0.95 * values[320])
    return values[320]


@slow
def test_measurements_get_cells_that_lose_little():
    """Several channels with the same separation have the same optimum."""

    def value(scale):
        result = bj.pbvi(gaussian_tiger(scale, channels=3), 0, nodes=32)
        return result.value, result.graph

    (found, graph), slope = jax.jit(jax.value_and_grad(value, has_aux=True))(1.0)
    assert found == near(gaussian_tiger_optimum(), rel=0.02)
    held = partial(oracle.slope, lambda s: bj.controller_value(gaussian_tiger(s, 3), graph))
    assert slope == near(held(1.0, 1.0), rel=1e-5)
    run = bj.simulate(gaussian_tiger(1.0, 3), 0, 4000, 150, policy=graph)
    assert run.value == near(found, abs=4 * run.standard_error)


@slow
def test_an_accelerator_s_route_is_32_bit_and_solves_each_model_of_a_stack():
    with assuming(TPU), jax.enable_x64(False), lowering.lowered() as programs:
        values = jax.jit(jax.vmap(lambda p: few(tiger(p), 0).value))(np.float32([0.8, 0.9]))
    lowering.assert_32_bit(programs)
    np.testing.assert_allclose(values, [tiger_optimum(p, 0.95) for p in (0.8, 0.9)], rtol=1e-4)


@slow
def test_growing_the_controller_reaches_sarsop_s_bound(public_models):
    with (public_models / "sarsop.tsv").open() as file:
        bounds = {row["file"]: row for row in csv.DictReader(file, delimiter="\t")}
    row = bounds["4x3.95.POMDP.gz"]
    value = bj.pbvi(bj.load_model(public_models / row["file"]), 0).value
    assert float(row["lower"]) - 2e-3 <= value <= float(row["upper"])


def test_a_stack_of_results_is_neither_saved_nor_run(tmp_path):
    model = oracle.random_case(0, "factored").model
    stack = jax.tree.map(lambda leaf: np.stack([leaf] * 2), few(model, 0))
    for policy in (stack.graph, stack.policy):
        with pytest.raises(bj.InputError, match="stack of policies"):
            bj.save_policy(tmp_path / "policy.npz", policy, model)
        with pytest.raises(bj.InputError, match="stack of policies"):
            bj.simulate(model, 0, 2, 2, policy)


def test_it_warns_where_rounding_may_lift_the_value_over_the_optimum(single):
    model = tiger(0.85, 0.999999)
    with pytest.warns(UserWarning, match="rounding in float32"):
        jax.eval_shape(lambda: few(model, 0).value)


def test_bad_input_is_refused():
    model = oracle.random_case(0, "factored").model
    result = few(model, 0)
    for call, words in (
        (lambda: bj.pbvi(tiger(0.85, 1.0), 0), "horizon"),
        (lambda: bj.pbvi(model, 0, nodes=0), "nodes"),
        (lambda: bj.pbvi(model, 0, iterations=-1), "iterations"),
        (lambda: bj.pbvi(model, 0, start=result.graph), "result of pbvi"),
        (lambda: bj.pbvi(model, 0, 5, start=result), "horizon is 5"),
        (lambda: bj.pbvi(tiger(0.85), 0, start=result), "number of states is 2"),
        (lambda: bj.pbvi(jax.tree.map(lambda x: x[None], model), 0), "stack of models"),
        (lambda: bj.pbvi("tiger", 0), "must be a POMDP"),
        (lambda: bj.pbvi(model, None), "one JAX key or one seed"),
        (lambda: bj.pbvi(model, jax.random.split(jax.random.key(0))), "one JAX key or one seed"),
        (lambda: bj.pbvi(model, 0, partition=result), "partition must be"),
    ):
        with pytest.raises(bj.InputError, match=words):
            call()
    with pytest.raises(bj.TooCostlyError, match="fewer nodes"):
        bj.pbvi(model, 0, nodes=10**5)
