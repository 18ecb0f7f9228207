"""What training returns."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from beliefjax.display import Displayable
from beliefjax.model.names import counted
from beliefjax.policies.stochastic_controller import StochasticController


@dataclass(frozen=True, repr=False)
class TrainedController(Displayable):
    """A controller from `train_controller`, with its exact values, computed in float64."""

    controller: StochasticController
    value: float
    """The mean of `values`; or with `tail`, the mean of that share of the least."""
    values: Float[np.ndarray, " model"]
    """The controller's value in each model."""
    cost: float | None
    """The mean of `costs`, which the budget limits. None if no cost was given."""
    costs: Float[np.ndarray, " model"] | None
    """The expected discounted cost in each model."""
    restart_values: Float[np.ndarray, " restart"]
    """The value that each restart reached. If few are near the best, more may find a better."""

    def __repr__(self) -> str:
        cost = "" if self.cost is None else f", cost={self.cost:.6g}"
        sizes = f"{counted(len(self.controller), 'node')}, {counted(len(self.values), 'model')}"
        return f"TrainedController({sizes}, value={self.value:.6g}{cost})"
