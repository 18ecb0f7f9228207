"""Successive halving under a user's optax optimiser, which takes all the steps."""

from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.optimisers.ascent import default_optimizer
from beliefjax.learn.restarts.rounds import Schedule
from beliefjax.learn.restarts.schedules.parts import optimisers_for
from beliefjax.learn.restarts.search_state import Population
from beliefjax.learn.restarts.successive_halving import FINALISTS, Rung
from beliefjax.learn.settings import Purpose, SearchSettings

_STEPS = 2000
_MAX_HALVINGS = 10


def optax_schedule(
    objective: Objective, settings: SearchSettings, restarts: Population
) -> Schedule:
    """One run of the optimiser, in which the population is halved after each 5% of the steps."""
    whole = optax_rung(objective, settings, restarts.size)
    halving = whole._replace(max_steps=whole.max_steps // 20, surviving_share=0.5)
    halvings = min(((restarts.size - 1) // FINALISTS).bit_length(), _MAX_HALVINGS)
    final = whole._replace(max_steps=whole.max_steps - halvings * halving.max_steps)
    return Schedule(
        first_population=restarts, rungs=[halving] * halvings, iteration=None, final=final
    )


def optax_rung(objective: Objective, settings: SearchSettings, runs: int) -> Rung:
    """All the steps of the user's optimiser, or of Adam if the user gave only a batch size."""
    steps = settings.steps_or(_STEPS)
    optimiser = optimisers_for(objective, settings, runs).users(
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
