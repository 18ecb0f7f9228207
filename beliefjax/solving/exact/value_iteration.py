"""Exact value iteration and policy iteration, for every belief at once.

The exact backup of a set of vectors Γ is

    Γ' = prune( ∪_a  {r_a} ⊕ Γ_a1 ⊕ … ⊕ Γ_aZ ),    Γ_az = prune({γ M_az α : α ∈ Γ}),

where `planning.pruning.incremental` builds the cross sum ⊕. With a horizon, that is repeated once
for each step. With none, each backup is followed by an evaluation of the controller that it
implies, which saves hundreds of backups. Source: Hansen (1998), "Solving POMDPs by searching in
policy space".

Ours prunes with a tolerance, which begins loose and is counted in the upper bound. It replaces an
old node by the new node that comes nearest to dominating it, and keeps the old controller as well.
"""

from functools import partial

import numpy as np
from jaxtyping import Float, Int

from beliefjax.planning.costs import HOST_CALL, HOST_ENTRY, Metered
from beliefjax.planning.pruning.incremental import incremental_prune
from beliefjax.planning.pruning.witness import WitnessLP, lp_prune, lp_prune_rows
from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.controller import Controller, ValuedController, start_value
from beliefjax.solving.lower.evaluation import evaluate_controller
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.numerics.grouped_product import grouped_product

Vectors = Float[np.ndarray, "vector width"]


def exact_backup(
    model: BlockModel,
    step: int,
    vectors: Vectors,
    vector_nodes: Int[np.ndarray, " vector"],
    tolerance: float,
) -> Metered[Controller]:
    """Γ', to within `tolerance`, as nodes at this step whose edges lead to `vector_nodes`."""
    # Each outcome's projection and cross sum is pruned, and then the union.
    tolerance_each = tolerance / (2 * model.most_branches + 1)
    prune = partial(lp_prune_rows, tolerance=tolerance_each)
    by_action = []
    for action in range(model.actions):
        projections, projection_nodes = [], []
        for branch in model.edges(np.array([step]), action).branch:
            yield 30 * HOST_CALL + 4 * HOST_ENTRY * vectors.size
            projected = _project(model, branch, vectors)
            kept = yield from prune(projected)
            projections.append(projected[kept])
            projection_nodes.append(vector_nodes[kept])
        sums, choices = yield from incremental_prune(model.reward[0, :, action], projections, prune)
        next_node = np.full((len(sums), model.most_branches), NO_NODE)
        for slot, nodes in enumerate(projection_nodes):
            next_node[:, slot] = nodes[choices[:, slot]]
        by_action.append(
            Controller(
                visible=np.full(len(sums), step),
                action=np.full(len(sums), action),
                next_node=next_node,
                values=sums,
                witness=np.zeros_like(sums),
            )
        )
    union = by_action[0].extended(*by_action[1:])
    pruned = yield from lp_prune(union.values, tolerance_each)
    return union.take(pruned.rows)._replace(witness=pruned.witness)


def _project(model: BlockModel, branch: int, vectors: Vectors) -> Vectors:
    """γ M_az α, for each vector."""
    emission = model.factors.emission[model.branches.emission_row[branch]]
    matrix = np.full(len(vectors), model.branches.matrix[branch])
    return grouped_product(model.discount * vectors * emission, matrix, model.factors.backward)


def bellman_residual(old: Vectors, new: Vectors) -> Metered[float]:
    """An upper bound on max_b (max_new b · α − max_old b · α), and at least 0."""
    # The LP's tolerances are absolute, so its vectors are shifted and scaled to about 1.
    shift = old.max(axis=0)
    scale = max(np.abs(new - shift).max(), np.abs(old - shift).max(), 1e-300)
    lp = WitnessLP(old.shape[1])
    for vector in old:
        lp.add((vector - shift) / scale)
    residual = 0.0
    for vector in new:
        yield lp.cost
        over_mixture = scale * lp.excess((vector - shift) / scale)
        over_single_vector = (vector - old).max(axis=1).min()
        residual = max(residual, min(over_mixture, over_single_vector))
    return residual


class ExactSolver:
    """Exact solving that can be paused. The model must have all its states in one block."""

    best: ValuedController
    upper: float
    """Like `best`, it is valid at every pause."""
    steps: Metered[None]
    """Iterating it does the work. It ends when the policy is within `gap` at every belief."""

    def __init__(
        self, model: BlockModel, bounds: InitialBounds, start: Controller, gap: float
    ) -> None:
        self.model, self.bounds, self._gap = model, bounds, gap
        self._tolerance = model.error_per_step(gap) / 4
        self.best = self._valued(start)
        self.upper = float(model.root_probabilities @ bounds.upper(model.roots))
        if model.horizon is None:
            self.steps = self._policy_iteration(start)
        else:
            self.steps = self._backward_induction(model.horizon)

    @property
    def lower(self) -> float:
        """The lower bound at the start."""
        return self.best.value

    def _valued(self, controller: Controller) -> ValuedController:
        return ValuedController(value=start_value(self.model, controller), controller=controller)

    def _backward_induction(self, horizon: int) -> Metered[None]:
        vectors, nodes = np.zeros((0, self.model.width)), np.zeros(0, int)
        layers, node_count = [], 0
        for step in reversed(range(horizon)):
            layer = yield from exact_backup(self.model, step, vectors, nodes, self._tolerance)
            layers.append(layer)
            vectors, nodes = layer.values, node_count + np.arange(layer.size)
            node_count += layer.size
        self.best = self._valued(layers[0].extended(*layers[1:]))
        self.upper = min(self.upper, self.best.value + self._gap / 4)

    def _policy_iteration(self, controller: Controller) -> Metered[None]:
        model, discount = self.model, self.model.discount
        # Early backups need not be exact, and exact ones would be far larger.
        tolerance = 1e-3 * (1 - discount) * np.ptp(model.reward)
        while True:
            tolerance = max(tolerance, self._tolerance)

            # Keep the nodes that are the best somewhere, and those that they lead to.
            useful = yield from lp_prune_rows(controller.values, self._tolerance)
            reachable = controller.reachable(useful)
            controller, useful = (
                controller.restricted(reachable),
                (np.cumsum(reachable) - 1)[useful],
            )
            if (valued := self._valued(controller)).value > self.best.value:
                self.best = valued

            # Policy improvement. The backup is within `error` of V* at every belief.
            vectors = controller.values[useful]
            new = yield from exact_backup(model, 0, vectors, useful, tolerance)
            residual = yield from bellman_residual(vectors, new.values)
            error = (discount * residual + tolerance) / (1 - discount)
            self.upper = min(self.upper, start_value(model, new) + error)
            tolerance = min(tolerance, 0.02 * residual)

            # Policy evaluation, of the new nodes with their edges led back among themselves.
            yield 1000 * HOST_CALL
            replacement = np.array(
                [(vector - new.values).max(axis=1).argmin() for vector in controller.values]
            )
            looped = new.redirected(replacement)
            looped = evaluate_controller(model, self.bounds, looped, self._tolerance)

            both = controller.extended(new)
            if error <= self._gap:
                looping_loss = (new.values - looped.values).max()
                if error + looping_loss <= self._gap:
                    self.best = self._valued(looped)
                else:
                    new_nodes = controller.size + np.arange(new.size)
                    self.best = self._valued(both.reachable_part(new_nodes))
                return
            controller = both.union(looped)
