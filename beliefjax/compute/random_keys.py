"""JAX's random keys, in a form that a device with no 64-bit types can use.

JAX's default generator is Threefry-2x32 applied to a counter, the position of each number in the
array. It counts in uint64 even with x64 off. This one counts in uint32, and so draws the same
numbers for any array of under 2³² entries.
"""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from beliefjax.compute.arrays import is_concrete
from beliefjax.compute.profile import profile
from beliefjax.errors import InputError

_DEFAULT_GENERATOR = "threefry2x32"


def as_key(key: Array | int) -> PRNGKeyArray:
    """A key for the device, from a seed or from a JAX key."""
    dtype = getattr(key, "dtype", np.int64)
    is_seed = np.ndim(key) == 0 and not jnp.issubdtype(dtype, jax.dtypes.prng_key)
    if key is None or np.ndim(key) > (dtype == np.uint32):
        given = "None" if key is None else f"an array of shape {np.shape(key)}"
        raise InputError(f"the key must be one JAX key or one seed, and it is {given}")
    if profile().has_float64:
        return jax.random.key(key) if is_seed else jnp.asarray(key)
    if is_seed and is_concrete(key):
        words = np.array(divmod(key.__index__() % 2**64, 2**32), np.uint32)
        return jax.random.wrap_key_data(jnp.asarray(words), impl=_threefry_with_short_counter())
    key = jax.random.key(key) if is_seed else jnp.asarray(key)
    if jax.random.key_impl(key) != _DEFAULT_GENERATOR:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_threefry_with_short_counter())


def poisson(key: PRNGKeyArray, rate: Array) -> Array:
    """`jax.random.poisson`, which refuses any generator but JAX's own.

    On a device with no 64-bit types it uses JAX's earlier counter, and so draws other numbers.
    """
    if profile().has_float64:
        return jax.random.poisson(key, rate)
    own = jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl=_DEFAULT_GENERATOR)
    with jax.threefry_partitionable(False):
        return jax.random.poisson(own, rate)


@cache
def _threefry_with_short_counter() -> Any:
    from jax.extend.random import define_prng_impl, threefry2x32_p, threefry_prng_impl

    def hashes(key: UInt32[Array, " 2"], shape: tuple[int, ...]) -> list[Array]:
        counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
        return threefry2x32_p.bind(key[0], key[1], jnp.zeros_like(counter), counter)

    def split(key: UInt32[Array, " 2"], shape: tuple[int, ...]) -> Array:
        return jnp.stack(hashes(key, shape), axis=-1)

    def random_bits(key: UInt32[Array, " 2"], width: int, shape: tuple[int, ...]) -> Array:
        if width == 64:
            # Only the host is asked for these.
            return threefry_prng_impl.random_bits(key, width, shape)
        return jnp.bitwise_xor(*hashes(key, shape)).astype(f"uint{width}")

    return define_prng_impl(
        key_shape=(2,),
        seed=threefry_prng_impl.seed,
        split=split,
        random_bits=random_bits,
        fold_in=threefry_prng_impl.fold_in,
        name="threefry2x32_short_counter",
        tag="fry32",
    )
