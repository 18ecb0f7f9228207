"""The methods with formulas, against closed forms and known truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import beliefjax as bj
from experiments.regime_checks import EFFECT, TRIAL_STAGES, TRIALS, confounded, formulas, trial

METHODS = ["q-learning", "g-estimation", "dwols"]


def learn(data, stages, **options):
    return bj.learn_regime(data, stages, "Y", **{"resamples": 0} | options)


def contrasts(found):
    return np.concatenate([[*stage.contrast.values()] for stage in found.stages])


@pytest.fixture(scope="module")
def many():
    return confounded(np.random.default_rng(0), 30_000).to_pandas()


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("right", [(True, False), (False, True), (False, False)])
def test_one_right_model_is_enough(many, method, right):
    errors = contrasts(learn(many, formulas(*right), method=method, folds=0)) - EFFECT * 2
    assert (np.abs(errors).max() < 0.1) == any(right)


@pytest.mark.parametrize("right", [(True, False), (False, True)])
def test_the_augmented_value_needs_one_right_model(many, right):
    best = {"best": ["X1 > -0.5", "X2 > -0.5"]}
    stages = formulas(*right)
    stages[1] = replace(
        stages[1], baseline=f"{stages[1].baseline} + {stages[0].baseline} + A1 * X1"
    )
    found = bj.value_regimes(many, stages, "Y", best, resamples=0)["best"].estimates
    assert found["aipw"].value == pytest.approx(8 / 3, abs=0.07)
    good, bad = ("standardisation", "ipw")[:: 1 if right[0] else -1]
    assert found[good].value == pytest.approx(8 / 3, abs=0.07) != found[bad].value


@pytest.mark.parametrize("method", METHODS)
def test_whole_weights_are_repeated_rows(many, method):
    data = many[:300].assign(w=np.arange(300) % 4)
    weighted = learn(data, formulas(False, True), method=method, weights="w")
    repeated = learn(data.loc[data.index.repeat(data.w)], formulas(False, True), method=method)
    assert contrasts(weighted) == pytest.approx(contrasts(repeated))
    assert weighted.value == pytest.approx(repeated.value)
    assert "give it as counts" in weighted.warnings[0]


@pytest.mark.parametrize("method", METHODS[1:])
def test_three_treatments_with_one_not_always_feasible(method):
    random, n = np.random.default_rng(1), 30_000
    x, ill = random.normal(size=n), random.random(n) < 0.3
    chances = softmax([0 * x, x, np.where(ill, -np.inf, -x)], 0)
    a = (random.random(n) > chances.cumsum(0)).sum(0)
    y = np.sin(2 * x) + np.choose(a, [0, x, 1 - x]) + random.normal(size=n)
    data = pd.DataFrame({"x": x, "ill": ill, "A": np.array(["diet", "drug", "surgery"])[a], "Y": y})
    stages = [
        bj.Stage("A", baseline="x", contrast="x", propensity="x", feasible={"surgery": "not ill"})
    ]
    found = learn(data, stages, method=method, folds=0)
    truth = {"A[drug]:Intercept": 0, "A[drug]:x": 1, "A[surgery]:Intercept": 1, "A[surgery]:x": -1}
    assert found.stages[0].contrast == pytest.approx(truth, abs=0.1)
    new = pd.DataFrame({"x": [-1, -1, 2], "ill": [False, True, False]})
    assert bj.recommend(found.regime, new) == {"A": ["surgery", "diet", "drug"]}


def test_people_who_were_not_randomised_again_carry_their_outcome_back(many):
    data = many[:400].copy()
    data.loc[data.X1 > 1, ["X2", "A2"]] = np.nan
    found, again = learn(data, formulas(False, False)), data.A2.notna()

    def maximum(x, a, y):
        b = np.linalg.lstsq(np.c_[x**0, x, a, a * x], y)[0]
        return b[0] + b[1] * x + (b[2] + b[3] * x).clip(0)

    passed = data.Y.copy()
    passed[again] = maximum(*data[again][["X2", "A2", "Y"]].T.to_numpy())
    assert found.value == pytest.approx(maximum(data.X1, data.A1, passed).mean())
    assert [sum(stage.recommended.values()) for stage in found.stages] == [400, again.sum()]
    assert any(f"The {(~again).sum()} with no A2" in line for line in found.assumptions)


def test_people_who_left_are_weighed_for_and_never_dropped_silently(many):
    data, stages = many.copy(), formulas(False, True)
    gone = np.random.default_rng(2).random(len(data)) < 1 / (1 + np.exp(2 - data.X1**2))
    data.loc[gone, ["X2", "A2", "Y"]] = np.nan
    with pytest.raises(bj.InputError, match=r"Y is empty.*give A1 a censoring formula"):
        learn(data, stages)
    stages[0] = replace(stages[0], censoring="I(X1^2)")
    best = {"best": ["X1 > -0.5", "X2 > -0.5"]}
    found = bj.value_regimes(data, stages, "Y", best, resamples=0)["best"].estimates
    values = [found["ipw"].value, found["aipw"].value, learn(data, stages, method="dwols").value]
    assert values == pytest.approx([8 / 3] * 3, abs=0.12)
    assert learn(data, stages, method="dwols", subset="known(Y)").value < 2.4


def test_a_regime_learned_from_noise_is_optimistic_and_its_cross_fitted_value_is_not():
    terms, values = " + ".join(f"x{i}" for i in range(12)), []
    for seed in range(20):
        random = np.random.default_rng(seed)
        data = pd.DataFrame(random.normal(size=(200, 13)), columns=[*terms.split(" + "), "Y"])
        found = learn(data.assign(A=np.arange(200) % 2), [bj.Stage("A", contrast=terms)])
        values.append([found.value, found.cross_fitted_value] - data.Y.mean() * np.ones(2))
    own, crossed = np.mean(values, 0)
    assert own > 0.15 > 0.06 > abs(crossed)


def test_intervals_match_the_sandwich_and_resample_fewer_where_a_maximum_is_in_doubt():
    data = trial(TRIALS["no last-stage effect"], np.random.default_rng(0), 500).to_pandas()
    found = learn(data, TRIAL_STAGES, resamples=2000)
    a1, a2 = (data.A1 + 1) / 2, (data.A2 + 1) / 2
    design = np.c_[a1**0, data.X1, a1, data.X1 * a1, data.X2, a2, a2 * data.X2, a2 * a1]
    solver = np.linalg.pinv(design)
    errors = np.linalg.norm(solver * (data.Y - design @ solver @ data.Y).to_numpy(), axis=1)[5:]
    widths = np.ptp([*found.stages[1].intervals.values()], axis=1)
    assert widths == pytest.approx(3.92 * errors, rel=0.08)
    assert 500 ** (1 / 1.1) - 1 < found.stages[0].resample_size < 400
    assert found.stages[1].resample_size == 500
    clear = learn(data.assign(Y=data.Y + 5 * data.A2), TRIAL_STAGES, resamples=2000)
    assert [stage.resample_size for stage in clear.stages] == [500, 500]


def test_direct_search_finds_the_rule_that_a_wrong_regression_misses(single):
    random = np.random.default_rng(0)
    x, a = random.uniform(-2, 2, 3000), random.integers(2, size=3000)
    y = a * np.where(x > 1, 6, -0.7) + 0.3 * random.normal(size=3000)
    data, stages = pd.DataFrame({"x": x, "A": a, "Y": y}), [bj.Stage("A", contrast="x")]
    found = learn(data, stages, method="direct", resamples=40)
    cuts = [-np.divide(*contrasts(one)) for one in (found, learn(data, stages))]
    assert cuts[1] < 0 < 0.7 < cuts[0] < 1.05
    assert found.interval[0] < 1.47 < found.interval[1]
    assert found.cross_fitted_value == pytest.approx(1.45, abs=0.15)


def test_a_propensity_model_that_separates_is_named_and_gives_bounds(many):
    data = many[:2000].assign(frail=lambda d: (d.X2 > 1.5) * 1)
    data.loc[data.frail == 1, "A2"] = 0
    stages = [bj.Stage("A2", baseline="X2", propensity="X2 + frail")]
    found = learn(data, stages)
    assert not found.identified
    assert "the propensity model of A2 separates on frail" in found.warnings
    assert str(found.support.unsupported[0]) == "A2 = 1 where frail is 1"
    each = bj.value_regimes(data, stages, "Y", {"all": [1], "fit": ["not frail"]}, resamples=0)
    assert [one.identified for one in each.values()] == [False, True]
    assert np.ptp(each["all"].bounds) == pytest.approx(data.frail.mean() * np.ptp(data.Y))


def test_a_treatment_that_was_not_random_needs_a_propensity_formula(many):
    found = learn(many[:2000], [bj.Stage("A1", baseline="X1")], method="dwols")
    assert "it depends on X1; give it one" in found.warnings[0]


def test_dwols_says_when_its_baseline_lacks_a_term_of_the_contrast(many):
    found = learn(many[:500], [bj.Stage("A1", contrast="X1", propensity="X1")], method="dwols")
    assert "the baseline of A1 lacks X1" in found.warnings[0]


def smart(loss):
    """Responders have no second decision. It is best to give 0 and then 1, which earns 2.5."""
    random, n = np.random.default_rng(5), 40_000
    a1, a2 = random.integers(2, size=(2, n))
    resp = 1.0 * (random.random(n) < 0.5 - 0.4 * a1)
    y = 4 * resp + 0.5 * a1 + (1 - resp) * a2 + 0.3 * random.normal(size=n)
    data = pd.DataFrame({"a1": a1, "resp": resp, "a2": np.where(resp, np.nan, a2), "Y": y})
    for columns, condition in loss:
        data.loc[(random.random(n) < 0.3) & data.eval(condition), columns.split()] = np.nan
    return data


@pytest.mark.parametrize("method", ["tabular", "dwols"])
@pytest.mark.parametrize(
    "loss",
    [
        [("a2 Y", "a1 >= 0")],
        [("a2 Y", "resp == 0")],
        [("resp a2 Y", "a1 >= 0"), ("a2 Y", "resp == 0"), ("Y", "a1 >= 0")],
    ],
)
def test_leaving_at_any_moment_of_a_smart(loss, method):
    stages = [
        bj.Stage("a1", censoring="1"),
        bj.Stage("a2", baseline="a1", eligible="resp == 0", censoring="1"),
    ]
    data = smart(loss)
    found, lifted = (learn(x, stages, method=method) for x in (data, data.assign(Y=data.Y + 100)))
    assert [found.value, found.cross_fitted_value] == pytest.approx([2.5, 2.5], abs=0.04)
    assert lifted.cross_fitted_interval == pytest.approx(np.add(found.cross_fitted_interval, 100))
    kind = "tabular" if method == "tabular" else "regression"
    given = bj.value_regimes(data, stages, "Y", {"it": [0, 1]}, method=kind, resamples=0)["it"]
    assert [x.value for x in given.estimates.values()] == pytest.approx([2.5] * 3, abs=0.04)


def test_doubtful_empty_treatments_are_warned_of():
    stages = [bj.Stage("a1", censoring="1"), bj.Stage("a2", eligible="resp == 0", censoring="1")]
    assert "are eligible for a2" in learn(smart([("a2", "resp == 0")]), stages).warnings[0]
    stages[1] = replace(stages[1], eligible=None)
    assert "with eligible" in learn(smart([("Y", "a1 >= 0")]), stages).warnings[0]
