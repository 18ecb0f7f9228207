"""Hidden confounding: how far could the value be off, if the recorded propensities are?

The model is Tan's (2006), at every step. Given all that the decision maker knew, the odds of the
logged action were within a factor gamma of the recorded odds. What was hidden may persist. The
bounds are the extremes of snpdis over such weights (Zhao, Small and Bhattacharya, 2019), step by
step, so they hold but are not the tightest.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import scipy.optimize

from beliefjax.compute.streams import Stream
from beliefjax.errors import InputError
from beliefjax.offline.estimators import log_ratios
from beliefjax.offline.steps import Steps
from beliefjax.offline.summaries import LEAST_SHIFT, Scaled

MODEL = (
    "At each step, given all that the decision maker knew, the odds of the logged action were "
    "within a factor Γ of the recorded odds. What was hidden may persist from step to step."
)
_MOST_GAMMA = 1e3
_SIDES = (-1, 1)
Piece = tuple[Steps, np.ndarray, np.ndarray]
"""With the target's and the behaviour's probability of each logged action."""
Options = list[tuple[np.ndarray, ...]]
"""For each step: rewards, and their least and most log-weights. The last is for ended episodes."""


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """For one target."""

    pieces: Stream[Piece]
    discounts: np.ndarray

    def bounds(self, gamma: float) -> tuple[float, float]:
        """Of the estimate; they do not include its sampling error."""
        if not 1 <= gamma < np.inf:
            raise InputError(f"gamma is {gamma}; it must be at least 1")
        total = _greatest_means(self.pieces.map(partial(_options, gamma)), len(self.discounts))
        total = total @ self.discounts * _SIDES
        return float(total[0]), float(total[1])

    def turning_point(self, threshold: float) -> float:
        """The least gamma whose bounds reach the threshold; inf if none up to 1,000 does."""
        bounds = cache(self.bounds)
        side = int(bounds(1.0)[0] < threshold)

        def margin(log_gamma: float) -> float:
            return (bounds(float(np.exp(log_gamma)))[side] - threshold) * (1 - 2 * side)

        if margin(0) <= 0:
            return 1.0
        most = np.log(_MOST_GAMMA)
        return (
            np.inf
            if margin(most) > 0
            else float(np.exp(scipy.optimize.brentq(margin, 0, most, xtol=1e-5)))
        )


def _options(gamma: float, piece: Piece) -> Options:
    steps, chosen, propensities = piece
    columns = [(steps.reward, np.zeros(steps.shape[0]))]
    for factor in (1 / gamma, gamma):
        ratios = log_ratios(chosen, 1 / (1 + (1 / propensities - 1) * factor))
        columns.append((steps.running(ratios), steps.ended(steps.totals(ratios))))
    by_time = steps.by_time + [np.zeros(0, int)] * (steps.shape[0] - len(steps.by_time))
    return [
        tuple(np.append(going[rows], ended[time]) for going, ended in columns)
        for time, rows in enumerate(by_time)
    ]


def _greatest_means(pieces: Stream[Options], length: int) -> np.ndarray:
    """[side, step], by Dinkelbach's method: high values weigh the most. A round is one pass."""
    best, rising = np.full((2, length), -np.inf), np.ones((2, length), bool)

    def weighed(options: Options) -> Scaled:
        shift, sums = np.zeros(best.shape), np.zeros((2, *best.shape))
        for side, time in np.argwhere(rising).tolist():
            rewards, least, most = options[time]
            logs = np.where((values := _SIDES[side] * rewards) > best[side, time], most, least)
            shift[side, time] = top = max(logs.max(), LEAST_SHIFT)
            sums[:, side, time] = (weights := np.exp(logs - top)) @ values, weights.sum()
        return Scaled(shift, sums)

    while rising.any():
        sums, total = pieces.fold(weighed).sums
        rising &= (means := sums / np.where(total > 0, total, 1)) > best
        best[rising] = means[rising]
    return best
