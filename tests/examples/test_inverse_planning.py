import pytest

TABLE = {"penalty": (-29.6, 0.9), "accuracy": (0.793, 0.007)}


@pytest.mark.slow
def test_the_players_penalty_and_trust_in_their_hearing_are_recovered(example):
    result = example("Inverse planning")
    for name, (estimate, error) in TABLE.items():
        assert result.fitted.parameters[name] == pytest.approx(estimate, abs=error / 5)
        assert result.errors[name] == pytest.approx(error, rel=0.1)
        assert abs(estimate - result.truth[name]) < 3 * error
