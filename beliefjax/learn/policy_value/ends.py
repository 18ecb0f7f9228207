"""The ends of a confidence interval for a smooth function V(θ) of a fit's parameters.

With g its gradient, Σ the fit's covariance and σ² = g' Σ g, they are the range of V along the least
favourable line,

    θ(t) = θ̂ + t Σ g / σ,    |t| ≤ z,

so they follow V where that is curved, as a value is near a discount of 1. Curvature across the line
biases V(θ̂) by tr(∇²V Σ⊥) / 2, where Σ⊥ is the rest of the covariance, and that is subtracted.

Source: DiCiccio and Efron (1992), "More accurate confidence intervals in exponential families",
whose ABC interval has both of these parts.

Departures: probabilities move on a variance-stabilising scale, which stands in for their
acceleration. V is continued linearly past a boundary, and along weakly identified directions. Those
are curved ridges of the likelihood, which a straight line would leave; for the same reason the
interval is not a quantile of V over draws.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from beliefjax.learn.policy_value.distribution import (
    Directions,
    SamplingDistribution,
    antithetic_draws,
)
from beliefjax.learn.policy_value.parameters import TableEntries, Vector, in_range

_PATH = (-1, -0.5, 0.5, 1)
"""Where V is evaluated along the line, as shares of z."""
_MAX_PAIRS = 16
_STEP = 0.5
"""The finite difference for the bias, in standard errors."""


def ends(
    distribution: SamplingDistribution,
    value_and_gradient: Callable[[Vector], tuple[float, Vector]],
    deviation: float,
    level: float,
    seed: int,
) -> tuple[float, float]:
    """Their distances from V(θ̂), which always lies between them. `deviation` is σ."""
    parameters, errors = distribution.parameters, distribution.errors
    estimate, z = parameters.estimate, ndtri((1 + level) / 2)
    centre, gradient = value_and_gradient(estimate)
    root = errors.normal[~errors.is_weak]
    weights = root @ gradient
    line = weights @ root / (deviation or 1)

    def curvature(step: Vector) -> float:
        inside = in_range(parameters, estimate + step)
        change = value_and_gradient(inside)[0] - centre
        return np.nan_to_num(change - gradient @ (inside - estimate))

    def change_at(t: float) -> float:
        bend = errors.skew * (t * line) ** 2
        return t * deviation + gradient @ bend + curvature(t * line + bend)

    changes = np.array([change_at(z * share) for share in _PATH])
    # An outcome that never occurred may have the mean count −log(1 − level): the rule of three.
    effects = errors.one_sided @ gradient * -math.log(1 - level)
    below, above = (
        _with_unseen((sign * changes).max(initial=0), (sign * effects).max(initial=0))
        for sign in (-1, 1)
    )
    shift = float(gradient @ errors.offset)
    # A table's entries are nearly unbiased. A user's log-odds, say, have a bias of the same order.
    if isinstance(parameters, TableEntries) and weights.any():
        across = root - np.outer(weights, weights @ root) / (weights @ weights)
        shift -= _mean_over(across, curvature, seed)
    return min(shift - below, 0), max(shift + above, 0)


def _mean_over(root: Directions, quadratic: Callable[[Vector], float], seed: int) -> float:
    """Under the covariance root' root. With few directions it is exact."""
    draws = antithetic_draws(root, min(len(root), _MAX_PAIRS), seed)
    return float(np.mean([quadratic(_STEP * draw) for draw in draws])) / _STEP**2


def _with_unseen(normal: float, unseen: float) -> float:
    """The greatest change within one budget of likelihood, from those that each kind allows alone.

    It maximises normal √s + unseen (1 − s) over the share s that the normal errors take.
    """
    return float(normal if normal >= 2 * unseen else unseen + normal**2 / (4 * unseen))
