"""The matrix M = K(., o, r | ., a) that one step of a history applies, for a kernel of symbols.

Filtering *pushes* a belief through it, b M. Smoothing, gradients and backups *pull* values, M α.
M is never formed: it is a transition matrix, and then a likelihood for each next state.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from beliefjax.model.emissions import CategoricalEmission
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.matrices.stack import MatrixStack

IDLE = -1
"""The code of a padding step, such as those after a history's end. Its M is the identity."""


class Steps(NamedTuple):
    """The steps of a batch of histories, as an `Operator` reads them: [B, T], or one step [B]."""

    code: Int[Array, "batch *time"]
    """Which matrix the step uses and, in the low bits, which symbol was seen; or `IDLE`."""
    measurement: PyTree = None
    """What was seen, where that is not a symbol. Its leaves start with the axes of `code`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of histories and of steps."""
        return self.code.shape

    @property
    def idle(self) -> Bool[Array, "batch *time"]:
        """Which steps are padding."""
        return self.code == IDLE

    def padded(self, before: int, after: int) -> "Steps":
        """With idle steps before and after each history."""

        def pad(leaf: Array, value: int = 0) -> Array:
            widths = [(0, 0), (before, after)] + [(0, 0)] * (leaf.ndim - 2)
            return jnp.pad(leaf, widths, constant_values=value)

        return Steps(pad(self.code, IDLE), jax.tree.map(pad, self.measurement))

    def time_major(self) -> "Steps":
        """With time as the first axis, for a scan."""
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), self)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Operator:
    """M[s, s'] = matrices[k][s, s'] * emission(o | s'), where a step gives k and o."""

    matrices: MatrixStack
    """One for each action; or for each action and outcome, where there is no `emission`."""
    emission: CategoricalEmission | None
    actions: int | None = field(default=None, metadata={"static": True})
    """Set where the matrices outnumber the actions. Matrix k then ends in action k mod this."""

    @property
    def states(self) -> int:
        """The number of states."""
        return self.matrices.shape[1]

    @property
    def stored(self) -> int:
        """The entries of one step's matrix."""
        return self.matrices.stored

    @property
    def is_dense_table(self) -> bool:
        """Whether the matrices are dense, and the emission, if there is one, is a dense table."""
        dense_emission = self.emission is None or isinstance(self.emission.table, Dense)
        return isinstance(self.matrices, Dense) and dense_emission

    @property
    def symbols(self) -> int:
        """How many values the low bits of a code can take."""
        return 1 if self.emission is None else self.emission.rows

    @property
    def _symbol_bits(self) -> int:
        return (self.symbols - 1).bit_length()

    def encode(self, matrix: Array, symbol: Array | int, active: Array | bool) -> Steps:
        """Codes in the narrowest type that holds them, since a filter transposes them all."""
        bits = (self.matrices.shape[0] << self._symbol_bits).bit_length()
        dtype = jnp.int8 if bits < 8 else jnp.int16 if bits < 16 else jnp.int32
        return Steps(jnp.where(active, (matrix << self._symbol_bits) | symbol, IDLE).astype(dtype))

    def matrix_of(self, step: Steps) -> Int[Array, " batch"]:
        """Which matrix a step uses; the first, for an idle step."""
        return jnp.maximum(step.code.astype(jnp.int32), 0) >> self._symbol_bits

    def moves(self, step: Steps) -> tuple[MatrixStack, Int[Array, " batch"]]:
        """The matrices, and which of them each history uses."""
        return self.matrices, self.matrix_of(step)

    def action_of(self, step: Steps) -> Int[Array, " batch"]:
        """The action on which a step's emission depends."""
        matrix = self.matrix_of(step)
        return matrix if self.actions is None else jax.lax.rem(matrix, jnp.int32(self.actions))

    def observation_of(self, step: Steps) -> Int[Array, " batch"]:
        """What a step shows the emission. An idle step's symbol is that of nothing seen."""
        assert self.emission is not None
        symbol = step.code.astype(jnp.int32) & ((1 << self._symbol_bits) - 1)
        return jnp.where(step.idle, self.emission.unseen_row, symbol)

    def predict(
        self, step: Steps, beliefs: Float[Array, "batch state"]
    ) -> Float[Array, "batch state"]:
        """The first half of a push: the product with the step's matrix."""
        return self.matrices.product(self.matrix_of(step), beliefs, step.idle)

    def likelihoods(self, step: Steps) -> Float[Array, "batch state"]:
        """The second half of a push: the likelihood of the observation in each next state."""
        if self.emission is None:
            return jnp.ones((*step.shape, self.states), self.matrices.values.dtype)
        return self.emission.likelihoods(self.action_of(step), self.observation_of(step))

    def push(
        self, step: Steps, beliefs: Float[Array, "batch state"]
    ) -> Float[Array, "batch state"]:
        """b M, unnormalised."""
        return self.predict(step, beliefs) * self.likelihoods(step)

    def transposed(self) -> "Operator":
        """The operator whose `predict` runs from next states back to states."""
        return replace(self, matrices=self.matrices.transposed())

    def add_matrix_gradient(
        self, total: "Operator", step: Steps, beliefs: Array, cotangent: Array
    ) -> "Operator":
        """`total` plus the gradient, in the matrices, of sum(predict(...) * cotangent)."""
        values = self.matrices.add_outer(
            total.matrices.values, self.matrix_of(step), beliefs, cotangent, step.idle
        )
        return replace(total, matrices=replace(total.matrices, values=values))

    def add_emission_gradient(self, total: "Operator", step: Steps, cotangent: Array) -> "Operator":
        """`total` plus the gradient, in the emission, of sum(likelihoods(step) * cotangent)."""
        if self.emission is None or total.emission is None:
            return total
        action, observation = self.action_of(step), self.observation_of(step)
        emission = self.emission.add_gradient(total.emission, action, observation, cotangent)
        return replace(total, emission=emission)
