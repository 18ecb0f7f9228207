"""The main job through the command line: simulate a large log, then plan for every history.

    uv run python -m experiments.main_job MODEL [EPISODES] [--release CHECKOUT]

It prints the time and peak memory of `plan`, with an empty compilation cache and with a warm one,
and checks a sample of the result against the textbook recursions in `plain`. Given a checkout of
commit 10958c3, it runs that in turns with this one, and compares their whole results.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import beliefjax as bj
from experiments import plain
from experiments.program import THIS_CHECKOUT, CommandRun, command, installed
from experiments.timing import machine

STEPS, HORIZON, SAMPLED = 20, 3, 200
MOST_MEMORY = 2 * 2**30
CACHES = ("cold", "warm")
TARGET, TOLERANCE = 2, 1e-9


def greatest_difference(name: str, log: Path, result: Path, episodes: int) -> float:
    """The largest error in a belief, a Q-value or a chosen action's value, over a sample."""
    model = bj.load_model(name)
    arrays, worst = plain.arrays_of(model), 0.0
    chosen = [("episode", "in", np.random.default_rng(0).choice(episodes, SAMPLED).tolist())]
    steps = pq.read_table(log, filters=chosen).to_pylist()
    q_values = jax.jit(plain.q_values, static_argnums=2)
    for row in pq.read_table(result, filters=chosen).to_pylist():
        belief = model.start
        for step in (step for step in steps if step["episode"] == row["episode"]):
            action = model.actions.index(str(step["action"]))
            observation = model.observations.index(str(step["next_observation"]))
            belief, _ = plain.update(arrays, belief, action, observation)
        truth = np.asarray(q_values(arrays, belief, HORIZON))
        best = truth[model.actions.index(row["action"])]
        reported = np.hstack([row["belief"], row["q_values"], row["value"], best])
        expected = np.hstack([belief, truth, truth.max(), truth.max()])
        worst = max(worst, np.abs(reported - expected).max())
    return worst


def difference_between(one: Path, other: Path, actions: tuple[str, ...]) -> float:
    """The largest difference between two results. Their actions may differ only in a tie."""
    tables = pq.read_table(one), pq.read_table(other)
    exact = ["episode", "impossible_at"]
    if tables[0].schema != tables[1].schema or tables[0].select(exact) != tables[1].select(exact):
        return np.inf

    def numbers(table: pa.Table) -> Iterator[np.ndarray]:
        yield from (pc.list_flatten(table[name]).to_numpy() for name in ("belief", "q_values"))
        yield from (table[name].to_numpy() for name in ("log_likelihood", "value"))
        q_values = pc.list_flatten(table["q_values"]).to_numpy().reshape(len(table), -1)
        chosen = pc.index_in(table["action"], pa.array(actions)).to_numpy()
        yield q_values[np.arange(len(table)), chosen]

    return np.max([np.abs(x - y).max() for x, y in zip(*map(numbers, tables), strict=True)])


def race(installations: dict[str, Path], rounds: int, *words: object) -> tuple[list[float], int]:
    """Plan with each in turn. Return the cold and the warm ratio, if any, and our peak memory."""
    runs: defaultdict[tuple[str, str], list[CommandRun]] = defaultdict(list)
    for index, cache, (who, folder) in product(range(rounds), CACHES, installations.items()):
        line = ("plan", *words, "--horizon", HORIZON, "--out", folder / "plan.parquet")
        run = command(folder / f"cache-{index}", *line, installation=folder)
        print(f"{who:7} {cache} {run.seconds:5.1f} s, {run.peak / 2**30:.2f} GiB ({run.timings})")
        runs[who, cache].append(run)
    median = {key: statistics.median(run.seconds for run in some) for key, some in runs.items()}
    peak = max(run.peak for cache in CACHES for run in runs["this", cache])
    if "release" not in installations:
        return [], peak
    return [median["release", cache] / median["this", cache] for cache in CACHES], peak


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.main_job", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("episodes", type=int, nargs="?", default=10**6)
    parser.add_argument("--release", type=Path, help="a checkout of commit 10958c3")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    name = str(Path(options.model).resolve()) if Path(options.model).exists() else options.model
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        log, size = folder / "log.parquet", ("--episodes", options.episodes, "--steps", STEPS)
        run = command(folder / "cache", "simulate", name, *size, "--out", log)
        print(f"simulate     {run.seconds:5.1f} s, {run.peak / 2**30:.2f} GiB ({run.timings})")
        checkouts = {"release": options.release, "this": THIS_CHECKOUT}
        folders = {who: installed(path, folder / who) for who, path in checkouts.items() if path}
        ratios, peak = race(folders, options.rounds, name, log)

        jax.config.update("jax_enable_x64", True)
        results = {who: path / "plan.parquet" for who, path in folders.items()}
        differences = [greatest_difference(name, log, results["this"], options.episodes)]
        rows = pq.read_metadata(results["this"]).num_rows
        print(f"{rows:,} rows; a sample differs from the plain recursions by {differences[0]:.0e}")
        if ratios:
            differences.append(difference_between(*results.values(), bj.load_model(name).actions))
            print(f"the whole result differs from the release's by {differences[1]:.0e}")
            print(f"{ratios[0]:.2f}x as fast cold, and {ratios[1]:.2f}x warm (target {TARGET})")
    print(machine())
    is_right = rows == options.episodes and all(error < TOLERANCE for error in differences)
    sys.exit(0 if is_right and peak <= MOST_MEMORY and all(r >= TARGET for r in ratios) else 1)


if __name__ == "__main__":
    main()
