"""The backups along trials, as one compiled loop: `HostStore.back_up_trials` on the device.

The points come in *layers* of one size. Each layer is backed up against all the vectors so far,

    Q(b, a) = b · r_a + γ Σ_z c(b, a, z) max_n B(b, a, z) · α_n,

and its nodes that gain join the vectors before the next. The host learns of them afterwards.

It is part of point-based policy iteration (Ji et al., 2007); see `lower.policy_iteration`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import gather, scatter_add
from beliefjax.compute.program_cache import donating, jit_large
from beliefjax.compute.ragged import ranges
from beliefjax.policies.controllers import NO_NODE
from beliefjax.solving.device.model import DeviceModel, Rows
from beliefjax.solving.device.problem import DeviceProblem
from beliefjax.solving.device.queues import indices
from beliefjax.solving.lower.device.backups import node_values
from beliefjax.solving.lower.device.memory import SPARE, Batch, Prefixes, assign, prefixes
from beliefjax.solving.lower.device.vector_set import Pages, best_vectors
from beliefjax.solving.momdp.layout import BeliefPoints


class Sizes(NamedTuple):
    """What the loop is compiled for."""

    layer: int
    tile: int
    """The number of edges that are searched at once."""
    action_branches: int
    """The most branches of one action."""
    block_branches: int
    """The most branches of all the actions of one block."""


class _Successors(NamedTuple):
    """For each branch of each point: the best vector at its end, and c(b, a, z) times its value."""

    address: Int[Array, "point branch"]
    node: Int[Array, "point branch"]
    value: Float[Array, "point branch"]


def in_layers(step_sizes: list[int], layer: int) -> tuple[Int[np.ndarray, " row"], np.ndarray]:
    """Pad each step to whole layers. Returns the point of each row, and which rows are real."""
    sizes = np.array(step_sizes)
    step, rank = ranges(np.zeros_like(sizes), -(-sizes // layer) * layer)
    return (sizes.cumsum() - sizes)[step] + np.minimum(rank, sizes[step] - 1), rank < sizes[step]


@donating(0, 1)
@jit_large
def back_up_layers(
    rows: Rows,
    pages: Pages,
    centres: Array,
    problem: DeviceProblem,
    batch: Batch,
    least_gain: Array,
    *,
    sizes: Sizes,
    single: bool,
) -> tuple[Rows, tuple[Pages, Prefixes]]:
    """The columns are a belief's address, its visible state, and an address for its new vector.

    Padding has the `SPARE` one. A row of the result is whether the point made a node, how many
    edges were searched for it, and the node's action and successors.
    """
    model = problem.model

    def back_up(state: tuple[Rows, Pages, Array], first: Array, columns: Array) -> tuple:
        (rows, pages, results), (address, visible, destination) = state, columns
        points, point = BeliefPoints(visible, gather(rows, address)), indices(len(visible))[:, None]
        to_beat = best_vectors(points, rows, pages, centres, single=single).value + least_gain
        promising = problem.bounds.upper_q_values(points) > to_beat[:, None]
        promising &= (destination != SPARE)[:, None]

        branch, exists = model.all_branches(visible, sizes.block_branches)
        branch_action = gather(model.branches.action, branch)
        wanted = exists & gather(promising, point, branch_action)
        parents, tables = BeliefPoints(visible, address), (rows, pages, centres)
        found = _search(model, parents, branch, wanted, tables, sizes.tile, single=single)
        rewards = jnp.where(promising, model.rewards(points), -jnp.inf)
        q_values = scatter_add(rewards, (point, branch_action), model.discount * found.value)
        action = jax.lax.argmax(q_values, 1, "int32")

        slot = indices(sizes.action_branches)
        has_slot = slot < model.branch_count(visible, action)[:, None]
        taken = (model.first_branch(visible, action) - branch[:, 0])[:, None] + slot
        next_address, next_node = (
            jnp.where(has_slot, gather(column, point, taken * has_slot), NO_NODE)
            for column in (found.address, found.node)
        )
        nodes = jnp.column_stack([visible, action, next_address])
        is_new = _first_of_equals(nodes, q_values.max(axis=1) > to_beat)

        result = jnp.column_stack([is_new, wanted.sum(axis=1, dtype="int32"), action, next_node])
        return (
            assign(rows, jnp.where(is_new, destination, SPARE), node_values(model, rows, nodes.T)),
            pages.extended(visible, destination, action, is_new),
            jax.lax.dynamic_update_slice_in_dim(results, result, first, axis=0),
        )

    results = jnp.zeros((batch.size, 3 + sizes.action_branches), "int32")
    rows, pages, results = batch.fold(sizes.layer, back_up, (rows, pages, results))
    return rows, (pages, prefixes(results))


def _search(
    model: DeviceModel,
    parents: BeliefPoints,
    branch: Int[Array, "point branch"],
    wanted: Bool[Array, "point branch"],
    tables: tuple[Rows, Pages, Array],
    tile: int,
    *,
    single: bool,
) -> _Successors:
    """Search at the ends of the wanted edges, a tile of like ones at a time."""
    rows, shape = tables[0], branch.shape
    # It moves no probability by more than rounding, but gives an impossible outcome a posterior.
    smoothing = float(jnp.finfo(rows.dtype).eps) ** 2
    target = model.next_visible(parents.visible[:, None], branch)
    keys = (~wanted, target, gather(model.branches.matrix, branch))
    *_, order = jax.lax.sort((*(key.ravel() for key in keys), indices(branch.size)), num_keys=4)

    def search(found: _Successors, _: Array, columns: Array) -> _Successors:
        point, slot = jnp.divmod(columns[0], shape[1])
        sources = BeliefPoints(*(gather(column, point) for column in parents))
        ends, probability = model.update(rows, sources, gather(branch, point, slot), smoothing)
        best = best_vectors(ends, *tables, single=single)
        new = _Successors(address=best.address, node=best.node, value=probability * best.value)
        return jax.tree.map(lambda old, new: old.at[point, slot].set(new), found, new)

    none = jnp.full(shape, NO_NODE, "int32")
    start = _Successors(address=none, node=none, value=jnp.zeros(shape, rows.dtype))
    return Batch.of_leading(wanted.sum(dtype="int32"), tile, order).fold(tile, search, start)


def _first_of_equals(table: Int[Array, "row column"], chosen: Bool[Array, " row"]) -> Array:
    """Which chosen rows equal no earlier chosen row."""
    row = indices(len(table))
    repeats = (table[:, None] == table).all(axis=2) & chosen & (row < row[:, None])
    return chosen & ~repeats.any(axis=1)
