"""The shape to pad a batch to, so that calls of many shapes share a few compiled programs.

Padding wastes a little on every call, and a tighter shape costs one compilation. That is the
ski-rental problem, and this is its break-even rule: a call uses the cheapest shape so far that
holds it, and a tighter shape is added once it would have saved what compiling costs. Work is
estimated and not timed, so the same sequence of calls always gets the same shapes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import jax
from jaxtyping import PyTree

from beliefjax.compute.arrays import is_compiling, is_concrete
from beliefjax.compute.chunks import batch_size, next_power_of_two, resized
from beliefjax.compute.devices import relative_speed
from beliefjax.compute.program_cache import signature

Shape = tuple[int, ...]

COMPILATION_COST = 1e11
"""In multiply-adds: about two seconds of two CPU cores."""
TIGHT_SHAPES = 3
"""So many shapes are taken as they come, since most programs have no more."""
_SPECULATIVE_COST = COMPILATION_COST / 50
"""What a call may waste on a new shape that is generous, so as to hold later calls too."""
_COPYING_COST = COMPILATION_COST / 1000
"""What it costs a call, however small, to pad its arguments and cut its results back."""
_LEAST_LENGTH = 8
"""A shorter axis is no faster."""


class Shapes:
    """The shapes that one function has been given, for one model and one kind of batch."""

    def __init__(self) -> None:
        self._in_use: frozenset[Shape] = frozenset()
        self._recurring: frozenset[Shape] = frozenset()
        self._is_sharing = False
        self._savings: defaultdict[Shape, float] = defaultdict(float)

    def __contains__(self, shape: Shape) -> bool:
        return shape in self._in_use

    def holding(self, tight: Shape, entry_cost: float) -> Shape:
        """A shape at least as large as `tight`, where each entry costs so many multiply-adds."""

        def cost(shape: Shape) -> float:
            return entry_cost * math.prod(max(length, _LEAST_LENGTH) for length in shape)

        holders = [shape for shape in self._in_use if _envelope(shape, tight) == shape]
        if tight in holders:
            self._recurring |= {tight}
            return tight
        self._is_sharing |= len(self._in_use) >= TIGHT_SHAPES
        if not self._is_sharing:
            return self._add(tight)
        rounded = _powers_of_two(tight)
        if not holders:
            generous = _powers_of_two(_envelope(tight, *self._in_use))
            if cost(generous) - cost(tight) <= _SPECULATIVE_COST:
                # It replaces the shapes that never came again, whose programs can then be dropped.
                self._in_use = self._recurring
                return self._add(generous)
            return self._add(rounded if cost(rounded) - cost(tight) <= _SPECULATIVE_COST else tight)
        cheapest = min(sorted(holders), key=cost)
        self._savings[tight] += _COPYING_COST
        for shape in (tight, rounded):
            self._savings[shape] += max(cost(cheapest) - cost(shape), 0)
            if self._savings[shape] >= COMPILATION_COST:
                self._recurring |= {shape}
                return self._add(shape)
        return cheapest

    def _add(self, shape: Shape) -> Shape:
        self._in_use |= {shape}
        return shape


def _envelope(*shapes: Shape) -> Shape:
    return tuple(map(max, zip(*shapes, strict=True)))


def _powers_of_two(shape: Shape) -> Shape:
    return tuple(map(next_power_of_two, shape))


@lru_cache(1024)
def _shapes_of(_job: Hashable) -> Shapes:
    return Shapes()


def shared_shape(job: Hashable, tight: Shape, entry_cost: float) -> Shape:
    """The shape for this call. Calls with an equal `job` can share a program."""
    shapes = _shapes_of(job)
    # Under `jit` the caller's program is compiled anyway, and would pay for padding at every run.
    if tight in shapes or is_compiling():
        return tight
    return shapes.holding(tight, entry_cost / relative_speed())


def _resizes_itself(part: PyTree) -> bool:
    """Whether it has a `resized` method, as it must if its leaves' leading axes differ."""
    return hasattr(part, "resized")


def _resize(part: PyTree, shape: Shape) -> PyTree:
    return part.resized(*shape) if _resizes_itself(part) else resized(part, *shape)


def call_padded(
    function: Callable[..., PyTree],
    batch: PyTree,
    *shared: PyTree,
    entry_cost: float,
    tight: Shape | None = None,
    **static: Hashable,
) -> Any:
    """`function(batch, *shared, **static)`, which must accept rows of zeros.

    The batch's leading axes are padded to at least `tight`, which by default is its number of rows.
    Only the result's first axis is cut back.
    """
    if not is_concrete(batch):
        return function(batch, *shared, **static)
    rows = batch_size(batch)
    tight = tight or (rows,)
    job = (function, signature(batch, len(tight)), signature(shared), *static.items())
    shape = shared_shape(job, tight, entry_cost)
    padded = jax.tree.map(lambda part: _resize(part, shape), batch, is_leaf=_resizes_itself)
    return jax.tree.map(lambda leaf: resized(leaf, rows), function(padded, *shared, **static))
