"""The prefix tree (trie) of a batch of histories, so that a shared beginning is filtered once.

Under a deterministic policy, or with few observations, a large log has few distinct beginnings.
Each level of this tree adds a run of steps and not a single one, so that a few calls of one
compiled program cover it. Its shape depends on the data, so it is built on the host, and only for
histories that are known: under `jit` every history is filtered whole.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Int

from beliefjax.compute.chunks import rows_on_host
from beliefjax.compute.threads import map_in_threads
from beliefjax.data.histories import Histories

State = TypeVar("State")

_LEVELS = 4
_BLOCKS = 8
"""A level is filtered in blocks of one size, about so many to the whole batch."""
_STEPS_A_RESTART = 3
"""What it costs to stop a history's filter and go on with it, in steps."""
_MATCHING_COST = 1000
"""What it costs to match one step of one history with those of the others, in multiply-adds."""
_LEAST_WORK = 2**31
"""In multiply-adds. Less is not worth a second compiled program."""


class Level(NamedTuple):
    """The distinct beginnings of one length."""

    history: Int[np.ndarray, " node"]
    """One that begins so."""
    parent: Int[np.ndarray, " node"]
    """Its node in the level before; in the first level, that history."""


def _run_of_steps(logs: Histories, first: int, count: int) -> Histories:
    """These steps of each history, on the host, with zeros past its end."""
    lengths = np.clip(np.asarray(logs.lengths) - first, 0, count)

    def cut(steps: jax.Array) -> np.ndarray:
        run = np.asarray(steps)[:, first : first + count]
        run = np.pad(run, ((0, 0), (0, count - run.shape[1])))
        return np.where(np.arange(count) < lengths[:, None], run, 0)

    run = jax.tree.map(cut, replace(logs, lengths=None, initial_observations=None))  # type: ignore[arg-type]
    return replace(run, lengths=lengths)


def _distinct(*columns: object) -> tuple[Int[np.ndarray, " node"], Int[np.ndarray, " row"]]:
    """The first row with each distinct content, bit for bit, and which of those each row equals."""
    arrays = [np.ascontiguousarray(leaf) for leaf in jax.tree.leaves(columns)]
    content = np.hstack([array.reshape(len(array), -1).view(np.uint8) for array in arrays])
    keys = content.view(f"V{content.shape[1]}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _has_collisions(logs: Histories, steps: int) -> bool:
    """A birthday test of whether the first `steps` might have half as many forms as there are rows.

    If they have, then 8√B rows hold at least 64 equal pairs on average.
    """
    rows = np.flatnonzero(logs.lengths)
    size = min(8 * math.isqrt(len(rows)), len(rows))
    sample = rows_on_host(logs, np.random.default_rng(0).choice(rows, size, replace=False))
    distinct, _ = _distinct(sample.initial_observations, _run_of_steps(sample, 0, steps))
    return size - len(distinct) >= min(16, size // 2)


class PrefixTree(NamedTuple):
    """Level i holds the distinct beginnings of (i + 1) `stride` steps."""

    levels: list[Level]
    leaf: Int[np.ndarray, " history"]
    """Each history's node in the last level."""
    stride: int
    block: int

    @staticmethod
    def of(logs: Histories) -> "PrefixTree":
        """Of histories of symbols, with at least one step."""
        batch, steps = logs.actions.shape
        stride, levels = -(-steps // _LEVELS), list[Level]()
        node = np.arange(batch)
        for first in range(0, steps, stride):
            before = node if levels else logs.initial_observations
            history, following = _distinct(before, _run_of_steps(logs, first, stride))
            levels.append(Level(history, node[history]))
            node = following
        return PrefixTree(levels, node, stride, block=1 << (batch // (2 * _BLOCKS)).bit_length())

    @property
    def steps(self) -> int:
        """The work of filtering it, in steps of one history."""
        rows = sum(-(-len(level.history) // self.block) * self.block for level in self.levels)
        return rows * (self.stride + _STEPS_A_RESTART)

    def scan(
        self,
        begin: Callable[[Histories], State],
        extend: Callable[[tuple[State, Histories]], State],
        logs: Histories,
    ) -> State:
        """Each history's state, from functions that `begin` and `extend` a block of them."""

        def advance(depth: int, before: State | None, nodes: np.ndarray) -> State:
            history, parent = rows_on_host(self.levels[depth], nodes)
            rows = rows_on_host(logs, history)
            state = begin(rows) if before is None else rows_on_host(before, parent)
            run = _run_of_steps(rows, depth * self.stride, self.stride)
            return jax.device_get(extend((jax.device_get(state), run)))

        states = None
        for depth, level in enumerate(self.levels):
            count = len(level.history)
            nodes = np.arange(-(-count // self.block) * self.block).clip(max=count - 1)
            blocks = map_in_threads(partial(advance, depth, states), nodes.reshape(-1, self.block))
            states = jax.tree.map(lambda *leaves: np.concatenate(leaves), *blocks)
        return jax.device_put(rows_on_host(states, self.leaf))


def tree_that_pays(logs: Histories, step_cost: float) -> PrefixTree | None:
    """The tree of these known histories, if it saves a quarter of the work of filtering them."""
    if step_cost < 4 * _MATCHING_COST:
        return None
    # Padding is all alike, but costs the plain filter little.
    lengths = np.asarray(logs.lengths)
    steps = int(lengths.sum()) + _STEPS_A_RESTART * np.count_nonzero(lengths)
    if steps * step_cost < _LEAST_WORK or not _has_collisions(logs, logs.actions.shape[1] // 2):
        return None
    tree = PrefixTree.of(logs)
    return tree if tree.steps < 0.75 * steps else None
