"""A target's values at the log's decisions, from tables of the whole log."""

from collections.abc import Callable

import numpy as np

from beliefjax.errors import InputError
from beliefjax.offline.decisions import Column, Decisions
from beliefjax.offline.dynamics import Dynamics, share
from beliefjax.offline.steps import FOLDS, Steps
from beliefjax.offline.targets import Candidate

Values = Callable[[Steps], tuple[np.ndarray, np.ndarray]]
"""At each decision, the logged action's value and the target's mean."""


def supplied(target: Candidate, q_values: np.ndarray) -> Values:
    """From a table [step, state, action], which is NaN where it lacks an action."""
    if not target.known:
        raise InputError("q_values need the target's probability of every action")
    missing = 1.0 * np.isnan(q_values) if np.isnan(q_values).any() else None
    q_values = np.nan_to_num(q_values)

    def values(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        own = target.at(steps)
        if missing is not None and (needed := own.mean(steps, missing) > 0).any():
            cause = "the table of values lacks an action that the target takes"
            steps.fail(np.argmax(needed), cause)
        return q_values.ravel()[steps.cell], own.mean(steps, q_values)

    return values


def _averaged(decisions: Decisions, target: Candidate) -> np.ndarray:
    """The target's table, or for one that goes by the history, its mean at each step and state."""
    if target.table is not None:
        return target.table
    table = decisions.fold(lambda x: x.by_state(np.nan_to_num(np.asarray(target.at(x).rows))))
    return table / table.sum(axis=2, keepdims=True).clip(1e-300)


def cross_fitted(decisions: Decisions, target: Candidate) -> Values:
    """Each fold's values are fitted to the others."""
    table, visited = _averaged(decisions, target), decisions.counts.any(axis=2)
    q_values = np.stack(
        [Dynamics.of_all(decisions, fold).q_values(table)[visited] for fold in range(FOLDS)]
    )
    means, places = np.einsum("na,fna->fn", table[visited], q_values), np.cumsum(visited) - 1
    q_values = q_values.reshape(-1, actions := decisions.shape[2])

    def values(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        at, rows = (
            steps.fold * means.shape[1] + places[steps.cell // actions],
            target.at(steps).rows,
        )
        mean = means.take(at) if rows is None else np.einsum("na,na->n", rows, q_values[at])
        return q_values.take(at * actions + steps.action), mean

    return values


def marginalised(decisions: Decisions, log_ratios: Column) -> Column:
    """Each episode's influence on the estimate of Xie, Ma and Wang (2019), which is their mean."""
    (length, states, actions), edges = decisions.shape, decisions.edges
    visits, state = decisions.counts.sum(axis=2), edges.pair // actions

    def sums(steps: Steps) -> list[np.ndarray]:
        edge, ratios = decisions.edge(steps), np.exp(log_ratios(steps))
        return [np.bincount(edge, x, len(state)) for x in (ratios, ratios * steps.reward)]

    weights, earned = decisions.fold(sums)
    shares, now = np.zeros(len(state)), visits[0]
    for own, counts in zip(edges.by_time, visits, strict=True):
        shares[own] = share(now, counts)[state[own]]
        now = np.bincount(edges.following[own] + 1, shares[own] * weights[own], states + 1)[1:]
    later, (onward, usual) = np.zeros(states), np.zeros((2, len(state)))
    for time in reversed(range(length)):
        own = edges.by_time[time]
        onward[own] = decisions.discount * np.append(later, 0)[edges.following[own]]
        later = share(
            np.bincount(state[own], earned[own] + weights[own] * onward[own], states), visits[time]
        )
        shares[own] *= decisions.discounts[time]
        # The first state's value is a term of its own, and cancels the first step's baseline.
        usual[own] = shares[own] * later[state[own]] * (time > 0)

    def influence(steps: Steps) -> np.ndarray:
        edge, ratios = decisions.edge(steps), np.exp(log_ratios(steps))
        return steps.totals(shares[edge] * ratios * (steps.reward + onward[edge]) - usual[edge])

    return influence
