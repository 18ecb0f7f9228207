"""Run the command line as a user would, in a process of its own."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

THIS_CHECKOUT = Path(__file__).parents[1]


class CommandRun(NamedTuple):
    """What one command printed, and what it cost."""

    output: str
    timings: str
    """The line that `--timings` printed."""
    seconds: float
    peak: int
    """Peak resident memory, in bytes."""

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def installed(checkout: Path, folder: Path, *, bytecode: bool = True) -> Path:
    """A new folder with a copy of a checkout's package, compiled as an installer leaves it."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(checkout / "beliefjax", folder / "beliefjax", ignore=ignored)
    for path in (package, *package.rglob("*/")):
        path.chmod(0o755)
    if bytecode:
        compileall.compile_dir(package, quiet=1)
    return folder


def command(cache: Path, *words: object, installation: Path | None = None) -> CommandRun:
    """Run one command. `cache` is JAX's compilation cache, so a new folder makes a cold run.

    With an `installation`, the command runs there, and so its paths must be absolute.
    """
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "beliefjax", *map(str, words), "--timings"],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)},
            cwd=installation,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        )
        stderr = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(stderr)
        output.seek(0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return CommandRun(output.read(), stderr.splitlines()[-1], seconds, peak)
