"""Poisson(1) counts from a counter-based generator, Threefry-2x32 with 20 rounds.

Source: Salmon, Moraes, Dror and Shaw (2011), "Parallel random numbers: as easy as 1, 2, 3". It is
JAX's own generator. But JAX counts by an array's shape and spends 64 bits on each number, and on a
CPU it makes the rounds a loop of passes over memory, which would cost more than the bootstrap's
matrix product.
"""

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Int, UInt32

POISSON_THRESHOLDS = np.round(2**16 * scipy.special.pdtr(np.arange(8), 1)).astype(np.uint16)
"""The distribution function of Poisson(1), on the scale of 16 random bits."""
COUNTS_PER_DRAW = 4

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA

Words = UInt32[Array, "..."]


def threefry(key: UInt32[Array, " 2"], x: Words, y: Words) -> tuple[Words, Words]:
    """64 random bits for each counter (x, y)."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    x, y = x + keys[0], y + keys[1]
    for injection in range(1, 6):
        for bits in _ROTATIONS[(injection - 1) % 2]:
            x += y
            y = x ^ (y << bits | y >> 32 - bits)
        x, y = x + keys[injection % 3], y + keys[(injection + 1) % 3] + injection
    return x, y


def poisson_draws(
    key: UInt32[Array, " 2"], draws: Int[Array, " draw"], episodes: Int[Array, " episode"]
) -> UInt32[Array, "draw episode"]:
    """Four independent counts, one in each byte, for each draw's and episode's number."""
    x, y = threefry(key, draws.astype(jnp.uint32)[:, None], episodes.astype(jnp.uint32))
    packed = jnp.zeros_like(x)
    for byte, bits in enumerate((x >> 16, x & 0xFFFF, y >> 16, y & 0xFFFF)):
        count = sum((bits >= each).astype(jnp.uint32) for each in POISSON_THRESHOLDS.tolist())
        packed |= count << 8 * byte
    return packed


def count_in(packed: Words, byte: Int[Array, ""]) -> Int[Array, "..."]:
    """One of the four counts of each draw."""
    return (packed >> 8 * byte.astype(jnp.uint32) & 0xFF).astype(jnp.int32)
