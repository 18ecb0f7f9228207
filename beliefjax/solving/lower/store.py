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
from beliefjax.solving.lower.alpha_vectors import AlphaVectorSet, BestNodes
from beliefjax.solving.lower.controller import Controller, start_nodes, start_value
from beliefjax.solving.lower.evaluation import evaluate_controller
from beliefjax.solving.lower.fast.controller_operator import back_up_nodes
from beliefjax.solving.lower.fast.successors import SuccessorValues, successor_values
from beliefjax.solving.lower.trials import TrialSampler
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

    def add(self, nodes: Controller) -> None:
        """Add the vectors of more stored nodes."""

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

    def back_up(self, nodes: Controller, vectors: Vectors) -> np.ndarray:
        """r_a + γ Σ_z M_az α_next(z) for each node, stored."""

    def evaluate(
        self, controller: Controller, error: float, fixed: int, layers: list[slice] | None
    ) -> Controller:
        """See `evaluate_controller`."""

    def sample_trials(
        self, count: int, controller: Controller, vectors: Vectors, closed_gap: float
    ) -> list[BeliefPoints]:
        """See `TrialSampler.sample`."""


class HostStore:
    """A `Store` in NumPy."""

    is_float64 = True

    def __init__(
        self, model: BlockModel, bounds: InitialBounds, rng: np.random.Generator, exploration: float
    ) -> None:
        self.model, self.bounds = model, bounds
        self._trials = TrialSampler(model, bounds, rng, exploration)

    def put(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def get(self, stored: np.ndarray) -> np.ndarray:
        return stored

    def keep_only(self, *stored: np.ndarray) -> None:
        """Python frees the others."""

    def vector_set(self, controller: Controller, precision: float) -> AlphaVectorSet:
        return AlphaVectorSet(self.model, controller, precision)

    def best(self, vectors: AlphaVectorSet, points: BeliefPoints) -> BestNodes:
        return vectors.best(points)

    def start(self, controller: Controller) -> tuple[np.ndarray, float]:
        nodes = start_nodes(self.model, controller)
        return nodes, start_value(self.model, controller, nodes)

    def keys(self, points: BeliefPoints) -> np.ndarray:
        return self.model.keys(points)

    def action_values(self, points: BeliefPoints) -> tuple[ByAction, ByAction]:
        return self.model.rewards(points), self.bounds.upper_q_values(points)

    def successor_values(
        self, vectors: AlphaVectorSet, points: BeliefPoints, edges: Edges, *, with_keys: bool
    ) -> SuccessorValues:
        return successor_values(self.model, vectors, points, edges, with_keys=with_keys)

    def smoothed_successor_nodes(
        self, vectors: AlphaVectorSet, points: BeliefPoints, edges: Edges
    ) -> np.ndarray:
        uniform = self.model.uniform(points.visible)
        smoothed = uniform._replace(belief=points.belief + SMOOTHING * uniform.belief)
        chunks = self.model.successors(smoothed, edges, possible_only=False)
        return np.concatenate([vectors.best(chunk.points).node for chunk in chunks])

    def back_up(self, nodes: Controller, vectors: AlphaVectorSet) -> np.ndarray:
        return back_up_nodes(self.model, nodes, vectors.values)

    def evaluate(
        self, controller: Controller, error: float, fixed: int, layers: list[slice] | None
    ) -> Controller:
        return evaluate_controller(
            self.model, self.bounds, controller, error, fixed=fixed, layers=layers
        )

    def sample_trials(
        self, count: int, controller: Controller, vectors: AlphaVectorSet, closed_gap: float
    ) -> list[BeliefPoints]:
        return self._trials.sample(count, controller, vectors, closed_gap)
