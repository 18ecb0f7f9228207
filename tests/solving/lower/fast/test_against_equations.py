"""Every batched and compiled route of the lower bound, against `solving.backup`."""

from typing import NamedTuple
from unittest.mock import Mock

import chex
import numpy as np
import pytest
from numpy.testing import assert_allclose

from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.backup import controller_backup, point_based_backup
from beliefjax.solving.budget import WorkBudget
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.lower.evaluation import evaluate_controller
from beliefjax.solving.lower.fast import controller_operator, successors
from beliefjax.solving.lower.fast.batched_backup import batched_backup
from beliefjax.solving.lower.fast.controller_operator import back_up_nodes
from beliefjax.solving.lower.host_store import HostStore
from beliefjax.solving.momdp import branches
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.blocks import find_blocks
from beliefjax.solving.momdp.sparse_model import SparseModel
from beliefjax.solving.numerics import kernels
from tests import oracle
from tests.solving.cases import KINDS, case_of

NODES_PER_BLOCK = 10


class Problem(NamedTuple):
    sparse: SparseModel
    model: BlockModel
    bounds: InitialBounds
    controller: Controller


def random_problem(case):
    """A random controller, with vectors so low that every action can gain on them."""
    rng, sparse = np.random.default_rng(0), SparseModel.of(case.model)
    model = BlockModel(sparse, find_blocks(sparse), None)
    visible = np.arange(model.layout.model_blocks).repeat(NODES_PER_BLOCK)
    action = rng.integers(model.actions, size=len(visible))
    node, branch = model.edges(visible, action)
    slot = branch - model.first_branch(visible, action)[node]
    next_node = np.full((len(visible), model.most_branches), NO_NODE)
    choice = rng.integers(NODES_PER_BLOCK, size=len(node))
    next_node[node, slot] = NODES_PER_BLOCK * model.branches.target[branch] + choice
    witness = model.uniform(visible).belief * rng.random((len(visible), model.width))
    controller = Controller(
        visible=visible,
        action=action,
        next_node=next_node,
        values=rng.normal(size=witness.shape) - 100,
        witness=witness / witness.sum(axis=1, keepdims=True),
    )
    return Problem(sparse, model, InitialBounds(model, 1e-6), controller)


def by_state(model, visible, rows, outside=0.0):
    """From block coordinates to [row, state]."""
    members = model.layout.members[visible]
    dense = np.full((len(rows), model.sparse.states + 1), outside)
    np.put_along_axis(dense, members, rows, axis=1)
    return dense[:, :-1]


def plain_backup(problem, controller):
    """`controller_backup` of every node, with zeros outside its block."""
    sparse, model = problem.sparse, problem.model
    vectors = by_state(model, controller.visible, controller.values)
    result = np.empty_like(vectors)
    for node, (visible, action) in enumerate(
        zip(controller.visible, controller.action, strict=True)
    ):
        outcomes = model.branches.outcome[model.edges(visible[None], action).branch]
        next_nodes = np.zeros((1, sparse.outcomes), int)
        next_nodes[0, outcomes] = controller.next_node[node, : len(outcomes)]
        result[node] = controller_backup(
            sparse.action(action), next_nodes, lambda n, s: vectors[n, s]
        )
    return result * by_state(model, controller.visible, np.ones_like(controller.values))


def compile_everything(monkeypatch, kernel):
    """Send even the smallest job to the device, and return a spy on this kernel."""
    monkeypatch.setattr(WorkBudget, "worth_compiling", lambda *_: True)
    monkeypatch.setattr(controller_operator, "_MIN_ENTRIES_FOR_DEVICE", 0)
    for name, size in (("QUERIES", 8), ("PAGE", 4), ("FEW_VECTORS", 0)):
        monkeypatch.setattr(kernels, name, size)
    monkeypatch.setattr(kernels, kernel, spy := Mock(wraps=getattr(kernels, kernel)))
    return spy


def stored(store, controller):
    return controller._replace(
        values=store.put(controller.values), witness=store.put(controller.witness)
    )


def host_store(problem):
    return HostStore(problem.model, problem.bounds, None, 0)


def assert_batched_backup_is_plain(problem, store_of=host_store, rtol=1e-12):
    sparse, model, _, controller = problem
    store, points = store_of(problem), controller.witness_points
    nodes = stored(store, controller)
    vector_set = store.vector_set(nodes, 0)
    backups = batched_backup(store, vector_set, nodes.witness_points, 0)
    chex.assert_shape([backups.value, backups.gain, backups.nodes.action], (points.size,))

    # No belief that spans blocks is ever reached, so a vector may be very low outside its own.
    vectors = by_state(model, controller.visible, controller.values, outside=-1e4)
    beliefs = by_state(model, points.visible, points.belief)
    plain = [point_based_backup(sparse, vectors, belief) for belief in beliefs]
    plain_values = np.einsum("ns,ns->n", [vector.values for vector in plain], beliefs)
    assert backups.nodes.action.tolist() == [vector.action for vector in plain]
    assert_allclose(backups.value, plain_values, rtol=rtol)
    new_vectors = back_up_nodes(model, backups.nodes, controller.values)
    assert_allclose(np.einsum("nw,nw->n", new_vectors, points.belief), plain_values, rtol=rtol)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("compiled", [False, True])
def test_the_batched_backup_is_the_point_based_backup(kind, compiled, monkeypatch):
    kernel = compile_everything(monkeypatch, "best_vectors") if compiled else None
    assert_batched_backup_is_plain(random_problem(case_of(0, kind, False)))
    assert kernel is None or kernel.called


@pytest.mark.parametrize("kind", oracle.FORMS)
def test_the_fused_backup_is_the_point_based_backup(kind, monkeypatch):
    kernel = compile_everything(monkeypatch, "best_successors")
    monkeypatch.setattr(successors, "_MIN_FUSED_WIDTH", 0)
    monkeypatch.setattr(successors, "_MIN_FUSED_EDGES", 0)
    assert_batched_backup_is_plain(random_problem(oracle.random_case(0, kind, (3, 4, 2), zeros=0)))
    assert kernel.called


def test_sparse_transition_matrices_give_the_same_backups(monkeypatch):
    monkeypatch.setattr(branches, "_DENSE_ADVANTAGE", 0)
    problem = random_problem(oracle.random_case(0, "factored", (2, 30, 2), zeros=0.9))
    assert isinstance(problem.model.factors.forward, list)
    assert_batched_backup_is_plain(problem)


@pytest.mark.parametrize("kind", KINDS)
def test_the_batched_backup_of_nodes_is_the_controller_s_backup(kind):
    _, model, _, controller = problem = random_problem(case_of(0, kind, False))
    values = back_up_nodes(model, controller, controller.values)
    assert_allclose(by_state(model, controller.visible, values), plain_backup(problem, controller))


def assert_evaluation_is_a_fixed_point_from_below(problem, **options):
    _, model, bounds, controller = problem
    evaluated = evaluate_controller(model, bounds, controller, 1e-8, **options)
    residual = plain_backup(problem, evaluated) - by_state(
        model, evaluated.visible, evaluated.values
    )
    assert -1e-12 <= residual.min() <= residual.max() <= 1e-8


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ["one matrix", "grouped", "Gauss-Seidel"])
def test_evaluation_finds_the_fixed_point_of_the_controller_s_backup(kind, route, monkeypatch):
    if route == "grouped":
        monkeypatch.setattr(controller_operator, "_MAX_ENTRIES_PER_SPARSE_ROW", 0)
    layers = [slice(4), slice(4, None)] if route == "Gauss-Seidel" else None
    problem = random_problem(case_of(0, kind, False))
    assert_evaluation_is_a_fixed_point_from_below(problem, layers=layers)


def test_compiled_evaluation_finds_it_too(monkeypatch):
    kernel = compile_everything(monkeypatch, "weighted_sums")
    problem = random_problem(oracle.random_case(0, "factored", (3, 5, 4), zeros=0))
    assert_evaluation_is_a_fixed_point_from_below(problem)
    assert kernel.called
