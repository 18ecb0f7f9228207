"""`filter`: each episode's belief and log-likelihood."""

from beliefjax.app.episodes import Results, filtered_blocks
from beliefjax.app.inputs import log_for, model_of
from beliefjax.app.tasks import Filter
from beliefjax.app.terminal import Report, Terminal


def run(task: Filter, terminal: Terminal) -> Report:
    """Filter the log."""
    model = model_of(task, terminal, needs_discount=False)
    with Results(model, task.out, task.json, terminal) as results:
        model, log = log_for(model, task.log, task.columns, task.behaviour, terminal)
        for block in filtered_blocks(model, log, terminal):
            results.add(block)
    total = f"log-likelihood: {results.log_likelihood:.10g} over {log.steps:,} steps"
    return results.report({"log_likelihood": results.log_likelihood}, ["log_likelihood"], [total])
