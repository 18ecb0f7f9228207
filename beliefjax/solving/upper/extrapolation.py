"""Ending value iteration as soon as the Bellman residual is nearly the same in every state.

If an operator's weights add up to exactly γ, then T(v + c) = T v + γ c. So a residual d that is
constant puts the fixed point at T v + γ d / (1 − γ). Where the states mix quickly, that happens
long before the residual is small. Source: MacQueen (1966), "A modified dynamic programming method
for Markovian decision problems".

The result is only a guess, which `numerics.fixed_points` turns into a bound.
"""

import numpy as np

_ROUNDING = 8 * np.finfo(float).eps
"""About the least residual that iterating can reach, as a share of the values."""


def extrapolated(
    values: np.ndarray, image: np.ndarray, discount: float, tolerance: float
) -> tuple[np.ndarray, bool]:
    """The next iterate after v, given T v; and whether it is the last."""
    residual = image - values
    least, most = residual.min(), residual.max()
    if most - least > max(tolerance, _ROUNDING * np.abs(image).max()):
        return image, False
    return image + (least + most) / 2 * discount / (1 - discount), True
