"""What `evaluate` gives."""

from dataclasses import dataclass, field

import numpy as np

from beliefjax.errors import InputError
from beliefjax.offline.coverage import Coverage
from beliefjax.offline.sensitivity import Sensitivity
from beliefjax.shown import Shown

Interval = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """A value, and its bootstrap interval."""

    value: float
    interval: Interval
    _draws: np.ndarray = field(repr=False, compare=False)
    _origin: tuple[float, ...] = field(repr=False, compare=False)
    """The level, and then what the resamples depend on."""

    @staticmethod
    def of(draws: np.ndarray, origin: tuple[float, ...]) -> "Estimate":
        """From the value on the log itself, followed by that on each resample."""
        tails = [(1 - origin[0]) / 2, (1 + origin[0]) / 2]
        lower, upper = np.quantile(draws[1:], tails).tolist() if len(draws) > 1 else (np.nan,) * 2
        return Estimate(float(draws[0]), (lower, upper), draws, origin)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference, with a paired interval."""
        if self._origin != other._origin:
            raise InputError(
                "a paired difference needs one log, horizon, seed, level and number of resamples"
            )
        return Estimate.of(self._draws - other._draws, self._origin)


@dataclass(frozen=True, repr=False)
class Evaluation(Shown):
    """A target's value; or where the logs cannot give it, bounds and no estimates."""

    identified: bool
    estimates: dict[str, Estimate]
    bounds: Interval | None
    """Where it is not identified: the values that the logs and the given ranges leave open."""
    bounds_interval: Interval | None
    """Those bounds, widened by their sampling error."""
    guaranteed_interval: Interval | None
    """Given a range and true propensities: one whose level holds for any size of log."""
    logged: Estimate
    """The behaviour policy's own value."""
    coverage: Coverage
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]
    _sensitivity: Sensitivity
    _weight_shares: np.ndarray = field(compare=False)

    @property
    def effective_sample_size(self) -> float:
        """See `Coverage`."""
        return self.coverage.effective_sample_size

    def _confounded(self) -> Sensitivity:
        if not self.identified:
            raise InputError("the value is not identified even with no confounding")
        if "snpdis" not in self.estimates:
            raise InputError(
                "no episode follows the target to its end, so there is nothing to bound"
            )
        return self._sensitivity

    def sensitivity(self, gamma: float) -> Interval:
        """Bounds on snpdis, if each action's true odds were within `gamma` of the recorded ones."""
        return self._confounded().bounds(gamma)

    def turning_gamma(self, threshold: float | None = None) -> float:
        """The gamma at which those bounds reach a value, by default the behaviour policy's."""
        return self._confounded().turning_point(
            self.logged.value if threshold is None else threshold
        )

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={one.value:.6g}" for name, one in self.estimates.items())
        shown = shown if self.identified else f"identified=False, bounds={self.bounds}"
        return f"Evaluation({shown}, {len(self.warnings)} warnings)"
