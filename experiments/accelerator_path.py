"""Whether large jobs keep their work on the device, under an accelerator's profile.

Each job runs twice under that profile, to show compiling apart, and once under the CPU's, to check
its answer. At least 80% of the second run must be inside compiled kernels. And where the bytes on
the device at least double, those that cross in a round must not follow them.
"""

import argparse
import importlib
import pkgutil
import statistics
import sys
from typing import Any, NamedTuple

import jax

from beliefjax.compute.profile import CPU, PROFILES, Profile, assuming
from experiments import accelerator_jobs
from experiments.accelerator_jobs import Job, Run
from experiments.accounting import Account, Round, accounting
from experiments.timing import machine

LEAST_KERNEL_SHARE = 0.8
MOST_TRANSFER_GROWTH = 1.25


class Growth(NamedTuple):
    """Ratios of medians: the third of the rounds with most on the device, to that with least."""

    resident: float
    transfers: float

    @property
    def is_flat(self) -> bool:
        return self.resident >= 2 and self.transfers <= MOST_TRANSFER_GROWTH


def growth(rounds: list[Round]) -> Growth:
    ordered = sorted(rounds, key=lambda each: each.resident)
    third = max(len(ordered) // 3, 1)

    def ratio(figures: list[int]) -> float:
        early, late = statistics.median(figures[:third]), statistics.median(figures[-third:])
        return max(late, 1) / max(early, 1)

    return Growth(ratio([r.resident for r in ordered]), ratio([r.bytes for r in ordered]))


def accounted(job: Job, run: Run, assumed: Profile) -> tuple[Any, Account]:
    with assuming(assumed), accounting(job.round_ends_with) as account:
        answer = jax.block_until_ready(run(account.end_round))
    return answer, account


def show_rounds(rounds: list[Round]) -> None:
    print(f"{'round':>7} {'resident bytes':>16} {'bytes up':>14} {'bytes down':>14} {'arrays':>7}")
    for index in sorted({(len(rounds) - 1) * step // 7 for step in range(8)}):
        up, down, resident = rounds[index]
        arrays = up.count + down.count
        print(f"{index + 1:7} {resident:16,} {up.bytes:14,} {down.bytes:14,} {arrays:7,}")


def judge(job: Job, assumed: Profile) -> bool:
    cold = accounted(job, job.run, assumed)[1]
    answer, warm = accounted(job, job.run, assumed)
    print(f"\n{job.name}\nfirst run: {str(cold).splitlines()[0]}\nsecond run: {warm}")
    accounts = [accounted(job, job.smaller, assumed)[1], warm] if job.smaller else [warm]
    # A first round also puts the problem on the device.
    rounds = [each for account in accounts for each in account.rounds[1:]]
    for account in accounts:
        if account.rounds:
            show_rounds(account.rounds)
    grown = growth(rounds) if rounds else Growth(resident=1, transfers=1)
    with assuming(CPU):
        agrees = job.agree(answer, job.run(lambda: None))
    checks = {
        f"{warm.kernel_share:.0%} in kernels": warm.kernel_share >= LEAST_KERNEL_SHARE,
        f"a round's transfers grow {grown.transfers:.2f}x while the resident bytes grow "
        f"{grown.resident:.1f}x": grown.is_flat,
        "the same answer as under the CPU's profile": agrees,
    }
    for claim, holds in checks.items():
        print(f"{claim}: {'met' if holds else 'MISSED'}", flush=True)
    return all(checks.values())


def main() -> None:
    tasks = [module.name for module in pkgutil.iter_modules(accelerator_jobs.__path__)]
    parser = argparse.ArgumentParser("python -m experiments.accelerator_path", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--profile", choices=["gpu", "tpu"], default="gpu")
    parser.add_argument("--tiny", action="store_true", help="only to see that the jobs run")
    options = parser.parse_args()
    assumed = PROFILES[options.profile]
    jax.config.update("jax_enable_x64", assumed.has_float64)
    print(f"{machine()}, with the profile of a {assumed.name.upper()}")
    modules = [importlib.import_module(f"{accelerator_jobs.__name__}.{t}") for t in options.only]
    verdicts = [judge(job, assumed) for module in modules for job in module.jobs(options.tiny)]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
