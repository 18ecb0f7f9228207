"""The exact value of a finite-state controller."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from beliefjax.differentiable.evaluation.discrete import discretised, start_beliefs
from beliefjax.differentiable.evaluation.node_values import Deterministic, node_values
from beliefjax.model.pomdp import POMDP
from beliefjax.policies.controllers import NO_NODE, GraphPolicy


def controller_value(
    model: POMDP, controller: GraphPolicy, *, horizon: int | None = None
) -> Float[Array, ""]:
    """A controller's exact value at the start, differentiable in the model."""
    model = discretised(model, controller.partition)
    outcomes = (len(controller.start_nodes) - 1) * controller.reward_count
    matches = controller.edge_outcomes[:, :, None] == jnp.arange(outcomes)
    successor = jnp.where(matches, controller.successors[:, :, None], NO_NODE).max(axis=1)
    graph = Deterministic(jnp.asarray(controller.node_actions), successor)
    values = node_values(model, graph, controller.horizon if horizon is None else horizon)
    return (start_beliefs(model) * values[controller.start_nodes]).sum()
