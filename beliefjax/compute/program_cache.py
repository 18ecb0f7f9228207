"""`jax.jit`, with a bound on the memory that compiled programs hold.

JAX keeps a program for every shape for as long as the jitted function lives. Each takes megabytes
and hundreds of memory mappings, so a long-lived process that meets ever new shapes is killed at the
system's limit. Here each shape has a jitted function of its own, in one least-recently-used cache.
Dropping that function frees its program, and leaves the user's own programs alone.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import wraps
from random import Random
from threading import Lock
from typing import Any, NamedTuple

import jax
from jaxtyping import PyTree

from beliefjax.compute.precision import context_of_program

BUDGET_MEBIBYTES = 330
LARGE = 15
"""About how many MiB a program takes if it holds a whole recursion, such as the filter."""
SMALL = 2
"""About how many MiB a program takes if it holds a few array operations."""


class _Program(NamedTuple):
    jitted: Callable[..., Any]
    mebibytes: int


_programs: OrderedDict[Hashable, _Program] = OrderedDict()
_dropped: deque[int] = deque(maxlen=256)
"""The hashes of the keys that were dropped last."""
_random = Random(0)
_lock = Lock()


def _make_room(key: Hashable, mebibytes: int) -> None:
    """Drop the least recently used programs; or random ones, if this one was dropped lately.

    In a loop that does not quite fit, the least recently used program is the next one needed.
    """
    is_loop = hash(key) in _dropped
    while sum(kept.mebibytes for kept in _programs.values()) + mebibytes > BUDGET_MEBIBYTES:
        victim = _random.choice(list(_programs)) if is_loop else next(iter(_programs))
        del _programs[victim]
        _dropped.append(hash(victim))


def signature(tree: PyTree, skipped_axes: int = 0) -> Hashable:
    """The structure, shapes and dtypes that a program is compiled for."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(
        (getattr(leaf, "shape", ())[skipped_axes:], getattr(leaf, "dtype", type(leaf)))
        for leaf in leaves
    )


@dataclass(frozen=True)
class Compiled:
    """A function whose positional arguments are traced, and whose keyword arguments are static."""

    function: Callable[..., Any]
    mebibytes: int
    donated: tuple[int, ...] = ()
    """The positions of arguments whose memory the results may take. The caller loses them."""
    _pinned: dict[Hashable, _Program] | None = field(default=None, compare=False)

    def __call__(self, *arguments: PyTree, **static: Hashable) -> Any:
        key = (self.function, self.donated, signature(arguments), *static.items())
        kept = {} if self._pinned is None else self._pinned
        if (program := kept.get(key)) is None:
            program = kept[key] = self._fetch(key, static)
        with context_of_program(arguments):
            return program.jitted(*arguments)

    def pinned(self) -> "Compiled":
        """A copy that keeps its programs while it lives, for a job that cycles through many."""
        return replace(self, _pinned={})

    def _fetch(self, key: Hashable, static: dict[str, Hashable]) -> _Program:
        with _lock:
            if (program := _programs.get(key)) is not None:
                _programs.move_to_end(key)
                return program
            function = self.function
            bound = wraps(function)(lambda *arguments: function(*arguments, **static))
            jitted = jax.jit(bound, donate_argnums=self.donated)
            _make_room(key, self.mebibytes)
            program = _programs[key] = _Program(jitted, self.mebibytes)
            return program


def jit_small(function: Callable[..., Any]) -> Compiled:
    """A decorator in place of `jax.jit`, for a few array operations."""
    return Compiled(function, SMALL)


def jit_large(function: Callable[..., Any]) -> Compiled:
    """A decorator in place of `jax.jit`, for a whole recursion."""
    return Compiled(function, LARGE)


def donating(*positions: int) -> Callable[[Compiled], Compiled]:
    """A decorator above `jit_small` or `jit_large`, to update those arguments in place."""
    return lambda compiled: replace(compiled, donated=positions)
