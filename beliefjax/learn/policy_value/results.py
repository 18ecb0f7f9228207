"""The result of `value_interval`."""

from dataclasses import dataclass
from typing import NamedTuple

from beliefjax.display import Displayable
from beliefjax.policies.controllers import GraphPolicy
from beliefjax.policies.stochastic_controller import StochasticController


class Sensitivity(NamedTuple):
    """How a policy's value depends on one parameter of the fit."""

    parameter: str
    estimate: float
    derivative: float
    """The value's. For a probability, the rest of its row shrinks in proportion."""
    standard_error: float
    """The parameter's. It is infinite if the log does not identify the parameter."""
    share: float
    """The share of the value's variance that would go if this parameter were known. Errors are
    correlated, so the shares need not sum to 1."""

    @property
    def effect(self) -> float:
        """The change in the value if the parameter rose by one standard error."""
        return self.derivative * self.standard_error


@dataclass(frozen=True, repr=False, kw_only=True)
class ValueInterval(Displayable):
    """What a policy would earn in the process that made the log, with the fit's error."""

    value: float
    """The estimate: `fitted_value` less `optimism`."""
    lower: float
    """The lower end of the confidence interval; −inf if the value is not identified."""
    upper: float
    """The upper end; likewise inf."""
    level: float
    """The interval's confidence level."""
    standard_error: float
    """By the delta method. The interval need not be symmetric."""
    fitted_value: float
    """The policy's exact value in the fitted model."""
    optimism: float
    """By how much that is expected to be too high, since the policy was chosen on the fit."""
    identified: bool
    """Whether the log determines the value."""
    sensitivities: tuple[Sensitivity, ...]
    """Up to ten parameters, the greatest `effect` first."""
    policy: GraphPolicy | StochasticController
    """The finite-state controller that was valued."""
    warnings: tuple[str, ...]
    """Why the interval may not hold, or has no ends."""
    statement: str
    """What the interval covers and assumes, in sentences."""

    def __repr__(self) -> str:
        ends = f"lower={self.lower:.6g}, upper={self.upper:.6g}"
        return f"ValueInterval(value={self.value:.6g}, {ends}, optimism={self.optimism:.3g})"
