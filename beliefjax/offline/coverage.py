"""Do the logs hold what the target would do?"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beliefjax.offline.dynamics import Dynamics
from beliefjax.offline.steps import Steps
from beliefjax.offline.targets import Target

_ROUNDING = 1e-6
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
    """The probability that the target takes any such action."""


class Survey(NamedTuple):
    """Coverage, and what follows from it."""

    coverage: Coverage
    impossible: bool
    exits: np.ndarray
    """At each decision, the target's probability of an action that the logs lack."""
    occupancy: np.ndarray | None


def _spoken_for(keys: np.ndarray, propensities: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The actions never seen in a state whose seen ones have steady propensities that sum to 1."""
    least, most = np.full(np.prod(shape), np.inf), np.zeros(np.prod(shape))
    np.minimum.at(least, keys, propensities)
    np.maximum.at(most, keys, propensities)
    least, most = least.reshape(shape), most.reshape(shape)
    steady = (most - least <= _ROUNDING).all(axis=-1, keepdims=True)
    return steady & (np.abs(most.sum(axis=-1, keepdims=True) - 1) <= _ROUNDING) & (most == 0)


def impossible_actions(steps: Steps, behaviour: np.ndarray | None) -> np.ndarray:
    """[step, state, action]."""
    if behaviour is not None:
        return (behaviour == 0) & behaviour.any(axis=2, keepdims=True)
    if (logged := steps.columns.get("propensity")) is None:
        return np.zeros(steps.counts.shape, bool)
    return _spoken_for(steps.cell, logged, steps.counts.shape) | _spoken_for(
        steps.pair, logged, steps.shape[1:]
    )


def _shares(steps: Steps, log_weights: np.ndarray, final: np.ndarray) -> np.ndarray:
    """Each decision's share of the weight at its step, that of ended episodes included."""
    ended = np.full(steps.shape[0] + 1, -np.inf)
    np.logaddexp.at(ended, steps.lengths, final)
    ended, shares = np.logaddexp.accumulate(ended), np.zeros(len(log_weights))
    for rows, past in zip(steps.by_time, ended, strict=False):
        shift = max(log_weights[rows].max(), past, -1e300)
        weights = np.exp(log_weights[rows] - shift)
        shares[rows] = weights / max(weights.sum() + np.exp(past - shift), 1e-300)
    return shares


def _shortfall(steps: Steps, ratios: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """1 - ratio, at the steps where its mean is surely above 0. It is 0 under coverage."""
    time, short = steps.time[reached], 1 - ratios[reached]

    def sure(groups: np.ndarray) -> np.ndarray:
        count, total, squares = (
            np.bincount(groups, x, steps.shape[0]) for x in (None, short, short**2)
        )
        # The spread is about 0 and not about the mean, so a few equal ratios prove nothing.
        return (total > _SURE * np.sqrt(squares)) & (total > _ROUNDING * count)

    return np.where((sure(time) | sure(0 * time)[0])[steps.time], 1 - ratios, 0)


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


def _within(steps: Steps, before: np.ndarray, final: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """By weights: the chance that the target comes to each decision, lacking nothing so far."""
    shares = _shares(steps, before, final)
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
    before = steps.earlier(steps.running(ratios))
    final = np.bincount(steps.episode, ratios, len(steps.lengths))
    reached = (before > -np.inf) & (steps.discounts > 0)[steps.time]
    certain = reached & (steps.columns.get("propensity", 0) == 1) & (target.chosen < 1 - _ROUNDING)
    if ruled_out is None:
        exits = np.where(certain, 1 - target.chosen, _shortfall(steps, np.exp(ratios), reached))
        mass = _within(steps, before, final, exits) @ exits
        return Survey(_of_weights(final, np.zeros(0), (), mass), bool(certain.any()), exits, None)
    lacking = (ruled_out | ~steps.counts.any(axis=0)) & (steps.discounts > 0)[:, None, None]
    exits = np.where(certain, 1 - target.chosen, np.nan_to_num(target.mean(steps, 1.0 * lacking)))
    if target.rows is not None:
        shares, occupancy = _within(steps, before, final, exits), np.zeros(steps.shape)
        np.add.at(
            occupancy, (steps.time, steps.state), shares[:, None] * np.nan_to_num(target.rows)
        )
        mass = shares @ exits
    else:
        assert target.table is not None
        occupancy = Dynamics(steps, np.ones(len(ratios), bool)).occupancy(target.table, lacking)
        mass = (occupancy * lacking).sum()
    spread = np.where(steps.counts > 0, occupancy / steps.counts.clip(1), 0).max(axis=(1, 2))
    coverage = _of_weights(final, spread, _lacks(steps, occupancy * lacking, ruled_out), mass)
    impossible = certain.any() or ((occupancy > 0) & lacking & ruled_out).any()
    return Survey(coverage, bool(impossible), exits, occupancy)
