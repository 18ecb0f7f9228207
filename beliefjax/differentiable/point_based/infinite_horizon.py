"""Point-based policy iteration without a horizon: the nodes lead to one another.

The new nodes replace the old, so their edges are linked anew and the controller may get worse. A
node therefore keeps its backed-up vector wherever that is better than what the controller earns.

Nodes are kept and linked by b · α_n − λ ‖b − b_n‖², for a node's own belief b_n and a small λ.
By value alone, the successive beliefs of a slow drift would share one node. That closes a short
loop, and a long cycle such as wear and replacement is never found.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from beliefjax.differentiable.evaluation.node_values import Values, backup, node_values
from beliefjax.differentiable.point_based import beliefs
from beliefjax.differentiable.point_based.backup import (
    Nodes,
    linked,
    most_useful,
    normalised,
    point_based_backup,
)
from beliefjax.model.pomdp import POMDP

_VALUE_SWEEPS = 4
_OCCUPANCY_SWEEPS = 4
_LOCALITY = 0.01
"""λ, as a share of the spread of a vector over the states."""


def evaluate(model: POMDP, nodes: Nodes) -> Values:
    """The controller's exact node values."""
    return node_values(model, nodes.controller, guess=nodes.vectors)


def with_better_vectors(nodes: Nodes, vectors: Values) -> Nodes:
    """Each node takes its new vector, unless the old is better at its belief."""
    gain = (nodes.occupancy * (vectors - nodes.vectors)).sum(axis=-1, keepdims=True)
    return nodes._replace(vectors=jnp.where(gain < 0, nodes.vectors, vectors))


def _localised(nodes: Nodes, strength: Float[Array, ""]) -> Nodes:
    """With vectors that are worth b · α_n − λ ‖b − b_n‖², up to a term that all of them share."""
    own = normalised(nodes.occupancy)
    tangent = 2 * own - (own**2).sum(axis=1, keepdims=True)
    return nodes._replace(vectors=nodes.vectors + strength * tangent)


def _flows(model: POMDP, nodes: Nodes) -> tuple[Float[Array, "node state"], beliefs.Edges]:
    """Some sweeps towards the discounted occupancy, d = (1 − γ) start + γ d P; and its edges."""
    start, own = beliefs.start_edges(model, nodes.vectors), normalised(nodes.occupancy)

    def edges_of(occupancy: Array) -> beliefs.Edges:
        inner = beliefs.node_edges(model, nodes.controller, occupancy / occupancy.sum())
        return beliefs.mixed(start, inner, share=1 - model.discount)

    def sweep(_: int, occupancy: Array) -> Array:
        return beliefs.inflow(edges_of(occupancy), own)

    occupancy = jax.lax.fori_loop(0, _OCCUPANCY_SWEEPS, sweep, nodes.occupancy)
    return occupancy, edges_of(occupancy)


def improve(
    model: POMDP,
    nodes: Nodes,
    explored: Float[Array, "belief state"],
    iteration: Int[Array, ""],
) -> Nodes:
    """One iteration: choose beliefs, back them up, keep the best nodes, link and sweep them."""
    points = beliefs.backup_points(*_flows(model, nodes), explored, iteration)
    new = point_based_backup(model, points, nodes.vectors)
    strength = _LOCALITY * nodes.vectors.std(axis=1).mean()
    kept = most_useful(new, len(nodes.vectors), judged=_localised(new, strength))
    own, action = normalised(kept.occupancy), kept.controller.action
    controller = linked(model, own, action, _localised(kept, strength).vectors)
    vectors = jax.lax.fori_loop(
        0, _VALUE_SWEEPS, lambda _, vectors: backup(model, controller, vectors), kept.vectors
    )
    return with_better_vectors(kept._replace(controller=controller), vectors)
