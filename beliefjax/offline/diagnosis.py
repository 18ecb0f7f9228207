"""What a log can show about itself: whether older history still predicts."""

from typing import NamedTuple

import numpy as np

from beliefjax.offline.edges import ENDED
from beliefjax.offline.frequencies import codes, held_out
from beliefjax.offline.steps import Steps

_SURE = 3
_MOST_STEPS = 2**19
_REWARD_CLASSES = 8


class Memory(NamedTuple):
    """What the step before adds to a prediction from the present observation."""

    gain: float
    """In nats a step, on held-out episodes."""
    matters: bool


def _memory(
    steps: Steps, rows: np.ndarray, outcome: np.ndarray, given: np.ndarray
) -> Memory | None:
    if len(rows) < 2:
        return None
    # Stretches serve as folds, so that one long episode can be tested too.
    stretch = codes(steps.episode[rows], steps.time[rows] // 50)
    fold = np.random.default_rng(0).integers(5, size=stretch.max() + 1)[stretch]
    plain, fine = held_out(outcome, codes(given[rows]), steps.pair[rows - 1], fold)
    gains = np.bincount(stretch, np.log(fine / plain))
    return Memory(
        float(gains.sum() / len(rows)),
        bool(gains.sum() > max(_SURE * np.linalg.norm(gains), 1e-4 * len(rows))),
    )


def memories(steps: Steps, most: int = _MOST_STEPS) -> dict[str, Memory | None]:
    """For the next observation, the reward and the action; None where the log cannot tell.

    It looks at the first `most` decisions.
    """
    later = np.flatnonzero(steps.time[:most] > 0)
    going = later[steps.following[later] != ENDED]
    found = {"observation": _memory(steps, going, steps.following[going], steps.pair)}
    if "reward" in steps.columns:
        paid = later[~np.isnan(steps.reward[later])]
        if len(edges := np.unique(rewards := steps.reward[paid])) > _REWARD_CLASSES:
            edges = np.quantile(rewards, np.arange(1, _REWARD_CLASSES) / _REWARD_CLASSES)
        found["reward"] = _memory(steps, paid, np.searchsorted(edges, rewards), steps.pair)
    if not steps.log.passive:
        found["action"] = _memory(steps, later, steps.action[later], steps.state)
    return found
