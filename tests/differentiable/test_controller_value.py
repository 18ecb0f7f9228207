from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given

import beliefjax as bj
from beliefjax.compute import profile
from beliefjax.differentiable.evaluation import node_values
from beliefjax.differentiable.evaluation.layout import laid_out
from beliefjax.errors import TooCostlyError
from beliefjax.model.matrices.sparse import Sparse
from beliefjax.policies.controllers import GraphPolicy
from beliefjax.policies.stochastic_controller import StochasticController
from tests import oracle

slow = pytest.mark.slow
DIRECT, KRYLOV = 4, 96
"""Numbers of nodes that take each route, with three states."""


def graph_of(actions, successors, starts, reward_count=1, horizon=None):
    successors = np.asarray(successors, np.int32)
    outcomes = np.where(successors < 0, -1, np.arange(successors.shape[1], dtype=np.int32))
    actions, starts = np.asarray(actions, np.int32), np.asarray(starts, np.int32)
    return GraphPolicy(actions, outcomes, successors, starts, reward_count, horizon)


def random_graph(seed, case, nodes, is_cycle=False):
    """The first outcome leads around all the nodes, so that every one is kept."""
    rng, (actions, _, _, observations, rewards) = np.random.default_rng(seed), case.kernel.shape
    successors = rng.integers(nodes, size=(nodes, observations * rewards))
    successors[:, : None if is_cycle else 1] = np.roll(np.arange(nodes), -1)[:, None]
    starts = rng.integers(nodes, size=observations + 1)
    return graph_of(rng.integers(actions, size=nodes), successors, starts, rewards)


def as_tables(graph, actions=2):
    one_hot = np.eye(len(graph))
    successors = one_hot[graph.successors][:, None].repeat(actions, axis=1)
    return np.eye(actions)[graph.node_actions], successors, one_hot[graph.start_nodes]


def dense_value(case, action, successor, start, horizon=None):
    """Of a stochastic controller. With a horizon, the kernel and reward may be lists by step."""

    def system(kernel, reward):
        kernel = kernel.reshape(*kernel.shape[:3], successor.shape[2], -1).sum(-1)
        moves = np.einsum("na,aijz,nazm->nimj", action, kernel, successor, optimize=True)
        return case.discount * moves.reshape(first.size, -1), (action @ reward).ravel()

    first = np.outer(start[-1], case.start)
    if case.first is not None:
        first = start[:-1].T @ case.first.T * case.start
    if horizon is None:
        moves, reward = system(case.kernel, case.reward)
        return first.ravel() @ np.linalg.solve(np.eye(first.size) - moves, reward)
    flow, total = first.ravel(), 0
    for step in range(horizon):
        tables = (case.kernel, case.reward)
        tables = (t[min(step, len(t) - 1)] if isinstance(t, list) else t for t in tables)
        moves, reward = system(*tables)
        flow, total = flow @ moves, total + flow @ reward
    return total


def assert_gradient_matches_differences(value, point, seed=0):
    direction = oracle.random_direction(seed, point)
    # Near a discount of 1 the value curves sharply, so the step is small and extrapolated.
    wide, narrow = (oracle.slope(value, point, direction, step) for step in (2e-7, 1e-7))
    found = oracle.along(jax.grad(value)(point), direction)
    assert found == pytest.approx((4 * narrow - wide) / 3, rel=1e-6)


def tiger(accuracy=0.85, discount=0.95):
    listen = jnp.array([[accuracy, 1 - accuracy], [1 - accuracy, accuracy]])
    even = jnp.full((2, 2), 0.5)
    transition, emission = jnp.stack([jnp.eye(2), even, even]), jnp.stack([listen, even, even])
    reward = np.array([[-1.0, -1], [-100, 10], [10, -100]])
    model = bj.POMDP.from_factors(transition, emission, reward, even[0], discount)
    return model.with_names(actions=["listen", "left", "right"], observations=["roar", "purr"])


@pytest.mark.parametrize(
    ("form", "nodes", "first"),
    [
        ("factored", KRYLOV, True),
        ("joint", DIRECT, False),
        pytest.param("sparse", KRYLOV, True, marks=slow),
    ],
)
@given(seed=oracle.seeds)
def test_values_match_a_dense_solve_and_gradients_match_differences(form, nodes, first, seed):
    case = oracle.random_case(seed, form, first=first)
    case = oracle.with_discount(case, [0.5, 0.999][seed % 2])
    graph = random_graph(seed, case, nodes, is_cycle=seed % 3 == 0)
    value = bj.controller_value(case.model, graph)
    assert value == pytest.approx(oracle.graph_value(case, graph), rel=1e-10, abs=1e-9)
    assert_gradient_matches_differences(lambda m: bj.controller_value(m, graph), case.model, seed)


@pytest.mark.parametrize(
    ("form", "nodes", "outcomes", "horizon"),
    [
        ("factored", DIRECT, 2, None),
        pytest.param("sparse", DIRECT, 2, None, marks=slow),
        pytest.param("joint", DIRECT, 4, 5, marks=slow),
    ],
)
def test_a_stochastic_controller(form, nodes, outcomes, horizon):
    rng, case = np.random.default_rng(0), oracle.random_case(1, form, first=True)
    shapes = [(nodes, 2), (nodes, 2, outcomes, nodes), (3, nodes)]
    tables = [oracle.distributions(rng, shape) for shape in shapes]
    controller = StochasticController.from_arrays(case.model, *tables, horizon=horizon)
    value = bj.controller_value(case.model, controller)
    assert value == pytest.approx(dense_value(case, *tables, horizon), rel=1e-12)
    both = (case.model, controller)
    assert_gradient_matches_differences(lambda both: bj.controller_value(*both), both)


@slow
def test_a_graph_need_not_look_at_rewards_that_are_seen():
    case = oracle.random_case(0, "joint")
    graph = random_graph(0, oracle.random_case(0, "factored"), DIRECT)
    expected = dense_value(case, *as_tables(graph))
    assert bj.controller_value(case.model, graph) == pytest.approx(expected, rel=1e-12)


def by_step_case():
    steps = [oracle.random_case(seed, "factored", zeros=0) for seed in range(3)]
    transitions = np.stack([case.model.kernel.transition.values for case in steps])
    emission, rewards = steps[0].model.kernel.emission.values, [case.reward for case in steps]
    model = bj.POMDP.from_factors(transitions, emission, np.stack(rewards), steps[0].start, 1.0)
    kernels = list(np.einsum("taij,ajo->taijo", transitions, emission)[..., None])
    return replace(steps[0], model=model, kernel=kernels, reward=rewards, discount=1.0)


def test_a_solved_graph_earns_its_bound_in_a_model_that_varies_by_step():
    case = by_step_case()
    solution = bj.solve(case.model, horizon=6, exact=True)
    assert len(laid_out(solution.graph, 6).numbers) == 6
    value = bj.controller_value(case.model, solution)
    assert value == pytest.approx(solution.lower, abs=1e-8)
    assert value == pytest.approx(dense_value(case, *as_tables(solution.graph), 6), rel=1e-12)
    assert_gradient_matches_differences(lambda m: bj.controller_value(m, solution), case.model)
    with pytest.raises(bj.InputError, match="covers 6 steps, and 7"):
        bj.controller_value(case.model, solution, horizon=7)
    with pytest.raises(bj.InputError, match="depends on the step, so give a horizon"):
        bj.controller_value(replace(case.model, discount=0.9), random_graph(0, CASE, DIRECT))


CASE = oracle.random_case(3, "factored", first=True)


@slow
def test_a_long_horizon_s_gradient_recomputes_its_steps(monkeypatch):
    monkeypatch.setattr(node_values, "_KEPT_VALUES", 0)
    case = by_step_case()
    graph = random_graph(0, CASE, DIRECT)

    def value(model):
        return bj.controller_value(model, graph, horizon=103)

    assert value(case.model) == pytest.approx(dense_value(case, *as_tables(graph), 103), rel=1e-12)
    assert_gradient_matches_differences(value, case.model)


@slow
def test_transformations():
    cases = [oracle.random_case(seed, "factored", first=True) for seed in range(3)]
    graphs = [random_graph(seed, CASE, KRYLOV) for seed in range(3)]
    models, stacked = (
        jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
        for trees in ([case.model for case in cases], graphs)
    )
    every_pair = jax.vmap(jax.vmap(bj.controller_value, (None, 0)), (0, None))
    expected = [[oracle.graph_value(case, graph) for graph in graphs] for case in cases]
    np.testing.assert_allclose(jax.jit(every_pair)(models, stacked), expected, rtol=1e-11)
    with pytest.raises(bj.InputError, match="stack of policies"):
        bj.controller_value(CASE.model, stacked)

    direction = oracle.random_direction(0, CASE.model)

    def along(t):
        model = jax.tree.map(lambda x, d: x + t * d, CASE.model, direction)
        return bj.controller_value(model, graphs[0])

    slope = jax.jit(jax.grad(along))
    assert jax.jvp(along, (0.0,), (1.0,))[1] == pytest.approx(float(slope(0.0)), rel=1e-10)
    second = oracle.slope(slope, 0.0, 1.0)
    assert jax.hessian(along)(0.0) == pytest.approx(second, rel=1e-6)


@slow
def test_float32_on_an_accelerator_s_route(single):
    case = oracle.random_case(3, "factored", first=True, dtype=np.float32)
    case, graph = oracle.with_discount(case, 0.999), random_graph(0, case, KRYLOV, is_cycle=True)
    with profile.assuming(profile.TPU):
        value, gradient = jax.value_and_grad(bj.controller_value)(case.model, graph)
    assert value.dtype == np.float32
    assert value == pytest.approx(oracle.graph_value(case, graph), rel=2e-3)
    # The gradient in the rewards is the discounted occupancy.
    assert gradient.reward.sum() == pytest.approx(1000, rel=2e-3)


@slow
def test_a_graph_that_is_mostly_padding():
    graph = random_graph(0, CASE, KRYLOV)
    outcomes, successors = (
        np.pad(table, ((0, 0), (3, 4)), constant_values=-1)
        for table in (graph.edge_outcomes, graph.successors)
    )
    padded = replace(graph, edge_outcomes=outcomes, successors=successors)
    assert laid_out(padded, None).graph.edges == 2 * KRYLOV
    found, expected = (
        jax.value_and_grad(bj.controller_value)(CASE.model, g) for g in (padded, graph)
    )
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-10), found, expected)


@slow
def test_a_sparse_model_stays_sparse(monkeypatch):
    monkeypatch.delattr(Sparse, "dense")
    states = 50_000
    place = np.arange(states)
    ahead = scipy.sparse.csr_array((np.ones(states), (place, np.minimum(place + 1, states - 1))))
    seen = scipy.sparse.csr_array((np.ones(states), (place, place % 1000)))
    model = bj.POMDP.from_factors([ahead], [seen], 1.0 * place[None], place == 0, 0.5, seen)
    graph = GraphPolicy(
        np.zeros(3, int), np.array([[1], [2], [3]]), np.array([[1], [2], [0]]),
        np.zeros(1001, int), reward_count=1, horizon=None,
    )  # fmt: skip
    assert bj.controller_value(model, graph, horizon=4) == 1 / 2 + 2 / 4 + 3 / 8
    with pytest.raises(bj.InputError, match='at step 3 in this model, the observation "4"'):
        bj.controller_value(model, graph, horizon=5)


def test_the_envelope_theorem_and_where_it_fails():
    def optimum(accuracy):
        return bj.solve(tiger(accuracy), exact=True, gap=1e-9).lower

    def slope(accuracy, controller):
        return jax.grad(lambda accuracy: bj.controller_value(tiger(accuracy), controller))(accuracy)

    solved = bj.solve(tiger(), exact=True, gap=1e-9)
    assert bj.controller_value(tiger(), solved) == pytest.approx(solved.lower, abs=1e-8)
    expected = oracle.slope(optimum, 0.85, 1.0, step=1e-4)
    assert slope(0.85, solved) == pytest.approx(expected, rel=1e-5)

    # A controller that is not optimal has a gradient of its own.
    hasty = graph_of([0, 2, 1, 0, 0], [[1, 2], [3, 3], [4, 4], [1, 2], [1, 2]], [0, 0, 0])
    assert slope(0.85, hasty) == pytest.approx(110 * 0.95 / (1 - 0.95**2))
    assert slope(0.85, hasty) > 2 * expected


def test_plan_names_the_way_to_a_gradient_at_a_long_horizon():
    with pytest.raises(TooCostlyError, match="use controller_value"):
        jax.grad(lambda accuracy: bj.plan(tiger(accuracy), [0.5, 0.5], 40).value)(0.85)


@slow
def test_at_a_zero_the_gradient_is_not_the_optimal_value_s():
    def model(risk):
        """A failure is seen, and the second action repairs it."""
        transition = jnp.array([[[1 - risk, risk], [0, 1]], [[1, 0], [1, 0]]])
        emission = np.stack([np.eye(2)] * 2)
        return bj.POMDP.from_factors(transition, emission, [[1, 0], [0, 0]], [1, 0], 0.9)

    def slope(risk, controller):
        return jax.grad(lambda risk: bj.controller_value(model(risk), controller))(risk)

    # The optimal value is 10 / (1 + 0.9 risk). With no risk, never repairing is optimal too.
    assert slope(1e-6, bj.solve(model(1e-6), exact=True)) == pytest.approx(-9, rel=1e-4)
    assert slope(0.0, graph_of([0], [[0, -1]], [0, 0, 0])) == pytest.approx(-90)


@slow
def test_at_a_tie_each_optimal_controller_gives_one_side_s_slope():
    def model(prize):
        return bj.POMDP.from_factors(
            np.ones((2, 1, 1)), np.ones((2, 1, 1)), jnp.array([[1], [prize]]), [1.0], 0.9
        )

    for side in (-1e-3, 1e-3):
        solved = bj.solve(model(1 + side), exact=True)
        assert bj.controller_value(model(1.0), solved) == pytest.approx(10)
        slope = jax.grad(lambda prize, solved=solved: bj.controller_value(model(prize), solved))(
            1.0
        )
        assert slope == pytest.approx((solved.lower - 10) / side, abs=1e-4)


def test_an_edge_may_be_missing_only_where_it_cannot_be_met():
    # Having heard the tiger once, it listens again, and has no edge for hearing the other side.
    trusting = graph_of([0, 0, 0, 2, 1], [[1, 2], [3, -1], [-1, 4], [0, 0], [0, 0]], [-1, -1, 0])
    exact = (-1 - 0.95 + 10 * 0.95**2) / (1 - 0.95**3)
    assert bj.controller_value(tiger(1.0), trusting) == pytest.approx(exact)

    def value(accuracy):
        return bj.controller_value(tiger(accuracy), trusting)

    message = 'step 1 in this model, the observation "purr" can follow .*"listen" of node 1,'
    for function in (value, jax.grad(value)):
        with pytest.raises(bj.InputError, match=message):
            function(1 - 1e-9)
    with pytest.raises(bj.InputError, match="start with no observation"):
        bj.controller_value(tiger(1.0), replace(trusting, start_nodes=np.array([0, 0, -1])))
    values, slopes = jax.vmap(jax.value_and_grad(value))(jnp.array([1, 0.99]))
    assert values[0] == pytest.approx(exact)
    assert np.isnan([values[1], slopes[1]]).all()


@slow
def test_what_cannot_be_refused_under_jit_is_nan():
    graph, value = random_graph(0, CASE, DIRECT), jax.jit(bj.controller_value)
    assert np.isfinite(value(CASE.model, graph))
    assert np.isnan(value(oracle.with_discount(CASE, 1.0).model, graph))
    assert np.isnan(value(replace(CASE.model, start=np.array([0.6, 0.5, -0.1])), graph))
    for name in ("node_actions", "edge_outcomes", "successors", "start_nodes"):
        assert np.isnan(value(CASE.model, replace(graph, **{name: getattr(graph, name) + 3})))


def test_a_table_has_the_value_and_gradient_of_its_closed_form():
    """Opening either door blindly is worth −45, and listening −1."""

    def value(listens):
        return bj.controller_value(
            tiger(), bj.tabular_policy(jnp.array([listens, 1 - listens, 0])), 2
        )

    assert value(0.5) == pytest.approx(-23 * 1.95)
    assert jax.jit(jax.grad(value))(0.5) == pytest.approx(44 * 1.95)


def test_refusals():
    model, graph = tiger(), graph_of([0, 2], [[0, 1], [0, 0]], [0, 0, 0])
    swapped = model.with_names(actions=["left", "listen", "right"])
    long = graph_of(np.zeros(2**15), np.roll(np.arange(2**15), 1)[:, None], [0, 0])
    wide = bj.POMDP.from_factors(
        [scipy.sparse.eye_array(2**11)], np.ones((1, 2**11, 1)), np.ones((1, 2**11)),
        np.full(2**11, 2.0**-11), 0.9,
    )  # fmt: skip
    with pytest.raises(TooCostlyError, match=r"32,?768 nodes"):
        bj.controller_value(wide, long)
    for arguments, message in [
        ((graph, model), "the model must be a POMDP"),
        ((model, bj.state_policy(np.eye(3)[:2])), "no finite-state controller"),
        ((swapped, graph.with_names_of(model)), "actions are in another order"),
        ((model, long), "for 1 observation, and the model has 2"),
        ((model, replace(graph, reward_count=2)), "which of 2 rewards is seen"),
        ((CASE.model, graph), r"node_actions\[1\] is 2; in this model it must be from 0 to 1"),
        ((tiger(discount=1), graph), "give a horizon"),
    ]:
        with pytest.raises(bj.InputError, match=message):
            bj.controller_value(*arguments)
