"""Work that only a few rows of a batch need, and that costs nothing when none does."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

Carry = TypeVar("Carry")


@jax.custom_batching.custom_vmap
def anywhere(flags: Array) -> Array:
    """Whether any flag is set, across every enclosing `vmap` too.

    Under `vmap`, a `cond` on a batched predicate runs both branches. This one stays a scalar.
    """
    return jnp.any(flags)


@anywhere.def_vmap
def _anywhere_batched(_size: int, _batched: Any, flags: Array) -> tuple[Array, bool]:
    return anywhere(flags), False


def fold_flagged(
    body: Callable[[Carry, Int[Array, " rows"]], Carry],
    carry: Carry,
    flags: Bool[Array, " batch"],
    limit: int,
) -> Carry:
    """Fold `body` over the flagged rows' indices, at most `limit` at a time.

    Spare places hold the batch size, which `take_rows` reads as zeros and `put_rows` drops.
    It is a scan over conditionals, not a while loop, so that reverse mode can differentiate it.
    """
    total = flags.shape[0]
    if total == 0:
        return carry
    size = max(min(limit, total), 1)

    def visit(carry: Carry, rows: Array) -> tuple[Carry, None]:
        return jax.lax.cond(anywhere(rows < total), body, lambda c, _: c, carry, rows), None

    def fold(carry: Carry) -> Carry:
        rows = jnp.flatnonzero(flags, size=-(-total // size) * size, fill_value=total)
        return jax.lax.scan(visit, carry, rows.reshape(-1, size))[0]

    return jax.lax.cond(anywhere(flags), fold, lambda c: c, carry)


def take_rows(batch: Carry, rows: Array) -> Carry:
    """These rows of every leaf; zeros for an index past the end."""
    return jax.tree.map(lambda leaf: leaf.at[rows].get(mode="fill", fill_value=0), batch)


def put_rows(batch: Carry, rows: Array, values: Carry) -> Carry:
    """Replace these rows of every leaf; an index past the end changes nothing."""
    return jax.tree.map(lambda leaf, new: leaf.at[rows].set(new, mode="drop"), batch, values)


def redo(
    function: Callable[..., Carry], result: Carry, flags: Array, limit: int, *batch: Any
) -> Carry:
    """Replace the flagged rows of `result` by `function` of the same rows of `batch`."""

    def body(result: Carry, rows: Array) -> Carry:
        return put_rows(result, rows, function(*take_rows(batch, rows)))

    return fold_flagged(body, result, flags, limit)
