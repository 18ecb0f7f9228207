"""A soft Q-function on beliefs, as a smooth blend of its tangent vectors at fixed beliefs.

Each action's soft value Q(·, a) is convex in the belief, so its tangent α_pa at a belief point p
lies under it everywhere. So does any mixture of tangents:

    Q̂(b, a) = Σ_p w_pa(b) b·α_pa,    w_pa(b) ∝ exp(b·α_pa / ε) / (|b − p|² + δ)^k

Sources: Delecki et al. (2024), "Entropy-regularized point-based value iteration", for a set of
vectors for each action; and Shepard (1968), "A two-dimensional interpolation function for
irregularly-spaced data", for the inverse-distance weights.

Departures:

- The vectors are averaged. Their maximum has kinks, and makes a backup jump where the best vector
  changes. Their log-sum-exp counts equal vectors twice, and so invents value. Among few states the
  points are dense, and the distances decide the weights; among many, the values do.
- No choice in a backup is much sharper than the interpolation's own error. A sharper one would
  follow that error, and backups would oscillate, as those of point-based value iteration do.

That error, ε and δ all vanish as the points grow in number.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from beliefjax.belief.bayes import condition
from beliefjax.compute.arrays import einsum
from beliefjax.compute.chunks import map_chunks
from beliefjax.compute.devices import scaled_chunk

_DISTANCE_POWER = 3
_SMOOTHING = 0.15
"""The least temperature of a choice, as a share of the root-mean-square leave-one-out error."""
_WEIGHTS_AT_ONCE = 2**17

Beliefs = Float[Array, "belief state"]
Vectors = Float[Array, "action point state"]


def _nearness(beliefs: Beliefs, points: Beliefs) -> Float[Array, "belief point"]:
    """∝ 1 / (|b − p|² + δ)^k. The floor δ also exceeds the rounding of the expanded square."""
    floor = 0.25 / len(points) ** 2 + 16 * jnp.finfo(points.dtype).eps
    squares = (beliefs**2).sum(axis=1)[:, None] + (points**2).sum(axis=1)
    distances = squares - 2 * einsum("bs,ps->bp", beliefs, points) + floor
    # This numerator centres the range on 1, so that a derivative's squares fit in float32.
    return (floor**0.5 / distances) ** _DISTANCE_POWER


def _leave_one_out_errors(points: Beliefs, vectors: Vectors) -> Float[Array, "action point"]:
    """Each point's own value, less that which the tangents of its neighbours give it."""
    neighbours, _ = condition(_nearness(points, points) * ~jnp.eye(len(points), dtype=bool))
    return einsum("aps,ps->ap", vectors - einsum("pq,aqs->aps", neighbours, vectors), points)


class Tangents(NamedTuple):
    """The soft Q-function of one step."""

    points: Beliefs
    vectors: Vectors
    temperature: Float[Array, ""]
    vector_temperature: Float[Array, ""]
    """ε, for the choice among the vectors."""
    action_temperature: Float[Array, ""]
    """For the choice among the actions, in a backup. It is τ, or a little more."""

    @staticmethod
    def of(points: Beliefs, vectors: Vectors, temperature: Float[Array, ""]) -> "Tangents":
        """With the two temperatures that suit these vectors."""
        least_square = _SMOOTHING**2 * (_leave_one_out_errors(points, vectors) ** 2).mean()
        return Tangents(
            points=points,
            vectors=vectors,
            temperature=temperature,
            vector_temperature=jnp.sqrt(temperature**2 / (4 * len(points)) + least_square),
            action_temperature=jnp.sqrt(temperature**2 + least_square),
        )

    def q_values(self, beliefs: Beliefs) -> Float[Array, "belief action"]:
        """Q̂(b, a)."""
        return einsum("bas,bs->ba", self._blended(beliefs), beliefs)

    def values(self, beliefs: Beliefs) -> Float[Array, " belief"]:
        """V̂(b) = τ log Σ_a exp(Q̂(b, a) / τ)."""
        return self.temperature * jax.nn.logsumexp(self.q_values(beliefs) / self.temperature, 1)

    def value_tangents(self, beliefs: Beliefs) -> Beliefs:
        """Σ_a π(a | b) [α_a − τ log π(a | b)]: what each belief's policy earns in each state."""
        blended = self._blended(beliefs)
        q_values = einsum("bas,bs->ba", blended, beliefs)
        log_policy = jax.nn.log_softmax(q_values / self.action_temperature)
        earned = blended - self.temperature * log_policy[..., None]
        return einsum("ba,bas->bs", jnp.exp(log_policy), earned)

    def _blended(self, beliefs: Beliefs) -> Float[Array, "belief action state"]:
        """α_a = Σ_p w_pa(b) α_pa."""
        actions, count, _ = self.vectors.shape
        sharpened = self.vectors / self.vector_temperature

        def blend(beliefs: Beliefs) -> Array:
            logits = einsum("bs,aps->abp", beliefs, sharpened)
            weights = jnp.exp(logits - jax.lax.stop_gradient(logits).max(axis=2, keepdims=True))
            weights *= _nearness(beliefs, self.points)
            total = einsum("abp,aps->abs", weights, self.vectors)
            return (total / weights.sum(axis=2, keepdims=True)).swapaxes(0, 1)

        return map_chunks(blend, beliefs, scaled_chunk(_WEIGHTS_AT_ONCE) // (actions * count))
