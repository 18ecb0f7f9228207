"""The first policy: a choice among those that ignore the belief."""

from typing import Any

import numpy as np

from beliefjax.solving.controller import Controller
from beliefjax.solving.fixed_points import from_below
from beliefjax.solving.informed import FirstBounds
from beliefjax.solving.pull import NONE
from beliefjax.solving.space import Space


def _values(space: Space, bounds: FirstBounds, action: np.ndarray, error: float) -> np.ndarray:
    """[place, width], for the policy that takes action[place]. It is worked out by state."""
    flat, states = space.flat, np.arange(len(space.block))
    by_step, later = [], np.zeros(len(states))
    for actions in action.reshape(-1, space.blocks)[::-1]:
        rows = actions[space.block] * len(states) + states
        moves, reward = bounds.moves[rows], flat.reward[states, actions[space.block]]
        space.meter.spend(40, 10 * moves.nnz + 20 * len(states))

        def step(values: np.ndarray, moves: Any = moves) -> np.ndarray:
            space.meter.spend(5, 1.5 * moves.nnz + 6 * len(values))
            return moves @ values

        if space.horizon is None:
            later = from_below(step, reward, later, space.discount, error)
        else:
            later = reward + step(later)
        by_step.append(space.by_block(later))
    return np.maximum(np.concatenate(by_step[::-1]), bounds.worst)


def blind(space: Space, bounds: FirstBounds, error: float) -> Controller:
    """A policy for each action, and one that goes by the place as the upper bound advises."""
    even, kinds = space.uniform(np.arange(space.places)), space.actions + 1
    space.meter.reserve(32 * kinds * space.places * (space.width + space.most_branches))
    actions = [np.full(space.places, action) for action in range(space.actions)]
    actions.append(bounds.q_values(even).argmax(axis=1))
    values = np.concatenate([_values(space, bounds, action, error) for action in actions])
    place, action = np.tile(even.place, kinds), np.concatenate(actions)
    node, branch = space.branches(place, action)
    links = np.full((len(place), space.most_branches), NONE)
    slot = branch - space.span(place, action)[0][node]
    links[node, slot] = node - place[node] + space.after(place[node], branch)
    return Controller(place, action, links, values, even.belief[place])
