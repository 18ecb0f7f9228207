"""A model with measurements, as two models of symbols whose values bracket its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse
from jax.typing import DTypeLike
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from beliefjax.compute.arrays import is_concrete
from beliefjax.errors import InputError
from beliefjax.model.kernels import FactoredKernel
from beliefjax.model.matrices.stack import MatrixStack, Stacked, fastest_stack
from beliefjax.model.measurements.channels import Channels
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.measurements.coarsening import Cells
from beliefjax.planning.measurements.dominating import dominating_experiment
from beliefjax.planning.measurements.risk import BayesRisk
from beliefjax.planning.measurements.statistics import HostEmission
from beliefjax.policies.partition import Partition

_OTHER_ACTION_WEIGHT = 0.1
"""How much a belief counts for the actions that are not the best there."""


def require_no_covariates(model: POMDP) -> None:
    """Refuse a model whose future depends on more than the state."""
    if not isinstance(model.kernel, MeasuredKernel):
        return
    initial = model.initial_emission
    names = (
        *model.kernel.covariates,
        *(initial.covariates if isinstance(initial, Channels) else ()),
    )
    if names:
        raise InputError(
            f"the model depends on the covariates {listing(list(dict.fromkeys(names)))}, so the "
            "belief alone does not determine its future, and it cannot be planned for; fit it "
            "without them, or make them part of the state"
        )


class Sample(NamedTuple):
    """Beliefs that matter and vectors that value what follows them, to guide refinement."""

    beliefs: Float[np.ndarray, "belief state"]
    vectors: Float[np.ndarray, "vector state"]
    actions: Int[np.ndarray, " belief"] | None = None
    """The best action at each belief, if that is known."""


class Experiments(NamedTuple):
    """A model and its cells. Each list has an entry for each action, and any initial emission."""

    model: POMDP
    emissions: list[HostEmission]
    cells: list[Cells]

    @staticmethod
    def of(model: POMDP) -> "Experiments":
        """With cells that tell only the categorical channels."""
        assert isinstance(model.kernel, MeasuredKernel)
        require_no_covariates(model)
        if not is_concrete(model):
            raise InputError(
                "bounds for a model with measurements need its values, so it cannot be an argument "
                "of jit, vmap or grad here; close over it instead, or for a gradient use "
                "controller_value or pbvi"
            )
        actions, states, _ = model.kernel.sizes
        with jax.ensure_compile_time_eval():
            emissions = [HostEmission.of(model.kernel.emission, a, states) for a in range(actions)]
            if isinstance(model.initial_emission, Channels):
                emissions.append(HostEmission.of(model.initial_emission, 0, states))
        cells = [Cells.of_levels(emission.statistics(), states) for emission in emissions]
        return Experiments(model, emissions, cells)

    @property
    def exact(self) -> bool:
        """Whether the cells tell all that the measurements do."""
        opaque = any(emission.opaque for emission in self.emissions)
        return not opaque and all(cells.tell_all for cells in self.cells)

    def corners(self) -> Float[np.ndarray, "belief state"]:
        """The beliefs that are certain of the state, or an even sample of them."""
        states = len(self.model.start)
        return 1.0 * (np.arange(states) == np.arange(0, states, 1 + states // 64)[:, None])

    def prior_sample(self) -> Sample:
        """For when no policy is known: the start, the uniform belief, and each of some states."""
        states, corners = len(self.model.start), self.corners()
        spread = np.stack([np.asarray(self.model.start, np.float64), np.full(states, 1 / states)])
        beliefs = np.vstack([spread, corners / len(corners)])
        return Sample(beliefs=beliefs, vectors=np.zeros((1, states)))

    def transition(self, action: int) -> np.ndarray | csr_array:
        """T(s' | s, a), on the host."""
        return self._transitions.matrix_on_host(action)

    def risks(
        self, sample: Sample, charge: Callable[[float], None] = lambda _: None
    ) -> list[BayesRisk]:
        """The Bayes risk of each emission's outcomes."""
        predicted = []
        for action in range(self.model.kernel.sizes[0]):
            is_best = True if sample.actions is None else sample.actions[:, None] == action
            weight = np.where(is_best, 1, _OTHER_ACTION_WEIGHT)
            predicted.append(weight * (sample.beliefs @ self.transition(action)))
        predicted.append(np.asarray(self.model.start, np.float64)[None])
        return [BayesRisk.of(b, sample.vectors, charge) for b in predicted[: len(self.cells)]]

    def refined(self, risks: Sequence[BayesRisk], count: int) -> "Experiments":
        """With up to `count` cells for each action."""
        pairs = zip(self.cells, risks, strict=True)
        return self._replace(cells=[cells.refined(risk, count) for cells, risk in pairs])

    def coarse_model(self, dtype: DTypeLike) -> POMDP:
        """The model that sees only the cell. Its optimal value is a lower bound."""
        return self._seeing([csr_array(cells.likelihoods().T) for cells in self.cells], dtype)

    def dominating_model(
        self,
        risks: Sequence[BayesRisk],
        nodes: int,
        dtype: DTypeLike,
        known: Int[np.ndarray, " state"] | int = 0,
    ) -> POMDP:
        """A model that sees more than the measurements. Its optimal value is an upper bound.

        `known` labels the states by any part of them that is always known.
        """
        # The initial emission's error counts only once, and each of its outcomes is a root.
        counts = [nodes] * self.model.kernel.sizes[0] + [max(nodes // 4, 8)]
        tables = [
            dominating_experiment(emission, self._classes(index, known), risk, counts[index])
            for index, (emission, risk) in enumerate(zip(self.emissions, risks, strict=True))
        ]
        return self._seeing(tables, dtype)

    def partition(self) -> Partition:
        """The cells, as a controller reads them. With no initial emission, that has one cell."""
        rows, channels = self.model.kernel.sizes[0] + 1, self.emissions[0].channels
        most = max(cells.size for cells in self.cells)
        width = max(len(cells.statistics.laws) for cells in self.cells)
        centre, typical = np.zeros((2, rows, channels))
        weights = np.zeros((rows, max(width, 1), channels))
        low, high = np.full((2, rows, most, max(width, 1)), np.inf)
        low[-1, 0] = -np.inf
        for row, cells in enumerate(self.cells):
            statistics, (count, used) = cells.statistics, cells.low.shape
            centre[row], typical[row] = statistics.centre, statistics.typical
            weights[row, :used] = statistics.weights
            low[row, :count] = -np.inf
            origin = statistics.weights @ statistics.centre
            low[row, :count, :used], high[row, :count, :used] = (
                cells.low - origin,
                cells.high - origin,
            )
        return Partition(centre=centre, typical=typical, weights=weights, low=low, high=high)

    def with_partition(self, partition: Partition) -> "Experiments":
        """With the cells of an earlier `partition` of the same statistics."""

        def restored(row: int, cells: Cells) -> Cells:
            statistics, real = cells.statistics, partition.low[row, :, 0] < np.inf
            origin = statistics.weights @ statistics.centre
            low, high = (
                np.array(ends[row, real, : len(origin)]) + origin
                for ends in (partition.low, partition.high)
            )
            return cells._replace(low=low, high=high).on_grid()

        return self._replace(cells=[restored(*pair) for pair in enumerate(self.cells)])

    @property
    def _transitions(self) -> MatrixStack:
        assert isinstance(self.model.kernel, MeasuredKernel)
        assert isinstance(self.model.kernel.transition, MatrixStack)
        return self.model.kernel.transition

    def _classes(self, index: int, known: np.ndarray | int) -> Int[np.ndarray, " state"]:
        """Labels for the states that one emission could leave in doubt; −1 for impossible ones."""
        statistics, states = self.cells[index].statistics, self.cells[index].states
        support = csr_array(Cells.of_levels(statistics, states).likelihoods() > 0)
        graph = scipy.sparse.block_array([[None, support.T], [support, None]])
        component = connected_components(graph, directed=False)[1][:states]
        labels = np.unique(component + states * np.asarray(known), return_inverse=True)[1]
        if index < self.model.kernel.sizes[0]:
            return np.where(self.transition(index).sum(axis=0) > 0, labels, -1)
        return np.where(np.asarray(self.model.start) > 0, labels, -1)

    def _seeing(self, tables: list[csr_array], dtype: DTypeLike) -> POMDP:
        actions, states, _ = self.model.kernel.sizes
        outcomes = max(table.shape[1] for table in tables)
        for table in tables:
            table.resize(states, outcomes)

        def stack(some: list[csr_array]) -> MatrixStack:
            given = Stacked(scipy.sparse.vstack(some, "csr"), len(some))
            with jax.ensure_compile_time_eval():
                return fastest_stack(given, dtype, multiplied=False)

        return replace(
            self.model,
            kernel=FactoredKernel(self._transitions, stack(tables[:actions])),
            initial_emission=stack(tables[actions:]) if tables[actions:] else None,
            payoff=None,
            names=replace(self.model.names, observations=None),
        )
