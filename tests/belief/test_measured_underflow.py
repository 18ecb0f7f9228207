"""Outliers and well-separated states in float32, against a recursion on logarithms in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import beliefjax as bj
from beliefjax.belief import bayes
from beliefjax.belief.fast.measured import shifted
from beliefjax.belief.inputs import encode
from beliefjax.compute.profile import CPU, TPU, assuming

pytestmark = pytest.mark.usefixtures("single")

STATES, CHANNELS, BATCH, STEPS = 6, 3, 8, 60
STICKY = 0.9 * np.eye(STATES) + 0.1 / STATES
LEFT_TO_RIGHT = 0.9 * np.eye(STATES) + 0.1 * np.eye(STATES, k=1)
LEFT_TO_RIGHT[-1, -1] = 1
CHAINS = {"mixing": STICKY, "left to right": LEFT_TO_RIGHT, "frozen": np.eye(STATES)}


def model_of(transition, mean, scale, start):
    emission = bj.Gaussian(mean[None], scale[None])
    return bj.POMDP.from_factors(transition[None], emission, np.zeros((1, len(start))), start, 0.9)


def histories(values):
    return bj.Histories.from_arrays(np.zeros(values.shape[:2], int), values)


def problem(transition, spacing, offset=0.0, steps=STEPS, batch=BATCH):
    """Tables whose neighbouring means are `spacing` scales apart, and data drawn from them."""
    rng = np.random.default_rng(0)
    mean = offset + spacing * (np.arange(STATES)[:, None] + rng.random((STATES, CHANNELS)) / 4)
    scale, start = rng.uniform(0.8, 1.2, mean.shape), 0.5 ** np.arange(1, STATES + 1)
    start /= start.sum()
    states = [rng.choice(STATES, batch, p=start)]
    for uniforms in rng.random((steps, batch, 1)):
        states.append((transition[states[-1]].cumsum(axis=1)[:, :-1] < uniforms).sum(axis=1))
    path = np.transpose(states[1:])
    values = rng.normal(mean[path], scale[path])
    return [np.float32(a) for a in (transition, mean, scale, start)], np.float32(values)


def reference(tables, values):
    """The log-likelihoods, the filtered and smoothed beliefs, and the gradient of their sum."""
    transition, mean, scale, start = (np.float64(table) for table in tables)
    z = (np.float64(values)[:, :, None] - mean) / scale
    densities = np.nansum(stats.norm.logpdf(z) - np.log(scale), axis=-1).swapaxes(0, 1)
    with np.errstate(divide="ignore"):
        moves, alpha = np.log(transition), [np.log(start) + np.zeros_like(densities[0])]
    beta = [np.zeros_like(alpha[0])]
    for early, late in zip(densities, densities[::-1], strict=True):
        alpha.append(special.logsumexp(alpha[-1][..., None] + moves, axis=1) + early)
        beta.append(special.logsumexp(moves + (late + beta[-1])[:, None], axis=2))
    alpha, beta = np.array(alpha), np.array(beta[::-1])
    smoothed = special.softmax(alpha + beta, axis=2).swapaxes(0, 1)
    pairs = alpha[:-1, ..., None] + moves + (densities + beta[1:])[:, :, None]
    weights = smoothed[:, 1:, :, None]
    gradient = (
        special.softmax(pairs, axis=(2, 3)).sum(axis=(0, 1)),
        np.nansum(weights * z, axis=(0, 1)),
        np.nansum(weights * (z**2 - 1), axis=(0, 1)),
        smoothed[:, 0].sum(axis=0),
    )
    filtered = special.softmax(alpha, axis=2).swapaxes(0, 1)
    return special.logsumexp(alpha[-1], axis=1), filtered, smoothed, gradient


@jax.jit
def value_and_gradient(tables, values):
    """The gradient is in the positive tables' logarithms, and in the means over the scales."""
    found, pullback = jax.vjp(lambda t: bj.log_likelihood(model_of(*t), histories(values)), tables)
    transition, _, scale, start = tables
    units = (transition, scale, scale, start)
    return found, [g * u for g, u in zip(*pullback(jnp.ones_like(found)), units, strict=True)]


def hard_cases():
    for transition in CHAINS.values():
        for spacing, offset in [(1, 0), (8, 0), (3, 9000), (2000, 0)]:
            tables, values = problem(transition, spacing, offset)
            yield tables, values
            if spacing < 10:
                # The first state's own data, but for a run that only the last state explains.
                values = values.copy()
                values[0] = tables[1][0]
                values[0, 3:9], values[1, 5, 0] = tables[1][-1], offset - 60
                values[2, ::3, 1], values[3, 10:20] = np.nan, np.nan
                yield tables, values


@pytest.mark.parametrize(
    "device", [CPU, pytest.param(TPU, marks=pytest.mark.slow)], ids=lambda d: d.name
)
def test_the_likelihood_and_its_gradient_lose_no_state(device):
    for tables, values in hard_cases():
        with assuming(device):
            found, gradient = value_and_gradient(tables, values)
        expected, _, _, expected_gradient = reference(tables, values)
        assert_allclose(found, expected, rtol=2e-6)
        for one, other in zip(gradient, expected_gradient, strict=True):
            assert_allclose(one, other, rtol=2e-4, atol=5e-3)


def test_on_an_accelerator_no_step_of_the_fast_path_branches():
    tables, values = problem(STICKY, spacing=1)
    operator, start, steps = encode(model_of(*tables), histories(values))
    arguments = (operator, start.mantissa, start.mantissa != 0, steps, jnp.ones(BATCH))

    def branches(device):
        with assuming(device):
            return str(jax.make_jaxpr(lambda *a: shifted.gradient(*a))(*arguments)).count("cond[")

    # The one that remains chooses between two whole passes.
    assert (branches(CPU), branches(TPU)) == (3, 1)


@pytest.mark.slow
def test_beliefs_lose_no_state():
    for tables, values in hard_cases():
        model, logs = model_of(*tables), histories(values)
        expected, filtered, smoothed, _ = reference(tables, values)
        assert_allclose(bj.filtered_beliefs(model, logs), filtered, rtol=2e-3, atol=1e-20)
        assert_allclose(bj.smoothed_beliefs(model, logs), smoothed, rtol=2e-3, atol=1e-20)
        found = bj.filter_histories(model, histories(values[:, :9]))
        for time in range(9, STEPS):
            found = bj.update_belief(model, found, 0, values[:, time])
        assert_allclose(found.log_likelihood, expected, rtol=2e-6)
        assert_allclose(found.belief, filtered[:, -1], rtol=2e-3, atol=1e-20)


@pytest.mark.parametrize("chain", CHAINS)
def test_well_separated_states_stay_on_the_fast_path(chain):
    tables, values = problem(CHAINS[chain], spacing=20)
    operator, start, steps = encode(model_of(*tables), histories(values))
    fast = jax.jit(shifted.forward)(operator, start.normalised()[0], start.mantissa != 0, steps)
    assert shifted.is_negligible(fast.loss.likelihood).all()


@pytest.mark.slow
def test_log_densities_may_differ_by_more_than_an_integer_exponent_holds():
    # The first two observations nearly cancel, and leave the choice of state to the third.
    evidence = np.float32([[[0, -1e11, -3e11], [-1e11, 0, -np.inf], [0, 0, 0]]] * 2)
    evidence[0, 2], evidence[1, 2] = [-1e9, 0, 5], [0, -1e9, 5]
    given = (np.float32([0.5, 0.25, 0.25]), np.eye(3, dtype=np.float32))

    def total(evidence):
        filtered = bj.filter_likelihoods(*given, evidence)
        return filtered.log_likelihood.sum(), filtered

    gradient, filtered = jax.grad(total, has_aux=True)(evidence)
    assert_allclose(filtered.log_likelihood, -1e11, rtol=1e-6)
    assert_array_equal(filtered.belief, [[0, 1, 0], [1, 0, 0]])
    assert_allclose(gradient, np.broadcast_to(filtered.belief[:, None], (2, 3, 3)), atol=1e-6)


@pytest.mark.slow
def test_an_outlier_costs_later_steps_no_digits():
    evidence = np.float32([[[-1e11, -1e11], [0, -1], [-3, 0]]])
    posterior = bj.smooth_likelihoods(np.float32([0.5, 0.5]), np.eye(2), evidence)
    assert_allclose(posterior.smoothed_beliefs()[0], [special.softmax([-3, -1])] * 3, rtol=1e-5)
    assert_array_equal(posterior.most_likely_states(), 1)


def test_the_plain_update_survives_a_sharp_density_and_an_outlier():
    mean, scale = np.float32([[0], [1], [2]]), np.full((3, 1), 1e-4, np.float32)
    model = model_of(np.eye(3, dtype=np.float32), mean, scale, np.float32([0.5, 0.5, 0]))
    operator = model.kernel.operator()
    step = operator.steps(np.zeros(3, int), jnp.float32([[0.3], [2], [-50]]))
    beliefs, _ = jax.jit(bayes.update)(operator, jnp.tile(model.start, (3, 1)), step)
    assert_array_equal(beliefs, [[1, 0, 0], [0, 1, 0], [1, 0, 0]])


@pytest.mark.slow
def test_a_long_history_keeps_its_digits():
    tables, values = problem(STICKY, spacing=1, steps=500, batch=1)
    repeats = 400
    found, gradient = value_and_gradient(tables, np.tile(values, (1, repeats, 1)))
    # The chain forgets its past within one period, so each further period adds the same.
    two, three = (reference(tables, np.tile(values, (1, n, 1))) for n in (2, 3))
    assert_allclose(found, two[0] + (repeats - 2) * (three[0] - two[0]), rtol=1e-6)
    assert_allclose(gradient[0], two[3][0] + (repeats - 2) * (three[3][0] - two[3][0]), rtol=1e-5)
