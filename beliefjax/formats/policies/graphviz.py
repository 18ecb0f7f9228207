"""A controller as a drawing: the edges that can be reached from its start, and Graphviz's DOT."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from beliefjax.model.kernels import JointKernel
from beliefjax.model.measurements.distribution import Channel
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP
from beliefjax.policies.controllers import NO_NODE, GraphPolicy
from beliefjax.policies.partition import INITIAL, Partition
from beliefjax.policies.stochastic_controller import StochasticController

Controller = GraphPolicy | StochasticController

START = -2
"""The source of the edges that lead to the first nodes."""
LEAST_SHOWN = 1e-3
"""A stochastic controller's choices that are less likely than this are not drawn."""


class Edge(NamedTuple):
    """All the outcomes that lead from one node to another."""

    source: int
    target: int
    actions: list[str]
    """The name of the target's action; or of each that it may draw, with its probability."""
    outcomes: list[str]


def walk(graph: Controller, model: POMDP) -> Iterator[Edge]:
    """The edges that can be reached from `START`, in breadth-first order."""
    graph, names = jax.device_get(graph), model.actions
    symbols = outcome_names(graph, model) if graph.partition is None else []

    def successors(node: int) -> Iterable[tuple[str, int]]:
        if isinstance(graph, GraphPolicy):
            return _successors(graph, node, symbols, model)
        return _random_successors(graph, node, symbols, model)

    def actions(node: int) -> list[str]:
        if isinstance(graph, GraphPolicy):
            return [names[graph.node_actions[node]]]
        chances = np.asarray(graph.action_probabilities[node])
        return [_with_chance(names[a], chances[a]) for a in np.flatnonzero(chances >= LEAST_SHOWN)]

    queue, visited = [START], set()
    for source in queue:
        outcomes_by_target = defaultdict(list)
        for label, target in successors(source):
            if target != NO_NODE:
                outcomes_by_target[target].append(label)
        for target, outcomes in outcomes_by_target.items():
            if target not in visited:
                visited.add(target)
                queue.append(target)
            yield Edge(source=source, target=target, actions=actions(target), outcomes=outcomes)


def dot_lines(graph: Controller, model: POMDP) -> Iterator[str]:
    """The DOT file of the nodes that can be reached from the start."""
    names = {START: "start"}
    yield "digraph policy {\n  start [shape=point];\n"
    for edge in walk(graph, model):
        if edge.target not in names:
            names[edge.target] = f"n{len(names) - 1}"
            yield f"  {names[edge.target]} [label={_quoted(', '.join(edge.actions))}];\n"
        label = _quoted(listing(edge.outcomes))
        yield f"  {names[edge.source]} -> {names[edge.target]} [label={label}];\n"
    yield "}\n"


def outcome_names(graph: Controller, model: POMDP) -> list[str]:
    """For a model of symbols: each observation, with each reward if the controller sees those."""
    if graph.reward_count > 1 and isinstance(model.kernel, JointKernel):
        rewards = np.asarray(model.kernel.reward_values)
        return [f"{name} ({reward:g})" for name in model.observations for reward in rewards]
    return list(model.observations)


def _successors(
    graph: GraphPolicy, node: int, symbols: list[str], model: POMDP
) -> Iterable[tuple[str, int]]:
    if node == START and model.initial_emission is None:
        return [("", int(graph.start_nodes[-1]))]
    if node == START:
        action, targets = INITIAL, np.asarray(graph.start_nodes[:-1])
        outcomes: np.ndarray = np.arange(len(targets))
    else:
        action, targets = int(graph.node_actions[node]), np.asarray(graph.successors[node])
        outcomes = np.asarray(graph.edge_outcomes[node])
    if graph.partition is not None:
        return _regions(graph.partition, action, outcomes, targets, model)
    names = model.observations if node == START else symbols
    return zip([names[outcome] for outcome in outcomes], targets.tolist(), strict=True)


def _random_successors(
    graph: StochasticController, node: int, symbols: list[str], model: POMDP
) -> Iterator[tuple[str, int]]:
    """A label names the action if the node has several, and the probability if it is under 1."""
    if node == START:
        starts, names = np.asarray(graph.start_probabilities), list(model.observations)
        tables = {INITIAL: starts[-1:] if model.initial_emission is None else starts[:-1]}
    else:
        taken = np.flatnonzero(graph.action_probabilities[node] >= LEAST_SHOWN).tolist()
        tables, names = (
            {a: np.asarray(graph.successor_probabilities[node, a]) for a in taken},
            symbols,
        )
    for action, table in tables.items():
        prefix = f"{model.actions[action]}: " if len(tables) > 1 else ""
        # In units of the least that is shown, so that equal chances can share a label.
        for target, counts in enumerate((table.T / LEAST_SHOWN).round().astype(int)):
            counts = np.where(counts > 0, counts, NO_NODE)
            labelled: Iterable[tuple[str, int]]
            if (counts == counts[0]).all():
                labelled = [("anything" if len(counts) > 1 else "", counts[0])]
            elif graph.partition is None:
                labelled = zip(names, counts, strict=True)
            else:
                cells = np.flatnonzero(graph.partition.low[action, :, 0] < np.inf)
                labelled = _regions(graph.partition, action, cells, counts[cells], model)
            for label, count in labelled:
                if count != NO_NODE:
                    yield _with_chance(prefix + label, count * LEAST_SHOWN), target


def _with_chance(label: str, chance: float) -> str:
    return label if chance > 1 - LEAST_SHOWN / 2 else f"{label} {100 * chance:.3g}%".lstrip()


def _regions(
    partition: Partition, action: int, cells: np.ndarray, targets: np.ndarray, model: POMDP
) -> Iterator[tuple[str, int]]:
    """Each edge's condition. Neighbouring cells with one target are joined, where that is a box."""
    weights, used = np.asarray(partition.weights[action]), targets != NO_NODE
    origin = weights @ partition.centre[action]
    lows, highs = (ends[action, cells[used]] + origin for ends in (partition.low, partition.high))
    boxes: list[tuple[np.ndarray, np.ndarray, int]] = []
    for low, high, target in zip(lows, highs, targets[used].tolist(), strict=True):
        if boxes and boxes[-1][2] == target:
            differs = (boxes[-1][0] != low) | (boxes[-1][1] != high)
            if differs.sum() == 1 and (boxes[-1][1] == low)[differs].all():
                low = boxes.pop()[0]
        boxes.append((low, high, target))
    for low, high, target in boxes:
        cut = np.flatnonzero(np.isfinite(low) | np.isfinite(high)).tolist()
        conditions = [_condition(f, weights[f], low[f], high[f], model.channels) for f in cut]
        yield " and ".join(conditions) or "any", target


def _condition(
    statistic: int, weights: np.ndarray, low: float, high: float, channels: tuple[Channel, ...]
) -> str:
    """In a channel's own name and units, if the statistic is one channel."""
    name, (first, *others) = f"score {statistic + 1}", np.flatnonzero(weights)
    if not others:
        name, _, levels = channels[first]
        low, high = sorted([low / weights[first], high / weights[first]])
        if levels:
            return f"{name} = {'/'.join(v for k, v in enumerate(levels) if low < k <= high)}"
    if high == np.inf:
        return f"{name} > {low:.6g}"
    return f"{name} ≤ {high:.6g}" if low == -np.inf else f"{low:.6g} < {name} ≤ {high:.6g}"


def _quoted(label: str) -> str:
    """Graphviz gives backslashes and HTML entities a meaning, in quotes too."""
    label = re.sub(r'[\\"]', r"\\\g<0>", label.replace("&", "&amp;"))
    return '"' + re.sub(r"[\x00-\x1f\x7f]", " ", label) + '"'
