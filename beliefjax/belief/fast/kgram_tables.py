"""The forward algorithm k steps at a time, from a table of the products of all k-grams of steps.

    α_{t+k} = α_t (M_{t+1} ... M_{t+k})

A small model has few distinct steps and a large log repeats them, so the table soon pays. It is the
"Four Russians" idea of precomputing every short block. A k-gram's last likelihoods stay outside its
product: the table is smaller, and is again an `Operator` with the same emission.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from beliefjax.compute.arrays import any_of, einsum
from beliefjax.compute.extended_float import ceiling
from beliefjax.compute.grouped.costs import elementwise
from beliefjax.compute.grouped.matmul import matmul_cost
from beliefjax.compute.grouped.outer import outer_cost
from beliefjax.model.emissions import CategoricalEmission
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.operator import Operator, Steps

_MAX_BYTES, _MAX_SMALL_BYTES = 6 * 2**20, 2**20
_GREATEST_K = 8


def best_k(operator: Operator, steps: Steps, *, gradient: bool, small: bool = False) -> int:
    """The k of least estimated time, in nanoseconds; 1 where no table is worth building.

    Ask for a `small` one if impossible histories will be redone, which is slow among many states.
    """
    batch, length = steps.shape
    if not operator.is_dense_table or batch == 0:
        return 1
    count, states, _ = operator.matrices.shape
    costs = {1: 0.0}
    for k in range(1, _GREATEST_K + 1):
        kgrams = count * (count * operator.symbols + 1) ** (k - 1)
        entries = kgrams * states**2
        if entries * operator.matrices.values.itemsize > (
            _MAX_SMALL_BYTES if small else _MAX_BYTES
        ):
            break
        step_cost = matmul_cost(kgrams, states, batch) + elementwise(states, batch)
        if gradient:
            step_cost = 2.5 * step_cost + outer_cost(kgrams, states, batch)
        table_cost = (
            0 if k == 1 else 20_000 + 12 * kgrams * states * elementwise(states, kgrams * states)
        )
        costs[k] = (3 if gradient else 1) * table_cost + step_cost * batch * (-(-length // k) + 1)
    return min(costs, key=costs.__getitem__)


def _kgram_products(operator: Operator, k: int) -> Float[Array, "kgram state state"]:
    matrices = step_matrices = operator.matrices.values
    if isinstance(operator.emission, CategoricalEmission):
        weighted = matrices[:, None] * operator.emission.table.values[:, :, None]
        step_matrices = jax.lax.collapse(weighted, 0, 2)
    # The identity comes first, since a history's last k-gram may be short.
    identity = jnp.eye(operator.states, dtype=matrices.dtype)
    step_matrices = jnp.concatenate([identity[None], step_matrices])
    products = matrices
    for _ in range(k - 1):
        products = jax.lax.collapse(einsum("lij,wjk->lwik", step_matrices, products), 0, 2)
    return products


def tabulate(operator: Operator, k: int) -> tuple[Operator, Bool[Array, ""]]:
    """The operator on k-grams, and whether any product was too small to hold exactly.

    Such a product is set to zero, so a history that uses it seems impossible and is recomputed.
    """
    if k == 1:
        return operator, jnp.asarray(False)
    products = _kgram_products(operator, k)
    support = jax.tree.map(lambda values: (values != 0).astype(values.dtype), operator)
    too_small = jnp.abs(products) < 2.0 ** -ceiling(products.dtype)
    underflows = any_of((_kgram_products(support, k) > 0) & too_small, axis=(1, 2))
    matrices = Dense(jnp.where(underflows[:, None, None], 0, products))
    table = Operator(matrices, operator.emission, actions=operator.matrices.shape[0])
    return table, any_of(underflows)


class KGramTable(NamedTuple):
    """What `tabulate` returns, with its k."""

    operator: Operator
    underflows: Bool[Array, ""]
    k: int

    def encode(self, operator: Operator, steps: Steps) -> Steps:
        """Each run of k steps of the original `operator`, as one step of the table's."""
        if self.k == 1:
            return steps
        batch, length = steps.shape
        count, symbols = operator.matrices.shape[0], operator.symbols

        def symbol_of(step: Steps) -> Array | int:
            return 0 if operator.emission is None else operator.observation_of(step)

        codes = steps.padded(0, -length % self.k).code.reshape(batch, -1, self.k)
        last, *others = map(Steps, jnp.unstack(codes, axis=2))
        # The steps before the last are the digits of a number, in which 0 is the identity.
        prefix = jnp.zeros(last.shape, jnp.int32)
        for step in others:
            digit = 1 + operator.matrix_of(last) * symbols + symbol_of(last)
            prefix = jnp.where(step.idle, prefix, prefix * (count * symbols + 1) + digit)
            last = Steps(jnp.where(step.idle, last.code, step.code))
        matrix = prefix * count + operator.matrix_of(last)
        return self.operator.encode(matrix, symbol_of(last), ~last.idle)


def best_table(
    operator: Operator, steps: Steps, *, gradient: bool, small: bool = False
) -> KGramTable:
    """The table for `best_k`."""
    k = best_k(operator, steps, gradient=gradient, small=small)
    return KGramTable(*tabulate(operator, k), k)
