"""Finding the node that a belief already is, by hashing.

Beliefs that differ by rounding alone nearly always have the same key. A match is then measured, and
its distance is charged to the bound, so a wrong or a missed match costs only work.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from beliefjax.compute.arrays import einsum, gather
from beliefjax.solving.device.queues import indices
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.upper.device.tables import GraphProblem

_RESOLUTIONS = {"float32": 2.0**-18, "float64": 2.0**-42}
_MULTIPLIERS = np.array([0x85EBCA6B, 0xC2B2AE35], np.uint32)
_SLOTS_PER_KEY = 8


class Match(NamedTuple):
    """Whether two beliefs are the same but for rounding, and how far their values may differ."""

    found: Bool[Array, " point"]
    allowance: Float[Array, " point"]


def belief_keys(problem: GraphProblem, points: BeliefPoints) -> UInt32[Array, " point"]:
    """A hash of the visible state and of a few rounded projections of the belief."""
    projections = einsum("pw,dw->dp", points.belief, problem.key_directions)
    cells = jnp.rint(projections / _RESOLUTIONS[projections.dtype.name])
    key = _mixed(points.visible.astype("uint32"))
    for cell in jnp.unstack(jnp.fmod(cells, 2.0**30).astype("int32").astype("uint32")):
        key = _mixed(key + cell)
    return key


def _mixed(key: Array) -> Array:
    for multiplier in _MULTIPLIERS:
        key = (key ^ (key >> 15)) * multiplier
    return key ^ (key >> 16)


def first_with_key(
    keys: UInt32[Array, " row"], in_use: Bool[Array, " row"], wanted: UInt32[Array, " query"]
) -> Int[Array, " query"]:
    """The first row in use that has each key; or else some other row.

    Each key has two slots in a hash table. It is lost if earlier keys have taken both.
    """
    count = len(keys)

    def slots(keys: Array) -> Int[Array, "2 key"]:
        return (jnp.stack([keys, _mixed(keys)]) % np.uint32(_SLOTS_PER_KEY * count)).astype("int32")

    table = jnp.full(_SLOTS_PER_KEY * count, count - 1, "int32")
    table = table.at[slots(keys)].min(jnp.where(in_use, indices(count), count - 1)[None])
    first, second = gather(table, slots(wanted))
    return jnp.where(gather(keys, first) == wanted, first, second)


def compare(problem: GraphProblem, points: BeliefPoints, others: BeliefPoints) -> Match:
    """Match each point with its counterpart."""
    distance = jnp.abs(points.belief - others.belief).sum(axis=1)
    found = (points.visible == others.visible) & (distance <= _RESOLUTIONS[distance.dtype.name])
    # The factor covers the rounding of the distance itself.
    return Match(found, jnp.where(found, 2 * distance * problem.allowances.lipschitz, 0))
