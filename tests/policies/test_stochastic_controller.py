"""A stochastic controller acts as if it drew its nodes, and goes wherever policies go."""

import itertools
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import beliefjax as bj
from beliefjax.policies.partition import Partition
from beliefjax.policies.replay import action_probabilities
from tests import oracle

SAMPLE = Path(__file__).parents[1] / "samples" / "policy-2-stochastic.npz"
TIGER = bj.load_model("tiger")


def hasty(model=TIGER, horizon=None):
    """It listens, and then a quarter of the time opens the other door."""
    actions = [[1, 0, 0], [0.75, 0, 0.25], [0.75, 0.25, 0]]
    successors = np.zeros((3, 3, 2, 3))
    successors[:, 0, 0, 1] = successors[:, 0, 1, 2] = successors[:, 1:, :, 0] = 1
    return bj.StochasticController.from_arrays(model, actions, successors, horizon=horizon)


def random_controller(model, outcomes, nodes=2, partition=None):
    rng, (actions, _, symbols) = np.random.default_rng(0), model.kernel.sizes
    rows = 1 + (symbols if partition is None else partition.cells)
    shapes = ((nodes, actions), (nodes, actions, outcomes, nodes), (rows, nodes))
    tables = [oracle.distributions(rng, shape) for shape in shapes]
    return bj.StochasticController.from_arrays(model, *tables, partition=partition)


@pytest.mark.parametrize(("form", "outcomes"), [("factored", 2), ("joint", 4)])
def test_its_propensities_are_a_sum_over_the_paths_of_its_nodes(form, outcomes):
    case = oracle.random_case(0, form, first=True)
    controller = random_controller(case.model, outcomes)
    run = bj.simulate(case.model, 0, 8, 4, controller)
    logs, (psi, eta, start) = jax.device_get((run.histories, jax.tree.leaves(controller)))
    seen = logs.next_observations
    if form == "joint":
        seen = 2 * seen + (logs.rewards > 0)
    for row, actions in enumerate(logs.actions):
        total = sum(
            start[logs.initial_observations[row], path[0]]
            * psi[path, actions].prod()
            * eta[path[:-1], actions[:-1], seen[row, :-1], path[1:]].prod()
            for path in itertools.product(range(2), repeat=4)
        )
        assert np.prod(run.propensities[row]) == pytest.approx(total)
    replayed = action_probabilities(controller, case.model, run.histories)
    assert_allclose(
        np.take_along_axis(replayed, logs.actions[..., None], 2)[..., 0], run.propensities
    )


def test_it_has_no_decision_after_a_missing_observation():
    logs = bj.Histories.from_arrays([[0, 0, 0]], [[0, bj.UNSEEN, 0]])
    expected = [[[1, 0, 0], [0.75, 0, 0.25], [0, 0, 0]]]
    assert_allclose(action_probabilities(hasty(), TIGER, logs), expected)


@pytest.mark.slow
def test_the_commands_simulate_and_evaluate_it(program):
    bj.save_policy("p.npz", hasty(horizon=2), TIGER)
    exact = -1 + 0.95 * (-0.75 + 0.25 * (0.85 * 10 - 0.15 * 100))
    simulated = program.json("simulate tiger --policy p.npz --graph --episodes 2000 --out log.csv")
    result = program.json("evaluate log.csv --target p.npz --model tiger --discount 0.95")
    assert result["estimates"]["pdis"]["value"] == pytest.approx(simulated["value"])
    assert abs(simulated["value"] - exact) < 4 * simulated["standard_error"]
    assert "covers 2 steps" in program.refusal("simulate tiger --policy p.npz --steps 3")


def test_version_2_opens():
    loaded = bj.load_policy(SAMPLE, TIGER)
    jax.tree.map(assert_array_equal, loaded, hasty())


def test_it_is_stored_and_drawn_with_its_cells(tmp_path):
    model = bj.load_model("continuous-tiger")
    cuts = np.tile([[-np.inf], [0], [np.inf]], (4, 1, 1))
    zeros = np.zeros((4, 1))
    partition = Partition(zeros, zeros, np.ones((4, 1, 1)), cuts[:, :-1], cuts[:, 1:])
    controller = random_controller(model, 2, partition=partition)
    bj.save_policy(tmp_path / "p.npz", controller, model)
    jax.tree.map(assert_array_equal, bj.load_policy(tmp_path / "p.npz", model), controller)
    bj.save_policy(tmp_path / "p.dot", controller, model)
    assert f"listen: {model.observations[0]} > 0 " in (tmp_path / "p.dot").read_text("utf-8")


def test_a_file_with_wrong_probabilities_is_refused(tmp_path):
    arrays = dict(np.load(SAMPLE))
    np.savez(tmp_path / "p.npz", **arrays | {"stochastic.next": 2 * arrays["stochastic.next"]})
    with pytest.raises(bj.InputError, match=r"p.npz: successor_probabilities\[0, 0, 0\] sums to 2"):
        bj.load_policy(tmp_path / "p.npz", TIGER)


@pytest.mark.parametrize("name", ["p.pg", "p.alpha", "p.policy"])
def test_other_solvers_formats_cannot_hold_it(name, tmp_path):
    with pytest.raises(bj.InputError, match="cannot hold a stochastic controller"):
        bj.save_policy(tmp_path / name, hasty(), TIGER)
    assert not list(tmp_path.iterdir())


def test_its_table_and_drawings_give_its_probabilities():
    rows = hasty().to_frame(TIGER, library="pyarrow").to_pylist()
    assert len(rows) == 10
    assert list(rows[4].values()) == [1, "open-right", 0.25, "tiger-left", 0, 1]
    texts = {text.get_text() for text in hasty().plot(TIGER).axes[0].texts}
    assert {"listen 75%\nopen-right 25%", "open-right:\nanything", "listen:\ntiger-right"} <= texts
    assert_allclose(hasty().plot().axes[1].images[0].get_array()[1], [0.25, 0.75, 0])


def test_a_model_that_it_was_not_made_for_is_refused():
    with pytest.raises(bj.InputError, match="is for 3 actions, and the model has 2"):
        bj.simulate(bj.load_model("random:2,2,2"), 0, 1, 1, hasty())
    with pytest.raises(bj.InputError, match="another order"):
        bj.simulate(TIGER.with_names(actions=TIGER.actions[::-1]), 0, 1, 1, hasty())
    with pytest.raises(bj.InputError, match="outcomes"):
        random_controller(TIGER, 4)
