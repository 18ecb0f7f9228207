"""Successive halving for a model of symbols, in rounds of split-and-merge moves.

A weakly identified model takes hundreds of steps to converge, and for the first hundred the order
of its runs says little about where they will end. So each round gives eight runs that many. Where
steps are costly, the halving then goes on among the finalists.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.optimisers.convergence import WINDOW
from beliefjax.learn.points import Values
from beliefjax.learn.restarts.rounds import Iteration, Schedule
from beliefjax.learn.restarts.schedules import parts
from beliefjax.learn.restarts.search_state import Population
from beliefjax.learn.restarts.split_merge import perturb_each
from beliefjax.learn.restarts.successive_halving import FINALISTS, Rung
from beliefjax.learn.settings import SearchSettings

_COSTLY_SECONDS_PER_POINT = 0.003
_SHORT_WINDOW = 4
"""The steps over which a run's gain is measured, before the final round."""
_IDLE_ROUNDS = 4
_PATIENT_SECONDS = 24
"""The nominal time after which one idle round ends the search."""
_LATE_MIN_GAIN = 5
"""In nats. A round's runs may stop about this far short of their optima, so less proves little."""
_CONFIRMATIONS = 3
_RIVAL_SHORTFALL = 10
"""In nats."""


def is_costly(objective: Objective) -> bool:
    """Whether the arithmetic so outweighs the loop's overhead that each run is worth saving."""
    return objective.likelihood.seconds_per_point > _COSTLY_SECONDS_PER_POINT


def tabular_schedule(
    objective: Objective,
    family: TabularFamily,
    settings: SearchSettings,
    restarts: Population,
    final: Rung,
) -> Schedule:
    """With no more restarts than finalists there is one round, and every run ends it."""
    rungs = _rungs(objective, settings, restarts)
    if restarts.size <= FINALISTS:
        return Schedule(first_population=restarts, rungs=rungs, iteration=None, final=final)

    tolerance = parts.coarse_tolerance(objective)
    sampled_share = min(2 * parts.MIN_SAMPLE_EVENTS / objective.data.events, 1)
    seconds_per_step = FINALISTS * sampled_share * objective.likelihood.seconds_per_point
    # More states can be merged and split in more ways.
    growth = np.clip(family.layout.sizes.states / 5, 1, 1.7) ** 2
    count = max(int(restarts.size / 2.5 * growth), FINALISTS)
    iteration = Iteration(
        propose=partial(parts.propose, partial(perturb_each, family), settings, restarts, count),
        min_gain=3 * tolerance,
        max_idle_rounds=_IDLE_ROUNDS,
        patient_steps=_PATIENT_SECONDS / seconds_per_step,
        is_confirmed=partial(is_confirmed, tolerance=tolerance),
        late_min_gain=_LATE_MIN_GAIN,
    )
    has_semifinal = is_costly(objective) and not settings.asks_for_optax
    return Schedule(
        first_population=restarts.take(slice(parts.FIRST_ROUND_RESTARTS)),
        rungs=rungs,
        iteration=iteration,
        final=final,
        semifinal=_semifinal(objective, settings, restarts.size) if has_semifinal else (),
    )


def _rungs(objective: Objective, settings: SearchSettings, restarts: Population) -> list[Rung]:
    """A few steps of EM, and then ever longer runs of L-BFGS."""
    sample = parts.on_sample(objective, settings, parts.sample_events(restarts))
    coarse = replace(sample, coarse=restarts.size > 1)
    optimisers = parts.optimisers_for(coarse, settings, restarts.size)
    rungs = [Rung(optimisers.em(), max_steps=5, surviving_share=0.5)]
    if restarts.size == 1:
        return parts.within_step_limit(rungs, settings)

    # Its preconditioner is good from the first step, so a few steps show when a run has ended.
    tolerance = parts.coarse_tolerance(sample) * _SHORT_WINDOW / WINDOW
    lbfgs = optimisers.lbfgs(tolerance, window=_SHORT_WINDOW)
    rungs += [
        Rung(lbfgs, max_steps=8, surviving_share=0.4, keeps_state=True),
        Rung(lbfgs, max_steps=12, surviving_share=0.3, keeps_state=True),
        Rung(lbfgs, max_steps=90, surviving_share=0),
    ]
    return parts.within_step_limit(rungs, settings)


def _semifinal(objective: Objective, settings: SearchSettings, restarts: int) -> list[Rung]:
    """Coarse steps on the whole log, so that only the finalists that may win take exact ones."""
    tolerance = parts.coarse_tolerance(objective)
    optimisers = parts.optimisers_for(replace(objective, coarse=True), settings, restarts)
    lbfgs = optimisers.lbfgs(tolerance / 20)
    rungs = [
        Rung(lbfgs, max_steps=150, max_unconverged=3, keeps_state=True),
        Rung(lbfgs, max_steps=250, max_shortfall=3 * tolerance),
    ]
    return parts.within_step_limit(rungs, settings)


def is_confirmed(best_of_restart: Values, tolerance: float) -> bool:
    """Whether the best optimum stands alone, and both kinds of start have reached it.

    If k random restarts have, a better optimum whose basin is as large would have escaped them all
    with a chance of about 2⁻ᵏ. The first round's count as one kind, since those that come from the
    log resemble each other. A rival that is nearly as good is the sign of a state that has little
    to do, for which a move may well find a better use.
    """
    shortfalls = best_of_restart.max() - best_of_restart.clip(np.finfo(float).min)
    first, later = np.split(shortfalls <= tolerance, [parts.FIRST_ROUND_RESTARTS])
    has_rival = ((shortfalls > tolerance) & (shortfalls < _RIVAL_SHORTFALL)).any()
    return bool(first.any() and later.sum() >= _CONFIRMATIONS and not has_rival)
