"""Light and dark: stop at 0, though the position can be told well only near the light, at 10.

After a move to s, the agent sees N(s, (|s − 10| + 0.0001)²). Stopping pays 100 at the goal and
−100 elsewhere, and ends the episode.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, PRNGKeyArray

from beliefjax.model.simulator import Simulator

_LIGHT, _LEAST_NOISE, _PRIZE = 10, 1e-4, 100


def _simulator(
    initial: Callable[[PRNGKeyArray], Array],
    moves: dict[str, int],
    *,
    limit: float,
    goal_radius: float,
    cost_of_move: float,
    discount: np.ndarray,
) -> Simulator:
    def noise(position: Array) -> Array:
        return jnp.abs(position - _LIGHT).astype(discount.dtype) + _LEAST_NOISE

    def step(key: PRNGKeyArray, position: Array, action: Array) -> tuple[Array, ...]:
        move = jnp.array(list(moves.values()), position.dtype)[action]
        following = jnp.clip(position + move, -limit, limit)
        seen = following + noise(following) * jax.random.normal(key, dtype=discount.dtype)
        prize = jnp.where(jnp.abs(position) <= goal_radius, _PRIZE, -_PRIZE)
        return following, seen, jnp.where(move == 0, prize, -cost_of_move), move == 0

    def log_likelihood(position: Array, action: Array, seen: Array) -> Array:
        scale = noise(position)
        return -(((seen - position) / scale) ** 2 + jnp.log(2 * jnp.pi * scale**2)) / 2

    return Simulator(initial, step, log_likelihood, moves, discount)


def on_integers(dtype: DTypeLike) -> Simulator:
    """That of Sunberg and Kochenderfer (2018), which is also the POMDP `light-dark`."""
    return _simulator(
        lambda key: jax.random.randint(key, (), -30, 31, jnp.int32),
        {"-10": -10, "-1": -1, "stop": 0, "+1": 1, "+10": 10},
        limit=60,
        goal_radius=0,
        cost_of_move=1,
        discount=np.asarray(0.95, dtype),
    )


def on_line(dtype: DTypeLike) -> Simulator:
    """That of Moss and others' BetaZero, which starts from N(2, 3²)."""
    return _simulator(
        lambda key: 2 + 3 * jax.random.normal(key, dtype=dtype),
        {"-1": -1, "stop": 0, "+1": 1},
        limit=np.inf,
        goal_radius=1,
        cost_of_move=0,
        discount=np.asarray(0.9, dtype),
    )
