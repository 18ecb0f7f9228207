"""Rewards fitted to the choices of an agent that plans on a fine grid, in NumPy."""

import numpy as np
import pytest

import beliefjax as bj
from experiments.inverse_planning import CASES, GridPlanner, recover, tiger

TIGER = CASES["tiger"].truth


@pytest.mark.slow
def test_two_rewards_are_recovered_at_horizon_50():
    for name, (estimate, error) in recover(CASES["tiger"], seeds=1, beliefs=24)[0].items():
        assert abs(estimate - TIGER[name]) < 3 * error < abs(TIGER[name])


@pytest.mark.slow
def test_rewards_that_trade_against_the_temperature_are_named_in_a_warning():
    def agent(p):
        return bj.soft_policy(tiger(p), p["temperature"], 4, beliefs=8)

    logs = GridPlanner(tiger(TIGER), 2, 4, 101).episodes(0, 300)
    with pytest.warns(UserWarning, match=r"not identify.*'listening'.*'temperature'.*'tiger'"):
        fitted = bj.fit_parameters(tiger, TIGER | {"temperature": 3}, logs, agent=agent, restarts=1)
    choices = agent(fitted.parameters).log_likelihood(logs)
    assert fitted.log_likelihood == pytest.approx(
        (choices + bj.log_likelihood(fitted.model, logs)).sum()
    )
    assert "soft-optimal" in fitted.assumption


def test_what_cannot_go_with_an_agent_is_refused():
    logs = bj.Histories.from_arrays(np.zeros((1, 5), int), np.zeros((1, 5), int))
    for arguments, message in [
        ({"agent": bj.tabular_policy([1, 0, 0])}, "must be a function"),
        ({"agent": id, "behaviour": id}, "one of them"),
        ({"agent": id, "covariates": "x"}, "one model"),
    ]:
        with pytest.raises(bj.InputError, match=message):
            bj.fit_parameters(tiger, TIGER, logs, **arguments)
    with pytest.raises(TypeError, match="must return a soft_policy"):
        bj.fit_parameters(tiger, TIGER, logs, agent=tiger)
