"""Run the command line as a user would, in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple


class Ran(NamedTuple):
    output: str
    timings: str
    seconds: float
    peak: int
    """Bytes of memory."""

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def command(cache: Path, *words: object) -> Ran:
    """`cache` is the folder of compiled code; a new one makes a cold run."""
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "beliefjax", *map(str, words), "--timings"],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)},
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        )
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            sys.exit(said)
        output.seek(0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Ran(output.read(), said.splitlines()[-1], seconds, peak)
