"""Policy evaluation for a finite-state controller: the solution of the linear system

    α_n = r_a + γ Σ_z M_az α_next(n, z),    where a is the action of node n.

Source: Hansen (1998), "Solving POMDPs by searching in policy space".

Ours solves it iteratively and then shifts the result down by the error bound, so that even a rough
evaluation keeps the invariant of `Controller`.
"""

import numpy as np
from jaxtyping import Float

from beliefjax.compute.ragged import groups
from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.budget import reserve
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.lower.fast.controller_operator import (
    ControllerOperator,
    GaussSeidelSweep,
    back_up_nodes,
)
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.numerics.bicgstab import LinearMap
from beliefjax.solving.numerics.fixed_points import evaluate_from_below, shortfall


def evaluate_controller(
    model: BlockModel,
    bounds: InitialBounds,
    controller: Controller,
    error: float,
    *,
    fixed: int = 0,
    layers: list[slice] | None = None,
) -> Controller:
    """The controller with its true values, or values up to about `error` under them.

    The first `fixed` nodes keep their values, and none of their edges may lead to the others.
    `layers` may cut the others so that most edges lead to an earlier layer, which speeds it up.
    """
    reserve(8 * (controller.values.size + 12 * controller.values[fixed:].size))
    values, nodes = controller.values.copy(), controller.take(slice(fixed, None))
    if model.horizon is not None:
        # Every edge leads to the next step, so one backward pass is exact.
        for _, rows in groups(-(nodes.visible // model.blocks)):
            values[fixed:][rows] = back_up_nodes(model, nodes.take(rows), values)
    elif nodes.size:
        solved = _solve_system(model, nodes, values, fixed, error, layers)
        values[fixed:] = np.maximum(solved, bounds.worst[nodes.visible])
    return controller._replace(values=values)


def proved(model: BlockModel, bounds: InitialBounds, controller: Controller) -> Controller:
    """With vectors that are only estimates made to keep the invariant, by one backup of each."""
    if model.horizon is not None:
        return evaluate_controller(model, bounds, controller, error=0)
    reserve(48 * controller.values.size)
    values = back_up_nodes(model, controller, controller.values)
    values -= shortfall((values - controller.values).min(), model.discount)
    return controller._replace(values=np.maximum(values, bounds.worst[controller.visible]))


def split_edges(nodes: Controller, fixed: int) -> tuple[Controller, Controller]:
    """The nodes with only their edges to fixed nodes; and with only the others, renumbered."""
    is_inner = nodes.next_node >= fixed
    outer = nodes._replace(next_node=np.where(is_inner, NO_NODE, nodes.next_node))
    return outer, nodes._replace(next_node=np.where(is_inner, nodes.next_node - fixed, NO_NODE))


def _solve_system(
    model: BlockModel,
    nodes: Controller,
    all_values: np.ndarray,
    fixed: int,
    error: float,
    layers: list[slice] | None,
) -> Float[np.ndarray, "node width"]:
    """The values of `nodes`. Their rewards and their edges to fixed nodes make up the constant."""
    outer, inner = split_edges(nodes, fixed)
    constant = back_up_nodes(model, outer, all_values)

    linear: LinearMap
    if layers is None:
        linear = operator = ControllerOperator(model, inner, inner.size, reused=True)
        # With few edges for each node there are few cycles, and plain sweeps usually finish.
        sweeps = 4 if operator.entries > 5 * constant.size else 40
    else:
        linear = sweep = GaussSeidelSweep(model, inner, layers)
        constant, sweeps = sweep(np.zeros_like(constant), constant), 2
    guess = nodes.values.ravel()
    solved = evaluate_from_below(linear, constant.ravel(), guess, model.discount, error, sweeps)
    return solved.reshape(nodes.values.shape)
