"""The lower bound's `Store` in NumPy, where the stored form of a row is the row itself.

It is part of point-based policy iteration (Ji et al., 2007); see `lower.policy_iteration`.
"""

import numpy as np

from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.alpha_vectors import AlphaVectorSet, BestNodes
from beliefjax.solving.lower.controller import Controller, start_nodes, start_value
from beliefjax.solving.lower.evaluation import evaluate_controller
from beliefjax.solving.lower.fast.batched_backup import batched_backup, with_best_edges
from beliefjax.solving.lower.fast.controller_operator import back_up_nodes
from beliefjax.solving.lower.fast.successors import SuccessorValues, successor_values
from beliefjax.solving.lower.store import SMOOTHING, ByAction
from beliefjax.solving.lower.trials import TrialSampler
from beliefjax.solving.momdp.block_model import BlockModel, Edges
from beliefjax.solving.momdp.layout import BeliefPoints


class HostStore:
    """See `Store`."""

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

    def back_up_trials(
        self, vectors: AlphaVectorSet, steps: list[BeliefPoints], least_gain: float
    ) -> list[Controller]:
        layers = []
        for points in steps:
            backups = batched_backup(self, vectors, points, least_gain)
            nodes = backups.nodes.take(backups.gain > 0)
            if nodes.size:
                nodes = with_best_edges(self, vectors, nodes, nodes.next_node == NO_NODE)
                nodes = nodes.take(np.unique(nodes.first_duplicate()))
                layers.append(
                    nodes._replace(values=back_up_nodes(self.model, nodes, vectors.values))
                )
                vectors.add(layers[-1])
        return layers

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
