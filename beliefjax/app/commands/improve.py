"""`beliefjax improve`: learn a better policy from a log, and evaluate it on held-out episodes."""

from beliefjax.app.commands.evaluate import evaluation_report
from beliefjax.app.io.inputs import read_with_progress
from beliefjax.app.io.offline_logs import offline_reader
from beliefjax.app.io.tables import require_table_names
from beliefjax.app.report import Report, attributes
from beliefjax.app.tasks import Improve
from beliefjax.app.terminal import Terminal
from beliefjax.formats.policies.policy_table import write_policy_table
from beliefjax.offline.improve.improve import improve
from beliefjax.reports.advice.estimates import improvement_answer
from beliefjax.reports.estimates import estimate_json, estimate_quantities

_FORWARDED_KEYS = ("method", "discount", "horizon", "held_out", "seed")
"""The arguments that `improve` takes under the same names."""


def check(task: Improve) -> None:
    """The output must be a table."""
    require_table_names(task.out)


def run(task: Improve, terminal: Terminal) -> Report:
    """Unlike `evaluate`, this holds the whole log in memory."""
    log = read_with_progress(task.log, offline_reader(task, None), terminal)
    with terminal.timing("improving"):
        improved = improve(log, **attributes(task, _FORWARDED_KEYS))

    report = evaluation_report(improved.evaluation, task.discount, terminal)
    report.answer = improvement_answer(improved)
    gain = improved.gain
    report.values["gain"] = None if gain is None else estimate_json(gain)
    if gain is not None:
        report.facts = estimate_quantities({"gain": gain}) + report.facts
    if task.out is not None:
        write_policy_table(task.out, improved.policy)
        report.note_written(task.out)
    return report
