"""The kernels of a point-based backup on the device, and of the backup of a controller's nodes.

As on the host, the branches of one move share a transition matrix T (see `momdp.branches`). So a
belief is multiplied by T once for all of them, and so is their sum of vectors:

    γ Σ_z M_az α_z = γ Σ_moves T (Σ_{z of the move} emission_z * α_z).

It is part of the point-based backup (Pineau et al., 2003); see `solving.backup`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from beliefjax.compute.arrays import einsum, gather
from beliefjax.compute.program_cache import donating, jit_large, jit_small
from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.device.model import DeviceModel, Rows
from beliefjax.solving.device.problem import DeviceProblem
from beliefjax.solving.lower.device.memory import Batch, Prefixes, assign, prefixes
from beliefjax.solving.lower.device.vector_set import Pages, sharded_best_vectors
from beliefjax.solving.momdp.layout import BeliefPoints

Directions = Float[Array, "width direction"]


@jit_small
def action_values(rows: Rows, batch: Batch, problem: DeviceProblem, *, tile: int) -> Prefixes:
    """b · r_a and b · Q_FIB(·, a). The columns are the belief's address and its visible state."""

    def values(columns: Array) -> Array:
        points = BeliefPoints(visible=columns[1], belief=gather(rows, columns[0]))
        return jnp.hstack([problem.model.rewards(points), problem.bounds.upper_q_values(points)])

    shape = (batch.size, 2 * problem.model.reward.shape[1])
    return prefixes(batch.map(tile, values, jnp.zeros(shape, rows.dtype)))


@jit_small
def projections(rows: Rows, batch: Batch, directions: Directions, *, tile: int) -> Prefixes:
    """b @ directions, for the beliefs whose addresses are the only column."""
    out = jnp.zeros((batch.size, directions.shape[1]), rows.dtype)
    out = batch.map(tile, lambda columns: _projected(gather(rows, columns[0]), directions), out)
    return prefixes(out)


@jit_large
def best_at_points(
    batch: Batch, rows: Rows, pages: Pages, centres: Array, *, tile: int, single: bool
) -> Prefixes:
    """The best node and its value. The columns are the belief's address and its visible state."""

    def search(columns: Array) -> Array:
        points = BeliefPoints(visible=columns[1], belief=gather(rows, columns[0]))
        found = sharded_best_vectors(points, rows, pages, centres, single=single)
        return jnp.column_stack([found.node.astype(rows.dtype), found.value])

    return prefixes(batch.map(tile, search, jnp.zeros((batch.size, 2), rows.dtype)))


@jit_large
def best_at_successors(
    batch: Batch,
    model: DeviceModel,
    smoothing: Array,
    directions: Directions,
    rows: Rows,
    pages: Pages,
    centres: Array,
    *,
    tile: int,
    single: bool,
) -> Prefixes:
    """Each edge's probability; and at its end, the best node, its value and the projections.

    The columns are the parent's address and visible state, and the branch.
    """

    def search(columns: Array) -> Array:
        address, visible, branch = columns
        ends, probability = model.update(rows, BeliefPoints(visible, address), branch, smoothing)
        found = sharded_best_vectors(ends, rows, pages, centres, single=single)
        scalars = [probability, found.node.astype(rows.dtype), found.value]
        return jnp.column_stack([*scalars, _projected(ends.belief, directions)])

    shape = (batch.size, 3 + directions.shape[1])
    return prefixes(batch.map(tile, search, jnp.zeros(shape, rows.dtype)))


@donating(0)
@jit_large
def back_up_nodes(rows: Rows, batch: Batch, model: DeviceModel, *, tile: int) -> tuple[Rows, None]:
    """Write `node_values`. The columns are where, and then those of `future_values`."""

    def step(rows: Rows, _: Array, columns: Array) -> Rows:
        return assign(rows, columns[0], node_values(model, rows, columns[1:]))

    return batch.fold(tile, step, rows), None


def node_values(
    model: DeviceModel, vectors: Rows, nodes: Int[Array, "2+slot node"]
) -> Float[Array, "node width"]:
    """r_a + γ Σ_z M_az α_next(z), for nodes as `future_values` takes them."""
    reward = gather(model.reward, model.block(nodes[0]), nodes[1])
    return reward + future_values(model, vectors, nodes)


def future_values(
    model: DeviceModel, vectors: Rows, nodes: Int[Array, "2+slot node"]
) -> Float[Array, "node width"]:
    """γ Σ_z M_az α_next(z). A node is its visible state, its action, and each edge's vector.

    An edge to `NO_NODE` adds nothing.
    """
    visible, action, successors = nodes[0], nodes[1], nodes[2:]
    first, count = model.first_branch(visible, action), model.branch_count(visible, action)
    node, last_slot = jnp.arange(len(first), dtype="int32"), jnp.maximum(count - 1, 0)
    zeros = jnp.zeros((len(first), vectors.shape[1]), vectors.dtype)

    def add_move(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, total = state
        branch = first + jnp.minimum(done, last_slot)
        terms = jnp.where(done < count, gather(model.left_in_move, branch), 0)

        def add_term(term: Array, partial: Array) -> Array:
            slot = jnp.minimum(done + term, last_slot)
            successor = gather(successors, slot, node)
            product = gather(vectors, successor.clip(0)) * model.likelihoods(first + slot)
            return partial + jnp.where(
                ((term < terms) & (successor != NO_NODE))[:, None], product, 0
            )

        sums = jax.lax.fori_loop(np.int32(0), terms.max(), add_term, zeros)
        return done + terms, total + model.pull(sums, gather(model.branches.matrix, branch))

    start = jnp.zeros_like(count), zeros
    _, total = jax.lax.while_loop(lambda state: (state[0] < count).any(), add_move, start)
    return model.discount * total


def _projected(beliefs: Array, directions: Directions) -> Array:
    return einsum("rw,wd->rd", beliefs, directions)
