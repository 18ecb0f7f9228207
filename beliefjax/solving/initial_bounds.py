"""The bounds that solving starts from, which are linear or nearly so and hold at every belief.

    b · worst  <=  V*(b)  <=  max_a b · Q_FIB(·, a)

`worst` is the value of the worst policy that sees the state, and Q_FIB is the fast informed bound.
Both are computed on the host, in float64.
"""

import numpy as np
import scipy.sparse
from jaxtyping import Float

from beliefjax.solving.budget import reserve
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.numerics.fixed_points import MDPOperator, optimal_values
from beliefjax.solving.numerics.grouped_product import grouped_product
from beliefjax.solving.upper.fast_informed_bound import informed_q_values, row_maxima

_MAX_Q_VALUES = 2**23
"""The most that are held at once, which matters only if there are very many actions."""


class InitialBounds:
    """Both bounds, each computed to within about `error` on its safe side."""

    mdp_weights: scipy.sparse.csr_array
    """[action * state, state]: γ P_a of the underlying MDP, for each action."""
    worst_by_state: Float[np.ndarray, "step state"]
    worst: Float[np.ndarray, "visible width"]
    informed: Float[np.ndarray, "visible width action"]
    corners: Float[np.ndarray, "visible width"]
    """The upper bound at each corner of the belief simplex."""
    value_range: Float[np.ndarray, " visible"]
    """The most that the two bounds differ by."""

    def __init__(self, model: BlockModel, error: float) -> None:
        sparse, by_block = model.sparse, model.layout.by_block
        reserve(8 * model.visible_states * model.width * (model.actions + 3))

        transitions = [sparse.by_next_state(transition) for transition in sparse.transitions]
        self.mdp_weights = model.discount * scipy.sparse.vstack(transitions, "csr")
        losses = MDPOperator(
            reward=np.ascontiguousarray(-sparse.reward.T), weights=self.mdp_weights
        )
        states = len(sparse.reward)
        self.worst_by_state = -optimal_values(losses, states, model.discount, model.horizon, error)
        self.worst = np.concatenate([by_block(values) for values in self.worst_by_state])

        q_by_step = informed_q_values(sparse, model.horizon, error)
        self.informed = np.concatenate([by_block(q_values.T) for q_values in q_by_step])
        self.corners = self.informed.max(axis=2)
        self.value_range = (self.corners - self.worst).max(axis=1)

    def upper_q_values(self, points: BeliefPoints) -> Float[np.ndarray, "point action"]:
        """An upper bound on Q*(b, a)."""
        return grouped_product(points.belief, points.visible, self.informed)

    def upper(self, points: BeliefPoints) -> Float[np.ndarray, " point"]:
        """An upper bound on V*(b)."""
        size = max(_MAX_Q_VALUES // self.informed.shape[2], 1)
        chunks = (points.take(slice(first, first + size)) for first in range(0, points.size, size))
        return np.concatenate([np.zeros(0), *(row_maxima(self.upper_q_values(c)) for c in chunks)])
