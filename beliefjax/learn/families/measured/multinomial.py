"""Rows of probabilities, each a multinomial logit if there are covariates:

    p(k | x) ∝ root_k² exp(slopes_k · x).

In square roots, an optimum with zeros is an ordinary interior one; see `optimisers.coordinates`.
One outcome of each row is the reference, whose slopes are zero.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.learn.families.measured.part import Ascent, Design, Tables
from beliefjax.learn.families.measured.row_arrays import combine, dot_rows
from beliefjax.learn.families.tabular import MIN_PROBABILITY

_LEAST_COUNT = 1e-4
"""EM adds this to each count, so that a probability near zero can grow again."""


@dataclass(frozen=True, eq=False)
class Multinomial:
    """Its parameters are `roots` [..., outcome], and `slopes` [..., outcome, covariate]."""

    allowed: Bool[np.ndarray, "... outcome"]
    design: Design
    pseudocounts: Float[np.ndarray, "... outcome"] | float = 0.0
    """Those of a Dirichlet prior on the probabilities at the covariates' centre."""
    stays: bool = False
    """Whether the reference is the diagonal where that is allowed, and not the first outcome."""

    def neutral(self) -> Tables:
        """Uniform rows."""
        roots = np.sqrt(self.allowed / self.allowed.sum(axis=-1, keepdims=True))
        return {"roots": roots, "slopes": np.zeros((*roots.shape, len(self.design.names)))}

    @property
    def _reference(self) -> Bool[np.ndarray, "... outcome"]:
        outcomes = self.allowed.shape[-1]
        preference = self.allowed * (1 + np.eye(outcomes) if self.stays else 1)
        return np.arange(outcomes) == preference.argmax(axis=-1)[..., None]

    def free(self) -> Tables:
        """A row with a single outcome has no parameter."""
        roots = self.allowed & (self.allowed.sum(axis=-1, keepdims=True) > 1)
        slopes = (roots & ~self._reference)[..., None].repeat(len(self.design.names), axis=-1)
        return {"roots": roots, "slopes": slopes}

    def probabilities(self, parameters: Tables) -> NDArray:
        """Those at the covariates' centre. An outcome that is ruled out has a root of zero."""
        squares = parameters["roots"] ** 2
        xp = array_namespace(squares)
        shares = squares / squares.sum(axis=-1, keepdims=True)
        return xp.where(squares > 0, xp.maximum(shares, MIN_PROBABILITY), 0)

    def by_row(
        self, parameters: Tables, regressors: Float[NDArray, "regressor row"]
    ) -> Float[NDArray, "... outcome row"]:
        """The probabilities at each row's covariates."""
        centre = self.probabilities(parameters)[..., None]
        xp = array_namespace(centre)
        logits = combine(parameters["slopes"], regressors[1:]) + xp.log(centre)
        logits -= logits.max(axis=-2, keepdims=True)
        weights = xp.exp(logits)
        weights /= weights.sum(axis=-2, keepdims=True)
        return weights

    def statistics(self, parameters: Tables, counts: Float[NDArray, "... outcome"]) -> Tables:
        """From each outcome's expected count, where there are no covariates."""
        expected = counts.sum(axis=-1, keepdims=True) * self.probabilities(parameters)
        return {"observed": counts[..., None], "expected": expected[..., None]}

    @staticmethod
    def statistics_by_row(counts: NDArray, by_row: NDArray, regressors: NDArray) -> Tables:
        """Σ_n counts x, and what it would be if each row's total were shared as `by_row` says."""
        expected = counts.sum(axis=-2, keepdims=True) * by_row
        return {
            "observed": dot_rows(counts, regressors),
            "expected": dot_rows(expected, regressors),
        }

    def ascent(self, parameters: Tables, statistics: Tables) -> Ascent:
        """The gradient in the logits is the observed count less the expected one."""
        roots = parameters["roots"]
        residual = statistics["observed"] - statistics["expected"]
        visits = (statistics["observed"][..., 0] + self.pseudocounts).sum(axis=-1, keepdims=True)
        expected = statistics["expected"][..., :1]
        variance = expected * (1 - expected / (visits[..., None] + 1))
        norms = (roots**2).sum(axis=-1, keepdims=True)
        return Ascent(
            gradient={"roots": _in_roots(residual[..., 0], roots), "slopes": residual[..., 1:]},
            preconditioner={"roots": norms / (4 * visits + 0.1), "slopes": 1 / (variance + 0.3)},
        )

    def log_prior(self, parameters: Tables) -> tuple[Float[NDArray, " point"], NDArray]:
        """The prior's log-density, up to a constant, and its gradient in the roots."""
        probabilities = self.probabilities(parameters)
        xp, counts = array_namespace(probabilities), self.pseudocounts * (probabilities > 0)
        terms = counts * xp.log(xp.where(probabilities > 0, probabilities, 1))
        residual = counts - counts.sum(axis=-1, keepdims=True) * probabilities
        gradient = _in_roots(residual, parameters["roots"])
        return terms.reshape(len(terms), -1).sum(axis=1), gradient

    def maximise(self, parameters: Tables, statistics: Tables) -> Tables:
        """With covariates it is one step of iterative scaling, at the present slopes."""
        probabilities = self.probabilities(parameters)
        added = (self.pseudocounts + _LEAST_COUNT) * (probabilities > 0)
        observed = statistics["observed"][..., 0] + added
        expected = statistics["expected"][..., 0] + added.sum(-1, keepdims=True) * probabilities
        shares = probabilities / expected.clip(np.finfo(expected.dtype).tiny)
        return parameters | {"roots": roots_of(shares * observed)}

    def natural(self, parameters: Tables) -> tuple[NDArray, NDArray | None]:
        """The probabilities where every covariate is 0, and the slopes in their own units."""
        probabilities = self.probabilities(parameters)
        if not self.design.names:
            return probabilities, None
        slopes = parameters["slopes"] / self.design.unit
        return _tilted(probabilities, -(slopes * self.design.centre).sum(axis=-1)), slopes

    def tempered(self, parameters: Tables, counts: np.ndarray, limit: float) -> Tables:
        """With the log-odds of each row, where every covariate is 0, within this range.

        If a covariate decides an outcome outright, its slope grows without bound. Scaling its logit
        down, against that of the row's commonest outcome, then costs next to no likelihood.
        """
        probabilities = np.asarray(self.probabilities(parameters))
        is_possible = probabilities > 0
        logs = np.log(np.where(is_possible, probabilities, 1))
        logits = np.concatenate([logs[..., None], parameters["slopes"]], axis=-1)
        logits -= np.take_along_axis(logits, counts.argmax(axis=-1)[..., None, None], axis=-2)
        at_origin = np.asarray(self.design.natural(logits)[0]) * is_possible
        is_too_wide = np.ptp(at_origin, axis=-1, keepdims=True) > limit
        logits *= np.where(is_too_wide, limit / np.abs(2 * at_origin).clip(limit), 1)[..., None]
        logits -= (logits * self._reference[..., None]).sum(axis=-2, keepdims=True)
        roots = roots_of(np.exp(logits[..., 0]) * is_possible)
        return {"roots": roots, "slopes": logits[..., 1:] * is_possible[..., None]}

    def parameters_of(self, probabilities: NDArray, slopes: NDArray | None) -> Tables:
        """The inverse of `natural`."""
        at_zero = np.asarray(probabilities, float)
        coefficients = self.design.standardised(np.zeros(at_zero.shape), slopes)
        relative = coefficients - (coefficients * self._reference[..., None]).sum(-2, keepdims=True)
        at_centre = np.asarray(_tilted(at_zero, coefficients[..., 0]))
        return {
            "roots": roots_of(at_centre),
            "slopes": relative[..., 1:] * (at_zero > 0)[..., None],
        }


def roots_of(weights: Float[NDArray, "... outcome"]) -> Any:
    """The roots of the probabilities that are proportional to these weights."""
    return array_namespace(weights).sqrt(weights / weights.sum(axis=-1, keepdims=True))


def _in_roots(gradient_in_logits: NDArray, roots: NDArray) -> NDArray:
    xp = array_namespace(roots)
    # Below the floor a probability is constant, and dividing by its root would magnify the floor.
    is_live = roots**2 > MIN_PROBABILITY * (roots**2).sum(axis=-1, keepdims=True)
    return xp.where(is_live, 2 * gradient_in_logits / xp.where(is_live, roots, 1), 0)


def _tilted(probabilities: NDArray, effect: NDArray) -> NDArray:
    xp = array_namespace(probabilities)
    effect = xp.where(probabilities > 0, effect, -xp.inf)
    weights = probabilities * xp.exp(effect - effect.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
