"""Formulas, files as people save them, and what is said of bad data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import beliefjax as bj

SAMPLES = Path(__file__).parents[1] / "samples"
STAGES = [
    bj.Stage("first", covariates=["age", "site"], baseline="age + site", contrast="age"),
    bj.Stage(
        "second",
        covariates=["better"],
        baseline="age * first",
        contrast="first",
        eligible="better == 'no'",
    ),
]


def clinic():
    i = np.arange(240)
    data = pd.DataFrame({"age": 20.5 + i % 41, "site": np.array(["north", "south", "west"])[i % 3]})
    data["first"], data["better"] = (
        np.where(i // 3 % 2, "pill", "talk"),
        np.where(i % 7 < 2, "yes", "no"),
    )
    data["second"] = pd.Series(np.where(i // 6 % 2, "add", "switch")).where(data.better == "no")
    talk, switch = data["first"] == "talk", data.second == "switch"
    return data.assign(
        y=talk * (40 - data.age) / 8 + switch * (2.0 * talk - 1) + np.sin(i).round(2)
    )


def learn(data, stages=STAGES, **options):
    return bj.learn_regime(data, stages, "y", resamples=0, **options)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ age + age", "age"),
        ("age * site - age:site", "age site[south] site[west]"),
        ("age:site", "age:site[north] age:site[south] age:site[west]"),
        ("(age + better)^2", "age better[yes] age:better[yes]"),
        ("AGE + log(`age`) + I(age > 30 & site != 'west')", "AGE log(age) I(age>30&site!='west')"),
    ],
)
def test_formulas_make_r_s_terms(formula, terms):
    found = learn(clinic(), [bj.Stage("first", baseline=formula)]).stages[0].baseline
    assert [name.replace(" ", "") for name in found] == ["Intercept", *terms.split()]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"baseline": "__import__('os').getcwd()"}, 'cannot call "__import__"'),
        ({"baseline": "age +"}, "ends too soon"),
        ({"baseline": "(" * 999 + "age" + ")" * 999}, "nests over 50 deep"),
        ({"baseline": "agee"}, 'no column is named "agee"'),
        ({"contrast": "better"}, "better is a covariate of second, so it was not known"),
        ({"propensity": "y"}, "y is the outcome, so it was not known"),
        ({"baseline": "first"}, "first is the treatment of stage 1, so it was not known"),
        ({"baseline": "age + I(2 * age)"}, r"I\(2 \* age\) is collinear with age"),
        ({"baseline": "log(age - 30)"}, r"row 0.*log\(age - 30\) is not a finite number"),
        ({"eligible": "site == 'nroth'"}, "site is never 'nroth'"),
        (
            {"feasible": {"pill": "age > 30"}},
            'first is pill, which is feasible only where "age > 30"',
        ),
    ],
)
def test_a_bad_stage_is_named(change, message):
    with pytest.raises(bj.InputError, match=message):
        learn(clinic(), [replace(STAGES[0], **change), STAGES[1]])


@pytest.mark.parametrize("column", ["age", "site", "first", "better", "y"])
def test_an_empty_cell_is_named_with_its_line(column, tmp_path):
    data = clinic()
    data.loc[10, column] = None
    data.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(bj.InputError, match=f"a.csv:12: {column} is empty"):
        learn(tmp_path / "a.csv")


def test_a_slip_in_a_column_of_numbers_does_not_make_it_a_category():
    data = clinic().astype({"age": str})
    data.loc[3, "age"] = "4o"
    with pytest.raises(bj.InputError, match=r'row 3.*age "4o" is not a number'):
        learn(data)


@pytest.mark.parametrize(
    "save",
    [
        lambda d: d.to_csv(sep=";", decimal=",", na_rep="NA"),
        lambda d: (
            "\ufeffThe trial\r\n\r\n" + d.rename(columns=str.upper).to_csv(sep="\t", na_rep=".")
        ),
        lambda d: d.to_csv(index=False).replace("\n", "\n,,,,,\n").replace(",", ", "),
    ],
)
def test_ordinary_files_give_the_clean_result(save, tmp_path):
    (tmp_path / "a.csv").write_text(save(clinic()), "utf-8")
    assert learn(tmp_path / "a.csv").stages == learn(clinic()).stages


NEW = pd.DataFrame({"age": [25, 55, 25, 55], "site": "west", "better": ["no", "no", "yes", None]})
ADVICE = {"first": ["talk", "pill", "talk", "pill"], "second": ["switch", "add", None, None]}


def test_a_regime_reads_as_rules_and_survives_saving(tmp_path):
    regime = learn(clinic()).regime
    bj.save_regime(tmp_path / "r.npz", regime)
    loaded = bj.load_regime(tmp_path / "r.npz")
    assert str(loaded) == str(regime)
    assert "give talk if age < 4" in str(regime)
    assert "where better == 'no':\n  give switch if first is talk, and otherwise add" in str(regime)
    assert bj.recommend(loaded, NEW) == ADVICE
    assert bj.recommend(loaded, NEW.assign(first="pill"))["second"][:2] == ["add", "add"]
    with pytest.warns(UserWarning, match="row 1.*age is empty; no first is recommended for 1 of 4"):
        assert bj.recommend(loaded, NEW.assign(age=[25, None, 25, 55]))["second"][1] is None
    with pytest.raises(bj.InputError, match='needs a column named "age"'):
        bj.recommend(loaded, NEW[["better"]])


def test_stored_regimes_of_version_1_open():
    assert bj.recommend(bj.load_regime(SAMPLES / "regime-1-linear.npz"), NEW) == ADVICE
    table = bj.load_regime(SAMPLES / "regime-1-table.npz")
    assert bj.recommend(table, NEW.assign(young=NEW.age < 40)) == ADVICE
    with pytest.raises(bj.InputError, match="regime"):
        bj.load_regime(SAMPLES / "model-1-joint.npz")


def test_a_minus_negates_a_column():
    negated = bj.learn_regime(clinic().eval("y = -y"), STAGES, "-y", resamples=0)
    assert negated.stages == learn(clinic()).stages


def test_a_printed_score_names_the_level_that_counts():
    regime = learn(clinic(), [STAGES[0], replace(STAGES[1], contrast="first + age")]).regime
    assert "× [first is talk]" in str(regime)


def test_new_people_in_another_coding_are_not_advised_silently():
    regime = learn(clinic()).regime
    with pytest.raises(bj.InputError, match="compares better with 'no', and here it is 0"):
        bj.recommend(regime, NEW.assign(better=0))
    with pytest.warns(UserWarning, match="first is none of pill, talk"):
        assert bj.recommend(regime, NEW.assign(first="rest"))["second"] == [None] * 4
    with pytest.warns(UserWarning, match="no column better"):
        bj.recommend(regime, NEW[["age"]])
