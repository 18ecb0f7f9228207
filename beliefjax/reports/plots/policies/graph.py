"""A drawing of a finite-state controller (its policy graph), near its start node."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text

from beliefjax.formats.policies.graphviz import LEAST_SHOWN, START, Controller, walk
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP
from beliefjax.policies.stochastic_controller import StochasticController
from beliefjax.reports.plots.canvas import BLUE, DARK_GREY, GREY, Plot, label, new_plot
from beliefjax.reports.plots.policies.probabilities import plot_probabilities
from beliefjax.reports.plots.policies.switches import plot_responses, plot_switches, sole_channel
from beliefjax.reports.plots.policies.values import ASSUMPTION
from beliefjax.reports.text import ranges_text
from beliefjax.solving.solution import Solution

_READING = "The controller takes its node's action, and follows the edge of the next observation."
_MAX_NODES = 12
_MAX_NODES_PER_COLUMN = 4
_MAX_DEPTH = 5
_MAX_EDGES = 20
_MAX_DEGREE = 4
_MAX_EDGES_VISITED = 2000
_WIDTH = 8
_ARROW_BEND = 0.18
_LABEL_SIZE = (0.6, 0.16)
_EDGE_LABEL_STYLE: dict[str, Any] = {
    "size": 7,
    "ha": "center",
    "va": "center",
    "color": DARK_GREY,
    "zorder": 2,
}

Point = Float[np.ndarray, "2"]


class _Edge(NamedTuple):
    source: int
    target: int
    observations: Sequence[str]


class _Subgraph(NamedTuple):
    """The part of a controller that fits in the picture."""

    depths: dict[int, int]
    """Each node's distance from the start, which is its column."""
    actions: dict[int, list[str]]
    edges: list[_Edge]
    truncated: set[int]
    """The nodes that have further edges, to nodes that are not drawn."""
    degrees: Counter[int]
    """How many edges leave each node, drawn or not."""


def plot_graph(solution: Solution, model: POMDP) -> Plot:
    """The nodes nearest the start, in columns by their distance from it.

    Where those have too many edges to follow, it shows the action after each observation instead;
    or for several channels, where the policy switches.
    """
    solution.policy.check(model, 0)
    subgraph = _nearest_nodes(solution.graph, model)
    if not _is_legible(subgraph):
        has_one_axis = not model.channels or sole_channel(model) is not None
        return (plot_responses if has_one_axis else plot_switches)(solution, model)
    outcomes = 0 if isinstance(model.kernel, MeasuredKernel) else model.kernel.outcomes

    def text(edge: _Edge) -> str:
        is_unconditional = len(edge.observations) == outcomes > 1
        return "anything" if is_unconditional else label(_outcomes_text(edge, model), 22)

    return _draw(subgraph, text, [_READING])


def plot_stochastic_graph(controller: StochasticController, model: POMDP) -> Plot:
    """As `plot_graph`. Where the edges are too many to follow, it shows the tables instead."""
    controller.check(model, 0)
    subgraph = _nearest_nodes(controller, model)
    if not _is_legible(subgraph):
        return plot_probabilities(controller, model)

    def text(edge: _Edge) -> str:
        return label(_outcomes_text(edge, model), 36).replace(": ", ":\n", 1)

    chances = f"Percentages are its own random choices; those under {LEAST_SHOWN:.1%} are left out."
    return _draw(subgraph, text, [_READING, chances])


def _draw(subgraph: _Subgraph, text: Callable[[_Edge], str], notes: list[str]) -> Plot:
    if subgraph.truncated:
        notes.append("A dashed node has more edges; a .dot file holds them all.")
    column_sizes = Counter(subgraph.depths.values())
    height = 1.2 + 1.1 * max(column_sizes.values())
    figure, axes = new_plot("The policy graph", [" ".join([*notes, ASSUMPTION])], height=height)
    axes.set(xlim=(0, _WIDTH), ylim=(0, height), aspect="equal")
    axes.axis("off")

    boxes = {
        node: _draw_node(axes, subgraph, node, position)
        for node, position in _layout(subgraph, height).items()
    }
    # Arrows end at the edges of the boxes, whose sizes are known only after a layout pass.
    figure.draw_without_rendering()
    occupied = [np.array(box.get_position()) for box in boxes.values()]
    for edge in subgraph.edges:
        _draw_edge(axes, boxes[edge.source], boxes[edge.target], text(edge), occupied)
    return figure


def _is_legible(subgraph: _Subgraph) -> bool:
    """Whether few edges would cross, and no node near the start would lose most of its own."""
    return len(subgraph.edges) <= _MAX_EDGES and max(subgraph.degrees.values()) <= _MAX_DEGREE


def _outcomes_text(edge: _Edge, model: POMDP) -> str:
    """Neighbouring observations become a range. Outcomes that include a reward are listed."""
    position = {name: index for index, name in enumerate(model.observations)}
    if model.channels or not all(name in position for name in edge.observations):
        return listing(edge.observations)
    return ranges_text((position[name] for name in edge.observations), model.observations)


def _nearest_nodes(graph: Controller, model: POMDP) -> _Subgraph:
    """Take nodes in breadth-first order, while there is room for them."""
    subgraph = _Subgraph(
        depths={START: 0}, actions={START: ["start"]}, edges=[], truncated=set(), degrees=Counter()
    )
    depths = subgraph.depths
    visited_edges = islice(walk(graph, model), _MAX_EDGES_VISITED)
    for source, target, target_actions, observations in visited_edges:
        if source not in depths:
            continue
        subgraph.degrees[source] += 1
        depth = depths[source] + 1
        has_room = (
            len(depths) <= _MAX_NODES
            and depth <= _MAX_DEPTH
            and list(depths.values()).count(depth) < _MAX_NODES_PER_COLUMN
        )
        if target not in depths and has_room:
            depths[target], subgraph.actions[target] = depth, target_actions
        if target in depths:
            subgraph.edges.append(_Edge(source=source, target=target, observations=observations))
        else:
            subgraph.truncated.add(source)
    return subgraph


def _layout(subgraph: _Subgraph, height: float) -> dict[int, tuple[float, float]]:
    """Spread the columns over the width, and each column's nodes over the height."""
    column_sizes, filled = Counter(subgraph.depths.values()), Counter[int]()
    positions = {}
    for node, column in subgraph.depths.items():
        x = _WIDTH * (column + 0.4) / (len(column_sizes) - 0.2)
        y = height * (1 - (filled[column] + 0.5) / column_sizes[column])
        positions[node] = x, y
        filled[column] += 1
    return positions


def _draw_node(axes: Axes, subgraph: _Subgraph, node: int, position: tuple[float, float]) -> Text:
    box = {
        "boxstyle": "round,pad=0.4",
        "facecolor": "white" if node == START else "#e3f0f8",
        "edgecolor": BLUE,
        "linestyle": "--" if node in subgraph.truncated else "-",
    }
    actions = subgraph.actions[node]
    text = "\n".join(label(action, 16 if len(actions) == 1 else 22) for action in actions)
    return axes.text(*position, text, ha="center", va="center", size=9, bbox=box)


def _draw_edge(axes: Axes, source: Text, target: Text, text: str, occupied: list[Point]) -> None:
    """`occupied` holds the places of the nodes and labels so far, and gains this label's."""
    start, end = source.get_position(), target.get_position()
    if source is target:
        above = 16 + 5 * (source.get_text() + text).count("\n")
        axes.annotate(
            f"↻ {text}", start, (0, above), textcoords="offset points", **_EDGE_LABEL_STYLE
        )
        return
    arrow = FancyArrowPatch(
        start,
        end,
        arrowstyle="-|>",
        mutation_scale=10,
        color=GREY,
        connectionstyle=f"arc3,rad={_ARROW_BEND}",
        patchA=source.get_bbox_patch(),
        patchB=target.get_bbox_patch(),
    )
    axes.add_patch(arrow)
    occupied.append(_label_position(np.array(start), np.array(end), occupied))
    x, y = occupied[-1]
    axes.text(x, y, text, bbox={"fc": "white", "ec": "none", "pad": 0.5}, **_EDGE_LABEL_STYLE)


def _label_position(start: Point, end: Point, occupied: list[Point]) -> Point:
    """The point on the arrow, a quadratic Bézier curve, that is clearest of the other labels."""
    chord = end - start
    normal = np.array([chord[1], -chord[0]])
    # Edges cross most often halfway along, so a long edge has its label nearer its source.
    t = min(0.5, 0.9 / np.hypot(*chord)) + np.array([0, -0.1, 0.1, -0.2, 0.2])[:, None]
    candidates = start + t * chord + 2 * t * (1 - t) * _ARROW_BEND * normal
    distances = (np.abs(candidates[:, None] - np.array(occupied)) / _LABEL_SIZE).max(axis=2)
    return candidates[distances.min(axis=1).clip(max=1).argmax()]
