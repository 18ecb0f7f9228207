"""Bounds under hidden confounding, by the marginal sensitivity model.

Given all that the decision maker knew, the odds of the logged action were within a factor Γ of the
recorded odds. So each true inverse propensity lies in an interval,

    1 + (1/β − 1) / Γ  ≤  1/β_true  ≤  1 + (1/β − 1) Γ,

and so does each weight W_t. The bounds are the extremes of Σ_i W_t r_t / Σ_i W_t over such weights.

Sources: Tan (2006), "A distributional approach for causal inference using propensity scores", for
the model; Zhao, Small and Bhattacharya (2019), "Sensitivity analysis for inverse probability
weighting estimators via the percentile bootstrap", for the linear-fractional program. Both treat
one decision. We apply the model at every step, where the confounder may persist, and optimise each
step's term of snpdis separately. So the bounds are valid but not sharp. They omit sampling error.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Float, Int

from beliefjax.compute.streams import Stream
from beliefjax.errors import InputError
from beliefjax.offline.data.mergeable import MIN_LOG_SCALE, ScaledSum, merge
from beliefjax.offline.data.transitions import PerDecision, PerStep, Transitions
from beliefjax.offline.estimators.weighting import log_importance_ratios
from beliefjax.stats.estimates import Interval

MODEL = (
    "The marginal sensitivity model holds at each step: given all that the decision maker knew, "
    "the odds of the logged action were within a factor Γ of the recorded odds. The hidden "
    "confounder may persist from step to step, but it does not affect censoring. The bounds leave "
    "out sampling error."
)
_MAX_GAMMA = 1e3
_SIGNS = (-1, 1)
"""The lower bound maximises the mean of −r, and the upper bound that of r."""


class PolicyProbabilities(NamedTuple):
    """One piece, with both policies' probabilities of its logged actions."""

    piece: Transitions
    target: PerDecision
    """Times 1 / (1 − h), for the hazard h that the record was censored just before."""
    propensity: PerDecision


@dataclass(frozen=True, eq=False)
class SensitivityAnalysis:
    """The marginal sensitivity model for one target. Each bound takes several passes."""

    pieces: Stream[PolicyProbabilities]
    discounts: PerStep

    def bounds(self, gamma: float) -> Interval:
        """The least and the greatest value of snpdis that this Γ allows."""
        if not 1 <= gamma < np.inf:
            raise InputError(f"gamma is {gamma}; it must be finite and at least 1")
        intervals = self.pieces.map(partial(_weight_intervals, gamma))
        maxima = _maximise_weighted_means(intervals, len(self.discounts))
        lower, upper = (maxima @ self.discounts * _SIGNS).tolist()
        return lower, upper

    def turning_point(self, threshold: float) -> float:
        """The least Γ whose bounds reach the threshold, or ∞ if none up to 1,000 does."""
        bounds = cache(self.bounds)
        estimate, _ = bounds(1.0)

        def distance(log_gamma: float) -> float:
            lower, upper = bounds(float(np.exp(log_gamma)))
            return threshold - upper if estimate < threshold else lower - threshold

        if distance(0) <= 0:
            return 1.0
        if distance(np.log(_MAX_GAMMA)) > 0:
            return np.inf
        return float(np.exp(scipy.optimize.brentq(distance, 0, np.log(_MAX_GAMMA), xtol=1e-5)))


class _WeightIntervals(NamedTuple):
    """The rewards, and the ends of their log-weights' intervals.

    Each step has one more entry for all episodes that have ended, which earn 0 and keep their
    weights.
    """

    step: Int[np.ndarray, " entry"]
    rewards: Float[np.ndarray, " entry"]
    lightest: Float[np.ndarray, " entry"]
    heaviest: Float[np.ndarray, " entry"]


def _weight_intervals(gamma: float, probabilities: PolicyProbabilities) -> _WeightIntervals:
    piece, target, propensity = probabilities

    def log_weights(odds_factor: float) -> np.ndarray:
        true_propensity = 1 / (1 + (1 / propensity - 1) * odds_factor)
        log_ratios = log_importance_ratios(target, true_propensity)
        return np.append(piece.cumulative_sums(log_ratios), piece.log_weight_of_ended(log_ratios))

    return _WeightIntervals(
        step=np.append(piece.time, np.arange(piece.shape.steps)),
        rewards=np.pad(piece.reward, (0, piece.shape.steps)),
        lightest=log_weights(1 / gamma),
        heaviest=log_weights(gamma),
    )


def _maximise_weighted_means(
    pieces: Stream[_WeightIntervals], steps: int
) -> Float[np.ndarray, "sign step"]:
    """Maximise Σ W x / Σ W for x = ±r at each step, by Dinkelbach's method.

    Each iteration is one pass. It gives the heaviest weight to the values above the best mean so
    far, and the lightest to the rest, until the mean stops rising.
    """
    shape = (len(_SIGNS), steps)
    best, rising = np.full(shape, -np.inf), np.ones(shape, bool)

    def weighted_sums(piece: _WeightIntervals) -> tuple[ScaledSum, ScaledSum]:
        log_scale, (numerator, denominator) = np.full(shape, MIN_LOG_SCALE), np.zeros((2, *shape))
        for side in np.flatnonzero(rising.any(axis=1)):
            values = _SIGNS[side] * piece.rewards
            log_weights = np.where(values > best[side, piece.step], piece.heaviest, piece.lightest)
            np.maximum.at(log_scale[side], piece.step, log_weights)
            weights = np.exp(log_weights - log_scale[side, piece.step])
            numerator[side] = np.bincount(piece.step, weights * values)
            denominator[side] = np.bincount(piece.step, weights)
        return ScaledSum(log_scale, numerator), ScaledSum(log_scale, denominator)

    while rising.any():
        numerator, denominator = pieces.map_reduce(weighted_sums, merge=merge)
        means = numerator.scaled / np.where(denominator.scaled > 0, denominator.scaled, 1)
        rising &= means > best
        best[rising] = means[rising]
    return best
