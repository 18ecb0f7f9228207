"""`improve`: a better policy from a log, and what held-out episodes say of it."""

from beliefjax.app.commands.evaluate import as_values, described, in_words
from beliefjax.app.inputs import valuing
from beliefjax.app.outputs import require_tables
from beliefjax.app.tasks import Improve
from beliefjax.app.terminal import Report, Terminal
from beliefjax.formats.policies.tables import write_policy_table
from beliefjax.offline.cautions import FEWEST_EFFECTIVE
from beliefjax.offline.improvement import improve
from beliefjax.reports.quantities import estimated


def check(task: Improve) -> None:
    """See `command_of`."""
    require_tables(task.out)


def run(task: Improve, terminal: Terminal) -> Report:
    """The log is held in memory."""
    with terminal.timing("reading"):
        log = valuing(task, None).read(task.log)
    keys = ("method", "discount", "horizon", "held_out", "seed")
    with terminal.timing("improving"):
        found = improve(log, **{key: getattr(task, key) for key in keys})
    report, gain = described(found.evaluation, task.discount, terminal), found.gain
    report.values["gain"] = gain and as_values(gain)
    if gain is not None:
        report.facts[:0] = estimated({"gain": gain})
        verdict = "better" if gain.interval[0] > 0 else "worse" if gain.interval[1] < 0 else None
        verdict = None if found.evaluation.effective_sample_size < FEWEST_EFFECTIVE else verdict
        said = f"It is {verdict} than" if verdict else "They cannot tell it from"
        report.lines.insert(
            0, f"Gain on the held-out episodes: {in_words(gain)}. {said} the logged policy."
        )
    if task.out is not None:
        write_policy_table(task.out, found.policy)
        report.lines.append(f"Wrote {task.out}.")
    return report
