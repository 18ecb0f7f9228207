"""The routes that only a large batch takes: shared beginnings, threads, and chunked gradients."""

from dataclasses import replace

import chex
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.belief import forward_backward
from beliefjax.belief.fast import batched, kgram_tables, prefix_tree
from beliefjax.belief.fast.prefix_tree import PrefixTree, tree_that_pays
from beliefjax.belief.inputs import encode
from beliefjax.compute import profile, threads
from beliefjax.model.matrices.by_column import by_column
from beliefjax.model.matrices.sparse import Sparse
from tests import oracle


def public(filtered):
    return filtered.belief, filtered.log_likelihood, filtered.impossible_at, filtered.lengths


def spliced(logs, rows):
    """Each history is the first half of one and the second half of another."""
    first, second = np.random.default_rng(0).integers(len(logs.lengths), size=(2, rows))

    def splice(leaf):
        leaf = np.asarray(leaf)
        return leaf[first] if leaf.ndim == 1 else np.hstack([leaf[first, :4], leaf[second, 4:]])

    return jax.tree.map(splice, logs)


@pytest.mark.parametrize("form", oracle.FORMS)
def test_a_prefix_tree_gives_what_whole_histories_give(form, monkeypatch):
    case = oracle.random_case(1, form, first=True)
    logs = spliced(oracle.random_logs(case, 1, steps=9), 64)
    # A symbol out of range makes its step impossible.
    logs.next_observations[::3, 5] = -1
    expected = public(bj.filter_histories(case.model, logs))
    trees = []

    def always(logs, _cost):
        trees.append(PrefixTree.of(logs))
        return trees[-1]

    monkeypatch.setattr("beliefjax.belief.filtering.tree_that_pays", always)
    actual = public(bj.filter_histories(case.model, logs))
    chex.assert_trees_all_close(actual, expected, rtol=1e-11, atol=1e-14)
    assert len(trees[0].levels[0].history) <= 12
    assert (expected[2] > 2).any(), "some must become impossible after the first level"


def test_a_tree_is_built_only_where_histories_begin_alike(monkeypatch):
    rng = np.random.default_rng(0)
    symbols = rng.integers(20, size=(20_000, 20))
    unlike = bj.Histories.from_arrays(0 * symbols, symbols)
    alike = bj.Histories.from_arrays(0 * symbols, symbols * (np.arange(20) >= 14))
    tree = tree_that_pays(alike, 10_000)
    assert [len(level.history) for level in tree.levels[:3]] == [1, 1, 20]
    assert tree_that_pays(alike, 500) is None
    monkeypatch.setattr(prefix_tree.PrefixTree, "of", pytest.fail)
    assert tree_that_pays(unlike, 10_000) is None
    assert tree_that_pays(unlike.resized(80_000), 10_000) is None


def test_cores_take_equal_shares_of_any_number_of_rows(monkeypatch):
    monkeypatch.setattr(profile.Profile, "cores", 3)
    seen = []

    def double(rows, factor):
        seen.append((len(rows), jax.enable_x64.value))
        return {"twice": rows * factor}

    on_cores, rows = threads.RowsOnCores(double, entry_cost=1e9), np.arange(5000, dtype=np.int32)
    with jax.enable_x64(False):
        assert (on_cores(rows, 2)["twice"] == 2 * rows).all()
    assert seen == [(1667, False)] * 3
    assert (jax.jit(lambda: on_cores(rows, 2))()["twice"] == 2 * rows).all()
    assert seen[3:] == [(5000, True)]


@pytest.mark.parametrize("of_beliefs", [False, True])
def test_a_gradient_in_chunks_whose_k_grams_differ_from_the_value_s(of_beliefs, monkeypatch):
    case = oracle.random_case(3, "factored", first=True, zeros=0.3)
    logs = oracle.random_logs(case, 3, steps=9)
    monkeypatch.setattr(batched, "_traced_at_once", lambda *_: 5)
    monkeypatch.setattr(kgram_tables, "best_k", lambda *_, gradient, **__: 1 if gradient else 3)

    def score(model, exact):
        arguments = encode(model, logs)
        if exact or of_beliefs:
            fast = not exact and batched.forward(*arguments, batched.Exact.BELIEF)
            belief, value = (fast or forward_backward.final(*arguments)).alpha.normalised()
            value += of_beliefs * jnp.sin(3 * belief).sum(axis=1)
        else:
            value = batched.log_likelihood(*arguments)
        return jnp.where(jnp.isfinite(value), value, 0) @ jnp.arange(len(value))

    both = jax.jit(jax.value_and_grad(score), static_argnums=1)
    chex.assert_trees_all_close(
        both(case.model, False), both(case.model, True), rtol=1e-9, atol=1e-11
    )


@pytest.mark.parametrize("rows", [2, 40])
def test_a_sparse_product_with_one_long_column(rows):
    rng = np.random.default_rng(0)
    dense = rng.random((3, 30, 30)) * (rng.random((3, 30, 30)) < 0.05)
    dense[:2, :, 7], dense[2] = 0.5, np.eye(30)
    stack = Sparse.of(scipy.sparse.csr_array(dense.reshape(90, 30)), 3, float)
    assert by_column(stack.rows, stack.columns, 30).rest_column.host.size > 0
    vectors, (choice, index) = rng.random((rows, 30)), rng.integers([[3], [30]], size=(2, rows))

    @jax.jit
    def results(stack, vectors):
        idle = jnp.zeros(rows, bool)
        products = [each.product(choice, vectors, idle) for each in (stack, stack.transposed())]
        return *products, stack.row(choice, index)

    pushed, pulled, row = results(stack, vectors)
    assert_allclose(pushed, np.einsum("bi,bij->bj", vectors, dense[choice]))
    assert_allclose(pulled, np.einsum("bj,bij->bi", vectors, dense[choice]))
    assert_allclose(row, dense[choice, index])


@pytest.mark.parametrize("assumed", [profile.GPU, profile.TPU], ids=lambda known: known.name)
def test_an_accelerator_s_steps_have_no_branch_and_no_inner_loop(assumed):
    model = bj.load_model("random:16,4,8")
    symbols = jax.ShapeDtypeStruct((65_536, 20), "int32")

    def total(model, actions, observations):
        return bj.log_likelihood(model, bj.Histories.from_arrays(actions, observations)).sum()

    def control_flow(jaxpr, loops=()):
        for equation in jaxpr.eqns:
            name = equation.primitive.name
            if name in ("while", "cond", "scan"):
                yield (*loops, name)
            if name != "cond":
                inner = (*loops, name) if name == "scan" else loops
                for part in jax.extend.core.jaxprs_in_params(equation.params):
                    yield from control_flow(part, inner)

    with profile.assuming(replace(assumed, memory=60 * 2**30)):
        program = jax.make_jaxpr(jax.grad(total))(model, symbols, symbols)
    assert set(control_flow(program.jaxpr)) == {("scan",), ("cond",)}


@pytest.mark.usefixtures("single")
@pytest.mark.parametrize("error", [0.3, 1e-1, 1e-3, 1e-5, 1e-12, 1e-30])
def test_a_state_that_sinks_between_two_rescalings_comes_back(error, monkeypatch):
    """The state never changes, and n signs of one are followed by n of the other."""
    monkeypatch.setattr(kgram_tables, "best_k", lambda *_, **__: 1)
    sensor = [[[1 - error, error], [error, 1 - error]]]
    model = bj.POMDP.from_factors([np.eye(2)], sensor, np.zeros((1, 2)), [0.25, 0.75], 0.9)
    counts = np.arange(1, 161)
    signs = (np.arange(320) >= counts[:, None]).astype(int)
    logs = bj.Histories.from_arrays(0 * signs, signs, lengths=2 * counts)
    filtered = bj.filter_histories(model, logs)
    assert_allclose(filtered.belief, np.tile([0.25, 0.75], (160, 1)), atol=1e-4)
    assert_allclose(filtered.log_likelihood, counts * np.log(error * (1 - error)), rtol=1e-5)
