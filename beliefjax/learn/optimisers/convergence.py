"""The stopping rule that all optimisers share, for NumPy's arrays and JAX's alike."""

from typing import NamedTuple

from jaxtyping import Bool, Float

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.learn.optimisers.states import Standing, Vectors

WINDOW = 10
"""The most steps over which a run's gain is measured."""
_MAX_WINDOWS_BEHIND = 300
_ROUNDING_IN_EPSILONS = 8


class Convergence(NamedTuple):
    """Why each run may stop."""

    converged: Bool[NDArray, " run"]
    """Its value varied by no more than the tolerance over the window."""
    abandoned: Bool[NDArray, " run"]
    """Its value is not finite, or at its pace it would need 300 windows to catch the best run."""


def initial_standing(parameters: Vectors) -> Standing:
    """That of runs which have not been evaluated."""
    xp = array_namespace(parameters)
    zeros = xp.zeros_like(parameters[:, 0])
    return Standing(
        parameters=parameters,
        values=zeros - xp.inf,
        gradients=xp.zeros_like(parameters),
        penalties=zeros,
        recent=xp.full((len(zeros), WINDOW + 1), -xp.inf, zeros.dtype),
    )


def change_in_value(
    before: Float[NDArray, "..."], after: Float[NDArray, "..."], trapezoid: Float[NDArray, "..."]
) -> Float[NDArray, "..."]:
    """`after - before`, with the digits that rounding hides taken from the trapezoid rule.

    A log-likelihood of -10⁷ has no decimals in float32, but its gradients at both ends of a step s
    still show the change, as s · (g + g') / 2. That is exact for a quadratic.
    """
    xp = array_namespace(trapezoid)
    size = xp.where(xp.isfinite(after), xp.abs(after), 0)
    rounding = _ROUNDING_IN_EPSILONS * xp.finfo(trapezoid.dtype).eps * size
    difference = after - before
    return xp.where(xp.abs(trapezoid - difference) <= rounding, trapezoid, difference)


def record(recent: Float[NDArray, "run step"], gains: Float[NDArray, " run"]) -> NDArray:
    """`Standing.recent` one step later. A gain that is not finite empties the window."""
    xp = array_namespace(recent)
    earlier = xp.where(xp.isfinite(gains)[:, None], recent[:, 1:] - gains[:, None], -xp.inf)
    return xp.concatenate([earlier, xp.zeros_like(recent[:, :1])], axis=1)


def check_convergence(standing: Standing, tolerance: float, window: int = WINDOW) -> Convergence:
    """Until the window is full, only a run whose value is not finite stops.

    Runs are compared with each other by their values less their penalties.
    """
    xp = array_namespace(standing.values)
    finite = xp.isfinite(standing.values)
    values = standing.values - standing.penalties
    recent = xp.where(xp.arange(WINDOW + 1) >= WINDOW - window, standing.recent, 0)
    gain = recent.max(axis=1) - recent.min(axis=1)
    rounding = max(1e-13, 0.01 * float(xp.finfo(values.dtype).eps)) * xp.abs(values)
    return Convergence(
        converged=finite & (gain <= tolerance + rounding),
        abandoned=~finite | (gain < (values.max() - values) / _MAX_WINDOWS_BEHIND),
    )


def is_accelerating(standing: Standing) -> Bool[NDArray, ""]:
    """Whether every run gains more and more, as all do while a learning rate is warming up."""
    xp = array_namespace(standing.values)
    finite = xp.isfinite(standing.values)
    first, middle, last = (standing.recent[:, step] for step in (0, WINDOW // 2, WINDOW))
    return finite.any() & ((last - middle > xp.abs(middle - first)) | ~finite).all()
