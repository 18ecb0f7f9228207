"""What a regime that the user gives would do for each person in a study."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from beliefjax.errors import InputError, located
from beliefjax.model.names import listing
from beliefjax.regimes.expressions import evaluate, require_labels
from beliefjax.regimes.people import Column, People, positions, spelled
from beliefjax.regimes.rules import Regime, Rule, columns_read, decide, rules_of
from beliefjax.regimes.stages import Stage, Timeline
from beliefjax.regimes.study import Study
from beliefjax.regimes.syntax import Node, parse

Given = Regime | Sequence[Any]
"""A learned regime; or for each stage a treatment, or an expression that gives one."""
Entry = str | Node | Rule


def _entries(regime: Given, stages: Sequence[Stage]) -> Sequence[Any]:
    entries: Any = getattr(regime, "regime", regime)
    entries = rules_of(entries) if isinstance(entries, Regime) else entries
    if isinstance(entries, Mapping):
        raise InputError("it must be a list, with the first stage's treatment first")
    if isinstance(entries, str) or not isinstance(entries, Sequence | np.ndarray):
        entries = [entries]
    if len(entries) != len(stages):
        raise InputError(f"it must have one entry for each of the {len(stages)} stages")
    return [one if isinstance(one, Rule) else spelled(one) for one in entries]


def possible_columns(regime: Given, stages: Sequence[Stage]) -> list[str]:
    """Until the data are read, a word may be a treatment or a column."""
    names = []
    for entry in _entries(regime, stages):
        with suppress(InputError):
            names += parse(entry).names if isinstance(entry, str) else columns_read(entry)
    return names


def resolve(
    regime: Given, stages: Sequence[Stage], people: People, timeline: Timeline
) -> list[Entry]:
    """For each stage a label, an expression or a rule, which uses only what was then known."""
    found: list[Entry] = []
    for k, (stage, entry) in enumerate(zip(stages, _entries(regime, stages), strict=True)):
        levels, _ = people.columns[stage.treatment].coded()
        if isinstance(entry, str) and positions([entry], levels)[0] >= 0:
            found.append(entry)
            continue
        with located(f"the rule for {stage.treatment}, whose treatments are {listing(levels)}"):
            found.append(parse(entry) if isinstance(entry, str) else entry)
            names = parse(entry).names if isinstance(entry, str) else columns_read(entry)
            for name in names:
                if name not in people.columns:
                    raise InputError(f"{name} is neither a column nor a treatment in quotes")
            timeline.require_known(names, k)
    return found


def _wanted(entry: Entry, people: People) -> tuple[Column, list[str]]:
    if isinstance(entry, str):
        return Column(np.zeros(len(people)), (entry,)), []
    if isinstance(entry, Node):
        require_labels(entry, people)
        return evaluate(entry, people), entry.names
    return Column.of(decide(entry, people), entry.treatments), columns_read(entry)


def gives(entries: Sequence[Entry], study: Study) -> list[np.ndarray]:
    """[K, n] for each stage. Only those who followed the regime so far must have an answer.

    Others who have none keep their own treatment; just a regression's fit looks at them.
    """
    people, found = study.people, []
    following = np.ones(len(people), bool)
    for stage, course, entry in zip(study.stages, study.courses, entries, strict=True):
        with located(f"the rule for {stage.treatment}"):
            wanted, names = _wanted(entry, people)
            codes, needed = wanted.among(course.treatments), following & course.deciding
            give = (codes == np.arange(len(course.treatments))[:, None]) & course.open
            if (wrong := needed & ~give.any(0)).any():
                row = int(wrong.argmax())
                if (label := wanted.label(row)) is None:
                    cells = people.cells(names, row).items()
                    history = ", ".join(f"{name} is {x or 'empty'}" for name, x in cells)
                    people.fail(wrong, f"it gives nothing where {history}")
                options = [
                    x for x, ok in zip(course.treatments, course.open[:, row], strict=True) if ok
                ]
                people.fail(wrong, f"it gives {label}, where the choice is of {listing(options)}")
        found.append(np.where(give.any(0), give, course.took))
        following &= (give & course.took).any(0) | ~course.deciding
    return found
