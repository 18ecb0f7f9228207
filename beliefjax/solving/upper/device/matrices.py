"""SciPy's matrices on the device, as pytrees that multiply by `@`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array

from beliefjax.compute.arrays import einsum, gather, scatter_add
from beliefjax.compute.ragged import ranges
from beliefjax.solving.budget import reserve
from beliefjax.solving.momdp.device_model import to_device

_DENSE_ADVANTAGE = 8
"""A matrix is stored densely if at least one entry in so many is not zero."""


class DenseMatrix(NamedTuple):
    """All the entries."""

    values: Float[Array, "row column"]

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self.values.size

    def __matmul__(self, other: Float[Array, "column ..."]) -> Float[Array, "row ..."]:
        return einsum("rc,c...->r...", self.values, other)


class SparseMatrix(NamedTuple):
    """The hybrid format: the first few entries of each row, padded; and a list of the others."""

    column: Int[Array, "term row"]
    value: Float[Array, "term row"]
    other_row: Int[Array, " entry"]
    other_column: Int[Array, " entry"]
    other_value: Float[Array, " entry"]

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self.value.size + self.other_value.size

    def __matmul__(self, other: Float[Array, "column ..."]) -> Float[Array, "row ..."]:
        def products(column: Array, value: Array) -> Array:
            return gather(other, column) * jnp.expand_dims(value, range(1 - other.ndim, 0))

        result = products(self.column, self.value).sum(axis=0)
        return scatter_add(result, self.other_row, products(self.other_column, self.other_value))


def device_matrix(matrix: csr_array) -> DenseMatrix | SparseMatrix:
    """Upload a matrix, in the form that multiplies faster."""
    reserve(64 * matrix.nnz)
    if matrix.shape[0] * matrix.shape[1] <= _DENSE_ADVANTAGE * matrix.nnz:
        return DenseMatrix(to_device(matrix.toarray()))
    lengths = np.diff(matrix.indptr)
    # A term is padded only if a third of the rows have it.
    terms = int(np.quantile(lengths, 2 / 3))
    entry = np.arange(terms)[:, None] + matrix.indptr[:-1]
    is_real = entry < matrix.indptr[1:]
    column, value = (x.take(entry, mode="clip") * is_real for x in (matrix.indices, matrix.data))
    row, entry = ranges(matrix.indptr[:-1] + terms, (lengths - terms).clip(0))
    return SparseMatrix(*to_device((column, value, row, matrix.indices[entry], matrix.data[entry])))
