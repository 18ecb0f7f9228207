"""The task `actions`: a model with declared actions and costs."""

import jax

from beliefjax import formats
from beliefjax.app.io.fitted_models import fit_header
from beliefjax.app.io.models import load_task_model
from beliefjax.app.report import Report, discount_of
from beliefjax.app.tasks import Actions
from beliefjax.app.terminal import Terminal
from beliefjax.errors import located
from beliefjax.formats.models.dispatch import save_model
from beliefjax.model.decisions import Action
from beliefjax.model.names import counted, listing
from beliefjax.model.pomdp import POMDP


def check(task: Actions) -> None:
    """Each action's keys must be known. Its states are checked against the model."""
    for name, keys in task.actions.items():
        with located(f"actions.{name}"):
            Action.of(keys)


def run(task: Actions, terminal: Terminal) -> Report:
    """Declare the actions, and describe their rewards."""
    given = load_task_model(task, terminal)
    model = given.with_actions(task.actions)
    by_action = jax.device_get(model.reward).swapaxes(0, -2).reshape(len(model.actions), -1)
    report = Report(
        values={
            "actions": model.actions,
            "states": len(model.states),
            "discount": discount_of(model),
        },
        rows=[
            {"action": name, "least reward": float(rewards.min()), "greatest": float(rewards.max())}
            for name, rewards in zip(model.actions, by_action, strict=True)
        ],
        lines=[
            f"The model has {counted(len(model.states), 'state')}, the actions "
            f"{listing(model.actions)}, and the discount {discount_of(model):g}."
        ],
        model=model,
    )
    if task.out is not None:
        _save(task, task.out, given, model)
        report.note_written(task.out)
    return report


def _save(task: Actions, path: str, given: POMDP, model: POMDP) -> None:
    """A fitted model keeps the record of its fit."""
    if (header := fit_header(task)) is None:
        save_model(path, model)
    elif "errors" in header:
        distribution = formats.read_fit_errors(task.model).with_actions(given, task.actions)
        formats.save_fitted_model(path, model, distribution)
    else:
        formats.save_fitted_model(path, model, None)
