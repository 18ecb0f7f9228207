"""The result of a fit, with the assumptions and the limits that it states."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from jaxtyping import PyTree

from beliefjax.compute.arrays import NDArray
from beliefjax.display import Displayable
from beliefjax.errors import InputError
from beliefjax.learn.families import Family
from beliefjax.learn.families.layout import TableLayout
from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.points import Point
from beliefjax.learn.restarts.multistart import SearchResult, Shortfalls
from beliefjax.learn.training_data import TrainingData
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP

_NO_CONFOUNDING = (
    "The fit assumes no hidden confounding: an action tells no more about the state than the "
    "history before it does."
)


class Assumption(Enum):
    """What a fit assumes about how the log's actions were chosen."""

    PASSIVE = "The log has no actions, so the model is a hidden Markov model."
    UNCONFOUNDED = (
        f"{_NO_CONFOUNDING} If whoever chose the actions saw the state, this fit misleads: "
        "give their behaviour policy."
    )
    DECISION_AWARE = (
        f"{_NO_CONFOUNDING} The model trades likelihood for the value of its own policy, so plan "
        "with it, but do not interpret its probabilities."
    )
    BEHAVIOUR_GIVEN = (
        "The fit assumes that the actions came from the given behaviour policy, which saw the "
        "state. The log-likelihood includes the probabilities of the actions."
    )
    BEHAVIOUR_FITTED = (
        "The fit assumes that the actions came from a behaviour policy that saw the state. That "
        "policy was fitted too, and need not be identified: models that differ in what an action "
        "does may explain the log equally well. The log-likelihood includes the probabilities of "
        "the actions."
    )
    AGENT = (
        "The fit assumes that the actions came from the given soft-optimal agent, who saw what the "
        "log shows and no more. The log-likelihood includes the probabilities of the actions."
    )

    @staticmethod
    def of(*, passive: bool, has_behaviour: bool, fits_behaviour: bool) -> "Assumption":
        """The assumption of a fit that maximises the likelihood."""
        if has_behaviour:
            return Assumption.BEHAVIOUR_FITTED if fits_behaviour else Assumption.BEHAVIOUR_GIVEN
        return Assumption.PASSIVE if passive else Assumption.UNCONFOUNDED


class Collapsed(NamedTuple):
    """A state whose spread in a channel has shrunk onto tied values, or onto very few rows."""

    state: str
    channel: str


def collapse_note(collapsed: tuple[Collapsed, ...]) -> str:
    """What a fit says of such states."""
    places = listing([f"state {state} in {channel}" for state, channel in collapsed])
    return (
        f"The spread of {places} has collapsed, onto tied values or onto very few rows. The "
        "likelihood has no bound there but for a floor at the data's resolution, so it and the BIC "
        "mislead. Fit fewer states, share the covariance, or treat the channel as categorical."
    )


class Maximum(NamedTuple):
    """What standard errors need. It holds the data, but no engine's copies of them."""

    family: Family
    data: TrainingData
    layout: TableLayout | None
    """None if the fit ended on the JAX engine, which is then compiled already."""
    point: Point
    regresses_rewards: bool
    """Whether the model's table of rewards was estimated from the log."""

    def objective(self) -> Objective:
        """The log-posterior that was maximised."""
        return Objective.of(self.family, self.data, self.layout)


@dataclass(frozen=True, repr=False, kw_only=True)
class Fitted(Displayable):
    """The best model that a fit found, and how far to trust it."""

    parameters: PyTree
    """The model's tables by name; or from `fit_parameters`, the user's own pytree."""
    behaviour: Any
    """The behaviour policy beta(a | s) as [S, A], or None if the fit had none."""
    log_likelihood: float
    """The log-likelihood of the whole log, without the prior."""
    converged: bool
    """Whether the best run had stopped improving."""
    steps: int
    """The number of optimiser steps in the whole search."""
    restarts: int
    """The number of starting points."""
    reached_best: int
    """How many restarts ended within 0.01 of the best. At most 8 are run until they converge."""
    free_parameters: int
    """The number of parameters that the BIC counts."""
    uninformed: tuple[str, ...]
    """The names of the rows and rewards about which the log says next to nothing."""
    collapsed: tuple[Collapsed, ...] = ()
    """Each (state, channel) whose spread has shrunk onto tied values, or onto very few rows."""
    assumption: str
    """What the fit assumed about how the actions were chosen."""
    shortfalls: Shortfalls
    has_tables: bool
    """Whether `parameters` holds the model's tables, as it does from `fit`."""
    _model: POMDP | None
    _events: int
    _maximum: Maximum | None

    @staticmethod
    def of(
        result: SearchResult,
        *,
        model: POMDP | None,
        parameters: PyTree,
        behaviour: NDArray | None,
        free_parameters: int,
        assumption: Assumption,
        uninformed: tuple[str, ...] = (),
        collapsed: tuple[Collapsed, ...] = (),
        log_likelihood: float | None = None,
        regresses_rewards: bool = False,
    ) -> "Fitted":
        """Call it with float64 enabled, since it evaluates the likelihood unless that is given."""
        objective = result.objective
        if log_likelihood is None:
            log_likelihood = float(objective.log_likelihood(result.point[None]).values[0])
        maximum = Maximum(
            family=objective.family,
            data=objective.data,
            layout=objective.likelihood.layout if objective.likelihood.uses_numpy_engine else None,
            point=result.point,
            regresses_rewards=regresses_rewards,
        )
        return Fitted(
            parameters=parameters,
            behaviour=behaviour,
            log_likelihood=log_likelihood,
            converged=result.converged,
            steps=result.steps,
            restarts=result.restarts,
            reached_best=result.reached_best,
            free_parameters=free_parameters,
            uninformed=uninformed,
            collapsed=collapsed,
            assumption=assumption.value,
            shortfalls=result.shortfalls,
            has_tables=isinstance(objective.family, TabularFamily | MeasuredFamily),
            _model=model,
            _events=objective.data.events,
            _maximum=None if assumption is Assumption.DECISION_AWARE else maximum,
        )

    @property
    def has_model(self) -> bool:
        """Whether all episodes share one model, as they do unless there are covariates."""
        return self._model is not None

    @property
    def model(self) -> POMDP:
        """The fitted model, which is ready to filter, plan and solve with."""
        if self._model is None:
            raise InputError(
                "with covariates, each episode has its own model; "
                "get one with build(fitted.parameters, its_covariates)"
            )
        return self._model

    @property
    def bic(self) -> float:
        """free_parameters * log(steps in the log) - 2 * log_likelihood; lower is better."""
        return self.free_parameters * math.log(self._events) - 2 * self.log_likelihood

    @property
    def notes(self) -> list[str]:
        """The assumption and the limits of the result, in sentences."""
        notes = [self.assumption]
        if not self.converged:
            notes.append(f"The fit had not converged after {self.steps:,} steps; allow more steps.")
        if self.restarts == 1:
            notes.append("The fit had one starting point, so this may be a poor local optimum.")
        elif self.reached_best == 1:
            notes.append(
                "Only one restart led to this optimum; more restarts may find a better one."
            )
        if self.uninformed:
            notes.append(f"The log does not inform {listing(self.uninformed)}.")
        if self.collapsed:
            notes.append(collapse_note(self.collapsed))
        return notes

    def maximum(self) -> Maximum:
        """The maximum of the log-posterior, for `standard_errors`."""
        if self._maximum is None:
            raise InputError(
                "a decision-aware fit does not maximise the likelihood, so it has no standard "
                "errors; fit again without decision_weight"
            )
        return self._maximum

    def __repr__(self) -> str:
        return (
            f"Fitted(log_likelihood={self.log_likelihood:.10g}, converged={self.converged}, "
            f"reached_best={self.reached_best}, restarts={self.restarts})"
        )
