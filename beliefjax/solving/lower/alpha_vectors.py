"""The lower bound as a function of the belief: V(b) = max_n b · α_n, over a controller's nodes.

It is part of point-based policy iteration (Ji et al., 2007); see `lower.policy_iteration`.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from beliefjax.solving.budget import charged, reserve, work
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.numerics import kernels
from beliefjax.solving.numerics.best_alpha import BestAlphaIndex, Pages
from beliefjax.solving.numerics.growing_table import GrowingTable


class BestNodes(NamedTuple):
    """The best node at each point, and its value there."""

    node: Int[Any, " point"]
    value: Float[Any, " point"]


class AlphaVectorSet:
    """A growing set of vectors, indexed for batches of queries.

    The chosen vector may fall short of the best by `precision`, which often lets the search run in
    float32. The value that is returned is always that of the chosen vector, in float64.
    """

    def __init__(self, model: BlockModel, controller: Controller, precision: float) -> None:
        reserve(32 * controller.values.size)
        # Only differences between vectors decide, so one vector is subtracted from the others.
        self._centres = np.zeros((model.visible_states, model.width))
        self._centres[controller.visible] = controller.values
        centred = controller.values - self._centres[controller.visible]
        typical_score = np.einsum("ij,ij->i", np.abs(centred), controller.witness).mean()
        precise_enough = 0 < 1e-6 * typical_score < precision
        single = precise_enough and np.abs(controller.values).max() < 1e20
        self._dtype = np.float32 if single else np.float64

        self._index, self._table = BestAlphaIndex(), GrowingTable()
        self.add(controller)

    def __len__(self) -> int:
        return len(self._table)

    @property
    def values(self) -> Float[np.ndarray, "node width"]:
        """Each node's vector."""
        return self._table.values

    def add(self, nodes: Controller) -> None:
        """Add the vectors of more nodes."""
        self._table.append(values=nodes.values)
        centred = nodes.values - self._centres[nodes.visible]
        self._index.add(nodes.visible, centred.astype(self._dtype))

    def best(self, points: BeliefPoints) -> BestNodes:
        """argmax_n b · α_n and its value, at each point."""
        return self.start_search(points)()

    @charged(lambda _, self, points: work(calls=3, entries=points.belief.size))
    def start_search(self, points: BeliefPoints) -> Callable[[], BestNodes]:
        """Begin `best`, and return a function that waits for its result."""
        search = self._index.start_search(points.visible, points.belief, groups=1)

        def finish() -> BestNodes:
            node = search()[:, 0]
            value = np.einsum("ij,ij->i", self.values[node], points.belief)
            return BestNodes(node=node, value=value)

        return finish

    @property
    def kernel_signature(self) -> Hashable:
        """A kernel must be compiled again whenever this changes."""
        return kernels.page_capacity(len(self)), self._dtype

    def on_device(self) -> tuple[Pages, Float[np.ndarray, " width"]]:
        """The vectors less their centre, and that centre. There must be one visible state."""
        return self._index.pages(0), self._centres[0]
