"""`solve` under each device's profile: true bounds, and the same answers."""

from unittest.mock import Mock

import pytest

import beliefjax as bj
from beliefjax.compute.profile import GPU, TPU, assuming
from beliefjax.solving.budget import LimitedBudget
from beliefjax.solving.device import placement
from beliefjax.solving.device.problem import DeviceProblem
from beliefjax.solving.lower.device import memory, vector_set
from tests import oracle
from tests.lowering import assert_32_bit, lowered
from tests.solving.cases import case_of
from tests.solving.test_bounds import interrupted


@pytest.fixture
def any_size(monkeypatch):
    """Even a tiny model goes to the device before its first round, in small tiles."""
    monkeypatch.setattr(placement, "_MIN_STATES", 0)
    monkeypatch.setattr(placement.GapForecast, "favours_device", lambda *_: True)
    for module, name, size in (
        (memory, "BATCH", 256),
        (memory, "TILE", 16),
        (vector_set, "TILE", 16),
    ):
        monkeypatch.setattr(module, name, size)


@pytest.mark.parametrize("device", [GPU, TPU], ids=["gpu", "tpu"])
def test_a_small_model_stays_on_the_host(device):
    tiger = bj.load_model("tiger")
    with assuming(device), lowered() as programs:
        solution = bj.solve(tiger)
    assert not programs
    assert solution.lower == pytest.approx(19.3713684, abs=1e-3)


class Moved(Exception):
    """The solver was about to move to the device."""


@pytest.fixture
def moves_early(monkeypatch):
    monkeypatch.setattr(placement, "_FIRST_CHECK", 0.005)
    monkeypatch.setattr(DeviceProblem, "of", Mock(side_effect=Moved))


@pytest.mark.usefixtures("moves_early")
def test_a_gap_that_will_soon_close_is_closed_on_the_host():
    model = bj.load_model("rocksample:4,4")
    assert model.reward.shape[1] >= placement._MIN_STATES
    with assuming(GPU):
        assert bj.solve(model, gap=1.0).stopped == "gap"


@pytest.mark.parametrize("device", [GPU, TPU], ids=["gpu", "tpu"])
@pytest.mark.usefixtures("moves_early")
def test_a_short_solve_gets_the_cpu_s_bounds_and_not_trivial_ones(device, monkeypatch):
    monkeypatch.setattr(placement, "_BREAK_EVEN_SECONDS", 1000)
    model, checks = bj.load_model("random:128,2,4"), 3000
    trivial, expected = interrupted(model, 0), interrupted(model, checks, gap=1e-9)
    with assuming(device):
        short = interrupted(model, checks, time=999, gap=1e-9)
        monkeypatch.setattr(placement, "_BREAK_EVEN_SECONDS", 0.01)
        with pytest.raises(Moved):
            interrupted(model, checks, time=999, gap=1e-9)
    assert (short.lower, short.upper) == pytest.approx((expected.lower, expected.upper), abs=1e-9)
    assert short.upper - short.lower < 0.1 * (trivial.upper - trivial.lower)


@pytest.mark.parametrize(
    ("gap_after", "seconds", "moves_after"),
    [
        (lambda work: work**-0.5, None, 1.1),
        (lambda work: work**-0.5, 10, None),
        (lambda work: 0.1 * work**-2.0, None, None),
        # The gap falls fast at first, and then stops falling.
        (lambda work: max(0.1 * work**-2.0, 0.02), None, 4.7),
    ],
)
def test_the_solver_moves_once_the_gap_looks_set_to_stay_open(gap_after, seconds, moves_after):
    budget, moved = LimitedBudget(seconds, 2**40, lambda _: None), None
    with budget.active():
        forecast = placement.GapForecast(target_gap=1e-3)
        while moved is None and budget.spent < 10:
            budget.charge(0.1)
            moved = budget.spent if forecast.favours_device(gap_after(budget.spent)) else None
    assert moved == pytest.approx(moves_after, abs=0.7)


@pytest.mark.slow
@pytest.mark.parametrize("device", [GPU, TPU], ids=["gpu", "tpu"])
@pytest.mark.usefixtures("any_size")
def test_a_finite_horizon_is_solved_beyond_float32(device):
    case = case_of(0, "partly seen", True)
    with assuming(device), lowered() as programs:
        solution = bj.solve(case.model, horizon=4, gap=1e-10)
    truth = oracle.optimal_value(case, 4)
    assert "jit__run_trials" in [program.name for program in programs]
    assert solution.stopped == "gap"
    assert truth - 1e-10 <= solution.lower <= truth + 1e-12
    assert truth - 1e-12 <= solution.upper <= truth + 1e-10
    assert oracle.graph_value(case, solution.graph) >= solution.lower - 1e-12
    if device is TPU:
        assert_32_bit(programs)


@pytest.mark.slow
@pytest.mark.parametrize("device", [GPU, TPU], ids=["gpu", "tpu"])
@pytest.mark.usefixtures("any_size")
def test_discounted_bounds_hold_at_every_moment_and_meet_the_cpu_s(device):
    case = case_of(3, "partly seen", False)
    expected = bj.solve(case.model, gap=1e-5)
    with assuming(device), lowered() as programs:
        final = bj.solve(case.model, gap=1e-5)
        stopped = [interrupted(case.model, checks, gap=1e-5) for checks in (200, 400, 800)]
    assert "jit_back_up_layers" in [program.name for program in programs]
    assert final.stopped == "gap"
    for solution in (final, *stopped):
        assert solution.lower <= expected.upper + 1e-12
        assert solution.upper >= expected.lower - 1e-12
        assert oracle.graph_value(case, solution.graph) >= solution.lower - 1e-12
    if device is TPU:
        assert_32_bit(programs)
