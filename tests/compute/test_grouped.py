import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from beliefjax.compute import chunks
from beliefjax.compute.grouped import matmul, outer
from beliefjax.compute.grouped.tiles import Groups


@pytest.mark.parametrize(
    ("count", "size", "batch"), [(1, 3, 5), (3, 5, 70), (20, 2, 41), (2, 128, 520)]
)
def test_every_route_gives_the_same_product(count, size, batch):
    rng = np.random.default_rng(0)
    matrices = rng.normal(size=(count, size, size))
    left, right = rng.normal(size=(2, batch, size))
    choice, idle = rng.integers(count, size=batch, dtype=np.int32), rng.random(batch) < 0.2
    for route in matmul.route_costs(count, size, batch):
        truth = np.where(idle[:, None], left, np.einsum("bi,bij->bj", left, matrices[choice]))
        assert_allclose(jax.jit(route)(matrices, choice, left, idle), truth, atol=1e-11)
    for route in outer.route_costs(count, size, batch):
        chosen = np.eye(count)[choice] * ~idle[:, None]
        truth = matrices + np.einsum("bk,bi,bj->kij", chosen, left, right, optimize=True)
        assert_allclose(jax.jit(route)(matrices, choice, left, right, idle), truth, atol=1e-11)


@pytest.mark.parametrize("batch", [1, 33, 9000])
def test_the_counting_sort_is_a_stable_sort(batch):
    rng = np.random.default_rng(batch)
    choice, idle = rng.integers(5, size=batch, dtype=np.int32), rng.random(batch) < 0.1
    groups = jax.jit(Groups.of, static_argnums=1)(choice, 5, idle)
    assert (groups.source == np.argsort(np.where(idle, 5, choice), kind="stable")).all()
    assert (groups.ends == np.bincount(choice[~idle], minlength=5).cumsum()).all()


def test_tiles_in_turn_take_uneven_groups_and_have_the_plain_gradient():
    rng = np.random.default_rng(0)
    matrices, (rows, weights) = rng.normal(size=(4, 6, 6)), rng.normal(size=(2, 301, 6))
    choice = rng.choice(np.int32([0, 0, 0, 0, 1, 3]), 301)

    @jax.jit
    def product_and_gradient(idle):
        def product(matrices, rows):
            return matmul._tiles_in_turn(matrices, choice, rows, idle)

        return product(matrices, rows), jax.vjp(product, matrices, rows)[1](weights)

    for share_idle in (0, 0.3, 1):
        idle = rng.random(301) < share_idle
        actual, (of_matrices, of_rows) = product_and_gradient(idle)
        by_row = np.where(idle[:, None, None], np.eye(6), matrices[choice])
        moved = np.eye(4)[choice] * ~idle[:, None]
        assert_allclose(actual, np.einsum("bi,bij->bj", rows, by_row), atol=1e-12)
        assert_allclose(of_matrices, np.einsum("bk,bi,bj->kij", moved, rows, weights), atol=1e-11)
        assert_allclose(of_rows, np.einsum("bj,bij->bi", weights, by_row), atol=1e-11)


def test_buckets_are_few_and_waste_little():
    sizes = np.arange(1, 5000)
    buckets = np.array([chunks.bucket(int(size)) for size in sizes])
    assert ((buckets >= sizes) & (buckets < 1.25 * sizes + 1e-9)).all()
    assert len(set(buckets)) < 50
