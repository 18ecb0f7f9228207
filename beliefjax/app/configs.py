"""A task from a TOML file, whose `task` names a command and whose other keys are its arguments."""

import os
import tomllib

from pydantic import TypeAdapter, ValidationError

from beliefjax.app.arguments import choices, plain_keys, require_keys
from beliefjax.app.tasks import TASKS, Task
from beliefjax.errors import InputError, located
from beliefjax.formats import files


def explain(error: ValidationError, flag: str = "") -> str:
    """Pydantic's complaints, in a line. They are about keys, or else about `flag`."""
    problems = []
    for problem in error.errors():
        key = flag or ".".join(str(x + 1 if isinstance(x, int) else x) for x in problem["loc"])
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        if problem["type"] == "missing":
            problems.append(f"{key} is missing")
        elif isinstance(problem["input"], dict):
            problems.append(f"{key}: {cause}")
        else:
            problems.append(f"{key} is {problem['input']!r}; {cause}")
    return "; ".join(problems)


def read_config(path: str) -> Task:
    """The task, checked whole. Its paths are relative to the file."""
    with files.reading(path) as file:
        text = files.as_text(file, path).read()
    with located(path):
        try:
            given = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"this is not TOML: {error}") from None
        keys = plain_keys(given)
        name = str(keys.pop("task", "")).strip().lower()
        if name not in TASKS:
            cause = f'there is no task "{name}"' if name else "the key task is missing"
            raise InputError(f"{cause}; {choices(name, TASKS)}")
        require_keys(name, keys, TASKS[name])
        try:
            return TypeAdapter(TASKS[name]).validate_python(keys, context=os.path.dirname(path))
        except ValidationError as error:
            raise InputError(explain(error)) from None
