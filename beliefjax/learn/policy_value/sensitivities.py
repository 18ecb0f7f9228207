"""The parameters whose errors matter most to a value."""

import numpy as np
from jaxtyping import Bool

from beliefjax.learn.policy_value.distribution import Errors
from beliefjax.learn.policy_value.parameters import NO_ROW, Parameters, Vector
from beliefjax.learn.policy_value.results import Sensitivity

_MOST = 10
_NEGLIGIBLE = 1e-3
"""As a share of the greatest effect."""
_MAX_FLAT_SHARE = 0.5


def sensitivities(
    parameters: Parameters, errors: Errors, gradient: Vector, *, identified: bool
) -> tuple[Sensitivity, ...]:
    """In the order of |derivative × standard error|, the greatest first."""
    directions = np.vstack([errors.normal, errors.flat, errors.one_sided])
    estimate, variance = parameters.estimate, (directions**2).sum(axis=0)
    flat_variance = (errors.flat**2).sum(axis=0)
    (listed,) = np.nonzero((variance > 0) & ~_is_complement(parameters, variance > 0))
    rest_of_row = np.where(parameters.rows == NO_ROW, 1, 1 - estimate)[listed]

    # Entries that the fit ties together, such as an emission that all actions share, are one.
    columns = np.vstack([estimate, directions])[:, listed].astype(np.float32)
    _, first, group = np.unique(columns, axis=1, return_index=True, return_inverse=True)
    derivatives, listed = np.bincount(group, gradient[listed] / rest_of_row), listed[first]

    effects = directions @ gradient
    shares = (effects @ directions[:, listed]) ** 2 / variance[listed] / (effects @ effects or 1)
    is_flat = flat_variance[listed] > _MAX_FLAT_SHARE * variance[listed]
    deviations = np.sqrt(variance[listed])
    # A parameter that is not identified leads the list only if it leaves the value so too.
    ranked = (variance - flat_variance).clip(0) if identified else variance
    sizes = np.abs(derivatives) * np.sqrt(ranked[listed])
    order = np.argsort(-sizes, kind="stable")[:_MOST]
    labels = parameters.labels()
    return tuple(
        Sensitivity(
            parameter=labels[listed[k]],
            estimate=float(estimate[listed[k]]),
            derivative=float(derivatives[k]),
            standard_error=np.inf if is_flat[k] else float(deviations[k]),
            share=float(shares[k]),
        )
        for k in order
        if sizes[k] > _NEGLIGIBLE * sizes.max()
    )


def _is_complement(parameters: Parameters, varies: Bool[np.ndarray, " parameter"]) -> np.ndarray:
    """The probabilities that say nothing new: the greater of two, or one that is all but 1."""
    rows, estimate = parameters.rows, parameters.estimate
    (entries,) = np.nonzero(varies & (rows != NO_ROW))
    by_size = entries[np.argsort(-estimate[entries], kind="stable")]
    _, first, counts = np.unique(rows[by_size], return_index=True, return_counts=True)
    greatest = by_size[first]
    is_complement = np.zeros(len(rows), bool)
    is_complement[greatest] = (counts == 2) | (estimate[greatest] > 1 - 1e-6)
    return is_complement
