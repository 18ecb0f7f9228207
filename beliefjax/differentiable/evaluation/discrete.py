"""A model as controllers see it: with finitely many outcomes after each action."""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, Float

from beliefjax.differentiable.evaluation.cells import cell_probabilities
from beliefjax.errors import InputError
from beliefjax.model.kernels import FactoredKernel
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.matrices.stack import MatrixStack
from beliefjax.model.measurements.channels import Channels
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP
from beliefjax.policies.partition import Partition


def discretised(model: POMDP, partition: Partition | None = None) -> POMDP:
    """A model of symbols as it is; or the one whose symbols are the cells of the measurements."""
    kernel = model.kernel
    if not isinstance(kernel, MeasuredKernel):
        if partition is not None:
            raise InputError("the controller is for measurements, and the model has symbols")
        return model
    if partition is None:
        raise InputError("the controller is for symbols, and the model has measurements")
    if not isinstance(kernel.transition, MatrixStack) or kernel.covariates:
        raise InputError(f"the model depends on {listing(kernel.covariates)}")
    actions, states, _ = kernel.sizes
    emission = Dense(cell_probabilities(kernel.emission, partition, slice(actions), states))
    first = model.initial_emission
    if isinstance(first, Channels):
        first = Dense(cell_probabilities(first, partition, slice(-1, None), states))
    return replace(
        model,
        kernel=FactoredKernel(kernel.transition, emission),
        initial_emission=first,
        names=replace(model.names, observations=None),
    )


def start_beliefs(model: POMDP) -> Float[Array, "observation+1 state"]:
    """P(initial observation, state), in the order of `GraphPolicy.start_nodes`.

    The last row is the start itself if nothing is seen before the first action, and else zeros.
    """
    if model.initial_emission is None:
        return jnp.pad(model.start[None], ((model.kernel.sizes[2], 0), (0, 0)))
    assert not isinstance(model.initial_emission, Channels)
    return jnp.pad(model.initial_emission.dense()[0].T * model.start, ((0, 1), (0, 0)))
