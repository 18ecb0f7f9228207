"""How far the logs hold what the target would do."""

from dataclasses import dataclass

import numpy as np

from beliefjax.offline.frames import Frame

_MOST_LISTED = 100


@dataclass(frozen=True)
class Lack:
    """An action that the target takes, and the logs never show in that state."""

    observation: str | None
    action: str
    impossible: bool
    """Whether the behaviour policy cannot take it; otherwise it is only unseen."""
    mass: float
    """The probability that this is the first such action that the target takes."""


@dataclass(frozen=True)
class Coverage:
    """W is an episode's weight: the product of target / behaviour over its steps."""

    effective_sample_size: float
    """(sum of W)^2 / sum of W^2."""
    mean_weight: float
    """It is 1 on average, where the logs cover the target."""
    largest_weight: float
    top_share: float
    """The share of all weight that the heaviest 1% of episodes hold."""
    concentrability: tuple[float, ...]
    """C_t: the greatest ratio of the target's visits to the logs', over the pairs seen."""
    lacking: tuple[Lack, ...]
    """The 100 with the most mass."""
    lacking_mass: float
    """The probability that the target takes any such action, named or not."""
    unnamed_mass: float = 0.0
    """The part that only the propensities betray, as of actions not open in every case."""


def lacks(frame: Frame, masses: np.ndarray, impossible: np.ndarray) -> tuple[Lack, ...]:
    """Those with the most mass, from tables [step, state, action]."""
    masses, surely = masses.sum(axis=0), (impossible & (masses > 0)).any(axis=0)
    order = np.argsort(-masses, axis=None, kind="stable")[
        : min(np.count_nonzero(masses), _MOST_LISTED)
    ]
    pairs = zip(*np.unravel_index(order, masses.shape), strict=True)
    return tuple(
        Lack(frame.name(s), frame.name(s, a)[1], bool(surely[s, a]), float(masses[s, a]))
        for s, a in pairs
    )
