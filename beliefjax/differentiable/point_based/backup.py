"""The point-based backup in fixed shapes, and the choice of the vectors to keep.

Write M_az(s, s') = K(s', z | s, a). At a belief b, the best node that can lead to the vectors α_n
has the action and the successors

    a = argmax_a [ b · r_a + γ Σ_z max_n (b M_az) · α_n ],    n(z) = argmax_n (b M_az) · α_n.

Source: Pineau, Gordon and Thrun (2003), "Point-based value iteration: an anytime algorithm for
POMDPs". `solving/backup.py` has the same backup on the host, for shapes that change.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from beliefjax.compute.arrays import einsum, gather
from beliefjax.compute.chunks import map_chunks
from beliefjax.compute.devices import scaled_chunk
from beliefjax.differentiable.evaluation.controllers import Deterministic
from beliefjax.differentiable.evaluation.node_values import Values, backup
from beliefjax.model.kernels import SymbolKernel
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.bellman import symbol_kernel

_SCORES_AT_ONCE, _FEWEST_BELIEFS = 2**17, 16
_LINKING_ARRAYS = 4
"""Finding the best nodes takes about this many times the memory of their scores."""
_BLUR = 1e-12
"""Added to a belief, so that an outcome that is impossible there still gets a good successor."""


class Nodes(NamedTuple):
    """A controller, and what the search knows of it. With a horizon, each step has its own."""

    controller: Deterministic
    vectors: Values
    """The value in each state of some plan that begins with the node's action."""
    occupancy: Float[Array, "node state"]
    """The belief that the node was made for, times that belief's weight, which is positive."""


def rounding(vectors: Float[Array, "..."]) -> Float[Array, ""]:
    """The difference under which two of these vectors' values count as tied."""
    return 4 * jnp.finfo(vectors.dtype).eps * jnp.abs(vectors).max()


def normalised(weighted: Float[Array, "*batch state"]) -> Float[Array, "*batch state"]:
    """Beliefs from multiples of them. A row of zeros becomes uniform."""
    positive = weighted + jnp.finfo(weighted.dtype).tiny ** 0.75
    return positive / positive.sum(axis=-1, keepdims=True)


def greatest(scores: Float[Array, "choice ..."]) -> Float[Array, "..."]:
    """`scores.max(axis=0)`. A CPU hands that to a library, and compiles this to far faster code."""
    lowest = np.array(-np.inf, scores.dtype)
    return jax.lax.reduce(scores, lowest, lambda a, b: jax.lax.select(a > b, a, b), [0])


def total(terms: Array, axis: int) -> Array:
    """`terms.sum(axis)`, likewise. The library would share even a small sum among the cores."""
    # A plain addition would be recognised.
    return jax.lax.reduce(terms, np.zeros((), terms.dtype), lambda a, b: a - -b, [axis])


def _first_best(scores: Float[Array, "choice ..."], slack: Array | float = 0) -> Int[Array, "..."]:
    """The first choice within `slack` of the best. On a CPU this is also faster than `argmax`."""
    index = jax.lax.broadcasted_iota(jnp.float32, scores.shape, 0)
    is_best = scores >= greatest(scores) - slack
    return -greatest(jnp.where(is_best, -index, 1 - len(scores))).astype(jnp.int32)


def best_nodes(vectors: Values, beliefs: Float[Array, "state ..."]) -> Int[Array, "..."]:
    """argmax_n b · α_n for unnormalised beliefs. Ties go to the first, so copies stay idle."""
    scores = einsum("ns,s...->n...", vectors, beliefs)
    return _first_best(scores, rounding(vectors) * total(beliefs, 0))


def after(
    kernel: SymbolKernel, beliefs: Float[Array, "belief state"], action: Int[Array, " belief"]
) -> Float[Array, "state outcome belief"]:
    """b M_az, for each belief's own action."""
    joint = kernel.push_all(beliefs.T)
    return jnp.take_along_axis(joint, action[None, None, None], 1, mode="promise_in_bounds")[:, 0]


def _beliefs_at_once(scores_each: int) -> int:
    return max(scaled_chunk(_SCORES_AT_ONCE) // scores_each, _FEWEST_BELIEFS)


def linked(
    model: POMDP,
    beliefs: Float[Array, "belief state"],
    action: Int[Array, " belief"],
    vectors: Values,
) -> Deterministic:
    """Nodes with these actions, and the successors that are best at these beliefs."""

    def successors(rows: tuple[Array, Array]) -> Int[Array, "belief outcome"]:
        return best_nodes(vectors, after(symbol_kernel(model), *rows)).T

    limit = _beliefs_at_once(_LINKING_ARRAYS * len(vectors) * symbol_kernel(model).outcomes)
    return Deterministic(action, map_chunks(successors, (beliefs + _BLUR, action), limit))


def point_based_backup(
    model: POMDP, points: Float[Array, "belief state"], vectors: Values
) -> Nodes:
    """The best node at each weighted belief, among those whose successors have `vectors`."""

    def back_up(points: Float[Array, "belief state"]) -> Nodes:
        beliefs = normalised(points)
        following = greatest(
            einsum("ns,sazb->nazb", vectors, symbol_kernel(model).push_all(beliefs.T))
        )
        q_values = einsum("as,bs->ab", model.reward, beliefs) + model.discount * total(following, 1)
        controller = linked(model, beliefs, _first_best(q_values, rounding(vectors)), vectors)
        return Nodes(controller, vectors=backup(model, controller, vectors), occupancy=points)

    scores = len(vectors) * max(len(model.reward), _LINKING_ARRAYS) * symbol_kernel(model).outcomes
    return map_chunks(back_up, points, _beliefs_at_once(scores))


def usefulness(nodes: Nodes) -> Float[Array, " node"]:
    """Each node's weight, times its advantage at its own belief over every heavier node.

    So of two that are alike, only the lighter counts as redundant.
    """
    weight, index = nodes.occupancy.sum(axis=1), jnp.arange(len(nodes.vectors))
    is_heavier = jnp.where(
        weight[:, None] == weight, index[:, None] < index, weight[:, None] > weight
    )
    scores = einsum("ns,bs->nb", nodes.vectors, nodes.occupancy)
    gain = jnp.diagonal(scores) - greatest(jnp.where(is_heavier, scores, -jnp.inf))
    return jnp.where(gain > weight * rounding(nodes.vectors), gain, 0)


def most_useful(nodes: Nodes, count: int, judged: Nodes | None = None) -> Nodes:
    """The nodes whose loss would cost most, in that order; or would, were they `judged`."""
    _, kept = jax.lax.top_k(usefulness(judged or nodes).astype(jnp.float32), count)
    return jax.tree.map(lambda leaf: gather(leaf, kept), nodes)
