"""The instruments that judge an accelerator's routes must see what they claim to."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from beliefjax.compute.profile import TPU, assuming, on_host
from beliefjax.compute.program_cache import donating, jit_small
from experiments.accelerator_path import growth
from experiments.accounting import Round, Transfers, accounting
from tests.lowering import assert_32_bit, lowered

ONES = np.ones(1000, np.float32)


@jit_small
def doubled(x):
    return x + x


@donating(0)
@jit_small
def with_first(x, first):
    return x.at[0].set(first)


@pytest.mark.parametrize(
    "read", [np.asarray, np.array, jax.device_get, np.exp, ONES.dot, lambda x: x.tolist()]
)
def test_every_way_of_reading_an_array_is_one_download(read):
    doubled(ONES)
    with accounting() as account:
        result = doubled(doubled(ONES))
        read(result), read(result)
    assert (account.uploads, account.downloads) == ((1, 4000), (1, 4000))
    assert (account.launches, account.programs) == ({"doubled": 2}, 0)
    assert memoryview(result).nbytes == 4000


def test_puts_eager_operations_and_scalars_are_seen():
    with accounting() as account:
        assert float(jnp.vdot(jax.device_put(ONES), ONES)) == 1000
    assert (account.uploads, account.downloads) == ((2, 8000), (1, 4))


def test_time_is_split_among_the_host_compiling_and_kernels():
    def nap(x):
        time.sleep(0.03)
        return x

    @jit_small
    def napping(x):
        return jax.pure_callback(nap, nap(x), x)

    with accounting() as account:
        nap(napping(ONES))
    assert account.programs == 1
    assert min(account.compile_seconds, account.kernel_seconds) >= 0.03
    assert account.seconds - account.compile_seconds - account.kernel_seconds >= 0.03


@pytest.mark.parametrize("sends_all", [False, True])
def test_transfers_that_follow_the_resident_bytes_are_told_from_flat_ones(sends_all):
    with accounting() as account:
        held = []
        for count in range(1, 10):
            held = [] if sends_all else held
            held += [jax.device_put(ONES + 1) for _ in range(count - len(held))]
            account.end_round()
    assert growth(account.rounds)[:2] == (4, 4 if sends_all else 1)
    assert growth(account.rounds).is_flat != sends_all


def rounds_of(resident, sizes, items=1):
    """Later phases hold a little more."""
    return [
        Round(Transfers(1, size), Transfers(), resident + phase, items=items)
        for phase, size in enumerate(sizes)
    ]


def test_two_runs_are_compared_whole_whatever_the_order_of_their_phases():
    small = rounds_of(1000, [10, 10, 500, 500, 500])
    assert growth(rounds_of(4000, [10, 10, 500, 500, 500]), small).is_flat
    assert not growth(rounds_of(4000, [10, 10, 700, 700, 700]), small).is_flat
    # Nothing is shown unless the resident bytes grow.
    assert not growth(small, small).is_flat


def test_a_round_that_grows_is_not_excused_by_its_items():
    grown = growth(rounds_of(4000, [400], items=40), rounds_of(1000, [100], items=10))
    assert (grown.is_flat, grown.is_flat_per_item) == (False, True)


def test_the_host_s_float64_is_not_the_device_s():
    with assuming(TPU), lowered() as programs, accounting() as account:
        single = doubled(ONES)
        with on_host():
            np.asarray(doubled(np.ones(3))), doubled(single)
    assert_32_bit(programs)
    assert (account.launches, account.downloads) == ({"doubled": 1}, (1, 4000))


@pytest.mark.parametrize("wide", [lambda: jnp.exp(np.ones(3)), lambda: jnp.argmax(ONES)])
def test_64_bit_floats_and_indices_are_caught(wide):
    wide()
    with assuming(TPU), lowered() as programs:
        wide()
    with pytest.raises(AssertionError, match="64-bit"):
        assert_32_bit(programs)


def test_a_donated_argument_is_updated_in_place():
    before = doubled(ONES)
    address = before.unsafe_buffer_pointer()
    after = with_first(before, np.float32(7))
    assert (before.is_deleted(), after.unsafe_buffer_pointer(), after[0]) == (True, address, 7)
