"""Policy evaluation for a finite-state controller: one linear equation for each node and state.

V(n, s) = Σ_a ψ(a | n) [ r(s, a) + γ Σ_{s', z} K(s', z | s, a) Σ_n' η(n' | n, a, z) V(n', s') ]
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from beliefjax.compute.arrays import einsum
from beliefjax.compute.fixed_point import fixed_point
from beliefjax.model.kernels import JointKernel
from beliefjax.model.pomdp import POMDP

Values = Float[Array, "node state"]


class Deterministic(NamedTuple):
    """A controller with one action at each node, and one next node for each outcome."""

    action: Int[Array, " node"]
    successor: Int[Array, "node outcome"]
    """Nothing is earned after `NO_NODE`."""


class Stochastic(NamedTuple):
    """A controller that draws its actions and its next nodes."""

    action: Float[Array, "node action"]
    successor: Float[Array, "node action outcome next_node"]


Controller = Deterministic | Stochastic


def _expected_next(model: POMDP, controller: Controller, values: Values) -> Values:
    kernel = model.kernel
    if isinstance(controller, Stochastic):
        following = einsum("na,nazm,mj->nazj", *controller, values)
    else:
        padded = jnp.pad(values, ((0, 1), (0, 0)))[controller.successor]
        chosen = jax.nn.one_hot(controller.action, kernel.sizes[0], dtype=values.dtype)
        following = chosen[:, :, None, None] * padded[:, None]
    if isinstance(kernel, JointKernel):
        following = following.repeat(kernel.outcomes // following.shape[2], axis=2)
        return einsum("aijz,nazj->ni", jax.lax.collapse(kernel.probabilities, 3), following)
    seen = einsum("ajz,nazj->naj", kernel.emission.dense(), following)
    return einsum("aij,naj->ni", kernel.transition.dense(), seen)


def backup(model: POMDP, controller: Controller, values: Values) -> Values:
    """The right side of the equation."""
    if isinstance(controller, Stochastic):
        reward = einsum("na,as->ns", controller.action, model.reward)
    else:
        reward = model.reward[controller.action]
    return reward + model.discount * _expected_next(model, controller, values)


def node_values(
    model: POMDP, controller: Controller, horizon: int | None = None, guess: Values | None = None
) -> Values:
    """V, for a stationary model of symbols: over `horizon` steps, or without end."""
    zeros = jnp.zeros((len(controller.action), len(model.start)), model.dtype)
    if horizon is not None:
        return jax.lax.fori_loop(0, horizon, lambda _, v: backup(model, controller, v), zeros)
    start = zeros if guess is None else jax.lax.stop_gradient(guess)
    return fixed_point(lambda v: backup(model, controller, v), start, model.discount, 0)
