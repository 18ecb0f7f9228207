"""Every benchmark in turn, on whatever device JAX finds. It takes over an hour.

Each one's output goes to a file in --out, beside device.json, which says where they ran. One whose
data or peer is not given is skipped.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path


def benchmarks(given: argparse.Namespace) -> dict[str, list]:
    """Each one's arguments; None among them means that something is lacking."""

    def data(path: str) -> Path | None:
        return given.data and given.data / path

    hallway = data("pomdp/hallway.POMDP.gz")
    return {
        "limits": [],
        "filter_speed": [],
        "plan_speed": [data("pomdp")],
        "main_job": [hallway],
        "scale": [hallway],
        "solve_speed": [data("pomdp"), *(["--sarsop", given.sarsop] if given.sarsop else [])],
        "fit_speed": [data("sequences")],
        "offline_speed": [given.scope_rl],
        "regime_speed": [given.rscript] if given.rscript else [],
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the results")
    parser.add_argument("--data", type=Path, help="the folder that holds pomdp and sequences")
    parser.add_argument("--sarsop", help="the program pomdpsol")
    parser.add_argument("--scope-rl", help="a Python that has SCOPE-RL")
    parser.add_argument("--rscript", help="an Rscript that has DTRreg")
    parser.add_argument("--only", nargs="+", help="some benchmarks' names")
    given = parser.parse_args()
    if given.out.exists() or set(given.only or ()) - set(benchmarks(given)):
        parser.error(f"--out must be new, and --only among {', '.join(benchmarks(given))}")
    given.out.mkdir(parents=True)
    # JAX is asked in another process, since this one would keep an accelerator's memory.
    ask = [sys.executable, "-c", "from experiments.timing import machine; print(machine())"]
    record = {"device": subprocess.check_output(ask, text=True).strip(), "benchmarks": {}}
    for name, words in benchmarks(given).items():
        outcome, began = {"result": "skipped"}, time.perf_counter()
        if None not in words and name in (given.only or [name]):
            with open(given.out / f"{name}.txt", "w") as output:
                line = [sys.executable, "-m", f"experiments.{name}", *map(str, words)]
                status = subprocess.run(line, stdout=output, stderr=subprocess.STDOUT).returncode
            outcome["result"] = "missed or failed" if status else "met"
            outcome["seconds"] = round(time.perf_counter() - began)
        record["benchmarks"][name] = outcome
        (given.out / "device.json").write_text(json.dumps(record, indent=2))
        print(f"{name}: {outcome['result']}", flush=True)
    sys.exit(any("failed" in one["result"] for one in record["benchmarks"].values()))


if __name__ == "__main__":
    main()
