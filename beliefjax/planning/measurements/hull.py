"""The greatest convex function under some values at beliefs, for a few states."""

import numpy as np
import scipy
from jaxtyping import Float, Int

MAX_HULL_STATES = 4
"""With more states the facets are too many."""


def lower_hull(
    beliefs: Float[np.ndarray, "belief state"], values: Float[np.ndarray, " belief"]
) -> tuple[Float[np.ndarray, "facet state"], Int[np.ndarray, "facet state"]]:
    """Each facet as an alpha vector, and its vertices. The beliefs must include the corners."""
    least, spread = values.min(), np.ptp(values) or 1.0
    if beliefs.shape[1] == 1:
        return np.array([[least]]), np.array([[values.argmin()]])
    lifted = np.column_stack([beliefs[:, 1:], (values - least) / spread])
    # A point overhead keeps the hull solid even if the values are linear.
    overhead = np.append(beliefs[:, 1:].mean(axis=0), 2)
    hull = scipy.spatial.ConvexHull(np.vstack([lifted, overhead]), qhull_options="Qt Q12")
    below = (hull.equations[:, -2] < -1e-8) & (hull.simplices < len(beliefs)).all(axis=1)
    slopes, upward, offset = np.split(hull.equations[below], [-2, -1], axis=1)
    vectors = least - spread * (np.pad(slopes, ((0, 0), (1, 0))) + offset) / upward
    return vectors, hull.simplices[below]
