import jax
import numpy as np
import pytest

import beliefjax as bj
from beliefjax.domains.simulators.rocksample import Rover
from beliefjax.domains.simulators.search_grid import Search


def test_rocksample_is_the_pomdp_of_that_name():
    world, model = bj.load_simulator("rocksample:4,4"), bj.load_model("rocksample:4,4")
    action, index = np.indices((len(world.actions), 256)).reshape(2, -1)
    bits = 1 << np.arange(4)[::-1]
    states = Rover(np.stack(np.divmod(index >> 4, 4), axis=1), index[:, None] & bits != 0)
    keys = jax.random.split(jax.random.key(0), len(index))
    following, seen, reward, done = jax.jit(jax.vmap(world.step))(keys, states, action)
    reached = np.where(
        done, 256, following.position @ np.array([64, 16]) + following.is_good @ bits
    )
    assert world.actions == model.actions
    assert (model.kernel.transition.dense()[action, index, reached] == 1).all()
    np.testing.assert_array_equal(reward, model.reward[action, index])
    chance = np.exp(jax.jit(jax.vmap(world.log_likelihood))(following, action, 0 * action))
    np.testing.assert_allclose(chance, model.kernel.emission.dense()[action, reached, 0])
    assert np.mean(seen[chance > 0.5] == 0) == pytest.approx(chance[chance > 0.5].mean(), abs=0.02)


def test_the_search_grid_s_target_drifts_and_is_heard_by_its_distance():
    world, keys = bj.load_simulator("search-grid:5"), jax.random.split(jax.random.key(0), 40_000)
    step = jax.jit(jax.vmap(world.step, (0, None, None)))
    state = Search(np.array([1, 0], np.int32), np.array([0, 2], np.int32))
    following, pings, reward, done = step(keys, state, 0)
    cells, counts = np.unique(following.target, axis=0, return_counts=True)
    assert cells.tolist() == [[0, 1], [0, 2], [0, 3], [1, 2]]
    shares = np.array([0.025, 0.925, 0.025, 0.025])
    np.testing.assert_allclose(counts / len(keys), shares, atol=0.004)
    expected = shares @ (0.05 + 0.9 * np.exp(-np.array([1, 2, 3, 1]) / 2))
    assert pings.mean() == pytest.approx(expected, abs=0.01)
    assert (reward[0], done[0]) == (-1, False)
    for robot, ending in [(state.robot, (-10, False)), (state.target, (100, True))]:
        *_, reward, done = step(keys, state._replace(robot=robot), 4)
        assert (reward[0], done[0]) == ending


def test_stopping_at_once_on_the_line_earns_the_normal_s_mass_at_the_goal():
    world = bj.load_simulator("light-dark-line")
    episodes = bj.simulate(world, 0, 8192, 1, bj.tabular_policy([0, 1, 0]))
    at_goal = jax.scipy.special.ndtr(-1 / 3) - jax.scipy.special.ndtr(-1.0)
    assert abs(episodes.value - 100 * (2 * at_goal - 1)) < 4 * episodes.standard_error
