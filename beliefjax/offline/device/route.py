"""Whether a log is evaluated by compiled passes on the device, or by NumPy on the host.

The choice depends on the log alone, and not on the targets, since each route has its own resamples.
"""

from typing import NamedTuple

import numpy as np

from beliefjax.compute.devices import scaled_budget
from beliefjax.compute.profile import profile
from beliefjax.compute.streams import Stream
from beliefjax.offline.data.mergeable import Maximum, merge
from beliefjax.offline.data.transitions import Transitions

MIN_DECISIONS = 2**18
"""NumPy has finished a smaller log long before an accelerator's programs are compiled."""
MIN_EPISODES = 2**10
"""The device draws Poisson counts, which differ from multinomial ones among fewer episodes."""
_MAX_PIECE_ROWS = 2**26
"""A piece goes up whole, and must leave room for the work on it."""
_FLOAT32_RANGE = 1e12
"""The products and squares of numbers within this factor of 1 are finite and not 0."""
_MIN_RELATIVE_SPREAD = 2**-7
"""Of the rewards, so that float32 keeps five digits of their differences."""


def suits_device(
    pieces: Stream[Transitions], *, episodes: int, decisions: int, piece_rows: int
) -> bool:
    """A large log goes to an accelerator, if its pieces fit and the device's floats will do."""
    if not profile().is_accelerator or decisions < MIN_DECISIONS or episodes < MIN_EPISODES:
        return False
    if piece_rows > min(scaled_budget(_MAX_PIECE_ROWS), 2**30):
        return False
    return profile().has_float64 or pieces.map_reduce(_Magnitudes.of, merge=merge).suit_float32


class _Magnitudes(NamedTuple):
    greatest_reward: Maximum
    negated_least_reward: Maximum
    negated_least_propensity: Maximum

    @staticmethod
    def of(piece: Transitions) -> "_Magnitudes":
        rewards = piece.stored("reward")
        propensities = piece.stored("propensity") if "propensity" in piece.log.columns else 1.0
        return _Magnitudes(
            greatest_reward=Maximum.of(np.max(rewards, initial=-np.inf)),
            negated_least_reward=Maximum.of(-np.min(rewards, initial=np.inf)),
            negated_least_propensity=Maximum.of(-np.min(propensities, initial=1)),
        )

    @property
    def suit_float32(self) -> bool:
        greatest, negated_least, negated_propensity = (float(each.value) for each in self)
        size, spread = max(greatest, negated_least), greatest + negated_least
        return (
            (size == 0 or 1 / _FLOAT32_RANGE < size < _FLOAT32_RANGE)
            and (spread == 0 or spread > _MIN_RELATIVE_SPREAD * size)
            and -negated_propensity > 1 / _FLOAT32_RANGE
        )
