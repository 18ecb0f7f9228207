"""RockSample of any size, by the rules and on the maps of `domains/rocksample`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from beliefjax.domains.rocksample import (
    DISCOUNT,
    EXIT_REWARD,
    MOVES,
    PENALTY,
    SAMPLE_REWARD,
    action_names,
    layout_of,
)
from beliefjax.errors import InputError
from beliefjax.model.simulator import Simulator

_GOOD, _BAD = 0, 1
"""The observations. Any action but a check gives the first."""


class Rover(NamedTuple):
    """A state of RockSample."""

    position: Int[Array, " 2"]
    is_good: Bool[Array, " rock"]


def rocksample(dtype: DTypeLike, size: int, rock_count: int, seed: int | None = None) -> Simulator:
    """A grid of size by size, with rocks placed as published or else at random."""
    if size < 1:
        raise InputError("the grid's size must be at least 1")
    layout, actions = layout_of(size, rock_count, seed), action_names(rock_count)
    rocks = np.array(layout.rocks, np.int32).reshape(rock_count, 2)
    offsets = np.zeros((len(actions), 2), np.int32)
    offsets[: len(MOVES)] = list(MOVES.values())

    def chance_of_good_report(state: Rover, action: Array) -> Float[Array, ""]:
        is_checked = jnp.arange(rock_count) == action - len(MOVES)
        rock = (is_checked[:, None] * rocks).sum(axis=0, dtype=jnp.int32)
        distance = jnp.linalg.norm((state.position - rock).astype(dtype))
        efficiency = jnp.exp2(-distance / float(layout.half_efficiency_distance))
        sign = jnp.where((is_checked & state.is_good).any(), 1, -1)
        return jnp.where(is_checked.any(), (1 + sign * efficiency) / 2, 1)

    def initial(key: PRNGKeyArray) -> Rover:
        is_good = jax.random.bernoulli(key, np.asarray(0.5, dtype), (rock_count,))
        return Rover(jnp.array([0, size // 2], jnp.int32), is_good)

    def step(key: PRNGKeyArray, state: Rover, action: Array) -> tuple[Rover, Array, Array, Array]:
        target = state.position + jnp.asarray(offsets)[action]
        samples = action == len(actions) - 1
        is_sampled = samples & (rocks == state.position).all(axis=1)
        exits = target[0] == size
        fails = (target < 0).any() | (target[1] == size) | (samples & ~is_sampled.any())
        quality = (is_sampled * jnp.where(state.is_good, 1, -1)).sum()
        reward = EXIT_REWARD * exits + PENALTY * fails + SAMPLE_REWARD * quality
        following = Rover(target.clip(0, size - 1), state.is_good & ~is_sampled)
        reports_good = jax.random.bernoulli(key, chance_of_good_report(following, action))
        return following, jnp.where(reports_good, _GOOD, jnp.int32(_BAD)), reward, exits | fails

    def log_likelihood(state: Rover, action: Array, report: Array) -> Array:
        chance = chance_of_good_report(state, action)
        return jnp.log(jnp.where(report == _GOOD, chance, 1 - chance))

    return Simulator(initial, step, log_likelihood, actions, np.asarray(DISCOUNT, dtype))
