"""`results.csv`: a study's results in long form, with a row for each case, task and quantity."""

import json
import math
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from beliefjax.app.studies.jobs import Case, Job, Study
from beliefjax.app.studies.records import JobResults
from beliefjax.reports.frames import quantity_columns
from beliefjax.reports.quantities import Quantity


class ResultRow(NamedTuple):
    """One quantity that one job gave, in one of the cases that share that job."""

    case: Case
    job: Job
    quantity: Quantity


def result_rows(cases: list[Case], results: JobResults) -> Iterator[ResultRow]:
    """Every quantity of these cases."""
    for case in cases:
        for job in case.jobs:
            result = results[job.subfolder]
            for quantity in result.quantities + result.facts:
                yield ResultRow(case=case, job=job, quantity=quantity)


def results_table(study: Study, results: JobResults) -> pa.Table:
    """The swept keys, and then the columns that the manual lists."""
    rows = list(result_rows(study.cases + ([study.chosen] if study.chosen else []), results))
    folds, criterion = study.config.validation
    validated = {}
    if folds is not None:
        validated["fold"] = pa.array([row.case.fold and row.case.fold.number for row in rows])
    if criterion is not None:
        validated["chosen"] = pa.array([row.case is study.chosen for row in rows])
    # Only a sweep over a task that is named "task" could clash with one of the fixed headers.
    swept_columns = {
        ("sweep.task" if key == "task" else key): _swept_column(key, rows)
        for key in study.config.sweep
    }
    return pa.table(
        {
            **swept_columns,
            "seed": pa.array([row.case.seed for row in rows], pa.int64()),
            **validated,
            "task": [row.job.name for row in rows],
            **quantity_columns([row.quantity for row in rows]),
            "ends": pa.array([_meaning_of_ends(row) for row in rows], pa.string()),
            "warnings": [len(results[row.job.subfolder].warnings) for row in rows],
            "folder": [row.job.subfolder for row in rows],
        }
    )


def setting_cell(value: object) -> str | float:
    """A swept value as one cell: a list or a table is written as JSON."""
    return value if isinstance(value, str | int | float) else json.dumps(value, default=str)


def _swept_column(key: str, rows: list[ResultRow]) -> list[str | float]:
    """A column has one type, so a mix of numbers, booleans and text all becomes text."""
    cells = [setting_cell(row.case.settings[key]) for row in rows]
    types = {float if type(cell) is int else type(cell) for cell in cells}
    return [str(cell) for cell in cells] if len(types) > 1 else cells


def _meaning_of_ends(row: ResultRow) -> str | None:
    """Whether `lower` and `upper` are a confidence "interval" or "bounds"; None if empty."""
    quantity = row.quantity
    if quantity.lower is None or math.isnan(quantity.lower):
        return None
    is_optimum = row.job.keys["task"] == "solve" and quantity.quantity == "value"
    return "bounds" if quantity.value is None or is_optimum else "interval"
