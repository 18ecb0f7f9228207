"""Solving the belief graph as an MDP, and finding the optimistic policy's occupancy, on a device.

Value iteration starts from upper bounds and keeps them so, wherever it stops. Where the discount is
near 1 it is slow, and inexact policy iteration helps it, with the shift of `numerics.fixed_points`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import bicgstab
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import gather, max_or_nan, maximum, scatter_add
from beliefjax.compute.program_cache import donating, jit_small
from beliefjax.solving.device.queues import Queue, fold_pages, indices
from beliefjax.solving.upper.device.tables import Graph, GraphEdges, GraphProblem, interpolate
from beliefjax.solving.upper.priorities import optimistic_policy

ByNode = Float[Array, " node"]

_OCCUPANCY_TOLERANCE = 1e-3
_MAX_POLICY_ITERATIONS = 12
_MAX_KRYLOV_ITERATIONS = 200


class SolveReport(NamedTuple):
    """What the host learns of a solve."""

    root_upper: Float[Array, " root"]
    converged: Bool[Array, ""]
    sweeps: Int[Array, ""]
    occupancy_steps: Int[Array, ""]


class _Iteration(NamedTuple):
    values: ByNode
    change: Float[Array, ""]
    done: Int[Array, ""]


def q_values(
    graph: Graph, values: ByNode, first_edge: Array | int = 0
) -> Float[Array, "action node"]:
    """r + Σ_z γ c (offset + Σ_m weight values(m)), over the edges from the first on."""

    def add_page(sums: Array, edges: GraphEdges) -> Array:
        return scatter_add(sums, (edges.action, edges.node), edges.weight * edges.upper(values))

    first = jnp.asarray(first_edge, "int32")
    return fold_pages(add_page, graph.nodes.reward.T, graph.edges, first, graph.edge_count)


@donating(0)
@jit_small
def solve_graph(
    graph: Graph,
    root_probabilities: Float[Array, " root"],
    tolerance: Float[Array, ""],
    most_sweeps: Int[Array, ""],
    most_steps: Int[Array, ""],
) -> tuple[Graph, SolveReport]:
    """Value iteration until no bound falls by more than `tolerance`; and then the occupancy."""
    nodes, roots = graph.nodes, len(root_probabilities)

    def sweep(state: tuple[_Iteration, Array]) -> tuple[_Iteration, Array]:
        previous, _, count = state[0]
        q_upper = q_values(graph, previous)
        upper = jnp.minimum(previous, maximum(q_upper))
        return _Iteration(upper, (previous - upper).max(), count + 1), q_upper

    def unfinished(state: tuple[_Iteration, Array]) -> Array:
        return ~(state[0].change <= tolerance) & (state[0].done < most_sweeps)

    start = _Iteration(nodes.upper, jnp.full_like(tolerance, jnp.nan), jnp.int32(0))
    (upper, change, sweeps), q_upper = jax.lax.while_loop(
        unfinished, sweep, (start, nodes.reward.T)
    )

    policy = optimistic_policy(q_upper, nodes.lower).T
    start_mass = jnp.zeros_like(upper).at[:roots].set(root_probabilities)
    occupancy, steps = _discounted_occupancy(graph.edges, policy, start_mass, most_steps)
    nodes = nodes._replace(
        upper=upper, policy=policy, occupancy=occupancy, priority=occupancy * (upper - nodes.lower)
    )
    report = SolveReport(
        root_upper=upper[:roots],
        converged=change <= tolerance,
        sweeps=sweeps,
        occupancy_steps=steps,
    )
    return graph._replace(nodes=nodes), report


class _Chain(NamedTuple):
    """γ P_π, as the edges that a policy takes, which come first."""

    source: Int[Array, " edge"]
    target: Int[Array, "edge term"]
    weight: Float[Array, "edge term"]


def _markov_chain(edges: GraphEdges, policy: Float[Array, "node action"]) -> tuple[_Chain, Array]:
    """The chain, and its number of edges."""
    weight = gather(policy, edges.node, edges.action) * edges.weight
    taken, real, _ = (queue := Queue.of(weight > 0)).pop(len(weight))
    chain = _Chain(
        source=gather(edges.node, taken),
        target=gather(edges.term_node, taken),
        weight=gather(edges.term_weight, taken) * (gather(weight, taken) * real)[:, None],
    )
    return chain, queue.end


def _discounted_occupancy(
    edges: GraphEdges, policy: Float[Array, "node action"], start: ByNode, most_steps: Array
) -> tuple[ByNode, Int[Array, ""]]:
    """Σ_t start (γ P_π)^t, until a step adds little at any node; and that t."""
    chain, size = _markov_chain(edges, policy)

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        occupancy, mass, steps = state

        def add_page(arrivals: Array, page: _Chain) -> Array:
            flow = gather(mass, page.source)[:, None] * page.weight
            return scatter_add(arrivals, page.target, flow)

        arrivals = fold_pages(add_page, jnp.zeros_like(mass), chain, jnp.int32(0), size)
        return occupancy + arrivals, arrivals, steps + 1

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        occupancy, mass, steps = state
        return (mass > _OCCUPANCY_TOLERANCE * occupancy).any() & (steps < most_steps)

    occupancy, _, steps = jax.lax.while_loop(unfinished, advance, (start, start, jnp.int32(0)))
    return occupancy, steps


@donating(1)
@jit_small
def iterate_policies(problem: GraphProblem, graph: Graph, tolerance: Float[Array, ""]) -> Graph:
    """Lower the bounds by policy iteration, with each policy evaluated only roughly."""
    nodes, allowances = graph.nodes, problem.allowances

    def improve(state: _Iteration) -> _Iteration:
        q_upper = q_values(graph, state.values)
        residual = maximum(q_upper) - state.values
        greedy = jax.lax.argmax(q_upper, 0, "int32")[:, None] == indices(len(q_upper))
        values = state.values + _evaluate(_markov_chain(graph.edges, greedy)[0], residual)
        # The allowances for rounding hold for values within these limits.
        values = values.clip(-allowances.lipschitz, allowances.lipschitz)
        return _Iteration(values, jnp.abs(residual).max(), state.done + 1)

    def unfinished(state: _Iteration) -> Array:
        return (state.change > tolerance) & (state.done < _MAX_POLICY_ITERATIONS)

    start = _Iteration(nodes.upper, jnp.full_like(tolerance, jnp.inf), jnp.int32(0))
    values = jax.lax.while_loop(unfinished, improve, start).values
    image = maximum(q_values(graph, values))
    # The weights are rounded, so they may add up to a little more than the discount.
    modulus = problem.model.discount * (1 + 2 * allowances.point / allowances.lipschitz)
    shift = max_or_nan(image - values).clip(0) / (1 - modulus) + allowances.edge
    is_proved = (modulus < 1) & (image + shift < nodes.upper)
    return graph._replace(
        nodes=nodes._replace(upper=jnp.where(is_proved, image + shift, nodes.upper))
    )


def _evaluate(chain: _Chain, reward: ByNode) -> ByNode:
    """A rough solution of v = reward + γ P_π v; or just `reward`, if BiCGSTAB breaks down."""

    def left_side(values: Array) -> Array:
        return scatter_add(values, chain.source, -interpolate(chain.target, chain.weight, values))

    # A sparse first residual often breaks the method down.
    scale = jnp.abs(reward).max()
    guess = 0.1 * scale * jnp.cos(indices(len(reward)).astype(reward.dtype))
    solution, _ = bicgstab(left_side, reward, guess, tol=1e-4, maxiter=_MAX_KRYLOV_ITERATIONS)
    return jnp.where(max_or_nan(jnp.abs(left_side(solution) - reward)) < scale, solution, reward)
