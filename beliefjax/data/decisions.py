"""What the rewards and probabilities of logged decisions must be."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from beliefjax.compute.arrays import NDArray


class InvalidEntries(NamedTuple):
    """The entries of a column that break a rule, and the rule as a message."""

    mask: Bool[NDArray, "..."]
    message: str


def invalid_entries(columns: Mapping[str, NDArray]) -> list[InvalidEntries]:
    """Test whichever of `reward`, `propensity` and `target_probability` are among the columns."""
    results = []
    if (reward := columns.get("reward")) is not None:
        message = "the reward is empty; write 0 if nothing was earned"
        results.append(InvalidEntries(np.isnan(reward), message))
    if (propensity := columns.get("propensity")) is not None:
        message = "the propensity of a logged action must be above 0 and at most 1"
        results.append(InvalidEntries(~((propensity > 0) & (propensity <= 1)), message))
    if (probability := columns.get("target_probability")) is not None:
        message = "the target_probability must be from 0 to 1"
        results.append(InvalidEntries(~((probability >= 0) & (probability <= 1)), message))
    return results
