"""`value_interval`, against closed forms and dense linear algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy.stats import norm

import beliefjax as bj
from beliefjax.errors import InputError

DISCOUNT = 0.8
REWARD = np.array([[1.0, 0.0], [0.7, -0.3]])
TRANSITION = np.array([[[0.8, 0.2], [0.3, 0.7]], [[0.9, 0.1], [0.6, 0.4]]])
SEEN, NOISY = np.array([np.eye(2)] * 2), np.array([[[0.85, 0.15], [0.2, 0.8]]] * 2)
WAIT, TREAT = (bj.tabular_policy(row) for row in np.eye(2))
HELD = ("start", "emission", "reward")
Z = norm.ppf(0.975)


def clinic(transition=TRANSITION, emission=SEEN):
    return bj.POMDP.from_factors(transition, emission, REWARD, [1.0, 0.0], DISCOUNT)


def fit_moves(truth, logger=None, **options):
    """Only the transition is estimated."""
    run = bj.simulate(truth, 0, 300, 8, logger)
    initial = clinic(TRANSITION, truth.tables["emission"])
    return run, bj.fit(run.histories, initial=initial, fixed=HELD, **options)


def with_chances(well):
    return jnp.stack([well, 1 - well], axis=-1)


def value_of_always(action, well):
    """By a dense solve. `well` [A,S] is the chance of being well next."""
    return jnp.linalg.solve(jnp.eye(2) - DISCOUNT * with_chances(well[action]), REWARD[action])[0]


@pytest.fixture(scope="module")
def chain():
    """The states are seen, so each row of the transition is a binomial proportion."""
    run, fitted = fit_moves(clinic())
    states, actions = np.asarray(run.states), np.asarray(run.histories.actions)
    counts = np.zeros((2, 2, 2))
    np.add.at(counts, (actions, states[:, :-1], states[:, 1:]), 1)
    well = counts[..., 0] / counts.sum(axis=-1)
    errors = np.sqrt(well * (1 - well) / counts.sum(axis=-1))
    effects = np.asarray(jax.grad(value_of_always, 1)(0, well)) * errors
    return run, fitted, well, effects


def test_the_error_of_a_markov_chain_is_that_of_its_counts(chain):
    _, fitted, well, effects = chain
    found = bj.value_interval(fitted, WAIT, chosen=False)
    assert found.value == found.fitted_value == approx(float(value_of_always(0, well)), rel=1e-5)
    assert found.standard_error == approx(np.linalg.norm(effects), rel=1e-3)
    assert found.upper - found.lower == approx(2 * Z * found.standard_error, rel=0.02)
    assert (found.lower + found.upper) / 2 == approx(found.value, abs=found.standard_error / 5)
    assert found.identified
    assert not found.warnings

    # Each row is listed by its smaller entry, and the other action's rows not at all.
    listed = {each.parameter: each.effect for each in found.sensitivities}
    expected = {"transition[0, 0, 1]": -effects[0, 0], "transition[0, 1, 0]": effects[0, 1]}
    assert listed == approx(expected, rel=1e-3)
    assert list(listed) == sorted(expected, key=lambda name: -abs(expected[name]))
    assert sum(each.share for each in found.sensitivities) == approx(1, abs=1e-3)

    half = bj.value_interval(fitted, WAIT, chosen=np.False_, level=0.5)
    assert "only if the policy was not chosen" in half.statement
    assert half.upper - half.lower == approx(2 * norm.ppf(0.75) * half.standard_error, rel=0.01)


@pytest.mark.slow
def test_own_parameters_give_the_same_error(chain):
    run, _, well, effects = chain
    fitted = bj.fit_parameters(
        lambda p: clinic(with_chances(jax.nn.sigmoid(p["odds"]))),
        {"odds": np.zeros((2, 2))},
        run.histories,
        restarts=1,
    )
    found = bj.value_interval(fitted, WAIT, chosen=False)
    assert found.value == approx(float(value_of_always(0, well)), rel=1e-4)
    listed = {each.parameter: each.effect for each in found.sensitivities}
    assert listed == approx({"odds[0, 0]": effects[0, 0], "odds[0, 1]": effects[0, 1]}, rel=2e-3)


def test_a_confounded_fit_has_the_information_of_its_actions_too():
    doctor = np.array([[0.85, 0.15], [0.2, 0.8]])
    run, fitted = fit_moves(clinic(emission=NOISY), bj.state_policy(doctor), behaviour=doctor)
    actions, seen = np.asarray(run.histories.actions), np.asarray(run.histories.next_observations)

    def log_likelihood(well):
        moves, joint = np.stack([well, 1 - well], -1).reshape(2, 2, 2), np.array([[1.0, 0.0]])
        for a, o in zip(actions.T, seen.T, strict=True):
            joint = np.einsum("bs,bsn->bn", joint * doctor.T[a], moves[a]) * NOISY[a, :, o]
        return np.log(joint.sum(axis=1)).sum()

    well, steps = fitted.parameters["transition"][..., 0], 1e-4 * np.eye(4)

    def curvature(u, v):
        at = [
            i * j * log_likelihood(well.ravel() + i * u + j * v) for i in (1, -1) for j in (1, -1)
        ]
        return -sum(at) / 4e-8

    information = np.array([[curvature(u, v) for u in steps] for v in steps])
    gradient = np.ravel(jax.grad(value_of_always, 1)(1, well))
    found = bj.value_interval(fitted, TREAT, chosen=False)
    assert found.standard_error**2 == approx(
        gradient @ np.linalg.solve(information, gradient), 1e-3
    )


def test_it_warns_only_if_what_is_not_identified_matters():
    _, fitted = fit_moves(clinic(), WAIT)
    waiting = bj.value_interval(fitted, WAIT, chosen=False)
    assert waiting.identified
    assert not waiting.warnings
    with pytest.warns(UserWarning, match=r"does not identify .* transition\[1, "):
        treating = bj.value_interval(fitted, TREAT, chosen=False)
    assert (treating.identified, treating.lower, treating.upper) == (False, -np.inf, np.inf)


def test_states_that_look_alike_leave_the_value_unknown():
    _, fitted = fit_moves(clinic(emission=np.full((2, 2, 2), 0.5)))
    with pytest.warns(UserWarning, match="does not identify"):
        assert not bj.value_interval(fitted, WAIT, chosen=False).identified


def test_a_move_that_never_occurred_follows_the_rule_of_three():
    run, fitted = fit_moves(clinic(np.array([[[1, 0], [0.3, 0.7]], TRANSITION[1]])))
    states, actions = np.asarray(run.states)[:, :-1], np.asarray(run.histories.actions)
    well = fitted.parameters["transition"][..., 0].copy()
    well[0, 0] = 0.05 ** (1 / np.sum((states == 0) & (actions == 0)))
    found = bj.value_interval(fitted, WAIT, chosen=False)
    assert found.upper == approx(1 / (1 - DISCOUNT), abs=1e-4)
    fall = float(found.upper - value_of_always(0, well))
    assert found.upper - found.lower == approx(fall, rel=0.03)


def test_declared_costs_and_a_horizon(chain):
    _, fitted, well, _ = chain
    actions = {"0": bj.Action(cost={1: 4})}
    found = bj.value_interval(fitted, WAIT, chosen=False, actions=actions, discount=1, horizon=2)
    assert found.value == approx(1 + well[0, 0] - 4 * (1 - well[0, 0]), rel=1e-5)
    assert found.sensitivities[0].derivative == approx(-5)
    assert "at a discount of 1 and over 2 steps" in found.statement


def test_a_table_by_observation_acts_on_the_state_that_is_seen(chain):
    _, fitted, well, _ = chain
    found = bj.value_interval(fitted, bj.tabular_policy([[1, 0], [0, 1], [1, 0]]), chosen=False)
    moves = with_chances(well.diagonal())
    exact = np.linalg.solve(np.eye(2) - DISCOUNT * moves, REWARD.diagonal())[0]
    assert found.value == approx(exact, rel=1e-5)


@pytest.fixture(scope="module")
def bandit():
    """Two arms with the same mean, and one state: the regression gives each arm's mean reward."""
    arms, rewards = np.arange(400) % 2, np.random.default_rng(0).normal(size=400)
    rewards[::2] += rewards[1::2].mean() - rewards[::2].mean() + 0.03
    logs = bj.Histories.from_arrays(arms[:, None], 0 * arms[:, None], rewards=rewards[:, None])
    return bj.fit(logs, states=1, restarts=1), rewards[::2], rewards[1::2]


def test_a_regressed_reward_has_the_error_of_a_mean(bandit):
    fitted, rewards, _ = bandit
    found = bj.value_interval(fitted, WAIT, chosen=False, horizon=1)
    half = Z * rewards.std() / np.sqrt(len(rewards))
    assert (found.lower, found.upper) == approx((rewards.mean() - half, rewards.mean() + half))


def test_the_optimism_of_choosing_between_two_arms(bandit):
    """For a gap d with the error s, the shrunken bootstrap's mean is s φ(d / αs) / α."""
    fitted, *arms = bandit
    error = np.sqrt(sum(arm.var() / len(arm) for arm in arms))
    solution = bj.solve(fitted.model, horizon=1)
    found = [bj.value_interval(fitted, solution, seed=seed) for seed in range(4)]
    expected = error * norm.pdf(0.03 / (0.7 * error)) / 0.7
    assert np.mean([each.optimism for each in found]) == approx(expected, rel=0.1)

    chosen, given = found[0], bj.value_interval(fitted, solution, chosen=False)
    assert chosen.value == approx(arms[0].mean() - chosen.optimism)
    assert (chosen.lower, chosen.upper) == approx((given.lower - chosen.optimism, given.upper))


def test_rounding_is_not_reported_as_optimism():
    arms = np.arange(400)[:, None] % 2
    rewards = np.random.default_rng(0).normal(3 * arms + 0.1)
    fitted = bj.fit(bj.Histories.from_arrays(arms, 0 * arms, rewards=rewards), states=1, restarts=1)
    assert all(bj.value_interval(fitted, horizon=1, seed=seed).optimism == 0 for seed in range(4))


def test_bad_input(chain):
    _, fitted, *_ = chain
    for message, arguments, options in (
        ("does not know its errors", (fitted.model,), {}),
        ("level is 95", (fitted,), {"level": 95}),
        ("no finite-state controller", (fitted, bj.state_policy(np.eye(2))), {}),
        ("leave out covariates", (fitted,), {"covariates": np.zeros(1)}),
        ("True or False", (fitted, WAIT), {"chosen": "no"}),
        ("seed must be a whole number", (fitted, WAIT), {"seed": jax.random.key(0)}),
        ("horizon", (fitted, WAIT), {"discount": 1}),
    ):
        with pytest.raises(InputError, match=message):
            bj.value_interval(*arguments, **options)
