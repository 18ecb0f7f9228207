"""Episodes of about one length as matrices [episode, step]: `Transitions`, as a kernel sees them.

The two classes have the same columns, shifts and sums, so a function of a piece is written once for
both. A column may hold anything after an episode's end, since every sum here leaves that out.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from beliefjax.compute.arrays import scatter_add
from beliefjax.offline.data.edges import edge_keys
from beliefjax.offline.data.setting import TableShape
from beliefjax.offline.data.transitions import FOLDS

Matrix = Float[Array, "episode step"]
Indices = Int[Array, "episode step"]

_MOST_FLOAT32_TERMS = 2**10
"""A bin's sum in float32 is made of partial sums over this many decisions, if memory allows."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Block:
    """Some episodes of one piece, followed by rows of padding."""

    lengths: Int[Array, " episode"]
    position: Int[Array, " episode"]
    """Each episode's place in the piece's random order; −1 for padding."""
    censored: Bool[Array, " episode"]
    state: Indices
    action: Indices
    next_state: Indices
    columns: dict[str, Matrix]
    host_columns: tuple[PyTree, ...]
    """The columns that only the host can compute, such as a user's function of the history."""
    discount: Float[Array, ""]
    discounts: Float[Array, " step"]
    fold_offset: Int[Array, ""]
    key: UInt32[Array, " 2"]
    """That of the piece's resamples."""
    shape: TableShape = field(metadata={"static": True})

    def rows(self, start: Int[Array, ""], size: int) -> "Block":
        """A block of consecutive episodes."""
        names = "lengths position censored state action next_state columns host_columns"
        by_episode = {name: getattr(self, name) for name in names.split()}
        cut = partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        return replace(self, **jax.tree.map(cut, by_episode))

    # Derived columns and indices

    @property
    def width(self) -> int:
        """The number of steps that it has room for."""
        return self.state.shape[1]

    @property
    def time(self) -> Indices:
        """The step within the episode, from 0."""
        return jax.lax.broadcasted_iota(jnp.int32, self.state.shape, 1)

    @property
    def is_episode(self) -> Bool[Array, " episode"]:
        """False for a row of padding."""
        return self.position >= 0

    @property
    def is_decision(self) -> Bool[Array, "episode step"]:
        """False after an episode's end."""
        return self.time < self.lengths[:, None]

    @property
    def reward(self) -> Matrix:
        """r_t."""
        return self.columns["reward"]

    @property
    def returns(self) -> Float[Array, " episode"]:
        """G = Σ_t γ^t r_t."""
        return self.discounted_sums(self.reward)

    @property
    def drops_out(self) -> Bool[Array, " episode"]:
        """Whether each record is censored while others go on. Its later weights are 0."""
        return self.censored & (self.lengths < self.shape.steps)

    @property
    def pair(self) -> Indices:
        """The flat index of (state, action)."""
        return self.state * self.shape.actions + self.action

    @property
    def cell(self) -> Indices:
        """The flat index of (step, state, action)."""
        return self.time * self.shape.pairs + self.pair

    @property
    def step_and_state(self) -> Indices:
        """The flat index of (step, state)."""
        return self.time * self.shape.states + self.state

    @property
    def edge_key(self) -> Indices:
        """That of (step, state, action, next state)."""
        is_censored = self.censored[:, None] & (self.time + 1 == self.lengths[:, None])
        return edge_keys(self.cell, self.next_state, is_censored, self.shape)

    @property
    def fold(self) -> Int[Array, "episode 1"]:
        """The cross-fitting fold. All decisions of an episode share one."""
        return (self.position[:, None] + self.fold_offset) % FOLDS

    # Shifts within an episode

    def masked(self, values: Array, fill: float = 0) -> Array:
        """With `fill` after each episode's end."""
        is_decision = jnp.expand_dims(self.is_decision, range(2, values.ndim))
        return jnp.where(is_decision, values, fill)

    def at_first(self, values: Matrix) -> Float[Array, " episode"]:
        """The value at each episode's first decision; 0 for an empty episode."""
        return self.masked(values)[:, 0]

    def at_next(self, values: Matrix) -> Matrix:
        """x_{t+1} at each decision; 0 at an episode's last."""
        return jnp.pad(self.masked(values)[:, 1:], ((0, 0), (0, 1)))

    def at_previous(self, values: Matrix) -> Matrix:
        """x_{t−1} at each decision; 0 at an episode's first."""
        return jnp.pad(values[:, :-1], ((0, 0), (1, 0)))

    def comes_after(self, mask: Bool[Array, "episode step"]) -> Bool[Array, "episode step"]:
        """Whether an earlier decision of the episode is in the mask."""
        return self.time > jnp.where(mask, self.time, self.width).min(axis=1, keepdims=True)

    # Sums

    def any(self, mask: Bool[Array, "episode step"]) -> Bool[Array, ""]:
        """Whether any decision is in the mask."""
        return (mask & self.is_decision).any()

    def episode_sums(self, values: Matrix) -> Float[Array, " episode"]:
        """Σ_t x_t."""
        return self.masked(values).sum(axis=1)

    def discounted_sums(self, values: Matrix) -> Float[Array, " episode"]:
        """Σ_t γ^t x_t."""
        return self.episode_sums(self.discounts[: self.width] * values)

    def cumulative_sums(self, values: Matrix) -> Matrix:
        """Σ_{k ≤ t} x_k, within each episode."""
        return jax.lax.associative_scan(jnp.add, values, axis=1)

    def step_sums(self, values: Matrix) -> Float[Array, " step"]:
        """The sum over the decisions at each step."""
        return jnp.pad(self.masked(values).sum(axis=0), (0, self.shape.steps - self.width))

    def step_maxima(self, values: Matrix) -> Float[Array, " step"]:
        """The greatest value at each step, or −∞."""
        maxima = self.masked(values, -jnp.inf).max(axis=0)
        return jnp.pad(maxima, (0, self.shape.steps - self.width), constant_values=-jnp.inf)

    def bin_counts(self, bins: Indices, size: int) -> Int[Array, " bin"]:
        """The number of decisions in each bin."""
        return scatter_add(jnp.zeros(size, jnp.int32), bins, self.is_decision.astype(jnp.int32))

    def bin_sums(self, bins: Indices, values: Array, size: int) -> Float[Array, "bin ..."]:
        """The sum of the values, or of their rows, in each bin."""
        parts = 1
        if values.dtype == jnp.float32:
            parts = max(bins.size // max(size, _MOST_FLOAT32_TERMS), 1)
        part = jnp.arange(len(bins), dtype=jnp.int32)[:, None] % parts
        sums = jnp.zeros((parts, size, *values.shape[2:]), values.dtype)
        return scatter_add(sums, (part, bins), self.masked(values)).sum(axis=0)

    def bin_extremes(self, bins: Indices, values: Matrix, size: int) -> tuple[Array, Array]:
        """The least and the greatest of some probabilities in each bin; ∞ and 0 in an empty one."""
        least = jnp.full(size, jnp.inf, values.dtype).at[bins].min(self.masked(values, jnp.inf))
        return least, jnp.zeros(size, values.dtype).at[bins].max(self.masked(values))

    def state_sums(self, rows: Float[Array, "episode step action"]) -> Array:
        """The sum of the rows at each step and state."""
        steps, states, _ = self.shape
        return self.bin_sums(self.step_and_state, rows, steps * states).reshape(self.shape)

    def episode_log_weights(self, log_ratios: Matrix) -> Float[Array, " episode"]:
        """log W, when each record stops. A row of padding has no weight."""
        return jnp.where(self.is_episode, self.episode_sums(log_ratios), -jnp.inf)

    def final_log_weights(self, log_ratios: Matrix) -> Float[Array, " episode"]:
        """log W, which is −∞ for a record that drops out."""
        return jnp.where(self.drops_out, -jnp.inf, self.episode_log_weights(log_ratios))

    def log_weight_of_ended(self, log_ratios: Matrix) -> Float[Array, " step"]:
        """log Σ W over the episodes that have ended before each step. They keep their weight."""
        has_ended = self.lengths[:, None] <= jnp.arange(min(self.width + 1, self.shape.steps))
        log_weights = jnp.where(has_ended, self.final_log_weights(log_ratios)[:, None], -jnp.inf)
        by_step = jax.nn.logsumexp(log_weights, axis=0)
        return jnp.pad(by_step, (0, self.shape.steps - len(by_step)), mode="edge")
