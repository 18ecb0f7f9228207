"""Where the lower bound keeps its beliefs and vectors, and the operations that read them.

Policy iteration itself handles only numbers of nodes, points and edges, and a few values for each.
Whatever is as wide as a block is left to a `Store`. In a *stored* `Controller` or `BeliefPoints`,
the vectors and beliefs are in the store's own form, which can be indexed and concatenated but not
read. On the host that form is the rows themselves; on a device it is their addresses there.

It is part of point-based policy iteration (Ji et al., 2007); see `lower.policy_iteration`.
"""

from typing import Protocol, TypeVar

import numpy as np
from jaxtyping import Float, Int, UInt64

from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.alpha_vectors import BestNodes
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.lower.fast.successors import SuccessorValues
from beliefjax.solving.momdp.block_model import BlockModel, Edges
from beliefjax.solving.momdp.layout import BeliefPoints

ByAction = Float[np.ndarray, "point action"]

SMOOTHING = 1e-9
"""The trace of the uniform belief that makes every outcome possible."""


class VectorSet(Protocol):
    """The vectors of a stored controller, indexed for searching."""

    @property
    def values(self) -> np.ndarray:
        """Each node's stored vector."""

    def __len__(self) -> int: ...

    def best(self, points: BeliefPoints) -> BestNodes:
        """argmax_n b · α_n and its value, at points that are not stored."""


Vectors = TypeVar("Vectors", bound=VectorSet)


class Store(Protocol[Vectors]):
    """Points and controllers are stored ones, unless a method says otherwise."""

    model: BlockModel
    bounds: InitialBounds
    is_float64: bool
    """If not, a controller's values are only estimates."""

    def put(self, rows: Float[np.ndarray, "row width"]) -> np.ndarray:
        """Store some beliefs or vectors."""

    def get(self, stored: np.ndarray) -> Float[np.ndarray, "row width"]:
        """The inverse of `put`."""

    def keep_only(self, *stored: np.ndarray) -> None:
        """Allow all other beliefs and vectors to be overwritten."""

    def vector_set(self, controller: Controller, precision: float) -> Vectors:
        """A search in it may fall short of the best by `precision`."""

    def best(self, vectors: Vectors, points: BeliefPoints) -> BestNodes:
        """argmax_n b · α_n and its value."""

    def start(self, controller: Controller) -> tuple[Int[np.ndarray, " root"], float]:
        """The best node for each root, and their mean value. No limit interrupts it."""

    def keys(self, points: BeliefPoints) -> UInt64[np.ndarray, " point"]:
        """Hashes that nearly always agree for beliefs that differ by rounding alone."""

    def action_values(self, points: BeliefPoints) -> tuple[ByAction, ByAction]:
        """The expected reward, and an upper bound on Q*(b, a)."""

    def successor_values(
        self, vectors: Vectors, points: BeliefPoints, edges: Edges, *, with_keys: bool
    ) -> SuccessorValues:
        """Each edge's probability, and the best node at its end."""

    def smoothed_successor_nodes(
        self, vectors: Vectors, points: BeliefPoints, edges: Edges
    ) -> Int[np.ndarray, " edge"]:
        """The best node at each edge's end, with `SMOOTHING` added to the points."""

    def back_up_trials(
        self, vectors: Vectors, steps: list[BeliefPoints], least_gain: float
    ) -> list[Controller]:
        """Back up each step's points in turn, adding to `vectors` the distinct nodes that gain.

        It returns those nodes in order, as the layers that `evaluate` may be given.
        """

    def evaluate(
        self, controller: Controller, error: float, fixed: int, layers: list[slice] | None
    ) -> Controller:
        """See `evaluate_controller`."""

    def sample_trials(
        self, count: int, controller: Controller, vectors: Vectors, closed_gap: float
    ) -> list[BeliefPoints]:
        """See `TrialSampler.sample`."""
