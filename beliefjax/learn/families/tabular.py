"""The families that `fit` searches: every probability in the model's tables is a parameter.

It is the parameter space of Baum–Welch (EM) and L-BFGS; see `learn.optimisers`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.errors import InputError
from beliefjax.learn.families import dirichlet
from beliefjax.learn.families.layout import AnyArray, TableLayout
from beliefjax.learn.families.model_tables import AXES, BuiltModel
from beliefjax.learn.points import Point
from beliefjax.model.kernels import FactoredKernel, JointKernel
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.pomdp import POMDP

MIN_PROBABILITY = 1e-30
"""The floor under a free entry. EM multiplies entries, so one at zero would stay there."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TabularFamily:
    """A point holds the entries of all tables, each row of which lies on a simplex."""

    layout: TableLayout
    base: Point
    """The initial model, or else uniform rows. Entries that are not free keep these values."""
    free: Bool[np.ndarray, " entry"]
    pseudocounts: Float[np.ndarray, " entry"]
    discount: float
    """The discount of every member. The likelihood does not depend on it."""

    @staticmethod
    def of(
        tables: Mapping[str, NDArray],
        *,
        discount: float,
        reward_values: np.ndarray | None = None,
        tied: bool = False,
        fixed: Collection[str] = (),
        prior: dirichlet.Concentration | None = None,
    ) -> "TabularFamily":
        """The family in which every entry is free, except zeros and the tables that are `fixed`."""
        layout = TableLayout.of(tables, reward_values, tied=tied)
        shapes = dict(layout.shapes)
        for name in set(fixed) - set(shapes):
            raise InputError(f'"{name}" cannot be fixed; the tables are {", ".join(shapes)}')
        weights = {name: np.asarray(tables[name], float) for name in shapes}
        free = layout.join({name: (weights[name] > 0) & (name not in fixed) for name in shapes})
        no_counts = {name: np.zeros(shape) for name, shape in shapes.items()}
        pseudocounts = layout.join(no_counts | dirichlet.pseudocounts_of(prior, shapes))
        entries = layout.join(weights)
        return TabularFamily(
            layout=layout,
            base=entries / layout.row_sums(entries),
            free=free,
            pseudocounts=pseudocounts * free,
            discount=discount,
        )

    def split(self, point: AnyArray) -> dict[str, AnyArray]:
        """The tables at a point."""
        return self.layout.split(point)

    def join(self, tables: Mapping[str, AnyArray]) -> AnyArray:
        """The inverse of `split`."""
        return self.layout.join(tables)

    def normalise(self, weights: AnyArray) -> AnyArray:
        """The points whose free entries are proportional to these weights within each row."""
        xp = array_namespace(weights)
        least = max(1e-300, float(xp.finfo(weights.dtype).tiny))
        weights = xp.where(self.free, xp.maximum(weights, least), self.base)
        probabilities = xp.maximum(weights / self.layout.row_sums(weights), MIN_PROBABILITY)
        return xp.where(self.free, probabilities, self.base)

    @property
    def free_parameters(self) -> int:
        """The family's dimension. A row with n free entries adds n − 1, since it sums to 1."""
        free_in_row = np.add.reduceat(self.free.astype(int), self.layout.row_starts)
        return int((free_in_row - 1).clip(0).sum())

    def build(self, point: Array, covariates: None = None) -> BuiltModel:
        """The model at a point. It is not validated, and it has no table of expected rewards."""
        tables = self.split(point)
        initial_emission = None
        if "initial_emission" in tables:
            initial_emission = Dense(tables["initial_emission"][None])
        kernel: JointKernel | FactoredKernel
        if "kernel" in tables:
            kernel = JointKernel(tables["kernel"], jnp.asarray(self.layout.reward_values))
        else:
            emission = Dense(tables["emission"])
            kernel = FactoredKernel(Dense(tables["transition"]), emission)
            if self.layout.tied:
                initial_emission = emission
        discount = jnp.asarray(self.discount, point.dtype)
        model = POMDP(kernel, None, tables["start"], discount, initial_emission)
        return BuiltModel(model=model, behaviour=tables.get("behaviour"))

    @property
    def has_prior(self) -> bool:
        """Whether any entry has a pseudocount."""
        return bool(self.pseudocounts.any())

    def log_prior(self, point: Array) -> Float[Array, ""]:
        """The log-density of the Dirichlet prior, up to a constant."""
        return dirichlet.log_density(point, self.pseudocounts)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LogitFamily:
    """The same models for unconstrained optimisers: each row is the softmax of a point's logits."""

    tabular: TabularFamily

    def split(self, logits: AnyArray) -> dict[str, AnyArray]:
        """The tables of logits at a point."""
        return self.tabular.split(logits)

    def join(self, tables: Mapping[str, AnyArray]) -> AnyArray:
        """The inverse of `split`."""
        return self.tabular.join(tables)

    @staticmethod
    def from_probabilities(points: AnyArray) -> AnyArray:
        """The logits that stand for points of the tabular family."""
        return array_namespace(points).log(points.clip(MIN_PROBABILITY))

    def to_probabilities(self, logits: AnyArray) -> AnyArray:
        """The inverse of `from_probabilities`. It is finite even if the optimiser has diverged."""
        xp = array_namespace(logits)
        limit = 0.85 * float(np.log(xp.finfo(logits.dtype).max))
        return self.tabular.normalise(xp.exp(xp.nan_to_num(logits).clip(-limit, limit)))

    def _softmax(self, logits: Array) -> Array:
        """`to_probabilities`, in a form that JAX can differentiate."""
        base, free = self.tabular.base, self.tabular.free
        tables = self.split(jnp.where(base > 0, logits, -jnp.inf))
        for name, table in tables.items():
            drawn_axes = tuple(range(len(AXES[name].given), table.ndim))
            tables[name] = jax.nn.softmax(table, drawn_axes)
        return jnp.where(free, jnp.maximum(self.join(tables), MIN_PROBABILITY), base)

    def build(self, logits: Array, covariates: None = None) -> BuiltModel:
        """The model at a point."""
        return self.tabular.build(self._softmax(logits))

    @property
    def has_prior(self) -> bool:
        """Whether any entry has a pseudocount."""
        return self.tabular.has_prior

    def log_prior(self, logits: Array) -> Float[Array, ""]:
        """The prior's log-density in the probabilities. With no Jacobian, its mode is unmoved."""
        return self.tabular.log_prior(self._softmax(logits))
