"""Whether large jobs keep their work on the device, under an accelerator's profile.

Each job runs twice under that profile, to show compiling apart, and once under the CPU's, to check
its answer. At least 80% of the second run must be inside compiled kernels. And where the bytes on
the device at least double, those that cross in a round must not follow them. Where a task's rounds
count their items of work, the bytes for each item are judged as well.
"""

import argparse
import importlib
import pkgutil
import statistics
import sys
from collections.abc import Callable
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
    """Ratios of medians: of the rounds with much on the device, to those with little."""

    resident: float
    transfers: float
    transfers_per_item: float

    @property
    def is_flat(self) -> bool:
        return self.resident >= 2 and self.transfers <= MOST_TRANSFER_GROWTH

    @property
    def is_flat_per_item(self) -> bool:
        return self._replace(transfers=self.transfers_per_item).is_flat


def growth(rounds: list[Round], smaller: list[Round] | None = None) -> Growth:
    """From a smaller run's rounds to these; or else from their emptiest third to their fullest.

    Two runs are compared whole. Within each, what is resident follows the phase of the work, so
    thirds of their pooled rounds would compare one phase with another.
    """
    if not smaller:
        ordered, third = sorted(rounds, key=lambda each: each.resident), max(len(rounds) // 3, 1)
        smaller, rounds = ordered[:third], ordered[-third:]

    def ratio(figure: Callable[[Round], float]) -> float:
        early, late = (statistics.median(map(figure, part)) for part in (smaller, rounds))
        return max(late, 1) / max(early, 1)

    return Growth(
        resident=ratio(lambda each: each.resident),
        transfers=ratio(lambda each: each.bytes),
        transfers_per_item=ratio(lambda each: each.bytes / each.items),
    )


def accounted(job: Job, run: Run, assumed: Profile) -> tuple[Any, Account]:
    with assuming(assumed), accounting(job.round_ends_with) as account:
        answer = jax.block_until_ready(run(account.end_round))
    return answer, account


def show_rounds(rounds: list[Round]) -> None:
    headings = ("resident bytes", "bytes up", "bytes down", "arrays", "items", "bytes an item")
    print(f"{'round':>7}", *(f"{heading:>14}" for heading in headings), rounds[0].kind)
    for index in sorted({(len(rounds) - 1) * step // 7 for step in range(8)}):
        up, down, resident, _, items = each = rounds[index]
        row = (resident, up.bytes, down.bytes, up.count + down.count, items, each.bytes // items)
        print(f"{index + 1:7}", *(f"{figure:14,}" for figure in row))


def transfer_claims(rounds: list[Round], smaller: list[Round]) -> dict[str, bool]:
    """For the rounds of one kind."""
    grown, kind = growth(rounds, smaller), rounds[0].kind and f"{rounds[0].kind}: "
    meanwhile = f"while the resident bytes grow {grown.resident:.1f}x"
    claims = {f"{kind}a round's transfers grow {grown.transfers:.2f}x {meanwhile}": grown.is_flat}
    if any(each.items != 1 for each in rounds):
        claim = f"{kind}an item's transfers grow {grown.transfers_per_item:.2f}x {meanwhile}"
        claims[claim] = grown.is_flat_per_item
    return claims


def judge(job: Job, assumed: Profile) -> bool:
    cold = accounted(job, job.run, assumed)[1]
    answer, warm = accounted(job, job.run, assumed)
    print(f"\n{job.name}\nfirst run: {str(cold).splitlines()[0]}\nsecond run: {warm}")
    # A first round also puts the problem on the device.
    rounds = warm.rounds[1:]
    smaller = accounted(job, job.smaller, assumed)[1].rounds[1:] if job.smaller else []
    checks = {f"{warm.kernel_share:.0%} in kernels": warm.kernel_share >= LEAST_KERNEL_SHARE}
    if not rounds:
        checks["some rounds were counted"] = False
    for kind in dict.fromkeys(each.kind for each in rounds):
        few, many = ([each for each in run if each.kind == kind] for run in (smaller, rounds))
        for alike in filter(None, (few, many)):
            show_rounds(alike)
        checks |= transfer_claims(many, few)
    with assuming(CPU):
        agrees = job.agree(answer, job.run(lambda *_, **__: None))
    checks["the same answer as under the CPU's profile"] = agrees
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
