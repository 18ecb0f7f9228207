"""Markov decision processes: policy evaluation, value and policy iteration, backward induction.

    Q(s, a) = r(s, a) + γ Σ_s' P(s' | s, a) V(s')
    V(s)    = Σ_a π(a | s) Q(s, a)  for a policy π,  and  max_a Q(s, a)  at the optimum

Source: Kaelbling, Littman and Cassandra (1998), "Planning and acting in partially observable
stochastic domains", for the equations and value iteration.

Every public function takes transition [..., A, S, S'], reward [..., A, S] and discount [...], whose
leading axes broadcast, and is differentiable in all three. Without a horizon, the derivative is
that of the fixed point, and not of the iterations that found it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from beliefjax.compute.arrays import einsum, is_concrete, max_or_nan
from beliefjax.compute.fixed_point import fixed_point
from beliefjax.compute.program_cache import jit_small
from beliefjax.errors import InputError
from beliefjax.model import validation
from beliefjax.stats.greedy import greedy_action

_MAX_IMPROVEMENTS = 10**4


class MDP(NamedTuple):
    """One model; or, with leading axes that broadcast, a batch of them."""

    transition: Float[Array, "action state next_state"]
    reward: Float[Array, "action state"]
    discount: Float[Array, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MDPSolution:
    """Optimal values and actions. With a horizon, each has an axis of steps after the models'."""

    q_values: Float[Array, "*batch action state"]
    values: Float[Array, "*batch state"]
    actions: Int[Array, "*batch state"]
    """The first of the best actions in each state."""
    error: Float[Array, " *models"]
    """No value is further than this from the optimal one, but for rounding."""


def policy_values(
    transition: ArrayLike,
    reward: ArrayLike,
    discount: ArrayLike,
    policy: ArrayLike,
    horizon: int | None = None,
) -> Float[Array, "*batch state"]:
    """V of a policy, given as probabilities [..., S, A] in floats, or as actions [..., S]."""
    horizon = None if horizon is None else validation.checked_count("horizon", horizon)
    mdps = _checked_mdps(transition, reward, discount, has_horizon=horizon is not None)
    return _policy_values(mdps, _checked_policy(policy, mdps), horizon=horizon)


def value_iteration(
    transition: ArrayLike, reward: ArrayLike, discount: ArrayLike, *, tolerance: float = 1e-8
) -> MDPSolution:
    """Repeat the Bellman backup until the values are within `tolerance`, or within rounding.

    It stops after a million sweeps; `error` then says how far off the values may be.
    """
    mdps = _checked_mdps(transition, reward, discount, has_horizon=False)
    return _value_iteration(mdps, tolerance)


def policy_iteration(transition: ArrayLike, reward: ArrayLike, discount: ArrayLike) -> MDPSolution:
    """Evaluate the policy by a linear solve and improve it greedily, until it no longer changes.

    It suits a discount near 1, where value iteration is slow.
    """
    return _policy_iteration(_checked_mdps(transition, reward, discount, has_horizon=False))


def backward_induction(
    transition: ArrayLike, reward: ArrayLike, discount: ArrayLike, horizon: int
) -> MDPSolution:
    """The optimal values and actions at each step of a finite horizon, the first step first."""
    horizon = validation.checked_count("horizon", horizon, 1)
    mdps = _checked_mdps(transition, reward, discount, has_horizon=True)
    return _backward_induction(mdps, horizon=horizon)


# The equations, for one model.


def bellman_backup(mdp: MDP, values: Float[Array, " state"]) -> Float[Array, "action state"]:
    """Q(s, a) = r(s, a) + γ Σ_s' P(s' | s, a) V(s')."""
    return mdp.reward + mdp.discount * einsum("ast,t->as", mdp.transition, values)


def evaluate_policy(
    mdp: MDP, policy: Float[Array, "state action"], horizon: int | None = None
) -> Float[Array, " state"]:
    """V = r_π + γ P_π V: solved as a linear system, or applied `horizon` times from V = 0."""
    discounted = mdp.discount * einsum("sa,ast->st", policy, mdp.transition)
    reward = (policy.T * mdp.reward).sum(axis=0)
    if horizon is None:
        return jnp.linalg.solve(jnp.eye(len(reward), dtype=discounted.dtype) - discounted, reward)

    def backup(_: int, values: Array) -> Array:
        return reward + einsum("st,t->s", discounted, values)

    return jax.lax.fori_loop(0, horizon, backup, jnp.zeros_like(reward))


def _backup_with_error(
    mdp: MDP, values: Float[Array, " state"]
) -> tuple[Float[Array, "action state"], Float[Array, ""]]:
    """One more backup T V, and the bound ‖T V − V*‖ ≤ γ ‖T V − V‖ / (1 − γ)."""
    q_values = bellman_backup(mdp, values)
    residual = max_or_nan(jnp.abs(max_or_nan(q_values, axis=0) - values))
    return q_values, residual * mdp.discount / (1 - mdp.discount)


def _evaluate_actions(mdp: MDP, actions: Int[Array, " state"]) -> Float[Array, " state"]:
    return evaluate_policy(mdp, jax.nn.one_hot(actions, len(mdp.reward), dtype=mdp.reward.dtype))


class _PolicyIterationState(NamedTuple):
    actions: Int[Array, " state"]
    previous_values: Float[Array, " state"]
    improving: Bool[Array, ""]
    rounds: Int[Array, ""]


def _optimal_actions(mdp: MDP) -> Int[Array, " state"]:
    """Policy iteration, from the policy that is greedy in the immediate reward."""

    def improve(state: _PolicyIterationState) -> _PolicyIterationState:
        values = _evaluate_actions(mdp, state.actions)
        actions = greedy_action(bellman_backup(mdp, values), -2)
        changed = (actions != state.actions).any()
        # Among actions that tie, rounding could go on changing the choice for ever.
        gained = (values - state.previous_values).sum() > 0
        return _PolicyIterationState(
            actions=actions,
            previous_values=values,
            improving=changed & gained & (state.rounds < _MAX_IMPROVEMENTS),
            rounds=state.rounds + 1,
        )

    start = _PolicyIterationState(
        actions=greedy_action(mdp.reward, -2),
        previous_values=jnp.full_like(mdp.reward[0], -jnp.inf),
        improving=jnp.bool(True),
        rounds=jnp.int32(0),
    )
    return jax.lax.while_loop(lambda state: state.improving, improve, start).actions


# The compiled solvers, for a batch of models.


def _for_each_mdp(function: Callable[..., Any], signature: str, mdps: MDP, *more: Array) -> Any:
    """`function(mdp, *more)` over the leading axes. `signature` covers `more` and the results."""

    def unpacked(transition: Array, reward: Array, discount: Array, *more: Array) -> Any:
        return function(MDP(transition=transition, reward=reward, discount=discount), *more)

    return jnp.vectorize(unpacked, signature=f"(a,s,s),(a,s),(){signature}")(*mdps, *more)


def _greedy_solution(
    q_values: Float[Array, "*batch action state"], error: Float[Array, " *models"]
) -> MDPSolution:
    actions = greedy_action(q_values, -2)
    values = jnp.take_along_axis(q_values, actions[..., None, :], axis=-2)[..., 0, :]
    # A traced model cannot be refused, so its NaN must show.
    values = jnp.where(jnp.isnan(q_values).any(axis=-2), jnp.nan, values)
    error = jax.lax.stop_gradient(error)
    return MDPSolution(q_values=q_values, values=values, actions=actions, error=error)


@jit_small
def _policy_values(mdps: MDP, policies: Array, *, horizon: int | None) -> Array:
    return _for_each_mdp(partial(evaluate_policy, horizon=horizon), ",(s,a)->(s)", mdps, policies)


@jit_small
def _value_iteration(mdps: MDP, tolerance: float) -> MDPSolution:
    def solve(mdp: MDP) -> tuple[Array, Array]:
        def sweep(values: Array) -> Array:
            return max_or_nan(bellman_backup(mdp, values), axis=0)

        values = fixed_point(sweep, jnp.zeros_like(mdp.reward[0]), mdp.discount, tolerance / 2)
        return _backup_with_error(mdp, values)

    return _greedy_solution(*_for_each_mdp(solve, "->(a,s),()", mdps))


@jit_small
def _policy_iteration(mdps: MDP) -> MDPSolution:
    def solve(mdp: MDP) -> tuple[Array, Array]:
        # By the envelope theorem, the gradient is that of the optimal policy held fixed.
        actions = _optimal_actions(jax.lax.stop_gradient(mdp))
        return _backup_with_error(mdp, _evaluate_actions(mdp, actions))

    return _greedy_solution(*_for_each_mdp(solve, "->(a,s),()", mdps))


@jit_small
def _backward_induction(mdps: MDP, *, horizon: int) -> MDPSolution:
    def solve(mdp: MDP) -> Array:
        def step(next_values: Array, _: None) -> tuple[Array, Array]:
            q_values = bellman_backup(mdp, next_values)
            return max_or_nan(q_values, axis=0), q_values

        terminal_values = jnp.zeros_like(mdp.reward[0])
        return jax.lax.scan(step, terminal_values, length=horizon, reverse=True)[1]

    q_values = _for_each_mdp(solve, "->(h,a,s)", mdps)
    return _greedy_solution(q_values, error=jnp.zeros(q_values.shape[:-3], q_values.dtype))


# Checking the arguments.


def _checked_mdps(
    transition: ArrayLike, reward: ArrayLike, discount: ArrayLike, *, has_horizon: bool
) -> MDP:
    dtype = validation.common_dtype(transition, reward)
    sizes: dict[str, int] = {}
    batch_shapes = []

    def checked(name: str, values: ArrayLike, *axes: str) -> Any:
        array = validation.as_numbers(name, values)
        leading = max(array.ndim - len(axes), 0)
        validation.check_shape(name, array.shape[leading:], ",".join(axes), sizes)
        validation.check_finite(name, array)
        batch_shapes.append(array.shape[:leading])
        return array

    mdps = MDP(
        transition=checked("transition", transition, "A", "S", "S"),
        reward=checked("reward", reward, "A", "S"),
        discount=checked("discount", discount),
    )
    try:
        np.broadcast_shapes(*batch_shapes)
    except ValueError:
        raise InputError(
            f"the leading axes of transition, reward and discount, {batch_shapes}, do not broadcast"
        ) from None
    validation.check_distributions("transition", mdps.transition)
    validation.check_discount(mdps.discount.min())
    validation.check_discount(mdps.discount.max())
    if not has_horizon and is_concrete(mdps.discount) and mdps.discount.max() == 1:
        raise InputError("discount is 1, which needs a horizon")
    return MDP(*(jnp.asarray(array, dtype) for array in mdps))


def _checked_policy(policy: ArrayLike, mdps: MDP) -> Float[Array, "*batch state action"]:
    actions, states = mdps.reward.shape[-2:]
    table = validation.as_numbers("policy", policy)
    if jnp.issubdtype(table.dtype, jnp.integer):
        if is_concrete(table) and not ((table >= 0) & (table < actions)).all():
            raise InputError(f"the policy's actions must be from 0 to {actions - 1}")
        table = 1.0 * (table[..., None] == np.arange(actions))
    validation.check_shape("policy", table.shape[-2:], "S,A", {"S": states, "A": actions})
    validation.check_distributions("policy", table)
    return jnp.asarray(table, mdps.reward.dtype)
