"""`beliefjax benchmark`: check every task's answers, and record its speed, on this device."""

import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np

from beliefjax.app.arguments.keys import suggestion
from beliefjax.app.report import Report, Row, to_json
from beliefjax.app.studies.records import current_environment, write_atomically
from beliefjax.app.tasks import Benchmark
from beliefjax.app.terminal import Terminal
from beliefjax.benchmark.jobs import JOBS, Setting
from beliefjax.benchmark.runner import Outcome, product_rate, run_job, scale_for
from beliefjax.compute.profile import profile
from beliefjax.errors import InputError
from beliefjax.reports.answer import Answer


def check(task: Benchmark) -> None:
    """The jobs must exist."""
    _chosen_jobs(task)


def run(task: Benchmark, terminal: Terminal) -> Report:
    """The file is written after each job, so that it survives a device that hangs or crashes."""
    dtype = np.dtype(task.dtype)
    rate = product_rate(dtype, task.size)
    setting = Setting(scale=task.size * scale_for(rate), dtype=dtype)
    record = current_environment() | {
        "profile": profile().name,
        "dtype": dtype.name,
        "scale": setting.scale,
        "product_rate": rate,
    }
    outcomes: list[Outcome] = []
    for name in _chosen_jobs(task):
        terminal.status(name)
        with terminal.timing(name), warnings.catch_warnings(action="ignore", category=UserWarning):
            outcomes.append(run_job(name, setting, rate))
        record["jobs"] = list(map(asdict, outcomes))
        if task.out is not None:
            write_atomically(Path(task.out), to_json(record).decode())

    failed = [outcome.job for outcome in outcomes if not outcome.passed]
    device = (
        f"{record['device']} ({record['machine']}), with the profile {profile().name}, multiplies "
        f"{dtype} matrices at {rate / 1e9:,.0f} GFLOP/s."
    )
    report = Report(
        values=record,
        answer=Answer(
            lines=[f"FAILED: {', '.join(failed)}." if failed else "Every answer is right.", device]
        ),
        rows=list(map(_row, outcomes)),
        has_failed=bool(failed),
    )
    if task.out is not None:
        report.note_written(task.out)
    return report


def _chosen_jobs(task: Benchmark) -> list[str]:
    """A word such as `solve` stands for all the jobs that begin with it."""
    words = list(JOBS) if task.only is None else [word.strip() for word in task.only.split(",")]
    chosen = {word: [job for job in JOBS if word in (job, job.split("-")[0])] for word in words}
    for word, jobs in chosen.items():
        if not jobs:
            raise InputError(f'--only: there is no job "{word}"; {suggestion(word, JOBS)}')
    return list(dict.fromkeys(job for jobs in chosen.values() for job in jobs))


def _row(outcome: Outcome) -> Row:
    def shown(figure: float | None, form: str) -> str:
        return "" if figure is None else format(figure, form)

    return {
        "job": outcome.job,
        "size": outcome.size or "",
        "seconds": shown(outcome.seconds, ".3g"),
        "compiling": shown(outcome.compile_seconds, ".1f"),
        "of the rate": shown(outcome.share_of_product_rate, ".0%"),
        "answer": outcome.check if outcome.passed else f"FAILED: {outcome.check}",
    }
