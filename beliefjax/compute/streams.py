"""Out-of-core data: a re-iterable stream of pieces, of which only a few are in memory."""

import pickle
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import IO, Any, Generic, TypeVar

import jax
from jaxtyping import PyTree

from beliefjax.compute import processes
from beliefjax.compute.threads import in_this_context
from beliefjax.errors import writing_temporary_files

T = TypeVar("T")
U = TypeVar("U")


def prefetch(items: Iterable[T], ahead: int = 1) -> Generator[T, None, None]:
    """The items, made on another thread while the last is used, and at most `ahead` of it.

    An error comes in its item's place. Closing this waits only for the item that is being made.
    The thread has no JAX context, so map a function that is `in_this_context`.
    """
    source = ((item,) for item in items)
    make = partial(next, source, None)
    pool = ThreadPoolExecutor(1)
    try:
        coming = deque(pool.submit(make) for _ in range(ahead))
        while (ready := coming.popleft().result()) is not None:
            coming.append(pool.submit(make))
            yield ready[0]
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def write_behind(consume: Callable[[T], object], behind: int = 1) -> Iterator[Callable[[T], None]]:
    """A function that passes each item to `consume`, in order, on another thread.

    It waits while more than `behind` are unfinished. The first error of `consume` is raised by a
    later call, or on leaving, and no item after it is consumed. On leaving, the thread has ended.
    """
    consume, pool = in_this_context(consume), ThreadPoolExecutor(1)
    unfinished: deque[Future] = deque()

    def consume_after(previous: Future | None, item: T) -> None:
        if previous is not None:
            previous.result()
        consume(item)

    def put(item: T) -> None:
        unfinished.append(pool.submit(consume_after, unfinished[-1] if unfinished else None, item))
        if len(unfinished) > behind:
            unfinished.popleft().result()

    try:
        yield put
        for future in unfinished:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _discard(file: IO[bytes]) -> None:
    # On a full disk, closing fails to write the buffer again. `append` has reported that already.
    with suppress(OSError):
        file.close()


class Spool(Generic[T]):
    """A list in a temporary file with no name, which even a killed program leaves no trace of."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        with writing_temporary_files():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock, self._starts = threading.Lock(), [0]
        weakref.finalize(self, _discard, self._file)
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        """Write an item to the end of the file."""
        with self._lock, writing_temporary_files():
            self._file.seek(self._starts[-1])
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
            self._starts.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> T:
        with self._lock:
            self._file.seek(self._starts[index])
            return pickle.load(self._file)

    def __iter__(self) -> Iterator[T]:
        return prefetch(map(self.__getitem__, range(len(self))))


def tree_add(one: PyTree, other: PyTree) -> PyTree:
    """The sum of two pytrees, leaf by leaf."""
    return jax.tree.map(add, one, other)


@dataclass(frozen=True)
class Stream(Generic[T]):
    """This process's pieces, of which there is at least one."""

    _pieces: Callable[[], Iterator[T]]
    count: int
    shared: bool = False
    """Whether other processes hold the rest, and make the same calls of `map_reduce` in turn."""

    @staticmethod
    def of(pieces: "list[U] | Spool[U]", shared: bool = False) -> "Stream[U]":
        """From those in memory, or on disk."""
        return Stream(pieces.__iter__, len(pieces), shared)

    def __iter__(self) -> Iterator[T]:
        return self._pieces()

    def map(self, function: Callable[..., U], *others: Iterable[Any]) -> "Stream[U]":
        """`function` of each piece, and of those of `others`, on every pass unless `kept`.

        A single piece is mapped at once, and stays in memory.
        """
        mapped = Stream(lambda: map(function, self, *others), self.count, self.shared)
        return mapped.kept() if self.count == 1 and not self.shared else mapped

    def kept(self) -> "Stream[T]":
        """The same stream, computed once and then read back from memory or from disk."""
        pieces: list[T] | Spool[T] = [] if self.count == 1 else Spool()

        def keep() -> None:
            for piece in self:
                pieces.append(piece)

        processes.all_gather(keep, self.shared)
        return replace(self, _pieces=pieces.__iter__)

    def map_reduce(
        self,
        function: Callable[..., U],
        *others: Iterable[Any],
        merge: Callable[[U, U], U] = tree_add,
    ) -> U:
        """The sum, or another `merge`, of `function` over the pieces of every process."""

        def reduce_locally() -> U:
            return reduce(merge, map(function, self, *others))

        return reduce(merge, processes.all_gather(reduce_locally, self.shared))
