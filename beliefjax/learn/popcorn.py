"""Decision-aware fitting, after POPCORN: it maximises

    F(θ) + λ V(π_θ),

where F is the log-posterior, π_θ is the policy that planning in the model θ gives, and V is an
off-policy estimate of that policy's value from the log. Every step from θ to V is differentiable:

1. Filter the log under θ, and regress the rewards on the beliefs.
2. Plan by point-based value iteration (PBVI), with a softmax in place of each maximum.
3. Let π_θ be the softmax of the Q-values at each logged belief.
4. Estimate V by self-normalised per-decision importance sampling, less one standard error.

Source: Futoma, Hughes and Doshi-Velez (2020), "POPCORN: Partially observed prediction constrained
reinforcement learning". Here each importance weight covers only a window of the latest steps. With
whole histories, so few episodes would carry weight that the fit would learn their noise. A
truncated episode is censored: its weight passes to those that go on.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from beliefjax.belief import bayes
from beliefjax.belief.inputs import encode
from beliefjax.compute.arrays import einsum, maximum
from beliefjax.compute.program_cache import jit_large
from beliefjax.data.histories import Histories
from beliefjax.learn.families.tabular import LogitFamily, TabularFamily
from beliefjax.learn.objective.chunking import map_in_chunks
from beliefjax.learn.points import Evaluation, Points
from beliefjax.learn.restarts.multistart import SearchResult, multistart
from beliefjax.learn.restarts.random_starts import random_starts
from beliefjax.learn.settings import Purpose, SearchSettings
from beliefjax.learn.training_data import TrainingData, sample_episodes
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.pomdp import POMDP
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.transitions import Transitions
from beliefjax.offline.nuisance.propensity_model import propensities_of

_RESTARTS = 24
_OPTIMISER_STEPS = 300
_MIN_TOLERANCE = 0.01
_MAX_SAMPLE_STEPS = 2**16
_MAX_BACKUPS = 10
_RANDOM_BELIEFS = 16
_MIN_MATCHING_WINDOWS = 150
"""The window is the longest for which a deterministic policy matches the log about this often."""
_TEMPERATURE = 0.15
"""The temperature of each softmax, in standard deviations of a reward."""

Beliefs = Float[Array, "episode time state"]
AlphaVectors = Float[Array, "belief action state"]


class DecisionProblem(NamedTuple):
    """What V depends on besides the model: a sample of the log, and the planner's beliefs."""

    histories: Histories
    rewards: Float[np.ndarray, "episode time"]
    """In units of their standard deviation, and zero after an episode's end."""
    propensities: Float[np.ndarray, "episode time"]
    log_censoring_weights: Float[np.ndarray, "episode time"]
    """log C_t, which is −∞ once a record has stopped."""
    belief_points: Float[np.ndarray, "belief state"]
    window: int
    """The number of steps that an importance weight covers."""
    weight: float
    """λ, which turns a value in the units of `rewards` into nats."""


def decision_problem(
    family: TabularFamily, data: TrainingData, decision_weight: float, rng: np.random.Generator
) -> DecisionProblem:
    """One standard deviation of the return is worth `decision_weight` nats for each event."""
    sample = sample_episodes(data.log, _MAX_SAMPLE_STEPS, rng)
    steps = Transitions.of(sample.log, family.discount).checked()
    horizon, _, actions = steps.shape
    shape = (len(steps.lengths), horizon)

    reward_scale = steps.reward.std() or 1
    return_scale = steps.discounted_sums(steps.reward).std() or reward_scale
    rewards = np.zeros(shape)
    rewards[steps.episode, steps.time] = steps.reward / reward_scale
    dataset = Dataset.single(steps)
    propensities = np.ones(shape)
    propensities[steps.episode, steps.time] = propensities_of(dataset, behaviour=None)(steps)
    increments = np.zeros(shape)
    increments[steps.episode, steps.time] = dataset.with_censoring(steps, np.zeros(len(steps.time)))
    increments[steps.drops_out, steps.lengths[steps.drops_out]] = -np.inf

    states = family.layout.sizes.states
    window = int(np.log(len(steps.time) / _MIN_MATCHING_WINDOWS) / np.log(max(actions, 2)))
    return DecisionProblem(
        histories=jax.device_get(steps.log.histories),
        rewards=rewards,
        propensities=propensities,
        log_censoring_weights=increments.cumsum(axis=1),
        belief_points=np.vstack([np.eye(states), rng.dirichlet(np.ones(states), _RANDOM_BELIEFS)]),
        window=max(window, 2),
        weight=decision_weight * data.events * reward_scale / return_scale,
    )


def search(
    family: TabularFamily,
    problem: DecisionProblem,
    likeliest: SearchResult,
    settings: SearchSettings,
) -> SearchResult:
    """Maximise F + λ V in logits, from the likeliest model and from random starts.

    The result's `objective` is F alone, and its point is one of the tabular family.
    """
    logits = LogitFamily(family)
    restarts = settings.restarts_or(_RESTARTS, len(family.base))
    smoothed_likeliest = family.normalise(likeliest.point + 0.01)
    random = random_starts(family, restarts, settings.rng(Purpose.POPCORN_STARTS))
    starts = logits.from_probabilities(np.vstack([smoothed_likeliest, random]))

    value_term = jax.tree_util.Partial(_value_term, logits, problem)
    objective = replace(likeliest.objective.with_family(logits), extra_term=value_term)
    coarse_settings = replace(
        settings,
        steps=settings.steps_or(_OPTIMISER_STEPS),
        tolerance=max(settings.tolerance, _MIN_TOLERANCE),
    )
    result = multistart(objective, coarse_settings, starts)
    return result._replace(
        objective=likeliest.objective, point=logits.to_probabilities(result.point)
    )


def _value_term(family: LogitFamily, problem: DecisionProblem, points: Points) -> Evaluation:
    """λ V and its gradient, for the host's loop or the compiled one."""
    kernel = partial(_value_term_and_gradient, family, problem)
    if isinstance(points, np.ndarray):
        return Evaluation(*map_in_chunks(kernel, points, width=1))
    values, gradients = jax.vmap(kernel)(points[:, None])
    return Evaluation(values=values[:, 0], gradients=gradients[:, 0])


@jit_large
def _value_term_and_gradient(
    family: LogitFamily, problem: DecisionProblem, points: Float[Array, "1 entry"]
) -> tuple[Float[Array, "1"], Float[Array, "1 entry"]]:
    def value_term(point: Array) -> Array:
        return problem.weight * policy_value(family.build(point).model, problem)

    value, gradient = jax.value_and_grad(value_term)(points[0])
    return value[None], gradient[None]


def policy_value(model: POMDP, problem: DecisionProblem) -> Float[Array, ""]:
    """V(π_θ), by the four steps above."""
    histories = problem.histories
    taken = jax.nn.one_hot(histories.actions, model.kernel.sizes[0])
    beliefs = _filtered_beliefs(model, histories)
    reward = _regress_rewards(beliefs, taken * histories.active[..., None], problem.rewards)
    backups = min(_MAX_BACKUPS, problem.rewards.shape[1] - 1)
    alpha_vectors = _soft_pbvi(model, reward, problem.belief_points, backups)
    q_values = maximum(einsum("bts,pas->pbta", beliefs, alpha_vectors))
    policy = jax.nn.softmax(q_values / _TEMPERATURE)
    return _windowed_estimate((policy * taken).sum(axis=2), problem, model.discount)


def _filtered_beliefs(model: POMDP, histories: Histories) -> Beliefs:
    """The belief before each action, by a plain recursion that JAX can differentiate."""
    operator, start, steps = encode(model, histories)
    return bayes.beliefs_before(operator, start.normalised()[0], steps)


def _regress_rewards(
    beliefs: Beliefs, taken: Float[Array, "episode time action"], rewards: np.ndarray
) -> Float[Array, "action state"]:
    """Ridge regression of the rewards on the beliefs, shrunk toward each action's mean reward."""
    mean = einsum("bta,bt->a", taken, rewards) / (taken.sum(axis=(0, 1)) + 1e-9)
    gram = einsum("bta,bti,btj->aij", taken, beliefs, beliefs) + jnp.eye(beliefs.shape[2])
    moment = einsum("bta,bti,bt->ai", taken, beliefs, rewards) + mean[:, None]
    return jnp.linalg.solve(gram, moment[..., None])[..., 0]


def _soft_pbvi(
    model: POMDP, reward: Float[Array, "action state"], belief_points: np.ndarray, backups: int
) -> AlphaVectors:
    """An alpha vector for each belief point and first action, after this many soft backups."""
    kernel = model.kernel
    assert not isinstance(kernel, MeasuredKernel)

    def backup(alpha_vectors: AlphaVectors, _: None) -> tuple[AlphaVectors, None]:
        # The axes are p and v for belief points, a for actions, z for outcomes and s for states.
        q_values = einsum("pas,ps->pa", alpha_vectors, belief_points)
        successors = einsum("pa,pas->ps", jax.nn.softmax(q_values / _TEMPERATURE), alpha_vectors)
        projected = kernel.pull_all(successors)
        # A score carries its outcome's probability, which is about 1 / outcomes.
        outcomes = projected.shape[2]
        scores = einsum("vazs,ps->pazv", projected, belief_points) * outcomes
        future = einsum("pazv,vazs->pas", jax.nn.softmax(scores / _TEMPERATURE), projected)
        return reward + model.discount * future, None

    immediate = jnp.broadcast_to(reward, (len(belief_points), *reward.shape))
    return jax.lax.scan(backup, immediate, length=backups)[0]


def _windowed_estimate(
    target_probabilities: Float[Array, "episode time"], problem: DecisionProblem, discount: Array
) -> Float[Array, ""]:
    """Σ_t γ^t (Σ_i w_it r_it − |w_t|), where the weights w_t of each step sum to 1.

    The rewards have unit variance, so the norm |w_t| is the standard error of their weighted mean.
    """
    log_ratios = jnp.log(target_probabilities + 1e-30) - jnp.log(problem.propensities)
    log_ratios = jnp.where(problem.histories.active, log_ratios, 0)
    cumulative = jnp.pad(log_ratios.cumsum(axis=1), ((0, 0), (1, 0)))
    times = jnp.arange(log_ratios.shape[1])
    window_starts = jnp.maximum(times + 1 - problem.window, 0)
    log_weights = cumulative[:, 1:] - cumulative[:, window_starts] + problem.log_censoring_weights
    weights = jax.nn.softmax(log_weights, axis=0)
    lower_bounds = (weights * problem.rewards).sum(axis=0) - jnp.linalg.norm(weights, axis=0)
    return (lower_bounds * discount**times).sum()
