"""Ending value iteration as soon as the Bellman residual is nearly the same in every state.

If an operator's weights add up to exactly γ, then T(v + c) = T v + γ c. So a residual d that is
constant puts the fixed point at T v + γ d / (1 − γ). Where the states mix quickly, that happens
long before the residual is small. Source: MacQueen (1966), "A modified dynamic programming method
for Markovian decision problems".

The result is only a guess, which `numerics.fixed_points` turns into a bound.
"""

from typing import TypeVar

import jax
import numpy as np
from numpy.typing import DTypeLike

from beliefjax.compute.arrays import array_namespace

Values = TypeVar("Values", np.ndarray, jax.Array)


def residual_floor(values: Values, dtype: DTypeLike) -> Values:
    """About the least residual that iterating in this type can reach."""
    return 8 * float(np.finfo(dtype).eps) * array_namespace(values).abs(values).max()


def extrapolated(
    values: Values, image: Values, discount: float | Values, tolerance: float | Values
) -> tuple[Values, Values]:
    """The next iterate after v, given T v; and whether it is the last."""
    xp, residual = array_namespace(values), image - values
    least, most = residual.min(), residual.max()
    converged = most - least <= xp.maximum(tolerance, residual_floor(image, image.dtype))
    return image + xp.where(converged, (least + most) / 2 * discount / (1 - discount), 0), converged
