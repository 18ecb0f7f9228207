"""A program that `test_devices` runs, since a process chooses its number of devices only once."""

import sys

import jax
import numpy as np

import beliefjax as bj
from beliefjax.compute.devices import shard_count
from beliefjax.compute.profile import GPU, assuming
from beliefjax.solving.numerics import kernels
from experiments.regime_checks import confounded, formulas

MODEL = bj.load_model("random:5,2,3")
RANDOM = np.random.default_rng(0)
LOGS = bj.Histories.from_arrays(*RANDOM.integers(2, size=(2, 7, 6)), lengths=[6, 0, 3, 6, 1, 5, 2])


def filtering():
    found = bj.filter_histories(MODEL, LOGS)
    gradient = jax.jit(jax.grad(lambda model: bj.log_likelihood(model, LOGS).sum()))(MODEL)
    return found.belief, found.log_likelihood, gradient


def planning():
    beliefs = np.random.default_rng(1).dirichlet(np.ones(5), 1001)
    return jax.jit(lambda b: bj.plan(MODEL, b, 3).q_values)(beliefs), bj.plan(MODEL, beliefs, 3)


def simulating():
    return bj.simulate(MODEL, 0, 7, 5)


def fitting():
    # One CPU alone would take the host's loop, whose rungs are in float32.
    logs = bj.simulate(MODEL, 0, 50, 6)
    with assuming(GPU):
        found = bj.fit(logs, 2, restarts=6, steps=4)
    return found.parameters, found.log_likelihood


def backing_up():
    random = np.random.default_rng(2)
    queries, pages, links = (
        random.random((10, 4)),
        random.random((2, 4, 8)),
        random.integers(8, size=(2, 7, 3)),
    )
    branches = (*random.integers(10, size=(2, 7)), random.random(7))
    return (
        kernels.best_vectors(queries, pages, 2, groups=1),
        kernels.weighted_sums(*pages.swapaxes(1, 2), *links),
        kernels.best_successors(branches, queries, queries, pages, 2),
    )


def resampling():
    data = confounded(np.random.default_rng(0), 200)
    learned = bj.learn_regime(data, formulas(False, False), "Y", resamples=51)
    valued = bj.evaluate(bj.simulate(MODEL, 0, 50, 6), [0.4, 0.6], resamples=51)
    return learned.interval, [one.interval for one in valued.estimates.values()]


for job in (filtering, planning, simulating, fitting, backing_up, resampling):
    expected = jax.device_get(job())
    with bj.on_devices():
        assert shard_count() == 4
        found = job()
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-8, atol=1e-10, err_msg=job.__name__)
with bj.on_devices():
    text = jax.jit(bj.log_likelihood).lower(MODEL, LOGS).compile().as_text()
assert ("f64[2,5]" in text, "f64[7,5]" in text) == (True, False), (
    "each device filters its own two histories"
)
sys.stdout.write("same")
