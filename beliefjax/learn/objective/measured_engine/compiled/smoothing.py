"""Forward filtering and backward smoothing over the lanes of one chunk; see `chains`.

Where tracks are cut, each segment's S × S map is computed first. Those maps are the matrices of a
shorter chain, whose smoothing gives the belief before each segment and the posterior at its end.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from beliefjax.belief.fast.measured.by_state import ByState
from beliefjax.compute.arrays import maximum
from beliefjax.compute.streams import tree_add
from beliefjax.learn.objective.measured_engine.compiled.chains import (
    ByMove,
    Chain,
    LogChain,
    LogEvidence,
    Move,
    floored,
    log_zero,
)

ByTime = Float[Array, "state time lane"]
"""That is the parts' own order, so it is read and written in place, and never transposed."""


class Smoothed(NamedTuple):
    """The result of both passes."""

    log_evidence: Float[Array, "time lane"]
    before: Float[Array, "time state lane"]
    """α_{t-1}, in the chain's own form."""
    posterior: ByTime
    sums: PyTree
    """Those of `Chain.retreat`, over all times."""


def smooth(chain: Chain, moves: Move, logs: ByTime, segments: int) -> Smoothed:
    """From log e_t, which must be `floored`. Each track must end in a row that is in state 0."""
    states, _, lanes = logs.shape
    is_zero = jnp.broadcast_to(jnp.arange(states)[:, None] == 0, (states, lanes // segments))
    last = is_zero.astype(logs.dtype)
    entering = (1 - last) * log_zero(logs)
    if segments > 1:
        maps = _log_maps(chain, moves, logs).reshape(states, states, segments, -1)
        of_segments = LogChain(log_matrices=lambda log_map: log_map, sums=lambda *_: None)
        no_evidence = jnp.zeros((states, segments, lanes // segments), logs.dtype)
        between = _passes(of_segments, jnp.moveaxis(maps, 2, 0), no_evidence, entering, last)
        entering = between.before.swapaxes(0, 1).reshape(states, lanes)
        last = between.posterior.reshape(states, lanes)
    return _passes(chain, moves, logs, chain.from_logs(entering), last)


def _advance(
    chain: Chain, belief: ByState, move: PyTree, logs: ByTime, time: Array
) -> tuple[ByState, LogEvidence]:
    own = jax.lax.dynamic_index_in_dim(logs, time, 1, False, allow_negative_indices=False)
    shift = maximum(own)
    belief, log_evidence = chain.advance(belief, move, own - shift)
    return belief, log_evidence + shift


def _passes(
    chain: Chain, moves: PyTree, logs: ByTime, entering: ByState, last: ByState
) -> Smoothed:
    def advance(before: ByState, step: tuple[PyTree, Array]) -> tuple[ByState, tuple]:
        belief, log_evidence = _advance(chain, before, step[0], logs, step[1])
        return belief, (log_evidence, before)

    def retreat(carry: tuple[ByState, ByTime, PyTree], step: tuple) -> tuple[tuple, None]:
        (posterior, by_time, sums), (before, move, time) = carry, step
        earlier, terms = chain.retreat(before, move, posterior)
        written = jax.lax.dynamic_update_index_in_dim(by_time, posterior, time, 1)
        return (earlier, written, tree_add(sums, terms)), None

    times = jnp.arange(logs.shape[1])
    _, (log_evidence, before) = jax.lax.scan(advance, entering, (moves, times))
    first_move = jax.tree.map(lambda leaf: leaf[0], moves)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chain.retreat, last, first_move, last)[1])
    carry = (last, jnp.zeros_like(logs), zeros)
    (_, posterior, sums), _ = jax.lax.scan(retreat, carry, (before, moves, times), reverse=True)
    return Smoothed(log_evidence=log_evidence, before=before, posterior=posterior, sums=sums)


def _log_maps(chain: Chain, moves: Move, logs: ByTime) -> ByMove:
    """log p(a segment's rows, and its last state | the state before it), but for a constant."""
    states, times, lanes = logs.shape

    def advance(carry: tuple[ByMove, ByState], step: tuple[Move, Array]) -> tuple[tuple, None]:
        from_each = jax.vmap(lambda belief: _advance(chain, belief, step[0], logs, step[1]))
        beliefs, log_evidence = from_each(carry[0])
        log_scales = floored(carry[1] + (log_evidence - maximum(log_evidence)))
        return (beliefs, log_scales - maximum(log_scales)), None

    identity = (1 - jnp.eye(states, dtype=logs.dtype)[..., None]) * log_zero(logs)
    certain = jax.vmap(chain.from_logs)(jnp.broadcast_to(identity, (states, states, lanes)))
    carry = (certain, jnp.zeros_like(certain[0]))
    (beliefs, log_scales), _ = jax.lax.scan(advance, carry, (moves, jnp.arange(times)))
    return floored(chain.to_logs(beliefs) + log_scales[:, None])
