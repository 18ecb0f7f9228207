from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from beliefjax.learn.optimisers.states import Progress
from beliefjax.learn.restarts.rounds import Iteration, Schedule, run_rounds
from beliefjax.learn.restarts.schedules.tabular import is_confirmed
from beliefjax.learn.restarts.search_state import FINAL_ROUND, Population, SearchState
from beliefjax.learn.restarts.successive_halving import FINALISTS, Rung

RESTARTS = Population.of_restarts(np.random.default_rng(0).permutation(40)[:, None] * 1.0)


def standing_still(points, state, max_steps):
    """An optimiser for which a point's value is its only coordinate."""
    for steps in range(max_steps + 1):
        converged = np.zeros(len(points), bool)
        yield Progress(points, values=points[:, 0], converged=converged, state=None, steps=steps)


def search(rungs, iteration=None):
    final = Rung(optimiser=standing_still, max_steps=1)
    schedule = Schedule(first_population=RESTARTS, rungs=rungs, iteration=iteration, final=final)
    return list(run_rounds(schedule, SearchState.initial(RESTARTS, RESTARTS.size)))


def test_each_rung_keeps_its_share_of_the_best_but_never_fewer_than_the_finalists():
    states = search([Rung(optimiser=standing_still, max_steps=2, surviving_share=0.5)] * 3)
    assert [state.population.size for state in states if state.step == 0] == [40, 20, 10, FINALISTS]
    last = states[-1]
    assert (last.round, last.total_steps) == (FINAL_ROUND, 7)
    assert_array_equal(last.population.values, 39 - np.arange(FINALISTS))
    assert_array_equal(RESTARTS.points[last.population.origins], last.population.points)


def test_a_limit_on_moving_runs_spares_those_that_have_converged_near_the_best():
    def odd_ones_converge(points, state, max_steps):
        yield Progress(points, points[:, 0], converged=points[:, 0] % 2 == 1, state=None, steps=0)

    rung = Rung(optimiser=odd_ones_converge, max_steps=1, max_unconverged=2, max_shortfall=7)
    assert_array_equal(search([rung])[-1].population.values, [39, 38, 37, 36, 35, 33])


def test_rounds_end_after_three_that_gain_nothing_and_keep_one_run_for_each_origin():
    def propose(elite, round_number):
        copies = elite.take(np.zeros(20, int))
        return copies._replace(points=copies.points + (round_number <= 4))

    rungs = [Rung(optimiser=standing_still, max_steps=1, surviving_share=0)]
    iteration = Iteration(propose=propose, min_gain=0.5, max_idle_rounds=3, patient_steps=np.inf)
    states = search(rungs, iteration)
    assert max(state.round for state in states) == 4 + 3
    assert_array_equal(states[-1].population.values, [43, *(38 - np.arange(FINALISTS - 1))])


@pytest.mark.parametrize(("late_min_gain", "last_round"), [(0, 9), (2, 4)])
def test_a_long_search_ends_at_a_round_that_gains_little(late_min_gain, last_round):
    def propose(elite, round_number):
        return elite._replace(points=elite.points + (round_number <= 8))

    iteration = Iteration(
        propose, min_gain=0.5, max_idle_rounds=3, patient_steps=4, late_min_gain=late_min_gain
    )
    states = search([Rung(optimiser=standing_still, max_steps=1)], iteration)
    assert max(state.round for state in states) == last_round


@pytest.mark.parametrize(
    ("at_best", "lead", "idle_rounds"),
    [
        ([0, 20, 30, 39], 50, 1),
        ([0, 20, 30, 39], 2, 3),
        ([20, 25, 30, 39], 50, 3),
        ([0, 1, 2, 3, 20, 30], 50, 3),
    ],
)
def test_one_idle_round_is_enough_if_many_starts_reach_an_unrivalled_best(
    at_best, lead, idle_rounds
):
    points = RESTARTS.points.copy()
    points[at_best] = points.max() + lead
    restarts = Population.of_restarts(points)
    rung = Rung(optimiser=standing_still, max_steps=1)
    iteration = Iteration(
        propose=lambda elite, _: elite,
        min_gain=0.5,
        max_idle_rounds=3,
        patient_steps=np.inf,
        is_confirmed=partial(is_confirmed, tolerance=0.1),
    )
    schedule = Schedule(first_population=restarts, rungs=[rung], iteration=iteration, final=rung)
    states = run_rounds(schedule, SearchState.initial(restarts, restarts.size))
    assert max(state.round for state in states) == 1 + idle_rounds
