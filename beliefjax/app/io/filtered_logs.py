"""Reading and filtering the log of `filter` or `plan`."""

from collections.abc import Iterator
from typing import NamedTuple

from beliefjax import formats
from beliefjax.app.io.episode_blocks import FilteredBlock, compile_filter, filtered_blocks
from beliefjax.app.io.inputs import log_reader, stream_with_progress
from beliefjax.app.tasks import Filter, Plan
from beliefjax.app.terminal import Terminal
from beliefjax.belief.bayes import with_behaviour
from beliefjax.compute.streams import write_behind
from beliefjax.data.log import Log
from beliefjax.data.streamed import StreamedLog
from beliefjax.model.pomdp import POMDP


class FilteredLog(NamedTuple):
    """A log that has been checked, and is filtered as its blocks are taken."""

    model: POMDP
    """It differs from the task's for a passive log, and with a behaviour policy."""
    log: StreamedLog
    blocks: Iterator[FilteredBlock]


def filter_task_log(task: Filter | Plan, model: POMDP, terminal: Terminal) -> FilteredLog:
    """While a large log is read and checked, the filter is compiled on another thread."""
    assert task.log is not None
    behaviour, compiled_size = None, None
    if task.behaviour is not None:
        behaviour = formats.read_behaviour(task.behaviour, model).probabilities

    def model_for(log: Log) -> POMDP:
        return with_behaviour(log.adapt(model), behaviour)

    def compile_for(beginning: Log) -> None:
        nonlocal compiled_size
        compiled_size = compile_filter(model_for(beginning), beginning, terminal)

    options = {"unknown": task.unknown, "action": task.action, "known_state": task.known_state}
    with write_behind(compile_for) as preview:
        reader = log_reader(task, model, preview=None if task.subset else preview, **options)
        log = stream_with_progress(task.log, reader, terminal)
    adapted = model_for(log.template)
    return FilteredLog(adapted, log, filtered_blocks(adapted, log, terminal, compiled_size))
