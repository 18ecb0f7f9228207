import gzip

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import beliefjax as bj
from beliefjax.data.tables import sources
from tests import oracle

ROWS = [
    "1,0,listen,-1,tiger-left",
    "1,1,listen,-1,",
    "1,2,open-right,10,tiger-right",
    "2,0,listen,-1,tiger-right",
]
HEADER = "episode,step,action,reward,next_observation"
CLEAN = "\n".join([HEADER, *ROWS, ""])


@pytest.fixture
def read(tmp_path):
    def read(content, model="tiger", **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        model = bj.load_model(model, rewards_seen=True) if isinstance(model, str) else model
        return bj.read_log(path, model, **options)

    return read


def assert_is_clean(log):
    logs = log.histories
    assert_array_equal(log.episodes, [1, 2])
    assert_array_equal(logs.lengths, [3, 1])
    assert_array_equal(logs.actions, [[0, 0, 2], [0, 0, 0]])
    assert_array_equal(logs.next_observations, [[0, bj.UNSEEN, 1], [1, 0, 0]])
    assert_array_equal(logs.rewards, [[-1, -1, 10], [-1, 0, 0]])
    assert logs.initial_observations is None


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("-1", "-1,0"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons, and commas in a header": CLEAN.replace(",", ";").replace(
        "\n", ";a, b, c, d, e, f, g\n", 1
    ),
    "byte-order mark": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "minus sign": CLEAN.replace("-1", "−1"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "title": "Tiger, by episode,,,\n,,,,\n\n" + CLEAN,
    "title in Latin-1": ('5" café\n' + CLEAN).encode("latin-1"),
    "empty rows": CLEAN.replace("\n2", "\n,,,,\n\n2") + ",,,,\n",
    "case and spaces": CLEAN.upper().replace("_", " ").replace(",", " , "),
    "shuffled": "\n".join([HEADER, *ROWS[::-1]]),
    "indices as floats": CLEAN.replace("listen", "0.0").replace("tiger-right", "1"),
    "from R": CLEAN.replace("-1,\n", "-1,NA\n").replace("listen", '"listen"'),
    "short row": CLEAN.replace("-1,\n", "-1\n"),
    "other columns": "".join(f'"a,\nb",{line},\n' for line in ROWS).join(
        ["," + HEADER + ",\n", ""]
    ),
    "times": "\n".join([HEADER, *(f"{r[:2]}2024-01-1{r[2]} 09:00{r[3:]}" for r in ROWS[::-1])]),
    "observation before the action": (
        "episode,observation,action,reward\n1,,listen,-1\n1,tiger-left,listen,-1\n"
        "1,,open-right,10\n1,tiger-right,,\n2,,listen,-1\n2,tiger-right,,\n"
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them(variant, read, monkeypatch):
    monkeypatch.setattr(sources, "ROWS_AT_ONCE", 2)
    assert_is_clean(read(VARIANTS[variant]))


def test_frames_and_other_headers(read, tmp_path):
    renamed = CLEAN.replace("next_observation", "observation").replace("episode", "Id")
    columns = {"next_observation": "observation", "episode": "id"}
    assert_is_clean(read(renamed + ",,,,\n", columns=columns))
    frame = pd.read_csv(tmp_path / "log.csv")
    for source in (frame, frame.astype({"action": "category"}), pl.read_csv(tmp_path / "log.csv")):
        assert_is_clean(
            bj.read_log(source, bj.load_model("tiger", rewards_seen=True), columns=columns)
        )


@pytest.mark.parametrize("form", ["factored", "joint"])
@pytest.mark.parametrize("name", ["log.csv", "log.tsv.gz", "log.parquet", "log.parquet.gz"])
def test_ragged_histories_survive_writing(form, name, tmp_path):
    case = oracle.random_case(0, form, first=True)
    model = case.model.with_names(actions=["=1+1", "'-x"], observations=['a,"b"', "NA"])
    logs = oracle.random_logs(case, 0)
    bj.write_log(tmp_path / name, model, logs)
    copy = bj.read_log(tmp_path / name, model).histories
    for part in ("actions", "next_observations", "lengths", "initial_observations"):
        assert_array_equal(getattr(copy, part), getattr(logs, part))
    if form == "joint":
        assert_array_equal(copy.rewards[logs.active], logs.rewards[logs.active])
    if name == "log.csv":
        assert set(pd.read_csv(tmp_path / name).action.dropna()) == {"'=1+1", "''-x"}


def test_labels_are_names_and_not_positions(read):
    model = bj.load_model("random:2,1,3").with_names(observations=[5, 1, 2])
    log = read('next_observation\n1\n\n2\n5\n""\n', model)
    assert_array_equal(log.histories.next_observations, [[1, 2, 0, bj.UNSEEN]])
    with pytest.raises(bj.InputError, match=r'log.csv:3: the next_observation "0" is not among'):
        read("next_observation\n1\n0\n", model)


def test_a_passive_sequence_starts_with_an_observation(read):
    logs = read("note,observation\nmon,2\ntue,\nwed,0\n", bj.load_model("random:2,1,3")).histories
    on_host = jax.tree.map(np.ndarray.tolist, jax.device_get(logs))
    assert on_host == bj.Histories([[0, 0]], [[bj.UNSEEN, 0]], None, [2], [2])


def test_episodes_come_in_natural_order(read):
    log = read("episode,action,next_observation\np10,0,0\np9,0,1\nalf,0,0\np10,1,1\n")
    assert list(log.episodes) == ["alf", "p9", "p10"]
    assert_array_equal(log.histories.actions[2], [0, 1])


def test_a_missing_step_is_mentioned(read):
    with pytest.warns(UserWarning, match="log.csv:4: step 5 follows step 1"):
        read(CLEAN.replace("1,2,", "1,5,"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("next_", ""), ":2: .*next_observation"),
        ("title\n\n" + CLEAN + "\n,,,,\n3,0,shout,-1,0", ':10: the action "shout" is not among'),
        (CLEAN + "3,0,listen,-1,2", ':6: the next_observation "2" is not among'),
        (CLEAN + "3,0,listen,-1,-1", ':6: the next_observation "-1" is not among'),
        (CLEAN + "3,0,listen,7,0", ":6: the reward 7 is not among"),
        (CLEAN + "3,0,listen,much,0", ':6: the reward "much" is not a number'),
        (CLEAN + '3,0,listen,"1,000",0', ":6: .*thousands"),
        (CLEAN + "3,0,listen,-1,0,0", ":6: .*more cells"),
        (CLEAN + CLEAN, ":6: the header is repeated"),
        ("title\n" + CLEAN + "3,0,listen,-1,0,,,,,,1", ":7: "),
        (CLEAN + '3,0,"listen,-1,0\n3,1,listen,-1,0', ":6: a quote"),
        (CLEAN + ",0,listen,-1,0", ":6: the episode is empty"),
        (CLEAN + "3,,listen,-1,0", ":6: the step is empty"),
        (CLEAN + "1,1,listen,-1,0", ":6: step 1 of this episode is also at .*log.csv:3"),
        (CLEAN.replace("1,1,listen", "1,1,"), ":3: the action is empty"),
        ("observation,action,next_observation\n,0,0\n1,0,0", ":3: .*not the next_observation"),
        (CLEAN.replace("action", "move"), ": it has no action column"),
        (CLEAN.replace("reward", "Action"), ': 2 columns are named "action"'),
        (HEADER, ": the table has no rows"),
        ("a,b\n1,2", ": no row names any"),
        ("", ": .*it is empty"),
        (b"PAR1 cut short", ": cannot be read"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], ": the gzip data are cut short"),
    ],
)
def test_a_fault_is_named_with_its_line(content, message, read):
    with pytest.raises(bj.InputError, match=f"log.csv{message}"):
        read(content)


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("episode_id,step,action,reward,next_observation", "episode"),
        ("Patient ID,step,action,reward,next_observation", "episode"),
        ("episode,timestep,action,reward,next_observation", "step"),
        ("episode,step,action,rew,next_observation", "reward"),
    ],
)
def test_a_header_that_nearly_matches_is_pointed_out(read, header, role):
    text = "\n".join([header, *ROWS[:3]])
    with pytest.warns(UserWarning, match=f"no {role} column"):
        read(text)
    assert len(read(text, columns={role: ""})) == 1


def test_rewards_alone_do_not_hide_a_missing_observation_column(read):
    text = CLEAN.replace("next_observation", "heard")
    with pytest.raises(bj.InputError, match="no observation or next_observation"):
        read(text)
    assert len(read(text, columns={"next_observation": ""})) == 2


def test_footers_and_missing_episodes_do_not_pass_as_episodes(read):
    text = "episode,action,next_observation\n1,listen,tiger-left\n"
    with pytest.warns(UserWarning, match='log.csv:3: the episode "Total"'):
        read(text + "Total,,\n")
    with pytest.raises(bj.InputError, match=":3: the episode is missing"):
        read(text + "NA,listen,tiger-left\n")


@pytest.mark.parametrize(
    "stem", ["170000000000000000{}", "2024-01-01T10:00:00.12345678{}", "2024-01-01 10:00:0{} UTC"]
)
def test_steps_from_a_clock_keep_their_order(read, stem):
    log = read(f"step,action,next_observation\n{stem.format(2)},1,0\n{stem.format(1)},2,0")
    assert_array_equal(log.histories.actions, [[2, 1]])


def test_a_frame_may_have_an_index_and_mixed_cells():
    columns = {"episode": [2, 1], "action": ["listen", 2], 7: [0, 1]}
    frame = pd.DataFrame(columns).set_index("episode")
    log = bj.read_log(frame, bj.load_model("tiger"), columns={"next_observation": "7"})
    assert_array_equal(log.histories.actions, [[2], [0]])


def test_a_passive_log_adapts_its_model():
    model = bj.load_model("random:3,1,2")
    log = bj.read_log(pd.DataFrame({"observation": [True]}), model)
    expected = np.log(model.start @ model.kernel.emission.dense()[0, :, 1])
    assert bj.log_likelihood(log.adapt(model), log.histories)[0] == pytest.approx(expected)


def test_an_accent_is_one_letter_however_it_was_typed():
    both = ["caf\u00e9", "cafe\u0301"]
    table = pl.DataFrame({"episode": both, "action": both, "next_observation": ["0", None]})
    log = bj.read_log(table)
    assert (list(log.episodes), log.actions) == (both[:1], (both[0],))
    model = bj.load_model("random:2,2,2").with_names(actions=["tea", both[1]])
    assert bj.read_log(table, model).histories.actions.tolist() == [[1, 1]]


@pytest.mark.parametrize("names", [["0", "1", "2"], ["2", "0", "1"], ["c", "b", "a"]])
@pytest.mark.parametrize("shuffled", [False, True])
def test_integer_columns_read_as_their_text_does(names, shuffled, monkeypatch):
    monkeypatch.setattr(sources, "ROWS_AT_ONCE", 256)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "episode": np.arange(1200) // 300,
            "step": np.arange(1200) % 300 - 100,
            "action": rng.integers(0, 3, 1200),
            "next_observation": rng.choice([0, 2], 1200),
        }
    )
    model = bj.load_model("random:2,3,3").with_names(actions=names, observations=names)
    given = frame.sample(frac=1, random_state=0) if shuffled else frame
    for known in (model, None):
        expected = bj.read_log(frame.astype(str), known)
        pieces = list(bj.stream_log(given, known, rows=500))
        assert len(pieces) == 2
        assert pieces[0].observations == expected.observations
        for role, column in expected.columns.items():
            assert np.array_equal(np.concatenate([log.columns[role] for log in pieces]), column)
    frame.loc[700, "action"] = 3
    with pytest.raises(bj.InputError, match=r'row 700 .*"3" is not among'):
        bj.read_log(frame, model)
