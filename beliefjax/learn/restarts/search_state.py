"""The state of a search, which is all that a checkpoint needs to hold.

The search is successive halving of restarts (Jamieson and Talwalkar, 2016); see
`successive_halving`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from beliefjax.learn.optimisers.states import OptimiserState
from beliefjax.learn.points import Points, Values

FINAL_ROUND = -1
"""The number of the last round, in which the finalists run until they converge."""


class Population(NamedTuple):
    """Runs of an optimiser that compete with each other."""

    points: Points
    values: Values
    origins: Int[np.ndarray, " point"]
    """The index of the restart from which each run descends."""

    @staticmethod
    def of_restarts(points: Points) -> "Population":
        """Runs that have not been evaluated yet, each of which is its own origin."""
        count = len(points)
        return Population(points=points, values=np.full(count, -np.inf), origins=np.arange(count))

    @property
    def size(self) -> int:
        """The number of runs."""
        return len(self.values)

    @property
    def ranking(self) -> Int[np.ndarray, " point"]:
        """The runs' indices, from the best to the worst."""
        return np.argsort(-self.values, kind="stable")

    def take(self, index: Int[np.ndarray, " chosen"] | slice) -> "Population":
        """Some of the runs."""
        return Population(*(column[index] for column in self))


@dataclass(frozen=True, kw_only=True)
class SearchState:
    """A search consists of rounds, a round of rungs, and a rung of an optimiser's steps."""

    population: Population
    converged: Bool[np.ndarray, " point"]
    optimiser_state: OptimiserState | None = None
    elite: Population
    """The best runs of the earlier rounds, with at most one for each origin. The best is first."""
    round: int = 0
    rung: int = 0
    step: int = 0
    """The number of steps that have been taken in this rung."""
    total_steps: int = 0
    idle_rounds: int = 0
    """The number of rounds in a row that have found no better optimum."""
    best_of_restart: Values
    """The best value that each restart, or a descendant, has reached before the final round."""

    @staticmethod
    def initial(population: Population, restarts: int) -> "SearchState":
        """The state before the first step. The population may hold only some of the restarts."""
        return SearchState(
            population=population,
            converged=np.zeros(population.size, bool),
            elite=population.take(slice(0)),
            best_of_restart=np.full(restarts, -np.inf),
        )

    def of_runs(self, runs: Int[np.ndarray, " chosen"]) -> "SearchState":
        """The state in which only these runs go on."""
        return replace(
            self,
            population=self.population.take(runs),
            converged=self.converged[runs],
            optimiser_state=self.optimiser_state and self.optimiser_state.take(runs),
        )

    def with_runs_at(self, points: Points, values: Values) -> "SearchState":
        """The state once the population has moved to these points."""
        best = self.best_of_restart.copy()
        if self.round != FINAL_ROUND:
            np.fmax.at(best, self.population.origins, values)
        population = self.population._replace(points=points, values=values)
        return replace(self, population=population, best_of_restart=best)
