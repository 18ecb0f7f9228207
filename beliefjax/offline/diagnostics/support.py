"""The support of the behaviour policy, as far as the logged propensities prove it.

If the propensities of the actions seen in a state are constant and already sum to 1, then every
other action is impossible there. That is a structural violation of positivity, which no further
data would cure, unlike an action that merely has not been seen yet.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float

from beliefjax.compute.arrays import array_namespace
from beliefjax.offline.data.columns import Column, Piece, Values
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.mergeable import Maximum
from beliefjax.offline.data.setting import MAX_CELLS, Mask, Table
from beliefjax.offline.data.targets import Target, TargetProbabilities

ROUNDING = 1e-6
"""Probabilities that differ by no more than this are equal."""


class _Extremes(NamedTuple):
    """The range of a probability in each cell [..., action]."""

    greatest: Maximum
    negated_least: Maximum

    @staticmethod
    def of(
        piece: Piece, cell: Values, probabilities: Values, shape: tuple[int, ...]
    ) -> "_Extremes":
        least, greatest = piece.bin_extremes(cell, probabilities, math.prod(shape))
        return _Extremes(
            greatest=Maximum(greatest.reshape(shape)), negated_least=Maximum(-least.reshape(shape))
        )

    def over_all_steps(self) -> "_Extremes":
        return _Extremes(*(Maximum(extreme.value.max(axis=0)) for extreme in self))

    def constant_probabilities(self) -> Float[np.ndarray, "... action"]:
        """Each cell's probability, or 0 if unseen; NaN throughout a state where any one varies."""
        spread = self.greatest.value + self.negated_least.value
        is_constant = (spread <= ROUNDING).all(axis=-1, keepdims=True)
        return np.where(is_constant, self.greatest.value, np.nan)


def _sums_to_one(probabilities: Float[np.ndarray, "... action"]) -> Bool[np.ndarray, "..."]:
    """Allow for probabilities that were rounded to three decimals or more when they were logged."""
    is_seen = probabilities > 0
    seen = probabilities[is_seen]
    decimals = next((n for n in range(3, 7) if np.allclose(seen.round(n), seen, 0, 1e-7)), 7)
    tolerance = np.maximum(0.49 * 10.0**-decimals * is_seen.sum(axis=-1), ROUNDING)
    return np.abs(probabilities.sum(axis=-1) - 1) <= tolerance


def impossible_actions(dataset: Dataset, behaviour: Table | None = None) -> Mask:
    """The actions that the behaviour policy cannot take, by its table or by the propensities."""
    if behaviour is not None:
        return (behaviour == 0) & behaviour.any(axis=2, keepdims=True)
    impossible = np.zeros(dataset.checked_table_size(), bool).reshape(dataset.shape)
    if "propensity" in dataset.log.columns:
        by_step = dataset.total(_propensities_by_cell)
        for extremes in (by_step, by_step.over_all_steps()):
            propensities = extremes.constant_probabilities()
            impossible |= _sums_to_one(propensities)[..., None] & (propensities == 0)
    return impossible


def _propensities_by_cell(piece: Piece) -> _Extremes:
    return _Extremes.of(piece, piece.cell, piece.columns["propensity"], piece.shape)


def impossible_probability(dataset: Dataset, target: Target) -> Column | None:
    """The target's provable probability of an impossible action, at each decision.

    Where the propensity is 1, that is 1 − π(a_t|h_t). For a target that is known only at the logged
    actions, `_target_shortfalls` gives a second proof. A log with no propensities proves nothing.
    """
    if "propensity" not in dataset.log.columns:
        return None
    can_tabulate = not dataset.log.passive and dataset.shape.pairs <= MAX_CELLS
    shortfalls = None
    if can_tabulate and not target.gives_all_actions:
        shortfalls = _target_shortfalls(dataset, target)
    # In a state that also has very small propensities, a 1 may have been rounded up.
    trusts_ones = dataset.summary.small_propensities == 0
    if not dataset.summary.certain_actions:
        return None if shortfalls is None else Partial(_proved, target.on, None, shortfalls)
    return Partial(_proved, target.on, trusts_ones, shortfalls)


def _proved(
    target: Callable[[Piece], TargetProbabilities],
    trusts_ones: Bool[np.ndarray, " state"] | None,
    shortfalls: Float[np.ndarray, " state"] | None,
    piece: Piece,
) -> Values:
    xp, probability = array_namespace(piece.lengths), 0
    if trusts_ones is not None:
        forced = (piece.columns["propensity"] == 1) & trusts_ones[piece.state]
        probability = forced * (1 - target(piece).of_logged_action)
    if shortfalls is not None:
        probability = xp.maximum(probability, shortfalls[piece.state])
    return probability * (probability > ROUNDING)


def _by_pair(
    target: Callable[[Piece], TargetProbabilities], piece: Piece
) -> tuple[_Extremes, _Extremes, Values]:
    shape = (piece.shape.states, piece.shape.actions)
    return (
        _Extremes.of(piece, piece.pair, piece.columns["propensity"], shape),
        _Extremes.of(piece, piece.pair, target(piece).of_logged_action, shape),
        piece.bin_counts(piece.pair, piece.shape.pairs).reshape(shape),
    )


def _target_shortfalls(dataset: Dataset, policy: Target) -> Float[np.ndarray, " state"]:
    """1 − Σ_a π(a|s) over the seen actions, in the states where their propensities sum to 1."""
    behaviour_extremes, target_extremes, counts = dataset.total(_by_pair, policy.on)
    behaviour = behaviour_extremes.constant_probabilities()
    target = target_extremes.constant_probabilities()
    # A single decision cannot show that a probability is independent of the history.
    too_few = (counts == 1).any(axis=1) & (dataset.shape.steps > 1)
    falls_short = _sums_to_one(behaviour) & ~_sums_to_one(target) & ~too_few
    return np.nan_to_num(falls_short * (1 - target.sum(axis=1)))
