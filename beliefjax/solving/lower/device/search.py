"""argmax_n b · α_n on the device, among the vectors of each belief's own visible state.

Each visible state has a linked list of *pages* of addresses. A tile of beliefs is multiplied by
each page that any of them needs, so beliefs should be sorted by visible state. Adding vectors
sends only their own addresses.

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
from beliefjax.compute.program_cache import donating, jit_large, jit_small
from beliefjax.compute.ragged import ranges
from beliefjax.solving.budget import active_budget, charged, reserve, work
from beliefjax.solving.lower.alpha_vectors import BestNodes
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.lower.device.memory import TILE, Addresses, Batch, RowMemory, Rows, spans
from beliefjax.solving.momdp.device_model import to_device
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.numerics.growing_table import GrowingTable
from beliefjax.solving.numerics.kernels import capacity

_NONE = -1
_MIN_TILE = 32
_FIRST_NODES, _NODES_GROWTH = 2**16, 8


class Pages(NamedTuple):
    """The index of a set of vectors."""

    entries: Int[Array, "page entry 3"]
    """A vector's address, node and action; or `_NONE`."""
    previous: Int[Array, " page"]
    last: Int[Array, " visible"]


class Found(NamedTuple):
    """The best vector for each belief."""

    node: Int[Array, " point"]
    action: Int[Array, " point"]
    value: Float[Array, " point"]


class _Progress(NamedTuple):
    """A search's next page for each belief, and the best entry so far."""

    page: Int[Array, " point"]
    score: Float[Array, " point"]
    entry: Int[Array, " point"]


def tile_size(groups: int) -> int:
    """The more groups there are to share the rows, the fewer rows of a tile or page are alike."""
    return max(TILE >> (groups.bit_length() // 2), min(_MIN_TILE, TILE))


def best_vectors(
    points: BeliefPoints, rows: Rows, pages: Pages, centres: Array, *, single: bool
) -> Found:
    """Ties go to the first node. If `single`, float32 chooses, but the value has every digit.

    Only differences between vectors decide, so the visible state's centre is taken from each.
    """
    dtype = jnp.float32 if single else rows.dtype
    beliefs, page_size = points.belief.astype(dtype), pages.entries.shape[1]
    places = jnp.arange(page_size, dtype=dtype)

    def search_page(best: _Progress) -> _Progress:
        page = best.page.max()
        addresses, is_due = pages.entries[page, :, 0], best.page == page
        centre = centres[jnp.where(is_due, points.visible, 0).max()]
        vectors = (gather(rows, addresses.clip(0)) - centre).astype(dtype)
        scores = jnp.where(addresses == _NONE, -jnp.inf, einsum("pw,vw->pv", beliefs, vectors))
        # Two plain reductions of floats are several times as fast as an argmax.
        score = scores.max(axis=1)
        place = jnp.where(scores == score[:, None], places, page_size - 1).min(axis=1)
        is_better = is_due & (score >= best.score)
        return _Progress(
            page=jnp.where(is_due, pages.previous[page], best.page),
            score=jnp.where(is_better, score, best.score),
            entry=jnp.where(is_better, page * page_size + place.astype("int32"), best.entry),
        )

    last = gather(pages.last, points.visible)
    start = _Progress(last, jnp.full(len(last), -jnp.inf, dtype), jnp.zeros_like(last))
    best = jax.lax.while_loop(lambda best: best.page.max() != _NONE, search_page, start)
    address, node, action = gather(pages.entries.reshape(-1, 3), best.entry).T
    value = (gather(rows, address.clip(0)) * points.belief).sum(axis=1)
    return Found(node=node, action=action, value=value)


def sharded_best_vectors(points: BeliefPoints, *tables: object, single: bool) -> Found:
    """`best_vectors`, with a share of the beliefs for each device in use."""
    return shard_rows(partial(best_vectors, single=single), points, *tables)


_best_vectors = jit_large(sharded_best_vectors)


class _Nodes(GrowingTable):
    address: Addresses


class DeviceVectorSet:
    """A `VectorSet` whose vectors and index are on the device."""

    pages: Pages

    def __init__(
        self, memory: RowMemory, centres: Array, nodes: Controller, *, single: bool
    ) -> None:
        self.single, self._memory, self._centres = single, memory, centres
        self._nodes, visible_states = _Nodes(), len(centres)
        self._page_size = tile_size(visible_states)
        self._counts = np.zeros(visible_states, int)
        self._last_page = np.full(visible_states, _NONE)
        self._pages_used = 0
        self.pages = _no_pages(
            shape=(self._page_capacity(nodes.size), self._page_size, visible_states)
        )
        self.add(nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    @property
    def values(self) -> Addresses:
        """Where each node's vector is."""
        return self._nodes.address

    @property
    def tables(self) -> tuple[Rows, Pages, Array]:
        """What `best_vectors` needs besides the points."""
        return self._memory.rows, self.pages, self._centres

    @charged(lambda _, self, nodes: work(calls=30, entries=nodes.size * self._centres.shape[1]))
    def add(self, nodes: Controller) -> None:
        """Add the vectors of more stored nodes."""
        numbers, size = self._nodes.append(address=nodes.values), self._page_size
        if (needed := self._page_capacity(len(self))) > len(self.pages.previous):
            self.pages = _more_pages(self.pages, count=needed)
        order = np.argsort(nodes.visible, kind="stable")
        visible = nodes.visible[order]
        states, counts = np.unique(visible, return_counts=True)
        rank = ranges(self._counts[states], counts)[1]

        # A node that opens a page links it to the one before, which may be new as well.
        opens, is_first = rank % size == 0, np.diff(visible, prepend=_NONE) != 0
        old_last = self._last_page[visible]
        in_old_page = rank // size == (self._counts[visible] - 1) // size
        page = np.where(in_old_page, old_last, self._pages_used + opens.cumsum() - 1)
        previous = np.where(is_first, old_last, np.roll(page, 1))
        np.maximum.at(self._last_page, visible, page)
        self._counts[states] += counts
        self._pages_used += int(opens.sum())

        entry = (nodes.values[order], numbers[order], nodes.action[order])
        columns = (page, rank % size, visible, np.where(opens, previous, _NONE), *entry)
        for span in spans(nodes.size, self._memory.batch):
            batch = Batch.of(self._memory.batch, *(column[span] for column in columns))
            self.pages = _with_entries(self.pages, batch)

    def best(self, points: BeliefPoints) -> BestNodes:
        """For beliefs that are on the device so is the result, and nothing waits for it."""
        if isinstance(points.belief, jax.Array):
            size, likely = points.size, self._counts @ self._counts / len(self)
            active_budget().charge(self._cost(size, size * likely))
            found = _best_vectors(points, *self.tables, single=self.single)
            return BestNodes(node=found.node, value=found.value)
        node, value = np.zeros(points.size, int), np.zeros(points.size)
        for span in spans(points.size, TILE):
            rows = np.arange(points.size)[span]
            found = jax.device_get(self.best(to_device(points.take(np.resize(rows, TILE)))))
            node[span], value[span] = found.node[: len(rows)], found.value[: len(rows)]
        return BestNodes(node=node, value=value)

    def search_cost(self, visible: np.ndarray) -> float:
        """The nominal seconds of a search at each of these visible states."""
        return self._cost(len(visible), self._counts[visible].sum())

    def _cost(self, queries: int, pairs: float) -> float:
        width = self._centres.shape[1]
        return work(calls=20, entries=2 * queries * width, products=0.7 * pairs * (width + 20))

    def _page_capacity(self, nodes: int) -> int:
        pages = capacity(nodes, _FIRST_NODES, _NODES_GROWTH) // self._page_size + len(self._counts)
        reserve(12 * pages * self._page_size)
        return pages


@jit_small
def _no_pages(*, shape: tuple[int, int, int]) -> Pages:
    pages, page_size, visible_states = shape
    shapes = ((pages, page_size, 3), (pages,), (visible_states,))
    return Pages(*(jnp.full(each, _NONE, "int32") for each in shapes))


@jit_small
def _more_pages(pages: Pages, *, count: int) -> Pages:
    empty = _no_pages.function(shape=(count, pages.entries.shape[1], 0))
    used = len(pages.previous)
    return pages._replace(
        entries=empty.entries.at[:used].set(pages.entries),
        previous=empty.previous.at[:used].set(pages.previous),
    )


@donating(0)
@jit_small
def _with_entries(pages: Pages, batch: Batch) -> Pages:
    columns = batch.columns
    page, place, visible, previous = columns[:4]
    return Pages(
        entries=pages.entries.at[page, place].set(columns[4:].T),
        previous=pages.previous.at[page].max(previous),
        last=pages.last.at[visible].max(page),
    )
