"""What each kind of result is said to advise."""

import re
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beliefjax as bj
from beliefjax.policies.alpha_vectors import dense_policy
from beliefjax.reports.advice.estimates import evaluation_answer, verdict
from beliefjax.reports.advice.fits import fit_answer
from beliefjax.reports.advice.plans import Tally, plan_answer
from beliefjax.reports.advice.solutions import action_regions, solution_answer
from beliefjax.reports.text import ranges_text, rounded_bounds_text
from tests.reports.labels import ACTIONS
from tests.reports.test_summaries import Page


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e3))
def test_rounded_bounds_are_still_bounds(lower, gap):
    upper = lower + gap * max(1, abs(lower) / 1000)
    ends = rounded_bounds_text(lower, upper).replace(",", "").split()[1::2]
    assert Decimal(ends[0]) <= Decimal(repr(lower)) < Decimal(repr(upper)) <= Decimal(ends[1])


def test_neighbours_become_a_range():
    assert ranges_text([9, 0, 1, 2, 3, 5, 6], "abcdefghij") == "a to d, f, g, j"


@given(st.integers(0, 1000))
def test_the_regions_are_those_of_the_best_vector(seed):
    random = np.random.default_rng(seed)
    vectors, actions = random.normal(size=(12, 2)), random.integers(3, size=12)
    regions = action_regions(dense_policy(vectors, actions, None))
    for p in random.uniform(size=50):
        (action,) = [action for action, low, high in regions if low <= p < high]
        assert action == actions[np.argmax(vectors @ [1 - p, p])]


def test_the_tiger_s_answer(tiger, solution):
    answer = solution_answer(solution, tiger)
    assert answer.lines[0].startswith("Begin with _listen.")
    assert answer.lines[1].endswith("is 19.37137.")
    assert [row["take"] for row in answer.rows] == [ACTIONS[2], ACTIONS[0], ACTIONS[1]]
    assert answer.advice.endswith("is 0.04 to 0.96")


def _plans(q_values, upper=None):
    q_values = np.array(q_values, float)
    bound = None if upper is None else "lower"
    return bj.Planned(q_values, q_values.max(axis=1), q_values.argmax(axis=1), bound, upper)


def test_plans_in_blocks_list_the_most_urgent_first():
    first = Tally.of(_plans([[0, 1], [5, 0], [0, 9]]), ["a", "b", "c"])
    second = Tally.of(_plans([[2, 0], [1, 4], [3, 0], [7, 0]]), ["d", "e", "f", "g"])
    answer = plan_answer(first.plus(second), ["run", "replace"], None)
    assert answer.lines[0] == "Of 7 episodes, the best action is replace for 3, run for 4."
    assert f"{31 / 7:.7g}" in answer.lines[1]
    assert [list(row.values()) for row in answer.rows] == [
        ["replace", 3, "c (9), e (3), a (1)"],
        ["run", 4, "nearest to switching: d (2), f (3), b (5), g (7)"],
    ]


def test_of_the_usual_action_s_many_episodes_those_nearest_to_switching_are_listed():
    stakes = np.random.default_rng(0).permutation(80) + 1
    q_values = np.stack([stakes, np.zeros(80)], axis=1)
    first, second = (Tally.of(_plans(q_values[k::2]), stakes[k::2]) for k in (0, 1))
    (row,) = plan_answer(first.plus(second), ["run", "replace"], None).rows
    assert "nearest to switching: 1 (1), 2 (2), 3 (3), 4 (4), 5 (5), and 75 more" in row.values()


def test_a_solver_that_was_cut_short_says_so_first(tiger, solution):
    early = replace(solution, lower=-20.0, stopped="time")
    assert solution_answer(early, tiger).lines[0].startswith("The bounds are far apart")


def test_a_bracket_says_where_it_proves_the_action():
    tally = Tally.of(_plans([[0, 4], [2, 1]], np.array([[3, 5], [3, 2.5]])), "ab")
    line = plan_answer(tally, ["run", "replace"], "lower").lines[1]
    assert "between 3 and 4." in line
    assert "best for 1 of 2;" in line


@pytest.mark.parametrize(
    ("interval", "advice"),
    [
        ((1, 2), "prefer a"),
        ((-2, -1), "prefer b"),
        ((-1, 1), "undecided"),
        ([np.nan] * 2, "undecided"),
    ],
)
def test_only_an_interval_that_excludes_zero_decides(interval, advice):
    assert verdict(interval, "a", "b", is_doubted=False).advice == advice


def test_an_evaluation_is_compared_with_the_log(evaluation):
    answer = evaluation_answer(evaluation)
    assert "worse than the behaviour policy, but see the warnings" in answer.lines[0]
    gain = float(re.search(r"gain of (\S+)", answer.lines[1])[1])
    assert gain == pytest.approx(evaluation.estimates["sndr"].value - evaluation.logged.value, 0.01)


def test_a_fit_that_did_not_converge_says_so_first(run):
    fitted = bj.fit(run.histories, 3, restarts=12, steps=3)
    answer = fit_answer(fitted)
    assert answer.lines[1].startswith("Do not rely on it")
    staying = np.diagonal(fitted.parameters["transition"][0])
    stays = [list(row.values())[1] for row in answer.rows]
    assert stays == ["for ever" if p > 1 - 1e-6 else f"{1 / (1 - p):,.1f}" for p in staying]


def test_a_sweep_leads_with_where_the_advice_changes_on_its_page(program):
    """With one decision left, opening beats listening once the other door is 90% likely."""
    tiger = bj.load_model("tiger")
    for name, left in (("even", 0.5), ("likely", 0.8), ("sure", 0.95)):
        bj.save_model(f"{name}.npz", replace(tiger, start=np.array([left, 1 - left])))
    with open("a.toml", "w") as file:
        file.write(
            'task = "plan"\nhorizon = 1\nsweep.model = ["even.npz", "likely.npz", "sure.npz"]'
        )
    printed = program("run a.toml").out.splitlines()
    change = (
        'Between model = likely.npz and sure.npz, the advice changes from "listen" to "open-right".'
    )
    assert printed[:2] == ["[plan]", change]
    assert ["sure.npz", "open-right", "4.5"] in [line.split() for line in printed]
    with open("runs/a/report.html", encoding="utf-8") as file:
        page = Page(file.read())
    assert page.text.index(change) < page.text.index("All results")
    assert "B: open-right" in " ".join(page.images["plan: value"].itertext())
