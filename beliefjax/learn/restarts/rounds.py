"""Iterated local search: rounds of successive halving, for as long as they find better optima.

The first rounds are among the restarts. Each later one is among perturbations of the *elite*, the
best runs so far. In the final round the elite run until they converge.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beliefjax.learn.points import Values
from beliefjax.learn.restarts.search_state import FINAL_ROUND, Population, SearchState
from beliefjax.learn.restarts.successive_halving import (
    FINALISTS,
    Rung,
    run_rung,
    successive_halving,
)

_MAX_ROUNDS = 20
_RESTART_ROUNDS = 2
"""The first rounds may be among fresh restarts, so they never count as idle."""


class Iteration(NamedTuple):
    """How further rounds are started, and when they end."""

    propose: Callable[[Population, int], Population]
    """It gives a round's population, from the elite and the round's number."""
    min_gain: float
    """A round that improves on the best value by no more than this is idle."""
    max_idle_rounds: int
    """So many idle rounds in a row end the search."""
    patient_steps: float
    """After this many steps in all, one idle round does."""
    is_confirmed: Callable[[Values], bool] = lambda best_of_restart: False
    """Whether so many restarts have reached the best value that one idle round ends the search."""
    late_min_gain: float = 0
    """After `patient_steps`, a round that gains no more than this is idle too."""


class Schedule(NamedTuple):
    """The plan of a whole search."""

    first_population: Population
    rungs: list[Rung]
    """Those of each round but the final one."""
    iteration: Iteration | None
    """None if the final round follows the first."""
    final: Rung
    max_shortfall: float = np.inf
    """A run that is more nats than this behind the best does not enter the final round."""
    semifinal: Sequence[Rung] = ()
    """Rungs of the final round that come before `final`."""


def run_rounds(schedule: Schedule, state: SearchState) -> Iterator[SearchState]:
    """The state after each step, from `state` until the end of the search."""
    while state.round != FINAL_ROUND:
        state = yield from successive_halving(schedule.rungs, state)
        if schedule.iteration is None:
            state = replace(state, round=FINAL_ROUND, rung=0)
        else:
            state = _next_round(schedule.iteration, state)
        if state.round == FINAL_ROUND:
            values = state.population.values
            state = state.of_runs(np.flatnonzero(~(values < values.max() - schedule.max_shortfall)))
    state = yield from successive_halving(schedule.semifinal, state)
    yield from run_rung(schedule.final, state)


def _next_round(iteration: Iteration, state: SearchState) -> SearchState:
    elite = _updated_elite(state.elite, state.population)
    is_late = state.total_steps > iteration.patient_steps
    min_gain = max(iteration.min_gain, iteration.late_min_gain if is_late else 0)
    improved = elite.values[0] > state.elite.values.max(initial=-np.inf) + min_gain
    idle_rounds = 0 if improved or state.round < _RESTART_ROUNDS else state.idle_rounds + 1
    is_confirmed = iteration.is_confirmed(state.best_of_restart)
    max_idle_rounds = 1 if is_late or is_confirmed else iteration.max_idle_rounds
    is_over = idle_rounds >= max_idle_rounds or state.round + 1 == _MAX_ROUNDS
    population = elite if is_over else iteration.propose(elite, state.round + 1)
    return SearchState(
        population=population,
        converged=np.zeros(population.size, bool),
        elite=elite,
        round=FINAL_ROUND if is_over else state.round + 1,
        total_steps=state.total_steps,
        idle_rounds=idle_rounds,
        best_of_restart=state.best_of_restart,
    )


def _updated_elite(elite: Population, survivors: Population) -> Population:
    """Each origin keeps only its best run, so that the finalists stay distinct restarts."""
    pooled = Population(*map(np.concatenate, zip(elite, survivors, strict=True)))
    ranked = pooled.take(pooled.ranking)
    _, best_of_origin = np.unique(ranked.origins, return_index=True)
    return ranked.take(np.sort(best_of_origin)[:FINALISTS])
