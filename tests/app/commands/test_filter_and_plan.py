"""`filter` and `plan`, which give a row for each episode."""

import itertools
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.app.io import episode_blocks
from beliefjax.app.io.episode_results import EpisodeResults
from beliefjax.compute.profile import CPU, GPU, assuming
from beliefjax.data import log
from beliefjax.data.histories import tight_shape
from beliefjax.data.tables import sources
from beliefjax.errors import InputError, WriteError
from beliefjax.formats.logs import reader
from beliefjax.planning.plan import ExactPlanner
from tests import oracle
from tests.app.logs import SIGNALS
from tests.app.spies import record_calls


def test_an_impossible_episode_is_reported_and_spoils_no_other(program):
    Path("log.csv").write_text(SIGNALS)
    filtered = program.json("filter three-signals log.csv")
    assert filtered["log_likelihood"] is None
    assert [row["impossible_at"] for row in filtered["episodes"]] == [None, 1, None]
    assert_allclose(filtered["episodes"][0]["log_likelihood"], np.log(0.08))
    planned = program.json("plan three-signals log.csv --horizon 1 --out plan.csv")["episodes"]
    assert [row["action"] for row in planned] == ["guess-1", None, "guess-0"]
    assert_allclose(planned[2]["q_values"], [0, 64 / 65, 1 / 65])
    assert_allclose(pd.read_csv("plan.csv")["belief_1-after-3"], [0.8, np.nan, 1 / 65])
    assert "episode b at step 1" in program("filter three-signals log.csv").err


def test_a_passive_sequence_counts_steps_by_observation(program):
    Path("m.POMDP").write_text(
        "states: 2 actions: 1 observations: 3 T: 0 identity O: 0 1 0 0 0 1 0"
    )
    Path("log.csv").write_text("episode,observation\n0,2\n0,0\n1,0\n1,1\n2,1\n2,1\n")
    rows = program.json("filter m.POMDP log.csv")["episodes"]
    assert [row["impossible_at"] for row in rows] == [0, 1, None]
    assert_allclose(rows[2]["log_likelihood"], np.log(0.5))


def test_plan_without_a_log(program):
    (row,) = program.json("plan tiger --horizon 3")["episodes"]
    assert (row["belief"], row["action"]) == ([0.5, 0.5], "listen")
    assert_allclose(row["value"], 2.3098)


@pytest.mark.parametrize(
    ("dtype", "device"), [("float64", CPU), ("float32", CPU), ("float64", GPU)]
)
def test_a_ragged_log_in_many_blocks(dtype, device, program, monkeypatch):
    monkeypatch.setattr(episode_blocks, "_MAX_EPISODES", 16)
    monkeypatch.setattr(log, "_STEPS_AT_ONCE", 40)
    blocks = record_calls(monkeypatch, episode_blocks, "_filter_block")
    case = oracle.random_case(0, "joint", zeros=0, first=True)
    logs = oracle.random_logs(case, 0, batch=40)
    bj.save_model("m.npz", case.model)
    bj.write_log("log.parquet", case.model, logs)
    with assuming(device):
        line = f"plan m.npz log.parquet --horizon 2 --dtype {dtype} --out plan.parquet"
        summary = program(line).out
    assert len(summary.splitlines()) < 30
    assert len(blocks) == 3
    table = pd.read_parquet("plan.parquet")
    assert table.value.dtype == dtype
    for row in range(40):
        joint = oracle.paths(*oracle.step_matrices(case, logs, row))
        truth = oracle.q_values(case.kernel, case.reward, 0.9, oracle.marginal(joint, -1), 2)
        assert_allclose(table.q_values[row], truth, atol=1e-5 if dtype == "float32" else 1e-12)


@pytest.fixture
def many_blocks(program, monkeypatch):
    """A log of tiger, in three full blocks and a short one."""
    monkeypatch.setattr(episode_blocks, "_MAX_EPISODES", 16)
    rows = [f"{episode},listen,tiger-left\n" for episode in range(53) for _ in range(2)]
    Path("log.csv").write_text("episode,action,next_observation\n" + "".join(rows))


@pytest.mark.usefixtures("many_blocks")
@pytest.mark.parametrize("device", [CPU, GPU])
def test_blocks_share_a_shape_and_keep_their_order(device, program, monkeypatch):
    filtered = record_calls(monkeypatch, episode_blocks, "filter_histories")
    planned = record_calls(monkeypatch, ExactPlanner, "__call__")
    with assuming(device):
        rows = program.json("plan tiger log.csv --horizon 1")["episodes"]
    assert [row["episode"] for row in rows] == list(range(53))
    assert_allclose([row["belief"][0] for row in rows], 0.85**2 / (0.85**2 + 0.15**2))
    assert [histories.actions.shape for _, histories in filtered] == [(14, 2)] * 4
    if device.is_accelerator:
        assert [isinstance(beliefs, jax.Array) for _, beliefs, *_ in planned] == [True] * 4


@pytest.mark.usefixtures("many_blocks")
@pytest.mark.parametrize("failing_call", [2, 4])
@pytest.mark.parametrize(
    ("owner", "stage", "error"),
    [(episode_blocks, "_filter_block", InputError), (EpisodeResults, "_write_json", WriteError)],
)
def test_a_failure_on_another_thread_leaves_the_old_result(
    owner, stage, error, failing_call, program, monkeypatch
):
    calls, function = itertools.count(1), getattr(owner, stage)

    def failing(*arguments):
        if next(calls) == failing_call:
            raise error("it failed")
        return function(*arguments)

    monkeypatch.setattr(owner, stage, failing)
    Path("old.csv").write_text("old")
    assert "it failed" in program.refusal("filter tiger log.csv --out old.csv")
    assert sorted(path.name for path in Path().iterdir()) == ["log.csv", "old.csv"]
    assert Path("old.csv").read_text() == "old"


@pytest.mark.parametrize("last_action", ["listen", "shout"])
def test_the_filter_is_compiled_on_the_beginning_of_a_large_log(last_action, program, monkeypatch):
    monkeypatch.setattr(episode_blocks, "_MAX_EPISODES", 16)
    monkeypatch.setattr(sources, "ROWS_AT_ONCE", 50)
    monkeypatch.setattr(reader, "ROWS_IN_A_PIECE", 180)
    filtered = record_calls(monkeypatch, episode_blocks, "filter_histories")
    steps = pd.DataFrame({"episode": np.arange(36 * 9) // 9, "action": "listen"})
    steps.loc[len(steps) - 1, "action"] = last_action
    steps.assign(next_observation="tiger-left").to_parquet("log.parquet")
    line = "filter tiger log.parquet --out beliefs.csv"
    if last_action == "shout":
        assert '"shout" is not among' in program.refusal(line)
        assert not Path("beliefs.csv").exists()
        return
    program(line)
    assert [tight_shape(histories) for _, histories in filtered] == [(16, 9)] * (1 + 3)
    result = pd.read_csv("beliefs.csv")
    assert result.episode.tolist() == list(range(36))
    assert_allclose(result.log_likelihood, np.log((0.85**9 + 0.15**9) / 2))


def test_a_short_last_block_is_padded_to_the_shape_of_the_others():
    short = log.from_histories(bj.Histories.from_arrays(*np.zeros((2, 5, 3), int)))
    ((rows, histories),) = log.batches(short, np.arange(5), rows=64)
    assert rows.tolist() == list(range(5))
    assert histories.lengths.tolist() == [3] * 5 + [0] * 59


def test_leaves_without_alpha_vectors_are_refused(program):
    Path("policy.csv").write_text("action,probability\nlisten,1\n")
    refusal = program.refusal("plan tiger --horizon 1 --leaves policy.csv")
    assert "policy.csv: --leaves needs alpha vectors" in refusal
