"""Lazy columns: functions that give one piece's values, by decision or by episode.

A piece is `Transitions` on the host, or a `Block` inside a kernel. A column that is written for
both is a `jax.tree_util.Partial` of a function, its tables and other columns. That is a pytree, and
so can be a kernel's argument. Any other function is run on the host, and its values are uploaded.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import jax
from jax.tree_util import Partial

T = TypeVar("T")

Piece: TypeAlias = Any
"""`Transitions` or a `Block`. Its arrays are NumPy's or JAX's, and flat or matrices, to match."""
Values: TypeAlias = Any
"""An array of the piece's own kind."""
Column = Callable[[Piece], Values]


def cached_per_piece(function: Callable[[Piece], T]) -> Callable[[Piece], T]:
    """Cache each result while its piece is in memory: for one pass, or for good if it is alone."""
    return _CachedPartial(function) if isinstance(function, Partial) else _Cached(function)


def is_compilable(column: Callable[[Piece], Any]) -> bool:
    """Whether a kernel can compute all of it."""
    return not any(map(callable, jax.tree.leaves(column)))


def looked_up(table: Values, index: Column) -> Column:
    """The column table[index]."""
    return Partial(_take, table, index)


def _take(table: Values, index: Column, piece: Piece) -> Values:
    return table.take(index(piece))


class _Cached(Generic[T]):
    def __init__(self, function: Callable[[Piece], T]) -> None:
        self.function = function
        self._results: WeakKeyDictionary[Piece, T] = WeakKeyDictionary()

    def __call__(self, piece: Piece) -> T:
        if piece not in self._results:
            self._results[piece] = self.function(piece)
        return self._results[piece]

    def __reduce__(self) -> tuple[type, tuple[Callable[[Piece], T]]]:
        return type(self), (self.function,)


@jax.tree_util.register_pytree_node_class
class _CachedPartial(_Cached[T]):
    """It is still a pytree."""

    def tree_flatten(self) -> tuple[tuple[Callable[[Piece], T]], None]:
        return (self.function,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Callable[[Piece], T]]) -> "_CachedPartial[T]":
        return cls(*children)
