"""Four devices, accelerators that are not here, and how often things compile."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import beliefjax as bj
from beliefjax.compute import devices, profile
from beliefjax.compute.grouped.matmul import grouped_matmul
from beliefjax.solving.numerics import kernels

MODEL = bj.load_model("random:6,2,3")


def histories(count, steps, seed=0):
    random = np.random.default_rng(seed)
    lengths = np.append(random.integers(steps, size=count - 1), steps)
    return bj.Histories.from_arrays(*random.integers(2, size=(2, count, steps)), lengths=lengths)


@pytest.mark.slow
def test_four_devices_give_the_answers_of_one():
    here = Path(__file__)
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
    settings["PYTHONPATH"] = str(here.parents[2])
    words = [sys.executable, here.with_name("on_four_devices.py")]
    ran = subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)
    assert ran.stdout == "same", ran.stderr


def test_more_devices_than_there_are(program):
    assert "JAX sees" in program.refusal("plan tiger --horizon 1 --devices 4096")
    assert program.json("plan tiger --horizon 1 --devices all")["episodes"][0]["value"] == -1


def gradient(model, logs):
    return jax.grad(lambda model: bj.log_likelihood(model, logs).sum())(model)


KERNELS = {
    "filter": (bj.filter_histories, MODEL, histories(3, 5)),
    "gradient": (gradient, bj.load_model("random:200,2,3"), histories(64, 5)),
    "long gradient": (gradient, MODEL, histories(1, 4096)),
    "planner": (lambda model, b: bj.plan(model, b, 3).q_values, MODEL, np.eye(6)),
    "backup": (
        lambda *x: kernels.best_vectors(*x, 1, groups=1),
        np.ones((8, 4)),
        np.ones((2, 4, 8)),
    ),
    "backup of wide beliefs": (
        kernels.best_successors,
        (np.arange(8), np.arange(8), np.ones(8)),
        *np.ones((2, 8, 4)),
        np.ones((2, 4, 8)),
        np.int32(2),
    ),
}


def pretend_memory(size, monkeypatch):
    monkeypatch.setattr(profile, "_default_profile", lambda: replace(profile.GPU, memory=size))


def test_an_accelerator_does_not_take_the_cpu_s_loop_over_tiles(monkeypatch):
    shapes = ((4, 256, 256), "f4"), ((1300,), "i4"), ((1300, 256), "f4"), ((1300,), "bool")
    arguments = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    for size, in_place in ((None, True), (2**34, False)):
        pretend_memory(size, monkeypatch)
        program = jax.make_jaxpr(lambda *x: grouped_matmul(*x))(*arguments)
        assert ("_tiles_in_turn" in str(program)) == in_place


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_lower_for_accelerators_at_full_precision_with_no_callback(name, monkeypatch):
    pretend_memory(2**34, monkeypatch)
    jax.clear_caches()
    function, *given = KERNELS[name]
    given = jax.tree.map(lambda x: x.astype("f4") if x.dtype.kind == "f" else x, given)
    flat, tree = jax.tree.flatten(given)
    kernel = jax.jit(lambda *x: jax.tree.leaves(function(*jax.tree.unflatten(tree, x))))
    text = jax.export.export(kernel, platforms=["cuda", "tpu"])(*flat).mlir_module()
    jax.clear_caches()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products or name == "filter"
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert not re.search(r"custom_call|stablehlo\.(send|recv|infeed|outfeed)", text)


@pytest.mark.parametrize(
    ("size", "working", "held"), [(None, 1, 64), (2**32, 16, 32), (80e9, 256, 512)]
)
def test_chunks_follow_the_device_s_memory(size, working, held, monkeypatch):
    pretend_memory(size and int(size), monkeypatch)
    assert (devices.scaled_chunk(1), devices.scaled_budget(64)) == (working, held)


def test_data_of_a_similar_size_compile_nothing_anew():
    def job(count, steps):
        beliefs = bj.filter_histories(MODEL, logs := histories(count, steps, count)).belief
        bj.log_likelihood(MODEL, logs), bj.plan(MODEL, beliefs, 3), bj.simulate(MODEL, 0, count, 4)

    events = []

    def listen(event, *_, **__):
        events.extend([event] * ("/jax/core/compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        job(900, 19)
        first = len(events)
        job(1001, 18)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(events) == first > 0
