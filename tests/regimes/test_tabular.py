"""The recursion over whole histories, against an enumeration of every regime."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beliefjax as bj

QUICK = {"method": "tabular", "counts": "n", "resamples": 0}


def table(seed, shape):
    """Every history, with a count and a mean outcome. `shape` is of L1, A1, L2, A2 and so on."""
    random = np.random.default_rng(seed)
    counts, means = random.integers(1, 30, shape), random.normal(size=shape)
    names = [f"{'LA'[i % 2]}{i // 2 + 1}" for i in range(len(shape))]
    frame = pd.DataFrame(np.indices(shape).reshape(len(shape), -1).T, columns=names)
    stages = [bj.Stage(a, covariates=[x]) for x, a in zip(names[::2], names[1::2], strict=True)]
    return frame.assign(n=counts.ravel(), y=means.ravel()), stages, counts, means


def g_formula(counts, means, rule, history=()):
    if len(history) == counts.ndim:
        return means[history]
    shares = [one.sum() / counts[history].sum() for one in counts[history]]
    after = [(*history, x) for x in range(len(shares))]
    return sum(
        p * g_formula(counts, means, rule, (*h, rule[h[::2]]))
        for p, h in zip(shares, after, strict=True)
    )


def every_rule(shape):
    """Under a regime the earlier treatments follow from the covariates, so those alone are read."""
    seen = [h for k in range(1, len(shape), 2) for h in np.ndindex(shape[:k:2])]
    for choices in itertools.product(*(range(shape[2 * len(h) - 1]) for h in seen)):
        yield dict(zip(seen, choices, strict=True))


SHAPES = [(4, 3), (2, 2, 2, 2), (1, 3, 3, 3), (1, 2, 2, 2, 2, 2), (2, 2, 1, 2, 2, 2)]


@given(st.integers(0, 10**6), st.sampled_from(SHAPES))
def test_the_optimum_is_the_best_of_all_regimes(seed, shape):
    frame, stages, counts, means = table(seed, shape)
    found = bj.learn_regime(frame, stages, "y", **QUICK)
    assert found.value == pytest.approx(max(g_formula(counts, means, r) for r in every_rule(shape)))
    again = bj.value_regimes(frame, stages, "y", {"own": found.regime}, **QUICK)["own"]
    assert [x.value for x in again.estimates.values()] == pytest.approx([found.value] * 3)


@given(st.integers(0, 10**6))
def test_a_dynamic_regime_s_value_is_the_g_formula(seed):
    frame, stages, counts, means = table(seed, (2, 2, 2, 2, 2, 2))
    rule = {
        h: [h[0], 1, int(h[0] != h[-1])][len(h) - 1]
        for k in (1, 2, 3)
        for h in np.ndindex((2,) * k)
    }
    regime = ["L1", 1, "ifelse(L1 == L3, 0, 1)"]
    found = bj.value_regimes(frame, stages, "y", {"it": regime}, **QUICK)["it"]
    expected = [g_formula(counts, means, rule)] * 3
    assert [x.value for x in found.estimates.values()] == pytest.approx(expected)


def test_the_best_last_treatment_may_depend_on_the_first_covariate():
    frame, stages, *_ = table(0, (2, 2, 2, 2, 2, 2))
    found = bj.learn_regime(frame.assign(y=frame.A3 == frame.L1), stages, "y", **QUICK)
    assert found.value == pytest.approx(1)
    assert bj.recommend(found.regime, frame)["A3"] == list(frame.L1.astype(str))
    assert str(found.regime).endswith("if L1 is 0, give 0\n  if L1 is 1, give 1")
    assert found.stages[0].recommended["1"] == found.stages[1].recommended["1"] == 0, "ties"


def test_a_markov_chain_gives_the_fully_observed_recursion():
    random = np.random.default_rng(1)
    moves, rewards = (
        random.multinomial(8, [0.5, 0.5], (2, 2)).clip(1, 7),
        random.normal(size=(2, 2)),
    )
    f, stages, *_ = table(0, (2, 2, 2, 2, 2, 2))
    f["n"] = moves[f.A1, f.L1, f.L2] * moves[f.A2, f.L2, f.L3]
    f = f.assign(u1=rewards[f.A1, f.L1], u2=rewards[f.A2, f.L2], y=rewards[f.A3, f.L3])
    stages[:2] = [bj.Stage(f"A{k}", covariates=[f"L{k}"], utility=f"u{k}") for k in (1, 2)]
    best = bj.backward_induction(moves / 8, rewards, 1.0, 3)
    assert bj.learn_regime(f, stages, "y", **QUICK).value == pytest.approx(best.values[0].mean())


def test_a_history_that_lacks_a_treatment_gives_sharp_bounds():
    frame, stages, counts, means = table(2, (2, 2, 2, 2))
    frame = frame[~((frame.L1 == 1) & (frame.A1 == 1) & (frame.L2 == 0) & (frame.A2 == 1))]
    counts[1, 1, 0, 1], options = 0, QUICK | {"outcome_range": (-5, 5)}

    def value(unseen, rules):
        means[1, 1, 0, 1] = unseen
        return max(g_formula(counts, means, rule) for rule in rules)

    rules, found = list(every_rule((2, 2, 2, 2))), bj.learn_regime(frame, stages, "y", **options)
    assert (found.identified, found.value, found.support.kappa) == (False, None, 0)
    assert found.bounds == pytest.approx([value(end, rules) for end in (-5, 5)])
    (lack,) = found.support.unsupported
    assert (lack.stage, lack.treatment, lack.history) == (
        "A2",
        "1",
        {"L1": "1", "A1": "1", "L2": "0"},
    )
    each = bj.value_regimes(frame, stages, "y", {"always": [1, 1], "never": [0, 0]}, **options)
    assert each["always"].bounds == pytest.approx([value(end, rules[-1:]) for end in (-5, 5)])
    assert each["always"].estimates == {}
    assert each["never"].estimates["ipw"].value == pytest.approx(value(0, rules[:1]))
    first, second = counts.sum((2, 3)), counts[:, 0]
    least = min((first[:, 0] / first.sum(1)).min(), (second[..., 0] / second.sum(-1)).min())
    assert each["never"].support.kappa == pytest.approx(least)


def test_a_treatment_that_is_not_feasible_needs_no_support_and_wins_no_tie():
    frame = pd.DataFrame({"x": [0, 0, 0, 1, 1], "a": list("abcbc"), "y": [9, 1, 1, 2, 2], "n": 3})
    stages = [bj.Stage("a", covariates=["x"], feasible={"a": "x == 0"})]
    found = bj.learn_regime(frame, stages, "y", **QUICK)
    assert (found.value, found.stages[0].recommended) == (
        pytest.approx(6.2),
        {"a": 9, "b": 6, "c": 0},
    )
    with pytest.raises(bj.InputError, match=r"row 3.*it gives a, where the choice is of b, c"):
        bj.value_regimes(frame, stages, "y", {"a": ["a"]}, **QUICK)


def test_counts_stand_for_rows_in_the_bootstrap():
    frame, stages, *_ = table(3, (2, 2))
    rows = frame.loc[frame.index.repeat(frame.n * 5)]
    short = bj.value_regimes(
        frame.assign(n=frame.n * 5), stages, "y", {"1": [1]}, method="tabular", counts="n"
    )
    long = bj.value_regimes(rows, stages, "y", {"1": [1]}, method="tabular")
    widths = [np.ptp(one["1"].estimates["ipw"].interval) for one in (short, long)]
    assert widths[0] == pytest.approx(widths[1], rel=0.15)
