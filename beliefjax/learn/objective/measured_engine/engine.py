"""The E-step for measurements: the log-likelihood, and the expected sufficient statistics.

Arrays are [point, state, row], so that densities and statistics are matrix products over all
points at once, and the recursion's steps are long and contiguous.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import iadd
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from beliefjax.compute.streams import tree_add
from beliefjax.data.log import Log, select_episodes
from beliefjax.learn.families.measured.categorical import label_densities
from beliefjax.learn.families.measured.family import VISITS, Blocks, MeasuredFamily
from beliefjax.learn.families.measured.part import ByState, Tables
from beliefjax.learn.families.measured.row_arrays import dot_rows
from beliefjax.learn.families.measured.rows import Rows
from beliefjax.learn.objective.chunking import join_chunks
from beliefjax.learn.objective.measured_engine import evidence, forward_backward
from beliefjax.learn.objective.measured_engine.evidence import Expectations
from beliefjax.learn.objective.measured_engine.forward_backward import Smoothed
from beliefjax.learn.objective.measured_engine.moves import Moves, RowMoves, SharedMoves
from beliefjax.learn.objective.measured_engine.segments import Segments, segment_length
from beliefjax.learn.points import Point, Points, Values

_ENTRIES_AT_ONCE = 2**21
"""The size of an array for all the points that are evaluated at once."""
_MAX_ENTRIES_OF_POINT = 2**23
"""A log is divided into groups of episodes, so that one point's arrays are about this small."""


def engines_for(family: MeasuredFamily, log: Log) -> Iterator["MeasuredEngine"]:
    """One for each group of the episodes."""
    entries = np.cumsum(log.lengths + 1) * _entries_per_row(family)
    boundaries = np.flatnonzero(np.diff(entries // _MAX_ENTRIES_OF_POINT)) + 1
    for episodes in np.split(np.arange(len(log)), boundaries) if len(log) else ():
        yield MeasuredEngine(family, select_episodes(log, episodes))


def total_of(engines: Iterable["MeasuredEngine"], points: Points) -> Expectations | None:
    """The E-step on all their episodes, or None if there is no episode."""
    return reduce(add_expectations, (engine(points) for engine in engines), None)


def add_expectations(one: Expectations | None, other: Expectations | None) -> Expectations | None:
    """The sum, in which None is zero."""
    return tree_add(one, other) if one and other else one or other


def seconds_per_point(family: MeasuredFamily, rows: int) -> float:
    """The nominal time for one point of a batch."""
    channels = sum(len(part.channels) for part in family.parts)
    per_row = 10 + family.states * (12 + channels / 4) + 4 * _entries_per_row(family)
    return 1e-4 + 1e-9 * rows * per_row


def _has_row_moves(family: MeasuredFamily) -> bool:
    return len(family.transition.allowed) > 1 or bool(family.transition.design.names)


def _entries_per_row(family: MeasuredFamily) -> int:
    states = family.states + family.fails
    widths = [part.entries_per_density for part in family.parts]
    return states * max(*widths, states if _has_row_moves(family) else 1)


class MeasuredEngine:
    """The E-step on the episodes of one log."""

    def __init__(self, family: MeasuredFamily, log: Log, *, in_logarithms: bool = False) -> None:
        self._family, self._log = family, log
        states, sizes = family.states + family.fails, log.lengths + 1
        self._recursion = forward_backward.scaled
        length = segment_length(sizes, states, by_row=_has_row_moves(family))
        width = _entries_per_row(family)
        if in_logarithms:
            self._recursion, length = forward_backward.in_logarithms, sizes.max()
            width = max(width, states**2)
        self._points_at_once = max(_ENTRIES_AT_ONCE // (width * sizes.sum()), 1)
        self._segments = Segments.of(sizes, length)
        rows = Rows.of(log, family.covariates).take(self._segments.rows.order)
        self._is_first = np.flatnonzero(rows.time == 0)
        self._emissions = _Emissions(family, rows)
        self._actions = _groups(rows.previous_action.clip(0), len(family.transition.allowed))
        self._regressors = family.transition.design.matrix(rows.previous_covariates, rows.size)

    def __call__(self, points: Points) -> Expectations:
        """The E-step at each point. It is exact whatever underflows."""
        return self._in_chunks(self._expectations, points)

    def likeliest_states(self, point: Point) -> Int[np.ndarray, " row"]:
        """For each row in the log's order, the state of the largest posterior probability."""
        with np.errstate(all="ignore"):
            smoothed, _ = self._smooth(point[None])
        order = self._segments.rows.order
        states = np.empty(len(order), int)
        states[order] = smoothed.posterior[0, : self._family.states].argmax(axis=0)
        return states

    def statistics_of(self, labels: Int[np.ndarray, "point row"], blur: Values) -> Blocks:
        """The emissions' statistics at the family's base, if the rows were in these states.

        A share `blur` of each row is spread over all states.
        """
        states = self._family.states

        def of_chunk(labels: np.ndarray, blur: np.ndarray) -> Blocks:
            _, statistics = self._emissions(
                self._family.split(np.tile(self._family.base, (len(blur), 1)))
            )
            is_labelled = labels[:, None, self._segments.rows.order] == np.arange(states)[:, None]
            return statistics(is_labelled + blur[:, None, None] / states)

        return self._in_chunks(of_chunk, labels, blur)

    def _in_chunks(self, function: Callable, *arrays: np.ndarray) -> Any:
        count = len(arrays[0])
        parts = [np.array_split(array, -(-count // self._points_at_once)) for array in arrays]
        with np.errstate(all="ignore"):
            results = list(map(function, *parts))
        return results[0] if len(results) == 1 else join_chunks(results, count)

    def _expectations(self, points: Points) -> Expectations:
        smoothed, statistics = self._smooth(points)
        result = Expectations(values=smoothed.log_likelihood, statistics=statistics())
        return self._with_doubtful_episodes(result, points, smoothed.doubtful)

    def _with_doubtful_episodes(
        self, sure: Expectations, points: Points, doubtful: np.ndarray
    ) -> Expectations:
        if not doubtful.any():
            return sure
        total = jax.tree.map(np.array, sure)
        patterns, pattern = np.unique(doubtful, axis=0, return_inverse=True)
        for k in np.flatnonzero(patterns.any(axis=1)):
            log, own = select_episodes(self._log, patterns[k]), pattern.ravel() == k
            exact = MeasuredEngine(self._family, log, in_logarithms=True)(points[own])
            for sums, added in zip(jax.tree.leaves(total), jax.tree.leaves(exact), strict=True):
                sums[own] += added
        return total

    def _smooth(self, points: Points) -> tuple[Smoothed, Callable[[], Blocks]]:
        family = self._family
        blocks = family.split(family.constrained(points))
        log_densities, emission_statistics = self._emissions(blocks)
        moves, move_statistics = self._moves(blocks["transition"])
        start = np.asarray(family.start_probabilities(blocks))
        smoothed = self._recursion(self._segments, start, moves, log_densities)

        def statistics() -> Blocks:
            first = smoothed.posterior[..., self._is_first].sum(axis=-1)
            return {
                "start": family.start.statistics(blocks["start"], first),
                "transition": move_statistics(smoothed.moves),
                **emission_statistics(smoothed.posterior[:, : family.states]),
            }

        return smoothed, statistics

    def _moves(self, parameters: Tables) -> tuple[Moves, Callable[[np.ndarray], Tables]]:
        """The matrices, and the function from their counts to the transition's statistics."""
        table, x = self._family.transition, self._regressors
        probabilities = np.asarray(table.probabilities(parameters))
        if not _has_row_moves(self._family):
            return SharedMoves(probabilities[:, 0]), lambda n: table.statistics(
                parameters, n[:, None]
            )

        points, _, states, _ = probabilities.shape
        matrices = np.empty((points, states, states, x.shape[1]))
        for action, rows in enumerate(self._actions):
            if table.design.names:
                matrices[..., rows] = table.by_row(_in_context(parameters, action), x[:, rows])
            else:
                matrices[..., rows] = probabilities[:, action, ..., None]

        def statistics(counts: np.ndarray) -> Tables:
            if not table.design.names:
                by_action = [counts[..., rows].sum(axis=-1) for rows in self._actions]
                return table.statistics(parameters, np.stack(by_action, axis=1))
            return _by_context(
                [
                    table.statistics_by_row(counts[..., rows], matrices[..., rows], x[:, rows])
                    for rows in self._actions
                ]
            )

        return RowMoves(matrices), statistics


class _Emissions:
    """A row's evidence: its channels, its known state, and any action that saw the state."""

    def __init__(self, family: MeasuredFamily, rows: Rows) -> None:
        self._family, self._size = family, rows.size
        self._contexts = _groups(family.contexts.after(rows.previous_action), family.contexts.size)
        own_rows = [rows.take(index) for index in self._contexts]
        self._prepared = {
            name: list(map(part.prepare, own_rows)) for name, part in family.named_parts.items()
        }
        self._is_measured = evidence.measured_rows(family, rows)
        self._actions = evidence.actions_as_labels(family, rows)
        ruled_out = evidence.ruled_out(family, rows)
        self._log_known = None if ruled_out is None else np.where(ruled_out, -np.inf, 0)

    def __call__(self, blocks: Blocks) -> tuple[ByState, Callable[[ByState], Blocks]]:
        """The log-densities, and the function from the posterior to these blocks' statistics."""
        family, contexts = self._family, self._contexts
        densities = {
            name: [
                part.evaluate(_in_context(blocks[name], context), prepared)
                for context, prepared in enumerate(self._prepared[name])
            ]
            for name, part in family.named_parts.items()
        }
        sums = [
            reduce(iadd, (own.log_density for own in of_context))
            for of_context in zip(*densities.values(), strict=True)
        ]
        total = sums[0]
        if len(contexts) > 1 or family.fails:
            total = np.empty((len(total), family.states + family.fails, self._size))
            total[:, family.states :] = 0
            for rows, own in zip(contexts, sums, strict=True):
                total[:, : family.states, rows] = own
        if family.behaviour is not None and self._actions is not None:
            policy = _in_context(blocks["behaviour"], 0)
            chosen = label_densities(family.behaviour, policy, self._actions)
            total[:, : family.states] += chosen.log_density
        if self._log_known is not None:
            total += self._log_known

        def statistics(posterior: ByState) -> Blocks:
            shares = [np.ascontiguousarray(posterior[..., rows]) for rows in contexts]
            result = {
                name: _by_context([d.statistics(s) for d, s in zip(own, shares, strict=True)])
                for name, own in densities.items()
            }
            visits = zip(shares, (self._is_measured[:, rows] for rows in contexts), strict=True)
            result[VISITS] = _by_context([{"rows": dot_rows(*pair)[..., 0]} for pair in visits])
            if family.behaviour is not None:
                result["behaviour"] = _by_context([chosen.statistics(posterior)])
            return result

        return total, statistics


def _groups(keys: Int[np.ndarray, " row"], count: int) -> list[np.ndarray | slice]:
    """The rows of each key. With one key that is a slice, which copies nothing."""
    return [np.flatnonzero(keys == key) for key in range(count)] if count > 1 else [slice(None)]


def _in_context(tables: Tables, context: int) -> Tables:
    return {name: table[:, context] for name, table in tables.items()}


def _by_context(tables: list[Tables]) -> Tables:
    if len(tables) == 1:
        return {name: table[:, None] for name, table in tables[0].items()}
    return {name: np.stack([own[name] for own in tables], axis=1) for name in tables[0]}
