"""`solve` under each device's profile: true bounds, and the same answers."""

import pytest

import beliefjax as bj
from beliefjax.compute.profile import GPU, TPU, assuming
from beliefjax.solving import anytime
from beliefjax.solving.lower.device import memory, search
from tests import oracle
from tests.lowering import assert_32_bit, lowered
from tests.solving.cases import case_of
from tests.solving.test_bounds import interrupted


@pytest.fixture
def any_size(monkeypatch):
    """Even a tiny model goes to the device, in small tiles."""
    monkeypatch.setattr(anytime, "_MIN_DEVICE_STATES", 0)
    for module, name, size in ((memory, "BATCH", 256), (memory, "TILE", 16), (search, "TILE", 16)):
        monkeypatch.setattr(module, name, size)


@pytest.mark.parametrize("device", [GPU, TPU], ids=["gpu", "tpu"])
def test_a_small_model_stays_on_the_host(device):
    tiger = bj.load_model("tiger")
    with assuming(device), lowered() as programs:
        solution = bj.solve(tiger)
    assert not programs
    assert solution.lower == pytest.approx(19.3713684, abs=1e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("any_size")
def test_a_finite_horizon_is_solved_beyond_float32():
    case = case_of(0, "partly seen", True)
    with assuming(TPU), lowered() as programs:
        solution = bj.solve(case.model, horizon=4, gap=1e-10)
    truth = oracle.optimal_value(case, 4)
    assert "jit__run_trials" in [program.name for program in programs]
    assert solution.stopped == "gap"
    assert truth - 1e-10 <= solution.lower <= truth + 1e-12
    assert truth - 1e-12 <= solution.upper <= truth + 1e-10
    assert oracle.graph_value(case, solution.graph) >= solution.lower - 1e-12
    assert_32_bit(programs)


@pytest.mark.slow
@pytest.mark.parametrize("device", [GPU, TPU], ids=["gpu", "tpu"])
@pytest.mark.usefixtures("any_size")
def test_discounted_bounds_hold_at_every_moment_and_meet_the_cpu_s(device):
    case = case_of(1, "partly seen", False)
    expected = bj.solve(case.model, gap=1e-7)
    with assuming(device), lowered() as programs:
        final = bj.solve(case.model, gap=1e-7)
        stopped = [interrupted(case.model, checks, gap=0) for checks in (200, 400, 800)]
    assert "jit_best_posteriors" in [program.name for program in programs]
    assert final.stopped == "gap"
    for solution in (final, *stopped):
        assert solution.lower <= expected.upper + 1e-12
        assert solution.upper >= expected.lower - 1e-12
        assert oracle.graph_value(case, solution.graph) >= solution.lower - 1e-12
    if device is TPU:
        assert_32_bit(programs)
