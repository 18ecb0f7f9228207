"""`beliefjax replay`: what a replacement policy would have cost on units that ran to failure."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from beliefjax.app.io.inputs import log_reader, read_with_progress
from beliefjax.app.io.models import load_task_model
from beliefjax.app.io.tables import require_table_names, write_table
from beliefjax.app.report import Report, attributes
from beliefjax.app.tasks import Replay
from beliefjax.app.terminal import Terminal
from beliefjax.data.streamed import StreamedLog
from beliefjax.data.subsets import subset_of
from beliefjax.formats.policies.policy_files import policy_of, read_policy
from beliefjax.offline.stopping import CostRate, Replayed, replay_replacements
from beliefjax.reports.advice.lives import replay_answer, replay_quantities
from beliefjax.reports.advice.solutions import with_doubts
from beliefjax.reports.quantities import Quantity, scalars

_FORWARDED_KEYS = ("replacement_cost", "failure_cost", "lead_time", "seed")
_RULES = ("cost", "fixed_age_cost", "hindsight_cost")


def check(task: Replay) -> None:
    """The output must be a table."""
    require_table_names(task.out)


def run(task: Replay, terminal: Terminal) -> Report:
    """The replayed units and the training units are two subsets of one log."""
    model = load_task_model(task, terminal, needs_discount=False)
    stored = read_policy(task.policy, model)
    policy = policy_of(stored)
    reader = log_reader(task, model, action=task.action, ends_in_failure=True)
    whole = read_with_progress(task.log, replace(reader, subset=None), terminal)
    log, training = (
        None if text is None else subset_of(StreamedLog.of(whole), text).template
        for text in (task.subset, task.training)
    )
    with terminal.timing("replaying"):
        replayed = replay_replacements(
            model, policy, log or whole, training=training, **attributes(task, _FORWARDED_KEYS)
        )
    report = _report(replayed, has_training=training is not None)
    report.answer = with_doubts(report.answer, stored)
    units = pa.table(
        {"episode": replayed.episodes, "life": replayed.lives}
        | attributes(replayed, ("cycles", "failed"))
    )
    if task.out is not None:
        write_table(task.out, units)
        report.note_written(task.out)
    elif task.json:
        report.values["episodes"] = units.to_pylist()
    return report


def _report(replayed: Replayed, *, has_training: bool) -> Report:
    rates: dict[str, CostRate] = attributes(replayed, _RULES)
    cost, count = replayed.cost, len(replayed.lives)
    spare = (replayed.lives - replayed.cycles)[~replayed.failed]
    values = {name: rate._asdict() for name, rate in rates.items()}
    values |= {"failures": cost.failures, "units": count, "age": replayed.age}  # type: ignore[dict-item]
    lines = [
        f"The best fixed age was learned on {'the training' if has_training else 'these same'} "
        "units. Each interval is over units, and allows for a failure that none of them showed."
    ]
    if len(spare):
        lines.append(
            f"The replaced units had from {spare.min():,} to {spare.max():,} cycles left, with a "
            f"median of {np.median(spare):g}."
        )
    return Report(
        values=values,
        answer=replay_answer(replayed),
        rows=[
            {"rule": rule, "cost a cycle": value, "lower": lower, "upper": upper}
            | {"failures": rate.failures}
            for (rule, value, lower, upper), rate in zip(
                replay_quantities(replayed), rates.values(), strict=True
            )
        ],
        lines=lines,
        quantities=[Quantity(name, rate.value, *rate.interval) for name, rate in rates.items()],
        facts=scalars(values, "failures", "units"),
        plotted=[replayed],
    )
