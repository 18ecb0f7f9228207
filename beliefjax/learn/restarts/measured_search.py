"""The search of a measured family: its starting points and moves, and `multistart` from them.

The search is successive halving of restarts (Jamieson and Talwalkar, 2016); see
`successive_halving`.
"""

import jax
import numpy as np

from beliefjax.compute.profile import on_host
from beliefjax.errors import InputError
from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.objective.impossible import check_possible
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.points import Point
from beliefjax.learn.restarts.measured_starts import MeasuredStarts
from beliefjax.learn.restarts.multistart import SearchResult, multistart
from beliefjax.learn.settings import Purpose, SearchSettings
from beliefjax.learn.training_data import TrainingData, sample_episodes

_MAX_LABELLED_ROWS = 2**16
_MIN_RESTARTS, _MAX_RESTARTS = 4, 48
_SECONDS_PER_STEP = 0.035
"""By default there are as many restarts as can all take a step in this nominal time."""


def search_measured(
    family: MeasuredFamily, data: TrainingData, settings: SearchSettings, *, from_base: bool
) -> SearchResult:
    """Maximise the log-posterior. With `from_base`, the family's base is the first start."""
    objective = Objective.of(family, data, None)
    affordable = _SECONDS_PER_STEP / objective.likelihood.seconds_per_point
    default = 1 if from_base else int(np.clip(affordable, _MIN_RESTARTS, _MAX_RESTARTS))
    restarts = settings.restarts_or(default, len(family.base))
    log = data.log
    if (log.lengths + 1).sum() > _MAX_LABELLED_ROWS:
        log = sample_episodes(log, _MAX_LABELLED_ROWS, settings.rng(Purpose.SUBSAMPLE)).log
    source = MeasuredStarts(family, log)
    starts = source.fresh(restarts, settings.rng(Purpose.STARTS))
    if from_base:
        starts = np.vstack([_base_with_symmetry_broken(family, settings), starts[:-1]])

    result = multistart(objective, settings, starts, moves=source.near)
    if result.value == -np.inf:
        with on_host():
            check_possible(jax.device_put(family.build(starts[0])), data)
        raise InputError("the optimiser diverged; try a smaller learning rate")
    return result._replace(point=family.constrained(result.point))


def _base_with_symmetry_broken(family: MeasuredFamily, settings: SearchSettings) -> Point:
    """The base, with noise if two states emit alike, since no gradient would separate those."""
    blocks = family.split(family.base)
    tables = [table for name in family.named_parts for table in blocks[name].values()]
    by_state = [
        np.moveaxis(t, 1, 0).reshape(family.states, -1)
        for t in tables
        if t.size and t.shape[1] == family.states
    ]
    if len(np.unique(np.hstack(by_state), axis=0)) == family.states or settings.steps == 0:
        return family.base
    noise = settings.rng(Purpose.SYMMETRY_BREAKING).uniform(-0.1, 0.1, len(family.base))
    return family.constrained(family.base + noise)
