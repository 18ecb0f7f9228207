"""The family that `fit_parameters` searches: a user's function builds a model from a pytree."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PyTree

from beliefjax.compute.arrays import NDArray
from beliefjax.data.log import with_initial_emission
from beliefjax.differentiable.soft.policy import SoftPolicy
from beliefjax.learn.families import dirichlet
from beliefjax.learn.families.model_tables import BuiltModel, tables_of
from beliefjax.model.kernels import JointKernel
from beliefjax.model.measurements.distribution import Distribution
from beliefjax.model.measurements.transitions import Logistic
from beliefjax.model.pomdp import POMDP

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ParametricFamily:
    """A point holds the leaves of the user's pytree, flattened and end to end."""

    behaviour_table: Float[np.ndarray, "state action"] | None
    """A behaviour policy that does not depend on the parameters."""
    pseudocounts: dict[str, np.ndarray]
    """A Dirichlet prior on the tables of the model that is built. It may be empty."""
    build_model: Callable[..., POMDP] = field(metadata=_STATIC)
    build_behaviour: Callable[..., ArrayLike] | None = field(metadata=_STATIC)
    prior_function: Callable[[PyTree], Array] | None = field(metadata=_STATIC)
    structure: jax.tree_util.PyTreeDef = field(metadata=_STATIC)
    leaf_shapes: tuple[tuple[int, ...], ...] = field(metadata=_STATIC)
    passive: bool = field(metadata=_STATIC)
    """Whether the log has no actions, so that the first state emits before any transition."""
    row_covariates: tuple[str, ...] = field(default=(), metadata=_STATIC)
    """If there are any, each row of the log has its own model, built from these."""
    build_agent: Callable[..., SoftPolicy] | None = field(default=None, metadata=_STATIC)

    def row(self, values: Array) -> dict[str, Array]:
        """A row's covariates by name, as the user's function takes them."""
        return dict(zip(self.row_covariates, values, strict=True))

    def split(self, point: NDArray) -> PyTree:
        """The user's pytree at a point."""
        leaves = []
        start = 0
        for shape in self.leaf_shapes:
            end = start + math.prod(shape)
            leaves.append(point[start:end].reshape(shape))
            start = end
        return jax.tree.unflatten(self.structure, leaves)

    def join(self, parameters: PyTree) -> Float[Array, " entry"]:
        """The inverse of `split`."""
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(parameters)])

    def build(self, point: Array, covariates: PyTree = None) -> BuiltModel:
        """The model at a point, for an episode or a row with these covariates."""
        arguments = self._arguments(point, covariates)
        model = self.build_model(*arguments)
        if not isinstance(model, POMDP):
            raise TypeError(f"build must return a POMDP, but it returned a {type(model).__name__}")
        if self.passive:
            model = with_initial_emission(model)
        if self.build_behaviour is None:
            return BuiltModel(model=model, behaviour=self.behaviour_table)
        return BuiltModel(model=model, behaviour=jnp.asarray(self.build_behaviour(*arguments)))

    def agent(self, point: Array, covariates: PyTree = None) -> SoftPolicy | None:
        """Whoever chose the actions, if their choices are part of the likelihood."""
        if self.build_agent is None:
            return None
        agent = self.build_agent(*self._arguments(point, covariates))
        if not isinstance(agent, SoftPolicy):
            raise TypeError(f"agent must return a soft_policy, and not a {type(agent).__name__}")
        return agent

    def _arguments(self, point: Array, covariates: PyTree) -> tuple:
        return (self.split(point),) if covariates is None else (self.split(point), covariates)

    @property
    def has_prior(self) -> bool:
        """Whether the user gave a prior, of either kind."""
        return self.prior_function is not None or bool(self.pseudocounts)

    def log_prior(self, point: Array) -> Float[Array, ""]:
        """The prior's log-density, up to a constant."""
        if self.prior_function is not None:
            return self.prior_function(self.split(point))
        total = jnp.zeros(())
        if self.pseudocounts:
            tables = tables_of(*self.build(point))
            for name, counts in self.pseudocounts.items():
                total += dirichlet.log_density(tables[name], counts)
        return total


def probabilities_of(model: POMDP) -> list[Array]:
    """The model's arrays of probabilities, without its rewards, means, slopes and the like."""
    holders = (Logistic, JointKernel, Distribution)
    parts = jax.tree.leaves(
        (model.start, model.kernel, model.initial_emission),
        is_leaf=lambda part: isinstance(part, holders),
    )
    tables = (getattr(p, "probabilities", None) if isinstance(p, holders) else p for p in parts)
    return [table for table in tables if table is not None]
