"""The NumPy engine in float32, against itself in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective.numpy_engine.engine import NumpyEngine
from beliefjax.learn.restarts.random_starts import random_starts
from beliefjax.learn.training_data import training_data


def engine_for(sequences, states, symbols):
    tables = {
        "start": np.ones(states),
        "transition": np.ones((1, states, states)),
        "emission": np.ones((1, states, symbols)),
    }
    family = TabularFamily.of(tables, discount=0.9, tied=True)
    return family, NumpyEngine(family, family.layout, training_data(sequences).log)


@pytest.mark.parametrize("shape", [(400, 20), (1, 8000)])
@pytest.mark.parametrize(("models", "power"), [(1, 1), (3, 30), (7, 8), (40, 3)])
def test_values_and_expected_counts_agree_however_sparse_the_tables(shape, models, power):
    rng = np.random.default_rng(0)
    family, engine = engine_for(rng.integers(4, size=shape), states=3, symbols=4)
    points = family.normalise(random_starts(family, models, rng) ** power)
    with np.errstate(all="ignore"):
        coarse, exact = engine(points, coarse=True), engine(points)
    assert_allclose(coarse.values, exact.values, atol=0.01, rtol=0)
    assert_allclose(points * coarse.gradients, points * exact.gradients, atol=0.1, rtol=1e-4)
    assert power > 1 or (coarse.values != exact.values).all()


def test_a_log_that_needs_a_probability_below_the_floor_is_evaluated_in_float64():
    family, engine = engine_for([[0] * 50 + [1] * 50], states=2, symbols=2)
    nearly_identity = np.eye(2)[None] + 1e-25
    tables = {"start": np.ones(2), "transition": nearly_identity, "emission": nearly_identity}
    point = family.normalise(family.join(tables))
    assert_allclose(engine(point[None], coarse=True).values, np.log(0.5 * 1e-25), rtol=1e-12)
