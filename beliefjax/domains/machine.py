"""Machine maintenance (Cassandra, 1998): parts wear unseen, and spoil what the machine makes."""

from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse

from beliefjax.model.limits import require_size
from beliefjax.model.pomdp import POMDP

_CONDITIONS = ("broken", "poor", "fair", "good")
_WEAR = np.array([[1, 0, 0, 0], [0.03, 0.97, 0, 0], [0, 0.03, 0.97, 0], [0, 0, 0.03, 0.97]])
_REPAIR = np.array([[1, 0, 0, 0], [0, 0.2, 0.8, 0], [0, 0, 0.2, 0.8], [0, 0, 0, 1]])
_REPLACE = np.tile([0.0, 0, 0, 1], (4, 1))
_WORKS = np.array([0, 0.75, 0.95, 1])
_LOOKS_GOOD = np.array([0.02, 0.05, 0.8, 0.97])


def machine(dtype: Any, parts: int = 4) -> POMDP:
    """An observation has a bit for each part; making an item shows all ones or all zeros."""
    states, observations = 4 ** min(parts, 32), 2 ** min(parts, 32)
    require_size(states * bool(parts), 4, observations, 4 * states * observations)

    def for_all(matrix: np.ndarray) -> Any:
        return reduce(scipy.sparse.kron, [scipy.sparse.csr_array(matrix)] * parts).astype(dtype)

    quality = reduce(np.kron, [_WORKS] * parts)
    emission = np.zeros((4, states, observations), dtype)
    emission[0, :, 0], emission[0, :, -1] = 1 - quality, quality
    emission[1] = for_all(np.stack([1 - _LOOKS_GOOD, _LOOKS_GOOD], axis=1)).toarray()
    emission[2:, :, 0] = 1
    reward = np.repeat([[0.0], [-1], [-3], [-15]], states, axis=1)
    reward[0] = reduce(np.kron, [_WEAR @ _WORKS] * parts)
    return POMDP.from_factors(
        [for_all(matrix) for matrix in (_WEAR, np.eye(4), _REPAIR, _REPLACE)],
        emission,
        reward.astype(dtype),
        np.arange(states) == states - 1,
        0.999,
    ).with_names(
        states=["-".join(conditions) for conditions in product(_CONDITIONS, repeat=parts)],
        actions=["manufacture", "inspect", "repair", "replace"],
        observations=[f"o{bits:0{parts}b}" for bits in range(observations)],
    )
