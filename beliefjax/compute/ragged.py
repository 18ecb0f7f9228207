"""Runs of unequal length, end to end on the host."""

import numpy as np

_MIXERS = np.array([0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ranges end to end: which one each element is from, and the elements."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - np.cumsum(counts) + counts)[owner]


def mixed(*columns: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of integers."""
    total = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        total += column.astype(np.uint64)
        for mixer in _MIXERS:
            total *= mixer
            total ^= total >> np.uint64(31)
    return total


def repeats(keys: np.ndarray) -> np.ndarray:
    """Which keys have come before."""
    again = np.ones(len(keys), bool)
    again[np.unique(keys, return_index=True)[1]] = False
    return again


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`np.unique` with the inverse and the counts, but with no sort where the keys are small."""
    if keys.max(initial=0) > 4 * len(keys):
        return np.unique(keys, return_inverse=True, return_counts=True)
    counts = np.bincount(keys)
    found = np.flatnonzero(counts)
    return found, (np.cumsum(counts > 0) - 1)[keys], counts[found]
