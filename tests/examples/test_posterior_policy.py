import pytest

TABLE = {"mean model": (23.3, -16.6), "mean value": (23.3, -16.6), "worst tenth": (18.0, 0.9)}


@pytest.mark.slow
def test_planning_for_the_tail_trades_a_little_of_the_mean(example):
    pytest.importorskip("numpyro")
    scores = example("One policy for a posterior of models").scores
    for name, row in TABLE.items():
        # Another processor's rounding gives another chain, so allow for the Monte Carlo error.
        assert [float(score) for score in scores[name]] == pytest.approx(row, abs=4), name
