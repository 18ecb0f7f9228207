"""The sampling distribution of a fit's parameters, to first order. It holds nothing of the log."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from beliefjax.learn.policy_value.parameters import Parameters, Vector

Directions = Float[np.ndarray, "direction parameter"]


class Errors(NamedTuple):
    """θ̂ − θ, as a sum of independent parts. The names of its fields are those of stored arrays."""

    normal: Directions
    """A square root of the covariance: each row is multiplied by a standard normal variable."""
    is_weak: Bool[np.ndarray, " direction"]
    """The rows of `normal` that are so long that the likelihood is not quadratic along them."""
    flat: Directions
    """The directions that the log does not identify, each as long as its parameters' range."""
    one_sided: Directions
    """For each outcome that the log never shows, the rise in it that costs one nat."""
    offset: Vector
    """The step from θ̂ to the maximum that there would be if probabilities could be negative."""
    skew: Vector
    """κ, for which a step δ in the variance-stabilising scale moves a probability by δ + κ δ²."""


@dataclass(frozen=True, kw_only=True)
class SamplingDistribution:
    """All that an interval needs of a fit."""

    parameters: Parameters
    errors: Errors
    declarations: tuple[str, ...] = ()
    """See `DecisionProblem`."""
    assumption: str
    """What the fit assumed about how the actions were chosen."""
    doubts: tuple[str, ...]
    """Why the fit's errors may not hold, in sentences."""
