"""The scaled forward–backward algorithm (Rabiner, 1989) on log-likelihoods l, in plain floats.

    r_t = exp(l_t − max l_t) / Σ α_{t-1},   α_t = (α_{t-1} T_t) ∘ r_t,   β_{t-1} = T_t (r_t ∘ β_t)

Histories are in the last axis, so that every loop is vectorised however few the states are.

With well-separated states some densities underflow at nearly every step, and it seldom matters.
The forward pass says when it may. If every entry of T is at least δ (the chain is *mixing*), what
underflows is at most about tiny / δ² of any later α, where tiny is the least normal float, and
nothing is checked. Otherwise a second vector bounds what each state has lost: it takes the same
steps as α, and at each one gains all that can have underflowed there.

A chunk's log-likelihoods are computed for all its steps before the scan, in one vectorised loop.
The backward scan carries what its next step reads many times, and so works a step ahead: XLA would
otherwise compute that again for each use.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from beliefjax.belief.fast.measured.by_state import ByState, product, state_sum
from beliefjax.belief.fast.measured.diagonal_gaussian import DiagonalGaussian
from beliefjax.compute.arrays import einsum
from beliefjax.compute.extended_float import saturate
from beliefjax.compute.flagged_rows import any_across_vmap
from beliefjax.compute.running_sums import RunningSum
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.matrices.stack import MatrixStack
from beliefjax.model.measurements.operator import MeasuredOperator, Measurement
from beliefjax.model.operator import Steps

Result = TypeVar("Result")

_LARGEST_OUTER_BY_HISTORY = 4


class Loss(NamedTuple):
    """Upper bounds on what underflow has cost each history. They are NaN or huge if it failed."""

    likelihood: Float[Array, " batch"]
    """As a share of Σ α_T."""
    beliefs: Float[Array, " batch"]
    """The greatest such share at any time."""
    prediction: Float[Array, " batch"]
    """As a share of any one entry of `Forward.predicted`."""


class Forward(NamedTuple):
    """The result of the forward pass."""

    log_likelihood: Float[Array, " batch"]
    predicted: Float[Array, "batch state"]
    """α_{T-1} T_T but for a factor: the belief before the last step's evidence."""
    loss: Loss


class Gradient(NamedTuple):
    """Of a weighted sum of log-likelihoods."""

    operator: MeasuredOperator
    start: Float[Array, "batch state"]
    measurement: Measurement


class _Trace(NamedTuple):
    """What the backward pass needs of a step."""

    before: ByState
    """α_{t-1}."""
    ratios: ByState
    """r_t, which is 0 at an idle step."""


class _Vectors(NamedTuple):
    alpha: ByState
    predicted: ByState


class _State(NamedTuple):
    found: _Vectors
    lost: _Vectors | None
    """Bounds on how much `found` lacks, in units of the least normal float."""
    worst_share: Float[Array, " batch"]
    log_scale: RunningSum


def _only_matrix(operator: MeasuredOperator) -> Float[Array, "state state"] | None:
    transition = operator.transition
    is_single = isinstance(transition, Dense) and transition.shape[0] == 1
    return transition.values[0] if is_single and isinstance(transition, Dense) else None


def _predictor(operator: MeasuredOperator) -> Callable[[Steps, ByState], ByState]:
    """α T."""
    if (matrix := _only_matrix(operator)) is None:
        return lambda step, alpha: operator.predict(step, alpha.T).T
    transposed = matrix.T
    return lambda _, alpha: product(transposed, alpha)


def _by_time(steps: Steps) -> Steps:
    """With time first; and with histories last in the values, where they were first."""
    batch, length, width = steps.measurement.values.shape
    values = steps.measurement.values.reshape(batch, length * width).T.reshape(length, width, batch)
    by_time = steps.time_major()
    return by_time._replace(measurement=by_time.measurement._replace(values=values))


def _at(by_time: PyTree, time: Array | int) -> PyTree:
    """One step's entries; past either end, those of the nearest step."""
    index = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda leaf: index(leaf, time), by_time)


def _gaussian(operator: MeasuredOperator) -> DiagonalGaussian | None:
    return None if operator.emission is None else DiagonalGaussian.of(operator.emission)


def _plain_or_guarded(operator: MeasuredOperator, run: Callable[[bool], Result]) -> Result:
    """`run(plain)`. A plain pass, which checks for no underflow, serves a mixing chain."""
    if not isinstance(operator.transition, Dense):
        return run(False)
    entries = operator.transition.values
    least = 2.0 ** -(jnp.finfo(entries.dtype).maxexp // 4)
    needs_guard = any_across_vmap(~((entries >= least) & (entries <= 2)))
    return jax.lax.cond(needs_guard, lambda: run(False), lambda: run(True))


def _share(lost: Array, found: Array) -> Array:
    return jax.lax.stop_gradient(jnp.where(lost == 0, 0, lost * jnp.finfo(lost.dtype).tiny / found))


def _forward(
    operator: MeasuredOperator,
    start: ByState,
    possible: Array,
    by_time: Steps,
    *,
    guarded: bool = False,
) -> tuple[Forward, ByState, _Trace]:
    """Also gives α_T and the trace, which are not computed unless they are used.

    If `guarded`, the loss is bounded even for a mixing chain.
    """
    predict, gaussian, info = _predictor(operator), _gaussian(operator), jnp.finfo(start.dtype)

    values = by_time.measurement.values
    if gaussian is None:
        log_likelihoods = jnp.where(by_time.idle[:, None], 0, values)
    else:
        log_likelihoods = gaussian.log_densities_by_time(values)

    def advance(state: _State, inputs: tuple[Steps, ByState]) -> tuple[_State, _Trace]:
        alpha, (step, densities) = state.found.alpha, inputs

        def unless_idle(new: _Vectors, old: _Vectors) -> _Vectors:
            return jax.tree.map(partial(jnp.where, step.idle), old, new)

        shift = jax.lax.stop_gradient(densities).max(axis=0, initial=info.min)
        # Results depend on α only up to a factor, so this one is a constant to differentiation.
        total = jax.lax.stop_gradient(state_sum(alpha))
        factor = operator.is_measured(step) / jnp.where(total > 0, total, jnp.inf)
        goes_on = factor > 0
        predicted, ratios = predict(step, alpha), jnp.exp(densities - shift) * factor
        term = jnp.where(goes_on, shift - jnp.log(factor), 0)
        state = state._replace(
            found=unless_idle(_Vectors(predicted * ratios, predicted), state.found),
            log_scale=state.log_scale.add(term),
        )
        if state.lost is not None:
            # Every possible state's bound is at least 1, so only an impossible one's is 0.
            inherited = predict(step, state.lost.alpha)
            before = jnp.where(inherited == 0, 0, inherited + operator.states)
            after = before * (ratios + info.tiny * (1 + factor)) + predicted * (1 + factor) + 1
            ruled_out = densities == -jnp.inf if gaussian is None else False
            after = jnp.where((before == 0) | ruled_out, 0, after)
            share = _share(state_sum(state.lost.alpha), total)
            state = state._replace(
                lost=jax.lax.stop_gradient(unless_idle(_Vectors(after, before), state.lost)),
                worst_share=jnp.maximum(state.worst_share, jnp.where(goes_on, share, 0)),
            )
        return state, _Trace(alpha, ratios)

    def scan(plain: bool) -> tuple[_Vectors, Array, Array, Loss, _Trace]:
        zeros, first_loss = jnp.zeros_like(start[0]), possible.astype(start.dtype)
        first = _State(
            found=_Vectors(start, start),
            lost=None if plain else _Vectors(first_loss, first_loss),
            worst_share=zeros,
            log_scale=RunningSum.of(zeros, terms=len(by_time.code)),
        )
        last, trace = jax.lax.scan(advance, first, (by_time, log_likelihoods))
        total, loss = state_sum(last.found.alpha), Loss(zeros, zeros, zeros)
        if last.lost is not None:
            share = _share(state_sum(last.lost.alpha), total)
            by_entry = _share(last.lost.predicted, last.found.predicted)
            loss = Loss(share, jnp.maximum(share, last.worst_share), by_entry.max(axis=0))
        return last.found, total, last.log_scale.value, loss, trace

    # Only this loop has two forms. The densities and the backward pass are compiled once.
    found, total, log_scale, loss, trace = (
        scan(plain=False) if guarded else _plain_or_guarded(operator, scan)
    )
    has_failed = ~((total > 0) & (total < jnp.inf))
    log_likelihood = log_scale + jnp.log(jnp.where(has_failed, 1, total))
    loss = Loss(*(jnp.where(has_failed, jnp.inf, bound) for bound in loss))
    return Forward(log_likelihood, found.predicted.T, loss), found.alpha, trace


def forward(operator: MeasuredOperator, start: Array, possible: Array, steps: Steps) -> Forward:
    """From α_0 = `start` [B,S], which may have underflowed where it is `possible`.

    The emission must be None, or suit `DiagonalGaussian`.
    """
    return _forward(operator, start.T, possible.T, _by_time(steps))[0]


def is_negligible(share: Array) -> Bool[Array, " batch"]:
    """Whether a `Loss` is well under the rounding error."""
    return share < jnp.finfo(share.dtype).eps / 16


def _puller(operator: MeasuredOperator) -> Callable[[Steps, ByState, ByState], tuple]:
    """T w; and the gradient of α T w in the transition and in its covariates."""
    transition, matrix = operator.transition, _only_matrix(operator)

    def by_one_matrix(_: Steps, alpha: ByState, weighted: ByState) -> tuple:
        assert matrix is not None
        if len(matrix) <= _LARGEST_OUTER_BY_HISTORY:
            outer = alpha[:, None] * weighted
        else:
            outer = einsum("ib,jb->ij", alpha, weighted)[..., None]
        return product(matrix, weighted), Dense(outer[None]), {}

    def by_covariates(step: Steps, alpha: ByState, weighted: ByState) -> tuple:
        def predict(alpha: Array, transition: Any, leaving: PyTree) -> Array:
            moved = step._replace(measurement=step.measurement._replace(leaving=leaving))
            return replace(operator, transition=transition).predict(moved, alpha.T).T

        return jax.vjp(predict, alpha, transition, step.measurement.leaving)[1](weighted)

    if matrix is not None or not isinstance(transition, MatrixStack):
        return by_covariates if matrix is None else by_one_matrix
    stack, transposed = transition, transition.transposed()

    def by_action(step: Steps, alpha: ByState, weighted: ByState) -> tuple:
        action, zeros = operator.action_of(step), jnp.zeros_like(stack.values)
        outer = replace(stack, values=stack.add_outer(zeros, action, alpha.T, weighted.T))
        return transposed.product(action, weighted.T, step.idle).T, outer, {}

    return by_action


class _Backward(NamedTuple):
    """What the backward pass gives for each step."""

    posterior: ByState
    """α_t β_t, and 0 at an idle step."""
    on_covariates: PyTree


class _BackwardState(NamedTuple):
    time: Int[Array, ""]
    """The index of the step to go back over."""
    posterior: ByState
    """α ∘ β after it; 0 if it is idle."""
    weighted: ByState
    """r ∘ β after it; β itself if it is idle, or lies before the first."""


def _backward(
    operator: MeasuredOperator,
    by_time: Steps,
    trace: _Trace,
    last_alpha: ByState,
    weights: Float[Array, " batch"],
) -> tuple[ByState, PyTree, _Backward]:
    """From Σ α_T β_T = `weights`. Gives β_0, and the sums for the transition and the emission."""
    pull, gaussian = _puller(operator), _gaussian(operator)
    moments_of = None if gaussian is None else gaussian.moments_for(by_time.measurement.values)

    def counted(values: ByState) -> ByState:
        # A history whose forward pass failed has no weight, but may hold NaN.
        return jnp.where(weights != 0, values, 0)

    def state_at(time: Array, alpha: ByState, beta: ByState) -> _BackwardState:
        idle = _at(by_time, time).idle | (time < 0)
        # Only a state that is ruled out can saturate, and it passes nothing to one that is not.
        weighted = jnp.where(idle, beta, saturate(beta * counted(_at(trace.ratios, time))))
        return _BackwardState(time, jnp.where(idle, 0, counted(alpha) * beta), weighted)

    def retreat(state: _BackwardState, step: Steps, before: ByState) -> tuple:
        moving = jnp.where(step.idle, 0, counted(before))
        pulled, on_transition, on_covariates = pull(step, moving, state.weighted)
        earlier = state_at(state.time - 1, before, jnp.where(step.idle, state.weighted, pulled))
        moments = moments_of and moments_of(step.measurement.values, state.posterior)
        return earlier, (on_transition, moments), _Backward(state.posterior, on_covariates)

    def add_step(carry: tuple[_BackwardState, RunningSum], inputs: tuple) -> tuple:
        earlier, terms, by_step = retreat(carry[0], *inputs)
        return (earlier, carry[1].add(terms)), by_step

    length, inputs = len(by_time.code), (by_time, trace.before)
    last_beta = weights / jnp.where(weights != 0, state_sum(last_alpha), 1)
    last = state_at(jnp.int32(length - 1), last_alpha, last_beta)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(retreat, last, *_at(inputs, 0))[1])
    nothing = RunningSum.of(zeros, terms=length)
    by_step: _Backward
    (first, sums), by_step = jax.lax.scan(add_step, (last, nothing), inputs, reverse=True)
    return first.weighted, sums.value, by_step


def gradient(
    operator: MeasuredOperator, start: Array, possible: Array, steps: Steps, weights: Array
) -> tuple[Gradient, Bool[Array, " batch"]]:
    """That of Σ weights × log-likelihoods, over the trusted histories; and which those are."""
    by_time = _by_time(steps)
    found, alpha, trace = _forward(operator, start.T, possible.T, by_time)
    trusted = is_negligible(found.loss.likelihood)
    on_start, (on_transition, moments), by_step = _backward(
        operator, by_time, trace, alpha, jnp.where(trusted, weights, 0)
    )
    if _only_matrix(operator) is not None:
        on_transition = Dense(on_transition.values.sum(axis=-1))
    on_emission, on_values = None, by_step.posterior
    if operator.emission is not None:
        gaussian, pullback = jax.vjp(DiagonalGaussian.of, operator.emission)
        (on_emission,) = pullback(gaussian.gradient(moments))
        on_values = jax.vmap(gaussian.gradient_in_values)(by_time.measurement.values, on_values)
    on_covariates = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), by_step.on_covariates)
    on_measurement = Measurement(on_values.transpose(2, 0, 1), on_covariates, {})
    on_operator = MeasuredOperator(on_transition, on_emission)
    return Gradient(on_operator, on_start.T, on_measurement), trusted


def state_weights(
    operator: MeasuredOperator, start: Array, possible: Array, steps: Steps, *, smoothed: bool
) -> tuple[Float[Array, "batch time state"], Loss]:
    """α_t, or α_t β_t, but for a factor."""
    # One more, idle, step leaves every time's α in the trace.
    by_time = _by_time(steps.padded(0, 1))
    found, alpha, trace = _forward(operator, start.T, possible.T, by_time, guarded=True)
    if not smoothed:
        return trace.before.transpose(2, 0, 1), found.loss
    pull, trusted = _puller(operator), is_negligible(found.loss.likelihood)

    def retreat(beta: ByState, inputs: tuple[Steps, _Trace]) -> tuple[ByState, ByState]:
        step, (before, ratios) = inputs
        beta = jnp.where(step.idle, beta, pull(step, before, saturate(beta * ratios))[0])
        return beta, before * beta

    last_beta = jnp.broadcast_to(trusted / jnp.where(trusted, state_sum(alpha), 1), alpha.shape)
    _, weights = jax.lax.scan(retreat, last_beta, (by_time, trace), reverse=True)
    return weights.transpose(2, 0, 1), found.loss
