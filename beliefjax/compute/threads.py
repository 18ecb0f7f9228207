"""Several host threads at once, each in the JAX context of the thread that asked for them.

XLA shares each operation of a program among the CPU's cores, if it is large enough. A recursion of
small operations runs on one. Calls from different threads do run side by side.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from beliefjax.compute.arrays import is_compiling, is_concrete
from beliefjax.compute.chunks import batch_size, rows_on_host
from beliefjax.compute.devices import shard_count
from beliefjax.compute.profile import assuming, profile

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

_LEAST_ROWS = 1024
_LEAST_WORK = 2**29
"""Of one core's share, in multiply-adds: some ten milliseconds."""


def in_this_context(function: Callable[P, U]) -> Callable[P, U]:
    """`function`, to be called on any thread with this one's precision, devices and profile."""
    x64, device = jax.enable_x64.value, jax.default_device.value
    mesh, assumed, variables = jax.sharding.get_mesh(), profile(), copy_context()

    def call(*arguments: P.args, **keywords: P.kwargs) -> U:
        # To `jit`, an empty mesh that is set differs from none.
        on_mesh = nullcontext() if mesh.empty else jax.set_mesh(mesh)
        with jax.enable_x64(x64), jax.default_device(device), on_mesh, assuming(assumed):
            return variables.copy().run(function, *arguments, **keywords)

    return call


def map_in_threads(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`function` of each item, in order, on a thread for each of the host's cores."""
    with ThreadPoolExecutor(profile().cores) as pool:
        return list(pool.map(in_this_context(function), items))


def runs_now_on_one_cpu(*arguments: PyTree) -> bool:
    """Whether a call on these would be neither traced, nor sharded, nor sent to an accelerator."""
    is_known = is_concrete(arguments) and not is_compiling()
    return is_known and not profile().is_accelerator and shard_count() == 1


@dataclass(frozen=True)
class RowsOnCores:
    """`function(batch, *shared)`, where each of a CPU's cores takes a share of the rows.

    All shares have one shape. Under a transformation, or on another device, it is `function`.
    """

    function: Callable[..., PyTree]
    entry_cost: float
    """The multiply-adds for each entry of the batch's first two axes."""

    def __call__(self, batch: PyTree, *shared: PyTree, **static: Hashable) -> PyTree:
        total = batch_size(batch)
        work = self.entry_cost * max(math.prod(leaf.shape[:2]) for leaf in jax.tree.leaves(batch))
        count = min(profile().cores, total // _LEAST_ROWS, int(work // _LEAST_WORK))
        if count < 2 or not runs_now_on_one_cpu(batch, shared):
            return self.function(batch, *shared, **static)
        size = -(-total // count)

        def share(first: int) -> PyTree:
            overlap = max(first + size - total, 0)
            rows = rows_on_host(batch, slice(first - overlap, first - overlap + size))
            return rows_on_host(self.function(rows, *shared, **static), slice(overlap, None))

        shares = map_in_threads(share, range(0, total, size))
        return jax.tree.map(lambda *leaves: jax.device_put(np.concatenate(leaves)), *shares)
