"""Successive halving: after each rung of optimiser steps, only the likeliest restarts go on.

Source: Jamieson and Talwalkar (2016), "Non-stochastic best arm identification and hyperparameter
optimization". Here each rung has its own optimiser, number of steps and share of survivors, in
place of an even budget and a half. A rung also has a least number of survivors.

The functions are generators. They yield the state whenever the optimiser does, so that the caller
can save it or report it, and a search can be resumed from any state that was yielded.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beliefjax.learn.optimisers.states import Optimiser
from beliefjax.learn.points import Points, Values
from beliefjax.learn.restarts.search_state import SearchState

FINALISTS = 8
"""The number of runs that are followed until they converge."""

Steps = Generator[SearchState, None, SearchState]


class Rung(NamedTuple):
    """One stage of successive halving."""

    optimiser: Optimiser
    max_steps: int
    surviving_share: float = 1
    min_survivors: int = FINALISTS
    keeps_state: bool = False
    """Whether the next rung continues from this optimiser's state."""
    exact_values: Callable[[Points], Values] | None = None
    """What ranks the runs at the rung's end, if the optimiser's own values may be noisy."""
    max_shortfall: float = np.inf
    """A run that has converged more nats than this behind the best is eliminated too."""
    max_unconverged: float = np.inf
    """Only so many survivors may still be moving. Those that have converged cost nothing more."""


def successive_halving(rungs: Sequence[Rung], state: SearchState) -> Steps:
    """Run the remaining rungs, and return the state that holds the survivors."""
    for rung in rungs[state.rung :]:
        state = yield from run_rung(rung, state)
        state = _eliminate(rung, state)
    return state


def run_rung(rung: Rung, state: SearchState) -> Steps:
    """Take the rung's remaining steps, unless all runs stop sooner."""
    step, total_steps = state.step, state.total_steps
    remaining = max(rung.max_steps - step, 0)
    for progress in rung.optimiser(state.population.points, state.optimiser_state, remaining):
        state = replace(
            state.with_runs_at(progress.points, progress.values),
            converged=progress.converged,
            optimiser_state=progress.state,
            step=step + progress.steps,
            total_steps=total_steps + progress.steps,
        )
        yield state
    if rung.exact_values is not None:
        points = state.population.points
        state = state.with_runs_at(points, rung.exact_values(points))
        yield state
    return state


def _eliminate(rung: Rung, state: SearchState) -> SearchState:
    """The state at the start of the next rung."""
    count = max(int(state.population.size * rung.surviving_share), rung.min_survivors)
    kept_state = state.optimiser_state if rung.keeps_state else None
    state = replace(state, optimiser_state=kept_state, rung=state.rung + 1, step=0)
    values, leaders = state.population.values, state.population.ranking[:count]
    converged = state.converged[leaders]
    is_near = ~(values[leaders] < values.max() - rung.max_shortfall)
    has_place = np.cumsum(~converged) <= rung.max_unconverged
    return state.of_runs(leaders[np.where(converged, is_near, has_place)])
