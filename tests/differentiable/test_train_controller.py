"""Trained controllers against known optima, and their values against a dense solve."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.differentiable.training.augmented_lagrangian import default_optimizer
from beliefjax.differentiable.training.problem import conditional_value_at_risk
from experiments.controller_training import constrained_mdp, dual_bound, tables
from tests import oracle

TIGER = bj.load_model("tiger")
LISTENS = np.array([1.0, 0, 0])
OPTIMUM = 19.371368


def dense_value(kernel, reward, starts, discount, controller, horizon=None):
    """`kernel` is [A,S,S',outcome], and `starts` is P(initial observation, state)."""
    psi, eta, first = (np.asarray(x, np.float64) for x in jax.tree.leaves(controller)[:3])
    size = len(psi) * kernel.shape[1]
    chain = discount * np.einsum("na,nazm,aijz->nimj", psi, eta, kernel).reshape(size, size)
    remainder = 0 if horizon is None else np.linalg.matrix_power(chain, horizon)
    visits = np.linalg.solve(np.eye(size) - chain, np.eye(size) - remainder)
    rows = first[-1:] if len(starts) == 1 else first[:-1]
    return (rows.T @ starts).ravel() @ visits @ (psi @ reward).ravel()


def earned(model, controller, cost=None):
    transition, emission, reward, start, discount = tables(model)
    kernel = np.einsum("aij,ajz->aijz", transition, emission)
    if cost is not None:
        reward = np.broadcast_to(cost.reshape(len(reward), -1), reward.shape)
    starts = start[None] if model.initial_emission is None else np.diag(start)
    return dense_value(kernel, reward, starts, discount, controller)


def bandit(rewards):
    """One state, and nothing to see."""
    ones = np.ones((len(rewards), 1, 1))
    return bj.POMDP.from_factors(ones, ones, jax.numpy.asarray(rewards)[:, None], [1.0], 0.9)


def on_tiger(key, budget, cost=LISTENS, **options):
    """These calls share one compiled program."""
    return bj.train_controller(TIGER, key, nodes=5, cost=cost, budget=budget, **options)


@pytest.mark.parametrize("seed", range(3))
def test_five_nodes_solve_tiger_and_a_loose_budget_changes_nothing(seed):
    result = on_tiger(seed, budget=100)
    assert result.value == pytest.approx(OPTIMUM, abs=1e-5)
    assert result.value == pytest.approx(earned(TIGER, result.controller))
    assert result.restart_values.max() == pytest.approx(result.value)


@pytest.mark.parametrize("budget", [0, 4, 13])
def test_a_listening_budget_is_spent_on_the_best_mixture(budget):
    # The optimal value is linear between the policies that wait for a lead of 0, 1 and 2 sounds.
    g, agree = 0.95, 0.85**2 + 0.15**2
    costs = [0, 1 / (1 - g**2), (1 + g) / (1 - agree * g**3 - (1 - agree) * g**2)]
    values = [-45 / (1 - g), (-1 - 6.5 * g) / (1 - g**2), OPTIMUM]
    result = on_tiger(0, budget)
    assert result.value == pytest.approx(np.interp(budget, costs, values), rel=2e-3)
    assert result.value == pytest.approx(earned(TIGER, result.controller))
    assert result.cost == pytest.approx(earned(TIGER, result.controller, LISTENS), abs=1e-10)
    assert result.cost <= budget


@pytest.mark.slow
def test_a_result_stands_for_its_controller():
    result = on_tiger(0, 100)
    assert bj.controller_value(TIGER, result) == pytest.approx(OPTIMUM, abs=1e-5)
    again = on_tiger(1, 100, start=result, optimizer=default_optimizer(400), steps=1)
    assert again.value == pytest.approx(OPTIMUM, abs=1e-3)


def test_the_budget_holds_however_short_the_training():
    result = on_tiger(0, 9, optimizer=default_optimizer(400), steps=13)
    assert earned(TIGER, result.controller, LISTENS) <= 9


def test_a_budget_that_cannot_be_kept_is_refused_with_the_least_cost():
    with pytest.raises(bj.InputError, match="budget of 19: the least expected cost found is 20\\."):
        on_tiger(0, 19, LISTENS + 1)
    assert on_tiger(0, 20, LISTENS + 1).value == pytest.approx(-900)


def test_the_worst_model_calls_for_a_coin_and_the_mean_does_not(single):
    rewards = np.array([[3, 0], [0, 1], [3, 0]], np.float32)
    worst = bj.train_controller(jax.vmap(bandit)(rewards), 0, nodes=1, tail=0, restarts=2)
    assert_allclose(worst.controller.action_probabilities, [[0.25, 0.75]], atol=1e-3)
    assert worst.value == worst.values.min() == pytest.approx(7.5, rel=1e-3)
    mean = bj.train_controller(list(map(bandit, rewards)), 0, nodes=1, restarts=2)
    assert_allclose(mean.values, [30, 0, 30], atol=1e-4)
    assert (mean.cost, mean.controller.action_probabilities.dtype) == (None, np.float32)
    assert mean.to_frame(library="pyarrow").column_names == ["model", "value"]
    assert "3 models, value=20" in mean._repr_html_()


@pytest.mark.parametrize("tail", [0.05, 0.3, 0.5, 1])
def test_cvar_is_rockafellar_and_uryasev_s_maximum(tail):
    values = np.random.default_rng(0).normal(size=7)
    expected = max(level - np.maximum(level - values, 0).mean() / tail for level in values)
    assert conditional_value_at_risk(values, tail) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "models must be a POMDP"),
        ([TIGER, 3], {}, r"models\[1\]: the model must be a POMDP"),
        ([TIGER, bj.load_model("random:2,2,2")], {}, "number of actions is 2, and the first"),
        ([TIGER, TIGER.with_names(actions=TIGER.actions[::-1])], {}, "another order"),
        (bj.load_model("tiger", discount=1), {}, "give a horizon"),
        (bj.load_model("continuous-tiger"), {}, "give partition"),
        (TIGER, {"nodes": 0}, "nodes is 0"),
        (TIGER, {"nodes": 5000}, "give fewer"),
        (TIGER, {"tail": 10}, "tail is 10"),
        (TIGER, {"budget": 1}, "needs a cost"),
        (TIGER, {"budget": np.nan, "cost": LISTENS}, "budget is nan"),
        (TIGER, {"cost": np.ones((2, 3))}, r"cost has shape \(2, 3\)"),
        (TIGER, {"optimizer": optax.adam}, "optimizer must be"),
        (TIGER, {"start": 1}, "start must be"),
    ],
)
def test_bad_arguments_are_refused(models, options, message):
    with pytest.raises(bj.InputError, match=message):
        bj.train_controller(models, 0, **{"nodes": 2} | options)


def test_it_says_that_it_cannot_be_traced():
    with pytest.raises(bj.InputError, match="cannot run under jit"):
        jax.jit(lambda model: bj.train_controller(model, 0, nodes=2).value)(TIGER)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_constrained_mdp_reaches_its_linear_program_s_optimum(seed, single):
    _, model, nodes, optimum, cost, budget = constrained_mdp(seed, 3, 2, 0.4)
    result = bj.train_controller(model, seed, nodes=nodes, cost=cost, budget=budget)
    assert earned(model, result.controller) == pytest.approx(optimum, rel=5e-3)
    assert earned(model, result.controller, cost) <= budget


@pytest.mark.slow
def test_a_constrained_pomdp_reaches_the_solver_s_dual_bound():
    bound = dual_bound(TIGER, np.tile(LISTENS[:, None], 2), 12)
    assert bound - 0.1 < on_tiger(1, 12).value <= bound


@pytest.mark.slow
def test_models_of_several_shapes_keep_their_order_over_a_horizon():
    sizes = [(2, 3, 2), (2, 2, 2), (2, 3, 2)]
    cases = [oracle.random_case(k, "joint", size, first=True) for k, size in enumerate(sizes)]
    models, cost = [case.model for case in cases], np.array([0.0, 1])
    options = {"nodes": 2, "cost": cost, "steps": 20, "restarts": 2}
    result = bj.train_controller(models, 0, 3, optimizer=optax.adam(0.3), **options)
    for case, value, spent in zip(cases, result.values, result.costs, strict=True):
        kernel, starts = case.kernel.reshape(*case.kernel.shape[:3], 4), case.first.T * case.start
        for table, found in ((case.reward, value), (cost[:, None] + 0 * case.reward, spent)):
            assert found == pytest.approx(
                dense_value(kernel, table, starts, 0.9, result.controller, 3)
            )
    run = bj.simulate(models[1], 0, 4000, 3, result.controller)
    assert abs(run.value - result.values[1]) < 4 * run.standard_error


@pytest.mark.slow
def test_a_line_search_goes_on_from_a_start_and_sees_measurements_through_cells():
    model = bj.load_model("continuous-tiger")
    solution = bj.solve(model, gap=1)
    partition = solution.graph.partition
    rough = bj.train_controller(model, 0, nodes=5, partition=partition, steps=30, restarts=1)
    result = bj.train_controller(
        model, 1, nodes=5, start=rough.controller, optimizer=optax.lbfgs(), steps=30, restarts=1
    )
    assert rough.value - 1e-6 <= result.value <= solution.upper
    run = bj.simulate(model, 0, 2000, 150, result.controller)
    assert abs(run.value - result.value) < 4 * run.standard_error


@pytest.mark.slow
def test_a_reward_by_step_draws_the_budget_to_its_best_step():
    ones, rewards = np.ones((2, 1, 1)), [[[0.0], [1]], [[0], [3]], [[0], [1]]]
    model = bj.POMDP.from_factors(ones, ones, rewards, [1.0], 1.0)
    result = bj.train_controller(model, 0, 3, nodes=3, cost=[0, 1], budget=1.5, restarts=8)
    assert (result.value, result.cost) == pytest.approx((3.5, 1.5), rel=1e-3)
