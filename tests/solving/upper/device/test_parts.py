"""Choosing rows, finding keys and multiplying matrices on a device, against NumPy and SciPy."""

import jax
import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.sparse import csr_array

from beliefjax.solving.upper.device.matching import first_with_key
from beliefjax.solving.upper.device.matrices import DenseMatrix, device_matrix
from beliefjax.solving.upper.device.queues import top_rows
from tests.oracle import seeds


@given(seeds, strategies.integers(1, 70))
def test_the_top_rows_are_those_of_a_sort_even_with_ties(seed, count):
    scores = np.random.default_rng(seed).choice([-1, 0, 1e-30, 1e-3, 0.5, 0.6, 7], 64)
    queue = top_rows(scores, np.int32(count))
    rows = np.asarray(queue.rows)[: int(queue.end)]
    assert (np.diff(rows) > 0).all()
    np.testing.assert_array_equal(np.sort(scores[rows]), np.sort(scores[scores > 0])[-count:])


def test_nearly_every_key_is_found_at_its_first_row_in_use():
    rng = np.random.default_rng(0)
    keys = rng.choice(rng.integers(0, 2**32, 600, np.uint32), 1024)
    in_use = np.arange(1024) >= 24
    found = np.asarray(jax.jit(first_with_key)(keys, in_use, keys[in_use]))
    first = ((keys[in_use, None] == keys) & in_use).argmax(axis=1)
    assert (found == first).mean() > 0.98


@pytest.mark.parametrize("density", [0.03, 0.5])
def test_a_matrix_multiplies_as_scipy_s_does(density):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(40, 50)) * (rng.random((40, 50)) < density)
    dense[3], dense[-1] = 1, 0
    matrix, columns = device_matrix(csr_array(dense)), rng.normal(size=(50, 3))
    assert isinstance(matrix, DenseMatrix) == (density == 0.5)
    both = jax.jit(lambda matrix, x: (matrix @ x, matrix @ x[:, 0]))(matrix, columns)
    np.testing.assert_allclose(both[0], dense @ columns, atol=1e-12)
    np.testing.assert_allclose(both[1], dense @ columns[:, 0], atol=1e-12)
