import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from beliefjax.compute import chunks, products


@pytest.mark.parametrize(
    ("count", "size", "batch"), [(1, 3, 5), (3, 5, 70), (20, 2, 41), (2, 128, 520)]
)
def test_every_route_gives_the_same_product(count, size, batch):
    rng = np.random.default_rng(0)
    matrices = rng.normal(size=(count, size, size))
    left, right = rng.normal(size=(2, batch, size))
    choice = rng.integers(count, size=batch, dtype=np.int32)
    for route in products._product_routes(count, size, batch):
        truth = np.einsum("bi,bij->bj", left, matrices[choice])
        assert_allclose(jax.jit(route)(matrices, choice, left), truth, atol=1e-11)
    for route in products._outer_routes(count, size, batch):
        truth = matrices + np.einsum(
            "bk,bi,bj->kij", np.eye(count)[choice], left, right, optimize=True
        )
        assert_allclose(jax.jit(route)(matrices, choice, left, right), truth, atol=1e-11)


def test_buckets_are_few_and_waste_little():
    sizes = np.arange(1, 5000)
    buckets = np.array([chunks.bucket(int(size)) for size in sizes])
    assert ((buckets >= sizes) & (buckets < 1.25 * sizes + 1e-9)).all()
    assert len(set(buckets)) < 50
