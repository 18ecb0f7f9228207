"""A fit to measurements reaches the same optimum on the host and in a device's compiled loop."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.compute.profile import GPU, TPU, assuming
from experiments.measurement_fit_checks import PUBLISHED, WITHIN
from tests.learn.measured.test_fit import folder  # noqa: F401
from tests.learn.measured_logs import log_of, table
from tests.lowering import assert_32_bit, lowered

slow = pytest.mark.slow
FRAME = table([60, 90, 50], gaps=0.05)


def compiled_loops(programs):
    return sum("take_steps" in program.name for program in programs)


@pytest.mark.parametrize(
    ("device", "channels", "options"),
    [
        (TPU, {"u": "gaussian", "n": "poisson"}, {}),
        pytest.param(
            TPU,
            {"u": "gaussian", "v": "gaussian", "g": "gamma", "c": "categorical"},
            {"covariance": "full", "transition_covariates": "x", "prior": 1.5},
            marks=slow,
        ),
        pytest.param(GPU, {"u": "gaussian"}, {"optimizer": optax.lbfgs()}, marks=slow),
    ],
    ids=["plain", "every kind", "line search"],
)
def test_a_device_reaches_the_hosts_optimum(device, channels, options):
    log = log_of(FRAME, channels)
    expected = bj.fit(log, 2, restarts=4, **options | {"optimizer": None})
    with assuming(device), jax.enable_x64(device.has_float64), lowered() as programs:
        fitted = bj.fit(log, 2, restarts=4, **options)
        bj.fit(log, 2, restarts=4, seed=1, **options)
    assert compiled_loops(programs) == 1
    if not device.has_float64:
        assert_32_bit(programs)
    assert fitted.converged
    assert_allclose(fitted.log_likelihood, expected.log_likelihood, atol=1e-3, rtol=0)
    assert_allclose(fitted.parameters["u.mean"], expected.parameters["u.mean"], atol=0.01)


@pytest.mark.filterwarnings("ignore:The spread of")
def test_a_log_that_float32_cannot_hold_stays_on_the_host():
    values = np.append(np.random.default_rng(0).normal(size=200), 1e25)
    expected = bj.fit(values, 2, channels="gaussian", restarts=2)
    with assuming(TPU), jax.enable_x64(False), lowered() as programs:
        fitted = bj.fit(values, 2, channels="gaussian", restarts=2)
    assert not compiled_loops(programs)
    assert_allclose(fitted.log_likelihood, expected.log_likelihood, atol=1e-3, rtol=0)


@slow
@pytest.mark.parametrize("case", [PUBLISHED[2], PUBLISHED[7]], ids=str)
def test_published_fits_in_float32(case, folder):  # noqa: F811
    with assuming(TPU), jax.enable_x64(False):
        assert_allclose(case.fit(folder, seed=0).log_likelihood, case.value, atol=WITHIN, rtol=0)
