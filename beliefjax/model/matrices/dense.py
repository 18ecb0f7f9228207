"""A stack of dense matrices, of which each row of a batch chooses one."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from beliefjax.compute.arrays import einsum, gather, scatter_add
from beliefjax.compute.grouped.matmul import grouped_linear_map, grouped_matmul
from beliefjax.compute.grouped.outer import add_grouped_outer


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    """Matrices with every entry stored. `Sparse` has the same methods.

    In each, `choice` [B] picks a matrix for every row of a batch, and must be in range.
    """

    values: Float[Array, "count row column"]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of matrices, of rows and of columns."""
        return self.values.shape

    @property
    def stored(self) -> int:
        """Entries stored for one matrix."""
        return self.shape[1] * self.shape[2]

    def transposed(self) -> "Dense":
        """Every matrix transposed."""
        return Dense(self.values.swapaxes(1, 2))

    def with_row_of_ones(self) -> "Dense":
        """Every matrix with a row of ones below it, and then a row of zeros."""
        ones = jnp.ones_like(self.values[:, :1])
        return Dense(jnp.concatenate([self.values, ones, jnp.zeros_like(ones)], axis=1))

    def dense(self) -> Array:
        """All entries, as [count, row, column]."""
        return self.values

    def matrix_on_host(self, index: int) -> np.ndarray:
        """One matrix in float64."""
        return np.asarray(np.asarray(self.values)[index], np.float64)

    def on_host(self) -> list[np.ndarray]:
        """The matrices in float64."""
        return list(np.asarray(self.values, dtype=np.float64))

    def times_on_host(self, vectors: np.ndarray) -> Float[np.ndarray, "count row"]:
        """matrix[k] @ vectors[k] for each k, in float64."""
        return np.einsum("kij,kj->ki", np.asarray(self.values), vectors)

    def linear_map(self, choice: Array) -> Callable[[Array], Array]:
        """vectors[b] ↦ vectors[b] @ matrix[choice[b]], for use many times. JAX can transpose it."""
        return grouped_linear_map(self.values, choice)

    def product(self, choice: Array, vectors: Array, idle: Array) -> Array:
        """vectors[b] @ matrix[choice[b]]; or vectors[b] itself, where idle."""
        return grouped_matmul(self.values, choice, vectors, idle)

    def products(self, columns: Array) -> Array:
        """Each column of [row, n] times every matrix, as [column, count, n]."""
        return einsum("jki,in->jkn", self.values.transpose(2, 0, 1), columns)

    def add_outer(
        self, total: Array, choice: Array, left: Array, right: Array, idle: Array | bool = False
    ) -> Array:
        """Add to `total` the gradient in `values` of sum(product(choice, left, idle) * right)."""
        return add_grouped_outer(total, choice, left, right, jnp.broadcast_to(idle, len(left)))

    def row(self, choice: Array, index: Array) -> Array:
        """matrix[choice[b]][index[b]]."""
        return gather(jax.lax.collapse(self.values, 0, 2), choice * self.shape[1] + index)

    def add_row(self, total: Array, choice: Array, index: Array, rows: Array) -> Array:
        """Add to `total` the gradient in `values` of sum(row(choice, index) * rows)."""
        flat = scatter_add(jax.lax.collapse(total, 0, 2), choice * self.shape[1] + index, rows)
        return flat.reshape(total.shape)

    def entries(self, choice: Array) -> Array:
        """The stored entries of each chosen matrix. The next four methods share this layout."""
        return gather(self.values, choice)

    def at_rows(self, choice: Array, vectors: Array) -> Array:
        """For each stored entry, the vector's value at the entry's row."""
        return vectors[:, :, None]

    def at_columns(self, choice: Array, vectors: Array) -> Array:
        """For each stored entry, the vector's value at the entry's column."""
        return vectors[:, None, :]

    def sum_columns(self, choice: Array, entries: Array) -> Array:
        """The sum of each column's entries."""
        return entries.sum(axis=1)

    def max_columns(self, choice: Array, entries: Array, initial: float) -> Array:
        """The greatest of `initial` and each column's entries."""
        return entries.max(axis=1, initial=initial)

    def cumulative(self) -> Array:
        """Each row's running share of its sum: flat across zeros, and ending at exactly 1."""
        running = jnp.where(self.values > 0, jnp.cumsum(self.values, axis=2), 0)
        running = jax.lax.cummax(running, axis=2)
        last = running[:, :, -1:]
        return jnp.where(running == last, 1, running / last).reshape(self.shape[0], -1)

    def span(self, choice: Array, index: Array) -> tuple[Array, Array]:
        """The first and last place of a row among its matrix's stored entries."""
        return index * self.shape[2], (index + 1) * self.shape[2] - 1

    @property
    def longest_row(self) -> int:
        """The most entries stored for any row."""
        return self.shape[2]

    def column_at(self, choice: Array, place: Array) -> Array:
        """The column of a stored entry."""
        return place % self.shape[2]
