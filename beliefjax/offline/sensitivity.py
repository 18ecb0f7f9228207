"""Hidden confounding: how far could the value be off, if the recorded propensities are?

The model is Tan's (2006), at every step. Given all that the decision maker knew, the odds of the
logged action were within a factor gamma of the recorded odds. What was hidden may persist. The
bounds are the extremes of snpdis over such weights (Zhao, Small and Bhattacharya, 2019), step by
step, so they hold but are not the tightest.
"""

from dataclasses import dataclass

import numpy as np
import scipy.optimize

from beliefjax.errors import InputError
from beliefjax.offline.estimators import log_ratios
from beliefjax.offline.steps import Steps

MODEL = (
    "At each step, given all that the decision maker knew, the odds of the logged action were "
    "within a factor Γ of the recorded odds. What was hidden may persist from step to step."
)
_MOST_GAMMA = 1e3


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """For one target."""

    steps: Steps
    chosen: np.ndarray
    propensities: np.ndarray

    def _weights(self, gamma: float) -> list[tuple[np.ndarray, np.ndarray]]:
        """The least and the most log-weight: of each decision, and of all ended by each step."""
        steps, found = self.steps, []
        for factor in (1 / gamma, gamma):
            ratios = log_ratios(self.chosen, 1 / (1 + (1 / self.propensities - 1) * factor))
            found.append((steps.running(ratios), steps.ended(steps.totals(ratios))))
        return found

    def bounds(self, gamma: float) -> tuple[float, float]:
        """Of the estimate; they do not include its sampling error."""
        if not 1 <= gamma < np.inf:
            raise InputError(f"gamma is {gamma}; it must be at least 1")
        steps, ends, total = self.steps, self._weights(gamma), np.zeros(2)
        for time, rows in enumerate(steps.by_time):
            least, most = (np.append(running[rows], ended[time]) for running, ended in ends)
            rewards = np.append(steps.reward[rows], 0)
            if most.max() > -np.inf:
                extremes = [side * _greatest_mean(side * rewards, least, most) for side in (-1, 1)]
                total += steps.discounts[time] * np.array(extremes)
        return float(total[0]), float(total[1])

    def turning_point(self, threshold: float) -> float:
        """The least gamma whose bounds reach the threshold; inf if none up to 1,000 does."""
        side = int(self.bounds(1)[0] < threshold)

        def margin(log_gamma: float) -> float:
            return (self.bounds(np.exp(log_gamma))[side] - threshold) * (1 - 2 * side)

        if margin(0) <= 0:
            return 1.0
        most = np.log(_MOST_GAMMA)
        return (
            np.inf
            if margin(most) > 0
            else float(np.exp(scipy.optimize.brentq(margin, 0, most, xtol=1e-5)))
        )


def _greatest_mean(values: np.ndarray, least: np.ndarray, most: np.ndarray) -> float:
    """Over log-weights between these, by Dinkelbach's method: high values weigh the most."""
    best = -np.inf
    while True:
        logs = np.where(values > best, most, least)
        weights = np.exp(logs - logs.max())
        if not (mean := weights @ values / weights.sum()) > best:
            return best
        best = mean
