"""The Markov chain on pairs of a node and a state, which a controller and a model make together.

    P(n', s' | n, s) = Σ_a ψ(a | n) Σ_z K(s', z | s, a) η(n' | n, a, z)

P is never formed. `pull` takes values backward through it, P V, and `push` takes a distribution
forward, d P. Each returns a linear map, so that a solve does the set-up once.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from beliefjax.compute.arrays import einsum, gather, scatter_add
from beliefjax.compute.linear_solve import LinearMap, transposed
from beliefjax.compute.profile import profile
from beliefjax.differentiable.evaluation.controllers import Graph, Stochastic
from beliefjax.model.kernels import FactoredKernel, JointKernel, SymbolKernel
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.matrices.stack import MatrixStack
from beliefjax.policies.controllers import NO_NODE

Ends = Int[Array, "node edge"]
"""The node at one end of each edge, or `NO_NODE` in the padding."""

_EDGES_AT_ONCE = 4


def pull(kernel: SymbolKernel, controller: Graph | Stochastic) -> LinearMap:
    """V ↦ P V, on arrays [node, state]."""
    if isinstance(controller, Stochastic):
        return _pull_stochastic(kernel, controller)
    if isinstance(kernel, JointKernel):
        return _pull_joint(kernel, controller)
    graph = controller
    before_move = kernel.transition.transposed().linear_map(graph.action)
    if graph.edges is None:
        edges = (graph.action[:, None], graph.outcome, graph.successor)
        before_outcome = _sum_over_edges(kernel.emission, *edges)
    else:
        before_outcome = _regrouped(kernel.emission, graph, graph.successor, to=_sources(graph))
    return lambda values: before_move(before_outcome(values))


def push(kernel: SymbolKernel, graph: Graph) -> LinearMap:
    """d ↦ d P.

    It is the transpose of `pull`. The one that JAX derives has a scatter for every edge, and takes
    several times as long. Here the edges are grouped by the node that they enter.
    """
    if isinstance(kernel, JointKernel):
        like = jnp.zeros((len(graph.action), kernel.sizes[1]), kernel.probabilities.dtype)
        return transposed(_pull_joint(kernel, graph), like)
    after_move = kernel.transition.linear_map(graph.action)
    after_outcome = _regrouped(kernel.emission, graph, _sources(graph), to=graph.successor)
    return lambda flow: after_outcome(after_move(flow))


def outcome_probabilities(
    kernel: SymbolKernel, graph: Graph, flow: Float[Array, "node state"]
) -> Float[Array, "node outcome"]:
    """Σ_s flow(n, s) P(z | s, a(n))."""
    if isinstance(kernel, JointKernel):
        return Dense(_joint_table(kernel, graph.outcomes).sum(2)).linear_map(graph.action)(flow)
    moved = kernel.transition.linear_map(graph.action)(flow)
    return kernel.emission.linear_map(graph.action)(moved)


def _sum_over_edges(
    emission: MatrixStack,
    action: Int[Array, "row #edge"],
    outcome: Int[Array, "row edge"],
    node: Int[Array, "row edge"],
) -> LinearMap:
    """x ↦ Σ_e E(outcome_e | ·, action_e) x[node_e] for each row, leaving out `NO_NODE`."""
    by_outcome, action = emission.transposed(), jnp.broadcast_to(action, node.shape)
    edges = (action.T, jnp.maximum(outcome, 0).T, jnp.maximum(node, 0).T, (node != NO_NODE).T)

    def weighted_sum(x: Array) -> Array:
        @partial(jax.checkpoint, prevent_cse=False)
        def term(action: Array, outcome: Array, node: Array, exists: Array) -> Array:
            return jnp.where(exists[:, None], by_outcome.row(action, outcome), 0) * gather(x, node)

        if profile().is_accelerator:
            return jax.vmap(term)(*edges).sum(axis=0)
        # A CPU fuses gathers into a sum that is written out, but not into a reduction.
        zeros = jnp.zeros((len(node), x.shape[1]), x.dtype)
        return jax.lax.scan(
            lambda total, edge: (total + term(*edge), None), zeros, edges, unroll=_EDGES_AT_ONCE
        )[0]

    return weighted_sum


def _sources(graph: Graph) -> Ends:
    nodes = jnp.arange(len(graph.action), dtype=jnp.int32)
    return jnp.where(graph.successor == NO_NODE, NO_NODE, nodes[:, None])


def _regrouped(emission: MatrixStack, graph: Graph, of: Ends, to: Ends) -> LinearMap:
    """x ↦ y, where each edge adds its outcome's likelihood times x[of] to y[to]."""
    edge, target = _rows_of_edges(to, graph.edges or to.size)
    action, outcome = graph.action[edge // to.shape[1]], graph.outcome.ravel()[edge]
    node = jnp.where(edge < 0, NO_NODE, of.ravel()[edge])
    by_row = _sum_over_edges(emission, action, outcome, node)
    return lambda x: scatter_add(jnp.zeros(x.shape, x.dtype), target, by_row(x))


def _rows_of_edges(end: Ends, edges: int) -> tuple[Int[Array, "row slot"], Int[Array, " row"]]:
    """The edges' flat indices, in rows that each share an end, padded with −1; and those ends."""
    # A node's last row is padded, and each row costs one scatter, which takes about four gathers.
    nodes, mean_degree = len(end), -(-edges // len(end))
    slots = min(2 * math.isqrt(mean_degree), mean_degree)
    rows = (edges + nodes * (slots - 1)) // slots
    node = jnp.where(end == NO_NODE, nodes, end).ravel().astype(jnp.int32)
    node, edge = jax.lax.sort_key_val(node, jnp.arange(end.size, dtype=jnp.int32))
    padding = -jnp.zeros(nodes + 1, jnp.int32).at[node].add(1) % slots
    place = jnp.arange(end.size, dtype=jnp.int32) + (jnp.cumsum(padding) - padding)[node]
    place = jnp.where(node < nodes, place, rows * slots)
    table = jnp.full(rows * slots, -1, jnp.int32).at[place].set(edge, mode="drop")
    target = jnp.zeros(rows, jnp.int32).at[place // slots].set(node, mode="drop")
    return table.reshape(rows, slots), target


def _joint_table(kernel: JointKernel, outcomes: int) -> Float[Array, "action state next outcome"]:
    """With the rewards summed out, if they are not among the controller's outcomes."""
    table = kernel.probabilities
    return table.reshape(*table.shape[:3], outcomes, -1).sum(axis=-1)


def _pull_joint(kernel: JointKernel, graph: Graph) -> LinearMap:
    table = _joint_table(kernel, graph.outcomes).transpose(0, 3, 2, 1)
    before_step = Dense(jax.lax.collapse(table, 1, 3)).linear_map(graph.action)
    successor = graph.by_outcome()

    def expected(values: Array) -> Array:
        following = gather(values, jnp.maximum(successor, 0))
        following = jnp.where(successor[..., None] == NO_NODE, 0, following)
        return before_step(jax.lax.collapse(following, 1))

    return expected


def _pull_stochastic(kernel: SymbolKernel, controller: Stochastic) -> LinearMap:
    choice = controller.action[:, :, None, None] * controller.successor
    if isinstance(kernel, FactoredKernel):
        # The outcome is summed out here, so that a product's cost does not depend on their number.
        next_node = _for_each_action(kernel.emission, choice.transpose(1, 0, 3, 2))
        return lambda values: _for_each_action(
            kernel.transition, einsum("anmj,mj->anj", next_node, values)
        ).sum(axis=0)
    table = _joint_table(kernel, choice.shape[2])
    return lambda values: einsum("aijz,nazj->ni", table, einsum("nazm,mj->nazj", choice, values))


def _for_each_action(
    stack: MatrixStack, vectors: Float[Array, "action *batch column"]
) -> Float[Array, "action *batch row"]:
    """matrix[a] @ vectors[a, ...]."""
    if isinstance(stack, Dense):
        return einsum("aij,a...j->a...i", stack.values, vectors)
    rows = jax.lax.collapse(vectors, 0, -1)
    action = jnp.arange(len(vectors), dtype=jnp.int32).repeat(len(rows) // len(vectors))
    return stack.transposed().linear_map(action)(rows).reshape(*vectors.shape[:-1], -1)
