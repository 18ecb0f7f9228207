"""`beliefjax forecast`: what follows each episode, and how long it has until a set of states."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from beliefjax.app.arguments.types import parse_columns, parse_constants
from beliefjax.app.io.episode_blocks import filtered_blocks
from beliefjax.app.io.inputs import log_reader, stream_with_progress
from beliefjax.app.io.models import load_task_model
from beliefjax.app.io.tables import require_table_names
from beliefjax.app.report import Report, attributes
from beliefjax.app.tasks import Forecast
from beliefjax.app.terminal import Terminal
from beliefjax.data.failures import FAILED
from beliefjax.data.tables.writing import table_writer, vectors
from beliefjax.errors import InputError
from beliefjax.forecasting.accuracy import LifeErrors
from beliefjax.forecasting.first_passage import TimeUntil, state_mask, time_until
from beliefjax.forecasting.forecast import SYMBOL, forecast
from beliefjax.forecasting.forecast import Forecast as Forecasted
from beliefjax.forecasting.origin import Beliefs, moving_covariates
from beliefjax.formats.lives import read_lives
from beliefjax.model.names import counted, listing
from beliefjax.model.pomdp import POMDP
from beliefjax.reports.advice.lives import errors_line
from beliefjax.reports.answer import Answer
from beliefjax.reports.quantities import Quantity, scalars

_SHOWN_ROWS = 10
_SHOWN_COLUMNS = 8
_SUMMARIES = ("mean", "median", "lower", "upper")
_CAVEAT = "The intervals take the model as true: they leave out the error of its fit."

Columns = dict[str, Any]


def check(task: Forecast) -> None:
    """The output must be a table, and the future must be stated in full."""
    require_table_names(task.out)
    if task.log is None and (task.truth or task.subset):
        raise InputError("--truth and --subset concern a log's episodes; give a log too")
    _future_covariates(task)
    if isinstance(actions := _future_actions(task), list):
        if task.until or task.cap or task.truth:
            raise InputError("a remaining life needs one action in --future-actions, to repeat")
        if task.ahead not in (None, len(actions)):
            raise InputError(f"--ahead is {task.ahead}, and --future-actions has {len(actions)}")


def run(task: Forecast, terminal: Terminal) -> Report:
    """Forecast a block of episodes at a time. Only their lives stay in memory."""
    model = load_task_model(task, terminal, needs_discount=False)
    ahead, until = _questions(task, model)
    arguments: dict[str, Any] = {
        "action": _future_actions(task),
        "level": task.level,
        "covariates": _future_covariates(task),
    }
    report, lives, listed = Report(model=model), [], []
    count = unknown = 0
    with ExitStack() as stack:
        append = task.out and stack.enter_context(table_writer(task.out, _vector_labels(model)))
        for adapted, episodes, beliefs in _origins(task, model, terminal):
            coming = life = None
            with terminal.timing("forecasting"):
                if ahead:
                    coming = forecast(adapted, beliefs, ahead, seed=task.seed, **arguments)
                if until:
                    life = time_until(
                        adapted,
                        beliefs,
                        until,
                        inclusive=False,
                        cap=task.cap,
                        steps=ahead,
                        **arguments,
                    )
                coming, life = jax.device_get((coming, life))
            table = _table(model, episodes, coming, life)
            if count == 0:
                report.plotted = [result for result in (life, coming) if result is not None]
                report.rows = [] if coming is None else _shown(model, table)
            count += len(episodes)
            unknown += np.isnan(life.mean if coming is None else coming.states[:, 0, 0]).sum()
            if life is not None:
                lives.append(pa.table({"episode": episodes} | _life_columns(life)))
            if append:
                append(table)
            elif task.json:
                listed += table.to_pylist()

    if unknown:
        terminal.warn(
            f"{unknown:,} of {count:,} episodes have no forecast: the model rules them out, or "
            "depends on a last value that is missing"
        )
    report.values = {"count": count, "ahead": ahead, "until": until} | attributes(
        task, ("cap", "level")
    )
    report.facts = scalars(report.values, "count")
    if coming is not None:
        method = "" if coming.exact else " They come from sampled paths."
        report.lines.append(
            f"Forecasts of {counted(count, 'episode')}, up to {counted(ahead or 0, 'step')} ahead, "
            f"with {100 * task.level:g}% intervals.{method} --out or --json gives them all."
        )
    if until:
        _report_lives(task, pa.concat_tables(lives), until, report)
    report.lines.append(_CAVEAT)
    if task.out is not None:
        report.note_written(task.out)
    elif task.json:
        report.values["forecasts"] = listed
    return report


def _future_actions(task: Forecast) -> str | list[str] | None:
    if task.future_actions is None:
        return task.action
    actions = [name.strip() for name in task.future_actions.split(",")]
    return actions if len(actions) > 1 else actions[0]


def _future_covariates(task: Forecast) -> dict[str, float]:
    values = {} if task.future_covariates is None else parse_constants(task.future_covariates)
    if values is None:
        raise InputError(f'--future-covariates is "{task.future_covariates}"; write NAME=NUMBER')
    return values


def _questions(task: Forecast, model: POMDP) -> tuple[int | None, list[str] | None]:
    """The steps ahead and the target states. With neither, whichever suits the model."""
    actions = _future_actions(task)
    if actions is None and len(model.actions) > 1:
        raise InputError(
            f"the model has several actions ({listing(model.actions)}); say which are to come with "
            "--future-actions, or with --action if the log has none"
        )
    ahead = len(actions) if isinstance(actions, list) else task.ahead
    if task.until is not None:
        is_target = state_mask(model, task.until.split(","))
        return ahead, np.array(model.states)[is_target].tolist()
    if FAILED.name in model.states and (task.cap or task.truth or not ahead):
        return ahead, [FAILED.name]
    if task.cap or task.truth:
        raise InputError("--cap and --truth concern a remaining life; name its end with --until")
    return ahead or 1, None


def _origins(
    task: Forecast, model: POMDP, terminal: Terminal
) -> Iterator[tuple[POMDP, np.ndarray, Beliefs]]:
    """For each block, the model to use, the episodes' labels, and what to forecast from."""
    if task.log is None:
        yield model, np.zeros(1, int), np.asarray(model.start)
        return
    log = stream_with_progress(task.log, log_reader(task, model, action=task.action), terminal)
    model = log.template.adapt(model)
    # Only the log knows the present values of covariates.
    has_covariates = getattr(model.kernel, "covariates", ()) or moving_covariates(model.kernel)
    for block in filtered_blocks(model, log, terminal):
        beliefs = block.log if has_covariates else np.asarray(block.belief)[: len(block.episodes)]
        yield model, block.episodes, beliefs


def _vector_labels(model: POMDP) -> dict[str, tuple[str, ...]]:
    """The columns that hold probabilities, and what each of those is of."""
    levels = {f"{c.name}_probability": c.levels for c in model.channels if c.levels}
    symbols = {} if model.channels else {f"{SYMBOL}_probability": model.observations}
    return {"belief": model.states} | levels | symbols


def _life_columns(life: TimeUntil) -> Columns:
    return {f"life_{name}": getattr(life, name) for name in _SUMMARIES} | {"never": life.never}


def _table(
    model: POMDP, episodes: np.ndarray, coming: Forecasted | None, life: TimeUntil | None
) -> pa.Table:
    """A row for each episode; or with a forecast, for each episode and step ahead."""
    steps = 1 if coming is None else coming.states.shape[1]
    columns: Columns = {"episode": episodes.repeat(steps)}
    if coming is not None:
        columns["ahead"] = np.tile(np.arange(1, steps + 1), len(episodes))
        for d, channel in enumerate(model.channels):
            for name in () if channel.levels else _SUMMARIES:
                columns[f"{channel.name}_{name}"] = getattr(coming, name)[:, :, d].ravel()
        distributions = {f"{name}_probability": p for name, p in coming.probabilities.items()}
        for header, probabilities in (distributions | {"belief": coming.states}).items():
            rows = np.reshape(probabilities, (len(episodes) * steps, -1))
            columns[header] = vectors(rows, np.isnan(rows[:, 0]))
    if life is not None:
        by_step: Columns = {
            key: np.repeat(value, steps) for key, value in _life_columns(life).items()
        }
        if coming is not None:
            by_step["survival"] = life.survival[:, :steps].ravel()
        if clash := set(by_step) & set(columns):
            raise InputError(f"a channel also gives the column {min(clash)}; ask for each apart")
        columns |= by_step
    return pa.table({key: pa.array(value, from_pandas=True) for key, value in columns.items()})


def _shown(model: POMDP, table: pa.Table) -> list[Columns]:
    """The first rows and columns, with each distribution as its likeliest label."""
    labels = _vector_labels(model)
    headers = [header for header in table.column_names if not header.endswith("_median")]
    rows = table.select(headers[:_SHOWN_COLUMNS])[:_SHOWN_ROWS].to_pylist()
    for row in rows:
        for header in labels.keys() & row.keys():
            if (p := row[header]) is not None:
                row[header] = f"{labels[header][np.argmax(p)]}: {max(p):.4g}"
    return rows


def _report_lives(task: Forecast, lives: pa.Table, until: list[str], report: Report) -> None:
    lives = lives.filter(~np.isnan(lives["life_mean"].to_numpy()))
    if len(lives) == 0:
        raise InputError("the model rules out every episode, so none has a remaining life")
    soonest = lives.sort_by("life_mean")[:_SHOWN_ROWS].to_pylist()
    first, capped = soonest[0], f", capped at {task.cap:,}" if task.cap else ""
    lines = [
        f"Episode {first['episode']} has the least remaining life (steps before {listing(until)}"
        f"{capped}): {first['life_mean']:.4g} on average, and from {first['life_lower']:g} to "
        f"{first['life_upper']:g} with probability {100 * task.level:g}%."
    ]
    report.values["mean_life"] = float(lives["life_mean"].to_numpy().mean())
    report.quantities = scalars(report.values, "mean_life")
    if task.truth is not None:
        errors = _errors(task, lives)
        report.values |= attributes(errors, ("rmse", "bias", "coverage"))
        report.facts = scalars(report.values, "coverage", "bias", "mean_life") + report.facts
        report.quantities = [Quantity("rmse", errors.rmse)]
        report.plotted.insert(0, errors)
        lines.append(errors_line(errors))
    report.answer = Answer(lines=lines, rows=soonest)


def _errors(task: Forecast, lives: pa.Table) -> LifeErrors:
    assert task.truth is not None
    header, *_ = parse_columns(task.columns).get("episode", ["episode"])
    truth = read_lives(task.truth, lives["episode"].to_numpy(), header)
    return LifeErrors(
        predicted=lives["life_mean"].to_numpy(),
        lower=lives["life_lower"].to_numpy(),
        upper=lives["life_upper"].to_numpy(),
        truth=np.minimum(truth, task.cap or np.inf),
    )
