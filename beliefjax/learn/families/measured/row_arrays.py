"""The array operations of the parts, along a last axis of rows, for NumPy and for JAX alike."""

import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from beliefjax.compute.arrays import NDArray


def dot_rows(left: Float[NDArray, "... row"], right: Float[NDArray, "k row"]) -> Any:
    """Σ_n left[..., n] right[k, n], as one matrix product."""
    flat = left.reshape(math.prod(left.shape[:-1]), left.shape[-1])
    return (flat @ right.T).reshape(*left.shape[:-1], len(right))


def combine(weights: Float[NDArray, "... k"], rows: Float[NDArray, "k row"]) -> Any:
    """Σ_k weights[..., k] rows[k, n], as one matrix product."""
    return (weights.reshape(-1, len(rows)) @ rows).reshape(*weights.shape[:-1], rows.shape[1])


def outer_rows(left: NDArray, right: NDArray) -> Any:
    """The product of each row of `left` with each of `right`, as [pair, row]."""
    return (left[:, None] * right).reshape(len(left) * len(right), left.shape[1])


def sum_by(keys: Int[NDArray, " n"], values: Float[NDArray, "... n"], size: int) -> Any:
    """[..., size]: the sum of the values that have each key. Larger keys are left out."""
    if not isinstance(values, np.ndarray):
        return jnp.zeros_like(values, shape=(*values.shape[:-1], size)).at[..., keys].add(values)
    entries = (np.ones(len(keys)), np.minimum(keys, size), np.arange(len(keys) + 1))
    summation = scipy.sparse.csc_array(entries, (size + 1, len(keys)))
    return (summation @ values.reshape(-1, len(keys)).T)[:size].T.reshape(*values.shape[:-1], size)


def overwritten(array: NDArray, index: tuple, values: NDArray | float) -> Any:
    """`array[index] = values`. NumPy writes in place, and JAX leaves out what is out of range."""
    if not isinstance(array, np.ndarray):
        return array.at[index].set(values)
    array[index] = values
    return array


def special_functions(array: NDArray) -> ModuleType:
    """`scipy.special`, or JAX's. Fits that need neither do not wait for its import."""
    if isinstance(array, np.ndarray):
        import scipy.special

        return scipy.special
    return jax.scipy.special
