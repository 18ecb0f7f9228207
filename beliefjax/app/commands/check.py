"""`check`: describe a model."""

from beliefjax.app.inputs import model_of
from beliefjax.app.tasks import Check
from beliefjax.app.terminal import Report, Terminal
from beliefjax.model.kernels import JointKernel
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP


def describe(model: POMDP) -> Report:
    """The model's sizes, names and form."""
    names = {"states": model.states, "actions": model.actions, "observations": model.observations}
    joint, first = isinstance(model.kernel, JointKernel), model.initial_emission is not None
    values = {kind: len(labels) for kind, labels in names.items()} | {
        "discount": float(str(model.discount)),
        "kernel": "joint" if joint else "factored",
        "initial_observation": first,
        "names": names,
    }
    lines = [f"{kind}: {len(labels):,} ({listing(labels)})" for kind, labels in names.items()]
    lines += [
        f"discount: {model.discount!s}",
        f"Rewards are {'' if joint else 'not '}evidence about the state.",
        f"{'An' if first else 'No'} observation comes before the first action.",
    ]
    return Report(values, lines)


def run(task: Check, terminal: Terminal) -> Report:
    """Load the model, which checks it."""
    return describe(model_of(task, terminal))
