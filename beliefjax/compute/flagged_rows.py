"""Work that only a few flagged rows of a batch need, and that costs nothing when none does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from beliefjax.compute.arrays import any_of
from beliefjax.compute.profile import profile

Tree = TypeVar("Tree")


@jax.custom_batching.custom_vmap
def any_across_vmap(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """Whether any flag is set, across every enclosing `vmap` too.

    Under `vmap`, a `cond` on a batched predicate runs both branches. This one stays a scalar.
    """
    return any_of(flags) if flags.ndim else flags


@any_across_vmap.def_vmap
def _any_batched(_size: int, _batched: Sequence[bool], flags: Array) -> tuple[Array, bool]:
    return any_across_vmap(flags), False


def branch(
    predicate: Bool[Array, ""],
    if_true: Callable[..., Tree],
    if_false: Callable[..., Tree],
    *operands: PyTree,
) -> Tree:
    """`lax.cond` for the body of a loop, where both branches are safe to run.

    A GPU sends a predicate to the host and waits, so an accelerator runs both and selects.
    """
    if profile().is_accelerator:
        return jax.tree.map(partial(jnp.where, predicate), if_true(*operands), if_false(*operands))
    return jax.lax.cond(predicate, if_true, if_false, *operands)


def fold_flagged(
    body: Callable[[Tree, Int[Array, " rows"]], Tree],
    carry: Tree,
    flags: Bool[Array, " batch"],
    limit: int,
) -> Tree:
    """Fold `body` over the flagged rows' indices, at most `limit` at a time.

    The last indices are padded with the batch size, which `take_rows` and `put_rows` pass over.
    It is a scan over conditionals, not a while loop, so that reverse mode can differentiate it.
    """
    batch = flags.shape[0]
    if batch == 0:
        return carry
    size = max(min(limit, batch), 1)

    def visit(carry: Tree, rows: Array) -> tuple[Tree, None]:
        needed = any_across_vmap(rows[0] < batch)
        return jax.lax.cond(needed, body, lambda same, _: same, carry, rows), None

    def fold(carry: Tree) -> Tree:
        # A sort compiles far sooner than the running sums of `flatnonzero`.
        rows = jnp.sort(jnp.where(flags, jnp.arange(batch, dtype=jnp.int32), batch), stable=False)
        rows = jnp.pad(rows, (0, -batch % size), constant_values=batch)
        return jax.lax.scan(visit, carry, rows.reshape(-1, size))[0]

    return jax.lax.cond(any_across_vmap(flags), fold, lambda same: same, carry)


def take_rows(batch: Tree, rows: Int[Array, " rows"]) -> Tree:
    """These rows of every leaf; zeros for an index past the end."""
    return jax.tree.map(
        lambda leaf: leaf.at[rows].get(mode="fill", fill_value=0, wrap_negative_indices=False),
        batch,
    )


def put_rows(batch: Tree, rows: Int[Array, " rows"], values: Tree) -> Tree:
    """Replace these rows of every leaf; an index past the end changes nothing."""
    return jax.tree.map(
        lambda leaf, new: leaf.at[rows].set(new, mode="drop", wrap_negative_indices=False),
        batch,
        values,
    )


def where_rows(flags: Bool[Array, " batch"], if_true: Tree, if_false: Tree) -> Tree:
    """Each row of every leaf from one tree or the other, by that row's flag."""
    return jax.tree.map(partial(jax.vmap(jnp.where), flags), if_true, if_false)


def recompute_flagged(
    function: Callable[..., Tree],
    result: Tree,
    flags: Bool[Array, " batch"],
    limit: int,
    *arguments: PyTree,
) -> Tree:
    """Replace the flagged rows of `result` by `function` of the same rows of the arguments."""

    def recompute(result: Tree, rows: Array) -> Tree:
        return put_rows(result, rows, function(*take_rows(arguments, rows)))

    return fold_flagged(recompute, result, flags, limit)
