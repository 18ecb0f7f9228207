"""Where each table of a model lies in a flat vector of entries.

It is the parameter space of Baum–Welch (EM) and L-BFGS; see `learn.optimisers`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from beliefjax.compute.arrays import NDArray
from beliefjax.compute.chunks import AnyArray
from beliefjax.learn.families.model_tables import AXES


class Sizes(NamedTuple):
    """A model's dimensions."""

    actions: int
    states: int
    outcomes: int
    """The number of observations, times the number of reward values if the kernel is joint."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TableLayout:
    """The tables lie end to end in the order of `AXES`, so each row is a contiguous run."""

    reward_values: Float[np.ndarray, " reward"] | None
    """The reward values of a joint kernel, or None for a factored one."""
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata={"static": True})
    tied: bool = field(metadata={"static": True})
    """Whether the emission also gives the initial observation, as in a hidden Markov model."""

    @staticmethod
    def of(
        tables: Mapping[str, NDArray], reward_values: np.ndarray | None, *, tied: bool = False
    ) -> "TableLayout":
        """The layout of tables with these names and shapes."""
        shapes = tuple((name, np.shape(tables[name])) for name in AXES if name in tables)
        return TableLayout(reward_values=reward_values, shapes=shapes, tied=tied)

    def split(self, entries: AnyArray) -> dict[str, AnyArray]:
        """The tables in `entries` [..., entry]. Those of a NumPy array are views of it."""
        tables: dict = {}
        start = 0
        for name, shape in self.shapes:
            end = start + math.prod(shape)
            tables[name] = entries[..., start:end].reshape(*entries.shape[:-1], *shape)
            start = end
        return tables

    def join(self, tables: Mapping[str, AnyArray]) -> AnyArray:
        """The inverse of `split`. It ignores tables that are not in the layout."""
        batch_shape = tables["start"].shape[:-1]
        flat = [tables[name].reshape(*batch_shape, -1) for name, _ in self.shapes]
        return tables["start"].__array_namespace__().concatenate(flat, axis=-1)

    @property
    def entries(self) -> int:
        """The length of the vector."""
        return sum(math.prod(shape) for _, shape in self.shapes)

    @property
    def sizes(self) -> Sizes:
        """The dimensions of the models."""
        shapes = dict(self.shapes)
        if "kernel" not in shapes:
            return Sizes(*shapes["emission"])
        actions, states, _, observations, rewards = shapes["kernel"]
        return Sizes(actions=actions, states=states, outcomes=observations * rewards)

    @property
    def observations(self) -> int:
        """The number of distinct observations."""
        shapes = dict(self.shapes)
        return shapes["kernel"][3] if "kernel" in shapes else shapes["emission"][2]

    @cached_property
    def row_lengths(self) -> Int[np.ndarray, " row"]:
        """The number of entries in each row of each table."""
        lengths, row_counts = [], []
        for name, shape in self.shapes:
            given = len(AXES[name].given)
            row_counts.append(math.prod(shape[:given]))
            lengths.append(math.prod(shape[given:]))
        return np.repeat(lengths, row_counts)

    @cached_property
    def row_starts(self) -> Int[np.ndarray, " row"]:
        """The index of each row's first entry."""
        return np.cumsum(self.row_lengths) - self.row_lengths

    def row_sums(self, values: NDArray) -> Any:
        """For each entry, the sum of `values` over its row."""
        if isinstance(values, np.ndarray):
            sums = np.add.reduceat(values, self.row_starts, axis=-1)
            return sums.repeat(self.row_lengths, axis=-1)
        tables: dict[str, jax.Array] = self.split(values)
        for name, table in tables.items():
            drawn_axes = tuple(range(-len(AXES[name].drawn), 0))
            tables[name] = jnp.broadcast_to(table.sum(drawn_axes, keepdims=True), table.shape)
        return self.join(tables)
