"""A config file's shape: its tasks, what is swept, and what the command line changes."""

import copy
import math
import re
import tomllib
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from beliefjax.app.arguments import choices, plain_key, plain_keys, require_keys
from beliefjax.app.tasks import TASKS
from beliefjax.errors import InputError, located

MOST_CASES, MOST_TASKS = 10_000, 100
_OWN_KEYS = ("tasks", "sweep", "seeds", "folder", "title")
_SEED_STRIDE = 10**6
_UNSHARED = {("simulate", "horizon"), ("fit", "steps")}
"""These mean something else than the other tasks' keys of their name."""
Keys = dict[str, Any]


def _table(name: str, given: Any) -> Keys:
    if not isinstance(given, dict):
        raise InputError(f"{name} must be a table, written [{name}]")
    return given


def _dotted(table: Keys, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _put(keys: Any, path: Sequence[str], value: Any) -> None:
    """Lists count from 1. Users' own names keep their spelling."""
    word, *rest = path
    key: Any = word
    if isinstance(keys, list):
        if word not in [str(place + 1) for place in range(len(keys))]:
            raise InputError(f'"{word}" is not a place in that list; use 1 to {len(keys)}')
        key = int(word) - 1
    elif not isinstance(keys, dict):
        raise InputError(f'{keys!r:.40} is one value, and has no key "{word}"')
    elif word not in keys:
        key = next((one for one in keys if plain_key(one) == plain_key(word)), word)
        keys.setdefault(key, {})
    if rest:
        _put(keys[key], rest, value)
    else:
        keys[key] = copy.deepcopy(value)


def _kind(name: str | None, keys: Keys) -> str:
    kind = str(keys.pop("task", name or "")).strip().lower()
    if kind not in TASKS:
        cause = f'there is no task "{kind}"' if kind else "the key task is missing"
        raise InputError(
            f"{cause}; {choices(kind, TASKS)}" + '; or add task = "…"' * (kind == name)
        )
    return kind


def _seeds(given: Any) -> list[int]:
    seeds = list(range(min(given, MOST_CASES + 1))) if type(given) is int else given
    if not (isinstance(seeds, list) and seeds and all(type(x) is int and x >= 0 for x in seeds)):
        raise InputError(f"seeds is {given!r:.40}; it must be a count, or a list such as [0, 1, 2]")
    if len(set(seeds)) < len(seeds):
        raise InputError("seeds lists one twice")
    return seeds


def typed(text: str) -> Any:
    """A value from the command line: as TOML reads it, or else as text."""
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        return tomllib.loads(f"value = {text}")["value"]
    return text


@dataclass
class Outline:
    """Nothing in it is yet checked against the kind of value that its key needs."""

    chained: bool
    """Whether it has [tasks]; otherwise its one task is named for its kind."""
    kinds: dict[str, str]
    tasks: dict[str, Keys]
    shared: Keys
    sweep: dict[str, list]
    own: Keys
    """`seeds`, `folder` and `title`, where they are given."""

    @staticmethod
    def of(given: Keys) -> "Outline":
        """From the file's tables."""
        keys = plain_keys(given)
        own = {key: keys.pop(key) for key in _OWN_KEYS if key in keys}
        sweep = dict(_dotted(_table("sweep", own.pop("sweep", {}))))
        if "tasks" not in own:
            kind = _kind(None, keys)
            require_keys(kind, keys, TASKS[kind], _OWN_KEYS)
            return Outline(False, {kind: kind}, {kind: keys}, {}, sweep, own)
        listed = own.pop("tasks")
        if "task" in keys or not isinstance(listed, dict) or not 0 < len(listed) <= MOST_TASKS:
            raise InputError(f"give one task, or else 1 to {MOST_TASKS} tables [tasks.NAME]")
        kinds, tasks = {}, {}
        for name, table in plain_keys(listed).items():
            with located(f"tasks.{name}"):
                if not re.fullmatch(r"\w{1,60}", name) or name in _OWN_KEYS:
                    raise InputError("name it with letters, digits and _, and not as a study's key")
                tasks[name] = plain_keys(_table(f"tasks.{name}", table))
                kinds[name] = _kind(name, tasks[name])
        return Outline(True, kinds, tasks, keys, sweep, own)

    @property
    def is_study(self) -> bool:
        """Whether it needs a folder."""
        return bool(self.chained or self.sweep or self.own.keys() & {"seeds", "folder"})

    def _takes(self, name: str) -> list[str]:
        return [field.name for field in fields(TASKS[self.kinds[name]])]

    def targets(self, key: str) -> tuple[list[str], list[str]]:
        """The tasks that a dotted key reaches, and its path within each."""
        first, *rest = re.sub(r"^tasks\.", "", key.strip(), flags=re.I).split(".")
        if (first := plain_key(first)) in self.tasks and rest:
            require_keys(first, [inner := plain_key(rest[0])], TASKS[self.kinds[first]])
            return [first], [inner, *rest[1:]]
        takers = [name for name in self.tasks if first in self._takes(name)]
        if not takers:
            known = {*self.tasks, *_OWN_KEYS}.union(*map(self._takes, self.tasks))
            raise InputError(f'no task has the key "{first}"; {choices(first, sorted(known))}')
        own = [x for x in takers if first in self.tasks[x] or (self.kinds[x], first) in _UNSHARED]
        if not (free := [x for x in takers if not self.chained or x not in own]):
            raise InputError(f"no task takes {first} from the top; write {takers[0]}.{key}")
        return free, [first, *rest]

    def override(self, key: str, value: Any) -> None:
        """Set a key. If it was swept, it no longer is."""
        first, _, rest = key.strip().partition(".")
        if plain_key(first) in ("seeds", "folder", "title") and not rest:
            self.own[plain_key(first)] = value
            return
        swept = plain_key(first) == "sweep"
        names, path = target = self.targets(rest if swept else key)
        self.sweep = {k: x for k, x in self.sweep.items() if self.targets(k) != target}
        if swept:
            self.sweep[rest] = value
        elif self.chained and not rest:
            self.shared[path[0]] = value
        else:
            for name in names:
                if path[0] in self.shared and path[1:]:
                    self.tasks[name].setdefault(path[0], copy.deepcopy(self.shared[path[0]]))
                _put(self.tasks[name], path, value)

    def cases(self) -> Iterator[tuple[Keys, int | None]]:
        """Each combination of the swept values, with each seed."""
        for key, values in self.sweep.items():
            if not isinstance(values, list) or not values:
                raise InputError(f"sweep.{key} is {values!r:.40}; it must be a list of values")
            if len(set(map(repr, values))) < len(values):
                raise InputError(f"sweep.{key} lists a value twice")
            if self.targets(key)[1] == ["seed"]:
                raise InputError(f"sweep.{key}: write seeds = {values} at the top instead")
        seeds: Any = _seeds(self.own["seeds"]) if "seeds" in self.own else [None]
        if math.prod(map(len, [seeds, *self.sweep.values()])) > MOST_CASES:
            raise InputError(f"the sweep has over {MOST_CASES:,} cases, which is the limit")
        if "seeds" in self.own and not any(map(self.draws_seed, self.tasks)):
            raise InputError(
                "seeds would change nothing: each task has its own seed, or takes none"
            )
        for *values, seed in product(*self.sweep.values(), seeds):
            yield dict(zip(self.sweep, values, strict=True)), seed

    def draws_seed(self, name: str) -> bool:
        """Whether the task's seed follows from the case's."""
        return "seed" in self._takes(name) and "seed" not in self.tasks[name]

    def keys(self, settings: Keys, seed: int | None) -> dict[str, Keys]:
        """Each task's keys in one case. Their seeds differ, so that no two share their draws."""
        tasks = copy.deepcopy(self.tasks)
        for key, value in [*self.shared.items(), *settings.items()]:
            names, path = self.targets(key)
            for name in names:
                _put(tasks[name], path, value)
        if seed is not None and "seed" in self.shared:
            raise InputError("give seed or seeds, not both")
        first = self.shared.get("seed", seed or 0)
        for name in tasks:
            if self.draws_seed(name) and type(first) is int:
                tasks[name]["seed"] = first + self.chained * _SEED_STRIDE * (
                    zlib.crc32(name.encode()) % _SEED_STRIDE
                )
        return tasks
