"""The value of a policy with the fit's error, through `fit`, `actions`, `solve` and `simulate`."""

import csv
from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import beliefjax as bj

SAMPLE = Path(__file__).parents[2] / "samples" / "model-1-fitted.npz"
"""The result of FIT --errors on the log below. Never write it again."""
FIT = "fit log.csv --states 1 --restarts 1"
REWARDS = np.sin(np.arange(400.0)).reshape(200, 2)
ERROR = REWARDS[:, 0].std() / np.sqrt(200)


@pytest.fixture
def _files(program):
    rows = [f"{k},{'ab'[k % 2]},seen,{reward}\n" for k, reward in enumerate(REWARDS.ravel())]
    Path("log.csv").write_text("episode,action,next_observation,reward\n" + "".join(rows))
    Path("a.csv").write_text("action,probability\na,1\n")


pytestmark = pytest.mark.usefixtures("_files")


def test_simulate_gives_the_interval_of_a_mean(program):
    line = f"simulate {SAMPLE} --policy a.csv --steps 1 --no-chosen"
    found = program.json(line)["value_interval"]
    assert found["interval"] == approx(REWARDS[:, 0].mean() + np.array([-1, 1]) * 1.959964 * ERROR)
    (sensitivity,) = found["sensitivities"]
    assert (sensitivity["parameter"], sensitivity["effect"]) == ("reward[a, 0]", approx(ERROR))
    assert "most sensitive to reward[a, 0]" in program(line).out
    assert "value_interval" not in program.json(f"{line} --no-interval")


def test_simulate_says_what_its_interval_leaves_out(program):
    program(f"{FIT} --out model.npz")
    printed = program("simulate model.npz --policy a.csv --steps 1").out
    assert "only the simulation's noise" in printed
    assert "fit with --errors" in printed
    program("convert model.npz plain.npz")
    assert "fit" not in program("simulate plain.npz --policy a.csv --steps 1").out


@pytest.mark.slow
def test_a_study_carries_the_errors_through_declared_actions(program):
    Path("study.toml").write_text(
        'tasks.fit = { log = "log.csv", states = 1, restarts = 1, errors = true }\n'
        'tasks.actions = { model = "@fit", actions = { a = { cost = 2 }, b = { cost = 2 } } }\n'
        'tasks.solve = { model = "@actions", horizon = 1, seed = 0 }\n'
    )
    found = program.json("run study.toml --folder run")["cases"][0]["tasks"]["solve"]
    fitted = bj.fit(bj.read_log("log.csv"), states=1, restarts=1)
    expected = bj.value_interval(fitted, bj.solve(fitted.model, horizon=1))
    ends = [expected.lower - 2, expected.upper - 2]
    assert found["value_interval"]["interval"] == approx(ends)
    assert found["value_interval"]["optimism"] > ERROR / 2

    with open("run/results.csv") as file:
        rows = {row["quantity"]: row for row in csv.DictReader(file) if row["task"] == "solve"}
    assert [float(rows["policy_value"][end]) for end in ("lower", "upper")] == approx(ends)
    assert (rows["value"]["ends"], rows["policy_value"]["ends"]) == ("bounds", "interval")
    assert (
        "The parameters that the value is most sensitive to" in Path("run/report.html").read_text()
    )


def test_an_action_that_was_never_logged_has_no_interval(program):
    program(f"{FIT} --actions c,a,b --errors --out model.npz")
    Path("c.csv").write_text("action,probability\nc,1\n")
    printed = program("simulate model.npz --policy c.csv --steps 1 --report page.html --json")
    assert "does not identify the policy's value" in printed.err
    assert '"interval":[null,null]' in printed.out
