"""Choosing rows and finding keys on a device, against NumPy."""

import jax
import numpy as np
from hypothesis import given, strategies

from beliefjax.solving.device.queues import top_rows
from beliefjax.solving.upper.device.matching import first_with_key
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
