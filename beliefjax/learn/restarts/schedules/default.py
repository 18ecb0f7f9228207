"""The choice of a schedule of successive halving, by the family and the user's settings."""

from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.points import Points
from beliefjax.learn.restarts.rounds import Schedule
from beliefjax.learn.restarts.schedules import parts
from beliefjax.learn.restarts.schedules.by_optax import optax_rung, optax_schedule
from beliefjax.learn.restarts.schedules.measured import measured_schedule
from beliefjax.learn.restarts.schedules.tabular import tabular_schedule
from beliefjax.learn.restarts.search_state import Population
from beliefjax.learn.restarts.successive_halving import Rung
from beliefjax.learn.settings import SearchSettings


def schedule_for(
    objective: Objective, settings: SearchSettings, starts: Points, moves: parts.Moves | None
) -> Schedule:
    """The plan for a search from these starting points."""
    family, restarts = objective.family, Population.of_restarts(starts)
    if settings.optimizer is not None:
        return optax_schedule(objective, settings, restarts)
    final = _final_rung(objective, settings, restarts.size)
    if isinstance(family, TabularFamily):
        return tabular_schedule(objective, family, settings, restarts, final)
    if isinstance(family, MeasuredFamily) and moves is not None:
        return measured_schedule(objective, family, settings, restarts, moves, final)
    rungs = _lbfgs_rungs(objective, settings, restarts)
    return Schedule(first_population=restarts, rungs=rungs, iteration=None, final=final)


def _final_rung(objective: Objective, settings: SearchSettings, runs: int) -> Rung:
    """On the whole log, to the user's tolerance."""
    if settings.batch_size is not None and settings.batch_size < objective.data.episodes:
        return optax_rung(objective, settings, runs)
    lbfgs = parts.optimisers_for(objective, settings, runs).lbfgs(settings.tolerance)
    return Rung(lbfgs, max_steps=settings.steps_or(parts.LBFGS_STEPS))


def _lbfgs_rungs(
    objective: Objective, settings: SearchSettings, restarts: Population
) -> list[Rung]:
    """For a family with no M-step and no moves, such as a user's own parameters."""
    sample = parts.on_sample(objective, settings, parts.sample_events(restarts))
    optimisers = parts.optimisers_for(sample, settings, restarts.size)
    lbfgs = optimisers.lbfgs(parts.coarse_tolerance(sample))
    rungs = [
        Rung(lbfgs, max_steps=15, surviving_share=0.5),
        Rung(lbfgs, max_steps=8, surviving_share=0.4),
        Rung(lbfgs, max_steps=12, surviving_share=0.3),
        Rung(lbfgs, max_steps=150, surviving_share=0),
    ]
    return parts.within_step_limit(rungs if restarts.size > 1 else rungs[:1], settings)
