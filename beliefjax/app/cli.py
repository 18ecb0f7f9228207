"""The command line: parse, run one task, print its report, and choose the exit status."""

import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import fields
from importlib import import_module
from typing import NoReturn

import cyclopts
import platformdirs
from pydantic import ValidationError

from beliefjax.app import arguments
from beliefjax.app.configs import explain, read_config
from beliefjax.app.tasks import COMMANDS, SharedTask, Task
from beliefjax.app.terminal import Terminal
from beliefjax.errors import InputError, LostProcessError

BAD_INPUT, LOST_PROCESS = 2, 3


def _from_config(
    config: str,
    *,
    json: arguments.Json = False,
    timings: arguments.Timings = False,
    process: arguments.Process = None,
) -> Task:
    """Run the task in a config file.

    Parameters
    ----------
    config
        A TOML file: `task` names a command, and the other keys are its arguments.
    """
    task = read_config(config)
    task.json, task.timings = task.json or json, task.timings or timings
    if process is not None:
        if not isinstance(task, SharedTask):
            raise InputError(f"{config}: this task runs in one process")
        task.process = process
    return task


def _parser() -> cyclopts.App:
    app = cyclopts.App(
        name="beliefjax",
        help="Decisions when the state is hidden, or only logged data exist.",
        help_format="plaintext",
        default_parameter=cyclopts.Parameter(negative=()),
    )
    commands: dict[str, Callable[..., Task]] = {**COMMANDS, "run": _from_config}
    for order, (name, task) in enumerate(commands.items()):
        app.command(task, name=name, sort_key=order)
    return app


def _refuse_to_overwrite_an_input(task: Task) -> None:
    paths = {f.name: getattr(task, f.name) for f in fields(task)}
    paths = {k: v for k, v in paths.items() if isinstance(v, str) and os.path.isfile(v)}
    for out in [paths.pop(key) for key in ("out", "entries", "behaviour_out") if key in paths]:
        for name, path in paths.items():
            if name not in ("resume", "initial") and os.path.samefile(out, path):
                raise InputError(
                    f"{out}: this is also the {name}; write the result to another file"
                )


def run(words: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    terminal = Terminal()
    try:
        command, bound, _ = _parser().parse_args(words, print_error=False, exit_on_error=False)
        task = command(*bound.args, **bound.kwargs)
        if isinstance(task, Task):
            _refuse_to_overwrite_an_input(task)
            module = import_module(f"beliefjax.app.commands.{type(task).__name__.lower()}")
            with warnings.catch_warnings(action="default", category=UserWarning), terminal:
                warnings.showwarning = lambda message, *_: terminal.say(f"warning: {message}")
                with import_module("beliefjax.app.cluster").placed(task):
                    report = module.run(task, terminal)
            terminal.show(report, as_json=task.json, timings=task.timings)
        return 0
    except InputError as error:
        terminal.say(f"error: {error}")
    except LostProcessError as error:
        terminal.say(f"error: {error}")
        return LOST_PROCESS
    except ValidationError as error:
        terminal.say(f"error: {explain(error)}")
    except cyclopts.CycloptsError as error:
        if isinstance(error.__cause__, ValidationError) and error.argument is not None:
            terminal.say(f"error: {explain(error.__cause__, error.argument.names[-1])}")
        else:
            terminal.say(f"error: {error}")
    return BAD_INPUT


def _terminate(number: int, _: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def main() -> None:
    """The program. It alone changes JAX's settings, through variables that JAX reads on import."""
    os.environ["JAX_ENABLE_X64"] = "1"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("beliefjax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Unwind on a polite kill too, so that no partial file stays behind.
    signal.signal(signal.SIGTERM, _terminate)
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt as stop:
        # An ordinary exit would wait for a compiled kernel to finish.
        os._exit(128 + (stop.args[0] if stop.args else signal.SIGINT))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    if status == LOST_PROCESS:
        # An ordinary exit would wait for the others.
        os._exit(status)
    sys.exit(status)
