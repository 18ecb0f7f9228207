"""`convert`: write a model in another format."""

from beliefjax.app.commands.check import describe
from beliefjax.app.inputs import model_of
from beliefjax.app.tasks import Convert
from beliefjax.app.terminal import Report, Terminal
from beliefjax.formats.models import save_model


def run(task: Convert, terminal: Terminal) -> Report:
    """Load the model and save it."""
    model = model_of(task, terminal)
    with terminal.timing("writing"):
        save_model(task.out, model)
    report = describe(model)
    report.lines.append(f"Wrote {task.out}.")
    return report
