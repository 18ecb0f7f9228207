"""The compiled kernels of a backup: choosing the best vectors, and summing those chosen.

The number of vectors changes in every round, and each new shape would cost a compilation. So the
vectors are stored in *pages* of a fixed size, in an array whose capacity grows eightfold, and a
kernel loops over the pages that are in use.

It is part of the point-based backup (Pineau et al., 2003); see `solving.backup`.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from beliefjax.compute.arrays import einsum, gather
from beliefjax.compute.devices import shard_rows
from beliefjax.compute.program_cache import jit_small
from beliefjax.solving.budget import work

QUERIES = 512
"""The number of beliefs in one call."""
PAGE = 256
"""The number of vectors in one page."""
FEW_VECTORS = 1.4 * PAGE
"""Up to this many vectors are searched on the host."""

_SuccessorRows = tuple[Int[Array, " query"], Int[Array, " query"], Float[Array, " query"]]


class _Best(NamedTuple):
    """The best vector in the pages searched so far."""

    score: Float[Array, "query group"]
    number: Int[Array, "query group"]


def capacity(size: int, least: int, factor: int) -> int:
    """The first of least, least * factor, least * factor², ... that holds `size`."""
    return least if size <= least else capacity(size, least * factor, factor)


def pages_used(vectors: int) -> int:
    """The number of pages that this many vectors fill."""
    return -(-vectors // PAGE)


def page_capacity(vectors: int) -> int:
    """The number of pages that are allocated for this many vectors."""
    return capacity(pages_used(vectors), least=4, factor=8)


def search_cost(queries: int, vectors: int, width: int) -> float:
    """The nominal seconds of `best_vectors` or `best_successors`."""
    return work(calls=20, products=0.5 * queries * vectors * (width + 30))


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    """The rows, followed by rows of zeros up to `size`."""
    if len(rows) == size:
        return rows
    result = np.zeros((size, *rows.shape[1:]), rows.dtype)
    result[: len(rows)] = rows
    return result


def interleaved(size: int, groups: int) -> Int[np.ndarray, "group member"]:
    """The numbers below `size`, with a row for each remainder modulo `groups`."""
    return np.arange(size).reshape(-1, groups).T


@jit_small
def best_vectors(
    queries: Float[Array, "query width"],
    pages: Float[Array, "page width vector"],
    used: Int[Array, ""],
    *,
    groups: int,
) -> Int[Array, "query group"]:
    """For each query, the best vector of each group in the first `used` pages.

    Each page holds its vectors in the order of `interleaved`.
    """
    return shard_rows(partial(_search_pages, groups=groups), queries, pages, used).number


def _search_pages(queries: Array, pages: Array, used: Array, groups: int) -> _Best:
    page_size = pages.shape[2]
    numbers = interleaved(page_size, groups).astype(queries.dtype)

    def search_page(page: Array, best: _Best) -> _Best:
        scores = einsum("qw,wv->qv", queries, pages[page]).reshape(len(queries), groups, -1)
        # Two plain reductions of floats are several times as fast as an argmax.
        score = scores.max(axis=2)
        within_page = jnp.where(scores == score[..., None], numbers, 0).max(axis=2)
        number = within_page.astype("int32") + page * page_size
        return _Best(
            score=jnp.maximum(score, best.score),
            number=jnp.where(score > best.score, number, best.number),
        )

    shape = (len(queries), groups)
    start = _Best(score=jnp.full(shape, -jnp.inf, queries.dtype), number=jnp.zeros(shape, "int32"))
    return jax.lax.fori_loop(jnp.int32(0), used, search_page, start)


@jit_small
def best_successors(
    rows: _SuccessorRows,
    predicted: Float[Array, "belief width"],
    emission: Float[Array, "row width"],
    pages: Float[Array, "page width vector"],
    used: Int[Array, ""],
) -> tuple[Int[Array, " query"], Float[Array, " query"]]:
    """The best vector and its score at each posterior predicted[i] * emission[j] * c.

    `rows` holds i, j and c.
    """

    def search(rows: _SuccessorRows, *tables: Array) -> tuple[Array, Array]:
        (belief, emission_row, scale), (predicted, emission, pages, used) = rows, tables
        posteriors = gather(predicted, belief) * gather(emission, emission_row) * scale[:, None]
        best = _search_pages(posteriors.astype(pages.dtype), pages, used, 1)
        return best.number[:, 0], best.score[:, 0]

    return shard_rows(search, rows, predicted, emission, pages, used)


@jit_small
def weighted_sums(
    vectors: Float[Array, "vector width"],
    emission: Float[Array, "row width"],
    vector_index: Int[Array, "sum term"],
    emission_index: Int[Array, "sum term"],
) -> Float[Array, "sum width"]:
    """The sum over terms of vectors[vector_index] * emission[emission_index]."""

    def sums(indices: tuple[Array, Array], vectors: Array, emission: Array) -> Array:
        columns = zip(indices[0].T, indices[1].T, strict=True)
        terms = [gather(vectors, vector) * gather(emission, row) for vector, row in columns]
        return sum(terms[1:], terms[0])

    return shard_rows(sums, (vector_index, emission_index), vectors, emission)
