"""The device's profile: the few facts about it from which every route and chunk is chosen.

Nothing else in the package asks what kind of device it is on. So a CPU that assumes an
accelerator's profile takes that accelerator's routes, which is how they are tested.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import jax

from beliefjax.errors import InputError

VARIABLE = "BELIEFJAX_PROFILE"
"""The environment variable that names a profile to assume, in place of the device's own."""


class Rates(NamedTuple):
    """An accelerator's nominal nanoseconds. They are orders of magnitude, and not measurements."""

    launch: float
    """To start one kernel."""
    entry: float
    """To read or write one float, in order."""
    indexed_entry: float
    """To gather or scatter one."""
    multiply_add: float
    """In a matrix product at full precision."""


@dataclass(frozen=True)
class Profile:
    """What routes and chunks need to know of one device."""

    name: str
    memory: int | None
    """An accelerator's bytes; None for the CPU, whose memory is the host's."""
    has_float64: bool
    speed: int
    """Nominally, how many times the work of a CPU it does. Only routes depend on it."""
    rates: Rates | None = None
    """None for the CPU, whose costs were fitted route by route."""

    @property
    def cores(self) -> int:
        """How many of the host's cores this process may use."""
        is_restrictable = hasattr(os, "sched_getaffinity")
        return len(os.sched_getaffinity(0)) if is_restrictable else os.cpu_count() or 1

    @property
    def is_accelerator(self) -> bool:
        """Whether it has its own memory, so that each transfer costs a wait."""
        return self.memory is not None

    def memory_in_units_of(self, unit: int) -> int:
        """At least 1, and a power of two, so that shapes do not depend on a few bytes."""
        return 1 << max(((self.memory or 0) // unit).bit_length() - 1, 0)


CPU = Profile("cpu", memory=None, has_float64=True, speed=1)
GPU = Profile("gpu", memory=2**33, has_float64=True, speed=16, rates=Rates(5000, 4e-3, 6e-3, 1e-4))
TPU = Profile("tpu", memory=2**33, has_float64=False, speed=16, rates=Rates(1000, 4e-3, 0.1, 5e-5))
PROFILES = {known.name: known for known in (CPU, GPU, TPU)}

_assumed = jax.make_user_context(default_value=None)


def profile() -> Profile:
    """The profile in force: one that is assumed, or else that of JAX's default device."""
    return _assumed.value or _default_profile()


@contextmanager
def assuming(assumed: Profile) -> Iterator[None]:
    """A context in which this thread routes work as for that device. `jit` keeps them apart."""
    # The default is kept as None, so that assuming it compiles nothing anew.
    with _assumed(None if assumed == _default_profile() else assumed):
        yield


@contextmanager
def on_host() -> Iterator[None]:
    """A context for work that needs float64: it runs on the CPU if the device has none."""
    if profile().has_float64:
        with jax.enable_x64(True):
            yield
        return
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise InputError("this needs float64 on the host; add cpu to JAX_PLATFORMS") from error
    # A mesh cannot be changed inside `jit`, so it is left alone if there is none.
    no_mesh = nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)
    with no_mesh, jax.default_device(cpu), assuming(CPU), jax.enable_x64(True):
        yield


def _default_profile() -> Profile:
    return _profile_of(jax.default_device.value)


@cache
def _profile_of(chosen: Any) -> Profile:
    """`chosen` is a device, a platform's name, or None for JAX's own choice."""
    if name := os.environ.get(VARIABLE):
        if name.lower() not in PROFILES:
            raise InputError(f"{VARIABLE} is {name!r}; it must be one of {', '.join(PROFILES)}")
        return PROFILES[name.lower()]
    device = chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
    known = PROFILES.get(device.platform, GPU)
    if known.memory is None:
        return known
    return replace(known, memory=(device.memory_stats() or {}).get("bytes_limit", known.memory))
