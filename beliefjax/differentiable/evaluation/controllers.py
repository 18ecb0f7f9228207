"""Finite-state controllers as plain arrays, which is all that their evaluation reads."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from beliefjax.policies.controllers import NO_NODE


class Deterministic(NamedTuple):
    """A controller with one action at each node, and one next node for each outcome."""

    action: Int[Array, " node"]
    successor: Int[Array, "node outcome"]
    """Nothing is earned after `NO_NODE`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Graph:
    """A deterministic controller that lists its edges, which may be far fewer than the outcomes."""

    action: Int[Array, " node"]
    outcome: Int[Array, "node edge"]
    successor: Int[Array, "node edge"]
    """It is `NO_NODE` in the padding."""
    outcomes: int = field(metadata={"static": True})
    """How many outcomes it tells apart. A joint kernel has more, if rewards are not among them."""
    edges: int | None = field(default=None, metadata={"static": True})
    """A bound on the number of edges that are not padding, if one is known."""

    @staticmethod
    def of(controller: Deterministic) -> "Graph":
        """With an edge for every outcome."""
        action, successor = controller
        outcome = jnp.arange(successor.shape[1], dtype=jnp.int32)
        return Graph(action, jnp.broadcast_to(outcome, successor.shape), successor, len(outcome))

    def by_outcome(self) -> Int[Array, "node outcome"]:
        """Each outcome's successor, or `NO_NODE`."""
        table = jnp.full((len(self.action), self.outcomes), NO_NODE, self.successor.dtype)
        return table.at[jnp.arange(len(table))[:, None], self.outcome].max(self.successor)


class Stochastic(NamedTuple):
    """A controller that draws its actions and its next nodes."""

    action: Float[Array, "node action"]
    successor: Float[Array, "node action outcome next_node"]


Controller = Deterministic | Graph | Stochastic
