"""The initial bounds against their definitions, in each form."""

import numpy as np
import pytest

from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.sparse_model import SparseModel
from beliefjax.solving.upper import fast_informed_bound
from beliefjax.solving.upper.fast_informed_bound import InformedOperator
from tests import oracle
from tests.solving.upper.test_relaxations import by_definition


@pytest.fixture(params=["listed", "dense"])
def case(request, monkeypatch):
    case = oracle.random_case(1, "factored", (3, 5, 3))
    if request.param == "dense":
        monkeypatch.setattr(fast_informed_bound, "_MIN_DENSE_ENTRIES", 0)
    operator = InformedOperator.of(SparseModel.of(case.model))
    assert len(operator.dense.action) == (3 if request.param == "dense" else 0)
    return case


@pytest.mark.parametrize("horizon", [None, 3])
def test_they_lie_just_on_the_safe_side_of_their_definitions(case, horizon):
    model = BlockModel(SparseModel.of(case.model), np.zeros(5, int), horizon)
    bounds = InitialBounds(model, error=1e-7)
    worst = np.zeros(5)
    for _ in range(horizon or 400):
        worst = (case.reward + case.discount * case.kernel.sum((3, 4)) @ worst).min(axis=0)
    informed = by_definition(case, horizon or 400, informed=True)
    for excess in (bounds.informed[0].T - informed, worst - bounds.worst[0]):
        assert -1e-13 <= excess.min() <= excess.max() < 1e-6


def test_the_greedy_matrix_attains_the_informed_backup(case):
    operator = InformedOperator.of(SparseModel.of(case.model))
    values = np.random.default_rng(0).normal(size=15)
    backup = operator.reward.ravel() + operator.greedy_matrix(values) @ values
    np.testing.assert_allclose(backup, operator(values))
