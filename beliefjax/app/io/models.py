"""Loading a task's model."""

from functools import partial

from beliefjax.app.tasks import ModelTask
from beliefjax.app.terminal import Terminal
from beliefjax.errors import NoDiscountError
from beliefjax.loading import load_model
from beliefjax.model.pomdp import POMDP


def load_task_model(task: ModelTask, terminal: Terminal, *, needs_discount: bool = True) -> POMDP:
    """The task's main model. Unless `needs_discount`, its file may leave out the discount."""
    load = partial(load_model, task.model, dtype=task.dtype, rewards_seen=task.rewards_seen)
    with terminal.timing("loading"):
        try:
            return load(discount=task.discount)
        except NoDiscountError:
            if needs_discount:
                raise
            return load(discount=1)


def load_optional_model(name: str | None, default_discount: float) -> POMDP | None:
    """A model that an optional argument names, such as `--reference`."""
    if name is None:
        return None
    try:
        return load_model(name)
    except NoDiscountError:
        return load_model(name, discount=default_discount)
