"""Regimes need float64, so they stay on a GPU and leave a TPU for the host."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.compute.profile import GPU, TPU, assuming
from tests.lowering import lowered


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dwols", "direct"])
def test_every_profile_gives_the_same_intervals(method):
    random = np.random.default_rng(0)
    x, a = random.uniform(-2, 2, 300), random.integers(2, size=300)
    data = pd.DataFrame({"x": x, "A": a, "Y": a * x + random.normal(size=300)})
    stages = [bj.Stage("A", contrast="x", propensity="x")]

    def intervals():
        return bj.learn_regime(data, stages, "Y", method=method, resamples=20).interval

    expected = intervals()
    with assuming(TPU), lowered() as programs:
        assert_allclose(intervals(), expected, rtol=1e-9)
    assert not programs
    if method == "dwols":
        with assuming(GPU), lowered() as programs:
            assert_allclose(intervals(), expected, rtol=1e-9)
        assert programs
