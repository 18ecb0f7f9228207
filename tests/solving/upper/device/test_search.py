"""The belief graph on a device: against enumeration, and against the graph on the host."""

from contextlib import contextmanager
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import beliefjax as bj
from beliefjax.compute.profile import CPU, GPU, TPU, assuming
from beliefjax.solving.device.problem import DeviceProblem
from beliefjax.solving.device.rounding import total_allowance
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.blocks import find_blocks
from beliefjax.solving.momdp.sparse_model import SparseModel
from beliefjax.solving.upper.device import search
from beliefjax.solving.upper.gap_search import UpperBound
from experiments.accounting import accounting
from tests import oracle
from tests.lowering import assert_32_bit, lowered


@jax.jit
def _expectation(values, points):
    return (values[points.visible] * points.belief).sum(axis=1)


@contextmanager
def upper_bound(pomdp, horizon, profile):
    """Its lower bound is that of the worst policy, so that nothing else takes part."""
    sparse = SparseModel.of(pomdp)
    with assuming(profile), jax.enable_x64(profile.has_float64):
        model = BlockModel(sparse, find_blocks(sparse), horizon)
        bounds = InitialBounds(model, 1e-6)
        device = None if profile is CPU else DeviceProblem.of(model, bounds)
        worst = jax.device_put(bounds.worst)

        def best(points):
            value = _expectation(worst, points)
            return SimpleNamespace(value=np.asarray(value) if profile is CPU else value)

        lower = SimpleNamespace(best=best)
        yield SimpleNamespace(
            model=model,
            lower=lower,
            rounding=total_allowance(model, bounds),
            new=lambda: UpperBound(model, bounds, lower, device=device),
        )


def excess_over_optimal(case, model, saved):
    """Each saved upper bound, less the value that enumeration gives."""
    beliefs = model.layout.to_sparse(saved.points).toarray()
    left = model.horizon - saved.points.visible // model.blocks
    optimal = [
        oracle.q_values(case.kernel, case.reward, case.discount, belief, steps).max()
        for belief, steps in zip(beliefs, left, strict=True)
    ]
    return saved.upper - optimal


@pytest.mark.parametrize("profile", [TPU, pytest.param(GPU, marks=pytest.mark.slow)])
def test_every_node_is_bounded_after_every_round_and_the_bound_becomes_exact(profile):
    case = oracle.partly_seen_case(17, first=False, places=2, hidden=3)
    truth = oracle.optimal_value(case, 4)
    with lowered() as programs, upper_bound(case.model, 4, profile) as run:
        bound = run.new()
        assert bound.value > truth + 0.01
        for done in range(8):
            bound.improve(run.lower, gap=1e-3)
            assert bound.value >= truth
            if done in (0, 7):
                saved = bound.snapshot(100)
                assert excess_over_optimal(case, run.model, saved).min() >= 0
        assert bound.value - truth <= 2 * run.rounding < 1e-3

        resumed = run.new()
        resumed.restore(saved, run.lower, gap=1e-3)
        assert resumed.size == len(saved.upper) + 1  # The root spans blocks, and is not saved.
        resumed.improve(run.lower, gap=1e-3)
        assert truth <= resumed.value <= truth + 2 * run.rounding
    if profile is TPU:
        assert_32_bit(programs)


@pytest.mark.slow
def test_as_it_outgrows_its_tables_it_keeps_up_with_the_host_and_sends_no_more(monkeypatch):
    monkeypatch.setattr(search, "_FIRST_CAPACITY", 256)
    pomdp, falls = bj.load_model("random:16,2,3"), {}
    for profile in (CPU, GPU):
        with upper_bound(pomdp, None, profile) as run, accounting() as account:
            bound = run.new()
            start = bound.value
            account.end_round()
            for _ in range(14):
                bound.improve(run.lower, gap=0.1)
                account.end_round()
            falls[profile] = start - bound.value
    assert bound.size > 512
    assert falls[GPU] == pytest.approx(falls[CPU], rel=0.05)
    first, last = account.rounds[1], account.rounds[-1]
    assert last.resident > 4 * first.resident
    assert last.bytes <= 1.25 * first.bytes < 1000


@pytest.mark.slow
def test_policy_iteration_solves_a_graph_whose_discount_is_near_one():
    """Value iteration alone would need tens of thousands of sweeps."""
    tiger = bj.load_model("tiger")
    pomdp = oracle.with_discount(oracle.Case(tiger, *[None] * 5, 0.95), 0.9995).model
    solution = bj.solve(pomdp, gap=1e-3)
    with upper_bound(pomdp, None, GPU) as run:
        bound = run.new()
        for _ in range(6):
            bound.improve(run.lower, gap=bound.value - solution.lower)
    assert solution.lower <= bound.value <= solution.lower + 0.1
