"""Plots of what the solver found."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np
from matplotlib.patches import FancyArrowPatch

from beliefjax.errors import InputError
from beliefjax.formats.policies.graphs import START, walk
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP
from beliefjax.reports.plots.canvas import BLUE, COLOURS, GREY, RED, Plot, canvas, label, legend
from beliefjax.reports.text import span
from beliefjax.solving.solution import Solution

_MOST_ENTRIES, _CANDIDATES, _MOST_NODES, _MOST_WALKED = 2**22, 8, 12, 2000
_ASSUMED = "Assumed: the model is right."


def bounds(found: Solution, model: POMDP | None) -> Plot:
    """Both bounds, and their gap, against the time spent."""
    seconds, lower, upper = found.trace.T
    ends = span((found.lower, found.upper))
    notes = [f"The optimal value at the start is from {ends}; the policy earns the lower bound."]
    figure, ((both, gap),) = canvas("Bounds over time", [*notes, _ASSUMED], 1, 2)
    both.step(seconds, upper, where="post", color=RED, marker=".", label="upper")
    both.step(seconds, lower, where="post", color=BLUE, marker=".", label="lower")
    # The first bounds are often a hundred times as wide as all the others.
    first = int(len(seconds) > 2)
    if (width := upper[first] - lower[first]) > 1e-9 * abs(upper[first]):
        both.set_ylim(lower[first] - 0.1 * width, upper[first] + 0.1 * width)
    both.set(xlabel="seconds", ylabel="value at the start")
    both.legend(frameon=False, fontsize=9)
    gap.step(seconds, (upper - lower).clip(1e-12), where="post", color=GREY, marker=".")
    gap.set(xlabel="seconds", ylabel="gap", yscale="log")
    return figure


def _certain(model: POMDP, states: Sequence[int]) -> np.ndarray:
    return (np.arange(len(model.start)) == np.array(states)[:, None]).astype(model.dtype)


def _ends(found: Solution, model: POMDP, between: Any, step: int) -> Sequence[int]:
    """By default, likely first states that call for different actions."""
    if between is not None:
        places = {key: i for i, name in enumerate(model.states) for key in (i, name)}
        if len(between) != 2 or any(state not in places for state in between):
            raise InputError(f"between must be two of the states: {listing(model.states)}")
        if len(ends := [*dict.fromkeys(places[state] for state in between)]) == 1:
            raise InputError("between names one state twice")
        return ends
    likely = np.argsort(-np.asarray(model.start), kind="stable")[:_CANDIDATES].tolist()
    likely = likely[: max(np.count_nonzero(model.start), 2)]
    best = np.asarray(found.policy.act(_certain(model, likely), step))
    pairs = list(combinations(range(len(likely)), 2)) or [(0, 0)]
    return [likely[i] for i in next(((i, j) for i, j in pairs if best[i] != best[j]), pairs[0])]


def values(found: Solution, model: POMDP, between: Any = None, step: int = 0) -> Plot:
    """The value function along the line between two states, coloured by its action."""
    found.policy.check(model, 0)
    first, second = ends = _ends(found, model, between, step)
    shares = np.linspace(0, 1, np.clip(_MOST_ENTRIES // len(model.start), 11, 401))
    beliefs = (np.stack([1 - shares, shares], 1) @ _certain(model, ends)).astype(model.dtype)
    value, action = (np.asarray(f(beliefs, step)) for f in (found.policy.value, found.policy.act))
    notes = ["It is a lower bound everywhere, and good only near beliefs that the policy reaches."]
    if found.everywhere:
        notes = ["It is within the gap of optimal at every belief."]
    notes += ["All other states have probability 0."] * (len(model.start) > 2)
    title = "The value function" + f" at step {step}" * (found.policy.horizon is not None)
    figure, ((axes,),) = canvas(title, [" ".join([*notes, _ASSUMED])])
    taken, lines = np.unique(action), []
    for i, one in enumerate(taken):
        own = (action == one) | (np.append(-1, action[:-1]) == one)
        lines += axes.plot(
            shares, np.where(own, value, np.nan), lw=2.5, c=COLOURS[i % len(COLOURS)]
        )
    legend(axes, lines, [model.actions[one] for one in taken])
    one, other = (label(model.states[state], 36) for state in (second, first))
    axes.set(xlabel=f"probability of {one}, against {other}", ylabel="value", xlim=(0, 1))
    return figure


def _arrow(axes: Any, source: Any, target: Any, text: str, boxes: Sequence[Any]) -> None:
    style = {"size": 7, "ha": "center", "va": "center", "color": "#444444", "zorder": 2}
    if (source == target).all():
        axes.annotate(f"↻ {text}", source, (0, 16), textcoords="offset points", **style)
        return
    bend, (across, up) = 0.18, target - source
    arc = {"connectionstyle": f"arc3,rad={bend}", "patchA": boxes[0], "patchB": boxes[1]}
    axes.add_patch(
        FancyArrowPatch(source, target, arrowstyle="-|>", mutation_scale=10, color=GREY, **arc)
    )
    # Edges cross most often halfway, so a long one's label is nearer its source.
    share = min(0.5, 0.9 / np.hypot(across, up))
    place = (
        source
        + share * (target - source)
        + 2 * share * (1 - share) * bend * np.array([up, -across])
    )
    axes.text(*place, text, bbox={"fc": "white", "ec": "none", "pad": 0.5}, **style)


def graph(found: Solution, model: POMDP) -> Plot:
    """The nodes nearest the start, in columns by their distance from it."""
    found.policy.check(model, 0)
    depth, names, edges, open_ended = {START: 0}, {START: "start"}, [], set()
    for source, target, action, seen in islice(walk(found.graph, model), _MOST_WALKED):
        if source not in depth:
            continue
        crowded = [*depth.values()].count(depth[source] + 1) >= 4 or depth[source] >= 5
        if target not in depth and len(depth) <= _MOST_NODES and not crowded:
            depth[target], names[target] = depth[source] + 1, action
        if target in depth:
            edges.append((source, target, seen))
        else:
            open_ended.add(source)
    notes = ["A node takes its action, and follows the edge of what it then sees."]
    notes += ["A dashed node has more edges; a .dot file holds them all."] * bool(open_ended)
    sizes, placed, places = Counter(depth.values()), Counter[int](), {}
    height = 1.2 + 1.1 * max(sizes.values())
    for node, column in depth.items():
        placed[column] += 1
        share = (placed[column] - 0.5) / sizes[column]
        places[node] = np.array([8 * (column + 0.4) / (len(sizes) - 0.2), height * (1 - share)])
    figure, ((axes,),) = canvas("The policy graph", [" ".join([*notes, _ASSUMED])], height=height)
    axes.set(xlim=(0, 8), ylim=(0, height), aspect="equal")
    axes.axis("off")
    boxes = {}
    for node, place in places.items():
        box = {"boxstyle": "round,pad=0.4", "fc": "white" if node == START else "#e3f0f8"}
        box |= {"ec": BLUE, "ls": "--" if node in open_ended else "-"}
        text = axes.text(*place, label(names[node], 16), ha="center", va="center", size=9, bbox=box)
        boxes[node] = text.get_bbox_patch()
    figure.draw_without_rendering()
    for source, target, seen in edges:
        text = "anything" if len(seen) == model.kernel.outcomes > 1 else label(listing(seen), 18)
        _arrow(axes, places[source], places[target], text, (boxes[source], boxes[target]))
    return figure
