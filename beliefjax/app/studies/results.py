"""A study's outcomes as one tidy table, a summary, and the sections of its page."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from beliefjax.app.studies.folders import Outcome
from beliefjax.app.studies.jobs import Case, Job, Study
from beliefjax.reports.page import Picture, Section
from beliefjax.reports.plots.choice import picture
from beliefjax.reports.plots.sweeps import sweep
from beliefjax.reports.quantities import Quantity
from beliefjax.reports.text import span

Outcomes = Mapping[str, Outcome]
"""By each job's folder."""
SHOWN_JOBS = 2
"""Of each task, so many have their plots drawn."""
_MOST_COLUMNS = 8
_USUAL = "sndr"
"""The estimator to draw, where there is room for one."""


def _cell(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else json.dumps(value, default=str)


def _ends(job: Job, one: Quantity) -> str | None:
    if one.lower is None or np.isnan(one.lower):
        return None
    return "bounds" if one.value is None or job.keys["task"] == "solve" else "interval"


def tidy(study: Study, outcomes: Outcomes) -> pa.Table:
    """A row for each case, task and quantity."""
    rows = [
        (case, job, one)
        for case in study.cases
        for job in case.jobs
        for one in outcomes[job.place].quantities + outcomes[job.place].facts
    ]
    columns: dict[str, Any] = {}
    for key in study.outline.sweep:
        cells = [_cell(case.settings[key]) for case, _, _ in rows]
        mixed = len({float if type(x) is int else type(x) for x in cells}) > 1
        # The other headers are not among the tasks' keys, but for this one.
        columns[f"sweep.{key}" if key == "task" else key] = [*map(str, cells)] if mixed else cells
    columns["seed"] = pa.array([case.seed for case, _, _ in rows], pa.int64())
    columns["task"] = [job.name for _, job, _ in rows]
    columns["quantity"] = [one.quantity for _, _, one in rows]
    for key in Quantity._fields[1:]:
        cells = [getattr(one, key) for _, _, one in rows]
        columns[key] = pa.array(cells, pa.float64(), from_pandas=True)
    columns["ends"] = pa.array([_ends(job, one) for _, job, one in rows], pa.string())
    columns["warnings"] = [len(outcomes[job.place].warnings) for _, job, _ in rows]
    return pa.table(columns | {"folder": [job.place for _, job, _ in rows]})


def _cautions(study: Study, outcomes: Outcomes) -> list[str]:
    """What a table of numbers would hide."""
    jobs, lines = study.cases[0].jobs, []
    discounts = {job.name: outcomes[job.place].values.get("discount") for job in jobs}
    if len(set(discounts.values()) - {None}) > 1:
        each = ", ".join(f"{name} {x:g}" for name, x in discounts.items() if x is not None)
        lines.append(f"The tasks' discounts differ ({each}); a discount at the top sets them all.")
    warned = Counter(job.name for job in study.jobs if outcomes[job.place].warnings)
    for name, count in warned.items():
        first = next(x for j in study.jobs if j.name == name for x in outcomes[j.place].warnings)
        lines.append(f"Warning from {name}{f', in {count} jobs' * (count > 1)}: {first}")
    return lines


def _said(found: list[Quantity]) -> str:
    value, *ends = np.array([one[1:] for one in found], float).T
    if np.isnan(value).all():
        return "" if np.isnan(ends).all() else span(np.mean(ends, axis=1))
    return f"{value.mean():.5g}" + (f" ± {value.std(ddof=1):.2g}" if len(set(value)) > 1 else "")


def summary(study: Study, outcomes: Outcomes) -> tuple[list[dict[str, Any]], list[str]]:
    """A short table, with a column for each setting; and how to read it."""
    if len(study.cases) == 1:
        return tidy(study, outcomes).select(["task", *Quantity._fields]).to_pylist(), _cautions(
            study, outcomes
        )
    cells: dict[tuple, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    headers = [str(case._replace(seed=None)) or "mean" for case in study.cases]
    if len(study.outline.sweep) > 1 or len("".join(set(headers))) > 80:
        headers = [", ".join(map(str, case.settings.values())) for case in study.cases]
    shown = list(dict.fromkeys(headers))[:_MOST_COLUMNS]
    for case, header in zip(study.cases, headers, strict=True):
        for job in case.jobs if header in shown else ():
            for one in outcomes[job.place].quantities + outcomes[job.place].facts:
                cells[job.name, one.quantity][header].append(one)
    order = sorted(cells, key=lambda pair: [*study.outline.tasks].index(pair[0]))
    rows = [
        {"task": task, "quantity": quantity}
        | {x: _said(found) if (found := cells[task, quantity][x]) else "" for x in shown}
        for task, quantity in order
    ]
    lines = [f"Columns are by {', '.join(study.outline.sweep)}."] * bool(study.outline.sweep)
    lines += [f"These are the first {len(shown)} settings."] * (len(set(headers)) > len(shown))
    if (seeds := len({case.seed for case in study.cases})) > 1:
        lines.append(f"Cells are means ± standard deviations over {seeds} seeds.")
    return rows, lines + _cautions(study, outcomes)


def _swept(study: Study, outcomes: Outcomes, place: int, name: str) -> Iterator[Picture]:
    """Against the first key that this task depends on; each setting of the others is a line."""
    jobs = {case.jobs[place].place: case for case in reversed(study.cases)}
    cases = list(jobs.values())[::-1]
    keys = [key for key in study.outline.sweep if len({repr(x.settings[key]) for x in cases}) > 1]
    cases.sort(key=lambda case: int(case.jobs[place].place.rpartition("/")[2]))
    for field, most in (("quantities", 1 if len(keys) > 1 else None), ("facts", 1)):
        series = defaultdict(list)
        for case in cases:
            at = _cell(case.settings[keys[0]]) if keys else case.seed
            rest = str(Case({key: case.settings[key] for key in keys[1:]}, None, []))
            found = getattr(outcomes[case.jobs[place].place], field)
            found = sorted(found, key=lambda one: one.quantity != _USUAL)[:most]
            for one in found:
                series[rest or one.quantity].append((at, one))
        if series and found:
            title = f"{name}: {found[0].quantity if len(found) == 1 else 'values'}"
            yield picture(sweep(title, keys[0] if keys else "seed", series))


def sections(study: Study, outcomes: Outcomes) -> Iterator[Section]:
    """The summary, and then each task's first jobs. No job's warning is left out."""
    names, (rows, lines) = list(study.outline.tasks), summary(study, outcomes)
    each = [{case.jobs[i].place: case for case in study.cases[::-1]} for i in range(len(names))]
    swept = [_swept(study, outcomes, i, name) for i, name in enumerate(names) if len(each[i]) > 1]
    if len(outcomes) > 1:
        yield Section("Results", lines, rows, pictures=[one for some in swept for one in some])
    for name, cases in zip(names, each, strict=True):
        places = [job.place for job in study.jobs if job.name == name]
        for place in places[:SHOWN_JOBS]:
            one, title = outcomes[place], name + f" ({cases[place]})" * (len(places) > 1)
            yield Section(title, one.lines, one.rows, one.warnings, one.pictures)
        if rest := places[SHOWN_JOBS:]:
            said = [f"{cases[place]}: {x}" for place in rest for x in outcomes[place].warnings]
            lines = [f"Each has its result in {name}/NUMBER, and its rows in results.csv."]
            yield Section(f"{name}: {len(rest):,} more", lines, warnings=said)
