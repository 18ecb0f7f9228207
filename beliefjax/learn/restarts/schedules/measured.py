"""Successive halving for measurements.

It has fewer runs and steps than for symbols: the starts are better, and each step costs more.
"""

from functools import partial

import numpy as np

from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.restarts.rounds import Iteration, Schedule
from beliefjax.learn.restarts.schedules import parts
from beliefjax.learn.restarts.search_state import Population
from beliefjax.learn.restarts.successive_halving import FINALISTS, Rung
from beliefjax.learn.settings import SearchSettings

_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER = 2**15, 50
_COSTLY_SECONDS_PER_POINT = 0.001
"""Above this the arithmetic outweighs the loops' overhead, so each run and step is worth saving."""
_IDLE_ROUNDS = 3
_PATIENT_SECONDS = 0.6
"""The nominal time after which one idle round ends the search."""


def measured_schedule(
    objective: Objective,
    family: MeasuredFamily,
    settings: SearchSettings,
    restarts: Population,
    moves: parts.Moves,
    final: Rung,
) -> Schedule:
    """EM and then L-BFGS, in rounds whose later starts come from `moves`."""
    rows = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER * family.free_parameters)
    objective = parts.on_sample(objective, settings, rows)
    seconds_per_point = objective.likelihood.seconds_per_point
    is_costly = seconds_per_point > _COSTLY_SECONDS_PER_POINT
    schedule = Schedule(
        first_population=restarts,
        rungs=_rungs(objective, settings, restarts.size, is_costly=is_costly),
        iteration=None,
        final=final,
        max_shortfall=0.2 * objective.data.events**0.5 if is_costly else np.inf,
    )
    # A long left-to-right chain has so many optima that moves would go on finding better ones.
    goes_on_by_default = settings.restarts is None and restarts.size > 1 and not family.is_ordered
    if restarts.size <= FINALISTS and not goes_on_by_default:
        return schedule
    count = max(restarts.size // 2, FINALISTS)
    iteration = Iteration(
        propose=partial(parts.propose, moves, settings, restarts, count),
        min_gain=3 * parts.coarse_tolerance(objective),
        max_idle_rounds=_IDLE_ROUNDS,
        patient_steps=_PATIENT_SECONDS / (0.002 + FINALISTS * seconds_per_point),
    )
    first_population = restarts.take(slice(parts.FIRST_ROUND_RESTARTS))
    return schedule._replace(first_population=first_population, iteration=iteration)


def _rungs(
    objective: Objective, settings: SearchSettings, runs: int, *, is_costly: bool
) -> list[Rung]:
    optimisers = parts.optimisers_for(objective, settings, runs)
    baum_welch, tolerance = optimisers.em(), parts.coarse_tolerance(objective)
    if is_costly:
        lbfgs = optimisers.lbfgs(tolerance, window=4)
        # No run is dropped after EM, since a start whose states are still alike often ends best.
        early = [
            Rung(baum_welch, max_steps=2),
            Rung(lbfgs, max_steps=7, surviving_share=0.3, min_survivors=2, keeps_state=True),
        ]
    else:
        lbfgs = optimisers.lbfgs(tolerance)
        early = [
            Rung(baum_welch, max_steps=6, surviving_share=0.75),
            Rung(lbfgs, max_steps=7, surviving_share=0.3, keeps_state=True),
        ]
    last = Rung(lbfgs, max_steps=150, surviving_share=0)
    return parts.within_step_limit([*early, last], settings)
