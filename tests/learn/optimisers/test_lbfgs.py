import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from beliefjax.learn.optimisers.ascent import lbfgs_on_host
from beliefjax.learn.optimisers.lbfgs import (
    inverse_hessian_product,
    lbfgs,
    secant_scales,
    with_pair,
)
from beliefjax.learn.points import Evaluation
from tests import oracle

STARTS = np.array([[-1.2, 1.0], [2.0, 2.0], [0.0, 0.0]])


def negative_rosenbrock(points):
    return Evaluation(
        values=-np.array([scipy.optimize.rosen(point) for point in points]),
        gradients=-np.array([scipy.optimize.rosen_der(point) for point in points]),
    )


@given(oracle.seeds)
def test_the_compact_form_is_the_bfgs_matrix_of_the_newest_pairs(seed):
    rng = np.random.default_rng(seed)
    gradient, diagonal = rng.normal(size=5), rng.uniform(0.5, 2, 5)
    inverse_hessian, pairs = np.diag(diagonal), lbfgs().init(np.zeros(5)).pairs
    for index, s in enumerate(rng.normal(size=(6, 5))):
        y = s * rng.uniform(0.5, 2, 5)
        is_ignored, is_forgotten = index == 3, index < 2
        pairs = with_pair(pairs, s * (not is_ignored), y * (not is_ignored), history_size=4)
        if not (is_ignored or is_forgotten):
            projection = np.eye(5) - np.outer(s, y) / (s @ y)
            inverse_hessian = projection @ inverse_hessian @ projection.T + np.outer(s, s) / (s @ y)
    direction = inverse_hessian_product(gradient, lambda vector: diagonal * vector, pairs)
    assert_allclose(direction, inverse_hessian @ gradient, rtol=1e-9)


def test_the_best_run_reaches_the_optimum_and_no_run_ever_loses():
    steps = list(lbfgs_on_host(negative_rosenbrock, tolerance=1e-12, max_step=1)(STARTS, None, 500))
    best = steps[-1].values.argmax()
    assert steps[-1].converged[best]
    assert_allclose(steps[-1].points[best], 1, atol=1e-5)
    assert (np.diff([step.values for step in steps], axis=0) >= -1e-12).all()


def test_a_run_resumes_from_any_of_its_states_without_evaluating_again():
    evaluated = []

    def counted(points):
        evaluated.append(points)
        return negative_rosenbrock(points)

    optimiser = lbfgs_on_host(counted, tolerance=0, max_step=1)
    steps = list(optimiser(STARTS, None, 9))
    resumed = list(optimiser(STARTS, steps[5].state, 4))
    assert_array_equal([step.points for step in resumed], [step.points for step in steps[5:]])
    assert len(evaluated) == 10 + 4


def test_it_chains_with_optax_and_takes_any_pytree():
    def loss(p):
        return (1 - p["x"]) ** 2 + 100 * jnp.sum((p["y"] - p["x"] ** 2) ** 2)

    optimizer = optax.chain(lbfgs(history_size=8), optax.scale(1.0))

    def step(carry, _):
        parameters, state = carry
        value, gradient = jax.value_and_grad(loss)(parameters)
        updates, state = optimizer.update(gradient, state, parameters, value=value)
        return (optax.apply_updates(parameters, updates), state), None

    start = {"x": jnp.array(-1.2), "y": jnp.ones((2, 1))}
    (end, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=150)
    assert_allclose(np.append(end["y"], end["x"]), 1, atol=1e-6)


def test_the_pairs_of_a_separable_quadratic_reveal_its_scales():
    rng, curvatures = np.random.default_rng(0), np.array([1.0, 4, 2, 0.5])
    pairs, diagonal = lbfgs().init(np.zeros((1, 4))).pairs, rng.uniform(0.7, 1.4, (1, 4))
    assert_array_equal(secant_scales(pairs, diagonal), 1)
    for s in rng.normal(size=(48, 1, 4)) / np.sqrt(curvatures):
        pairs = with_pair(pairs, s, curvatures * s, 48)
    scaled = curvatures * diagonal * secant_scales(pairs, diagonal)
    assert_allclose(scaled, scaled.mean(), rtol=0.05)
