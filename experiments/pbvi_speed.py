"""Many random models at once: `pbvi` under vmap, against a loop of `solve`, and against SARSOP.

    uv run python -m experiments.pbvi_speed --release CHECKOUT [--sarsop PATH]

CHECKOUT is commit 10958c3. A peer gets two seconds for each of a family's first few models. Its
time is when its own clock says that it came within 0.001 of pbvi's value; or of its own last value,
if that is lower. So the ratios favour the peers. The shortfall is from solve's last lower bound.
SARSOP's clock counts hundredths of a second, and leaves out loading.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import beliefjax as bj
from experiments.timing import machine, once

SECONDS, SLACK = 2, 1e-3
MOST_SHORTFALL, LEAST_RATIO = 0.05, 10


class Family(NamedTuple):
    """Rows are Dirichlet, and rewards are standard normal."""

    sizes: tuple[int, int, int]
    """States, actions and observations."""
    concentration: float
    discount: float = 0.95
    stickiness: float = 0
    count: int = 100
    sample: int = 5
    """How many of the models the peers are given."""


FAMILIES = {
    "a dozen states": Family((12, 3, 4), 0.5, count=1000, sample=12),
    "flat": Family((12, 3, 4), 1.0),
    "sparse, discount 0.99": Family((12, 3, 4), 0.15, discount=0.99),
    "sticky": Family((12, 3, 4), 0.5, stickiness=0.8),
    "small": Family((8, 2, 2), 0.3, discount=0.9),
    "large": Family((20, 5, 8), 0.3),
}

RELEASE = """
import json, sys, beliefjax as bj
models = [bj.load_model(path) for path in sys.argv[2:]]
bj.solve(models[0], time=0.2)
print(json.dumps([bj.solve(model, time=float(sys.argv[1])).trace.tolist() for model in models]))
"""


def draw(family: Family) -> tuple[np.ndarray, ...]:
    (states, actions, observations), rng = family.sizes, np.random.default_rng(0)
    rows = (family.count, actions, states)
    moves = rng.dirichlet(np.full(states, family.concentration), rows)
    return (
        family.stickiness * np.eye(states) + (1 - family.stickiness) * moves,
        rng.dirichlet(np.full(observations, family.concentration), rows),
        rng.normal(size=rows),
        np.full((family.count, states), 1 / states),
        np.full(family.count, family.discount),
    )


@cache
def compiled(shapes: tuple[jax.ShapeDtypeStruct, ...]) -> tuple[jax.stages.Compiled, float]:
    def value(seed: jax.Array, *tables: jax.Array) -> jax.Array:
        return bj.pbvi(bj.POMDP.from_factors(*tables), jax.random.key(seed)).value

    began = time.perf_counter()
    return jax.jit(jax.vmap(value)).lower(*shapes).compile(), time.perf_counter() - began


def release_traces(checkout: Path, files: list[Path]) -> list[np.ndarray]:
    line = [sys.executable, "-c", "import jax; jax.config.update('jax_enable_x64', True)" + RELEASE]
    output = subprocess.check_output([*line, str(SECONDS), *files], cwd=checkout)
    return list(map(np.array, json.loads(output)))


def sarsop_trace(program: Path, file: Path) -> np.ndarray:
    line = [program.resolve(), file, "--timeout", str(SECONDS)]
    output = subprocess.check_output(line, cwd=file.parent, text=True)
    return np.array(re.findall(r"^ *([\d.]+) +\d+ +\d+ +(\S+) +(\S+)", output, re.M), float)


def seconds_to_reach(traces: list[np.ndarray], values: np.ndarray) -> float:
    """The mean over the models. A trace has rows of seconds and both bounds."""
    reached = []
    for (seconds, lower, upper), value in zip(map(np.transpose, traces), values, strict=True):
        assert value <= upper[-1] + SLACK, f"{value} is above a peer's upper bound, {upper[-1]}"
        reached.append(seconds[np.argmax(lower >= min(value, lower[-1]) - SLACK)])
    return float(np.mean(reached))


def race(name: str, family: Family, release: Path, sarsop: Path | None) -> bool:
    tables = draw(family)
    arguments = jax.device_put((np.arange(family.count), *tables))
    program, compiling = compiled(tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arguments))
    values, seconds = once(lambda: program(*arguments))
    assert np.isfinite(values).all()
    ours, each = np.asarray(values[: family.sample]), seconds / family.count
    print(
        f"{name}: {family.count:,} models of {family.sizes} in {seconds:.2f} s, "
        f"{1e3 * each:.1f} ms each; compiling took {compiling:.1f} s"
    )
    with tempfile.TemporaryDirectory() as folder, jax.enable_x64(True):
        files = [Path(folder, f"{index}.POMDP") for index in range(family.sample)]
        for index, file in enumerate(files):
            bj.save_model(file, bj.POMDP.from_factors(*(table[index] for table in tables)))
        traces = release_traces(release, files)
        lower, theirs = np.array([t[-1, 1] for t in traces]), seconds_to_reach(traces, ours)
        shortfall, ratio = np.mean(lower - ours), theirs / each
        met = shortfall <= MOST_SHORTFALL and ratio >= LEAST_RATIO
        print(
            f"  solve, on {family.sample}: shortfall {shortfall:.4f} (target {MOST_SHORTFALL}); "
            f"{1e3 * theirs:.0f} ms each, {ratio:.0f}x (target {LEAST_RATIO}): "
            f"{'met' if met else 'MISSED'}"
        )
        if sarsop is not None:
            traces = [sarsop_trace(sarsop, file) for file in files]
            shortfall = np.mean([t[-1, 1] for t in traces] - ours)
            theirs = seconds_to_reach(traces, ours)
            print(
                f"  SARSOP: shortfall {shortfall:.4f}; {1e3 * theirs:.0f} ms, {theirs / each:.1f}x"
            )
    return bool(met)


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.pbvi_speed", description=__doc__)
    parser.add_argument("--release", type=Path, required=True, help="a checkout of commit 10958c3")
    parser.add_argument("--sarsop", type=Path, help="the program pomdpsol, for the first family")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    options = parser.parse_args()
    if not (options.release / "beliefjax").is_dir():
        parser.error("--release must be a folder that holds the package beliefjax")
    print(machine())
    met = [
        race(name, FAMILIES[name], options.release, None if index else options.sarsop)
        for index, name in enumerate(options.only)
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
