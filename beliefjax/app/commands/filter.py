"""`beliefjax filter`: the final belief and the log-likelihood of each episode."""

from beliefjax.app.io.episode_results import EpisodeResults
from beliefjax.app.io.filtered_logs import filter_task_log
from beliefjax.app.io.models import load_task_model
from beliefjax.app.io.tables import require_table_names
from beliefjax.app.report import Report
from beliefjax.app.tasks import Filter
from beliefjax.app.terminal import Terminal
from beliefjax.reports.quantities import scalars


def check(task: Filter) -> None:
    """The output must be a table."""
    require_table_names(task.out)


def run(task: Filter, terminal: Terminal) -> Report:
    """The output is opened before the log is read, so that a bad path shows at once."""
    model = load_task_model(task, terminal, needs_discount=False)
    with EpisodeResults(task, model, terminal) as results:
        model, log, blocks = filter_task_log(task, model, terminal)
        for block in blocks:
            results.add(block)

    report = results.report(shown_columns=["log_likelihood"])
    report.values = {"log_likelihood": results.log_likelihood}
    report.lines.append(f"log-likelihood: {results.log_likelihood:.10g} over {log.steps:,} steps")
    report.quantities = scalars(report.values, "log_likelihood")
    report.model = model
    return report
