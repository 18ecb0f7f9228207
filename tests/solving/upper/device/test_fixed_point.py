"""Policy evaluation on the device, where its Krylov method breaks down."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

from beliefjax.solving.upper.device import fixed_point


def test_a_solution_of_nans_is_refused_however_large_the_graph(monkeypatch):
    monkeypatch.setattr(fixed_point, "bicgstab", lambda _, b, *__, **___: (b * jnp.nan, None))
    nodes, reward = np.arange(2**15, dtype="int32"), np.ones(2**15)
    chain = fixed_point._Chain(source=nodes, target=nodes[:, None], weight=0.9 * reward[:, None])
    assert_array_equal(jax.jit(fixed_point._evaluate)(chain, reward), reward)
