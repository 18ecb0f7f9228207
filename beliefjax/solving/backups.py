"""The Bellman backup of a batch of points against a controller."""

from itertools import chain, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from beliefjax.solving.controller import Controller, Envelope
from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.pull import NONE
from beliefjax.solving.space import Points, Space

_MOST_RELAYS = 60
_SMOOTHING = 1e-9
_WIDE = 128


class Backed(NamedTuple):
    """The best that each point can do."""

    nodes: Controller
    """A node for each point, still with the values of `current`. A link past the controller's
    nodes is to one of these; `NONE` stands for a branch that is impossible from the point."""
    current: np.ndarray
    """The node that was best."""
    value: np.ndarray
    gain: np.ndarray


def back_up(
    space: Space,
    bounds: FirstBounds,
    envelope: Envelope,
    points: Points,
    least: float,
    keys: np.ndarray | None = None,
) -> Backed:
    """Gains under `least` count as none.

    Given the points' keys, a gain also travels back wherever one point leads to another.
    """
    count, size = len(points.place), len(points.place) * space.actions
    current, before = envelope(points)
    hopeful = bounds.q_values(points) > before[:, None] + least
    owner, branch = space.branches(points.place, among=hopeful)
    if space.places == 1 and space.width >= _WIDE:
        # Each piece then reads one matrix, and not all of them for a few points each.
        by_matrix = np.argsort(space.matrix[branch], kind="stable")
        owner, branch = owner[by_matrix], branch[by_matrix]
    link, child = np.full((2, len(owner)), NONE)
    chance, later = np.zeros((2, len(owner)))
    order = None if keys is None else np.argsort(keys)

    def begin(at: np.ndarray, after: Points, chances: np.ndarray) -> tuple[np.ndarray, Any]:
        chance[at], matched = chances, envelope.begin(after)
        if keys is not None and order is not None:
            wanted = space.keys(after)
            found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=count - 1)]
            child[at] = np.where(keys[found] == wanted, found, NONE)
        return at, matched

    # The next piece is made ready while the device matches this one.
    pieces = starmap(begin, space.successors(points, owner, branch))
    for (at, matched), _ in pairwise(chain(pieces, [(owner[:0], tuple)])):
        link[at], later[at] = matched()

    def by_action(edges: np.ndarray | slice, values: np.ndarray) -> np.ndarray:
        space.meter.spend(5, 5 * len(values) + 3 * size)
        return np.bincount(row[edges], weight[edges] * values, size).reshape(-1, count)

    row, weight = space.action[branch] * count + owner, space.discount * chance
    plain = np.where(hopeful, space.rewards(points), -np.inf).T + by_action(slice(None), later)
    inner, gain = np.flatnonzero(child != NONE), np.zeros(count)
    for _ in range(_MOST_RELAYS):
        q_values = plain + by_action(inner, gain[child[inner]])
        relayed, gain = gain, q_values.max(axis=0) - before
        gain[gain <= least] = 0
        if not len(inner) or (gain - relayed).max() <= least:
            break
    inner = inner[relayed[child[inner]] > 0]
    link[inner] = len(envelope.values) + child[inner]
    action = q_values.argmax(axis=0)
    taken, slot = (
        space.action[branch] == action[owner],
        branch - space.span(points.place, action)[0][owner],
    )
    links = np.full((count, space.most_branches), NONE)
    links[owner[taken], slot[taken]] = link[taken]
    nodes = Controller(points.place, action, links, envelope.values[current], points.belief)
    return Backed(nodes, current, before + gain, gain)


def relinked(space: Space, nodes: Controller, which: np.ndarray, envelope: Envelope) -> Controller:
    """With these links [n, most branches] led to the best node for the belief that follows.

    A branch that is impossible from the witness is linked as for an even belief.
    """
    first, counts = space.span(nodes.place, nodes.action)
    node, slot = np.nonzero(which & (np.arange(space.most_branches) < counts[:, None]))
    if not len(node):
        return nodes
    used, owner = np.unique(node, return_inverse=True)
    points, links = space.uniform(nodes.place[used]), nodes.links.copy()
    points = Points(points.place, nodes.witness[used] + _SMOOTHING * points.belief)
    for at, after, _ in space.successors(points, owner, first[node] + slot, possible_only=False):
        links[node[at], slot[at]] = envelope(after)[0]
    return nodes._replace(links=links)
