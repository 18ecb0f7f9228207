"""What the bootstrap sums over episodes, and those sums as one product of counts with a table."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float, PyTree

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.offline.data.censoring import with_censoring
from beliefjax.offline.data.columns import Column, Piece, Values
from beliefjax.offline.estimators.weighting import Weighted

Plain = TypeVar("Plain")
"""A pytree of arrays [episode], which are summed with no importance weight."""


class ToWeigh(NamedTuple):
    """The quantities of one piece that share a sequence of importance weights."""

    log_ratios: Values
    terms: PyTree
    """A named tuple of arrays [decision]."""
    returns: Values | None = None

    def censored(self, continuation: Column | None, piece: Piece) -> "ToWeigh":
        """With the censoring weights too."""
        return self._replace(log_ratios=with_censoring(continuation, piece, self.log_ratios))


Summands = Callable[[Piece], tuple[list[ToWeigh], Plain]]


class Resampled(NamedTuple, Generic[Plain]):
    """Sums over episodes. The leading axis of every array has 1 + resamples rows."""

    episodes: Float[np.ndarray, " row"]
    weighted: list[Weighted]
    plain: Plain


def resampled_sums(
    times_counts: Callable[[Float[NDArray, "episode statistic"]], Float[NDArray, "row statistic"]],
    ones: Float[NDArray, " episode"],
    weighted: list[Weighted],
    plain: Plain,
) -> Resampled[Plain]:
    """Turn each array [episode, ...] into its sums [row, ...], by one matrix product for all."""
    xp = array_namespace(ones)
    leaves, structure = jax.tree.flatten(([each.arrays for each in weighted], ones, plain))
    table = np.vstack([leaf.T for leaf in leaves]).T if xp is np else xp.column_stack(leaves)
    ends = np.cumsum([leaf.size // len(ones) for leaf in leaves[:-1]])
    parts = xp.split(times_counts(table), ends, axis=1)
    shaped = [part.reshape(-1, *leaf.shape[1:]) for part, leaf in zip(parts, leaves, strict=True)]
    weighted_sums, episodes, plain_sums = jax.tree.unflatten(structure, shaped)
    pairs = zip(weighted, weighted_sums, strict=True)
    return Resampled(
        episodes, [Weighted(each.log_scale, *sums) for each, sums in pairs], plain_sums
    )
