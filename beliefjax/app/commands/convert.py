"""`convert`: write a model, or a policy for it, in another format."""

from beliefjax.app.commands.check import describe
from beliefjax.app.inputs import model_of
from beliefjax.app.tasks import Convert
from beliefjax.app.terminal import Report, Terminal
from beliefjax.errors import InputError
from beliefjax.formats.models import save_model
from beliefjax.formats.policies.choice import check_format, read_policy, save_policy
from beliefjax.formats.policies.native import Stored


def check(task: Convert) -> None:
    """See `command_of`."""
    if task.policy is not None:
        check_format(task.out, None, None)


def run(task: Convert, terminal: Terminal) -> Report:
    """Load the model and save it."""
    model = model_of(task, terminal)
    with terminal.timing("writing"):
        if task.policy is None:
            save_model(task.out, model)
        elif isinstance(policy := read_policy(task.policy, model), Stored):
            save_policy(task.out, policy, model)
        else:
            raise InputError(f"{task.policy}: a table of probabilities has no vectors and no graph")
    report = describe(model)
    report.lines.append(f"Wrote {task.out}.")
    return report
