"""The sampling distribution of a fit's parameters, to first order. It holds nothing of the log."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from beliefjax.errors import InputError
from beliefjax.learn.policy_value.model_function import declaration
from beliefjax.learn.policy_value.parameters import Parameters, Vector
from beliefjax.model.decisions import Action
from beliefjax.model.pomdp import POMDP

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

    def check(self, parameters: int) -> None:
        """Refuse stored arrays that are not for this many parameters."""
        rows = (*self.normal, *self.flat, *self.one_sided, self.offset, self.skew)
        are_vectors = all(row.shape == (parameters,) and np.isfinite(row).all() for row in rows)
        if not are_vectors or self.is_weak.shape != self.normal.shape[:1]:
            raise InputError("its fit's errors do not fit its model")


@dataclass(frozen=True, kw_only=True)
class SamplingDistribution:
    """All that an interval needs of a fit."""

    parameters: Parameters
    errors: Errors
    declarations: tuple[str, ...] = ()
    """See `ModelFunction`."""
    assumption: str
    """What the fit assumed about how the actions were chosen."""
    doubts: tuple[str, ...]
    """Why the fit's errors may not hold, in sentences."""

    def with_actions(
        self, model: POMDP, actions: Mapping[str, Action | Mapping[str, Any]]
    ) -> "SamplingDistribution":
        """From that of `model`, the one for `model.with_actions(actions)`."""
        return replace(self, declarations=(*self.declarations, declaration(model, actions)))


def antithetic_draws(root: Directions, pairs: int, seed: int) -> Directions:
    """Pairs ±ε, whose sample covariance is as near to root' root as their number allows."""
    draws = np.random.default_rng(seed).normal(size=(pairs, len(root)))
    left, _, right = np.linalg.svd(draws, full_matrices=False)
    orthogonal = left @ right * np.sqrt(max(draws.shape))
    return np.vstack([orthogonal, -orthogonal]) @ root
