"""Data parallelism over a mesh of devices, and how much work one device takes at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, PartitionSpec
from jaxtyping import PyTree

from beliefjax.compute.profile import profile
from beliefjax.compute.program_cache import Compiled, jit_large
from beliefjax.errors import InputError

_AXIS = "beliefjax"


@contextmanager
def on_devices(count: int | None = None) -> Iterator[None]:
    """A context in which work is sharded over `count` of this process's devices, by default all."""
    devices = jax.local_devices()
    if count is not None and count not in range(1, len(devices) + 1):
        raise InputError(f"devices is {count!r}, and JAX sees {len(devices)} in this process")
    with jax.set_mesh(Mesh(np.array(devices[:count]), (_AXIS,), axis_types=(AxisType.Auto,))):
        yield


def shard_count() -> int:
    """Over how many devices `shard_rows` would shard: 1 inside it, or with no mesh of ours."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[_AXIS] if _AXIS in mesh.auto_axes else 1


def shard_rows(function: Callable[..., PyTree], batch: PyTree, *shared: PyTree) -> PyTree:
    """`function(batch, *shared)`, where each device takes a share of the rows. Call it under jit.

    The last row is repeated until they divide evenly.
    """
    count, total = shard_count(), len(jax.tree.leaves(batch)[0])
    if count == 1 or total < 2:
        return function(batch, *shared)

    def pad(leaf: jax.Array) -> jax.Array:
        return jnp.pad(leaf, [(0, -total % count)] + [(0, 0)] * (leaf.ndim - 1), "edge")

    rows = PartitionSpec(_AXIS)
    specs = (rows, *[PartitionSpec()] * len(shared))
    # Each device branches on its own rows, with no communication.
    sharded = jax.shard_map(function, in_specs=specs, out_specs=rows, check_vma=False)
    return jax.tree.map(lambda leaf: leaf[:total], sharded(jax.tree.map(pad, batch), *shared))


def jit_sharded(function: Callable[..., PyTree]) -> Compiled:
    """Compiled, and sharded over the rows of its first argument."""
    return jit_large(wraps(function)(lambda *arguments: shard_rows(function, *arguments)))


def scaled_chunk(entries: int) -> int:
    """A chunk that suits a CPU's cache; on an accelerator, as many for each 256 MiB that it has."""
    return entries * profile().memory_in_units_of(2**28)


def scaled_budget(entries: int) -> int:
    """What may be kept at once on a CPU; on an accelerator, as many for each 8 GiB that it has."""
    return max(scaled_chunk(entries) // 32, 1) if profile().is_accelerator else entries


def relative_speed() -> int:
    """A guess at how many times a CPU's work the devices in use do, to choose among routes."""
    return shard_count() * profile().speed
