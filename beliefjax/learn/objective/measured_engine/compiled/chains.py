"""One step of forward filtering, and one of backward smoothing, for one model and many lanes.

    forward     c_t α_t(s') = Σ_s α_{t-1}(s) T_t(s, s') e_t(s'),    log L = Σ_t log c_t
    backward    ξ_t(s, s') = γ_t(s') α_{t-1}(s) T_t(s, s') / Σ_r α_{t-1}(r) T_t(r, s'),
                γ_{t-1}(s) = Σ_s' ξ_t(s, s')

This is forward-backward in the form of the Rauch-Tung-Striebel smoother: the backward step needs no
densities, and all that it carries is a probability. On an episode's first row T_t is all ones, and
e_t includes the start, so a lane may hold many episodes.

No episode is recomputed. A `MixingChain` cannot lose a state that matters to underflow, and any
other chain is a `LogChain`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from beliefjax.belief.fast.measured.by_state import ByState, product, state_sum
from beliefjax.compute.arrays import maximum
from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.measured.multinomial import Multinomial
from beliefjax.learn.families.measured.part import Tables
from beliefjax.learn.families.measured.row_arrays import combine, dot_rows, outer_rows

ByMove = Float[Array, "state next_state lane"]
LogEvidence = Float[Array, " lane"]


class Move(NamedTuple):
    """What decides the matrix of the move into a row."""

    is_first: Bool[Array, " lane"]
    regressors: Float[Array, "regressor lane"]
    """The transition's, once for each action, and 0 but for the action taken."""


def log_zero(like: Array) -> float:
    """It stands for −∞, but gives no NaN in a difference or in a product with 0."""
    return float(jnp.finfo(like.dtype).min) / 16


def floored(logs: Array) -> Array:
    """With `log_zero` in place of anything less."""
    return jnp.maximum(logs, log_zero(logs))


class MixingChain(NamedTuple):
    """Every move has a probability of at least δ. Beliefs are plain floats that sum to 1.

    What underflows is then at most tiny / δ² of any later belief, where tiny is the least normal
    float. The family's least probability makes that negligible in float64. In float32, δ is 2⁻⁴⁸.
    """

    matrices: Float[Array, "action state next_state"]

    @staticmethod
    def of(probabilities: Array) -> "MixingChain":
        """With no entry below δ."""
        least = 2.0 ** -(3 * jnp.finfo(probabilities.dtype).maxexp // 8)
        return MixingChain(jnp.maximum(probabilities, least))

    def from_logs(self, logs: ByState) -> ByState:
        """The belief with these logarithms, whose greatest is 0."""
        return (shares := jnp.exp(logs)) / state_sum(shares)

    def to_logs(self, belief: ByState) -> ByState:
        """Its logarithms."""
        return jnp.log(belief)

    def _predicted(self, belief: ByState, move: Move) -> ByState:
        transposed = jax.lax.collapse(self.matrices, 0, 2).T
        return product(transposed, outer_rows(move.regressors, belief)) + move.is_first

    def advance(self, belief: ByState, move: Move, logs: ByState) -> tuple[ByState, LogEvidence]:
        """α_t and log c_t, from log e_t, whose greatest entry is 0."""
        joint = self._predicted(belief, move) * jnp.exp(logs)
        total = state_sum(joint)
        return joint / total, jnp.log(total)

    def retreat(self, before: ByState, move: Move, posterior: ByState) -> tuple[ByState, PyTree]:
        """γ_{t-1}, and the sum of ξ_t over the lanes that take each action."""
        ratios = outer_rows(move.regressors, posterior / self._predicted(before, move))
        side_by_side = jax.lax.collapse(self.matrices.swapaxes(0, 1), 1, 3)
        earlier = before * (product(side_by_side, ratios) + move.is_first)
        counts = side_by_side * dot_rows(before, ratios)
        return earlier, {"observed": counts.reshape(len(before), -1, len(before)).mT}


class LogChain(NamedTuple):
    """Any matrices. Beliefs are logarithms whose greatest is 0. A step takes S² exponentials."""

    log_matrices: Callable[[PyTree], ByMove]
    sums: Callable[[ByMove, PyTree], PyTree]
    """From ξ_t and the move to what is summed over time."""

    def from_logs(self, logs: ByState) -> ByState:
        """As for a `MixingChain`."""
        return logs

    def to_logs(self, belief: ByState) -> ByState:
        """As for a `MixingChain`."""
        return belief

    def _sources(self, belief: ByState, move: PyTree) -> tuple[ByMove, ByState]:
        """α(s) T(s, s') as a share of the greatest for that s', and the logarithm of that one."""
        terms = belief[:, None] + self.log_matrices(move)
        top = maximum(terms)
        return jnp.exp(jnp.minimum(terms - top, 0)), top

    def advance(self, belief: ByState, move: PyTree, logs: ByState) -> tuple[ByState, LogEvidence]:
        """As for a `MixingChain`."""
        shares, top = self._sources(belief, move)
        joint = floored(top + jnp.log(state_sum(shares)) + logs)
        greatest = maximum(joint)
        return joint - greatest, greatest

    def retreat(self, before: ByState, move: PyTree, posterior: ByState) -> tuple[ByState, PyTree]:
        """As for a `MixingChain`."""
        shares, _ = self._sources(before, move)
        pairs = shares * (posterior / jnp.maximum(state_sum(shares), 0.5))
        return state_sum(pairs.swapaxes(0, 1)), self.sums(pairs, move)


Chain = MixingChain | LogChain


def is_mixing(family: MeasuredFamily) -> bool:
    """Whether no move is fixed at or near zero, nor can be taken there by a covariate."""
    is_ruled_out = family.split(~family.free & (family.base**2 < 1e-12))["transition"]["roots"]
    return not (is_ruled_out.any() or family.transition.design.names)


def chain_of(family: MeasuredFamily, parameters: Tables) -> Chain:
    """For one point's transition. Its sums are [state, next_state, action × regressor]."""
    table = family.transition
    probabilities = jnp.asarray(table.probabilities(parameters))
    if is_mixing(family):
        return MixingChain.of(probabilities)
    logits = jnp.concatenate([floored(jnp.log(probabilities))[..., None], parameters["slopes"]], -1)
    logits = jax.lax.collapse(jnp.moveaxis(logits, 0, 2), 2, 4)

    def log_matrices(move: Move) -> ByMove:
        linear = combine(logits, move.regressors)
        if not table.design.names:
            return linear
        return jnp.where(move.is_first, 0, jax.nn.log_softmax(linear, axis=1))

    def sums(pairs: ByMove, move: Move) -> Tables:
        if not table.design.names:
            return {"observed": dot_rows(pairs, move.regressors)}
        return table.statistics_by_row(pairs, jnp.exp(log_matrices(move)), move.regressors)

    return LogChain(log_matrices, sums)


def transition_statistics(table: Multinomial, parameters: Tables, sums: Tables) -> Tables:
    """From the sums of a chain's steps."""
    shape = (*table.allowed.shape[1:], len(table.allowed), table.design.size)
    by_action = {name: jnp.moveaxis(own.reshape(shape), 2, 0) for name, own in sums.items()}
    if table.design.names:
        return by_action
    return table.statistics(parameters, by_action["observed"][..., 0])
