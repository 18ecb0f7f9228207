"""`beliefjax convert`: write a model, or a policy for it, in another format."""

from beliefjax.app.commands.check import model_report
from beliefjax.app.io.models import load_task_model
from beliefjax.app.report import Report
from beliefjax.app.tasks import Convert
from beliefjax.app.terminal import Terminal
from beliefjax.errors import InputError
from beliefjax.formats.models.dispatch import save_model
from beliefjax.formats.policies.native import Stored
from beliefjax.formats.policies.policy_files import check_format, read_policy, save_policy
from beliefjax.model.pomdp import POMDP


def check(task: Convert) -> None:
    """A policy's new name must be that of a policy format."""
    if task.policy is not None:
        check_format(task.out, None, None)


def run(task: Convert, terminal: Terminal) -> Report:
    """Convert the file, and describe the model as `check` does."""
    model = load_task_model(task, terminal)
    with terminal.timing("writing"):
        if task.policy is None:
            save_model(task.out, model)
        else:
            _convert_policy(task.policy, task.out, model)
    report = model_report(model)
    report.note_written(task.out)
    return report


def _convert_policy(source: str, destination: str, model: POMDP) -> None:
    policy = read_policy(source, model)
    if not isinstance(policy, Stored):
        raise InputError(
            f"{source}: this is a table of action probabilities; only alpha vectors and "
            "finite-state controllers can be converted"
        )
    save_policy(destination, policy, model)
