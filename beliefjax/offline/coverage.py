"""Do the logs hold what the target would do?"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from beliefjax.offline.dynamics import Dynamics
from beliefjax.offline.steps import MOST_CELLS, Steps
from beliefjax.offline.targets import Target

_ROUNDING, _TINY = 1e-6, 0.01
_MOST_LISTED = 100
_SURE = 4.5
"""Standard errors by which the mean of a step's ratios must fall short of 1."""


@dataclass(frozen=True)
class Lack:
    """An action that the target takes, and the logs never show in that state."""

    observation: str | None
    action: str
    impossible: bool
    """Whether the behaviour policy cannot take it; otherwise it is only unseen."""
    mass: float
    """The probability that this is the first such action that the target takes."""


@dataclass(frozen=True)
class Coverage:
    """W is an episode's weight: the product of target / behaviour over its steps."""

    effective_sample_size: float
    """(sum of W)^2 / sum of W^2."""
    mean_weight: float
    """It is 1 on average, where the logs cover the target."""
    largest_weight: float
    top_share: float
    """The share of all weight that the heaviest 1% of episodes hold."""
    concentrability: tuple[float, ...]
    """C_t: the greatest ratio of the target's visits to the logs', over the pairs seen."""
    lacking: tuple[Lack, ...]
    """The 100 with the most mass."""
    lacking_mass: float
    """The probability that the target takes any such action, named or not."""
    unnamed_mass: float = 0.0
    """The part that only the propensities betray, as of actions not open in every case."""


class Survey(NamedTuple):
    """Coverage, and what follows from it."""

    coverage: Coverage
    impossible: bool
    betrayed: bool
    """Whether the mean weight shows that more is lacking than can be named."""
    exits: np.ndarray
    """At each decision, the target's probability of an action that the logs lack."""
    occupancy: np.ndarray | None
    lacking: np.ndarray
    """[step, state, action], as the occupancy is."""


def _steady(keys: np.ndarray, chances: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each cell's probability, 0 if unseen; NaN throughout a state in which any of them varies."""
    least, most = np.full(np.prod(shape), np.inf), np.zeros(np.prod(shape))
    np.minimum.at(least, keys, chances)
    np.maximum.at(most, keys, chances)
    steady = (most - least <= _ROUNDING).reshape(shape).all(axis=-1, keepdims=True)
    return np.where(steady, most.reshape(shape), np.nan)


def _complete(table: np.ndarray) -> np.ndarray:
    """Which states' probabilities sum to 1, allowing for rounding to three digits or more."""
    seen = table[table > 0]
    digits = next((d for d in range(3, 7) if np.allclose(seen.round(d), seen, 0, 1e-7)), 7)
    slack = np.maximum(0.49 * 10.0**-digits * (table > 0).sum(axis=-1), _ROUNDING)
    return np.abs(table.sum(axis=-1) - 1) <= slack


def impossible_actions(steps: Steps, behaviour: np.ndarray | None) -> np.ndarray:
    """[step, state, action]: those never seen where the seen ones' propensities sum to 1."""
    if behaviour is not None:
        return (behaviour == 0) & behaviour.any(axis=2, keepdims=True)
    found = np.zeros(steps.counts.shape, bool)
    if (logged := steps.columns.get("propensity")) is not None:
        for keys, shape in ((steps.cell, steps.shape), (steps.pair, steps.shape[1:])):
            table = _steady(keys, logged, shape)
            found |= _complete(table)[..., None] & (table == 0)
    return found


def _surely_left(steps: Steps, target: Target, known: bool) -> np.ndarray:
    """At each decision, the target's probability of actions that the log's numbers rule out."""
    left, (_, states, actions) = np.zeros(len(steps.time)), steps.shape
    if (logged := steps.columns.get("propensity")) is None:
        return left
    if (certain := logged == 1).any():
        # Beside a tiny propensity, a 1 may be rounded.
        certain &= np.bincount(steps.state, logged < _TINY, states)[steps.state] == 0
        left[certain] = 1 - target.chosen[certain]
    if not known and not steps.log.passive and states * actions <= MOST_CELLS:
        own, other = (_steady(steps.pair, x, (states, actions)) for x in (logged, target.chosen))
        # One decision cannot show that a probability does not go by the history.
        lone = np.bincount(steps.pair, minlength=own.size).reshape(own.shape) == 1
        sure = _complete(own) & ~_complete(other) & ~(lone.any(axis=1) & (steps.shape[0] > 1))
        left = np.maximum(left, np.nan_to_num(sure * (1 - other.sum(axis=1)))[steps.state])
    left[left <= _ROUNDING] = 0
    return left


def _shares(steps: Steps, log_weights: np.ndarray, final: np.ndarray) -> np.ndarray:
    """Each decision's share of the weight at its step, that of ended episodes included."""
    ended, shares = steps.ended(final), np.zeros(len(log_weights))
    for rows, past in zip(steps.by_time, ended, strict=False):
        shift = max(log_weights[rows].max(), past, -1e300)
        weights = np.exp(log_weights[rows] - shift)
        shares[rows] = weights / max(weights.sum() + np.exp(past - shift), 1e-300)
    return shares


def surely_positive(steps: Steps, values: np.ndarray) -> np.ndarray:
    """For each step, whether the mean of these values is surely above 0, there or over all."""
    total, squares = (np.bincount(steps.time, x) for x in (values, values**2))
    counts = np.bincount(steps.lengths)[::-1].cumsum()[-2::-1]

    def sure(total: Any, squares: Any, count: Any) -> Any:
        # The spread is about 0 and not about the mean, so a few equal values prove nothing.
        return (total > _SURE * np.sqrt(squares)) & (total > _ROUNDING * count)

    return sure(total, squares, counts) | sure(total.sum(), squares.sum(), counts.sum())


def _lacks(steps: Steps, masses: np.ndarray, impossible: np.ndarray) -> tuple[Lack, ...]:
    masses, surely = masses.sum(axis=0), (impossible & (masses > 0)).any(axis=0)
    order = np.argsort(-masses, axis=None, kind="stable")[
        : min(np.count_nonzero(masses), _MOST_LISTED)
    ]
    pairs = zip(*np.unravel_index(order, masses.shape), strict=True)
    return tuple(
        Lack(steps.name(s), steps.name(s, a)[1], bool(surely[s, a]), float(masses[s, a]))
        for s, a in pairs
    )


def _within(steps: Steps, ratios: np.ndarray, final: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """By weights: the chance that the target comes to each decision, lacking nothing so far."""
    shares = _shares(steps, steps.earlier(steps.running(ratios)), final)
    leaving = np.bincount(steps.time, shares * exits).clip(0, 1)
    return shares * np.cumprod(np.append(1, 1 - leaving))[steps.time]


def _of_weights(
    final: np.ndarray, spread: np.ndarray, lacks: tuple[Lack, ...], mass: float
) -> Coverage:
    shift = max(final.max(), -1e300)
    weights, scale = np.sort(np.exp(final - shift)), np.exp(min(shift, 700))
    total = weights.sum()
    return Coverage(
        float(total**2 / max(weights @ weights, 1e-300)),
        float(weights.mean() * scale),
        float(weights[-1] * scale),
        float(weights[-max(len(weights) // 100, 1) :].sum() / max(total, 1e-300)),
        tuple((spread * len(weights)).tolist()),
        lacks,
        float(np.clip(mass, 0, 1)),
    )


def survey(
    steps: Steps, target: Target, ratios: np.ndarray, ruled_out: np.ndarray | None
) -> Survey:
    """`ratios` are logarithms; `ruled_out` is from `impossible_actions`, if the target is known."""
    final, exits = steps.totals(ratios), _surely_left(steps, target, ruled_out is not None)
    unreached: Any = slice(0)
    if not (np.isfinite(final).all() and steps.discounts.all()):
        unreached = (
            np.isinf(steps.earlier(steps.running(ratios))) | (steps.discounts == 0)[steps.time]
        )
    exits[unreached] = 0
    impossible, listed, lacking = bool(exits.any()), np.zeros(len(exits)), np.zeros(0, bool)
    if ruled_out is not None:
        lacking = (ruled_out | ~steps.counts.any(axis=0)) & (steps.discounts > 0)[:, None, None]
    if lacking.any():
        exits = np.maximum(exits, listed := np.nan_to_num(target.mean(steps, 1.0 * lacking)))
    # A ratio's mean is 1 but for what is lacking, so any shortfall betrays more of that.
    short = 1 - exits
    short -= np.exp(ratios)
    short[unreached] = 0
    if betrayed := bool((at := surely_positive(steps, short)).any()):
        exits = exits + short * at[steps.time]
    if target.table is not None:
        occupancy = Dynamics(steps, None).occupancy(target.table, lacking)
        mass = (occupancy * lacking).sum()
        if impossible or betrayed:
            mass += _within(steps, ratios, final, exits) @ (exits - listed)
    else:
        mass = (shares := _within(steps, ratios, final, exits)) @ exits
        if target.rows is None:
            coverage = _of_weights(final, np.zeros(0), (), mass)
            coverage = replace(coverage, unnamed_mass=coverage.lacking_mass)
            return Survey(coverage, impossible, betrayed, exits, None, lacking)
        occupancy, rows = np.zeros(steps.shape), shares[:, None] * np.nan_to_num(target.rows)
        np.add.at(occupancy, (steps.time, steps.state), rows)
    assert ruled_out is not None
    spread = np.where(steps.counts > 0, occupancy / steps.counts.clip(1), 0).max(axis=(1, 2))
    coverage = _of_weights(final, spread, _lacks(steps, occupancy * lacking, ruled_out), mass)
    if impossible or betrayed:
        coverage = replace(coverage, unnamed_mass=max(float(mass - (occupancy * lacking).sum()), 0))
    impossible |= bool(((occupancy > 0) & lacking & ruled_out).any())
    return Survey(coverage, impossible, betrayed, exits, occupancy, lacking)
