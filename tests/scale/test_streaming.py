"""A log in pieces, on disk or in a folder, against the same log in memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beliefjax as bj
from beliefjax.data.streamed import concatenate
from beliefjax.data.tables import sources
from beliefjax.formats.logs import external_sort, reader
from beliefjax.learn import training_data

LABELS = [lambda i: i, lambda i: f"ep{i}", lambda i: f"{i}.0", lambda i: "x" if i == 17 else str(i)]


def frame(seed, episodes=20, label=LABELS[0]):
    random = np.random.default_rng(seed)
    lengths = random.geometric(0.15, episodes)
    size, steps = lengths.sum(), np.concatenate([np.arange(n) for n in lengths])
    columns = {"episode": [label(i) for i in np.repeat(range(episodes), lengths)], "step": steps}
    columns |= {"action": random.choice(["go", "stay"], size), "reward": random.normal(size=size)}
    return pd.DataFrame(columns | {"next_observation": random.integers(3, size=size)})


def contents(log):
    log = concatenate(list(log) if isinstance(log, bj.StreamedLog) else [log])
    steps = {role: column[:-1].tolist() for role, column in log.columns.items()}
    return log.episodes.tolist(), log.lengths.tolist(), steps, log.actions, log.observations


@given(st.integers(0, 99), st.sampled_from(LABELS), st.integers(1, 60), st.booleans())
def test_pieces_hold_whole_episodes_in_order(seed, label, rows, interleaved):
    data = frame(seed, label=label)
    with pytest.MonkeyPatch.context() as patch:
        for module in (sources, external_sort):
            patch.setattr(module, "ROWS_AT_ONCE", 13)
        stream = bj.stream_log(
            data.sample(frac=1, random_state=seed) if interleaved else data, rows=rows
        )
    assert contents(stream) == contents(bj.read_log(data))
    assert (stream.episodes, stream.steps) == (20, len(data))
    assert all(piece.lengths[:-1].sum() < rows for piece in stream)


def scatter(data, folder):
    """Files of three kinds, which cut through episodes."""
    (folder / "late").mkdir(parents=True)
    data[:30].to_csv(folder / "part-2.csv", index=False, sep=";")
    data[30:70].to_parquet(folder / "part-10.parquet")
    data[:0].to_csv(folder / "part-11.csv", index=False)
    data[70:].to_csv(folder / "late" / "part-0.tsv.gz", index=False, sep="\t")
    (folder / "_SUCCESS").touch()
    (folder / "._part-2.csv").write_bytes(b"\0\5")


def test_a_folder_is_one_log(tmp_path):
    scatter(data := frame(0), tmp_path)
    expected = contents(bj.read_log(data))
    assert contents(bj.read_log(tmp_path)) == contents(bj.stream_log(tmp_path, rows=25)) == expected


def test_a_fault_in_a_folder_names_its_file_and_line(tmp_path):
    data = frame(0)
    data.loc[3, "action"] = None
    scatter(data, tmp_path)
    with pytest.raises(bj.InputError, match=r"part-2\.csv:5: the action is empty"):
        bj.stream_log(tmp_path, rows=25)
    data[:5].drop(columns="reward").to_csv(tmp_path / "part-3.csv", index=False)
    with pytest.raises(bj.InputError, match=r"part-3\.csv: it has the columns"):
        bj.stream_log(tmp_path)


def test_each_file_with_no_episode_column_is_an_episode(tmp_path):
    for name, text in (("b.csv", "1\n0\n"), ("a.csv", "0\n0\n1\n")):
        (tmp_path / name).write_text(f"observation\n{text}")
    log = bj.read_log(tmp_path)
    assert (list(log.episodes), list(log.lengths)) == (["a.csv", "b.csv"], [2, 1])


def test_memory_does_not_grow_with_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "ROWS_AT_ONCE", 2**12)
    peaks = []
    for episodes in (4000, 32_000):
        frame(0, episodes).to_parquet(tmp_path / "a.parquet", row_group_size=2**14)
        tracemalloc.start()
        assert sum(map(len, bj.stream_log(tmp_path / "a.parquet", rows=2**12))) == episodes
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_a_fit_to_a_stream_is_that_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(training_data, "_SAMPLE", 2000)
    model = bj.load_model("tiger")
    bj.write_log(path := tmp_path / "a.parquet", model, bj.simulate(model, 0, 512, 10))
    stream, log = bj.stream_log(path, rows=1280), bj.read_log(path)
    found, expected = (bj.fit(one, initial=model) for one in (stream, log))
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
    assert found.bic == pytest.approx(expected.bic)
    np.testing.assert_allclose(found.model.reward, expected.model.reward, atol=0.1)
    rough = bj.fit(stream, initial=model, batch_size=128, steps=60)
    assert rough.log_likelihood == pytest.approx(expected.log_likelihood, abs=5)


@pytest.mark.parametrize("line", ["filter tiger log", "plan tiger log --horizon 2"])
def test_commands_give_the_same_in_pieces(line, program, tmp_path, monkeypatch):
    program("simulate tiger --episodes 50 --steps 4 --out a.csv")
    scatter(pd.read_csv("a.csv").sample(frac=1, random_state=0), tmp_path / "log")
    expected = program.json(line.replace("log", "a.csv"))
    monkeypatch.setattr(reader, "ROWS_IN_A_PIECE", 30)
    assert program.json(line) == expected


@pytest.mark.parametrize("keys", [["episode"], ["action", "step"]])
def test_partitions_and_links_hold_their_columns_and_rows(keys, tmp_path):
    model = bj.load_model("tiger")
    run = bj.simulate(model, 0, episodes=5, steps=3)
    run.to_frame(model).to_parquet(tmp_path / "real", partition_cols=keys)
    (tmp_path / "log").mkdir()
    for name in "ab":
        (tmp_path / "log" / name).symlink_to(tmp_path / "real")
    found = bj.read_log(tmp_path / "log", model).histories
    assert found.actions.tolist() == run.histories.actions.tolist()
    assert found.next_observations.tolist() == run.histories.next_observations.tolist()


def test_a_result_is_not_written_into_its_log(program, tmp_path):
    (tmp_path / "log").mkdir()
    program("simulate tiger --episodes 5 --steps 3 --out log/a.csv")
    for name in "ab":
        assert "part of the log" in program.refusal(f"filter tiger log --out log/{name}.csv")
