"""Soft planning against enumeration, a fine grid, the observed case, and hard planning."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import beliefjax as bj
from beliefjax.differentiable.point_based.cells import default_partition
from beliefjax.differentiable.soft import anderson
from beliefjax.policies.replay import action_probabilities
from experiments.inverse_planning import GridPlanner, tiger
from experiments.soft_accuracy import enumerated
from tests import oracle

HORIZON = 4
TIGER = {"listening": -1.0, "tiger": -100.0}
LINE = np.linspace([0, 1], [1, 0], 41)


def exact(case, temperature, beliefs, horizon=HORIZON):
    kernel = case.kernel.reshape(*case.kernel.shape[:3], -1)
    return enumerated([kernel] * horizon, [case.reward] * horizon, 0.9, temperature, beliefs)


def some_beliefs(states):
    return oracle.distributions(np.random.default_rng(0), (41, states), 0.2)


@pytest.mark.parametrize(
    "form", ["factored", *(pytest.param(f, marks=pytest.mark.slow) for f in ("joint", "sparse"))]
)
def test_q_values_lie_just_under_those_of_the_whole_tree(form):
    for seed, temperature in enumerate([0.02, 0.3, 3.0]):
        case, beliefs = oracle.random_case(seed, form, first=True), some_beliefs(3)
        policy = bj.soft_policy(case.model, temperature, HORIZON)
        for step in range(HORIZON):
            error = exact(case, temperature, beliefs, HORIZON - step)
            error -= policy.q_values(beliefs, step)
            assert -1e-12 < error.min() <= error.max() < (0.02 if step < HORIZON - 1 else 1e-12)
            assert error.mean() < 2e-3
        roots = oracle.roots(case)
        q_values = exact(case, temperature, roots / roots.sum(1, keepdims=True))
        value = roots.sum(1) @ (temperature * logsumexp(q_values / temperature, axis=1))
        assert policy.value == pytest.approx(value, abs=5e-3)


def test_a_probabilitys_gradient_is_near_that_of_the_whole_tree():
    def probability(eaten):
        policy = bj.soft_policy(tiger(TIGER | {"tiger": eaten}), 2.0, HORIZON, beliefs=32)
        return policy.probabilities(LINE[34])[0]

    def truth(eaten):
        grid = GridPlanner(tiger(TIGER | {"tiger": eaten}), 2.0, 1, 2)
        kernels, rewards = [grid.kernel.transpose(0, 2, 3, 1)] * HORIZON, [grid.reward] * HORIZON
        return softmax(enumerated(kernels, rewards, 0.95, 2.0, LINE[34:35])[0] / 2)[0]

    slope = (truth(-39.999) - truth(-40.001)) / 0.002
    assert jax.jit(jax.grad(probability))(-40.0) == pytest.approx(slope, rel=0.01)


def test_the_likelihood_of_ragged_choices_is_that_of_the_exact_policy():
    case = oracle.random_case(1, "factored", zeros=0.55, first=True)
    logs, expected = oracle.random_logs(case, 0, batch=40), np.zeros(40)
    for row in range(40):
        joint, matrices = oracle.step_matrices(case, logs, row)
        for step, matrix in enumerate(matrices):
            if not joint.any():
                expected[row] = -np.inf
                break
            q_values = exact(case, 0.5, joint[None] / joint.sum(), HORIZON - step)[0]
            expected[row] += np.log(softmax(q_values / 0.5)[logs.actions[row, step]])
            joint = joint @ matrix
    assert 0 < np.isinf(expected).sum() < 30
    assert_allclose(
        bj.soft_policy(case.model, 0.5, HORIZON).log_likelihood(logs), expected, 0, 0.01
    )


@pytest.mark.parametrize("horizon", [pytest.param(300, marks=pytest.mark.slow), None])
def test_long_horizons_match_a_fine_grid_within_the_stated_error(horizon):
    model = tiger(TIGER)
    truth = GridPlanner(model, 2.0, 300, 2001).q_values(LINE, 0)
    policy = bj.soft_policy(model, 2.0, horizon)
    error = truth - policy.q_values(LINE)
    assert 0 < error.min() <= error.max() < policy.error_estimate() < 20 * error.max() < 1
    assert_allclose(policy.probabilities(LINE), softmax(truth / 2, axis=1), atol=3e-3)


@pytest.mark.slow
def test_more_beliefs_shrink_the_error_among_few_states_and_among_many():
    for states, factor in ((2, 8), (12, 1.3)):
        case, beliefs = oracle.random_case(0, "factored", (3, states, 3), 0.7), some_beliefs(states)
        truth = exact(case, 0.3, beliefs)
        few, many = (bj.soft_policy(case.model, 0.3, HORIZON, beliefs=n) for n in (32, 256))
        errors = [(truth - policy.q_values(beliefs)).max() for policy in (few, many)]
        assert errors[0] > factor * errors[1] > 0
        assert few.error_estimate(beliefs) > many.error_estimate(beliefs) > errors[1]
        assert_allclose(many.probabilities(beliefs), softmax(truth / 0.3, axis=1), atol=0.02)


def test_with_the_state_seen_it_is_soft_value_iteration_at_a_discount_near_1():
    rng, seen = np.random.default_rng(0), [np.eye(2)] * 3
    transition, reward = oracle.distributions(rng, (3, 2, 2)), rng.normal(size=(3, 2))
    q_values = np.zeros((3, 2))
    for _ in range(25_000):
        q_values = reward + 0.999 * transition @ (0.5 * np.logaddexp.reduce(q_values / 0.5))
    policy = bj.soft_policy(bj.POMDP.from_factors(transition, seen, reward, [1, 0], 0.999), 0.5)
    assert_allclose(policy.q_values(LINE), LINE @ q_values.T, rtol=1e-9)


def test_as_the_temperature_falls_it_plans_as_plan_and_solve_do():
    model = tiger(TIGER)
    assert bj.soft_policy(model, 1e-4).value == pytest.approx(bj.solve(model).lower, abs=5e-3)
    case, beliefs = oracle.random_case(3, "factored", first=True), some_beliefs(3)
    cold = bj.soft_policy(case.model, 1e-6, HORIZON).q_values(beliefs)
    hard = [oracle.q_values(case.kernel, case.reward, 0.9, b, HORIZON) for b in beliefs]
    assert_allclose(cold, hard, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("form", "horizon"), [("factored", None), ("joint", 30)])
def test_gradients_in_the_whole_model_and_the_temperature_match_differences(form, horizon):
    case = oracle.with_discount(oracle.random_case(2, form, (2, 4, 2), first=True), 0.999)
    logs = bj.simulate(case.model, 0, 12, 6).histories

    def log_likelihood(point):
        return bj.soft_policy(*point, horizon, beliefs=32).log_likelihood(logs).sum()

    point, both = (case.model, jnp.array(0.2)), jax.jit(jax.value_and_grad(log_likelihood))
    for seed in range(3):
        direction = oracle.random_direction(seed, point)
        slope = oracle.slope(lambda at: both(at)[0], point, direction)
        assert oracle.along(both(point)[1], direction) == pytest.approx(slope, rel=1e-6)


@pytest.mark.slow
def test_a_gradients_memory_holds_no_sweep_of_an_infinite_horizon():
    def value(reward, horizon):
        return bj.soft_policy(tiger(TIGER | {"tiger": reward}), 1.0, horizon).value

    def kept(horizon):
        pullback = jax.eval_shape(lambda: jax.vjp(lambda r: value(r, horizon), -100.0)[1])
        return sum(leaf.size for leaf in jax.tree.leaves(pullback))

    weights_of_a_sweep, vectors = (64 * 3) ** 2 * 2, 64 * 3 * 2
    assert kept(None) < 10 * weights_of_a_sweep
    assert kept(400) - kept(200) < 200 * 3 * vectors


@pytest.mark.slow
def test_it_maps_over_models_in_float32(single):
    def start(reward, temperature):
        policy = bj.soft_policy(tiger(TIGER | {"tiger": reward}), temperature)
        return policy.probabilities(jnp.array([0.9, 0.1])), policy.converged

    found, converged = jax.vmap(start)(jnp.array([-100.0, -20.0, -20.0]), jnp.array([2.0, 2, -1]))
    assert found.dtype == np.float32
    assert converged.tolist() == [True, True, False]
    assert np.isnan(found[2]).all()
    for row, reward in enumerate((-100, -20)):
        grid = GridPlanner(tiger(TIGER | {"tiger": reward}), 2.0, 300, 1001)
        assert_allclose(found[row], softmax(grid.q_values(LINE[36:37], 0)[0] / 2), atol=3e-3)


@pytest.mark.slow
def test_tables_by_step_are_used_at_their_own_steps():
    rng = np.random.default_rng(0)
    transition, reward = oracle.distributions(rng, (4, 2, 3, 3), 0.4), rng.normal(size=(4, 2, 3))
    emission = oracle.distributions(rng, (2, 3, 2), 0.3)
    model = bj.POMDP.from_factors(transition, emission, reward, [1, 0, 0], 1)
    kernels = [transition[t, ..., None] * emission[:, None] for t in range(4)]
    truth = enumerated(kernels, reward, 1, 0.4, some_beliefs(3))
    assert_allclose(bj.soft_policy(model, 0.4, 4).q_values(some_beliefs(3)), truth, atol=5e-3)
    with pytest.raises(bj.InputError, match="depends on the step"):
        bj.soft_policy(replace(model, discount=0.9), 0.4)


@pytest.mark.slow
def test_an_agent_filters_with_its_own_model_in_another_world():
    world, believed = tiger(TIGER), tiger(TIGER)
    poor = np.array([[[0.6, 0.4], [0.4, 0.6]], *[np.full((2, 2), 0.5)] * 2])
    world = bj.POMDP.from_factors(world.tables["transition"], poor, world.reward, world.start, 0.95)
    agent = bj.soft_policy(believed, 2.0)
    run = bj.simulate(world, 0, 50, 10, agent)
    expected = agent.probabilities(bj.filtered_beliefs(believed, run)[:, :-1])
    taken = np.take_along_axis(expected, run.histories.actions[..., None], 2)[..., 0]
    assert_allclose(run.propensities, taken)
    assert_allclose(action_probabilities(agent, world, run.histories), expected)
    assert_allclose(agent.log_likelihood(run), np.log(taken).sum(axis=1))


@pytest.mark.slow
def test_measurements_are_planned_for_by_their_cells_and_filtered_as_they_are():
    plain, mean = tiger(TIGER), np.array([[[-1.0], [1]], [[0], [0]], [[0], [0]]])
    sensor = bj.Gaussian(mean, np.ones_like(mean))
    model = bj.POMDP.from_factors(
        plain.tables["transition"], sensor, plain.reward, plain.start, 0.95
    )
    with pytest.raises(bj.InputError, match="give the cells"):
        bj.soft_policy(model, 1.0)
    solution = bj.solve(model, gap=3)
    agent = bj.soft_policy(model, 0.01, partition=solution.graph.partition)
    assert solution.lower - 0.2 < agent.value < solution.upper + 0.01 * np.log(3) / 0.05
    run = bj.simulate(model, 0, 20, 8, agent)
    assert_allclose(agent.log_likelihood(run), np.log(run.propensities).sum(axis=1), atol=1e-8)


@pytest.mark.slow
def test_a_logistic_transition_in_the_step_is_planned_for_as_its_tables():
    moves, slopes = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5]] * 2]), np.array([0, 0.7])
    by_step = moves * np.exp(np.arange(3)[:, None, None, None] * slopes)
    logistic = bj.Logistic(moves, np.broadcast_to(slopes[:, None], (2, 2, 2, 1)), ["step"])
    sensor = bj.Gaussian(np.array([[[0.0], [1.5]]] * 2), np.ones((2, 2, 1)))
    models = [
        bj.POMDP.from_factors(transition, sensor, [[1, -1], [0, 0]], [0.7, 0.3], 0.9)
        for transition in (logistic, by_step / by_step.sum(axis=-1, keepdims=True))
    ]
    cells = default_partition(models[1])
    found, expected = (bj.soft_policy(model, 0.5, 3, partition=cells).value for model in models)
    assert_allclose(found, expected)


def test_an_iteration_without_a_fixed_point_says_so():
    x, converged = anderson.fixed_point(lambda x: jnp.where(x > 0, -1.0, 1.0), jnp.ones(2))
    assert np.isfinite(x).all()
    assert not converged


def test_bad_requests_are_refused():
    model = tiger(TIGER)
    policy = bj.soft_policy(oracle.random_case(0, "factored", first=True).model, 1.0, HORIZON)
    long = bj.Histories.from_arrays(np.zeros((1, 5), int), np.zeros((1, 5), int))
    for call, message in [
        (lambda: bj.soft_policy(model, 0), "must be positive"),
        (lambda: bj.soft_policy(model, [1, 2]), "one number"),
        (lambda: bj.soft_policy(replace(model, discount=1.0), 1), "give a horizon"),
        (lambda: bj.soft_policy(model, 1, beliefs=1), "at least 2"),
        (lambda: bj.soft_policy(model, 1, beliefs=[[1, 0], [0, 0]]), "each sum to 1"),
        (lambda: bj.soft_policy(model, 1, beliefs=10**5), "give fewer beliefs"),
        (lambda: policy.q_values([1, 0, 0], HORIZON), "under the horizon"),
        (lambda: policy.probabilities([1, 0]), "beliefs has shape"),
        (lambda: policy.log_likelihood(long), "covers 4 steps"),
        (lambda: bj.simulate(model, 0, 1, 1, policy), "agent's model has 2 actions"),
    ]:
        with pytest.raises(bj.InputError, match=message):
            call()
