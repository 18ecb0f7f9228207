"""Both ways of matching the beliefs that follow a batch of points, against plain arithmetic."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import beliefjax as bj
from beliefjax.solving import device
from beliefjax.solving.controller import Controller, Envelope
from beliefjax.solving.flat import Flat
from beliefjax.solving.meter import Meter
from beliefjax.solving.pull import NONE
from beliefjax.solving.space import Points, Space
from beliefjax.solving.successors import matched_successors

STATES, POINTS = 128, 1100


def with_a_rare_signal(random):
    """Only state 0 gives the last signal, and only state 0 leads there."""
    moves, emits = random.random((2, STATES, STATES)) ** 20, random.random((2, STATES, 3))
    moves[:, 1:, 0], moves[:, 0, 0], emits[:, 1:, -1] = 0, 1, 0
    return [table / table.sum(axis=2, keepdims=True) for table in (moves, emits)]


@pytest.mark.parametrize(("compiled", "precision"), [(False, 1e-4), (True, 1e-4), (True, 0)])
def test_chances_nodes_and_keys_are_those_of_the_beliefs(compiled, precision, monkeypatch):
    random, meter = np.random.default_rng(0), Meter()
    meter.worth_compiling = lambda *_: compiled
    monkeypatch.setattr(device, "best_successors", kernel := Mock(wraps=device.best_successors))
    moves, emits = with_a_rare_signal(random)
    model = bj.POMDP.from_factors(moves, emits, np.zeros((2, STATES)), np.eye(STATES)[0], 0.9)
    space = Space(Flat.of(model, meter), np.zeros(STATES, int), None, meter)
    beliefs = random.dirichlet(np.ones(STATES - 1), POINTS)
    beliefs = np.column_stack([random.choice([0, 1e-200], POINTS), beliefs])
    points = Points(np.zeros(POINTS, int), beliefs)
    owner, branch = space.branches(points.place)
    after = np.einsum("nas,aso->naos", np.einsum("nr,ars->nas", beliefs, moves), emits)
    after = after[owner, space.action[branch], space.outcome[branch]]
    chance = after.sum(axis=1)
    possible = chance > 0
    after = after[possible] / chance[possible, None]
    values, zeros = random.normal(size=(500, STATES)) - 100, np.zeros(500, int)
    first = Controller(zeros[:400], zeros[:400], zeros[:400, None], values[:400], beliefs[:400])
    envelope = Envelope(space, first, precision)

    def check():
        found = matched_successors(space, envelope, points, owner, branch, keyed=True)
        worth = after @ values[: len(envelope.values)].T
        assert_allclose(found.chance, chance, rtol=1e-12)
        assert_array_equal(found.node != NONE, possible)
        chosen = worth[np.arange(len(worth)), found.node[possible]]
        assert_allclose(found.value[possible], chosen, rtol=1e-13)
        assert_allclose(chosen, worth.max(axis=1), rtol=1e-13, atol=precision)
        assert not found.value[~possible].any()
        keys = space.keys(Points(np.zeros(len(after), int), after))
        assert np.mean(found.key[possible] == keys) > 0.99

    check()
    envelope.add(zeros[400:], values[400:])
    check()
    assert (kernel.called, possible.all()) == (compiled, False)
