"""The E-step for measurements in JAX: the log-likelihood, and the expected sufficient statistics.

The parts give the densities and the statistics, as they do for the NumPy engine. Chunks of the log
are taken in turn. Every loop is in the program, which can be traced into a larger one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import NDArray, gather
from beliefjax.compute.profile import profile
from beliefjax.compute.ragged import ranges
from beliefjax.data.log import Log
from beliefjax.learn.families.measured.categorical import Labels, label_densities
from beliefjax.learn.families.measured.family import VISITS, Blocks, MeasuredFamily
from beliefjax.learn.families.measured.part import ByState, Tables, in_pieces
from beliefjax.learn.families.measured.row_arrays import dot_rows, outer_rows
from beliefjax.learn.families.measured.rows import Rows
from beliefjax.learn.objective.measured_engine import evidence
from beliefjax.learn.objective.measured_engine.compiled import chains
from beliefjax.learn.objective.measured_engine.compiled.chains import Move, floored, log_zero
from beliefjax.learn.objective.measured_engine.compiled.layout import Layout, entries_at_once
from beliefjax.learn.objective.measured_engine.compiled.smoothing import smooth
from beliefjax.learn.objective.measured_engine.evidence import Expectations

_LARGEST_IN_FLOAT32 = 2**24
"""Beyond this in standardised units, rounding would change a row's log-density by whole nats."""


class _ByContext(NamedTuple):
    """A chunk's rows in one group for each context, padded with blank rows to one size."""

    rows: Int[Any, "context member"]
    place: Int[Any, " row"]
    """The inverse of `rows`, as an index into all its entries."""


class _Chunk(NamedTuple):
    """A row's index is its time × the number of lanes + its lane."""

    moves: Move
    """By time."""
    is_blank: Bool[Array, " row"]
    ruled_out: Bool[Array, "state row"] | None
    actions: Labels | None
    by_context: _ByContext | None
    """None if there is one context."""
    prepared: dict[str, Any]
    """For each part, with a first axis of contexts."""
    is_measured: Float[Array, "context 1 member"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CompiledEngine:
    """The E-step on one log. Its leaves are the log's arrays."""

    family: MeasuredFamily
    chunks: _Chunk
    """Each leaf has a first axis of chunks."""
    segments: int = field(metadata={"static": True})
    points_at_once: int = field(metadata={"static": True})

    def __call__(self, points: Float[NDArray, "point entry"]) -> Expectations:
        """The E-step at each point. It takes only as many at once as memory allows."""
        count = len(points)
        size = max(n for n in range(1, min(count, self.points_at_once) + 1) if count % n == 0)
        with jax.default_matmul_precision("highest"):
            result = jax.lax.map(self._over_chunks, points.reshape(-1, size, points.shape[1]))
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), result)

    @property
    def suits_device(self) -> bool:
        """Whether the log leaves it room to work, and holds no number too large for its floats."""
        leaves = jax.tree.leaves(self.chunks)
        if sum(leaf.nbytes for leaf in leaves) > (profile().memory or np.inf) / 2:
            return False
        return all(
            np.abs(leaf).max(initial=0) < _LARGEST_IN_FLOAT32
            for leaf in leaves
            if leaf.dtype == np.float32
        )

    def _over_chunks(self, points: Array) -> Expectations:
        blocks = self.family.split(self.family.constrained(points))
        # A chunk's result is small, and one sum of them all rounds less than a running one.
        result = jax.lax.map(partial(_of_chunk, self.family, blocks, self.segments), self.chunks)
        return jax.tree.map(lambda leaf: leaf.sum(axis=0), result)


def compiled_engine(family: MeasuredFamily, log: Log) -> CompiledEngine:
    """Its arrays are still on the host, but have the device's precision."""
    states = family.states + family.fails
    width = states * max(max(len(p.channels), p.entries_per_density) for p in family.parts)
    work = states if chains.is_mixing(family) else states**2
    layout = Layout.of(log.lengths + 1, states=states, work=work, width=width).rows
    count, times, segments, _ = layout.shape
    order = layout.reshape(count, -1)
    every = Rows.of(log, family.covariates).with_blank()
    rows = every.take(order.ravel())

    by_context, grouped, contexts = None, rows, family.contexts.size
    if contexts > 1:
        context = family.contexts.after(rows.previous_action).reshape(order.shape)
        by_context = _grouped(context, contexts)
        padded_order = np.pad(order, ((0, 0), (0, 1)), constant_values=every.size - 1)
        members = np.take_along_axis(padded_order, by_context.rows.reshape(count, -1), axis=1)
        grouped = every.take(members.ravel())
    pieces = count * contexts
    of_groups = (
        {name: part.prepare_pieces(grouped, pieces) for name, part in family.named_parts.items()},
        in_pieces(evidence.measured_rows(family, grouped), pieces),
    )

    took = rows.previous_action == np.arange(len(family.transition.allowed))[:, None]
    x = family.transition.design.matrix(rows.previous_covariates, rows.size)
    moves = in_pieces(Move(rows.time == 0, outer_rows(took, x)), count * times)
    chunks = _Chunk(
        jax.tree.map(lambda leaf: leaf.reshape(count, times, *leaf.shape[1:]), moves),
        order == every.size - 1,
        in_pieces(evidence.ruled_out(family, rows), count),
        in_pieces(evidence.actions_as_labels(family, rows), count),
        by_context,
        *jax.tree.map(lambda leaf: leaf.reshape(count, contexts, *leaf.shape[1:]), of_groups),
    )
    points_at_once = max(entries_at_once() // (width * grouped.size // count), 1)
    return CompiledEngine(family, jax.tree.map(_narrowed, chunks), segments, points_at_once)


def _grouped(context: Int[np.ndarray, "chunk row"], contexts: int) -> _ByContext:
    """One past the last row stands for a blank one."""
    count, size = context.shape
    keys = (context + contexts * np.arange(count)[:, None]).ravel()
    sizes, order = np.bincount(keys, minlength=count * contexts), np.argsort(keys, kind="stable")
    group, member = ranges(np.zeros_like(sizes), sizes)
    rows, place = np.full((len(sizes), sizes.max()), size), np.empty(len(keys), int)
    rows[group, member], place[order] = order % size, group % contexts * sizes.max() + member
    return _ByContext(rows.reshape(count, contexts, -1), place.reshape(count, size))


def _narrowed(leaf: np.ndarray) -> np.ndarray:
    dtypes = {"i": np.int32, "f": np.float64 if profile().has_float64 else np.float32}
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(leaf, dtypes.get(leaf.dtype.kind))


def _of_chunk(family: MeasuredFamily, blocks: Blocks, segments: int, chunk: _Chunk) -> Expectations:
    is_first, (times, lanes) = chunk.moves.is_first.ravel(), chunk.moves.is_first.shape
    logs, emission_statistics = _emissions(family, blocks, chunk)
    states = logs.shape[1]
    logs += jnp.where(is_first, jnp.log(family.start_probabilities(blocks))[..., None], 0)
    if chunk.ruled_out is not None:
        logs = jnp.where(chunk.ruled_out, -jnp.inf, logs)
    in_state_zero = jnp.where(jnp.arange(states)[:, None] == 0, 0, -jnp.inf)
    logs = floored(jnp.where(chunk.is_blank, in_state_zero, logs))

    def of_point(transition: Tables, logs: Array) -> tuple[Array, Array, Tables]:
        chain = chains.chain_of(family, transition)
        smoothed = smooth(chain, chunk.moves, logs.reshape(states, times, lanes), segments)
        log_evidence = smoothed.log_evidence
        return (
            jnp.where(log_evidence < log_zero(logs) / 2, -jnp.inf, log_evidence).sum(),
            smoothed.posterior.reshape(states, -1),
            chains.transition_statistics(family.transition, transition, smoothed.sums),
        )

    values, posterior, on_transition = jax.vmap(of_point)(blocks["transition"], logs)
    first = dot_rows(posterior, (is_first & ~chunk.is_blank).astype(logs.dtype)[None])[..., 0]
    statistics = {
        "start": family.start.statistics(blocks["start"], first),
        "transition": on_transition,
        **emission_statistics(posterior[:, : family.states]),
    }
    return Expectations(values=values, statistics=statistics)  # type: ignore[arg-type]


def _emissions(
    family: MeasuredFamily, blocks: Blocks, chunk: _Chunk
) -> tuple[ByState, Callable[[ByState], Blocks]]:
    """The log-densities, and the function from the posterior to these blocks' statistics."""
    parts, groups = family.named_parts, chunk.by_context
    by_context = ({name: blocks[name] for name in parts}, chunk.prepared)

    def log_densities(own: Blocks, prepared: dict) -> ByState:
        return sum(p.evaluate(own[n], prepared[n]).log_density for n, p in parts.items())

    def part_statistics(own: Blocks, prepared: dict, shares: ByState, measured: Array) -> Blocks:
        sums = {n: p.evaluate(own[n], prepared[n]).statistics(shares) for n, p in parts.items()}
        return sums | {VISITS: {"rows": dot_rows(shares, measured)[..., 0]}}

    logs = jax.lax.collapse(jax.vmap(log_densities, (1, 0), 2)(*by_context), 2, 4)
    if groups is not None:
        logs = gather(logs, ..., groups.place)  # type: ignore[arg-type]
    chosen = None
    if family.behaviour is not None and chunk.actions is not None:
        policy = jax.tree.map(lambda table: table[:, 0], blocks["behaviour"])
        chosen = label_densities(family.behaviour, policy, chunk.actions)
        logs += chosen.log_density

    def statistics(posterior: ByState) -> Blocks:
        shares = (
            posterior[:, :, None] if groups is None else posterior.take(groups.rows, 2, mode="clip")
        )
        sums = jax.vmap(part_statistics, (1, 0, 2, 0), 1)(*by_context, shares, chunk.is_measured)
        if chosen is not None:
            sums["behaviour"] = jax.tree.map(lambda own: own[:, None], chosen.statistics(posterior))
        return sums

    return jnp.pad(logs, ((0, 0), (0, int(family.fails)), (0, 0))), statistics
