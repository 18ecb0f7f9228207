"""The bounds against enumeration, wherever the search happens to be stopped."""

import numpy as np
import pytest
from hypothesis import given, strategies

import beliefjax as bj
from beliefjax.solving import solver
from beliefjax.solving.blocks import find_blocks
from beliefjax.solving.flat import Flat
from beliefjax.solving.limits import Limits
from beliefjax.solving.meter import Meter
from tests import oracle
from tests.oracle import seeds

KINDS = [*oracle.FORMS, "partly seen"]
flags = strategies.booleans()


def case_of(seed, kind, first):
    if kind == "partly seen":
        return oracle.partly_seen_case(seed, first)
    return oracle.random_case(seed, kind, (3, 4, 2), first=first)


def interrupted(model, calls, **options):
    """As if Ctrl-C came at this one of the solver's checks."""
    left = iter(range(calls))

    class Impatient(Limits):
        def reserve(self, size):
            if next(left, None) is None:
                raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solver, "Limits", Impatient)
        return bj.solve(model, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("exact", [False, True])
@given(seeds, flags, strategies.integers(1, 4), strategies.sampled_from([0, 0.6, 1]))
def test_a_finite_horizon_is_solved(kind, exact, seed, first, horizon, discount):
    case = oracle.with_discount(case_of(seed, kind, first), discount)
    found = bj.solve(case.model, horizon=horizon, exact=exact, gap=1e-8)
    truth = oracle.optimal_value(case, horizon)
    assert found.stopped == "gap"
    assert truth - 1e-8 <= found.lower <= truth + 1e-12
    assert truth - 1e-12 <= found.upper <= truth + 1e-8
    assert oracle.graph_value(case, found.graph) >= found.lower - 1e-12


@pytest.mark.parametrize("kind", KINDS)
@given(seeds, flags, flags, strategies.floats(0, 8))
def test_finite_bounds_hold_at_every_moment(kind, seed, first, exact, patience):
    case = oracle.with_discount(case_of(seed, kind, first), 1)
    found = interrupted(case.model, int(np.exp(patience)), horizon=4, gap=0, exact=exact)
    assert found.lower - 1e-12 <= oracle.optimal_value(case, 4) <= found.upper + 1e-12
    assert oracle.graph_value(case, found.graph) >= found.lower - 1e-12


@pytest.mark.parametrize("kind", KINDS)
@given(seeds, flags, flags, strategies.floats(0, 8.5))
def test_discounted_bounds_hold_at_every_moment(kind, seed, first, exact, patience):
    case = oracle.with_discount(case_of(seed, kind, first), 0.7)
    found = interrupted(case.model, int(np.exp(patience)), gap=0, exact=exact)
    assert found.stopped in ("interrupt", "gap", "precision")
    assert found.lower <= oracle.graph_value(case, found.graph) + 1e-11
    # What another run's controller earns is known independently, and is nearly the optimum.
    rival = bj.solve(case.model, gap=1e-2, seed=1)
    assert oracle.graph_value(case, rival.graph) <= found.upper + 1e-11
    assert found.lower <= rival.upper + 1e-11


@pytest.mark.parametrize("kind", oracle.FORMS)
@given(seeds, flags)
def test_discounted_bounds_hold_the_sum_of_enough_steps(kind, seed, first):
    case = oracle.with_discount(oracle.random_case(seed, kind, first=first), 0.2)
    found, steps = bj.solve(case.model, gap=1e-7), 5
    tail = 0.2**steps / 0.8 * np.array([case.reward.min(), case.reward.max()])
    least, most = oracle.optimal_value(case, steps) + tail
    assert found.upper - found.lower <= 1e-7
    assert found.lower <= most
    assert least <= found.upper


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("first", [False, True])
def test_acting_by_the_vectors_earns_the_lower_bound(kind, first):
    case = oracle.with_discount(case_of(5, kind, first), 1)
    found = bj.solve(case.model, horizon=4)
    assert oracle.earned(case, found.policy.act, 4) >= found.lower - 1e-12
    beliefs = np.random.default_rng(0).dirichlet(np.ones(len(case.start)), 5)
    for belief, value in zip(beliefs, found.policy.value(beliefs, 1), strict=True):
        assert value <= oracle.q_values(case.kernel, case.reward, 1, belief, 3).max() + 1e-12


def test_an_exact_solution_is_optimal_at_every_belief_and_step():
    case = oracle.random_case(3, "factored", (3, 3, 2), zeros=0)
    found = bj.solve(case.model, horizon=5, exact=True)
    beliefs = np.random.default_rng(0).dirichlet(np.ones(3), 6)
    assert found.everywhere
    for step in (0, 3):
        truth = [oracle.q_values(case.kernel, case.reward, 0.9, b, 5 - step).max() for b in beliefs]
        np.testing.assert_allclose(found.policy.value(beliefs, step), truth, atol=1e-8)


def test_tiger_converges_to_its_nine_published_vectors():
    found = bj.solve(bj.load_model("tiger"), exact=True)
    assert (len(found.policy), found.everywhere) == (9, True)
    assert found.upper - found.lower <= 1e-8
    assert found.lower == pytest.approx(19.3713684, abs=1e-6)


def test_a_fully_observed_model_gets_its_mdp_s_value():
    rng = np.random.default_rng(0)
    moves, reward = oracle.distributions(rng, (3, 30, 30), 0.8), rng.normal(size=(3, 30))
    start, seen = oracle.distributions(rng, (30,)), np.eye(30)
    model = bj.POMDP.from_factors(moves, np.stack([seen] * 3), reward, start, 0.999, seen)
    found, truth = bj.solve(model), bj.policy_iteration(moves, reward, 0.999).values @ start
    assert found.lower - 1e-8 <= truth <= found.upper + 1e-8
    assert found.upper - found.lower <= 1e-3


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_unit_of_reward_does_not_matter(scale):
    tiger = oracle.tables(bj.load_model("tiger"))
    model = bj.POMDP.from_factors(
        tiger["T"], tiger["O"], scale * tiger["reward"], tiger["start"], 0.95
    )
    found = bj.solve(model, gap=1e-3 * scale)
    assert found.stopped == "gap"
    assert found.lower / scale - 1e-8 <= 19.37136837 <= found.upper / scale + 1e-8


def test_the_known_part_of_the_state_is_found_without_help():
    block = find_blocks(Flat.of(bj.load_model("rocksample:4,4"), Meter()), Meter())
    assert sorted(np.bincount(block)) == [1] + [16] * 16


def test_the_compiled_kernels_give_true_bounds_too(monkeypatch):
    monkeypatch.setattr(Meter, "worth_compiling", lambda *_: True)
    monkeypatch.setattr("beliefjax.solving.pull._LEAST_FOR_DEVICE", 0)
    monkeypatch.setattr("beliefjax.solving.device.QUERIES", 16)
    monkeypatch.setattr("beliefjax.solving.device.PAGE", 4)
    case = oracle.random_case(1, "factored", (3, 5, 4), zeros=0.5)
    found = interrupted(case.model, 4000, gap=0)
    assert found.lower <= oracle.graph_value(case, found.graph) + 1e-11
    monkeypatch.undo()
    rival = bj.solve(case.model, gap=0.02)
    assert rival.lower <= found.upper
    assert found.lower >= rival.lower - 0.02
