"""The equations against enumeration, and every fast path against its equation."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from beliefjax.belief import bayes, forward_backward
from beliefjax.belief.fast import batched, kgram_tables, parallel_scan, scaled
from beliefjax.belief.fast.batched import Exact
from beliefjax.belief.inputs import encode
from tests import oracle

LENGTH = 9


def problem(form):
    """Parameters, and a function from them to the arguments of a recursion."""
    case = oracle.random_case(1, form, first=True, zeros=0.5)
    return case.model, partial(encode, logs=oracle.random_logs(case, 1, steps=LENGTH))


@pytest.mark.parametrize("form", oracle.FORMS)
def test_the_equations_match_enumeration(form):
    case = oracle.random_case(2, form, first=True)
    logs = oracle.random_logs(case, 2)
    operator, start, steps = encode(case.model, logs)
    before = jax.jit(bayes.beliefs_before)(operator, start.normalised()[0], steps)
    filtered = jax.jit(forward_backward.filtered)(operator, start, steps)
    smoothed = jax.jit(forward_backward.smoothed)(operator, start, steps)
    _, log_likelihood = jax.jit(forward_backward.final)(operator, start, steps).alpha.normalised()
    chex.assert_shape([filtered, smoothed], (12, 5, 3))
    assert_allclose(before, filtered[:, :-1], atol=1e-13)
    for row in range(12):
        first, matrices = oracle.step_matrices(case, logs, row)
        paths = oracle.paths(first, matrices)
        assert_allclose(np.exp(log_likelihood[row]), paths.sum(), rtol=1e-12)
        for time in range(len(matrices) + 1):
            so_far = oracle.paths(first, matrices[:time])
            assert_allclose(filtered[row, time], oracle.marginal(so_far, -1), atol=1e-13)
            assert_allclose(smoothed[row, time], oracle.marginal(paths, time), atol=1e-13)


class TestConditioning(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_impossible_evidence_gives_zeros_and_a_finite_gradient(self):
        joint = jnp.array([[0.1, 0.3], [0, 0]])
        posterior, evidence = self.variant(bayes.condition)(joint)
        assert_allclose(posterior, [[0.25, 0.75], [0, 0]])
        assert_allclose(evidence, [0.4, 0])
        chex.assert_tree_all_finite(self.variant(jax.jacobian(bayes.condition))(joint))


def results_and_gradient(route, parameters, build):
    def score(parameters):
        final = route(*build(parameters))
        belief, log_likelihood = final.alpha.normalised()
        total = jnp.where(final.alpha.any(), log_likelihood, 0).sum() + jnp.sin(3 * belief).sum()
        return total, (belief, log_likelihood, final.possible.clip(max=LENGTH + 1))

    return jax.jit(jax.grad(score, has_aux=True))(parameters)


FORWARD_ROUTES = {
    "scaled": (batched.forward, 1),
    "2-grams": (batched.forward, 2),
    "4-grams": (batched.forward, 4),
    "parallel in time": (parallel_scan.parallel, 1),
    "checkpointed": (parallel_scan.checkpointed, 1),
}


@pytest.fixture(scope="module", params=oracle.FORMS)
def reference(request):
    parameters, build = problem(request.param)
    return parameters, build, results_and_gradient(forward_backward.final, parameters, build)


@pytest.mark.parametrize("name", FORWARD_ROUTES)
def test_each_fast_forward_pass_and_its_gradient(name, reference, monkeypatch):
    (route, k), (parameters, build, expected) = FORWARD_ROUTES[name], reference
    if k > 1 and not build(parameters)[0].is_dense_table:
        pytest.skip("only a dense table of symbols has k-grams")
    monkeypatch.setattr(kgram_tables, "best_k", lambda *_, **__: k)
    actual = results_and_gradient(partial(route, exact=Exact.IMPOSSIBLE_STEP), parameters, build)
    chex.assert_trees_all_close(actual, expected, rtol=1e-9, atol=1e-12)


def test_the_scaled_smoother(reference):
    @jax.jit
    def both(operator, start, steps):
        trace = scaled.traced_forward(operator, start, steps).kept
        fast, _ = bayes.condition(scaled.smoothed(operator, steps, trace))
        return fast, forward_backward.smoothed(operator, start, steps)

    parameters, build, _ = reference
    assert_allclose(*both(*build(parameters)), atol=1e-13)
