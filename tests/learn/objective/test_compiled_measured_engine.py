"""The compiled E-step and the parts' traced steps, against NumPy's, which are tested by SciPy."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import beliefjax as bj
from beliefjax.compute.profile import GPU, TPU, assuming
from beliefjax.learn.objective.measured_engine.compiled import layout
from beliefjax.learn.objective.measured_engine.compiled.e_step import compiled_engine
from tests.learn.measured_logs import log_likelihood
from tests.learn.objective.test_measured_engine import problem

pytestmark = pytest.mark.filterwarnings("ignore:The spread of")
slow = pytest.mark.slow


def everything(family, e_step, points):
    values, statistics = e_step(points)
    return {
        "values": values,
        "statistics": statistics,
        "ascent": family.ascent(points, statistics),
        "em": family.split(family.maximise(points, statistics)),
        "penalties": family.penalties(points, statistics),
        "correlated": family.correlate(points, points),
        "prior": family.prior(points),
    }


def on_device(device, function, family, log, points):
    with assuming(device), jax.enable_x64(device.has_float64):
        return jax.device_get(jax.jit(function)(compiled_engine(family, log), points))


@pytest.mark.parametrize(
    ("case", "device", "segments"),
    [
        ("actions", TPU, 1),
        ("hazard", GPU, 5),
        pytest.param("gaps", TPU, 5, marks=slow),
        pytest.param("shared", GPU, 1, marks=slow),
        pytest.param("by channel", GPU, 1, marks=slow),
        pytest.param("failure", TPU, 5, marks=slow),
        pytest.param("known", GPU, 5, marks=slow),
        pytest.param("tied", TPU, 1, marks=slow),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_device_gives_what_numpy_gives(case, device, segments, monkeypatch):
    """In several chunks, one point at a time."""
    monkeypatch.setattr(layout, "_segments", lambda *_: segments)
    monkeypatch.setattr(layout, "_LEAST_TRACK_LENGTH", 8)
    monkeypatch.setattr(layout, "_ENTRIES_AT_ONCE", 1)
    objective, points = problem(case, sizes=(31, 1, 7, 12, 2, 30, 25))
    family, log = objective.family, objective.data.log
    with np.errstate(all="ignore"):
        expected = everything(family, objective.likelihood.expectations, points)
    found = on_device(device, lambda *both: everything(family, *both), family, log, points)
    share = 1e-11 if device.has_float64 else 1e-4
    for (path, own), other in zip(
        jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True
    ):
        assert own.dtype == (np.float64 if device.has_float64 else np.float32)
        atol = share * np.abs(other).max(initial=1)
        assert_allclose(own, other, rtol=0, atol=atol, err_msg=str(path))


@pytest.mark.parametrize("segments", [1, pytest.param(4, marks=slow)])
def test_float32_loses_no_state_that_underflows(segments, monkeypatch):
    """The second episode seems to move on for 3,000 nats, and then shows that it had not."""
    monkeypatch.setattr(layout, "_segments", lambda *_: segments)
    sequences = [np.array([0.0, 1, 39, 41]), np.array([0.0, *[40] * 4, *[0] * 9, 41, 40])]
    emission = bj.Gaussian([[[0.0], [40.0]]], np.ones((1, 1, 1)))
    model = bj.POMDP.from_factors([[[0.9, 0.1], [0, 1]]], emission, [[0, 0]], [1, 0], 0.9)
    maximum = bj.fit(sequences, initial=model, fixed="scale", steps=0).maximum()
    family, log = maximum.family, maximum.data.log
    points = np.stack([maximum.point, np.full_like(maximum.point, np.nan)])
    values, statistics = on_device(TPU, lambda engine, x: engine(x), family, log, points)
    assert_allclose(values[0], log_likelihood(family.build(points[0]).model, log), rtol=1e-6)
    assert_allclose(statistics["visits"]["rows"][0, 0], [16, 4], rtol=1e-6)
    assert not np.isfinite(values[1])


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=60), st.sampled_from([1, 2**16]))
def test_the_layout_holds_each_row_once_and_each_episode_in_one_run(sizes, width):
    sizes = np.array(sizes)
    with assuming(GPU):
        rows = layout.Layout.of(sizes, states=3, work=3, width=width).rows
    tracks = rows.transpose(0, 3, 2, 1).reshape(-1, rows.shape[1] * rows.shape[2])
    blank = sizes.sum()
    assert_array_equal(np.sort(tracks[tracks < blank]), np.arange(blank))
    assert (tracks[:, -1] == blank).all()
    starts_afresh = np.isin(tracks, np.cumsum(np.append(0, sizes)))
    assert (starts_afresh | (np.diff(tracks, prepend=blank) == 1)).all()
    assert tracks.size < 4 * blank + 200
