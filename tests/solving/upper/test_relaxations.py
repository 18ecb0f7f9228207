"""QMDP and the fast informed bound, against their definitions."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given

import beliefjax as bj
from tests import oracle


def by_definition(case, steps, informed):
    kernel, q_values = case.kernel.reshape(*case.kernel.shape[:3], -1), 0 * case.reward
    for _ in range(steps):
        late = np.einsum("aijz,bj->aizb", kernel, q_values).max(3).sum(2)
        later = late if informed else kernel.sum(3) @ q_values.max(0)
        q_values = case.reward + case.discount * later
    return q_values


@pytest.mark.parametrize("form", oracle.FORMS)
@pytest.mark.parametrize("horizon", [None, 3])
@given(oracle.seeds)
def test_both_bounds_follow_their_definitions(form, horizon, seed):
    case = oracle.random_case(seed, form)
    beliefs = np.random.default_rng(seed).dirichlet(np.ones(3), 4)
    for bound, informed in ((bj.qmdp, False), (bj.fast_informed_bound, True)):
        truth = beliefs @ by_definition(case, horizon or 400, informed).T
        for policy in (
            bound(case.model, horizon),
            jax.jit(bound, static_argnums=1)(case.model, horizon),
        ):
            chex.assert_shape([policy.value(beliefs), policy.act(beliefs)], (4,))
            np.testing.assert_allclose(policy.value(beliefs), truth.max(1), atol=1e-9)
            np.testing.assert_array_equal(policy.act(beliefs), truth.argmax(1))


@pytest.mark.parametrize("bound", [bj.qmdp, bj.fast_informed_bound])
@pytest.mark.parametrize("horizon", [None, 3])
def test_they_are_differentiable(bound, horizon):
    model = oracle.random_case(0, "factored").model

    @jax.jit
    def value(model):
        return bound(model, horizon).value(model.start)

    direction = oracle.random_direction(0, model)
    derivative = oracle.along(jax.grad(value)(model), direction)
    assert derivative == pytest.approx(oracle.slope(value, model, direction), rel=1e-6)


def test_tiger_s_bounds_are_in_order():
    model = bj.load_model("tiger")
    qmdp, informed = (f(model).value(model.start) for f in (bj.qmdp, bj.fast_informed_bound))
    assert qmdp == pytest.approx(-1 + 0.95 * 10 / 0.05)
    assert bj.solve(model).upper < informed < qmdp


@pytest.mark.parametrize(
    "value",
    [
        lambda model, beliefs: bj.qmdp(model).value(beliefs),
        lambda model, beliefs: bj.fast_informed_bound(model, 1).value(beliefs),
        lambda model, beliefs: bj.plan(model, beliefs, 1).value,
        lambda model, beliefs: bj.pbvi(model, 0, 1, nodes=2).policy.value(beliefs),
    ],
)
def test_a_traced_nan_gives_no_finite_value(value):
    moves, beliefs = np.full((3, 2, 2), 0.5), np.full((3000, 2), 0.5)

    @jax.jit
    def values(reward):
        return value(bj.POMDP.from_factors(moves, moves, reward, beliefs[0], 0.9), beliefs)

    assert np.isnan(values(np.array([[1, 0], [np.nan, 1], [0, 0]]))).all()
