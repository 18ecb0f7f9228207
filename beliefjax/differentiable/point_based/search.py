"""The search for a controller: iterate, keep the best so far, and stop once nothing is gained.

An iteration's cost is quadratic in the number of nodes. So a search from nothing begins with a
quarter of them, and takes up the rest only if it was short of nodes.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from beliefjax.compute.arrays import einsum
from beliefjax.differentiable.evaluation.controllers import Deterministic
from beliefjax.differentiable.point_based import beliefs, finite_horizon, infinite_horizon
from beliefjax.differentiable.point_based.backup import Nodes, greatest, rounding, usefulness
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.bellman import symbol_kernel

MAX_ITERATIONS = 100
_TOLERANCE_PER_MULTIPLY_ADD, _MOST_TOLERANCE = 1e-9, 3e-3
_EXPLORED_STEPS = 16
_FEWEST_FIRST_NODES = 32

Beliefs = Float[Array, "*step belief state"]


class Found(NamedTuple):
    """The best controller of a search, with its exact vectors."""

    nodes: Nodes
    iterations: Int[Array, ""]


class _StoppingRule(NamedTuple):
    iterations: int | None
    """A fixed number, or None to stop once an interval gains less than the tolerance."""
    interval: int
    """The iterations between exact evaluations."""
    tolerance: float
    """As a share of the spread of the values over the exploratory beliefs."""


class _Search(NamedTuple):
    current: Nodes
    best: Nodes
    best_value: Float[Array, ""]
    explored_value: Float[Array, ""]
    """The best mean value so far at the exploratory beliefs. It may rise before the start does."""
    iteration: Int[Array, ""]
    is_first: Bool[Array, ""]
    is_gaining: Bool[Array, ""]


def evaluate(model: POMDP, nodes: Nodes) -> Float[Array, "*step node state"]:
    """The controller's exact node values."""
    return (infinite_horizon if nodes.vectors.ndim == 2 else finite_horizon).evaluate(model, nodes)


@jax.custom_jvp
def differentiable_vectors(model: POMDP, nodes: Nodes) -> Float[Array, "*step node state"]:
    """The vectors of `nodes`, which are exact already, as a function of the model."""
    return nodes.vectors


@differentiable_vectors.defjvp
def _vectors_jvp(
    primals: tuple[POMDP, Nodes], tangents: tuple[POMDP, Nodes]
) -> tuple[Array, Array]:
    model, nodes = primals
    return jax.jvp(partial(evaluate, nodes=nodes), (model,), tangents[:1])


def start_value(model: POMDP, vectors: Float[Array, "*step node state"]) -> Float[Array, ""]:
    """The value at the start, from the best first nodes."""
    first = vectors if vectors.ndim == 2 else vectors[0]
    start = beliefs.start_edges(model, first)
    return (start.flow * first[start.target]).sum()


def search(
    model: POMDP,
    key: PRNGKeyArray,
    start: Nodes | None,
    *,
    horizon: int | None,
    count: int,
    iterations: int | None,
) -> Found:
    """The best controller of `count` nodes that is met, which may be `start` itself."""
    if horizon is None:
        explored = beliefs.explore(model, key, _EXPLORED_STEPS, explorers=-(-count // 4))
        explored = jax.lax.collapse(explored, 0, 2)
    else:
        explored = beliefs.explore(model, key, horizon, explorers=-(-count // 2))
    rule = _stopping_rule(model, horizon, count, iterations, is_warm=start is not None)
    improved, none, few = partial(_improved, model, explored, rule), jnp.int32(0), count // 4
    if start is not None:
        return improved(Found(_usable(start, explored), none))
    if iterations is not None or few < _FEWEST_FIRST_NODES:
        return improved(Found(_blind(model, explored, count), none))
    small = improved(Found(_blind(model, explored, few), none))
    grown = small._replace(nodes=_grown(small.nodes, explored, count))
    is_short = _lesser_half_worth(model, small.nodes) > _least_gain(small.nodes, explored, rule)
    return jax.lax.cond(
        is_short | (small.iterations == MAX_ITERATIONS), improved, lambda found: found, grown
    )


def _stopping_rule(
    model: POMDP, horizon: int | None, count: int, iterations: int | None, *, is_warm: bool
) -> _StoppingRule:
    # A warm start may have little to gain, and should find that out early.
    interval = 4 if horizon is None and not is_warm else 2
    # A cheap iteration is worth a smaller gain.
    multiply_adds = count**2 * math.prod(model.kernel.sizes[:2]) * symbol_kernel(model).outcomes
    tolerance = min(_TOLERANCE_PER_MULTIPLY_ADD * multiply_adds, _MOST_TOLERANCE)
    return _StoppingRule(iterations=iterations, interval=interval, tolerance=tolerance)


def _idle_occupancy(explored: Beliefs, count: int) -> Float[Array, "*step node state"]:
    some = jnp.vectorize(lambda b: beliefs.scattered(b, -count, count), signature="(b,s)->(n,s)")
    return beliefs.IDLE_WEIGHT / count * some(explored)


def _blind(model: POMDP, explored: Beliefs, count: int) -> Nodes:
    """Nodes that each repeat one action, at exploratory beliefs."""
    occupancy = _idle_occupancy(explored, count)
    shape = occupancy.shape[:-1]
    action = jnp.broadcast_to(jnp.arange(count, dtype=jnp.int32) % model.kernel.sizes[0], shape)
    controller = Deterministic(
        action, action[..., None].repeat(symbol_kernel(model).outcomes, axis=-1)
    )
    return Nodes(controller, vectors=jnp.zeros_like(occupancy), occupancy=occupancy)


def _usable(start: Nodes, explored: Beliefs) -> Nodes:
    """Without the numbers that an invalid model left, which would spoil every later search."""
    is_sound = jnp.isfinite(start.vectors**2).all() & (start.occupancy >= 0).all()
    idle = _idle_occupancy(explored, start.vectors.shape[-2])
    return start._replace(
        vectors=jnp.where(is_sound, start.vectors, 0),
        occupancy=jnp.where(is_sound, start.occupancy, idle),
    )


def _grown(nodes: Nodes, explored: Beliefs, count: int) -> Nodes:
    """The same controller with idle copies of its nodes, at exploratory beliefs."""
    *steps, few, _ = nodes.vectors.shape
    copies = jax.tree.map(lambda leaf: leaf.take(np.arange(count) % few, len(steps)), nodes)
    occupancy = jnp.concatenate([nodes.occupancy, _idle_occupancy(explored, count - few)], -2)
    return copies._replace(occupancy=occupancy)


def _lesser_half_worth(model: POMDP, nodes: Nodes) -> Float[Array, ""]:
    """About what the less useful half of the nodes add to the value. More would add less."""
    count = nodes.vectors.shape[-2]
    if nodes.vectors.ndim == 2:
        return usefulness(nodes)[count // 2 :].sum() / (1 - model.discount)
    by_step = jax.vmap(usefulness)(nodes)[:, count // 2 :].sum(axis=1)
    return (model.discount ** jnp.arange(len(by_step)) * by_step).sum()


def _values_at(nodes: Nodes, explored: Beliefs) -> Float[Array, "*step belief"]:
    return greatest(einsum("...ns,...bs->n...b", nodes.vectors, explored))


def _least_gain(nodes: Nodes, explored: Beliefs, rule: _StoppingRule) -> Float[Array, ""]:
    spread = _values_at(nodes, explored).std(axis=-1).mean()
    return rule.tolerance * spread + rounding(nodes.vectors)


def _improved(model: POMDP, explored: Beliefs, rule: _StoppingRule, start: Found) -> Found:
    """Iterate from `start`, whose vectors need only be a guess."""
    method = infinite_horizon if explored.ndim == 2 else finite_horizon
    limit = start.iterations + (MAX_ITERATIONS if rule.iterations is None else rule.iterations)

    def improve(iteration: Array, nodes: Nodes) -> Nodes:
        return method.improve(model, nodes, explored, iteration)

    def advance(state: _Search) -> _Search:
        # The first pass only evaluates the start. That way the evaluation is compiled once.
        end = jnp.minimum(state.iteration + jnp.where(state.is_first, 0, rule.interval), limit)
        nodes = jax.lax.fori_loop(state.iteration, end, improve, state.current)
        exact = nodes._replace(vectors=evaluate(model, nodes))
        value = start_value(model, exact.vectors)
        better = infinite_horizon.with_better_vectors(nodes, exact.vectors)
        current = nodes._replace(vectors=jnp.where(state.is_first, exact.vectors, better.vectors))

        explored_value = _values_at(current, explored).mean()
        gain = jnp.maximum(value - state.best_value, explored_value - state.explored_value)
        is_best = state.is_first | (value > state.best_value)
        return _Search(
            current=current,
            best=jax.tree.map(partial(jnp.where, is_best), exact, state.best),
            best_value=jnp.where(is_best, value, state.best_value),
            explored_value=jnp.maximum(explored_value, state.explored_value),
            iteration=end,
            is_first=jnp.array(False),
            is_gaining=gain > _least_gain(current, explored, rule),
        )

    def goes_on(state: _Search) -> Array:
        is_wanted = state.is_gaining | (rule.iterations is not None)
        return state.is_first | (is_wanted & (state.iteration < limit))

    lowest, yes = jnp.array(-jnp.inf, model.dtype), jnp.array(True)
    first = _Search(start.nodes, start.nodes, lowest, lowest, start.iterations, yes, yes)
    last = jax.lax.while_loop(goes_on, advance, first)
    return Found(last.best, last.iteration)
