"""Policy evaluation for a finite-state controller: one linear equation for each node and state.

    V(n, s) = Σ_a ψ(a | n) [ r(s, a) + γ Σ_{s', z} K(s', z | s, a) Σ_n' η(n' | n, a, z) V(n', s') ]

Source: Hansen (1998), "Solving POMDPs by searching in policy space".
"""

import math
import warnings
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import einsum, is_concrete
from beliefjax.compute.devices import scaled_budget
from beliefjax.compute.linear_solve import LinearMap, solve_chain
from beliefjax.differentiable.evaluation import chain
from beliefjax.differentiable.evaluation.controllers import (
    Controller,
    Deterministic,
    Graph,
    Stochastic,
)
from beliefjax.model.by_step import at_step
from beliefjax.model.kernels import JointKernel
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.bellman import symbol_kernel

Values = Float[Array, "node state"]
Reward = Float[Array, "action state"]

_KEPT_VALUES = 2**22
"""A gradient over a horizon keeps every step's values, if they are no more than this."""
_LEAST_PROBABILITY = -1e-3
"""It leaves room for rounding, and for finite differences around a probability of 0."""
_ROUGH = 0.01
"""A relative error from rounding that deserves a warning."""


def backup(
    model: POMDP, controller: Controller, values: Values, reward: Reward | None = None
) -> Values:
    """The right side of the equation."""
    controller = _listed(controller)
    expected = chain.pull(symbol_kernel(model), controller)(values)
    return _node_rewards(model, controller, reward) + model.discount * expected


def node_values(
    model: POMDP,
    controller: Controller,
    horizon: int | None = None,
    guess: Values | None = None,
    reward: Reward | None = None,
    tolerance: Array | float = 0,
) -> Values:
    """V, for a model of symbols: over `horizon` steps, or without end. It is NaN if that fails.

    `reward` replaces the model's. Without a horizon, V is exact up to rounding, or is within
    `tolerance` if that is given, and a `guess` that is close saves work.
    """
    controller = _listed(controller)
    if horizon is not None:
        return backward_induction(model, lambda _: controller, horizon, reward)

    def discounted(linear_map: LinearMap) -> LinearMap:
        return lambda x: model.discount * linear_map(x)

    def transpose() -> LinearMap:
        assert isinstance(controller, Graph)
        return discounted(chain.push(symbol_kernel(model), controller))

    # A discount of 1 that is traced cannot be refused, and its system may be solved by chance.
    rewards = nan_unless(
        has_probabilities(model) & (model.discount < 1), _node_rewards(model, controller, reward)
    )
    if guess is not None:
        greatest = 2 * jnp.abs(rewards).max() / (1 - model.discount)
        guess = jnp.where(jnp.abs(guess) <= greatest, guess, 0).astype(rewards.dtype)
    return solve_chain(
        discounted(chain.pull(symbol_kernel(model), controller)),
        rewards,
        transpose=transpose if isinstance(controller, Graph) else None,
        guess=guess,
        tolerance=tolerance * (1 - model.discount),
    )


def backward_induction(
    model: POMDP,
    nodes_at: Callable[[Int[Array, ""]], Graph | Stochastic],
    horizon: int,
    reward: Reward | None = None,
) -> Values:
    """V at step 0, where the edges of each step's nodes lead to the next step's.

    If every step's values would be too many to keep, a gradient keeps those of about √horizon
    steps, and recomputes the rest.
    """
    shape = (len(jax.eval_shape(nodes_at, jnp.int32(0)).action), len(model.start))

    @partial(jax.checkpoint, prevent_cse=False)
    def back_up(following: Values, step: Int[Array, ""]) -> tuple[Values, None]:
        values = backup(at_step(model, step), nodes_at(step), following, reward)
        return jnp.where(step < horizon, values, 0), None

    def back_up_all(following: Values, steps: Int[Array, " step"]) -> tuple[Values, None]:
        return jax.lax.scan(back_up, following, steps, reverse=True)

    last = jnp.zeros(shape, model.dtype)
    if horizon * last.size <= scaled_budget(_KEPT_VALUES):
        first, _ = back_up_all(last, jnp.arange(horizon, dtype=jnp.int32))
    else:
        length = math.isqrt(horizon)
        steps = jnp.arange(-(-horizon // length) * length, dtype=jnp.int32).reshape(-1, length)
        segment = jax.checkpoint(back_up_all, prevent_cse=False)
        first, _ = jax.lax.scan(segment, last, steps, reverse=True)
    return nan_unless(has_probabilities(model), first)


def warn_of_rounding(model: POMDP, horizon: int | None) -> None:
    """Without a horizon, V's relative error is about ε / (1 − γ). For a public function to call."""
    if horizon is None and is_concrete(model.discount):
        error = float(jnp.finfo(model.dtype).eps) / (1 - float(model.discount))
        if error > _ROUGH:
            warnings.warn(
                f"at this discount, rounding in {model.dtype} may change the value by {error:.0%} "
                "or more; use float64, or give a horizon",
                stacklevel=3,
            )


def nan_unless(is_valid: Bool[Array, ""], values: Array) -> Array:
    """How compiled code refuses. As a factor, the NaN reaches the gradient too."""
    return values * jnp.where(is_valid, 1, jnp.nan)


def has_probabilities(model: POMDP) -> Bool[Array, ""]:
    """Whether none is plainly negative, or NaN. A model built from traced arrays is unchecked."""
    kernel = model.kernel.probabilities if isinstance(model.kernel, JointKernel) else model.kernel
    tables = jax.tree.leaves((kernel, model.start, model.initial_emission, model.discount))
    return jnp.stack([jnp.all(table > _LEAST_PROBABILITY) for table in tables]).all()


def _listed(controller: Controller) -> Graph | Stochastic:
    return Graph.of(controller) if isinstance(controller, Deterministic) else controller


def _node_rewards(model: POMDP, controller: Graph | Stochastic, reward: Reward | None) -> Values:
    reward = model.reward if reward is None else reward
    if isinstance(controller, Stochastic):
        return einsum("na,as->ns", controller.action, reward)
    return jnp.asarray(reward)[controller.action]
