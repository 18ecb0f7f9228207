import numpy as np
import pytest
from numpy.testing import assert_allclose

from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.optimisers.ascent import Optimisers
from beliefjax.learn.training_data import training_data
from tests import oracle

SEQUENCES = [[0, 1, 1, 2], [2, 2, 0], [1], [0, 1, 1, 2]]


def expected_counts_by_enumeration(start, transition, emission):
    counts = [np.zeros_like(table) for table in (start, transition, emission)]
    for sequence in SEQUENCES:
        matrices = [transition * emission[:, observation] for observation in sequence[1:]]
        joint = oracle.paths(start * emission[:, sequence[0]], matrices)
        for path, posterior in np.ndenumerate(joint / joint.sum()):
            counts[0][path[0]] += posterior
            np.add.at(counts[1], (list(path[:-1]), list(path[1:])), posterior)
            np.add.at(counts[2], (list(path), sequence), posterior)
    return counts


@pytest.mark.parametrize("loop", ["host", pytest.param("compiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize("concentration", [1, 2.5])
def test_a_step_normalises_the_expected_counts_and_never_loses(loop, concentration):
    rng = np.random.default_rng(0)
    start, transition, emission = (oracle.distributions(rng, s) for s in ((2,), (2, 2), (2, 3)))
    tables = {"start": start, "transition": transition[None], "emission": emission[None]}
    family = TabularFamily.of(tables, discount=0.9, tied=True, prior=concentration)
    objective = Objective.of(family, training_data(SEQUENCES), family.layout)
    em = Optimisers(objective, 1, compiled=loop == "compiled").em()
    steps = [list(em(family.base[None], None, count))[-1] for count in range(6)]

    counts = expected_counts_by_enumeration(start, transition, emission)
    for table, count in zip(family.split(steps[1].points[0]).values(), counts, strict=True):
        count += concentration - 1
        assert_allclose(table.squeeze(), count / count.sum(axis=-1, keepdims=True), rtol=1e-10)
    assert (np.diff([step.values[0] for step in steps]) > 0).all()
