"""A fit's parameters as one vector with named entries, and the model that such a vector gives."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PyTree

from beliefjax.learn.families.model_tables import AXES
from beliefjax.learn.families.named_tables import marked_entries, range_of
from beliefjax.learn.families.parametric import ParametricFamily
from beliefjax.model.names import Names
from beliefjax.model.pomdp import POMDP

Vector = Float[np.ndarray, " parameter"]
NO_ROW = -1
"""The row of a parameter that is not a probability."""
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class TableEntries:
    """The parameters of `fit`: the entries of some of a model's tables, end to end."""

    model: POMDP
    """The model at the estimate, in float64."""
    estimate: Vector
    floor: Vector
    """The least value at which a model is built."""
    rows: Int[np.ndarray, " parameter"]
    """For a probability, the index of the row that sums to 1; and otherwise `NO_ROW`."""
    sources: Int[np.ndarray, " leaf_entry"]
    """For each number in the model's pytree, the parameter that it equals; or −1 if it is fixed."""
    tables: tuple[str, ...] = field(metadata=_STATIC)

    @staticmethod
    def of(model: POMDP, tables: tuple[str, ...]) -> "TableEntries":
        """Call it with float64 enabled."""
        model = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), model)
        numbers, unravel = ravel_pytree(model)
        numbered = unravel(jnp.arange(len(numbers), dtype=float)).tables
        places = {name: np.asarray(table, int) for name, table in numbered.items()}
        own = np.concatenate([places[name].ravel() for name in tables])
        estimate = np.asarray(numbers)[own]

        sources = np.full(len(numbers), -1)
        sources[own] = np.arange(len(own))
        for name in places.keys() - set(tables):
            # An initial emission that was not fitted apart is that of the first action.
            tied = "emission" if name == "initial_emission" else name.removeprefix("initial.")
            if tied in tables:
                sources[places[name]] = sources[places[tied][0]]

        rows, floor = np.full(len(own), NO_ROW), np.full(len(own), -np.inf)
        for name in tables:
            at = sources[places[name]]
            if range_of(name) == "probability":
                summed = len(AXES[name].drawn) if name in AXES else 1
                rows[at], floor[at] = at.min(tuple(range(-summed, 0)), keepdims=True), 0
            elif range_of(name) == "positive":
                floor[at] = estimate[at] / 4
        return TableEntries(
            model=model, estimate=estimate, floor=floor, rows=rows, sources=sources, tables=tables
        )

    def build(self, parameters: Array) -> POMDP:
        """Each row is rescaled to sum to 1, so a gradient has no part that would change its sum."""
        totals = jax.ops.segment_sum(parameters, self.rows, len(parameters))[self.rows]
        parameters = parameters / jnp.where(self.rows == NO_ROW, 1, totals)
        numbers, unravel = ravel_pytree(self.model)
        return unravel(jnp.where(self.sources < 0, numbers, parameters[self.sources]))

    def labels(self) -> list[str]:
        """The name of each parameter, such as emission[listen, tiger-left, roar]."""
        shapes = {name: self.model.tables[name].shape for name in self.tables}
        return [
            label
            for name, shape in shapes.items()
            for label in marked_entries(self.model, name, np.ones(shape, bool))
        ]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class OwnParameters:
    """The parameters of `fit_parameters`, with the interface of `TableEntries`."""

    family: ParametricFamily
    estimate: Vector
    covariates: PyTree
    names: Names = field(metadata=_STATIC)
    """The labels of the fitted model, which the user's function need not give."""

    @property
    def floor(self) -> Vector:
        return np.full(len(self.estimate), -np.inf)

    @property
    def rows(self) -> Int[np.ndarray, " parameter"]:
        return np.full(len(self.estimate), NO_ROW)

    def build(self, parameters: Array) -> POMDP:
        return replace(self.family.build(parameters, self.covariates).model, names=self.names)

    def labels(self) -> list[str]:
        return [
            (jax.tree_util.keystr(path, simple=True, separator=".") or "parameters")
            + (str(list(index)) if index else "")
            for path, leaf in jax.tree.leaves_with_path(self.family.split(self.estimate))
            for index in np.ndindex(leaf.shape)
        ]


Parameters = TableEntries | OwnParameters


def in_range(parameters: Parameters, vector: Vector) -> Vector:
    """The nearest vector at which there is a model."""
    return np.maximum(vector, np.minimum(parameters.floor, parameters.estimate))
