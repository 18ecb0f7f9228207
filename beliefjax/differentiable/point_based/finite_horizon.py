"""Point-based policy iteration with a horizon: each step's nodes lead to the next step's.

An iteration is a forward pass that finds each step's beliefs under the controller, and a backward
pass that backs them up. Every array of `Nodes` has a first axis of steps.

Source: Pajarinen and Peltonen (2011), "Periodic finite state controllers for efficient POMDP and
DEC-POMDP planning". Departure: other beliefs compete for the nodes too, as in `beliefs`.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from beliefjax.differentiable.evaluation.controllers import Deterministic
from beliefjax.differentiable.evaluation.node_values import (
    Values,
    backup,
    has_probabilities,
    nan_unless,
)
from beliefjax.differentiable.point_based import beliefs
from beliefjax.differentiable.point_based.backup import (
    Nodes,
    most_useful,
    normalised,
    point_based_backup,
)
from beliefjax.model.by_step import at_step
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.bellman import symbol_kernel


def evaluate(model: POMDP, nodes: Nodes) -> Float[Array, "step node state"]:
    """The controller's exact node values, by backward induction."""

    def back_up(following: Values, layer: tuple[Array, Deterministic]) -> tuple[Values, Values]:
        step, controller = layer
        vectors = backup(at_step(model, step), controller, following)
        return vectors, vectors

    layers = (jnp.arange(len(nodes.vectors)), nodes.controller)
    last = jnp.zeros(nodes.vectors.shape[1:], model.dtype)
    _, vectors = jax.lax.scan(
        jax.checkpoint(back_up, prevent_cse=False), last, layers, reverse=True
    )
    return nan_unless(has_probabilities(model), vectors)


def improve(
    model: POMDP,
    nodes: Nodes,
    explored: Float[Array, "step belief state"],
    iteration: Int[Array, ""],
) -> Nodes:
    """One iteration."""
    horizon, count, _ = nodes.vectors.shape
    start, steps = beliefs.start_edges(model, nodes.vectors[0]), jnp.arange(horizon)

    def forward(inner: beliefs.Edges, step: Array) -> tuple[beliefs.Edges, Array]:
        layer = jax.tree.map(lambda leaf: leaf[step], nodes)
        edges = beliefs.mixed(start, inner, share=(step == 0).astype(model.dtype))
        occupancy = beliefs.inflow(edges, normalised(layer.occupancy))
        occupancy /= occupancy.sum()
        points = beliefs.backup_points(occupancy, edges, explored[step], iteration)
        return beliefs.node_edges(at_step(model, step), layer.controller, occupancy), points

    def backward(following: Values, layer: tuple[Array, Array]) -> tuple[Values, Nodes]:
        step, points = layer
        kept = most_useful(point_based_backup(at_step(model, step), points, following), count)
        return kept.vectors, kept

    edge_count = count * symbol_kernel(model).outcomes
    no_flow = jnp.zeros((edge_count, len(model.start)), model.dtype)
    _, points = jax.lax.scan(
        forward, beliefs.Edges(no_flow, target=jnp.zeros(edge_count, jnp.int32)), steps
    )
    last = jnp.zeros_like(nodes.vectors[0])
    return jax.lax.scan(backward, last, (steps, points), reverse=True)[1]
