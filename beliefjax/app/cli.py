"""The command line: parse, run one task, print its report, and choose the exit status."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Literal, NoReturn

import cyclopts
import platformdirs
from pydantic import ValidationError

from beliefjax.app.configs import explain
from beliefjax.app.tasks import COMMANDS, Run, Task
from beliefjax.app.terminal import Terminal
from beliefjax.errors import InputError, LostProcessError

BAD_INPUT, LOST_PROCESS = 2, 3


def _completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's completion script. For bash: source <(beliefjax completion bash)"""
    print(_parser().generate_completion(shell=shell))


def _parser() -> cyclopts.App:
    app = cyclopts.App(
        name="beliefjax",
        help="Decisions when the state is hidden, or only logged data exist.",
        help_format="plaintext",
        default_parameter=cyclopts.Parameter(negative=()),
    )
    commands: dict[str, Callable[..., Any]] = {**COMMANDS, "run": Run, "completion": _completion}
    for order, (name, task) in enumerate(commands.items()):
        app.command(task, name=name, sort_key=order)
    return app


def run(words: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    terminal = Terminal()
    try:
        command, bound, _ = _parser().parse_args(words, print_error=False, exit_on_error=False)
        task = command(*bound.args, **bound.kwargs)
        if isinstance(task, Task | Run):
            with terminal:
                # Only from here on is JAX imported.
                if isinstance(task, Run):
                    report = import_module("beliefjax.app.commands.run").run(task, terminal)
                else:
                    report = import_module("beliefjax.app.execution").execute(task, terminal)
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
