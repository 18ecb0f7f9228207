"""A better policy by tables: change only what the log has tried often, and distrust thin evidence.

Actions that were tried too seldom keep their probabilities, as in SPIBB (Laroche, Trichelair and
Tachet des Combes, 2019). The rest of a state's probability goes to the action whose lower
confidence bound is highest.
"""

import numpy as np

from beliefjax.offline.dynamics import Dynamics
from beliefjax.offline.steps import Steps

FEWEST_VISITS = 10
_CAUTION = 1.0
"""Standard errors taken off each action's value."""


def _spread(steps: Steps, used: np.ndarray, q_values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """For each state, that of one decision's outcome about its action's mean."""
    values = np.einsum("tsa,tsa->ts", table, q_values)[steps.time, steps.state]
    squares = (steps.reward + steps.discount * steps.later(values) - q_values.ravel()[steps.cell])[
        used
    ] ** 2
    sums, counts = (np.bincount(steps.state[used], x, steps.shape[1]) for x in (squares, None))
    return np.sqrt((sums + FEWEST_VISITS * squares.mean()) / (counts + FEWEST_VISITS))


def pessimistic(steps: Steps, used: np.ndarray, baseline: np.ndarray, by_step: bool) -> np.ndarray:
    """[step, state, action], from the decisions marked in `used`."""
    model = Dynamics.of(steps, used, pooled=not by_step)
    spread = _spread(steps, used, model.q_values(baseline), baseline)
    table, later = np.zeros(steps.shape), np.zeros(steps.shape[1])
    for time in reversed(range(len(table))):
        q_values, counts = model.backup(time, later)
        trusted = (counts >= FEWEST_VISITS) & (baseline[time] > 0)
        lower = np.where(
            trusted, q_values - _CAUTION * spread[:, None] / np.sqrt(counts.clip(1)), -np.inf
        )
        table[time] = baseline[time] * ~trusted
        table[time, np.arange(len(lower)), lower.argmax(axis=1)] += (baseline[time] * trusted).sum(
            axis=1
        )
        later = np.einsum("sa,sa->s", table[time], q_values)
    return table
