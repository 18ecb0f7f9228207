import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import beliefjax as bj
from tests import oracle


@pytest.mark.parametrize("form", oracle.FORMS)
@given(seed=oracle.seeds)
def test_every_step_matches_enumeration(form, seed):
    case = oracle.random_case(seed, form, first=True)
    logs = oracle.random_logs(case, seed)
    functions = (bj.filtered_beliefs, bj.smoothed_beliefs, bj.most_likely_states)
    filtered, smoothed, likeliest = (np.asarray(f(case.model, logs)) for f in functions)
    for row in range(12):
        start, matrices = oracle.step_matrices(case, logs, row)
        table, length = oracle.paths(start, matrices), len(matrices)
        for t in range(5):
            so_far = oracle.paths(start, matrices[:t])
            assert_allclose(filtered[row, t], oracle.marginal(so_far, -1), atol=1e-13)
            assert_allclose(smoothed[row, t], oracle.marginal(table, min(t, length)), atol=1e-13)
        assert (likeliest[row, length:] == likeliest[row, length]).all()
        if table.any():
            assert_allclose(table[tuple(likeliest[row, : length + 1])], table.max(), rtol=1e-12)
        else:
            assert (likeliest[row] == -1).all()


@pytest.mark.parametrize("path", [bj.filtered_beliefs, bj.smoothed_beliefs])
def test_gradients_match_finite_differences(path):
    case = oracle.random_case(4, "factored")
    logs = oracle.random_logs(case, 4)
    direction = oracle.random_direction(4, case.model)

    def score(model):
        return jnp.sin(3 * path(model, logs)).sum()

    gradient = jax.grad(score)(case.model)
    expected = oracle.slope(score, case.model, direction)
    assert_allclose(oracle.along(gradient, direction), expected, rtol=1e-6)
