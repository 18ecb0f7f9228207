"""Rough Q-values of the fully observed model, which guide a search to the beliefs that matter."""

import jax
from jaxtyping import Array, Float

from beliefjax.model.pomdp import POMDP


def mdp_q_values(
    model: POMDP, reward: Float[Array, "action state"], sweeps: int
) -> Float[Array, "action state"]:
    """After this many sweeps of value iteration, for `reward` in place of the model's."""

    def sweep(_: int, q_values: Array) -> Array:
        return reward + model.discount * model.kernel.expectations(q_values.max(axis=0))

    return jax.lax.fori_loop(0, sweeps, sweep, reward)
