"""How much longer `beliefjax solve tiger` takes than a Python that makes one JAX array.

    uv run python -m experiments.startup [ROUNDS]

They run in turns, each time with an empty compilation cache. The package is timed as an installer
leaves it, and also with no bytecode, as a checkout is under PYTHONDONTWRITEBYTECODE.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.program import THIS_CHECKOUT, installed
from experiments.timing import machine

TARGET = 1.4
BARE_JAX = ("-c", "import jax.numpy as jnp; print(jnp.zeros(1))")
SOLVE = ("-m", "beliefjax", "solve", "tiger")
VALUE = "19.37137"
"""Tiger's optimal value, as the command prints it."""


def seconds(words: tuple[str, ...], folder: Path, expected: str) -> float:
    """The time of one Python, from its start to its exit. It must print what is `expected`."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        start = time.perf_counter()
        line = [sys.executable, "-B", *words]
        printed = subprocess.check_output(line, cwd=folder, env=environment, text=True)
        elapsed = time.perf_counter() - start
    if expected not in printed:
        sys.exit(f"{' '.join(words)} printed:\n{printed}")
    return elapsed


def main() -> None:
    rounds = int(sys.argv[1]) if sys.argv[1:] else 9
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        compiled = installed(THIS_CHECKOUT, folder / "compiled")
        source = installed(THIS_CHECKOUT, folder / "source", bytecode=False)
        runs = [(BARE_JAX, folder, "[0.]"), (SOLVE, compiled, VALUE), (SOLVE, source, VALUE)]
        times = [[seconds(*run) for run in runs] for _ in range(rounds)]
    bare, *solves = map(statistics.median, zip(*times, strict=True))
    print(f"one JAX array: {bare:.2f} s")
    for label, taken in zip(("installed", "no bytecode"), solves, strict=True):
        print(f"solve tiger, {label}: {taken:.2f} s, {taken / bare:.2f}x (target {TARGET})")
    print(machine())
    sys.exit(0 if max(solves) <= TARGET * bare else 1)


if __name__ == "__main__":
    main()
