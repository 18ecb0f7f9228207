"""The beliefs at which soft planning takes its tangents.

They are the corners of the simplex, a Latin hypercube sample of it, and the beliefs along short
walks under random actions. The sample's share is 1 / (S − 1): a grid serves two states best, and
among many only the reachable beliefs matter.

The points must move smoothly with the kernel, which a drawn outcome would not. So a walk blends the
outcomes' posteriors, with the nearly one-hot weights of the Gumbel-softmax (Jang, Gu and Poole,
2017, "Categorical reparameterization with Gumbel-softmax"). Its random numbers are fixed.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from beliefjax.belief.bayes import condition
from beliefjax.compute.arrays import NDArray, einsum
from beliefjax.differentiable.soft.bellman import SoftProblem, entry_at
from beliefjax.differentiable.soft.tangents import Beliefs

_WALK_LENGTH = 6
_SHARPNESS = 4
"""The inverse temperature of the Gumbel-softmax."""


def belief_points(
    problem: SoftProblem, first: Float[Array, "observation state"], count: int
) -> Beliefs:
    """`count` beliefs, at least one for each state. `first` is P(initial observation, state)."""
    states, rng = first.shape[1], np.random.default_rng(0)
    spread = (count - states) // max(states - 1, 1)
    points: list[NDArray] = [np.eye(states), _latin_hypercube(states, spread, rng)]
    if walked := count - states - spread:
        points.append(_walks(problem, first, walked, rng))
    return jnp.concatenate(points, dtype=problem.temperature.dtype)


def _latin_hypercube(
    states: int, count: int, rng: np.random.Generator
) -> Float[np.ndarray, "belief state"]:
    """From Dirichlet(½, …, ½), by stick-breaking. For two states these are Chebyshev's nodes."""
    quantiles = rng.permuted(np.tile((np.arange(count) + 0.5) / count, (states - 1, 1)), axis=1).T
    shares = scipy.special.betaincinv(0.5, np.arange(states - 1, 0, -1) / 2, quantiles)
    ones = np.ones((count, 1))
    return np.hstack([shares, ones]) * np.hstack([ones, 1 - shares]).cumprod(axis=1)


def _walks(
    problem: SoftProblem,
    first: Float[Array, "observation state"],
    count: int,
    rng: np.random.Generator,
) -> Beliefs:
    """The first belief, and then walks of which half begin there, and half at corners."""
    _, actions, outcomes, states, _ = problem.matrices.shape
    dtype, walkers = problem.temperature.dtype, -(-count // _WALK_LENGTH)
    from_start = -(-walkers // 2)
    noise = rng.gumbel(size=(from_start, len(first))).astype(dtype)
    corners = np.eye(states, dtype=dtype)[np.resize(rng.permutation(states), walkers - from_start)]
    origins = jnp.concatenate([_relaxed_posterior(first.astype(dtype)[None], noise), corners])

    def advance(beliefs: Beliefs, drawn: tuple) -> tuple[Beliefs, Beliefs]:
        step, action, noise = drawn
        joint = einsum("bi,azij->bazj", beliefs, entry_at(problem.matrices, step))
        beliefs = _relaxed_posterior(joint[np.arange(walkers), action], noise)
        return beliefs, beliefs

    draws = (
        np.arange(_WALK_LENGTH, dtype=np.int32),
        rng.integers(actions, size=(_WALK_LENGTH, walkers), dtype=np.int32),
        rng.gumbel(size=(_WALK_LENGTH, walkers, outcomes)).astype(dtype),
    )
    walked = jax.lax.collapse(jax.lax.scan(advance, origins, draws)[1], 0, 2)
    return jnp.concatenate([origins[:1], walked])[:count]


def _relaxed_posterior(
    joint: Float[Array, "#belief outcome state"], noise: Float[NDArray, "belief outcome"]
) -> Beliefs:
    """Nearly the posterior of one outcome, which is drawn with its probability."""
    posteriors, chances = condition(joint)
    possible = chances > 0
    logits = _SHARPNESS * (jnp.log(jnp.where(possible, chances, 1)) + noise)
    return (jax.nn.softmax(logits, where=possible)[..., None] * posteriors).sum(axis=1)
