"""The time to compile the log-likelihood and its gradient, against another checkout.

    uv run python -m experiments.compile_speed CHECKOUT

The shapes are those of `filter_speed`. Each time is from a new process with no compilation cache,
and covers tracing, lowering and compiling, but not imports.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from experiments.program import THIS_CHECKOUT
from experiments.timing import machine, verdict

SHAPES = [
    (4, 3, 4, 16384, 100),
    (16, 4, 8, 8192, 100),
    (64, 4, 16, 1024, 100),
    (256, 4, 32, 256, 50),
]
ROUNDS, TARGET = 3, 2

PROGRAM = """
import sys, time
import jax, jax.numpy as jnp
from beliefjax import POMDP, Histories, log_likelihood

def likelihood(parameters, actions, observations):
    transition, emission, start = parameters
    model = POMDP.from_factors(transition, emission, jnp.zeros(emission.shape[:2]), start, 0.95)
    return log_likelihood(model, Histories.from_arrays(actions, observations))

S, A, O, B, T = map(int, sys.argv[2:])
parameters = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((A, S, S), (A, S, O), (S,))]
symbols = jax.ShapeDtypeStruct((B, T), "int32")
job = likelihood if sys.argv[1] == "likelihood" else jax.grad(lambda *x: likelihood(*x).sum())
jnp.zeros(1).block_until_ready()
began = time.perf_counter()
jax.jit(job).lower(parameters, symbols, symbols).compile()
print(time.perf_counter() - began)
"""


def seconds(checkout: Path, job: str, shape: tuple[int, ...]) -> float:
    line = [sys.executable, "-c", PROGRAM, job, *map(str, shape)]
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    return float(subprocess.check_output(line, cwd=checkout, env=uncached))


def compare(other: Path, job: str, shape: tuple[int, ...]) -> float:
    rounds = [[seconds(path, job, shape) for path in (THIS_CHECKOUT, other)] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{job} {shape}: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.2f}x", flush=True)
    return theirs / ours


def main() -> None:
    if len(sys.argv) != 2 or not (Path(sys.argv[1]) / "beliefjax").is_dir():
        sys.exit(__doc__)
    print(machine())
    met = [
        verdict(job, [compare(Path(sys.argv[1]), job, shape) for shape in SHAPES], TARGET, 1)
        for job in ("likelihood", "gradient")
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
