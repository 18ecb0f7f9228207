"""A better policy by gradient ascent on its doubly robust value, less a penalty on thin weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from beliefjax.errors import InputError
from beliefjax.offline.dynamics import Dynamics
from beliefjax.offline.estimators import log_ratios, off_policy_estimates
from beliefjax.offline.steps import Steps

_DECISIONS_A_STEP = 2**14


def thinness(chosen: Array, propensities: Array, used: Array) -> Array:
    """1 / sqrt(the effective sample size), from arrays [B,T]."""
    final = log_ratios(jnp.where(used, chosen, 1), jnp.where(used, propensities, 1)).sum(axis=1)
    return jnp.linalg.norm(jax.nn.softmax(final))


def ascended(
    steps: Steps,
    used: np.ndarray,
    propensities: np.ndarray,
    baseline: np.ndarray,
    policy: Callable[[Any, Array, Array], Array] | None,
    parameters: Any,
    optimizer: Any,
    rounds: int,
) -> tuple[np.ndarray, Any]:
    """The table [step, state, action] and its parameters. By default they tilt the baseline."""
    q_values = Dynamics.of(steps, used).q_values(baseline)
    episodes, (length, states, actions) = np.unique(steps.episode[used]), steps.shape
    tilts, size = policy is None, min(max(_DECISIONS_A_STEP // length, 256), len(episodes))
    logits = policy or (lambda table, state, _: table[state])
    parameters = (
        jnp.zeros((states, actions))
        if tilts
        else jax.tree.map(lambda x: 1.0 * jnp.asarray(x), parameters)
    )
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.1, max(rounds, 1)))
    spread = np.std(steps.returns[episodes]) or 1

    def probabilities(parameters: Any, state: Array, time: Array, allowed: Array) -> Array:
        found = logits(parameters, state.ravel(), time.ravel())
        if jnp.shape(found) != (state.size, actions):
            raise InputError(
                f"the policy gave {jnp.shape(found)} for {state.size} decisions "
                f"and {actions} actions"
            )
        found = found.reshape(allowed.shape) + tilts * jnp.log(jnp.where(allowed > 0, allowed, 1))
        return jax.nn.softmax(jnp.where(allowed > 0, found, -1e30)) * (allowed > 0)

    def loss(parameters: Any, batch: Any) -> Array:
        state, time, action, reward, behaviour, allowed, q, lengths = batch
        chances = probabilities(parameters, state, time, allowed)
        chosen, own = (jnp.take_along_axis(x, action[..., None], 2)[..., 0] for x in (chances, q))
        values = {"q_values": own, "state_values": (chances * q).sum(axis=2)}
        value = off_policy_estimates(
            reward, behaviour, chosen, lengths=lengths, discount=steps.discount, **values
        )
        thin = thinness(chosen, behaviour, jnp.arange(length) < lengths[:, None])
        return thin * (size / len(episodes)) ** 0.5 - value["sndr"] / spread

    @jax.jit
    def update(parameters: Any, state: Any, batch: Any) -> tuple[Any, Any]:
        value, gradient = jax.value_and_grad(loss)(parameters, batch)
        updates, state = optax.with_extra_args_support(optimizer).update(
            gradient,
            state,
            parameters,
            value=value,
            grad=gradient,
            value_fn=lambda p: loss(p, batch),
        )
        return optax.apply_updates(parameters, updates), state

    rng, state = np.random.default_rng([steps.seed, 3]), optimizer.init(parameters)
    for _ in range(rounds):
        chosen = rng.choice(episodes, size, replace=False)
        lengths = steps.lengths[chosen]
        rows = steps.starts[chosen, None] + np.minimum(np.arange(length), lengths[:, None] - 1)
        where = (steps.time[rows], steps.state[rows])
        given = (
            steps.action[rows],
            steps.reward[rows],
            propensities[rows],
            baseline[where],
            q_values[where],
        )
        parameters, state = update(parameters, state, (*where[::-1], *given, lengths))
    times, seen = jnp.indices((length, states))
    table = np.array(probabilities(parameters, seen, times, jnp.asarray(baseline)), np.float64)
    if not np.isfinite(table).all():
        raise InputError("the optimiser diverged; try a smaller learning rate")
    return table / table.sum(axis=2, keepdims=True).clip(1e-300), parameters
