"""The schedule of a search: which optimiser runs for how many steps, on how much of the log.

The search is successive halving of restarts (Jamieson and Talwalkar, 2016); see
`successive_halving`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.optimisers.ascent import Optimisers, default_optimizer
from beliefjax.learn.optimisers.convergence import WINDOW
from beliefjax.learn.points import Points, Values
from beliefjax.learn.restarts.rounds import Iteration, Schedule
from beliefjax.learn.restarts.search_state import Population
from beliefjax.learn.restarts.split_merge import perturb_each
from beliefjax.learn.restarts.successive_halving import FINALISTS, Rung
from beliefjax.learn.settings import Purpose, SearchSettings
from beliefjax.learn.training_data import sample_episodes

_LBFGS_STEPS = 5000
_OPTAX_STEPS = 2000
_MAX_OPTAX_RUNGS = 10
_MIN_SAMPLE_EVENTS = 2**17
_SAMPLE_EVENTS_PER_ENTRY = 200
"""On a large log, the rungs use a sample of this size for each entry of a point."""
_FIRST_ROUND_RESTARTS = 16
"""So few restarts make the first round, so that a good answer comes early."""
_MAX_PARENTS = 4
_SHORT_WINDOW = 4
"""The steps over which a tabular run's gain is measured, before the final round."""
_SECONDS_PER_POINT_WORTH_A_SEMIFINAL = 0.003
_SEMIFINAL_STEPS = 200
_WINDOWS_TO_CATCH_UP = 30
"""A finalist is eliminated if, at the pace at which it stopped, it would need more than these."""
_CONFIRMATIONS = 3
_RIVAL_SHORTFALL = 10
"""In nats."""
_IDLE_ROUNDS, _IDLE_ROUNDS_IF_MEASURED = 4, 3
_PATIENT_SECONDS = 16
"""The nominal time after which one idle round ends the search."""
_PATIENT_SECONDS_IF_MEASURED = 0.6
_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER = 2**15, 50
"""The sample for the rungs of a fit to measurements."""
_COSTLY_SECONDS_PER_POINT = 0.001
"""Above this the arithmetic outweighs the loops' overhead, so each run and step is worth saving."""

Moves = Callable[[Points, np.random.Generator], Points]
"""It gives a random new starting point near each of these optima."""


def schedule_for(
    objective: Objective, settings: SearchSettings, starts: Points, moves: Moves | None
) -> Schedule:
    """The plan for a search from these starting points."""
    restarts = Population.of_restarts(starts)
    if settings.optimizer is not None:
        return _optax_schedule(objective, settings, restarts)
    if settings.batch_size is not None and settings.batch_size < objective.data.episodes:
        final = _optax_rung(objective, settings, restarts.size)
    else:
        lbfgs = _optimisers(objective, settings, restarts.size).lbfgs(settings.tolerance)
        final = Rung(optimiser=lbfgs, max_steps=settings.steps_or(_LBFGS_STEPS))
    if isinstance(objective.family, MeasuredFamily) and moves is not None:
        return _measured_schedule(objective, objective.family, settings, restarts, moves, final)
    rungs = _default_rungs(objective, settings, starts)
    if not isinstance(objective.family, TabularFamily) or restarts.size <= FINALISTS:
        return Schedule(first_population=restarts, rungs=rungs, iteration=None, final=final)

    sampled_share = min(2 * _MIN_SAMPLE_EVENTS / objective.data.events, 1)
    seconds_per_step = FINALISTS * sampled_share * objective.likelihood.seconds_per_point
    # More states can be merged and split in more ways.
    growth = np.clip(objective.family.layout.sizes.states / 5, 1, 1.7) ** 2
    count = max(int(restarts.size / 2.5 * growth), FINALISTS)
    iteration = Iteration(
        propose=partial(
            _propose, partial(perturb_each, objective.family), settings, restarts, count
        ),
        min_gain=3 * _coarse_tolerance(objective),
        max_idle_rounds=_IDLE_ROUNDS,
        patient_steps=_PATIENT_SECONDS / seconds_per_step,
        is_confirmed=partial(_is_confirmed, tolerance=_coarse_tolerance(objective)),
    )
    first_population = restarts.take(slice(_FIRST_ROUND_RESTARTS))
    return Schedule(
        first_population=first_population,
        rungs=rungs,
        iteration=iteration,
        final=final,
        semifinal=_semifinal(objective, settings, restarts.size),
    )


def _semifinal(objective: Objective, settings: SearchSettings, restarts: int) -> tuple[Rung, ...]:
    """Where steps are costly, only the finalists that may still win get the user's tolerance."""
    is_costly = objective.likelihood.seconds_per_point > _SECONDS_PER_POINT_WORTH_A_SEMIFINAL
    if not is_costly or settings.asks_for_optax:
        return ()
    tolerance = _coarse_tolerance(objective) / 5
    lbfgs = _optimisers(replace(objective, coarse=True), settings, restarts).lbfgs(tolerance)
    steps = min(_SEMIFINAL_STEPS, settings.steps_or(_SEMIFINAL_STEPS))
    return (Rung(optimiser=lbfgs, max_steps=steps, max_shortfall=_WINDOWS_TO_CATCH_UP * tolerance),)


def _default_rungs(objective: Objective, settings: SearchSettings, starts: Points) -> list[Rung]:
    """A few steps of EM where it applies, and then ever longer runs of L-BFGS."""
    restarts, entries = starts.shape
    objective = _on_sample(
        objective, settings, max(_MIN_SAMPLE_EVENTS, _SAMPLE_EVENTS_PER_ENTRY * entries)
    )
    tolerance = _coarse_tolerance(objective)
    if isinstance(objective.family, TabularFamily):
        optimisers = _optimisers(replace(objective, coarse=restarts > 1), settings, restarts)
        # Its preconditioner is good from the first step, so a few steps show when a run has ended.
        lbfgs = optimisers.lbfgs(tolerance * _SHORT_WINDOW / WINDOW, window=_SHORT_WINDOW)
        first = Rung(optimiser=optimisers.em(), max_steps=5, surviving_share=0.5)
        keeps_state, longest = True, 90
    else:
        lbfgs = _optimisers(objective, settings, restarts).lbfgs(tolerance)
        first = Rung(optimiser=lbfgs, max_steps=15, surviving_share=0.5)
        keeps_state, longest = False, 150
    later = [
        Rung(optimiser=lbfgs, max_steps=8, surviving_share=0.4, keeps_state=keeps_state),
        Rung(optimiser=lbfgs, max_steps=12, surviving_share=0.3, keeps_state=keeps_state),
        Rung(optimiser=lbfgs, max_steps=longest, surviving_share=0),
    ]
    rungs = [first, *later] if restarts > 1 else [first]
    step_limit = settings.steps_or(_LBFGS_STEPS)
    return [rung._replace(max_steps=min(rung.max_steps, step_limit)) for rung in rungs]


def _measured_schedule(
    objective: Objective,
    family: MeasuredFamily,
    settings: SearchSettings,
    restarts: Population,
    moves: Moves,
    final: Rung,
) -> Schedule:
    """Fewer runs and steps than for symbols: the starts are better, and each step costs more."""
    sample_events = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER * family.free_parameters)
    objective = _on_sample(objective, settings, sample_events)
    seconds_per_point = objective.likelihood.seconds_per_point
    tolerance = _coarse_tolerance(objective)
    optimisers = _optimisers(objective, settings, restarts.size)
    baum_welch, lbfgs = optimisers.em(), optimisers.lbfgs(tolerance)
    if seconds_per_point > _COSTLY_SECONDS_PER_POINT:
        # No run is dropped after EM, since a start whose states are still alike often ends best.
        lbfgs, max_shortfall = (
            optimisers.lbfgs(tolerance, window=4),
            0.2 * objective.data.events**0.5,
        )
        rungs = [
            Rung(optimiser=baum_welch, max_steps=2),
            Rung(lbfgs, max_steps=7, surviving_share=0.3, min_survivors=2, keeps_state=True),
        ]
    else:
        max_shortfall = np.inf
        rungs = [
            Rung(optimiser=baum_welch, max_steps=6, surviving_share=0.75),
            Rung(optimiser=lbfgs, max_steps=7, surviving_share=0.3, keeps_state=True),
        ]
    rungs.append(Rung(optimiser=lbfgs, max_steps=150, surviving_share=0))
    step_limit = settings.steps_or(_LBFGS_STEPS)
    schedule = Schedule(
        first_population=restarts,
        rungs=[rung._replace(max_steps=min(rung.max_steps, step_limit)) for rung in rungs],
        iteration=None,
        final=final,
        max_shortfall=max_shortfall,
    )
    # A long left-to-right chain has so many optima that moves would go on finding better ones.
    goes_on_by_default = settings.restarts is None and restarts.size > 1 and not family.is_ordered
    if restarts.size <= FINALISTS and not goes_on_by_default:
        return schedule
    iteration = Iteration(
        propose=partial(_propose, moves, settings, restarts, max(restarts.size // 2, FINALISTS)),
        min_gain=3 * tolerance,
        max_idle_rounds=_IDLE_ROUNDS_IF_MEASURED,
        patient_steps=_PATIENT_SECONDS_IF_MEASURED / (0.002 + FINALISTS * seconds_per_point),
    )
    first_population = restarts.take(slice(_FIRST_ROUND_RESTARTS))
    return schedule._replace(first_population=first_population, iteration=iteration)


def _optimisers(objective: Objective, settings: SearchSettings, runs: int) -> Optimisers:
    return Optimisers(objective, runs, steps=settings.steps)


def _on_sample(objective: Objective, settings: SearchSettings, events: int) -> Objective:
    """The objective on about so many events, if the log has more than twice as many."""
    if objective.data.events <= 2 * events:
        return objective
    rng = settings.rng(Purpose.SUBSAMPLE)
    return objective.on_sample(sample_episodes(objective.data.log, events, rng))


def _coarse_tolerance(objective: Objective) -> float:
    """Gains smaller than this, in nats, do not matter before the final round."""
    return 0.02 + 3e-6 * min(objective.data.events, _MIN_SAMPLE_EVENTS)


def _optax_schedule(
    objective: Objective, settings: SearchSettings, restarts: Population
) -> Schedule:
    """One run of the optimiser, in which the population is halved after each 5% of the steps."""
    whole = _optax_rung(objective, settings, restarts.size)
    halving = whole._replace(max_steps=whole.max_steps // 20, surviving_share=0.5)
    halvings = min(((restarts.size - 1) // FINALISTS).bit_length(), _MAX_OPTAX_RUNGS)
    final = whole._replace(max_steps=whole.max_steps - halvings * halving.max_steps)
    return Schedule(
        first_population=restarts, rungs=[halving] * halvings, iteration=None, final=final
    )


def _optax_rung(objective: Objective, settings: SearchSettings, runs: int) -> Rung:
    steps = settings.steps_or(_OPTAX_STEPS)
    optimiser = _optimisers(objective, settings, runs).users(
        default_optimizer(steps) if settings.optimizer is None else settings.optimizer,
        batch_size=settings.batch_size,
        tolerance=settings.tolerance,
        rng=settings.rng(Purpose.MINIBATCHES),
    )
    return Rung(
        optimiser=optimiser,
        max_steps=steps,
        keeps_state=True,
        exact_values=lambda points: objective(points).values,
    )


def _is_confirmed(best_of_restart: Values, tolerance: float) -> bool:
    """Whether the best optimum stands alone, and both kinds of start have reached it.

    If k random restarts have, a better optimum whose basin is as large would have escaped them all
    with a chance of about 2⁻ᵏ. The first round's count as one kind, since those that come from the
    log resemble each other. A rival that is nearly as good is the sign of a state that has little
    to do, for which a move may well find a better use.
    """
    shortfalls = best_of_restart.max() - best_of_restart.clip(np.finfo(float).min)
    first, later = np.split(shortfalls <= tolerance, [_FIRST_ROUND_RESTARTS])
    has_rival = ((shortfalls > tolerance) & (shortfalls < _RIVAL_SHORTFALL)).any()
    return bool(first.any() and later.sum() >= _CONFIRMATIONS and not has_rival)


def _propose(
    moves: Moves,
    settings: SearchSettings,
    restarts: Population,
    count: int,
    elite: Population,
    round_number: int,
) -> Population:
    """The remaining restarts in the second round, and otherwise perturbations of the elite."""
    if round_number == 1 and restarts.size > _FIRST_ROUND_RESTARTS:
        return restarts.take(slice(_FIRST_ROUND_RESTARTS, None))
    # The best runs take turns as parents, and the very best takes two turns.
    turns = [0, *range(min(_MAX_PARENTS, elite.size))]
    parents = elite.take(np.resize(turns, count))
    rng = settings.rng(Purpose.PROPOSALS + round_number)
    return parents._replace(points=moves(parents.points, rng))
