"""Multi-start optimisation: the best optimum that a schedule finds from the starting points.

The search is successive halving of restarts (Jamieson and Talwalkar, 2016); see
`successive_halving`.
"""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from beliefjax.compute.processes import all_gather
from beliefjax.compute.profile import profile
from beliefjax.learn.families.parametric import ParametricFamily
from beliefjax.learn.information import MAX_PROBED_PARAMETERS
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.optimisers.ascent import Optimisers
from beliefjax.learn.optimisers.newton import Refined, refine
from beliefjax.learn.points import Point, Points
from beliefjax.learn.restarts.identity import identity_of
from beliefjax.learn.restarts.rounds import run_rounds
from beliefjax.learn.restarts.schedules.default import schedule_for
from beliefjax.learn.restarts.schedules.parts import Moves
from beliefjax.learn.restarts.search_state import FINAL_ROUND, SearchState
from beliefjax.learn.settings import SearchSettings

SAME_OPTIMUM = 0.01
"""Values of the objective that are this close, in nats, count as one optimum."""
_PROBE_STEPS = 20
_MAX_STEPS_IN_FLOAT64 = 500


class Shortfalls(NamedTuple):
    """How many nats each restart ended below the best."""

    finalists: Float[np.ndarray, " finalist"]
    eliminated: Float[np.ndarray, " restart"]
    """Each at its best, against the best value before the final round."""


class SearchResult(NamedTuple):
    """The best point of a search, and how it was reached."""

    objective: Objective
    """The objective that was maximised, on an engine that is exact at the point."""
    point: Point
    value: float
    """It is -inf if the log is impossible at every point that was tried."""
    converged: bool
    steps: int
    restarts: int
    reached_best: int
    shortfalls: Shortfalls


def multistart(
    objective: Objective,
    settings: SearchSettings,
    starts: Points,
    *,
    moves: Moves | None = None,
    resume: bool = True,
) -> SearchResult:
    """Maximise the objective. With `resume`, a checkpoint that exists is continued.

    A measured family's `moves` need the log's rows, so its caller gives them.
    """
    state = _run(objective, settings, starts, moves, resume)
    point = state.population.points[state.population.ranking[0]]
    if np.isfinite(point).all() and objective.likelihood.underflows_at(point):
        objective = objective.without_numpy_engine()
        # The compiled loop is safe from underflow, but the engine ranks a user's optimiser's runs.
        was_compiled = state.optimiser_state and state.optimiser_state.is_on_device
        if not was_compiled or settings.asks_for_optax:
            return multistart(objective, settings, starts, moves=moves, resume=False)
    if not (profile().has_float64 or settings.asks_for_optax):
        state = _in_float64(objective, settings, state)

    finalists, best_of_restart = state.population, state.best_of_restart
    best = finalists.ranking[0]
    point, value = finalists.points[best], finalists.values[best]
    optimum = Refined(point=point, value=value, converged=bool(state.converged[best]))
    optimum = _verified(objective, settings, optimum)
    with np.errstate(invalid="ignore"):
        shortfalls = Shortfalls(
            finalists=value - finalists.values,
            eliminated=best_of_restart.max() - np.delete(best_of_restart, finalists.origins),
        )
    return SearchResult(
        objective=objective,
        point=optimum.point,
        value=optimum.value,
        converged=optimum.converged,
        steps=state.total_steps,
        restarts=len(starts),
        reached_best=max(int((finalists.values >= optimum.value - SAME_OPTIMUM).sum()), 1),
        shortfalls=shortfalls,
    )


def _run(
    objective: Objective,
    settings: SearchSettings,
    starts: Points,
    moves: Moves | None,
    resume: bool,
) -> SearchState:
    """The last state of the search."""
    schedule = schedule_for(objective, settings, starts, moves)
    state = SearchState.initial(schedule.first_population, len(starts))
    store, identity = settings.checkpoint, {}
    if store is not None:
        identity = identity_of(objective, settings, starts)
        # Only the first process touches the file, and it tells the others what it read.
        shared = objective.data.shared
        store = None if shared and jax.process_index() > 0 else store
        saved = all_gather(lambda: store.load(identity) if store and resume else None, shared)[0]
        state = saved or state

    states = run_rounds(schedule, state)
    try:
        for state in states:
            if store is not None:
                store.save(identity, state, last=False)
            if settings.progress is not None:
                settings.progress(state.total_steps, _best_value(state))
    finally:
        if store is not None:
            store.save(identity, state, last=True)
    return state


def _in_float64(objective: Objective, settings: SearchSettings, state: SearchState) -> SearchState:
    """The finalists of a device in float32, with the host's values. The best takes its last steps.

    One that ran out of steps takes no more.
    """
    lbfgs = Optimisers(objective, 1, compiled=False).lbfgs(settings.tolerance)
    (evaluated,) = lbfgs(state.population.points, None, 0)
    points, values, converged = evaluated.points.copy(), evaluated.values, state.converged.copy()
    if converged[best := np.argmax(values)]:
        resumed = evaluated.state and evaluated.state.take(np.array([best]))
        (last,) = deque(lbfgs(points[best, None], resumed, _MAX_STEPS_IN_FLOAT64), maxlen=1)
        points[best], values[best] = last.points[0], last.values[0]
        converged[best] = last.converged[0]
    return replace(state.with_runs_at(points, values), converged=converged)


def _best_value(state: SearchState) -> float:
    """The elite's values may be of a sample of the log, so they do not count in the final round."""
    best = state.population.values.max()
    return float(best if state.round == FINAL_ROUND else state.elite.values.max(initial=best))


def _verified(objective: Objective, settings: SearchSettings, optimum: Refined) -> Refined:
    """Small gains do not prove an optimum, so see whether a stronger method gets any further.

    The point that a user's optimiser reached is never moved, since it may hold parameters fixed.
    """
    point, value, converged = optimum
    if settings.asks_for_optax and np.isfinite(value):
        probe = Optimisers(objective, 1, compiled=False).lbfgs(settings.tolerance)
        *_, last = probe(point[None], None, _PROBE_STEPS)
        converged = bool(last.values[0] < value + SAME_OPTIMUM)
    is_parametric = isinstance(objective.family, ParametricFamily)
    if is_parametric and converged and len(point) <= MAX_PROBED_PARAMETERS:
        refined = refine(objective, point, min_gain=SAME_OPTIMUM / 10)
        if not settings.asks_for_optax:
            return refined
        converged = bool(refined.value < value + SAME_OPTIMUM)
    return optimum._replace(converged=converged)
