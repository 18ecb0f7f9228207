"""A finite-state controller in block coordinates, with an alpha vector for each node.

The solver maintains one invariant: every node's vector is at most its own backup,

    α_n <= r_a + γ Σ_z M_az α_next(n, z).

So an agent earns at least b · α_n by following the controller from node n. It earns at least as
much by tracking its belief and always taking the action of the best vector.

It is part of point-based policy iteration (Ji et al., 2007); see `lower.policy_iteration`.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from beliefjax.compute.ragged import hash_rows
from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.budget import uncharged
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.layout import BeliefPoints, Rows
from beliefjax.solving.numerics.best_alpha import BestAlphaIndex


class Controller(NamedTuple):
    """A row for each node. It may also be a batch of nodes whose edges lead into another."""

    visible: Int[np.ndarray, " node"]
    action: Int[np.ndarray, " node"]
    next_node: Int[np.ndarray, "node slot"]
    """The successor for each of the action's branches in order, padded with `NO_NODE`."""
    values: Float[np.ndarray, "node width"]
    witness: Float[np.ndarray, "node width"]
    """The belief that the node was made for."""

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.visible)

    @property
    def witness_points(self) -> BeliefPoints:
        """The witnesses, as points."""
        return BeliefPoints(visible=self.visible, belief=self.witness)

    def take(self, rows: Rows) -> "Controller":
        """Some of the nodes. Their edges are not renumbered."""
        return Controller(*(column[rows] for column in self))

    def extended(self, *others: "Controller") -> "Controller":
        """With more nodes at the end. Their edges are not renumbered."""
        return Controller(*map(np.concatenate, zip(self, *others, strict=True)))

    def union(self, other: "Controller") -> "Controller":
        """With another whole controller at the end, whose edges are renumbered to match."""
        return self.extended(other.redirected(self.size + np.arange(other.size)))

    def redirected(self, replacement: np.ndarray) -> "Controller":
        """With every edge to node i leading to node replacement[i] instead."""
        return self._replace(next_node=np.append(replacement, NO_NODE)[self.next_node])

    def reachable(self, starts: np.ndarray) -> Bool[np.ndarray, " node"]:
        """Which nodes can be reached from these, by breadth-first search."""
        # The extra last entry is that of `NO_NODE`, which counts as visited.
        visited = np.zeros(self.size + 1, bool)
        visited[NO_NODE] = True
        frontier = starts
        while len(frontier := np.unique(frontier[~visited[frontier]])):
            visited[frontier] = True
            frontier = self.next_node[frontier].ravel()
        return visited[:-1]

    def restricted(self, kept: Bool[np.ndarray, " node"]) -> "Controller":
        """The kept nodes, renumbered. No edge may lead from them to another node."""
        return self.take(kept).redirected(np.cumsum(kept) - 1)

    def reachable_part(self, starts: np.ndarray) -> "Controller":
        """The nodes that can be reached from these, renumbered."""
        return self.restricted(self.reachable(starts))

    def first_duplicate(self) -> Int[np.ndarray, " node"]:
        """For each node, the first with the same visible state, action and successors."""
        keys = hash_rows(self.visible, self.action, *self.next_node.T)
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return first[inverse]


class ValuedController(NamedTuple):
    """A controller, and the lower bound that it gives at the start."""

    value: float
    controller: Controller


def start_nodes(model: BlockModel, controller: Controller) -> Int[np.ndarray, " root"]:
    """The best node for each root."""
    candidates = np.flatnonzero(np.isin(controller.visible, model.roots.visible))
    # A limit must not strike here, between finding a controller and recording it as the best.
    with uncharged():
        index = BestAlphaIndex()
        index.add(controller.visible[candidates], controller.values[candidates])
        return candidates[index.search(model.roots.visible, model.roots.belief)[:, 0]]


def start_value(
    model: BlockModel, controller: Controller, nodes: np.ndarray | None = None
) -> float:
    """max_n b · α_n, averaged over the roots b. `nodes` may give the `start_nodes`."""
    vectors = controller.values[start_nodes(model, controller) if nodes is None else nodes]
    return float(model.root_probabilities @ (vectors * model.roots.belief).sum(axis=1))
