"""The augmented Lagrangian method, on the logits of a controller.

With g = C − budget, an optax optimiser descends

    L = −V + max(0, λ + ρ g)² / 2ρ,

and every few steps λ ← max(0, λ + ρ g). The penalty ρ grows while the excess fails to shrink.
Unlike the plain Lagrangian's, the minimum of L can be a controller that randomises.

Sources: Bertsekas (1982), "Constrained optimization and Lagrange multiplier methods"; Meuleau, Kim,
Kaelbling and Cassandra (1999), "Solving POMDPs by searching the space of finite policies".

Departures: the inner minimisation is a fixed number of steps, and each run remembers its best
iterate. V is in units of its range, and g in units of the budget, so that a budget on a rare event
binds as soon as any other. Beyond the budget g grows as a logarithm, or the first few steps would
leave λ far too large.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from beliefjax.compute.program_cache import jit_large
from beliefjax.differentiable.training.ensemble import member
from beliefjax.differentiable.training.initialisation import initial_logits
from beliefjax.differentiable.training.problem import (
    Candidate,
    Problem,
    Tables,
    better,
    effective_horizon,
    evaluated,
    excess,
    overspend,
    select,
)
from beliefjax.model.by_step import at_step
from beliefjax.stats.optimisation import Iterate, optax_step

INNER_STEPS = 10
_MAX_LOGIT = 7.0
"""A choice that has fallen out of favour must be able to return."""
_LEAST_MULTIPLIER, _MOST_MULTIPLIER = 1e-4, 0.3
"""The restarts' first λ, which is also their first ρ, is spread over this range."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2
"""The fractional parts of its multiples are evenly spread, however many are taken."""
_LEAST_COST_UNIT = 1e-4
"""As a share of the cost's range."""
_PENALTY_GROWTH, _MAX_PENALTY = 1.5, 1e8
_ENOUGH_SHRINKAGE = 0.7


class Run(NamedTuple):
    """The state of one restart."""

    iterate: Iterate[Tables]
    multiplier: Float[Array, ""]
    penalty: Float[Array, ""]
    last: Candidate
    best: Candidate


@lru_cache(maxsize=16)
def default_optimizer(steps: int) -> optax.GradientTransformation:
    """Adam, whose short memory moves the logits of rare nodes as fast as those of common ones.

    Weight decay keeps the controller random early on, as annealing would.
    """
    return optax.inject_hyperparams(optax.adamw, static_args=("b1", "b2", "eps", "eps_root"))(
        learning_rate=optax.cosine_decay_schedule(0.3, steps, alpha=0.003),
        weight_decay=optax.linear_schedule(0.15, 0, steps // 2 or 1),
        b1=0.5,
        b2=0.9,
        eps=1e-12,
    )


@jit_large
def start_runs(
    problem: Problem,
    key: PRNGKeyArray,
    start: Tables | None,
    *,
    optimizer: optax.GradientTransformation,
    nodes: int,
    restarts: int,
) -> Run:
    """The restarts range from controllers that follow a model's beliefs to wholly random ones."""
    stack = problem.stacks[0]
    dtype, count = stack.start.dtype, len(stack.start)
    reward_unit, cost_unit = _units(problem)

    def start_run(restart: Array, key: PRNGKeyArray) -> Run:
        model = at_step(member(stack, restart * count // restarts), 0)
        place = (restart + 1).astype(dtype) * _GOLDEN_RATIO % 1
        multiplier = _LEAST_MULTIPLIER * (_MOST_MULTIPLIER / _LEAST_MULTIPLIER) ** place
        reward = model.reward / reward_unit
        if problem.cost is not None and problem.budget is not None:
            reward -= multiplier * problem.cost / cost_unit
        lean = jnp.minimum(2 - 2 * (restart + 1) / restarts, 1).astype(dtype)
        logits = initial_logits(model, reward, key, nodes, jnp.where(restart == 0, 1, lean))
        if start is not None:
            logits = select(restart == 0, _logits(start), logits)
        infinity = jnp.array(jnp.inf, dtype)
        unvalued = Candidate(_probabilities(logits), value=-infinity, cost=infinity)
        return Run(
            iterate=Iterate(logits, optimizer.init(logits)),
            multiplier=multiplier,
            penalty=multiplier,
            last=unvalued,
            best=unvalued,
        )

    return jax.vmap(start_run)(jnp.arange(restarts), jax.random.split(key, restarts))


@jit_large
def advance_runs(
    problem: Problem, runs: Run, steps: int, *, optimizer: optax.GradientTransformation
) -> Run:
    """For every restart, some steps on L, and then an update of λ and ρ."""
    reward_unit, cost_unit = _units(problem)

    def shifted(run: Run, candidate: Candidate) -> Float[Array, ""]:
        over = overspend(problem, candidate) / cost_unit
        violation = jnp.minimum(over, 0) + jnp.log1p(jnp.maximum(over, 0))
        return jnp.maximum(run.multiplier + run.penalty * violation, 0)

    def lagrangian(run: Run, logits: Tables) -> tuple[Float[Array, ""], Candidate]:
        candidate = evaluated(problem, _probabilities(logits))
        penalty = shifted(run, candidate) ** 2 / (2 * run.penalty)
        # Plain gradient descent then has steps of one size at any discount.
        return effective_horizon(problem) * (penalty - candidate.value / reward_unit), candidate

    def step(_: int, run: Run) -> Run:
        loss = partial(lagrangian, run)
        (value, last), gradient = jax.value_and_grad(loss, has_aux=True)(run.iterate.parameters)
        logits, state = optax_step(optimizer, lambda x: loss(x)[0], run.iterate, (value, gradient))
        iterate = Iterate(jax.tree.map(lambda x: x.clip(-_MAX_LOGIT, _MAX_LOGIT), logits), state)
        return run._replace(iterate=iterate, last=last, best=better(problem, run.best, last))

    def advance(before: Run) -> Run:
        run = jax.lax.fori_loop(0, steps, step, before)
        is_stuck = excess(problem, run.last) > _ENOUGH_SHRINKAGE * excess(problem, before.last)
        grown = jnp.minimum(_PENALTY_GROWTH * run.penalty, _MAX_PENALTY)
        return run._replace(
            multiplier=shifted(run, run.last), penalty=jnp.where(is_stuck, grown, run.penalty)
        )

    return jax.vmap(advance)(runs)


def _units(problem: Problem) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The range of V; and the part of the range of C that is within the budget."""
    length = effective_horizon(problem)
    rewards = [jax.vmap(lambda model: model.reward)(stack).ravel() for stack in problem.stacks]
    of_value = length * jnp.ptp(jnp.concatenate(rewards))
    of_cost = jnp.ones_like(of_value)
    if problem.cost is not None and problem.budget is not None:
        whole, room = length * jnp.ptp(problem.cost), problem.budget - length * problem.cost.min()
        of_cost = room.clip(_LEAST_COST_UNIT * whole, whole)
    return jnp.where(of_value > 0, of_value, 1), jnp.where(of_cost > 0, of_cost, 1)


def _probabilities(logits: Tables) -> Tables:
    return jax.tree.map(jax.nn.softmax, logits)


def _logits(tables: Tables) -> Tables:
    return jax.tree.map(lambda table: jnp.maximum(jnp.log(table) + _MAX_LOGIT, -_MAX_LOGIT), tables)
