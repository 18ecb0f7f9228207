"""Policy evaluation and policy iteration on the host, with errors on a known side.

Let T be a monotone operator whose weights add up to at most γ, and let d = T v − v be the Bellman
residual of any v. Then the fixed point lies between

    T v + γ min(d, 0) / (1 − γ)    and    T v + γ max(d, 0) / (1 − γ),

where the minimum and maximum run over all entries. So however roughly v was computed, one shift
turns it into a valid bound.
"""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array, sparray

from beliefjax.solving.budget import charged, reserve, work
from beliefjax.solving.numerics.bicgstab import LinearMap, bicgstab, max_norm

_ROUNDING = 2.0**-49
_SWEEPS = 24
_KRYLOV_ATTEMPTS = 4
_MAX_POLICY_ITERATIONS = 40


class Iterate(NamedTuple):
    """T v and T v − v, for the last v of an iteration."""

    values: np.ndarray
    residual: np.ndarray


class BellmanOperator(Protocol):
    """The maximum of several affine maps, each with weights that add up to at most γ."""

    def __call__(self, values: np.ndarray) -> np.ndarray: ...

    def greedy_matrix(self, values: np.ndarray) -> sparray:
        """The weights of the affine map that attains the maximum at these values."""


class MDPOperator(NamedTuple):
    """The Bellman operator of a finite MDP: V -> max_a (r_a + γ P_a V)."""

    reward: Float[np.ndarray, "action state"]
    weights: csr_array
    """[action * state, state]: γ P_a for each action, one under another."""

    @charged(lambda q, self, _: work(calls=6, entries=1.5 * self.weights.nnz + 2 * q.size))
    def q_values(self, values: np.ndarray) -> Float[np.ndarray, "action state"]:
        """r_a + γ P_a V."""
        q_values = (self.weights @ values).reshape(self.reward.shape)
        q_values += self.reward
        return q_values

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.q_values(values).max(axis=0)

    @charged(lambda _, self, __: work(calls=30, entries=3 * self.weights.nnz))
    def greedy_matrix(self, values: np.ndarray) -> csr_array:
        """γ P_π, for the policy π that is greedy for these values."""
        policy, states = self.q_values(values).argmax(axis=0), len(values)
        return self.weights[policy * states + np.arange(states)]


@charged(lambda _, matrix, vector: work(calls=5, entries=1.5 * matrix.nnz + 6 * len(vector)))
def sparse_product(matrix: csr_array, vector: np.ndarray) -> np.ndarray:
    """matrix @ vector, charged as one sweep of policy evaluation."""
    return matrix @ vector


def affine_fixed_point(
    linear: LinearMap,
    constant: np.ndarray,
    guess: np.ndarray,
    tolerance: float,
    sweeps: int = _SWEEPS,
) -> Iterate:
    """Solve v = constant + linear(v), aiming at a residual within `tolerance`.

    It alternates plain sweeps, which finish quickly where there are few cycles, with BiCGSTAB,
    which is far faster where the discount is near 1.
    """
    values = guess
    for attempt in range(_KRYLOV_ATTEMPTS):
        for _ in range(sweeps * 4**attempt):
            previous, values = values, constant + linear(values)
            residual = values - previous
            if max_norm(residual) <= tolerance:
                return Iterate(values=values, residual=residual)
        tolerance = max(tolerance, _ROUNDING * max_norm(values))
        candidate = previous + bicgstab(lambda v: v - linear(v), residual, 0.5 * tolerance)
        image = constant + linear(candidate)
        if max_norm(image - candidate) < max_norm(residual):
            values, residual = image, image - candidate
        if max_norm(residual) <= tolerance:
            break
    return Iterate(values=values, residual=residual)


def evaluate_from_below(
    linear: LinearMap,
    constant: np.ndarray,
    guess: np.ndarray,
    discount: float,
    error: float,
    sweeps: int = _SWEEPS,
) -> np.ndarray:
    """Policy evaluation: a v <= constant + linear(v) that is within about `error` of equality.

    No weight of `linear` may be negative.
    """
    values, residual = affine_fixed_point(linear, constant, guess, error * (1 - discount), sweeps)
    return values - shortfall(residual.min(), discount)


def shortfall(least_residual: float, discount: float) -> float:
    """How far under T v the fixed point may lie."""
    return max(-least_residual, 0) * discount / (1 - discount)


def optimise_from_above(
    operator: BellmanOperator,
    guess: np.ndarray,
    discount: float,
    error: float,
    sweeps: int = 2 * _SWEEPS,
) -> np.ndarray:
    """A v >= operator(v) that is within about `error` of the fixed point.

    It begins with `sweeps` of value iteration. If those do not converge, it goes on by policy
    iteration, with each policy evaluated only roughly.
    """
    values, tolerance = guess, error * (1 - discount)
    for iteration in range(_MAX_POLICY_ITERATIONS):
        for _ in range(2 if iteration else sweeps):
            previous, values = values, operator(values)
            residual = values - previous
            converged = max_norm(residual) <= max(tolerance, _ROUNDING * max_norm(values))
            if converged:
                break
        if converged or iteration == _MAX_POLICY_ITERATIONS - 1:
            break
        greedy = partial(sparse_product, csr_array(operator.greedy_matrix(previous)))
        rough_tolerance = max(0.5 * tolerance, 1e-3 * max_norm(residual))
        correction = affine_fixed_point(greedy, residual, residual, rough_tolerance, sweeps=2)
        values = previous + correction.values
    return values + max(residual.max(), 0) * discount / (1 - discount)


def optimal_values(
    operator: BellmanOperator, size: int, discount: float, horizon: int | None, error: float
) -> Float[np.ndarray, "step size"]:
    """Backward induction; or with no horizon, one row that bounds the fixed point from above."""
    if horizon is None:
        return optimise_from_above(operator, np.zeros(size), discount, error)[None]
    reserve(24 * horizon * size)
    values = np.zeros((horizon + 1, size))
    for step in reversed(range(horizon)):
        values[step] = operator(values[step + 1])
    return values[:-1]
