"""A task's model and log, read with progress shown."""

from functools import partial

from beliefjax.app.arguments import column_map
from beliefjax.app.tasks import LogTask, ModelTask
from beliefjax.app.terminal import Terminal
from beliefjax.belief.evidence import confounded
from beliefjax.errors import NoDiscountError
from beliefjax.formats.behaviours import read_behaviour
from beliefjax.formats.logs import NUMBERS, read_with_progress
from beliefjax.loading import load_model
from beliefjax.model.log import Log
from beliefjax.model.pomdp import POMDP


def model_of(task: ModelTask, terminal: Terminal, *, needs_discount: bool = True) -> POMDP:
    """The task's model."""
    load = partial(load_model, task.model, dtype=task.dtype, rewards_seen=task.rewards_seen)
    with terminal.timing("loading"):
        try:
            return load(discount=task.discount)
        except NoDiscountError:
            if needs_discount:
                raise
            return load(discount=1)


def log_for(
    model: POMDP, path: str, columns: str | None, behaviour: str | None, terminal: Terminal
) -> tuple[POMDP, Log]:
    """The log, and the model that filters it."""
    chances = None if behaviour is None else read_behaviour(behaviour, model).probabilities
    with terminal.timing("reading"):
        log = read_with_progress(
            path, model, column_map(columns), partial(terminal.progress, "rows")
        )
    return confounded(log.adapt(model), chances), log


def valued_log(task: LogTask, model: POMDP | None, terminal: Terminal) -> Log:
    """A log whose every decision can be valued."""
    given = (task.log, model, column_map(task.columns), partial(terminal.progress, "rows"))
    with terminal.timing("reading"):
        return read_with_progress(*given, numbers=NUMBERS, bandit=task.bandit, valued=True)


def other_model(name: str | None, discount: float) -> POMDP | None:
    """A model that a task may name. `discount` serves a file that has none."""
    try:
        return None if name is None else load_model(name)
    except NoDiscountError:
        return load_model(str(name), discount=discount)
