"""The probability of each cell of a partition of the measurements."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from beliefjax.compute.arrays import einsum
from beliefjax.errors import InputError
from beliefjax.model.measurements.channels import Channels
from beliefjax.model.measurements.gaussian import Gaussian
from beliefjax.policies.partition import Partition


def cell_probabilities(
    emission: Channels, partition: Partition, rows: slice, states: int
) -> Float[Array, "action state cell"]:
    """P(cell | s', a), for the partition's `rows`."""
    part = emission.parts[0]
    if len(emission.parts) > 1 or not isinstance(part, Gaussian) or partition.weights.shape[1] > 1:
        raise InputError("only cells of one Gaussian statistic can be valued")
    own = jax.tree.map(lambda table: jnp.asarray(table, part.mean.dtype)[rows], partition)
    weights = own.weights[:, 0]
    mean = einsum("ad,asd->as", weights, part.mean - own.centre[:, None])
    if part.scale is None:
        variance = einsum("ad,asde,ae->as", weights, part.covariance, weights)
    else:
        variance = einsum("ad,asd->as", weights**2, part.scale**2)
    scale = jnp.sqrt(jnp.where(variance > 0, variance, 1))

    def cdf(ends: Array) -> Array:
        ends = ends[:, None, :, 0]
        z = (jnp.where(jnp.isfinite(ends), ends, 0) - mean[..., None]) / scale[..., None]
        return jnp.where(jnp.isfinite(ends), ndtr(z), ends > 0)

    return jnp.maximum(cdf(own.high) - cdf(own.low), 0)
