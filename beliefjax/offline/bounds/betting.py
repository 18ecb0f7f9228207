"""A confidence interval by betting, whose level holds for any number of episodes and any weights.

For independent X_i ≥ 0 with mean m, and a stake λ in [0, 1), the capital

    K(m) = Π_i (1 + λ (X_i / m − 1))

has expectation 1, and so does its mean over several stakes. By Markov's inequality, the values of m
with K(m) ≥ 1/α can be rejected at level α, which gives a lower bound on the mean. With the return
known to lie in [a, b], we bound the means of W (G − a) and W (b − G), each at half the error rate.

Source: Waudby-Smith and Ramdas (2024), "Estimating means of bounded random variables by betting".
We average over a fixed grid of stakes, so that the result does not depend on the episodes' order.
Estimated censoring weights would void the guarantee, so a censored record gets its least possible
return in the first mean, and its greatest in the second.
"""

import numpy as np
import scipy.optimize
import scipy.special

from beliefjax.offline.bounds.ranges import RewardRanges
from beliefjax.offline.data.columns import Column
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.mergeable import QuantileSketch
from beliefjax.offline.data.transitions import Transitions
from beliefjax.stats.estimates import Interval

_STAKES = np.append(0.5 ** np.arange(1, 11), [0.75, 0.95])
_MAX_LOG_WEIGHT = 80
_MIN_FRACTION = 1e-9


def betting_interval(
    dataset: Dataset, ranges: RewardRanges, log_ratios: Column, level: float
) -> Interval | None:
    """The interval for the target's value, or None if the return is unbounded."""
    low, high = ranges.of_return(dataset)
    if not np.isfinite([low, high]).all():
        return None

    def weighted_margins(piece: Transitions) -> tuple[QuantileSketch, QuantileSketch]:
        # Capping a weight, like a sketch's rounding toward 0, can only widen the interval.
        weights = np.exp(piece.episode_sums(log_ratios(piece)).clip(max=_MAX_LOG_WEIGHT))
        returns = np.stack([piece.returns] * 2)
        returns[:, piece.censored] += ranges.after_censoring(dataset, piece)
        worst, best = returns.clip(low, high)
        return (
            QuantileSketch.of((weights * (worst - low)).astype(np.float32)),
            QuantileSketch.of((weights * (high - best)).astype(np.float32)),
        )

    above_low, below_high = dataset.total_on_host(weighted_margins)
    error_rate = (1 - level) / 2
    lower = low + betting_lower_bound(above_low, error_rate)
    upper = high - betting_lower_bound(below_high, error_rate)
    return min(lower, upper, high), max(lower, upper, low)


def log_capital(sample: QuantileSketch, mean: float) -> float:
    """log K(m), averaged over the stakes."""
    payoffs = sample.values / mean - 1
    by_stake = [sample.counts @ np.log1p(stake * payoffs) for stake in _STAKES]
    return scipy.special.logsumexp(by_stake) - np.log(len(_STAKES))


def betting_lower_bound(sample: QuantileSketch, error_rate: float) -> float:
    """The m at which K(m) falls to 1/α. It lies between 0 and the sample's mean."""
    sample_mean = float(sample.values @ (sample.counts / sample.counts.sum()))

    def excess(fraction: float) -> float:
        return log_capital(sample, fraction * sample_mean) + np.log(error_rate)

    if sample_mean <= 0 or excess(_MIN_FRACTION) <= 0:
        return 0
    return sample_mean * scipy.optimize.brentq(excess, _MIN_FRACTION, 1, xtol=1e-7)
