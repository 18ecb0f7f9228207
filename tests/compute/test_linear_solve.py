from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from beliefjax.compute import linear_solve

SIZE = 300


@jax.jit
def refined(matrix, constant, guess, tolerance=0.0):
    return linear_solve.refine(
        lambda x: matrix @ x, constant, guess, tolerance, lambda x: jnp.abs(x).max()
    )


def chain(kind, rng):
    mixing, identity = rng.dirichlet(np.full(SIZE, 0.02), SIZE), np.eye(SIZE)
    return {
        "mixing": mixing,
        "cycle": np.roll(identity, 1, axis=1),
        "short cycles": np.kron(np.eye(SIZE // 6), np.roll(np.eye(6), 1, axis=1)),
        "path": identity[np.minimum(np.arange(SIZE) + 1, SIZE - 1)],
        "sticky": 0.999 * identity + 0.001 * mixing,
    }[kind]


@pytest.mark.parametrize("kind", ["mixing", "cycle", "short cycles", "path", "sticky"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_work_is_bounded_as_the_discount_nears_1(kind, is_sparse):
    rng = np.random.default_rng(0)
    moves, constant = chain(kind, rng), np.eye(SIZE)[-2] if is_sparse else rng.normal(size=SIZE)
    for discount in (0, 0.9, 0.999, 0.99999):
        found = refined(discount * moves, constant, np.zeros(SIZE))
        exact = np.linalg.solve(np.eye(SIZE) - discount * moves, constant)
        assert found.is_solved
        np.testing.assert_allclose(found.solution, exact, rtol=0, atol=1e-8 * np.abs(exact).max())
        # Plain sweeps would take 3.6 million products at the last discount.
        assert found.iterations < (40 if kind == "mixing" else 10 * SIZE)


def test_a_guess_and_a_tolerance_save_work():
    rng = np.random.default_rng(0)
    matrix, constant = 0.99 * chain("mixing", rng), rng.normal(size=SIZE)
    cold = refined(matrix, constant, np.zeros(SIZE))
    assert refined(matrix, constant, cold.solution).iterations == 0
    rough = refined(matrix, constant, np.zeros(SIZE), 1e-3)
    assert rough.iterations < cold.iterations
    assert np.abs(constant + matrix @ rough.solution - rough.solution).max() <= 1e-3


def test_an_answer_that_is_not_reached_is_nan():
    solve = jax.jit(lambda matrix, b: linear_solve.solve_chain(lambda x: matrix @ x, b))
    assert np.isnan(solve(np.eye(SIZE), np.ones(SIZE))).all()
    assert np.isnan(solve(np.eye(SIZE) / 2, np.append(np.ones(SIZE - 1), np.nan))).all()
    long = np.append(np.nan, np.ones(2**15))
    assert np.isnan(jax.jit(partial(linear_solve.solve_chain, lambda x: x / 2))(long)).all()
    assert (solve(np.eye(SIZE) / 2, np.zeros(SIZE)) == 0).all()
    np.testing.assert_allclose(solve(np.eye(SIZE) / 2, np.full(SIZE, 1e200)), 2e200)
