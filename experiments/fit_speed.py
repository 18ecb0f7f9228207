"""The whole default `fit` against hmmlearn, dynamax and an earlier release; and one EM step.

    uv run --extra peers python -m experiments.fit_speed FOLDER_OF_SEQUENCES [--release CHECKOUT]
        [--only step best random ways]

Each fit runs in a new process with no compilation cache, and its clock starts once the data are in
memory and its package is imported. Ours runs to the end of its search. A peer restarts from sticky
starts, and is stopped at the best known value. Luck matters, so our time is a mean over seeds, and
a peer goes on to several successes and gets the mean time for one; with none in ten minutes, it
gets that.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import beliefjax as bj
from experiments.fit_checks import BEST
from experiments.timing import machine, once, time_in_turns, verdict

STATES, LIMIT, SUCCESSES, SEEDS = 5, 600, 4, 10
TOLERANCE = 0.01
"""hmmlearn's own default."""
SAME_OPTIMUM = 0.1
PARTS = ["step", "best", "random", "ways"]
TIMED_FIT = """
import sys, time
from beliefjax import fit, read_log
log = read_log(sys.argv[1])
began = time.perf_counter()
print(fit(log, int(sys.argv[2])).log_likelihood, time.perf_counter() - began)
"""
Start = tuple[np.ndarray, np.ndarray, np.ndarray]


def sticky(rng: np.random.Generator, symbols: int) -> Start:
    moves = 0.9 * np.eye(STATES) + 0.1 * rng.dirichlet(np.ones(STATES), STATES)
    return rng.dirichlet(np.ones(STATES)), moves, rng.dirichlet(np.ones(symbols), STATES)


def hmmlearn_em(data: np.ndarray) -> Callable[[Start, int], tuple[float, Any]]:
    """A function from a start and the most steps to the last log-likelihood, and the emission."""
    from hmmlearn.hmm import CategoricalHMM

    def climb(start: Start, steps: int) -> tuple[float, Any]:
        model = CategoricalHMM(
            STATES, n_iter=steps, tol=TOLERANCE, init_params="", implementation="scaling"
        )
        model.startprob_, model.transmat_, model.emissionprob_ = start
        model.fit(data.reshape(-1, 1), [data.shape[1]] * len(data))
        return model.monitor_.history[-1], model.emissionprob_

    return climb


def dynamax_em(data: np.ndarray) -> Callable[[Start, int], tuple[float, Any]]:
    """Its own E and M steps in float32, compiled once: `fit_em` would compile for every start."""
    from dynamax.hidden_markov_model import CategoricalHMM

    flat = {
        f"{name}_concentration": 1 + 1e-5
        for name in ("initial_probs", "transition_matrix", "emission_prior")
    }
    model, emissions = (
        CategoricalHMM(STATES, 1, int(data.max()) + 1, **flat),
        jnp.asarray(data[..., None]),
    )
    properties = model.initialize()[1]

    @jax.jit
    def step(parameters: Any, emissions: jax.Array) -> tuple[Any, jax.Array]:
        sums, values = jax.vmap(lambda one: model.e_step(parameters, one))(emissions)
        return model.m_step(
            parameters, properties, sums, model.initialize_m_step_state(parameters, properties)
        )[0], values.sum()

    def climb(start: Start, steps: int) -> tuple[float, Any]:
        first, moves, emits = (jnp.asarray(table, jnp.float32) for table in start)
        parameters, _ = model.initialize(
            initial_probs=first, transition_matrix=moves, emission_probs=emits[:, None]
        )
        before = value = -np.inf
        for _ in range(steps):
            before, (parameters, value) = value, step(parameters, emissions)
            if not value - before >= TOLERANCE:
                break
        return float(value), parameters.emissions.probs[:, 0]

    return climb


def sequences(path: Path) -> np.ndarray:
    logs = bj.read_log(path).histories
    return np.column_stack([logs.initial_observations, logs.next_observations])


def peer_time(peer: Any, data: np.ndarray, goal: float) -> tuple[float, str]:
    climb, rng, found, runs = peer(data), np.random.default_rng(0), 0, 0
    began = time.perf_counter()
    climb(sticky(rng, data.max() + 1), 1)
    ready = time.perf_counter()
    while found < SUCCESSES and time.perf_counter() < began + LIMIT:
        found, runs = found + (climb(sticky(rng, data.max() + 1), 1000)[0] >= goal), runs + 1
    seconds = ready - began + (time.perf_counter() - ready) / found if found else LIMIT
    return min(seconds, LIMIT), f"{found} of {runs} starts"


def our_times(data: np.ndarray, goal: float, seed: int) -> tuple[float, float]:
    """When the fit first held the value, and when it ended."""
    fit, moments = bj.fit, []
    began = time.perf_counter()
    fitted = fit(
        data, STATES, seed=seed, progress=lambda _, v: moments.append((time.perf_counter(), v))
    )
    reached = [moment - began for moment, value in moments if value >= goal]
    ended = time.perf_counter() - began
    return (min(reached, default=ended), ended) if fitted.log_likelihood >= goal else (LIMIT, LIMIT)


def afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def to_the_best(folder: Path) -> bool:
    first_held, ended = [], []
    for name in ("mvad.csv.gz", "biofam.csv.gz"):
        data, goal = sequences(folder / name), BEST[name].value - BEST[name].within
        ours, whole = np.mean(
            [afresh(our_times, data, goal, seed) for seed in range(SEEDS)], axis=0
        )
        print(f"{name}: we reach it in {ours:.2f} s, and end the search in {whole:.2f} s")
        for peer in (hmmlearn_em, dynamax_em):
            seconds, luck = afresh(peer_time, peer, data, goal)
            first_held.append(seconds / ours)
            if peer is hmmlearn_em:
                ended.append(seconds / whole)
            print(
                f"  {peer.__name__} {seconds:.1f} s ({luck}): {seconds / ours:.0f}x, "
                f"and {seconds / whole:.1f}x to our end",
                flush=True,
            )
    reaches = verdict("to the best value", first_held, 10, 10)
    return verdict("the whole fit against hmmlearn", ended, 3, 3) and reaches


def timed_fit(checkout: Path, log: Path) -> tuple[float, float]:
    """The log-likelihood and the seconds of a default fit by the package in that folder."""
    path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    line = [sys.executable, "-c", TIMED_FIT, str(log), str(STATES)]
    output = subprocess.check_output(line, cwd=checkout, env=os.environ | {"PYTHONPATH": path})
    value, seconds = map(float, output.split())
    return value, seconds


def weakly_identified(release: Path, episodes: int = 2000, models: int = 3) -> bool:
    """The random models of `fit_checks`, whose likelihoods are flat and have many optima."""
    ratios, gains = [], []
    for seed in range(models):
        name = f"random:{STATES},3,6,{seed}"
        with tempfile.TemporaryDirectory() as folder, jax.enable_x64(True):
            log = Path(folder, "log.parquet")
            truth = bj.load_model(name)
            bj.write_log(log, truth, bj.simulate(truth, 0, episodes, 30).histories)
            value, seconds = timed_fit(Path(bj.__file__).parents[1], log)
            released_value, released_seconds = timed_fit(release.resolve(), log)
        ratios.append(released_seconds / seconds)
        gains.append(value - released_value)
        print(
            f"{name}: {value:.2f} in {seconds:.1f} s; the release, {released_value:.2f} in "
            f"{released_seconds:.1f} s: {ratios[-1]:.1f}x, {gains[-1]:+.2f} nats",
            flush=True,
        )
    as_good = min(gains) >= -SAME_OPTIMUM
    print("every optimum is the release's or better" if as_good else "an optimum is WORSE")
    return verdict("the whole fit against the release", ratios, 3, 3) and as_good


def one_step() -> bool:
    """On uniform symbols, which repeat least. No public call takes just one EM step."""
    from beliefjax.learn.families.tabular import TabularFamily
    from beliefjax.learn.objective.posterior import Objective
    from beliefjax.learn.optimisers.em import em_step
    from beliefjax.learn.training_data import training_data

    rng = np.random.default_rng(0)
    data, start = rng.integers(8, size=(10_000, 100)), sticky(rng, 8)
    given = {"start": start[0], "transition": start[1][None], "emission": start[2][None]}
    family = TabularFamily.of(given, discount=0.95, tied=True)
    log = training_data(data)

    def ours(objective: Objective) -> tuple[float, Any]:
        with jax.enable_x64(True):
            values, gradients = objective(family.base[None])
        return values[0], family.split(em_step(family, family.base, gradients[0]))["emission"][0]

    engines = [Objective.of(family, log, layout) for layout in (None, family.layout)]
    peers = [peer(data) for peer in (hmmlearn_em, dynamax_em)]
    timed = time_in_turns(
        *(partial(ours, e) for e in engines), *(partial(p, start, 1) for p in peers)
    )
    names = ("ours", "ours in NumPy, until compiling would have paid", "hmmlearn", "dynamax")
    for name, one in zip(names, timed, strict=True):
        np.testing.assert_allclose(one.result[0], timed[0].result[0], rtol=1e-5)
        np.testing.assert_allclose(one.result[1], timed[0].result[1], atol=1e-4)
        print(
            f"{name}: {1e3 * one.seconds:.0f} ms a step, {one.compile_seconds:.1f} s more at first"
        )
    return verdict("one EM step", [min(t.seconds for t in timed[2:]) / timed[0].seconds], 5, 5)


def ways(folder: Path) -> None:
    """Why the default is what it is."""
    import optax

    log = bj.read_log(folder / "mvad.csv.gz")
    for name, optimizer in (
        ("default", None),
        ("adam", optax.adam(0.2)),
        ("optax's L-BFGS", optax.lbfgs()),
    ):
        fitted, seconds = once(
            lambda o=optimizer: bj.fit(log, STATES, optimizer=o, restarts=16, steps=400)
        )
        print(f"mvad by {name}: {fitted.log_likelihood:.2f} in {seconds:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.fit_speed", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds mvad and biofam")
    parser.add_argument("--release", type=Path, help="a checkout of commit 10958c3")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    met = []
    if "step" in options.only:
        met.append(one_step())
    if "best" in options.only:
        met.append(to_the_best(options.folder))
    if "random" in options.only and options.release:
        met.append(weakly_identified(options.release))
    elif "random" in options.only:
        print("the random models are skipped: give --release")
    if "ways" in options.only:
        ways(options.folder)
    print(machine())
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
