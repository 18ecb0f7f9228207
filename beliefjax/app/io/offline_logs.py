"""Reading a log for off-policy evaluation."""

from beliefjax.app.io.inputs import log_reader
from beliefjax.app.tasks import OfflineTask
from beliefjax.errors import InputError
from beliefjax.formats.logs.reader import NUMBERS, LogReader
from beliefjax.model.pomdp import POMDP
from beliefjax.offline.data.log_checks import NEEDS_SYMBOLS


def offline_reader(task: OfflineTask, model: POMDP | None) -> LogReader:
    """A reader of logs for off-policy evaluation, which needs the reward of every decision."""
    if model is not None and model.channels:
        raise InputError(NEEDS_SYMBOLS)
    return log_reader(task, model, numbers=NUMBERS, bandit=task.bandit, valued=True)
