"""Both routes to the best nodes after a batch of points, against plain arithmetic."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import beliefjax as bj
from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.budget import WorkBudget
from beliefjax.solving.lower.alpha_vectors import AlphaVectorSet
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.lower.fast.successors import successor_values
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.momdp.sparse_model import SparseModel
from beliefjax.solving.numerics import kernels

STATES, POINTS = 128, 1100


def with_a_rare_signal(random):
    """Only state 0 gives the last signal, and only state 0 leads there."""
    moves, emits = random.random((2, STATES, STATES)) ** 20, random.random((2, STATES, 3))
    moves[:, 1:, 0], moves[:, 0, 0], emits[:, 1:, -1] = 0, 1, 0
    return [table / table.sum(axis=2, keepdims=True) for table in (moves, emits)]


@pytest.mark.parametrize(("compiled", "precision"), [(False, 1e-4), (True, 1e-4), (True, 0)])
def test_probabilities_nodes_and_keys_are_those_of_the_beliefs(compiled, precision, monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr(WorkBudget, "worth_compiling", lambda *_: compiled)
    monkeypatch.setattr(kernels, "best_successors", kernel := Mock(wraps=kernels.best_successors))
    moves, emits = with_a_rare_signal(random)
    pomdp = bj.POMDP.from_factors(moves, emits, np.zeros((2, STATES)), np.eye(STATES)[0], 0.9)
    model = BlockModel(SparseModel.of(pomdp), np.zeros(STATES, int), None)
    beliefs = random.dirichlet(np.ones(STATES - 1), POINTS)
    beliefs = np.column_stack([random.choice([0, 1e-200], POINTS), beliefs])
    points = BeliefPoints(np.zeros(POINTS, int), beliefs)
    edges = model.edges_of_actions(points.visible, np.ones((POINTS, 2), bool))
    posteriors = np.einsum("nas,aso->naos", np.einsum("nr,ars->nas", beliefs, moves), emits)
    posteriors = posteriors[
        edges.parent, model.branches.action[edges.branch], model.branches.outcome[edges.branch]
    ]
    probability = posteriors.sum(axis=1)
    possible = probability > 0
    posteriors = posteriors[possible] / probability[possible, None]
    values, zeros = random.normal(size=(500, STATES)) - 100, np.zeros(500, int)
    first = Controller(zeros[:400], zeros[:400], zeros[:400, None], values[:400], beliefs[:400])
    vectors = AlphaVectorSet(model, first, precision)

    def check():
        successors = successor_values(model, vectors, points, edges, with_keys=True)
        scores = posteriors @ values[: len(vectors.values)].T
        assert_allclose(successors.probability, probability, rtol=1e-12)
        assert_array_equal(successors.node != NO_NODE, possible)
        chosen = scores[np.arange(len(scores)), successors.node[possible]]
        assert_allclose(successors.value[possible], chosen, rtol=1e-13, atol=precision / 100)
        assert_allclose(chosen, scores.max(axis=1), rtol=1e-13, atol=precision)
        assert not successors.value[~possible].any()
        keys = model.keys(BeliefPoints(np.zeros(len(posteriors), int), posteriors))
        assert np.mean(successors.key[possible] == keys) > 0.99

    check()
    vectors.add(first.take(slice(100))._replace(values=values[400:]))
    check()
    assert (kernel.called, possible.all()) == (compiled, False)
