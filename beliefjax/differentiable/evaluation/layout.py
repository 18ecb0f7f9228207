"""A policy graph's arrays, arranged on the host so that evaluating them is cheap.

Only the nodes that the start leads to are kept. With a horizon, each step gets a layer of its own
nodes where that saves work, as it does for a solved graph, whose steps share none. A graph that is
being traced cannot be read, and stays as it is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from beliefjax.compute.arrays import NDArray, is_concrete
from beliefjax.compute.chunks import bucket
from beliefjax.differentiable.evaluation.controllers import Graph
from beliefjax.policies.controllers import NO_NODE, GraphPolicy

Nodes = Int[np.ndarray, " node"]

_MOST_PADDING = 32
"""Layers may hold this many times the nodes that the graph has."""
_RAGGED = 4
"""With this many slots for each edge, it pays to regroup the edges without their padding."""


class Layout(NamedTuple):
    """Every array of `graph` has a first axis of layers. The last layer serves all later steps."""

    graph: Graph
    starts: Int[NDArray, " observation+1"]
    """Places in the first layer."""
    numbers: Int[NDArray, "layer node"]
    """Each node's number in the policy."""


def laid_out(policy: GraphPolicy, horizon: int | None) -> Layout:
    """For this many steps, or without end."""
    outcomes = (len(policy.start_nodes) - 1) * policy.reward_count
    given = (policy.node_actions, policy.edge_outcomes, policy.successors, policy.start_nodes)
    if not is_concrete(given):
        return _as_it_is(policy, outcomes)
    action, outcome, successor, starts = (np.asarray(table, np.int32) for table in given)
    successor = np.where(outcome < 0, NO_NODE, successor)
    reachable = _reachable(successor, starts)
    layers = (horizon and _layers(successor, starts, horizon, len(reachable))) or [reachable]
    # Repeating nodes pads the layers to a size that similar graphs share, with its compiled code.
    width = bucket(max(map(len, layers)))
    numbers = np.stack([np.resize(layer, width) for layer in layers])
    following = [*layers[1:], layers[-1]]
    places = np.stack([_places(successor[n], f) for n, f in zip(numbers, following, strict=True)])
    edges, slots = (places != NO_NODE).sum(axis=(1, 2)).max(), places[0].size
    bound = bucket(max(int(edges), 1)) if edges * _RAGGED <= slots else None
    tables = jax.device_put((action[numbers], outcome[numbers], places))
    graph = Graph(tables[0], tables[1], tables[2], outcomes=outcomes, edges=bound)
    return Layout(graph, _places(starts, layers[0]), numbers)


def _as_it_is(policy: GraphPolicy, outcomes: int) -> Layout:
    action, outcome = jnp.asarray(policy.node_actions), jnp.asarray(policy.edge_outcomes)
    successor = jnp.where(outcome < 0, NO_NODE, policy.successors)
    graph = Graph(action[None], outcome[None], successor[None], outcomes)
    return Layout(graph, policy.start_nodes, np.arange(len(policy))[None])


def _distinct(nodes: np.ndarray) -> Nodes:
    return np.unique(nodes[nodes != NO_NODE])


def _reachable(successor: Int[np.ndarray, "node edge"], starts: Nodes) -> Nodes:
    """In order. Node 0 stands in if there is none."""
    is_reached, frontier = np.zeros(len(successor), bool), _distinct(starts)
    while len(frontier):
        is_reached[frontier] = True
        frontier = _distinct(successor[frontier])
        frontier = frontier[~is_reached[frontier]]
    return np.flatnonzero(is_reached) if is_reached.any() else np.zeros(1, int)


def _layers(
    successor: Int[np.ndarray, "node edge"], starts: Nodes, horizon: int, nodes: int
) -> list[Nodes] | None:
    """The nodes that each step may be at; or None if one layer of all the `nodes` is better."""
    layers = [_distinct(starts)]
    widest = min(nodes // 2, _MOST_PADDING * nodes // horizon)
    while 0 < len(layers[-1]) <= widest:
        if len(layers) == horizon:
            return layers
        layers.append(_distinct(successor[layers[-1]]))
    return None


def _places(nodes: np.ndarray, layer: Nodes) -> np.ndarray:
    """Each node's place in a layer, or `NO_NODE` if it has none."""
    place = np.searchsorted(layer, nodes).clip(max=len(layer) - 1)
    return np.where(layer[place] == nodes, place, NO_NODE).astype(np.int32)
