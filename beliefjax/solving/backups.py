"""The Bellman backup of a batch of points against a controller."""

from typing import NamedTuple

import numpy as np

from beliefjax.solving.controller import Controller, Envelope
from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.pull import NONE
from beliefjax.solving.space import Points, Space
from beliefjax.solving.successors import matched_successors

_MOST_RELAYS = 60
_SMOOTHING = 1e-9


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
    chance, link, later, reached = matched_successors(
        space, envelope, points, owner, branch, keyed=keys is not None
    )
    child = np.full(len(owner), NONE)
    if keys is not None:
        possible, order = np.flatnonzero(chance), np.argsort(keys)
        found = order[np.searchsorted(keys, reached[possible], sorter=order).clip(max=count - 1)]
        child[possible] = np.where(keys[found] == reached[possible], found, NONE)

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
