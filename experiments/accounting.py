"""Where a block of code spends its time, and what it sends to and from the device.

    with assuming(GPU), accounting() as account:
        bj.solve(model, progress=lambda _: account.end_round())
    print(account)

A CPU hides what an accelerator would charge for, so three things change inside the block:

- Every call of a compiled program takes JAX's Python path, and waits for its result. That path's
  overhead, and the overlap that is lost, both count against the kernels' share.
- Arrays lose the buffer protocol, as on an accelerator, so NumPy must ask for their values.
- Work inside `on_host`, for a device with no float64, counts as the host's.

This reaches into JAX's internals. tests/scale/test_accounting.py fails if they move.
"""

import ctypes
import gc
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest.mock import patch
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax._src import pjit
from jax._src.array import ArrayImpl
from jax._src.interpreters import pxla
from jax._src.lib import xla_client

from beliefjax.benchmark.runner import Span, covered
from beliefjax.compute.profile import profile


class Transfers(NamedTuple):
    count: int = 0
    bytes: int = 0

    def __str__(self) -> str:
        return f"{self.count:,} arrays of {self.bytes:,} bytes"


class Round(NamedTuple):
    """What crossed since the round before, and the bytes on the device at its end."""

    uploads: Transfers
    downloads: Transfers
    resident: int
    kind: str = ""
    """Only rounds of one kind are compared."""
    items: int = 1
    """The work that it did, if rounds of its kind grow by design."""

    @property
    def bytes(self) -> int:
        return self.uploads.bytes + self.downloads.bytes


@dataclass
class Account:
    """The figures of one block. Its times are set when the block ends."""

    seconds: float = 0.0
    compile_seconds: float = 0.0
    """Tracing, lowering and compiling, or loading from the persistent cache."""
    kernel_seconds: float = 0.0
    programs: int = 0
    """How many were compiled or loaded."""
    launches: Counter[str] = field(default_factory=Counter)
    seconds_by_kernel: Counter[str] = field(default_factory=Counter)
    uploaded: list[int] = field(default_factory=list)
    """The bytes of each array sent to the device."""
    downloaded: list[int] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    _resident_before: int = 0

    @property
    def kernel_share(self) -> float:
        """The share of the time, compiling apart, in which some kernel was running."""
        return self.kernel_seconds / (self.seconds - self.compile_seconds)

    @property
    def uploads(self) -> Transfers:
        return Transfers(len(self.uploaded), sum(self.uploaded))

    @property
    def downloads(self) -> Transfers:
        return Transfers(len(self.downloaded), sum(self.downloaded))

    def end_round(self, kind: str = "", items: int = 1, in_use: int | None = None) -> None:
        """Charge the transfers since the last call to one round.

        A task that allocates ahead may say how many of the device's bytes are `in_use`.
        """
        up = self.uploaded[sum(past.uploads.count for past in self.rounds) :]
        down = self.downloaded[sum(past.downloads.count for past in self.rounds) :]
        resident = max(_resident_bytes() - self._resident_before, 0) if in_use is None else in_use
        self.rounds.append(
            Round(
                Transfers(len(up), sum(up)), Transfers(len(down), sum(down)), resident, kind, items
            )
        )

    def __str__(self) -> str:
        kernels = [
            f"  {name}: {seconds:.3f} s in {self.launches[name]:,} launches"
            for name, seconds in self.seconds_by_kernel.most_common(5)
        ]
        return "\n".join(
            [
                f"{self.seconds:.2f} s, of which {self.compile_seconds:.2f} s compiling "
                f"{self.programs} programs; of the rest, {self.kernel_share:.0%} in kernels",
                *kernels,
                f"to the device: {self.uploads}; from it: {self.downloads}",
            ]
        )


@contextmanager
def accounting(round_ends_with: str | None = None) -> Iterator[Account]:
    """Account for the block, in all threads. A launch of the kernel so named ends a round."""
    gc.collect()
    account = Account(_resident_before=_resident_bytes())
    hooks = _Hooks(account, round_ends_with)
    with ExitStack() as stack:
        stack.enter_context(_without_fast_dispatch())
        stack.enter_context(_without_buffer_protocol())
        for owner, name, hook in (
            (pxla.ExecuteReplicated, "__call__", hooks.launch),
            (xla_client, "batched_device_put", hooks.upload),
            (ArrayImpl, "_value", hooks.download),
        ):
            stack.enter_context(patch.object(owner, name, hook(getattr(owner, name))))
        jax.monitoring.register_event_duration_secs_listener(hooks.compiled)
        stack.callback(jax.monitoring.unregister_event_duration_listener, hooks.compiled)
        began = time.perf_counter()
        yield account
        account.seconds = time.perf_counter() - began
    account.compile_seconds = covered(hooks.compiling)
    excluded = hooks.compiling + hooks.uploading
    account.kernel_seconds = covered(hooks.running + excluded) - covered(excluded)


def is_host_work() -> bool:
    """Whether this thread is inside an `on_host` that left the device."""
    return jax.config.jax_default_device is not None and not profile().is_accelerator


class _Hooks:
    """Wrappers of the functions by which JAX runs a program, and moves an array."""

    def __init__(self, account: Account, round_ends_with: str | None) -> None:
        self.account = account
        self.round_ends_with = round_ends_with
        self.running: list[Span] = []
        self.compiling: list[Span] = []
        self.uploading: list[Span] = []
        # An array keeps the host's copy of itself, so only its first reading is a transfer.
        self.on_host: WeakValueDictionary[int, jax.Array] = WeakValueDictionary()

    def launch(self, execute: Callable[..., Any]) -> Callable[..., Any]:
        def hook(program: Any, *arguments: Any) -> Any:
            if is_host_work():
                self._read(arguments)
                results = execute(program, *arguments)
                self.on_host.update({id(result): result for result in results})
                return jax.block_until_ready(results)
            began = time.perf_counter()
            results = jax.block_until_ready(execute(program, *arguments))
            ended = time.perf_counter()
            name = program.name.removeprefix("jit(").removesuffix(")")
            self.running.append((began, ended))
            self.account.launches[name] += 1
            self.account.seconds_by_kernel[name] += ended - began
            if name == self.round_ends_with:
                self.account.end_round()
            return results

        return hook

    def upload(self, put: Callable[..., Any]) -> Callable[..., Any]:
        def hook(aval: Any, sharding: Any, shards: list[Any], *rest: Any, **named: Any) -> Any:
            began = time.perf_counter()
            array = put(aval, sharding, shards, *rest, **named)
            if is_host_work():
                self.on_host[id(array)] = array
            elif sent := [shard for shard in shards if not isinstance(shard, jax.Array)]:
                self.account.uploaded.append(sum(np.asarray(shard).nbytes for shard in sent))
                array.block_until_ready()
                self.uploading.append((began, time.perf_counter()))
            return array

        return hook

    def download(self, value: property) -> property:
        def hook(array: jax.Array) -> np.ndarray:
            self._read([array])
            return value.__get__(array)

        return property(hook)

    def compiled(self, event: str, seconds: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            now = time.perf_counter()
            self.compiling.append((now - seconds, now))
            self.account.programs += "backend_compile" in event

    def _read(self, arrays: Iterable[Any]) -> None:
        for array in arrays:
            if isinstance(array, ArrayImpl) and id(array) not in self.on_host:
                self.on_host[id(array)] = array
                self.account.downloaded.append(array.nbytes)


def _resident_bytes() -> int:
    """An array and its shards are listed apart, and share their memory."""
    shards = [array for array in jax.live_arrays() if len(array.devices()) == 1]
    return sum({shard.unsafe_buffer_pointer(): shard.nbytes for shard in shards}.values())


@contextmanager
def _without_fast_dispatch() -> Iterator[None]:
    """Forget the C++ shortcuts to compiled programs, and make no more. The programs are kept."""
    pjit._cpp_pjit_cache_fun_only.clear()
    pjit._cpp_pjit_cache_explicit_attributes.clear()
    with patch.object(pjit, "_get_fastpath_data", lambda *_, **__: None):
        yield


@contextmanager
def _without_buffer_protocol() -> Iterator[None]:
    """Empty the array type's `tp_as_buffer`, which Python has no way to override."""
    word = ctypes.sizeof(ctypes.c_void_p)
    slot = ctypes.c_void_p.from_address(id(ArrayImpl) + 20 * word)
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    get_buffer = get_slot(("PyType_GetSlot", ctypes.pythonapi))(ArrayImpl, 1)
    table = slot.value
    if not table or ctypes.c_void_p.from_address(table).value != get_buffer:
        raise RuntimeError("accounts do not nest, and need the layout of CPython's usual build")
    slot.value = None
    try:
        yield
    finally:
        slot.value = table
