"""`backup.point_based_backup` for a batch of points, in block coordinates.

    Q(b, a) = b · r_a + γ Σ_z c(b, a, z) max_n B(b, a, z) · α_n

It departs from the plain form in three ways. It skips the actions whose upper bound cannot beat the
present value. It finds only each new node's action and edges, and leaves the vector to be computed
for the nodes that are kept. And where one point of the batch leads to another, it can link the two
new nodes, so that a gain travels several steps in one call.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.budget import charged, work
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.lower.fast.successors import SuccessorValues
from beliefjax.solving.lower.store import Store, Vectors
from beliefjax.solving.momdp.block_model import Edges
from beliefjax.solving.momdp.layout import BeliefPoints

_MAX_PROPAGATION_STEPS = 60


class Backups(NamedTuple):
    """The result of a backup at each point."""

    nodes: Controller
    """A new node for each point, which still has the vector of `previous_node`.

    An edge numbered past the old nodes leads to one of these. An outcome that is impossible from
    the point has `NO_NODE`.
    """
    previous_node: Int[np.ndarray, " point"]
    value: Float[np.ndarray, " point"]
    gain: Float[np.ndarray, " point"]


def batched_backup(
    store: Store[Vectors],
    vectors: Vectors,
    points: BeliefPoints,
    least_gain: float,
    keys: UInt64[np.ndarray, " point"] | None = None,
) -> Backups:
    """Back up every point. A gain of at most `least_gain` counts as none.

    Given the points' `Store.keys`, gains also propagate between the points.
    """
    model = store.model
    previous_node, previous_value = store.best(vectors, points)
    rewards, q_upper = store.action_values(points)
    promising = q_upper > previous_value[:, None] + least_gain
    edges = model.edges_of_actions(points.visible, promising)
    successors = store.successor_values(vectors, points, edges, with_keys=keys is not None)

    shape = (model.actions, points.size)
    edge_action = model.branches.action[edges.branch]
    pair = edge_action * points.size + edges.parent
    weight = model.discount * successors.probability
    rewards = np.where(promising, rewards, -np.inf).T
    one_step_q = rewards + _sum_over_outcomes(pair, weight * successors.value, shape)

    # Value iteration on the gains, over the edges that end at another point of the batch.
    inner, child = _edges_within_batch(successors, keys)
    gain = np.zeros(points.size)
    for _ in range(_MAX_PROPAGATION_STEPS):
        used_gain = gain
        q_values = one_step_q + _sum_over_outcomes(pair[inner], weight[inner] * gain[child], shape)
        gain = q_values.max(axis=0) - previous_value
        gain[gain <= least_gain] = 0
        if not len(inner) or (gain - used_gain).max() <= least_gain:
            break
    edge_node, improved = successors.node, used_gain[child] > 0
    edge_node[inner[improved]] = len(vectors) + child[improved]

    action = q_values.argmax(axis=0)
    taken = edge_action == action[edges.parent]
    slot = edges.branch - model.first_branch(points.visible, action)[edges.parent]
    next_node = np.full((points.size, model.most_branches), NO_NODE)
    next_node[edges.parent[taken], slot[taken]] = edge_node[taken]
    nodes = Controller(
        visible=points.visible,
        action=action,
        next_node=next_node,
        values=vectors.values[previous_node],
        witness=points.belief,
    )
    return Backups(nodes=nodes, previous_node=previous_node, value=previous_value + gain, gain=gain)


@charged(lambda sums, _, terms, __: work(calls=5, entries=5 * len(terms) + 3 * sums.size))
def _sum_over_outcomes(
    pair: np.ndarray, terms: np.ndarray, shape: tuple[int, int]
) -> Float[np.ndarray, "action point"]:
    return np.bincount(pair, terms, shape[0] * shape[1]).reshape(shape)


def _edges_within_batch(
    successors: SuccessorValues, keys: np.ndarray | None
) -> tuple[Int[np.ndarray, " inner"], Int[np.ndarray, " inner"]]:
    """The edges that end at a point of the batch, and that point for each."""
    if keys is None:
        return np.zeros(0, int), np.zeros(0, int)
    possible, order = np.flatnonzero(successors.probability), np.argsort(keys)
    end_keys = successors.key[possible]
    nearest = order[np.searchsorted(keys, end_keys, sorter=order).clip(max=len(keys) - 1)]
    matches = keys[nearest] == end_keys
    return possible[matches], nearest[matches]


def with_best_edges(
    store: Store[Vectors],
    vectors: Vectors,
    nodes: Controller,
    marked: Bool[np.ndarray, "node slot"],
) -> Controller:
    """With each marked edge leading to the best node for the belief that follows the witness.

    The witness is mixed with a trace of the uniform belief, so that every outcome is possible.
    """
    model = store.model
    exists = (
        np.arange(model.most_branches) < model.branch_count(nodes.visible, nodes.action)[:, None]
    )
    node, slot = np.nonzero(marked & exists)
    if not len(node):
        return nodes
    affected, parent = np.unique(node, return_inverse=True)
    witnesses = nodes.witness_points.take(affected)
    edges = Edges(
        parent=parent, branch=model.first_branch(nodes.visible, nodes.action)[node] + slot
    )
    next_node = nodes.next_node.copy()
    next_node[node, slot] = store.smoothed_successor_nodes(vectors, witnesses, edges)
    return nodes._replace(next_node=next_node)
