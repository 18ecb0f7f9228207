"""From the words of a command line to a task."""

from collections.abc import Callable, Sequence
from typing import Literal

import cyclopts
from pydantic import ValidationError

from beliefjax.app.arguments.config_files import task_adapter, validation_message
from beliefjax.app.tasks import COMMANDS, Run, Task
from beliefjax.errors import InputError

_ACTIONS_ADVICE = (
    "actions is not a command, since its tables do not fit in flags. In a file such as costs.toml, "
    'write task = "actions", model = "fitted.npz", out = "costed.npz", and for each action a line '
    'like actions.replace = { cost = 100, effect = "restart" }. Then: beliefjax run costs.toml'
)
_REGIME_ADVICE = (
    "regime is not a command, since its stages do not fit in flags. In a file such as regime.toml, "
    'write task = "regime", data = "people.csv", outcome = "y", and for each decision a table '
    '[[stages]] with its treatment = "a" and covariates = ["x"]. Then: beliefjax run regime.toml'
)


def parse(words: Sequence[str]) -> Task | Run | None:
    """The task; or None after `--help` and `completion`, which do their printing here."""
    if words and words[0] == "regime":
        raise InputError(_REGIME_ADVICE)
    if words and words[0] == "actions":
        raise InputError(_ACTIONS_ADVICE)
    try:
        command, bound, _ = _parser(words).parse_args(words, print_error=False, exit_on_error=False)
        if isinstance(command, type):
            return task_adapter(command.__name__.lower()).validate_python(dict(bound.arguments))
        command(*bound.args, **bound.kwargs)
    except (ValidationError, cyclopts.CycloptsError) as error:
        raise InputError(_message(error)) from None
    return None


def _parser(words: Sequence[str] = ()) -> cyclopts.App:
    """If the words begin with a command, the parser knows only that one, which is quicker."""
    app = cyclopts.App(
        name="beliefjax",
        help="Filter, plan, solve and fit POMDPs, and evaluate policies from logged data.",
        # Unlike plain text, Markdown joins the lines of a docstring.
        help_format="markdown",
        default_parameter=cyclopts.Parameter(negative=()),
    )
    commands: dict[str, Callable[..., object]] = {**COMMANDS, "run": Run, "completion": _completion}
    if words and words[0] in commands:
        commands = {words[0]: commands[words[0]]}
    for position, (name, command) in enumerate(commands.items()):
        app.command(command, name=name, sort_key=position)
    return app


def _completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's completion script. For bash: source <(beliefjax completion bash)"""
    print(_parser().generate_completion(shell=shell))


def _message(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return validation_message(error)
    if (
        isinstance(error, cyclopts.MissingArgumentError)
        and error.argument is not None
        and error.command_chain
        and not error.keyword
        and not error.unused_tokens
    ):
        return f"{error.command_chain[-1]} needs {error.argument.name}; see its --help"
    cause = error.__cause__
    if (
        isinstance(error, cyclopts.CycloptsError)
        and isinstance(cause, ValidationError)
        and error.argument is not None
    ):
        return validation_message(cause, flag=error.argument.names[-1])
    return str(error)
