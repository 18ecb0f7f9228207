"""`run`: the task in a config file, or a whole study."""

import os
from collections.abc import Iterator
from typing import Any

from beliefjax.app.arguments import Paths, plain_key
from beliefjax.app.configs import read_tables, task_of
from beliefjax.app.execution import execute
from beliefjax.app.studies.outline import Outline, typed
from beliefjax.app.tasks import Run
from beliefjax.app.terminal import Report, Terminal
from beliefjax.errors import InputError, located


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _texts(one)


def _changes(given: Run) -> list[tuple[str, Any]]:
    changes = []
    for setting in given.set:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: write it as KEY=VALUE")
        is_text = plain_key(key) in ("folder", "title")
        changes.append((key.strip(), value if is_text else typed(value.strip())))
    flags = {key: getattr(given, key) for key in ("folder", "report", "process")}
    return changes + [(key, value) for key, value in flags.items() if value is not None]


def run(given: Run, terminal: Terminal) -> Report:
    """The config's own `json` and `timings` are set on `given`."""
    tables, changes = read_tables(given.config), _changes(given)
    with located(given.config):
        outline = Outline.of(tables)
    for key, value in changes:
        with located(f"setting {key}"):
            outline.override(key, value)
    base, said = os.path.dirname(given.config), {*_texts([value for _, value in changes])}
    with located(given.config):
        top = outline.shared if outline.chained else next(iter(outline.tasks.values()))
        for flag in ("json", "timings"):
            if not isinstance(wanted := top.pop(flag, False), bool):
                raise InputError(f"{flag} must be true or false")
            setattr(given, flag, getattr(given, flag) or wanted)
        for key in ("folder", "title"):
            if not isinstance(text := outline.own.get(key, key), str) or not text or "\0" in text:
                raise InputError(f"{key} must be text, in quotes")
        paths = Paths.beside(base, said)
        if not outline.is_study:
            task = task_of(next(iter(outline.kinds)), top, paths)
            task.json = given.json
    if not outline.is_study:
        return execute(task, terminal)
    return _study(given, outline, paths, terminal)


def _study(given: Run, outline: Outline, paths: Paths, terminal: Terminal) -> Report:
    # These import Matplotlib, which takes longer than many a task.
    from beliefjax.app.studies.jobs import Study
    from beliefjax.app.studies.running import run_study

    if "folder" in outline.own:
        outline.own["folder"] = paths.locate("folder", outline.own["folder"])
    with located(given.config):
        study = Study(outline, paths)
    return run_study(study, given.config, terminal, overwrite=given.overwrite, listed=given.json)
