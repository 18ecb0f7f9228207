"""Limited-memory BFGS (L-BFGS), as an optax transformation that needs one evaluation a step.

    x ← x − t H g

Here g is the loss's gradient, t the step size, and H the BFGS estimate of the inverse Hessian. H is
built from the latest curvature pairs (s, y), on H_0 = γ D C.

Sources: Nocedal (1980), "Updating quasi-Newton matrices with limited storage"; and for H in compact
form, which is a few matrix products with no loop over the pairs, Byrd, Nocedal and Schnabel (1994),
"Representations of quasi-Newton matrices and their use in limited memory methods".

Ours departs from `optax.lbfgs` in two ways. The caller may supply the diagonal D at each point, and
C where parameters are strongly correlated, as those of a full covariance are; or else let the pairs
correct D, which halves the steps that a weakly identified model needs. And the backtracking line
search has no loop of its own. The parameters are a trial point: if they fail the Armijo condition,
the update goes back to the last accepted point, and takes a shorter step from there. So under
`vmap` no run waits for another's line search, and a program holds the loss only once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, PyTree

from beliefjax.compute.arrays import NDArray, array_namespace, einsum
from beliefjax.learn.optimisers.convergence import change_in_value

MAX_HISTORY = 48
_ARMIJO = 1e-4
_MIN_SHRINKAGE = 0.01

Vector = Float[NDArray, "*run entry"]
Scalar = Float[NDArray, "*run 1"]
Correlation = Callable[[PyTree, PyTree], PyTree]
"""From a point and a vector to C v, where C is positive definite and commutes with D."""


class Pairs(NamedTuple):
    """The curvature pairs, from the oldest to the newest. Zeros stand for no pair."""

    s: Float[NDArray, "*run pair entry"]
    """The changes in the point."""
    y: Float[NDArray, "*run pair entry"]
    """The changes in the gradient."""
    s_dot_y: Float[NDArray, "*run pair"]
    r_inverse: Float[NDArray, "*run pair pair"]
    """The inverse of the upper triangle R, in which R_ij = s_i · y_j."""


class Evaluated(NamedTuple):
    """The loss at one point."""

    point: Vector
    value: Scalar
    gradient: Vector
    diagonal: Vector
    """D: a guess at the inverse of the curvature along each axis."""


class LbfgsState(NamedTuple):
    """The state of L-BFGS."""

    accepted: Evaluated
    """The last point that met the Armijo condition. Its value is infinite before the first."""
    step_size: Scalar
    gamma: Scalar
    pairs: Pairs


def lbfgs(
    max_step: float = 1, history_size: int = MAX_HISTORY, *, rescales: bool = False
) -> optax.GradientTransformationExtraArgs:
    """No step moves a coordinate by more than `max_step` × (1 + max |x|).

    With `rescales`, the pairs also correct D, entry by entry (`secant_scales`). C must then be 1.

    Its extra arguments are the loss's `value`, and optionally D as `preconditioner` and C as
    `correlate`. The parameters are a pytree of JAX arrays; or, since NumPy has no `vmap`, a NumPy
    array with a row for each run.
    """

    def init(params: PyTree) -> LbfgsState:
        point, _ = _as_vector(params)
        # NumPy's history grows with the steps, so that early ones are cheap.
        return _initial_state(point, 0 if isinstance(point, np.ndarray) else history_size)

    def update(
        gradients: PyTree,
        state: Any,
        params: PyTree = None,
        *,
        value: NDArray,
        preconditioner: PyTree = None,
        correlate: Correlation = lambda point, vector: vector,
        **_: Any,
    ) -> tuple[PyTree, LbfgsState]:
        point, as_tree = _as_vector(params)
        xp = array_namespace(point)
        trial = Evaluated(
            point=point,
            value=xp.asarray(value, point.dtype)[..., None],
            gradient=_as_vector(gradients)[0],
            diagonal=xp.ones_like(point)
            if preconditioner is None
            else _as_vector(preconditioner)[0],
        )

        def precondition(at: Evaluated, vector: Vector) -> Vector:
            return _as_vector(correlate(as_tree(at.point), as_tree(at.diagonal * vector)))[0]

        state = _after_trial(state, trial, precondition, history_size)
        at = state.accepted
        if rescales:
            at = at._replace(diagonal=at.diagonal * secant_scales(state.pairs, at.diagonal))
        state = state._replace(gamma=_gamma(state, partial(precondition, at)))
        direction = -inverse_hessian_product(
            at.gradient, lambda vector: state.gamma * precondition(at, vector), state.pairs
        )
        longest = max_step * (1 + _max_norm(at.point)) / xp.maximum(_max_norm(direction), 1e-30)
        step_size = xp.minimum(state.step_size, longest)
        updates = (at.point - point) + step_size * direction
        return as_tree(updates), state._replace(step_size=step_size)

    return optax.GradientTransformationExtraArgs(init, update)


def inverse_hessian_product(
    vector: Vector, initial_product: Callable[[Vector], Vector], pairs: Pairs
) -> Vector:
    """H v, where `initial_product` multiplies by H_0. The two-loop recursion gives the same."""
    s, y, s_dot_y, r_inverse = pairs
    alphas = _matvec(r_inverse, _matvec(s, vector))
    direction = initial_product(vector - _matvec(y.mT, alphas))
    weights = _matvec(r_inverse.mT, s_dot_y * alphas - _matvec(y, direction))
    return direction + _matvec(s.mT, weights)


def secant_scales(pairs: Pairs, diagonal: Vector) -> Vector:
    """The factors w for which the diagonal w D best fits the secant equations s = w D y.

    The sum over pairs of |(w D)^-½ s − (w D)^½ y|² / s · y is least at w² = a / b, where a sums
    s² / D and b sums y² D. Both are shrunk towards their means, the more so if pairs are few, and
    the common scale is left to γ. EM's D is the curvature as if the states were seen, so this
    mostly learns how much of each entry's information is missing.
    """
    xp = array_namespace(diagonal)
    is_pair = pairs.s_dot_y > 0
    rho = 1 / xp.where(is_pair, pairs.s_dot_y, xp.inf)
    count = is_pair.sum(axis=-1, keepdims=True, dtype=diagonal.dtype)
    shrinkage = _MIN_SHRINKAGE + (2 / xp.maximum(count, 1)) ** 2

    def shrunk(sums: Vector) -> Vector:
        mean = sums.mean(axis=-1, keepdims=True)
        return sums / xp.where(mean > 0, mean, 1) + shrinkage

    a = _matvec((pairs.s**2).mT, rho) / diagonal
    b = _matvec((pairs.y**2).mT, rho) * diagonal
    return xp.sqrt(shrunk(a) / shrunk(b))


def with_pair(pairs: Pairs, s: Vector, y: Vector, history_size: int) -> Pairs:
    """The newest pairs, once this one is added. R gains a column, and so does its inverse."""
    xp = array_namespace(s)
    oldest = max(pairs.s.shape[-2] + 1 - history_size, 0)
    old_s, old_y = pairs.s[..., oldest:, :], pairs.y[..., oldest:, :]
    old_inverse = pairs.r_inverse[..., oldest:, oldest:]
    s_dot_y = _dot(s, y)
    rho = 1 / xp.where(s_dot_y > 0, s_dot_y, xp.inf)
    column = xp.concatenate([-rho * _matvec(old_inverse, _matvec(old_s, y)), rho], axis=-1)
    zeros = xp.zeros_like(column[..., None, 1:])
    columns = xp.concatenate([old_inverse, zeros], axis=-2)
    return Pairs(
        s=xp.concatenate([old_s, s[..., None, :]], axis=-2),
        y=xp.concatenate([old_y, y[..., None, :]], axis=-2),
        s_dot_y=xp.concatenate([pairs.s_dot_y[..., oldest:], s_dot_y], axis=-1),
        r_inverse=xp.concatenate([columns, column[..., None]], axis=-1),
    )


def _initial_state(point: Vector, pairs: int) -> LbfgsState:
    xp = array_namespace(point)
    *runs, entries = point.shape
    one, zeros = xp.ones_like(point[..., :1]), partial(xp.zeros, dtype=point.dtype)
    return LbfgsState(
        accepted=Evaluated(point, xp.inf * one, xp.zeros_like(point), xp.ones_like(point)),
        step_size=one,
        gamma=one,
        pairs=Pairs(
            s=zeros((*runs, pairs, entries)),
            y=zeros((*runs, pairs, entries)),
            s_dot_y=zeros((*runs, pairs)),
            r_inverse=zeros((*runs, pairs, pairs)),
        ),
    )


def _after_trial(
    state: LbfgsState,
    trial: Evaluated,
    precondition: Callable[[Evaluated, Vector], Vector],
    history_size: int,
) -> LbfgsState:
    """One move of the line search: accept the trial and learn from it, or shorten the step."""
    xp, last = array_namespace(trial.point), state.accepted
    s = trial.point - last.point
    slope = _dot(s, last.gradient)
    change = change_in_value(last.value, trial.value, (slope + _dot(s, trial.gradient)) / 2)
    accepted = change <= _ARMIJO * xp.minimum(slope, 0)

    # A pair counts only if it meets the curvature condition s · y > 0, which keeps H definite.
    y = xp.where(accepted, trial.gradient - last.gradient, 0)
    s_dot_y, y_norm_squared = _dot(s, y), _dot(y, precondition(last, y))
    least = 1e-10 * xp.sqrt(y_norm_squared * _dot(s, s / last.diagonal))
    is_convex = s_dot_y > least + xp.finfo(s.dtype).tiny ** 0.5
    s, y = xp.where(is_convex, s, 0), xp.where(is_convex, y, 0)

    # Where the loss is concave, as on leaving a saddle, the step may grow beyond 1.
    grown = xp.where(is_convex, xp.minimum(4 * state.step_size, 1), 3 * state.step_size)
    return LbfgsState(
        accepted=Evaluated(*map(partial(xp.where, accepted), trial, last)),
        step_size=xp.where(xp.isinf(last.value), 1, xp.where(accepted, grown, state.step_size / 4)),
        gamma=state.gamma,
        pairs=with_pair(state.pairs, s, y, history_size),
    )


def _gamma(state: LbfgsState, precondition: Callable[[Vector], Vector]) -> Scalar:
    """The scale of H_0 that suits the newest pair; or the last scale, if the step gave no pair."""
    y, s_dot_y = state.pairs.y[..., -1, :], state.pairs.s_dot_y[..., -1:]
    xp, is_pair = array_namespace(y), s_dot_y > 0
    return xp.where(is_pair, s_dot_y / xp.where(is_pair, _dot(y, precondition(y)), 1), state.gamma)


def _as_vector(tree: PyTree) -> tuple[Vector, Callable[[Any], PyTree]]:
    """The entries along the last axis, and the way back."""
    if isinstance(tree, np.ndarray):
        return tree, lambda vector: vector
    return ravel_pytree(tree)


def _matvec(matrix: Float[NDArray, "*run m n"], vector: Float[NDArray, "*run n"]) -> NDArray:
    if isinstance(vector, jax.Array):
        return einsum("...ij,...j->...i", matrix, vector)
    return (matrix @ vector[..., None])[..., 0]


def _dot(left: Vector, right: Vector) -> Scalar:
    return (left * right).sum(axis=-1, keepdims=True)


def _max_norm(vector: Vector) -> Scalar:
    return array_namespace(vector).abs(vector).max(axis=-1, keepdims=True)
