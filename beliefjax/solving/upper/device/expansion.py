"""The kernels that examine the belief graph's edges and add its nodes, a chunk at a time.

They do what `BeliefGraph` and `HostSearch` do on the host. The lower bound is evaluated between
them, by a program of its own, so that neither bound's capacity multiplies the other's programs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from beliefjax.compute.arrays import gather, maximum
from beliefjax.compute.program_cache import donating, jit_small
from beliefjax.solving.device.model import DeviceModel, expectations
from beliefjax.solving.device.queues import Queue, indices, ranks
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.upper.device.fixed_point import q_values
from beliefjax.solving.upper.device.interpolation import PointIndex, Terms, interpolation_terms
from beliefjax.solving.upper.device.matching import Match, belief_keys, compare, first_with_key
from beliefjax.solving.upper.device.tables import (
    Graph,
    GraphEdges,
    GraphProblem,
    Nodes,
    interpolate,
    with_rows,
)
from beliefjax.solving.upper.lp_interpolation import CANDIDATES
from beliefjax.solving.upper.priorities import estimated_gaps, interpolation_gaps, optimistic_policy

NO_EDGE = -1


class Chunk(NamedTuple):
    """The beliefs of some nodes, or at the ends of some edges. Padding has a belief of zeros."""

    row: Int[Array, " point"]
    """The node or the edge, or `NO_EDGE` for a point that comes from the host."""
    real: Bool[Array, " point"]
    points: BeliefPoints
    weight: Float[Array, " point"]
    """A node's occupancy, or an edge's discounted probability."""
    upper: Float[Array, " point"]


def _points(nodes: Nodes, rows: Array) -> BeliefPoints:
    return BeliefPoints(visible=gather(nodes.visible, rows), belief=gather(nodes.belief, rows))


@jit_small
def next_nodes(nodes: Nodes, queue: Queue, *, size: int) -> tuple[Chunk, Int[Array, ""]]:
    """The next chunk of a queue of nodes, and where the one after begins."""
    rows, real, first = queue.pop(size)
    visible, belief = _points(nodes, rows)
    chunk = Chunk(
        row=rows,
        real=real,
        points=BeliefPoints(visible=visible, belief=belief * real[:, None]),
        weight=gather(nodes.occupancy, rows) * real,
        upper=gather(nodes.upper, rows),
    )
    return chunk, first


@jit_small
def next_ends(
    model: DeviceModel, graph: Graph, queue: Queue, *, size: int
) -> tuple[Chunk, Int[Array, ""]]:
    """The posteriors of the next chunk of a queue of edges, and where the one after begins."""
    rows, real, first = queue.pop(size)
    matrix = gather(model.branches.matrix, gather(graph.edges.branch, rows))
    # Edges that share a transition matrix and a node come together, and the padding comes last.
    _, _, rows, real = jax.lax.sort((~real, matrix, rows, real), num_keys=3)
    edges = jax.tree.map(lambda column: gather(column, rows), graph.edges)

    parents = BeliefPoints(visible=gather(graph.nodes.visible, edges.node), belief=edges.node)
    ends, probability = model.update(graph.nodes.belief, parents, edges.branch)
    chunk = Chunk(
        row=rows,
        real=real,
        points=BeliefPoints(visible=ends.visible * real, belief=ends.belief * real[:, None]),
        weight=model.discount * probability * real,
        upper=edges.upper(graph.nodes.upper),
    )
    return chunk, first


@donating(0)
@jit_small
def raise_lower(lower: Float[Array, " node"], chunk: Chunk, values: Array) -> Float[Array, " node"]:
    """Take in new lower bounds at a chunk of nodes."""
    return lower.at[chunk.row].max(jnp.where(chunk.real, values, -jnp.inf))


@donating(0)
@jit_small
def rank_all_edges(graph: Graph) -> tuple[Graph, Float[Array, ""]]:
    """Make a frontier of every edge that does not lead to a node, by its gap as last known."""
    nodes, edges = graph.nodes, graph.edges
    parent_gaps = gather(nodes.upper - nodes.lower, edges.node)
    gaps = estimated_gaps(edges.upper(nodes.upper), edges.lower, parent_gaps)
    return _with_frontier(graph, True, gaps)


@donating(0)
@jit_small
def rank_examined_edges(graph: Graph, examined: Queue) -> tuple[Graph, Float[Array, ""]]:
    """Make a frontier of the edges that have just been examined."""
    nodes, edges = graph.nodes, graph.edges
    is_queued = indices(len(examined.rows)) < examined.end
    inherited = edges.interpolate(nodes.upper - nodes.lower)
    gaps = interpolation_gaps(edges.upper(nodes.upper) - edges.lower, inherited)
    return _with_frontier(graph, jnp.zeros_like(is_queued).at[examined.rows].max(is_queued), gaps)


def _with_frontier(
    graph: Graph, included: Bool[Array, " edge"] | bool, gaps: Float[Array, " edge"]
) -> tuple[Graph, Float[Array, ""]]:
    """The graph with its edges' occupancies and priorities, and the greatest priority."""
    nodes, edges = graph.nodes, graph.edges
    by_action = gather(nodes.occupancy[:, None] * nodes.policy, edges.node, edges.action)
    occupancy = by_action * edges.weight * (included & ~edges.exact)
    priority = jnp.where(occupancy > 0, occupancy * gaps, 0)
    edges = edges._replace(occupancy=occupancy, priority=priority)
    return graph._replace(edges=edges), priority.max()


@donating(2)
@jit_small
def tighten(
    problem: GraphProblem,
    index: PointIndex,
    graph: Graph,
    ends: Chunk,
    lower: Float[Array, " point"],
) -> Graph:
    """Look for a better bound on a chunk of edges, and record their lower bounds."""
    nodes, points = graph.nodes, ends.points
    node = first_with_key(nodes.key, graph.is_node, belief_keys(problem, points))
    match = compare(problem, points, _points(nodes, node))
    is_node = match.found & (node < graph.node_count)

    terms = interpolation_terms(problem.bounds, index, nodes.belief, points)
    upper = terms.offset + interpolate(terms.node, terms.weight, nodes.upper)
    informed = problem.bounds.upper(points)
    no_terms = Terms(offset=informed, node=terms.node, weight=jnp.zeros_like(terms.weight))
    terms = _either(upper < informed, terms, no_terms)
    terms = _either(is_node, _terms_of_match(node, match), terms)

    better = jnp.fmin(upper, informed) + problem.allowances.edge < ends.upper
    edges = _with_terms(problem, graph.edges, ends, is_node | better, terms, is_node)
    return graph._replace(edges=with_rows(edges, ends.row, ends.real, lower=lower))


def _either(condition: Bool[Array, " row"], chosen: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: jnp.where(condition, x.T, y.T).T, chosen, other)


def _terms_of_match(node: Int[Array, " row"], match: Match) -> Terms:
    is_first = jnp.broadcast_to(indices(CANDIDATES) == 0, (len(node), CANDIDATES))
    return Terms(match.allowance, node[:, None] * is_first, is_first.astype(match.allowance.dtype))


def _with_terms(
    problem: GraphProblem, edges: GraphEdges, ends: Chunk, chosen: Array, terms: Terms, exact: Array
) -> GraphEdges:
    """An edge's weight is written with its terms, since both come from one rounded posterior."""
    return with_rows(
        edges,
        ends.row,
        chosen & ends.real & (ends.row != NO_EDGE),
        weight=ends.weight,
        offset=terms.offset + problem.allowances.edge,
        term_node=terms.node,
        term_weight=terms.weight,
        exact=exact,
    )


@donating(1)
@jit_small
def add_nodes(
    problem: GraphProblem,
    graph: Graph,
    ends: Chunk,
    lower: Float[Array, " point"],
    may_merge: Bool[Array, ""],
) -> Graph:
    """Make nodes of a chunk of points, and connect their edges to them. There must be room.

    A new node gets its edges, whose bounds are trivial until they are tightened.
    """
    points, key = ends.points, belief_keys(problem, ends.points)
    twin, match = _earlier_twins(problem, graph, ends, key)
    match = Match(match.found & may_merge, match.allowance * may_merge)
    is_new, capacity = ends.real & ~match.found, len(graph.nodes.upper)
    node = graph.node_count + ranks(is_new)
    twin = jnp.where(twin < capacity, twin, gather(node, (twin - capacity).clip(0)))
    node = jnp.where(match.found, twin, node)

    q_upper = problem.bounds.upper_q_values(points)
    # An action that cannot beat the lower bound needs no edges.
    promising = q_upper > lower[:, None]
    rewards = expectations(problem.reward, problem.model.block(points.visible), points.belief)
    nodes = with_rows(
        graph.nodes,
        node,
        is_new,
        visible=points.visible,
        belief=points.belief,
        key=key,
        upper=q_upper.max(axis=1),
        lower=lower,
        informed=q_upper.max(axis=1),
        reward=jnp.where(promising, rewards, q_upper),
    )
    arrives = ends.real & (node >= graph.node_count) & (ends.row != NO_EDGE)
    target = jnp.where(ends.real, node, capacity)
    # The known bound may be that of the same belief, rounded in another way.
    known = ends.upper + match.allowance + problem.allowances.point
    nodes = nodes._replace(
        upper=nodes.upper.at[target].min(known, mode="drop"),
        occupancy=nodes.occupancy.at[target].add(
            graph.edges.occupancy[ends.row] * arrives, mode="drop"
        ),
    )

    terms = _terms_of_match(node, match)
    edges = _with_terms(problem, graph.edges, ends, ends.real, terms, ends.real)
    graph = Graph(nodes, edges, graph.node_count + is_new.sum(dtype="int32"), graph.edge_count)
    return _with_edges_of(problem, graph, node, points, promising & is_new[:, None])


def _earlier_twins(
    problem: GraphProblem, graph: Graph, ends: Chunk, key: Array
) -> tuple[Array, Match]:
    """The node, or the earlier point, that each point equals. Points are numbered after nodes."""
    nodes, capacity = graph.nodes, len(graph.nodes.upper)
    in_use = jnp.concatenate([graph.is_node, ends.real])
    twin = first_with_key(jnp.concatenate([nodes.key, key]), in_use, key)
    as_node = _points(nodes, jnp.minimum(twin, capacity - 1))
    as_point = jax.tree.map(lambda x: gather(x, (twin - capacity).clip(0)), ends.points)
    match = compare(problem, ends.points, _either(twin < capacity, as_node, as_point))
    # A twin with the same key is its own first, so it is a node or becomes one.
    is_first = gather(jnp.concatenate([nodes.key, key]), twin) == key
    found = match.found & is_first & gather(in_use, twin) & (twin < capacity + indices(len(key)))
    return twin, Match(found, match.allowance * found)


def _with_edges_of(
    problem: GraphProblem,
    graph: Graph,
    node: Int[Array, " point"],
    points: BeliefPoints,
    chosen: Bool[Array, "point action"],
) -> Graph:
    """The graph with an edge for each possible outcome of the chosen actions of these nodes."""
    model = problem.model
    probability = expectations(
        problem.branch_probability, model.block(points.visible), points.belief
    )
    branch, exists = model.all_branches(points.visible, probability.shape[1])
    possible = exists & (probability >= jnp.finfo(probability.dtype).tiny)
    action = gather(model.branches.action, branch)
    wanted = (possible & gather(chosen, indices(len(node))[:, None], action)).ravel()

    place = ranks(wanted)
    edges = with_rows(
        graph.edges,
        graph.edge_count + place,
        wanted,
        node=node.repeat(branch.shape[1]),
        branch=branch.ravel(),
        action=action.ravel(),
        weight=model.discount * probability.ravel(),
        offset=2 * problem.allowances.lipschitz,
    )
    return graph._replace(edges=edges, edge_count=graph.edge_count + place[-1] + 1)


@donating(0)
@jit_small
def back_up_new_nodes(
    graph: Graph, first_node: Int[Array, ""], first_edge: Int[Array, ""]
) -> tuple[Graph, Float[Array, ""]]:
    """One backup, so that the next level can be chosen among their edges without a full solve."""
    nodes, is_new = graph.nodes, indices(len(graph.nodes.upper)) >= first_node
    q_upper = q_values(graph, nodes.upper, first_edge)
    nodes = nodes._replace(
        upper=jnp.where(is_new, jnp.minimum(nodes.upper, maximum(q_upper)), nodes.upper),
        policy=jnp.where(is_new[:, None], optimistic_policy(q_upper, nodes.lower).T, nodes.policy),
    )
    gaps = gather(nodes.upper - nodes.lower, graph.edges.node)
    return _with_frontier(graph._replace(nodes=nodes), graph.edges.node >= first_node, gaps)
