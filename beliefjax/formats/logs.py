"""The log table: one row a step, to and from histories."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import jax
import numpy as np
import pyarrow as pa

from beliefjax.formats import episodes
from beliefjax.formats.files import Location
from beliefjax.formats.tables import cells
from beliefjax.formats.tables.headers import Roles
from beliefjax.formats.tables.sources import Table, open_table
from beliefjax.formats.tables.writing import labelled, table_writer
from beliefjax.model.histories import UNSEEN, Histories
from beliefjax.model.kernels import JointKernel
from beliefjax.model.log import Log, relabelled
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP
from beliefjax.offline.steps import faults
from beliefjax.planning.simulation import Simulated

ROLES = (
    "episode",
    "step",
    "observation",
    "action",
    "reward",
    "next_observation",
    "propensity",
    "target_probability",
)
NUMBERS = ("reward", "propensity", "target_probability")
Decoder = Callable[[pa.Array, cells.Fail], Any]
Progress = Callable[[int, int | None], None]
"""Hears how many rows are done, and of how many if that is known."""


def decode(table: Table, decoders: Mapping[str, Decoder], progress: Progress | None = None) -> Any:
    """For each role that the table has, what its decoder made of each batch."""
    parts, done = defaultdict(list), 0
    for batch in table.batches:
        count = len(next(iter(batch.values())))
        for role, column in batch.items() if count else ():

            def fail(row: Any, cause: str, role: str = role, done: int = done) -> NoReturn:
                table.fail(done + row, f"the {role} {cause}")

            parts[role].append(decoders[role](column, fail))
        done += count
        if progress is not None:
            progress(done, table.rows)
    if not done:
        table.fail(None, "the table has no rows")
    return dict(parts)


def _reward_decoder(kernel: JointKernel) -> Decoder:
    def rewards(column: pa.Array, fail: cells.Fail) -> np.ndarray:
        values = cells.numbers(column, fail)
        distinct = np.unique(values)
        unknown = np.asarray(kernel.reward_index(distinct)) > len(kernel.reward_values)
        if unknown.any():
            row = np.argmax(np.isin(values, distinct[unknown]))
            known = listing([f"{value:.9g}" for value in np.asarray(kernel.reward_values)])
            fail(row, f"{values[row]:.9g} is not among the model's reward values, {known}")
        return values.astype(kernel.reward_values.dtype)

    return rewards


def _check_columns(table: Table, roles: Roles, model: POMDP | None, may_be_blind: bool) -> None:
    there = f"its columns are {listing(table.headers)}. Map other headers with --columns"
    sees = {"observation", "next_observation"} & set(table.roles)
    unread = len(table.headers) > len(table.roles) and "next_observation" not in roles.renamed
    if not sees and not may_be_blind and ("reward" not in table.roles or unread):
        there += ', or give "next_observation=" if nothing was seen' * ("reward" in table.roles)
        table.fail(None, f"it has no observation or next_observation column; {there}")
    if "action" not in table.roles and model is not None and model.kernel.sizes[0] > 1:
        table.fail(None, f"it has no action column, and the model has several actions; {there}")
    for role, header in roles.near_misses(table.headers, table.roles).items():
        warnings.warn(
            f'{table.name}: it has no {role} column, and "{header}" is not read; say '
            f"--columns {role}={header} to use it, or --columns {role}= to do without",
            stacklevel=4,
        )


def _warn_of_footers(table: Table, arranged: episodes.Arrangement, rows: Any, labels: Any) -> None:
    if len(rows):
        warnings.warn(
            f'{table.place(arranged.row(rows[0]))}: the episode "{labels[0]}" has no action and no '
            "observation, and counts as an empty history; if it is a note or a total, remove it",
            stacklevel=5,
        )


def _assemble(table: Table, arranged: episodes.Arrangement, columns: dict[str, Any]) -> Log:
    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            table.fail(arranged.row(np.argmax(wrong)), cause)

    lasts = np.cumsum(arranged.sizes) - 1
    firsts, before = lasts + 1 - arranged.sizes, columns.pop("observation", None)
    after = columns.setdefault("next_observation", np.full(lasts[-1] + 1, UNSEEN, np.int32))
    # An episode's last row may hold an observation alone.
    alone = after[lasts] == UNSEEN
    if "reward" in columns:
        alone &= np.isnan(columns["reward"][lasts])
    if passive := "action" not in columns:
        columns["action"], alone = np.zeros_like(after), alone & (before is not None)
    else:
        idle = columns["action"] == UNSEEN
        alone &= idle[lasts]
        idle[lasts[alone]] = False
        refuse(
            idle, "the action is empty; only an episode's last row may hold an observation alone"
        )
    initial = None
    if before is not None:
        initial = before[firsts]
        before[firsts] = UNSEEN
        earlier = np.roll(after, 1)
        differs = (before != earlier) & (before != UNSEEN) & (earlier != UNSEEN)
        refuse(differs, "the observation is not the next_observation of the step before")
        np.maximum(after[:-1], before[1:], out=after[:-1])
    initial = None if initial is None or (initial == UNSEEN).all() else initial
    labels = arranged.labels.to_numpy(zero_copy_only=False)
    if "step" not in table.roles:
        blank = (arranged.sizes == alone) & (initial is None or initial == UNSEEN)
        _warn_of_footers(table, arranged, firsts[blank], labels[blank])
    return Log(labels, arranged.sizes - alone, firsts, columns, initial, passive)


def read_rows(
    table: Table, decoders: dict[str, Decoder], progress: Progress | None, bandit: bool
) -> Any:
    """The log in a table, and the arrangement of its rows."""
    parts = decode(table, {"episode": episodes.runs, "step": episodes.steps, **decoders}, progress)
    runs = parts.pop("episode", None)
    columns = {role: np.concatenate(parts.pop(role)) for role in list(parts)}
    rows = len(next(iter(columns.values())))
    lengths = np.ones(rows, int) if bandit else np.array([rows])
    runs = runs or [episodes.Runs(pa.array(np.arange(len(lengths))), lengths)]
    arranged = episodes.arrange(table, runs, columns.pop("step", None))
    if arranged.order is not None:
        columns = {role: columns.pop(role)[arranged.order] for role in list(columns)}
    return _assemble(table, arranged, columns), arranged


def _check_values(table: Table, arranged: episodes.Arrangement, log: Log) -> None:
    acted = np.ones(len(log._steps["action"]), bool)
    acted[(log._offsets + log.lengths)[log.lengths < arranged.sizes]] = False
    for wrong, cause in faults(log._steps):
        if (wrong := wrong & acted).any():
            table.fail(arranged.row(np.argmax(wrong)), cause)


def read_with_progress(
    source: Any,
    model: POMDP | None,
    columns: Mapping[str, str] | None,
    progress: Progress | None,
    *,
    numbers: Sequence[str] = (),
    bandit: bool = False,
    valued: bool = False,
) -> Log:
    """`read_log`, telling `progress` how far it is.

    The roles in `numbers` are read too. A log that is to be `valued` is checked for that.
    """
    words = cells.vocabularies(model, "observations", "actions")
    decoders: dict[str, Decoder] = {"action": words["actions"].encode}
    decoders |= dict.fromkeys(["observation", "next_observation"], words["observations"].encode)
    decoders |= dict.fromkeys(numbers, cells.numbers)
    if model is not None and isinstance(model.kernel, JointKernel):
        decoders["reward"] = _reward_decoder(model.kernel)
    roles = Roles(ROLES, [*([] if bandit else ["episode", "step"]), *decoders], columns or {})
    with open_table(source, roles) as table:
        if valued:
            table.require("reward")
            if not (bandit or "episode" in table.roles):
                table.fail(
                    None, "it has no episode column; if each row is an episode, say --bandit"
                )
        _check_columns(table, roles, model, valued or (model is None and "reward" in table.roles))
        log, arranged = read_rows(table, decoders, progress, bandit)
        if valued:
            _check_values(table, arranged, log)
        if model is None:
            for kind in ["observations"] if log.passive else words:
                log = relabelled(log, kind, *words[kind].sorted(table.name))
            return log
        if log._initial is not None and log.adapt(model).initial_emission is None:
            table.fail(
                arranged.row(log._offsets[np.argmax(log._initial != UNSEEN)]),
                "an episode starts with an observation, but the model has none before its first "
                "action. What was seen after the row's action belongs in next_observation "
                "(--columns next_observation=observation); otherwise leave first rows' empty",
            )
        return replace(log, actions=model.actions, observations=model.observations)


def read_log(
    source: Any,
    model: POMDP | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    bandit: bool = False,
) -> Log:
    """The log table in a CSV, TSV or Parquet file or a data frame, in the model's indices.

    `columns` maps roles to other headers, as in {"action": "treatment"}. With a model, rewards are
    read only where they are evidence. With none, as for `fit`, the labels are sorted into names.
    With `bandit`, each row is an episode.
    """
    numbers = NUMBERS if model is None else ()
    return read_with_progress(source, model, columns, None, numbers=numbers, bandit=bandit)


def log_table(model: POMDP, logs: Histories | Simulated, first: int = 0) -> pa.Table:
    """The rows of these episodes, which are numbered from `first`."""
    propensities = np.asarray(logs.propensities) if isinstance(logs, Simulated) else None
    logs = jax.device_get(logs.histories if isinstance(logs, Simulated) else logs)
    assert isinstance(logs, Histories)
    # An episode of no steps keeps one row, so that it is not lost.
    width = max(logs.actions.shape[1], 1)
    episode, step = np.nonzero(np.arange(width) < np.maximum(logs.lengths, 1)[:, None])
    acted = step < logs.lengths[episode]

    def flat(values: Any, empty: Any) -> np.ndarray:
        return np.where(acted, values[episode, step], empty) if values.size else acted + empty

    after = flat(logs.next_observations, UNSEEN)
    columns = {"episode": episode + first, "step": step}
    if logs.initial_observations is not None:
        before = np.where(step == 0, logs.initial_observations[episode], np.roll(after, 1))
        columns["observation"] = labelled(before, model.names.observations)
    columns["action"] = labelled(flat(logs.actions, UNSEEN), model.names.actions)
    if logs.rewards is not None:
        columns["reward"] = pa.array(flat(logs.rewards, np.nan), from_pandas=True)
    columns["next_observation"] = labelled(after, model.names.observations)
    if propensities is not None:
        columns["propensity"] = pa.array(flat(propensities, np.nan), from_pandas=True)
    return pa.table(columns)


def write_log(path: Location, model: POMDP, logs: Histories | Simulated) -> None:
    """Write a `.csv`, `.tsv` or `.parquet` log table, with the model's names."""
    with table_writer(path) as append:
        append(log_table(model, logs))
