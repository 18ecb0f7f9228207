"""`evaluate` by compiled passes, against NumPy, on this machine's default device.

    uv run python -m experiments.offline_routes [EPISODES ...]

A CPU assumes each accelerator's profile. The first call, which compiles, is timed apart.
"""

import sys
import time
from functools import partial

from beliefjax.compute.profile import CPU, GPU, TPU, Profile, assuming, profile
from experiments.accelerator_jobs import Run
from experiments.accelerator_jobs.evaluate import agree, evaluation
from experiments.accounting import accounting
from experiments.timing import machine, time_in_turns, verdict


def under(assumed: Profile, run: Run) -> object:
    with assuming(assumed):
        return run(lambda: None)


def main() -> None:
    ratios = []
    for episodes in map(int, sys.argv[1:] or [100_000, 1_000_000]):
        run = evaluation(episodes)
        for assumed in [profile()] if profile().is_accelerator else [GPU, TPU]:
            began = time.perf_counter()
            under(assumed, run)
            first = time.perf_counter() - began
            compiled, numpy = time_in_turns(
                partial(under, assumed, run), partial(under, CPU, run), rounds=3
            )
            assert agree(compiled.result, numpy.result)
            with accounting() as account:
                under(assumed, run)
            ratios.append(numpy.seconds / compiled.seconds)
            print(
                f"{episodes:,} episodes, {assumed.name}'s profile: {compiled.seconds:.2f} s "
                f"({first:.1f} s at first), {account.kernel_share:.0%} in kernels; "
                f"NumPy {numpy.seconds:.2f} s, {ratios[-1]:.2f}x",
                flush=True,
            )
    print(machine())
    sys.exit(not verdict("compiled passes against NumPy", ratios, 1, 1))


if __name__ == "__main__":
    main()
