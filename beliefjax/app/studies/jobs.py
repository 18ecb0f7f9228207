"""From an outline to the jobs of a study, all checked before any runs."""

import json
import os
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from beliefjax.app import tasks
from beliefjax.app.arguments import Paths, choices, plain_key
from beliefjax.app.configs import adapter, task_of
from beliefjax.app.execution import command_of
from beliefjax.app.studies.outline import Keys, Outline
from beliefjax.errors import InputError, located
from beliefjax.loading import built_in

_FILES = {
    "simulate": ("log", "log.parquet"),
    "fit": ("model", "model.npz"),
    "solve": ("policy", "policy.npz"),
    "improve": ("policy", "policy.csv"),
    "regime": ("regime", "regime.npz"),
    "filter": ("table", "beliefs.parquet"),
    "plan": ("table", "plan.parquet"),
    "recommend": ("table", "advice.csv"),
}
"""What each kind of task writes, and under which name unless `out` gives one."""
_READERS = {
    "log": ("log",),
    "model": ("model", "initial", "reference"),
    "policy": ("policy", "leaves", "resume", "target", "versus", "behaviour_table"),
    "regime": ("regime", "regimes"),
    "behaviour": ("behaviour",),
}
_ALONE = ("json", "timings", "report", "coordinator", "processes", "process")
RESULT = "result.json"


class Job(NamedTuple):
    """One task with one set of arguments. Cases that agree so far share it."""

    name: str
    place: str
    """Its folder within the run's."""
    keys: Keys
    """Those that are not at their default. A path that starts with @ is within the run's folder."""

    def task(self, folder: str) -> tasks.Task:
        """With its files in this folder."""

        def path(key: str, given: str) -> str:
            within = f"@{self.place}/{given}" if key in tasks.WRITTEN else given
            return os.path.join(folder, within[1:]) if within.startswith("@") else within

        keys = dict(self.keys)
        return task_of(keys.pop("task"), keys, Paths(path, chained=True))


class Case(NamedTuple):
    """One combination of the swept values, with one seed."""

    settings: Keys
    seed: int | None
    jobs: list[Job]

    def __str__(self) -> str:
        named = self.settings | ({} if self.seed is None else {"seed": self.seed})
        return ", ".join(f"{key} = {value}" for key, value in named.items())


@dataclass
class Study:
    """Making one checks all its cases."""

    outline: Outline
    paths: Paths
    cases: list[Case] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    """From each outside file as it was given, to its whole path."""
    _jobs: dict[str, dict[str, Job]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for settings, seed in self.outline.cases():
            case, given = Case(settings, seed, []), self.outline.keys(settings, seed)
            for name, keys in given.items():
                where = [f"tasks.{name}"] * self.outline.chained
                with located(*where, *[f"with {case}"] * bool(settings)):
                    case.jobs.append(self._job(name, keys, case.jobs))
            self.cases.append(case)

    @property
    def jobs(self) -> list[Job]:
        """Each one once, in the order in which they run."""
        return list({job.place: job for case in self.cases for job in case.jobs}.values())

    def _earlier(self, before: list[Job], reader: str, key: str, given: str) -> str:
        name, _, output = plain_key(given[1:]).partition(".")
        jobs = {job.name: job for job in before}
        if name not in jobs:
            cause = choices(name, jobs) if jobs else "this is the first"
            raise InputError(f'{key} is "{given}", and no earlier task has that name; {cause}')
        kind, written = self.outline.kinds[name], jobs[name].keys.get(output or "out")
        if output not in ("", "out", "behaviour_out") or written is None:
            raise InputError(f'{key} is "{given}", and {name} writes no such file')
        what = _FILES.get(kind, ["table"])[0]
        if kind == "convert":
            what = "policy" if "policy" in jobs[name].keys else "model"
        what = "behaviour" if output == "behaviour_out" else what
        if key not in _READERS.get(what, ()) and (reader, what) != ("check", "log"):
            raise InputError(f'{key} is "{given}", which is a {what}')
        return f"@{jobs[name].place}/{written}"

    def _path(self, before: list[Job], reader: str, key: str, given: str) -> str:
        if key in tasks.WRITTEN:
            if os.path.basename(given) != given or given in (".", "..", RESULT):
                raise InputError(
                    f'{key} is "{given}"; it goes in the run\'s folder, so give a name'
                )
            return given
        if given.startswith("@") and self.outline.chained:
            return self._earlier(before, reader, key, given)
        path = os.path.abspath(self.paths.locate(key, given))
        if os.path.exists(path):
            self.inputs[given] = path
        elif key in _READERS["model"] and not os.path.splitext(given)[1]:
            built_in(given)
        else:
            raise InputError(f"{key}: {path}: no such file")
        return path

    def _is_read(self, name: str) -> bool:
        text = json.dumps(
            [self.outline.tasks, self.outline.shared, self.outline.sweep], default=str
        )
        return any(f'"@{name}{end}' in text.lower().replace("-", "_") for end in '".')

    def _job(self, name: str, keys: Keys, before: list[Job]) -> Job:
        kind, paths = (
            self.outline.kinds[name],
            partial(self._path, before, self.outline.kinds[name]),
        )
        task: Any = task_of(kind, keys, Paths(paths, self.outline.chained))
        for key in _ALONE:
            if getattr(task, key, None) not in (None, False):
                raise InputError(f"{key} is for a task that runs alone, with no folder")
        # A log is large, so it is kept only if it is asked for.
        wanted = self._is_read(name) if kind == "simulate" else getattr(task, "learns", True)
        if kind in _FILES and wanted:
            task.out = task.out or _FILES[kind][1]
        if getattr(task, "fit_behaviour", False):
            task.behaviour_out = task.behaviour_out or "behaviour.csv"
        command_of(task).check(task)
        own = {"task": kind} | adapter(kind).dump_python(task, mode="json", exclude_defaults=True)
        known = self._jobs.setdefault(name, {})
        several = self.outline.sweep or "seeds" in self.outline.own
        job = Job(name, f"{name}/{len(known) + 1}" if several else name, own)
        return known.setdefault(json.dumps(own), job)

    def resolved(self) -> Keys:
        """A config that runs the same study from anywhere, with every default written out."""
        outline, first = self.outline, self.cases[0]

        def whole(value: Any) -> Any:
            if isinstance(value, list):
                return [*map(whole, value)]
            if isinstance(value, dict):
                return {key: whole(one) for key, one in value.items()}
            return self.inputs.get(value, value) if isinstance(value, str) else value

        tables: dict[str, Keys] = {}
        swept = [outline.targets(key) for key in outline.sweep]
        for name, keys in outline.keys(first.settings, first.seed).items():
            kind = outline.kinds[name]
            usual = adapter(kind).dump_python(first.jobs[len(tables)].task(""), exclude_none=True)
            usual = {key: x for key, x in usual.items() if key not in (*_ALONE, *tasks.WRITTEN)}
            table = {"task": kind} | usual | whole(keys)
            table |= {key: keys[key] for key in tasks.WRITTEN if key in keys}
            left = [path[0] for names, path in swept if name in names and len(path) == 1]
            left += ["seed"] * ("seeds" in outline.own and outline.draws_seed(name))
            tables[name] = {key: x for key, x in table.items() if key not in left}
        own = {key: x for key, x in outline.own.items() if key != "folder"}
        body = {"tasks": tables} if outline.chained else next(iter(tables.values()))
        return own | body | ({"sweep": whole(outline.sweep)} if outline.sweep else {})
