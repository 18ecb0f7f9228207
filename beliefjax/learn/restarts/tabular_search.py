"""The search of a tabular family: its starting points, and `multistart` from them.

The search is successive halving of restarts (Jamieson and Talwalkar, 2016); see
`successive_halving`.
"""

import jax.numpy as jnp
import numpy as np

from beliefjax.compute.profile import on_host
from beliefjax.data.log import symbol_counts
from beliefjax.errors import InputError
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective.impossible import check_possible
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.points import Point, Points
from beliefjax.learn.restarts.brown_clustering import brown_clusterings
from beliefjax.learn.restarts.multistart import SearchResult, multistart
from beliefjax.learn.restarts.random_starts import Clustering, random_starts
from beliefjax.learn.restarts.schedules.tabular import is_costly
from beliefjax.learn.settings import Purpose, SearchSettings
from beliefjax.learn.training_data import TrainingData

_RESTARTS = 128
_RESTARTS_IF_COSTLY = 64
_MAX_CLUSTERED_STARTS = 6


def search_tables(
    family: TabularFamily, data: TrainingData, settings: SearchSettings, *, from_base: bool
) -> SearchResult:
    """Maximise the log-posterior. With `from_base`, the family's base is the first start."""
    objective = Objective.of(family, data, family.layout)
    restarts = settings.restarts_or(_default_restarts(objective, from_base), len(family.base))
    starts = _starts(family, data, settings, restarts)
    if from_base:
        starts = np.vstack([_base_with_symmetry_broken(family, settings), starts[:-1]])

    # All starts have the same zeros, so a log that is impossible at one is impossible at all.
    has_zeros = (family.base == 0).any()
    if has_zeros and objective.value_at(starts[0]) == -np.inf:
        _check_possible(family, starts[0], data)
    result = multistart(objective, settings, starts)
    if result.value == -np.inf:
        _check_possible(family, starts[0], data)
        raise InputError("the optimiser diverged; try a smaller learning rate")
    return result


def _check_possible(family: TabularFamily, point: Point, data: TrainingData) -> None:
    with on_host():
        check_possible(family.build(jnp.asarray(point)), data)


def _default_restarts(objective: Objective, from_base: bool) -> int:
    if from_base:
        return 1
    return _RESTARTS_IF_COSTLY if is_costly(objective) else _RESTARTS


def _starts(
    family: TabularFamily, data: TrainingData, settings: SearchSettings, count: int
) -> Points:
    clusterings: list[Clustering] = []
    if count > 1:
        observations = symbol_counts(data.log)["observations"]
        beam_width = min(count // 2, _MAX_CLUSTERED_STARTS)
        states = family.layout.sizes.states
        clusterings = list(brown_clusterings(data.log, observations, states, beam_width))
    return random_starts(family, count, settings.rng(Purpose.STARTS), clusterings)


def _base_with_symmetry_broken(family: TabularFamily, settings: SearchSettings) -> Point:
    """The base, with noise if two states emit alike, since no gradient would separate those."""
    tables = family.split(family.base)
    emission = tables["emission"] if "emission" in tables else tables["kernel"].sum(axis=2)
    all_distinct = np.unique(emission, axis=1).shape == emission.shape
    if all_distinct or settings.steps == 0:
        return family.base
    noise = settings.rng(Purpose.SYMMETRY_BREAKING).uniform(0.8, 1.2, len(family.base))
    return family.normalise(family.base * noise)
