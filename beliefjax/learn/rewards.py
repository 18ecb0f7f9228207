"""A reward table, where rewards are not evidence.

E[reward | history, a] = belief . R[a], so R[a] is the regression of rewards on the belief before
the action. Means weighted by that belief would shrink toward each other.
"""

from typing import Any

import numpy as np

from beliefjax.belief.paths import filtered_beliefs
from beliefjax.model.log import Log, batches
from beliefjax.model.pomdp import POMDP

_ENTRIES_AT_ONCE = 2**24
_LEAST_SPREAD = 0.01
"""The least sum of squares that the beliefs must have along a direction, to inform it."""


def _moments(model: POMDP, behaviour: Any, log: Log) -> np.ndarray:
    """For each action, the sum of x x' over its steps, with x = (belief, reward)."""
    actions, states, _ = model.kernel.sizes
    total = np.zeros((actions, states + 1, states + 1))
    parts = min(-(-int(log.lengths.sum()) * states // _ENTRIES_AT_ONCE), len(log))
    for episodes in np.array_split(np.arange(len(log)), max(parts, 1)):
        for _, histories in batches(log, episodes):
            rewards = np.asarray(histories.rewards)
            used = np.asarray(histories.active) & ~np.isnan(rewards)
            beliefs = np.asarray(filtered_beliefs(model, histories, behaviour=behaviour))[:, :-1][
                used
            ]
            action = np.asarray(histories.actions)[used]
            if behaviour is not None:
                beliefs = beliefs * behaviour.T[action]
                beliefs /= beliefs.sum(axis=1, keepdims=True)
            rows = np.column_stack([beliefs, rewards[used]])
            for taken in np.unique(action):
                total[taken] += rows[action == taken].T @ rows[action == taken]
    return total


def regressed_rewards(model: POMDP, behaviour: Any, log: Log) -> tuple[np.ndarray, np.ndarray]:
    """R [A, S], and which entries the beliefs cannot tell from the action's mean, which they get."""
    moments = _moments(model, behaviour, log)
    squares, products = moments[:, :-1, :-1], moments[:, :-1, -1]
    counts, table = squares.sum(axis=(1, 2)), np.zeros(products.shape)
    unknown = np.zeros(table.shape, bool)
    for action, count in enumerate(counts):
        mean = products[action].sum() / count if count else products.sum() / max(counts.sum(), 1)
        spreads, axes = np.linalg.eigh(squares[action])
        known, excess = (
            spreads > _LEAST_SPREAD,
            products[action] - mean * squares[action].sum(axis=1),
        )
        table[action] = mean + axes[:, known] @ (excess @ axes[:, known] / spreads[known])
        unknown[action] = (axes[:, ~known] ** 2).sum(axis=1) > 0.01
    return table, unknown
