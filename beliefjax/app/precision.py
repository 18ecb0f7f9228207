"""The precision of a task, and where it runs if the device has no float64."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy

import numpy as np

from beliefjax.app.arguments.types import DEFAULT_DTYPE
from beliefjax.app.tasks import Actions, Benchmark, Check, Convert, Fit, ModelTask, Solve, Task
from beliefjax.app.terminal import Terminal
from beliefjax.compute.precision import where_supported
from beliefjax.compute.profile import on_host, profile


@contextmanager
def in_task_precision(task: Task, terminal: Terminal) -> Iterator[Task]:
    """The task with the dtype that this device gives it, in the context that suits that dtype."""
    if profile().has_float64:
        yield task
        return
    asked = task.dtype if isinstance(task, ModelTask | Fit | Benchmark) else DEFAULT_DTYPE
    context: AbstractContextManager[object]
    if isinstance(task, Check | Convert | Actions):
        # These only read and write models, which must not lose digits.
        context = on_host()
    elif isinstance(task, Solve) and asked is DEFAULT_DTYPE:
        # The device searches in float32, and the host proves bounds for the model as it is given.
        context = nullcontext()
    elif asked is DEFAULT_DTYPE or asked == "float32":
        context = where_supported(np.float32)
        if isinstance(task, ModelTask | Fit | Benchmark):
            task = copy(task)
            task.dtype = "float32"
    else:
        terminal.say(f"note: a {profile().name.upper()} has no float64, so this runs on the CPU")
        context = on_host()
    with context:
        yield task
