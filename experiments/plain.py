"""The textbook recursions, as a JAX user would write them: the benchmarks' yardstick."""

from typing import Any

import jax
import jax.numpy as jnp

import beliefjax as bj


def arrays_of(model: bj.POMDP) -> tuple[Any, ...]:
    """Dense transition, emission, reward and discount."""
    kernel: Any = model.kernel
    return kernel.transition.dense(), kernel.emission.dense(), model.reward, model.discount


def update(arrays: Any, belief: jax.Array, action: Any, observation: Any) -> tuple[Any, Any]:
    """The next belief, and the probability of the observation."""
    transition, emission, _, _ = arrays
    moved = jnp.dot(belief, transition[action], precision="highest")
    joint = moved * emission[action, :, observation]
    chance = joint.sum()
    return joint / jnp.where(chance > 0, chance, 1), chance


def q_values(arrays: Any, belief: jax.Array, horizon: int) -> jax.Array:
    """A normalised belief update under vmap over actions and observations."""
    _, emission, reward, discount = arrays
    now = jnp.dot(reward, belief, precision="highest")
    if horizon == 1:
        return now

    def branch(action: jax.Array, observation: jax.Array) -> jax.Array:
        after, chance = update(arrays, belief, action, observation)
        return chance * q_values(arrays, after, horizon - 1).max()

    actions, observations = jnp.arange(len(reward)), jnp.arange(emission.shape[2])
    later = jax.vmap(jax.vmap(branch, (None, 0)), (0, None))(actions, observations)
    return now + discount * later.sum(axis=1)
