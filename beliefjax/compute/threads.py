"""Several host threads at once, each in the JAX context of the thread that asked for them.

XLA shares each operation of a program among the CPU's cores, if it is large enough. A recursion of
small operations runs on one. Calls from different threads do run side by side.
"""

from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from beliefjax.compute.arrays import is_concrete
from beliefjax.compute.chunks import batch_size
from beliefjax.compute.devices import shard_count
from beliefjax.compute.profile import assuming, profile

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


def in_this_context(function: Callable[P, U]) -> Callable[P, U]:
    """`function`, to be called on any thread with this one's precision, devices and profile."""
    x64, device = jax.enable_x64.value, jax.default_device.value
    mesh, assumed, variables = jax.sharding.get_mesh(), profile(), copy_context()

    def call(*arguments: P.args, **keywords: P.kwargs) -> U:
        with jax.enable_x64(x64), jax.default_device(device), jax.set_mesh(mesh), assuming(assumed):
            return variables.copy().run(function, *arguments, **keywords)

    return call


def map_in_threads(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`function` of each item, in order, on a thread for each of the host's cores."""
    with ThreadPoolExecutor(profile().cores) as pool:
        return list(pool.map(in_this_context(function), items))


@dataclass(frozen=True)
class RowsOnCores:
    """`function(batch, *shared)`, where each of a CPU's cores takes a share of the rows.

    All shares have one shape. Under a transformation, or on another device, it is `function`.
    """

    function: Callable[..., PyTree]
    least_rows: int
    """A smaller share would not pay for its thread."""

    def __call__(self, batch: PyTree, *shared: PyTree, **static: Hashable) -> PyTree:
        total = batch_size(batch)
        count = min(profile().cores, total // self.least_rows)
        is_one_cpu = not profile().is_accelerator and shard_count() == 1
        # Under `jit` even an operation on constants is traced.
        if count < 2 or not is_one_cpu or not is_concrete((batch, shared, jax.device_put(0))):
            return self.function(batch, *shared, **static)
        size = -(-total // count)

        def share(first: int) -> PyTree:
            overlap = max(first + size - total, 0)
            rows = jax.tree.map(lambda leaf: np.asarray(leaf)[first - overlap :][:size], batch)
            result = self.function(rows, *shared, **static)
            return jax.tree.map(lambda leaf: np.asarray(leaf)[overlap:], result)

        shares = map_in_threads(share, range(0, total, size))
        return jax.tree.map(lambda *leaves: jax.device_put(np.concatenate(leaves)), *shares)
