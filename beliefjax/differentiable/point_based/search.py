"""The search for a controller: iterate, keep the best so far, and stop once nothing is gained."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from beliefjax.compute.arrays import einsum
from beliefjax.differentiable.evaluation.node_values import Deterministic
from beliefjax.differentiable.point_based import beliefs, finite_horizon, infinite_horizon
from beliefjax.differentiable.point_based.backup import Nodes, greatest, rounding
from beliefjax.model.pomdp import POMDP

MAX_ITERATIONS = 100
_TOLERANCE = 2e-3
"""The gain that counts as progress, as a share of the spread of the values over the beliefs."""
_EXPLORED_STEPS = 16


class Found(NamedTuple):
    """The best controller of a search, with its exact vectors."""

    nodes: Nodes
    iterations: Int[Array, ""]


class _Search(NamedTuple):
    current: Nodes
    best: Nodes
    best_value: Float[Array, ""]
    explored_value: Float[Array, ""]
    """The best mean value so far at the exploratory beliefs. It may rise before the start does."""
    iteration: Int[Array, ""]
    is_gaining: Array


def evaluate(model: POMDP, nodes: Nodes) -> Float[Array, "*step node state"]:
    """The controller's exact node values."""
    return (infinite_horizon if nodes.vectors.ndim == 2 else finite_horizon).evaluate(model, nodes)


@jax.custom_jvp
def differentiable_vectors(model: POMDP, nodes: Nodes) -> Float[Array, "*step node state"]:
    """The vectors of `nodes`, which are exact already, as a function of the model."""
    return nodes.vectors


@differentiable_vectors.defjvp
def _vectors_jvp(primals: tuple[POMDP, Nodes], tangents: tuple[POMDP, Nodes]) -> tuple[Array, Array]:
    model, nodes = primals
    return jax.jvp(partial(evaluate, nodes=nodes), (model,), tangents[:1])


def start_value(model: POMDP, vectors: Float[Array, "*step node state"]) -> Float[Array, ""]:
    """The value at the start, from the best first nodes."""
    first = vectors if vectors.ndim == 2 else vectors[0]
    start = beliefs.start_edges(model, first)
    return (start.flow * first[start.target]).sum()


def _blind(model: POMDP, explored: Float[Array, "*step belief state"], count: int) -> Nodes:
    """Nodes that each repeat one action, at exploratory beliefs."""
    own = jnp.vectorize(lambda b: beliefs.scattered(b, -count, count), signature="(b,s)->(n,s)")
    occupancy = beliefs.IDLE_WEIGHT / count * own(explored)
    shape = occupancy.shape[:-1]
    action = jnp.broadcast_to(jnp.arange(count, dtype=jnp.int32) % model.kernel.sizes[0], shape)
    controller = Deterministic(action, action[..., None].repeat(model.kernel.outcomes, axis=-1))
    return Nodes(controller, vectors=jnp.zeros_like(occupancy), occupancy=occupancy)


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
        explored = beliefs.explore(model, key, horizon, explorers=count)
    method = infinite_horizon if horizon is None else finite_horizon
    limit = MAX_ITERATIONS if iterations is None else iterations

    def improve(iteration: Array, nodes: Nodes) -> Nodes:
        return method.improve(model, nodes, explored, iteration)

    def advance(state: _Search) -> _Search:
        # The first pass only evaluates the start. That way the evaluation is compiled once.
        is_first = state.iteration < 0
        end = jnp.minimum(state.iteration + method.ITERATIONS_PER_EVALUATION, limit)
        end = jnp.where(is_first, 0, end)
        nodes = jax.lax.fori_loop(jnp.maximum(state.iteration, 0), end, improve, state.current)
        exact = nodes._replace(vectors=evaluate(model, nodes))
        value = start_value(model, exact.vectors)
        better = infinite_horizon.with_better_vectors(nodes, exact.vectors)
        current = jax.tree.map(partial(jnp.where, is_first), exact, better)

        at_explored = greatest(einsum("...ns,...bs->n...b", current.vectors, explored))
        tolerance = _TOLERANCE * at_explored.std(axis=-1).mean() + rounding(exact.vectors)
        gain = jnp.maximum(value - state.best_value, at_explored.mean() - state.explored_value)
        is_best = is_first | (value > state.best_value)
        return _Search(
            current=current,
            best=jax.tree.map(partial(jnp.where, is_best), exact, state.best),
            best_value=jnp.where(is_best, value, state.best_value),
            explored_value=jnp.maximum(at_explored.mean(), state.explored_value),
            iteration=end,
            is_gaining=gain > tolerance,
        )

    def goes_on(state: _Search) -> Array:
        return (state.iteration < limit) & (state.is_gaining | (iterations is not None))

    nodes = _blind(model, explored, count) if start is None else start
    lowest = jnp.array(-jnp.inf, model.dtype)
    first = _Search(nodes, nodes, lowest, lowest, jnp.int32(-1), is_gaining=jnp.array(True))
    last = jax.lax.while_loop(goes_on, advance, first)
    return Found(last.best, last.iteration)
