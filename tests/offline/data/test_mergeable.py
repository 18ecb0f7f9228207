import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from beliefjax.compute.streams import Stream
from beliefjax.offline.data import mergeable
from beliefjax.offline.data.mergeable import KeyedSums, ScaledSum


def test_scaled_sums_add_beyond_the_range_of_a_float():
    total = ScaledSum(np.array(-2000.0), np.array(3.0)) + ScaledSum(
        np.array(-2001.0), np.array(np.e)
    )
    assert_allclose([total.log_scale, total.scaled], [-2000, 4])


def test_keyed_sums_add_where_their_keys_agree():
    first = KeyedSums(keys=np.array([2, 7]), sums=np.array([1.0, 10]))
    total = first + KeyedSums(keys=np.array([0, 7]), sums=np.array([100.0, 1000]))
    assert_array_equal(total.keys, [0, 2, 7])
    assert_array_equal(total.sums, [100, 1, 1010])


def test_a_full_sketch_rounds_down_a_little(monkeypatch):
    monkeypatch.setattr(mergeable, "SKETCH_CAPACITY", 2000)
    parts = np.random.default_rng(0).lognormal(size=(9, 1001))
    sketch = Stream.of(list(parts)).map_reduce(mergeable.QuantileSketch.of, merge=mergeable.merge)
    kept, exact = sketch.values.repeat(sketch.counts), np.sort(parts, axis=None)
    assert len(sketch.values) <= 2000
    assert ((kept <= exact) & (kept > 0.99 * exact)).all()
