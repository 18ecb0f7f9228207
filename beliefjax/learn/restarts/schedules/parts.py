"""What the schedules of successive halving share."""

from collections.abc import Callable, Iterable

import numpy as np

from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.optimisers.ascent import Optimisers
from beliefjax.learn.points import Points
from beliefjax.learn.restarts.search_state import Population
from beliefjax.learn.restarts.successive_halving import Rung
from beliefjax.learn.settings import Purpose, SearchSettings
from beliefjax.learn.training_data import sample_episodes

LBFGS_STEPS = 5000
FIRST_ROUND_RESTARTS = 16
"""So few restarts make the first round, so that a good answer comes early."""
MIN_SAMPLE_EVENTS = 2**17
_SAMPLE_EVENTS_PER_ENTRY = 200
_MAX_PARENTS = 4

Moves = Callable[[Points, np.random.Generator], Points]
"""It gives a random new starting point near each of these optima."""


def optimisers_for(objective: Objective, settings: SearchSettings, runs: int) -> Optimisers:
    """`runs` is the number of restarts."""
    return Optimisers(objective, runs, steps=settings.steps)


def within_step_limit(rungs: Iterable[Rung], settings: SearchSettings) -> list[Rung]:
    """No rung is longer than the user's limit on the final one."""
    limit = settings.steps_or(LBFGS_STEPS)
    return [rung._replace(max_steps=min(rung.max_steps, limit)) for rung in rungs]


def sample_events(restarts: Population) -> int:
    """The size of the rungs' sample of a large log, which grows with the entries of a point."""
    return max(MIN_SAMPLE_EVENTS, _SAMPLE_EVENTS_PER_ENTRY * restarts.points.shape[1])


def on_sample(objective: Objective, settings: SearchSettings, events: int) -> Objective:
    """The objective on about so many events, if the log has more than twice as many."""
    if objective.data.events <= 2 * events:
        return objective
    rng = settings.rng(Purpose.SUBSAMPLE)
    return objective.on_sample(sample_episodes(objective.data.log, events, rng))


def coarse_tolerance(objective: Objective) -> float:
    """Gains smaller than this, in nats, do not matter before the final round."""
    return 0.02 + 3e-6 * min(objective.data.events, MIN_SAMPLE_EVENTS)


def propose(
    moves: Moves,
    settings: SearchSettings,
    restarts: Population,
    count: int,
    elite: Population,
    round_number: int,
) -> Population:
    """The remaining restarts in the second round, and otherwise perturbations of the elite."""
    if round_number == 1 and restarts.size > FIRST_ROUND_RESTARTS:
        return restarts.take(slice(FIRST_ROUND_RESTARTS, None))
    # The best runs take turns as parents, and the very best takes two turns.
    turns = [0, *range(min(_MAX_PARENTS, elite.size))]
    parents = elite.take(np.resize(turns, count))
    rng = settings.rng(Purpose.PROPOSALS + round_number)
    return parents._replace(points=moves(parents.points, rng))
