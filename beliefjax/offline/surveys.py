"""Do the logs hold what the target would do?"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from beliefjax.offline.coverage import Coverage, lacks
from beliefjax.offline.decisions import Column, Decisions, once
from beliefjax.offline.dynamics import Dynamics
from beliefjax.offline.exclusions import surely_left
from beliefjax.offline.steps import Steps
from beliefjax.offline.summaries import Scaled
from beliefjax.offline.targets import Candidate
from beliefjax.offline.weights import HEAVIEST, Weights, arriving, powers, surely_positive


class Survey(NamedTuple):
    """Coverage, and what follows from it."""

    coverage: Coverage
    impossible: bool
    betrayed: bool
    """Whether the mean weight shows that more is lacking than can be named."""
    exits: Column
    """At each decision, the target's probability of an action that the logs lack."""
    occupancy: np.ndarray | None
    lacking: np.ndarray
    """[step, state, action], as the occupancy is."""
    weight_shares: np.ndarray
    """What the `HEAVIEST` hold."""


class _Gaps(NamedTuple):
    """At each decision of a piece."""

    impossible: bool
    exits: np.ndarray
    listed: Any
    """The part of the exits that is by `lacking`."""
    short: np.ndarray
    """A ratio's mean is 1 but for what is lacking, so any shortfall betrays more of that."""


def _gaps(
    decisions: Decisions, target: Candidate, ratios: Column, lacking: np.ndarray, idle: np.ndarray
) -> Callable[[Steps], _Gaps]:
    left, table = surely_left(decisions, target.known), 1.0 * lacking if lacking.any() else None

    def gaps(steps: Steps) -> _Gaps:
        own, logs, listed = target.at(steps), ratios(steps), np.zeros(())
        unreached: Any = slice(0)
        if idle.any() or not np.isfinite(steps.totals(logs)).all():
            unreached = np.isinf(steps.earlier(steps.running(logs))) | idle[steps.time]
        exits = left(steps, own.chosen)
        exits[unreached] = 0
        impossible = bool(exits.any())
        if table is not None:
            exits = np.maximum(exits, listed := np.nan_to_num(own.mean(steps, table)))
        short = 1 - exits
        short -= np.exp(logs)
        short[unreached] = 0
        return _Gaps(impossible, exits, listed, short)

    return once(gaps)


def _by_weights(
    decisions: Decisions, target: Candidate, ratios: Column, exits: Column, listed: Column
) -> tuple[float, float, np.ndarray | None]:
    """The chance of any exit, and of one not listed; the occupancy of a target of the history."""

    def summary(steps: Steps) -> tuple:
        (weights, total), leaving, visits = arriving(steps, ratios(steps)), exits(steps), None
        sums = [steps.by_step(weights * x) for x in (leaving, leaving - listed(steps))]
        if (rows := target.at(steps).rows) is not None:
            table = steps.by_state(weights[:, None] * np.nan_to_num(rows))
            visits = Scaled(total.shift[:, None, None], table)
        return total, Scaled(total.shift, np.array(sums)), visits

    total, sums, visits = decisions.fold(summary)
    scale = 1 / total.sums.clip(1e-300)
    # The chance of having lacked nothing so far.
    scale *= np.cumprod(np.append(1, 1 - (sums.sums[0] * scale).clip(0, 1)))[:-1]
    mass, unlisted = sums.sums @ scale
    return mass, unlisted, None if visits is None else visits.sums * scale[:, None, None]


def survey(
    decisions: Decisions,
    target: Candidate,
    ratios: Column,
    ruled_out: np.ndarray | None,
    idle: np.ndarray,
) -> Survey:
    """`ratios` are logarithms; `ruled_out` is from `impossible_actions`, if the target is known.

    The steps marked `idle` need no coverage.
    """
    lacking = np.zeros(0, bool)
    if ruled_out is not None:
        lacking = (ruled_out | ~decisions.counts.any(axis=0)) & ~idle[:, None, None]
    gaps = _gaps(decisions, target, ratios, lacking, idle)

    def summary(steps: Steps) -> tuple:
        own = gaps(steps)
        return own.impossible, powers(steps, own.short), Weights.of(steps.totals(ratios(steps)))

    def exits(steps: Steps) -> np.ndarray:
        own = gaps(steps)
        return own.exits + own.short * at[steps.time] if betrayed else own.exits

    impossible, short, weights = decisions.fold(summary)
    described = Weights.described(weights)
    shares = Weights.held_by(weights, HEAVIEST * decisions.episodes)
    betrayed = bool((at := surely_positive(decisions, short)).any())
    mass, unlisted, occupancy = 0.0, 0.0, None
    if target.table is None or impossible or betrayed:
        found = _by_weights(decisions, target, ratios, exits, lambda steps: gaps(steps).listed)
        mass, unlisted, occupancy = found
    if target.table is not None:
        occupancy = Dynamics.of_all(decisions).occupancy(decisions, target.table, lacking)
        mass = (occupancy * lacking).sum() + unlisted
    clipped = float(np.clip(mass, 0, 1))
    if occupancy is None or ruled_out is None:
        coverage = Coverage(*described, (), (), clipped, clipped)
        return Survey(coverage, bool(impossible), betrayed, exits, None, lacking, shares)
    counts, masses = decisions.counts, occupancy * lacking
    spread = np.where(counts > 0, occupancy / counts.clip(1), 0).max(axis=(1, 2))
    rest = (
        tuple((spread * decisions.episodes).tolist()),
        lacks(decisions, masses, ruled_out),
        clipped,
        max(float(mass - masses.sum()), 0) if impossible or betrayed else 0.0,
    )
    impossible = bool(impossible or ((masses > 0) & ruled_out).any())
    coverage = Coverage(*described, *rest)
    return Survey(coverage, impossible, betrayed, exits, occupancy, lacking, shares)
