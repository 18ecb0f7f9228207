"""The soft (maximum-entropy) Bellman equation on beliefs, by point-based backups.

    Q(b, a) = b·r_a + γ Σ_z c(b, a, z) V(B(b, a, z))
    V(b)    = τ log Σ_a exp(Q(b, a) / τ),    π(a | b) = exp((Q(b, a) − V(b)) / τ)

An outcome z has the probability c, and B is the Bayes update. π maximises the expected discounted
sum of the rewards and of τ times its own entropy. It is also the policy of an agent whose utility
of each action has an independent Gumbel shock of scale τ, as in dynamic discrete choice.

Source: Chang, Garcia, Wang and Sun (2020), "Structural estimation of partially observable Markov
decision processes".

Departure: Q is kept as its tangents at fixed beliefs (see `tangents`). Each vector is the soft
value of some policy, so no Q-value exceeds the true one.
"""

from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from beliefjax.belief.bayes import condition
from beliefjax.compute.arrays import einsum
from beliefjax.differentiable.soft import anderson
from beliefjax.differentiable.soft.tangents import Beliefs, Tangents, Vectors
from beliefjax.model.by_step import with_step_in_action
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.bellman import symbol_kernel

_UNIFORM_SHARE = 1e-5
"""A belief is mixed with this much of the uniform one before its update, so that an outcome which
it rules out still has a sensible posterior. That moves a tangent's point, and keeps it valid."""

Step = Int[Array, ""] | int
Tree = TypeVar("Tree")


class SoftProblem(NamedTuple):
    """All that the equation reads. The last step's tables hold from then on."""

    matrices: Float[Array, "step action outcome state next_state"]
    rewards: Float[Array, "reward_step action state"]
    discount: Float[Array, ""]
    temperature: Float[Array, ""]

    @staticmethod
    def of(model: POMDP, temperature: Float[Array, ""]) -> "SoftProblem":
        """For a model of symbols."""
        actions, states, _ = model.kernel.sizes
        kernel = symbol_kernel(with_step_in_action(model))
        matrices = jnp.moveaxis(kernel.pull_all(jnp.eye(states, dtype=model.dtype)), 0, -1)
        return SoftProblem(
            matrices=matrices.reshape(-1, actions, *matrices.shape[1:]),
            rewards=model.reward.reshape(-1, actions, states),
            discount=model.discount,
            temperature=temperature,
        )


def entry_at(by_step: Tree, step: Step) -> Tree:
    """The entry of this step in each leaf, or the last one if there are fewer."""
    return jax.tree.map(lambda leaf: leaf[jnp.minimum(step, len(leaf) - 1)], by_step)


def backup(problem: SoftProblem, step: Step, following: Tangents) -> Tangents:
    """The tangents of Q at the same points: α_pa = r_a + γ Σ_z M_az ∇V(B(p, a, z))."""
    points, matrices = following.points, entry_at(problem.matrices, step)
    inside = points + _UNIFORM_SHARE / points.shape[1]
    posteriors, _ = condition(einsum("pi,azij->azpj", inside, matrices))
    tangents = following.value_tangents(jax.lax.collapse(posteriors, 0, 3))
    future = einsum("azij,azpj->api", matrices, tangents.reshape(posteriors.shape))
    vectors = entry_at(problem.rewards, step)[:, None] + problem.discount * future
    return Tangents.of(points, vectors, problem.temperature)


def _last_decision(problem: SoftProblem, step: int, points: Beliefs) -> Tangents:
    vectors = entry_at(problem.rewards, step)[:, None].repeat(len(points), axis=1)
    return Tangents.of(points, vectors, problem.temperature)


class SoftSolution(NamedTuple):
    """Q at step t is that of `entry_at(tangents, t)`, plus `offset`."""

    tangents: Tangents
    """Its leaves have an axis of steps, whose length is 1 if there is no horizon."""
    offset: Float[Array, ""]
    converged: Bool[Array, ""]


def backward_induction(problem: SoftProblem, points: Beliefs, horizon: int) -> SoftSolution:
    """A gradient keeps each step's tangents, and recomputes the rest."""

    @jax.checkpoint
    def earlier(following: Tangents, step: Int[Array, ""]) -> tuple[Tangents, Tangents]:
        return backup(problem, step, following), following

    last = _last_decision(problem, horizon - 1, points)
    steps = jnp.arange(horizon - 1, dtype=jnp.int32)
    first, later = jax.lax.scan(earlier, last, steps, reverse=True)
    tangents = jax.tree.map(lambda one, rest: jnp.concatenate([one[None], rest]), first, later)
    return SoftSolution(tangents, offset=jnp.zeros((), points.dtype), converged=jnp.array(True))


def relative_value_iteration(problem: SoftProblem, points: Beliefs) -> SoftSolution:
    """The fixed point of `backup`, with implicit differentiation.

    A constant added to the vectors comes back multiplied by γ. So it is taken out of the iteration,
    where it would converge slowest, and would use up the digits at a discount near 1.
    """
    discount = problem.discount
    tangents_of = partial(Tangents.of, points, temperature=problem.temperature)

    def sweep(vectors: Vectors) -> Vectors:
        return backup(problem, 0, tangents_of(vectors)).vectors - discount * vectors.mean()

    vectors, converged = anderson.fixed_point(sweep, _last_decision(problem, 0, points).vectors)
    return SoftSolution(
        tangents=jax.tree.map(lambda leaf: leaf[None], tangents_of(vectors)),
        offset=vectors.mean() * discount / (1 - discount),
        converged=converged & (discount < 1),
    )


def error_bound(
    problem: SoftProblem, solution: SoftSolution, beliefs: Beliefs, horizon: int | None
) -> Float[Array, ""]:
    """Σ_t γ^t max |Bellman residual at step t|. Over all beliefs, it would bound Q's error."""
    discount = problem.discount

    def residual(step: Step) -> Float[Array, ""]:
        now, following = (entry_at(solution.tangents, t) for t in (step, step + 1))
        joint = einsum("bi,azij->bazj", beliefs, entry_at(problem.matrices, step))
        posteriors, chances = condition(joint)
        values = following.values(jax.lax.collapse(posteriors, 0, 3)).reshape(chances.shape)
        reward = einsum("as,bs->ba", entry_at(problem.rewards, step), beliefs)
        target = reward + discount * (chances * values).sum(axis=2)
        errors = target - now.q_values(beliefs) - (1 - discount) * solution.offset
        greatest = jnp.abs(errors).max(initial=0, where=beliefs.any(axis=1, keepdims=True))
        # On a CPU, the maximum of a large array may skip a NaN.
        return jnp.where(jnp.isnan(errors).any(), jnp.nan, greatest)

    if horizon is None:
        return residual(0) / (1 - discount)
    steps = jnp.arange(horizon - 1, dtype=jnp.int32)
    return (discount**steps * jax.lax.map(residual, steps)).sum()
