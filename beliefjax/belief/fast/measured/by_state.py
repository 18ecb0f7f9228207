"""Sums and products over the states, for a batch that lies along the last axis."""

from functools import reduce

import jax.numpy as jnp
from jaxtyping import Array, Float

from beliefjax.compute.arrays import einsum

ByState = Float[Array, "state batch"]

_LARGEST_UNROLLED_PRODUCT = 8
_LONGEST_UNROLLED_SUM = 16


def state_sum(values: Float[Array, "state ..."]) -> Array:
    """Written out, it fuses with the division that follows."""
    if len(values) > _LONGEST_UNROLLED_SUM:
        return values.sum(axis=0)
    return reduce(jnp.add, jnp.unstack(values))


def product(matrix: Float[Array, "row state"], vectors: ByState) -> Float[Array, "row batch"]:
    """A small one is written out, which a CPU does faster than a matrix product."""
    if len(vectors) > _LARGEST_UNROLLED_PRODUCT:
        return einsum("ij,jb->ib", matrix, vectors)
    return reduce(jnp.add, (matrix[:, j, None] * row for j, row in enumerate(jnp.unstack(vectors))))
