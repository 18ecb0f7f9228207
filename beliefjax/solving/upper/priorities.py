"""Which edges of the belief graph to work on, as in HSVI and GapMin (see `gap_search`).

    priority = (discounted occupancy under the optimistic policy) × (upper − lower)

These equations serve the search on the host and the search on a device.
"""

from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from beliefjax.compute.arrays import array_namespace
from beliefjax.solving.momdp.layout import BeliefPoints

Values = TypeVar("Values", np.ndarray, jax.Array)

MAX_OCCUPANCY_STEPS = 200
"""With no horizon, occupancy is summed over this many steps."""

_NEAR_BEST = 0.05
"""An action within this share of a node's gap of the best action must come down too."""


class WeightedPoints(NamedTuple):
    """Beliefs, and the optimistic policy's discounted occupancy of each."""

    points: BeliefPoints
    occupancy: Float[Any, " point"]


class NodeSummary(NamedTuple):
    """What is known of each node apart from its belief, on the host."""

    visible: np.ndarray
    upper: Float[np.ndarray, " node"]
    informed: Float[np.ndarray, " node"]
    """The fast informed bound."""
    priority: Float[np.ndarray, " node"]


def optimistic_policy(
    q_upper: Float[Values, "action node"], lower: Float[Values, " node"]
) -> Float[Values, "action node"]:
    """Probabilities that fall linearly from the best action to those `_NEAR_BEST` under it."""
    xp, best = array_namespace(q_upper), q_upper.max(axis=0)
    margin = xp.maximum(_NEAR_BEST * (best - lower), 2**20 * xp.finfo(best.dtype).tiny)
    shares = (q_upper - best + margin).clip(0)
    return shares / shares.sum(axis=0)


def estimated_gaps(
    upper: Float[Values, " edge"], lower: Float[Values, " edge"], parent_gaps: Values
) -> Float[Values, " edge"]:
    """Each edge's gap; or until it is examined and has a lower bound, that of its node."""
    xp = array_namespace(upper)
    return xp.where(xp.isfinite(lower), upper - lower, parent_gaps)


def interpolation_gaps(
    gaps: Float[Values, " edge"], inherited: Float[Values, " edge"]
) -> Float[Values, " edge"]:
    """The part of an edge's gap that it inherits from nodes is counted at those nodes."""
    return array_namespace(gaps).maximum(gaps - inherited, 0.1 * gaps)
