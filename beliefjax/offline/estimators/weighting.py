"""Importance ratios and weights, held as logarithms so that long horizons do not underflow.

Everything here runs on NumPy and on JAX alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.offline.data.mergeable import MIN_LOG_SCALE, Mergeable

Kind = TypeVar("Kind", np.ndarray, jax.Array)
Terms = TypeVar("Terms")
"""A named tuple of the quantities X_t that are to be weighted."""


def log_importance_ratios(target: Kind, propensity: Kind) -> Kind:
    """log ρ = log(π / β). Where π is 0 it is −∞, with a gradient of 0."""
    xp = array_namespace(target)
    if xp is np and target.all():
        ratios = target / propensity
        return xp.log(ratios, out=ratios)
    never = target == 0
    return xp.where(never, -xp.inf, xp.log(xp.where(never, 1, target) / propensity))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Weighted(Mergeable, Generic[Terms]):
    """Weights and their products with other quantities: by episode, or summed over episodes.

    Every array is relative to exp(`log_scale`) at its step, and `returns` to that of the last.
    """

    log_scale: Float[NDArray, " step"]
    weights: Float[NDArray, "... step"]
    """W_t. An episode keeps its weight after it ends."""
    terms: Terms
    """W_t X_t for each of the terms, as arrays [..., step]."""
    returns: Float[NDArray, "..."] | None
    """W G."""

    @property
    def arrays(self) -> tuple[NDArray, Terms, NDArray | None]:
        """The fields after the scale, as a pytree."""
        return self.weights, self.terms, self.returns

    def map(self, function: Callable[[NDArray], NDArray]) -> "Weighted[Terms]":
        """Apply a linear function of the leading axis, such as a sum, to every array."""
        return Weighted(self.log_scale, *jax.tree.map(function, self.arrays))

    def extended(self, steps: int) -> "Weighted[Terms]":
        """Sums on the host, over more steps. Their episodes keep their weights and earn nothing."""
        extra = (0, steps - len(self.log_scale))
        if not any(extra):
            return self
        return Weighted(
            log_scale=np.pad(self.log_scale, extra, mode="edge"),
            weights=np.pad(self.weights, ((0, 0), extra), mode="edge"),
            terms=jax.tree.map(lambda term: np.pad(term, ((0, 0), extra)), self.terms),
            returns=self.returns,
        )

    def __add__(self, other: "Weighted[Terms]") -> "Weighted[Terms]":
        """Merge the sums [row, step] over two sets of episodes."""
        steps = max(len(self.log_scale), len(other.log_scale))
        one, two = self.extended(steps), other.extended(steps)
        xp = array_namespace(one.log_scale)
        log_scale = xp.maximum(one.log_scale, two.log_scale)
        first, second = xp.exp(one.log_scale - log_scale), xp.exp(two.log_scale - log_scale)

        def add(x: NDArray, y: NDArray) -> NDArray:
            at = slice(None) if x.ndim == 2 else -1
            return x * first[at] + y * second[at]

        return Weighted(log_scale, *jax.tree.map(add, one.arrays, two.arrays))


def weigh(
    log_weights: Float[NDArray, "episode step"],
    terms: Terms,
    returns: Float[NDArray, " episode"] | None,
) -> Weighted[Terms]:
    """Multiply each episode's terms by W_t = ρ_0 ⋯ ρ_t, and its return by the last weight.

    After an episode's end its terms must be 0, and its weight must stay as it was.
    """
    xp = array_namespace(log_weights)
    log_scale = xp.maximum(log_weights.max(axis=0), MIN_LOG_SCALE)
    if xp is not np:
        log_scale = jax.lax.stop_gradient(log_scale)
    weights = xp.exp(log_weights - log_scale)
    return Weighted(
        log_scale=log_scale,
        weights=weights,
        terms=jax.tree.map(lambda term: weights * term, terms),
        returns=None if returns is None else weights[:, -1] * returns,
    )
