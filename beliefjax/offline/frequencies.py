"""Cross-fitted frequencies: each decision's probability is from the other folds' episodes."""

import numpy as np

from beliefjax.offline.steps import FOLDS, Steps

_STRENGTHS = (1, 4, 16, 64, 256, 4096)


def codes(*columns: np.ndarray) -> np.ndarray:
    """A small number for each distinct row of integers, which may be -1."""
    total = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        total = total * (int(column.max()) + 2) + column + 1
        if total.max() > len(total):
            total = np.unique(total, return_inverse=True)[1]
    return total


def _elsewhere(keys: np.ndarray, fold: np.ndarray) -> np.ndarray:
    own = keys * FOLDS + fold
    return np.bincount(keys)[keys] - np.bincount(own)[own]


def held_out(
    outcome: np.ndarray, given: np.ndarray, more: np.ndarray, fold: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """P(outcome | given); and P(outcome | given, more), shrunk toward it as predicts best."""
    both, fine = codes(given, outcome), codes(given, more)
    context = np.zeros(both.max() + 1, int)
    context[both] = given
    kinds = np.bincount(context[np.bincount(both) > 0])[given]
    plain = (_elsewhere(both, fold) + 0.5) / (_elsewhere(given, fold) + 0.5 * kinds)
    hits, trials = _elsewhere(codes(fine, outcome), fold), _elsewhere(fine, fold)
    shrunk = ((hits + strength * plain) / (trials + strength) for strength in _STRENGTHS)
    return plain, max(shrunk, key=lambda chances: np.log(chances).sum())


def estimated_propensities(steps: Steps) -> np.ndarray:
    """By the observation, and by the step as far as that helps."""
    return held_out(steps.action, steps.state, steps.time, steps.fold)[1]
