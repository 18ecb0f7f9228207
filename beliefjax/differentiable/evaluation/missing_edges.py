"""Whether a graph can meet an outcome that it has no edge for, and so has no value.

A solved graph lists edges only for the outcomes that its own model allows, and another model may
allow more. Most missing edges are harmless, since their node is never met in a state from which
their outcome can follow. So this searches forward from the start, over pairs of node and state.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from beliefjax.differentiable.evaluation import chain
from beliefjax.differentiable.evaluation.controllers import Graph
from beliefjax.model.by_step import at_step
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.bellman import symbol_kernel
from beliefjax.policies.controllers import NO_NODE

Pairs = Bool[Array, "node state"]


class MissingEdge(NamedTuple):
    """One that can be met, if any `exists`."""

    exists: Bool[Array, ""]
    step: Int[Array, ""]
    node: Int[Array, ""]
    outcome: Int[Array, ""]


def is_possible(probability: Array) -> Array:
    """What is less likely than this changes a value only by rounding. `solve` drops such cells."""
    return probability > 16 * jnp.finfo(probability.dtype).eps


def _missed_from(model: POMDP, graph: Graph, pairs: Pairs, step: Int[Array, ""]) -> MissingEdge:
    chance = chain.outcome_probabilities(symbol_kernel(model), graph, pairs.astype(model.dtype))
    is_missed = is_possible(chance) & (graph.by_outcome() == NO_NODE)
    node, outcome = jnp.divmod(is_missed.argmax().astype(jnp.int32), graph.outcomes)
    return MissingEdge(is_missed.any(), step, node, outcome)


def missing_edge(model: POMDP, graph: Graph, start: Float[Array, "node state"]) -> MissingEdge:
    """With no horizon. The pairs that are reached grow until one misses an edge, or they stop."""
    onward = chain.push(symbol_kernel(model), graph)

    def grown(pairs: Pairs) -> Pairs:
        return is_possible(start) | is_possible(onward(pairs.astype(model.dtype)))

    def advance(search: tuple[Pairs, MissingEdge, Array]) -> tuple[Pairs, MissingEdge, Array]:
        # Step −1 tries every pair that can be entered at all, which often settles the matter.
        pairs, last, _ = search
        following = grown(pairs)
        missed = _missed_from(model, graph, following, last.step + 1)
        is_trial = missed.step < 0
        goes_on = jnp.where(is_trial, missed.exists, ~missed.exists & (following != pairs).any())
        return following & ~is_trial, missed, goes_on

    none = MissingEdge(jnp.bool(False), jnp.int32(-2), jnp.int32(0), jnp.int32(0))
    first = (jnp.ones(start.shape, bool), none, (graph.by_outcome() == NO_NODE).any())
    return jax.lax.while_loop(lambda search: search[2], advance, first)[1]


def missing_edge_within(
    model: POMDP,
    nodes_at: Callable[[Int[Array, ""]], Graph],
    start: Float[Array, "node state"],
    horizon: int,
) -> MissingEdge:
    """With a horizon. No edge is needed after the last step."""

    def advance(search: tuple[Pairs, MissingEdge]) -> tuple[Pairs, MissingEdge]:
        pairs, step = search[0], search[1].step + 1
        now, graph = at_step(model, step), nodes_at(step)
        following = chain.push(symbol_kernel(now), graph)(pairs.astype(model.dtype))
        return is_possible(following), _missed_from(now, graph, pairs, step)

    def goes_on(search: tuple[Pairs, MissingEdge]) -> Array:
        return ~search[1].exists & (search[1].step + 2 < horizon)

    none = MissingEdge(jnp.bool(False), jnp.int32(-1), jnp.int32(0), jnp.int32(0))
    return jax.lax.while_loop(goes_on, advance, (is_possible(start), none))[1]
