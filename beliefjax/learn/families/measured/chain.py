"""The hidden chain's stationary start, and the emission's contexts."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.learn.families.measured.rows import NO_ACTION
from beliefjax.learn.families.tabular import MIN_PROBABILITY


class Contexts(NamedTuple):
    """Which of the emission's tables serves a row."""

    by_action: int
    """The number of tables for rows after a move: one for each action, or one for all."""
    own_initial: bool
    """Whether an episode's first row has a last table of its own, and not the first action's."""

    @property
    def size(self) -> int:
        """The number of tables."""
        return self.by_action + self.own_initial

    @property
    def initial(self) -> int:
        """The table of an episode's first row."""
        return self.by_action if self.own_initial else 0

    def after(self, action: Int[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
        """The table of the row that follows each action."""
        return np.where(action == NO_ACTION, self.initial, np.minimum(action, self.by_action - 1))


def _fundamental_matrix(transition: NDArray) -> NDArray:
    """Z = (I − T + 1 1')⁻¹. The excess over I keeps a chain that has fallen apart invertible."""
    excess = 45 * np.finfo(transition.dtype).eps
    identity = np.eye(transition.shape[-1])
    return array_namespace(transition).linalg.inv((1 + excess) * identity - transition + 1)


def stationary_law(transition: Float[NDArray, "... state next_state"]) -> NDArray:
    """δ = 1' Z, which solves δ T = δ and δ 1 = 1."""
    law = _fundamental_matrix(transition).sum(axis=-2).clip(MIN_PROBABILITY)
    return law / law.sum(axis=-1, keepdims=True)


def stationary_counts(
    transition: Float[NDArray, "... state next_state"], first: Float[NDArray, "... state"]
) -> Float[NDArray, "... state next_state"]:
    """T ∘ ∂/∂T of Σ_s first(s) log δ(s), which adds to the counts of moves in the gradient.

    It follows from dδ = δ dT Z.
    """
    law = stationary_law(transition)
    pulled = _fundamental_matrix(transition) @ (first / law)[..., None]
    return transition * law[..., None] * pulled.mT
