"""`filter`: each episode's belief and log-likelihood."""

from dataclasses import replace

from beliefjax.app.episodes import Results, filtered_blocks
from beliefjax.app.inputs import log_for, model_of
from beliefjax.app.outputs import require_tables
from beliefjax.app.tasks import Filter
from beliefjax.app.terminal import Report, Terminal
from beliefjax.reports.quantities import plain


def check(task: Filter) -> None:
    """See `command_of`."""
    require_tables(task.out)


def run(task: Filter, terminal: Terminal) -> Report:
    """Filter the log."""
    model = model_of(task, terminal, needs_discount=False)
    with Results(model, task.out, task.json, terminal) as results:
        model, log = log_for(model, task.log, task.columns, task.behaviour, terminal)
        for block in filtered_blocks(model, log, terminal):
            results.add(block)
    total = f"log-likelihood: {results.log_likelihood:.10g} over {log.steps:,} steps"
    report = results.report({"log_likelihood": results.log_likelihood}, ["log_likelihood"], [total])
    return replace(report, quantities=plain(report.values, "log_likelihood"), model=model)
