"""A task from a TOML file, whose `task` names a command and whose other keys are its arguments."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Iterable

from pydantic import TypeAdapter, ValidationError

from beliefjax.app.tasks import TASKS, Task
from beliefjax.errors import InputError, located
from beliefjax.formats import files


def _choices(word: object, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(str(word), known, 1)
    return f'did you mean "{near[0]}"?' if near else f"use one of {', '.join(known)}"


def explain(error: ValidationError, flag: str = "") -> str:
    """Pydantic's complaints, in a line. They are about keys, or else about `flag`."""
    problems = []
    for problem in error.errors():
        key = flag or ".".join(map(str, problem["loc"]))
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        missing = problem["type"] == "missing"
        problems.append(
            f"{key} is missing" if missing else f"{key} is {problem['input']!r}; {cause}"
        )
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
        keys = {key.lower().replace("-", "_"): value for key, value in given.items()}
        if len(keys) < len(given):
            raise InputError("a key is given twice, in two spellings")
        name = str(keys.pop("task", "")).strip().lower()
        if name not in TASKS:
            cause = f'there is no task "{name}"' if name else "the key task is missing"
            raise InputError(f"{cause}; {_choices(name, TASKS)}")
        known = [field.name for field in dataclasses.fields(TASKS[name])]
        for key in keys:
            if key not in known:
                raise InputError(f'{name} has no key "{key}"; {_choices(key, known)}')
        try:
            return TypeAdapter(TASKS[name]).validate_python(keys, context=os.path.dirname(path))
        except ValidationError as error:
            raise InputError(explain(error)) from None
