"""A batch of histories of unequal length, as arrays of indices or of measurements."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from beliefjax.compute.arrays import ArrayInput, NDArray, array_namespace, is_concrete
from beliefjax.compute.chunks import bucket, resized, without_compiling
from beliefjax.display import Displayable
from beliefjax.errors import InputError
from beliefjax.model.emissions import UNSEEN


def describe_entry(name: str, index: Iterable[int]) -> str:
    """An entry of an array, in words and as it would be typed."""
    index = [int(i) for i in index]
    words = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "step"), index, strict=False))
    return f"{name}{index} ({words})"


def refuse_entries(name: str, array: np.ndarray, bad: np.ndarray, cause: str) -> None:
    """Raise an `InputError` that names the first bad entry, if there is one."""
    if bad.any():
        index = np.argwhere(bad)[0]
        raise InputError(f"{describe_entry(name, index)} is {array[tuple(index)]}; {cause}")


def padded_steps(lengths: np.ndarray) -> int:
    """The width to pad to, so that few shapes are compiled.

    Equal lengths are by design and will recur. The longest of unequal ones will not.
    """
    longest = int(lengths.max(initial=0))
    return longest if len(lengths) > 1 and lengths.min() == longest else bucket(longest)


def tight_shape(logs: "Histories") -> tuple[int, int]:
    """The least rows and steps to pad to, so that data of about this size share compiled code."""
    batch, steps = logs.actions.shape
    # Empty histories may be padding themselves.
    lengths = np.asarray(logs.lengths)
    return bucket(batch), max(padded_steps(lengths[lengths > 0]), steps)


def _as_array(
    name: str, values: ArrayInput, shape: tuple[int, ...] | None, *, floats: bool = False
) -> NDArray:
    """With `floats`, `shape` leaves out a last axis of any length."""
    if np.ma.isMaskedArray(values):
        missing = np.nan if floats or name == "rewards" else np.int64(UNSEEN)
        values = np.where(values.mask, missing, values)
    try:
        array = np.asarray(values) if is_concrete(values) else jnp.asarray(values)
    except ValueError as error:
        raise InputError(
            f"{name} is not rectangular; pad short histories with anything and give lengths"
        ) from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {array.dtype}")
    if shape is None and array.ndim != 2:
        raise InputError(f"{name} has shape {array.shape}; it must be [histories, steps]")
    if floats and shape is not None:
        if array.shape[:-1] != shape or array.ndim == 0:
            wanted = ", ".join([*map(str, shape), "columns"])
            raise InputError(
                f"{name} has shape {array.shape}; to match actions it must be [{wanted}]"
            )
    elif shape is not None and array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}; to match actions it must be {shape}")
    return array


def _indices(name: str, array: NDArray, used: NDArray | bool, *, may_be_unseen: bool) -> Array:
    if not is_concrete((array, used)):
        # A cast would turn NaN or a fraction into a symbol; -1 makes its step impossible.
        whole = jnp.where(array == jnp.floor(array), jnp.asarray(array).astype(jnp.int32), -1)
        return jnp.where(used, whole, 0)
    array = np.where(used, array, 0)
    bad = (array < 0) | (array >= 2**31)
    if array.dtype.kind == "f":
        bad |= array != np.floor(array)
    if may_be_unseen:
        bad &= array != UNSEEN
    hint = ", or beliefjax.UNSEEN where nothing was seen" if may_be_unseen else ""
    if name.endswith("observations"):
        hint += ". Measurements have a last axis of channels, even if there is only one"
    refuse_entries(name, array, bad, f"it must be an index from 0{hint}")
    return _on_device(array.astype(np.int32))


def _floats(name: str, values: ArrayInput, used: NDArray) -> Array:
    """Measurements or covariates, which have one more axis than `used`."""
    array = _as_array(name, values, used.shape, floats=True)
    dtype = jax.dtypes.canonicalize_dtype(array.dtype if array.dtype.kind == "f" else float)
    if not is_concrete((array, used)):
        return jnp.asarray(array, dtype)
    given = np.asarray(array)
    with np.errstate(over="ignore"):
        array = given.astype(dtype, copy=False)
    if given.dtype.kind == "i":
        array = np.where(given == UNSEEN, np.nan, array)
    if (infinite := np.isinf(array)).any():
        cause = f"it must be finite in {dtype}, or NaN where it is missing"
        refuse_entries(name, given, infinite & np.asarray(used)[..., None], cause)
    return _on_device(array)


def _axes(values: ArrayInput) -> int:
    """How many it has; for nested lists, by their first entries."""
    is_list = isinstance(values, list | tuple) and len(values) > 0
    return 1 + _axes(values[0]) if is_list else np.ndim(values)


def _on_device(array: NDArray) -> Array:
    # Inside `jit` too, known values stay known, so that they can be checked against a model.
    with jax.ensure_compile_time_eval():
        # Unlike `jnp.asarray`, this compiles nothing for a new shape.
        return jax.device_put(array.copy()) if isinstance(array, np.ndarray) else jnp.asarray(array)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Histories(Displayable):
    """At step t the state moves under `actions[:, t]`, and then emits `next_observations[:, t]`."""

    actions: Int[Array, "batch step"]
    next_observations: Int[Array, "batch step"] | Float[Array, "batch step channel"]
    rewards: Float[Array, "batch step"] | None
    lengths: Int[Array, " batch"]
    initial_observations: Int[Array, " batch"] | Float[Array, "batch channel"] | None
    covariates: Float[Array, "batch time column"] | None = None
    """At times 0 to T, in the order of `model.covariates`."""
    known_states: Int[Array, "batch time"] | None = None
    """At times 0 to T; `UNSEEN` where the state is hidden."""

    @staticmethod
    def from_arrays(
        actions: ArrayInput,
        next_observations: ArrayInput,
        rewards: ArrayInput | None = None,
        lengths: ArrayInput | None = None,
        initial_observations: ArrayInput | None = None,
        *,
        covariates: ArrayInput | None = None,
        known_states: ArrayInput | None = None,
    ) -> "Histories":
        """Histories from [B,T] arrays of indices, and of reward values.

        Entries from `lengths` [B] on are ignored. An observation may be `UNSEEN`, and a reward
        NaN. Measurements are floats [B,T,D], and [B,D] at first, with NaN where one is missing.
        `covariates` [B,T+1,C] and `known_states` [B,T+1] (`UNSEEN` where hidden) start at time 0.
        Concrete arrays are validated; traced ones pass.
        """
        actions = _as_array("actions", actions, None)
        batch, steps = actions.shape
        lengths = np.full(batch, steps) if lengths is None else lengths
        lengths = _as_array("lengths", lengths, (batch,))
        lengths = _indices("lengths", lengths, True, may_be_unseen=False)
        if is_concrete(lengths):
            lengths = np.asarray(lengths)
            if (lengths > steps).any():
                row = int(np.argmax(lengths))
                entry = f"{describe_entry('lengths', [row])} is {lengths[row]}"
                raise InputError(f"{entry}, but actions has {steps} steps")
        used = lengths[:, None] > np.arange(steps)
        if rewards is not None:
            rewards = _as_array("rewards", rewards, actions.shape)
            rewards = _on_device(rewards if rewards.dtype.kind == "f" else rewards * 1.0)
        first, every = initial_observations, np.ones(batch, bool)
        if _axes(next_observations) == 3:
            seen = _floats("next_observations", next_observations, used)
            if first is not None:
                first = _floats("initial_observations", first, every)
                _as_array("initial_observations", first, (batch, seen.shape[2]))
        else:
            symbols = _as_array("next_observations", next_observations, actions.shape)
            seen = _indices("next_observations", symbols, used, may_be_unseen=True)
            if first is not None:
                first = _as_array("initial_observations", first, (batch,))
                first = _indices("initial_observations", first, True, may_be_unseen=True)
        reached = lengths[:, None] >= np.arange(steps + 1)
        if covariates is not None:
            covariates = _floats("covariates", covariates, reached)
        if known_states is not None:
            known_states = _as_array("known_states", known_states, reached.shape)
            known_states = _indices("known_states", known_states, reached, may_be_unseen=True)
        return Histories(
            actions=_indices("actions", actions, used, may_be_unseen=False),
            next_observations=seen,
            rewards=rewards,
            lengths=_on_device(lengths),
            initial_observations=first,
            covariates=covariates,
            known_states=known_states,
        )

    def resized(self, batch: int, steps: int | None = None) -> "Histories":
        """Cut, or padded with empty histories and with steps past the ends, to this shape."""
        steps = self.actions.shape[1] if steps is None else steps

        def resize(leaf: Array | None, *sizes: int) -> Any:
            return None if leaf is None else resized(leaf, batch, *sizes)

        first = resize(self.initial_observations)
        if self.measured and first is not None and batch > len(self.lengths):
            # Zero is outside the support of some families.
            is_real = np.arange(batch)[:, None] < len(self.lengths)
            first = without_compiling(lambda x: array_namespace(x).where(is_real, x, np.nan), first)
        return Histories(
            actions=resize(self.actions, steps),
            next_observations=resize(self.next_observations, steps),
            rewards=resize(self.rewards, steps),
            lengths=resize(self.lengths),
            initial_observations=first,
            covariates=resize(self.covariates, steps + 1),
            known_states=resize(self.known_states, steps + 1),
        )

    @property
    def measured(self) -> bool:
        """Whether the observations are measurements: [B,T,D], and [B,D] for the initial ones."""
        return self.next_observations.ndim > self.actions.ndim

    @property
    def active(self) -> Array:
        """Which steps [B,T] come before their history's end."""
        return jnp.arange(self.actions.shape[-1]) < self.lengths[..., None]
