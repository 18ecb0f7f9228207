import pytest

TABLE = {
    "Gaussian": (-2.50, 0.63, 0.65),
    "neural": (-1.76, 0.94, 0.99),
    "true": (-1.74, 0.95, 1.00),
}


@pytest.mark.slow
def test_a_network_predicts_filters_and_decides_better_than_a_gaussian(example):
    scores = example("A neural emission").scores
    for name, row in TABLE.items():
        assert [float(score) for score in scores[name]] == pytest.approx(row, abs=0.01), name
