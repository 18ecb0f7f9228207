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
    Move,
    floored,
    log_zero,
)

ByTime = Float[Array, "time state lane"]


class Smoothed(NamedTuple):
    """The result of both passes."""

    log_evidence: Float[Array, "time lane"]
    before: ByTime
    """α_{t-1}, in the chain's own form."""
    posterior: ByTime
    sums: PyTree
    """Those of `Chain.retreat`, over all times."""


def smooth(chain: Chain, moves: Move, logs: ByTime, segments: int) -> Smoothed:
    """From log e_t, whose greatest entry is 0. Each track must end in a row that is in state 0."""
    states, lanes = logs.shape[1:]
    is_zero = jnp.broadcast_to(jnp.arange(states)[:, None] == 0, (states, lanes // segments))
    last = is_zero.astype(logs.dtype)
    entering = (1 - last) * log_zero(logs)
    if segments > 1:
        maps = _log_maps(chain, moves, logs).reshape(states, states, segments, -1)
        of_segments = LogChain(log_matrices=lambda log_map: log_map, sums=lambda *_: None)
        no_evidence = jnp.zeros((segments, 1, 1), logs.dtype)
        between = _passes(of_segments, jnp.moveaxis(maps, 2, 0), no_evidence, entering, last)
        entering, last = (
            message.swapaxes(0, 1).reshape(states, lanes)
            for message in (between.before, between.posterior)
        )
    return _passes(chain, moves, logs, chain.from_logs(entering), last)


def _passes(
    chain: Chain, moves: PyTree, logs: ByTime, entering: ByState, last: ByState
) -> Smoothed:
    def advance(before: ByState, step: tuple) -> tuple[ByState, tuple]:
        belief, log_evidence = chain.advance(before, *step)
        return belief, (log_evidence, before)

    def retreat(carry: tuple[ByState, PyTree], step: tuple) -> tuple[tuple, ByState]:
        posterior, sums = carry
        earlier, terms = chain.retreat(*step, posterior)
        return (earlier, tree_add(sums, terms)), posterior

    _, (log_evidence, before) = jax.lax.scan(advance, entering, (moves, logs))
    first_move = jax.tree.map(lambda leaf: leaf[0], moves)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chain.retreat, last, first_move, last)[1])
    (_, sums), posterior = jax.lax.scan(retreat, (last, zeros), (before, moves), reverse=True)
    return Smoothed(log_evidence=log_evidence, before=before, posterior=posterior, sums=sums)


def _log_maps(chain: Chain, moves: Move, logs: ByTime) -> ByMove:
    """log p(a segment's rows, and its last state | the state before it), but for a constant."""
    states, lanes = logs.shape[1:]

    def advance(carry: tuple[ByMove, ByState], step: tuple) -> tuple[tuple, None]:
        beliefs, log_evidence = jax.vmap(lambda belief: chain.advance(belief, *step))(carry[0])
        log_scales = floored(carry[1] + log_evidence)
        return (beliefs, log_scales - maximum(log_scales)), None

    identity = (1 - jnp.eye(states, dtype=logs.dtype)[..., None]) * log_zero(logs)
    certain = jax.vmap(chain.from_logs)(jnp.broadcast_to(identity, (states, states, lanes)))
    (beliefs, log_scales), _ = jax.lax.scan(
        advance, (certain, jnp.zeros_like(logs[0])), (moves, logs)
    )
    return floored(chain.to_logs(beliefs) + log_scales[:, None])
