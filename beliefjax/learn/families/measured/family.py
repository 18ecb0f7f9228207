"""The family of models with measurements.

A point is unconstrained. It holds *blocks* of tables: the start, the transition, any behaviour
policy, and a `Part` for each group of channels. Each block turns its expected sufficient statistics
into a gradient, a preconditioner and an EM step in closed form. Those are written once for NumPy,
with which a small fit compiles nothing, and for JAX.
"""

import hashlib
import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.data.failures import FAILED
from beliefjax.learn.families.measured.categorical import CategoricalPart
from beliefjax.learn.families.measured.chain import Contexts, stationary_counts, stationary_law
from beliefjax.learn.families.measured.correlated import CorrelatedPart
from beliefjax.learn.families.measured.multinomial import Multinomial
from beliefjax.learn.families.measured.part import Collapse, Part, Tables
from beliefjax.learn.families.model_tables import BuiltModel
from beliefjax.learn.points import Evaluation, Point, Points, Values
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.measurements.categorical import Categorical
from beliefjax.model.measurements.channels import Channels
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.measurements.transitions import Logistic
from beliefjax.model.pomdp import POMDP

Blocks = dict[str, Tables]
"""Tables by block: parameters, or statistics. The latter also have the block `VISITS`."""
VISITS = "visits"
"""Its table `rows` [point, context, state] is the expected number of rows with a measurement."""

_LEAST_INITIAL_COUNT = 1e-4


class Slope(NamedTuple):
    """The result of `MeasuredFamily.ascent`."""

    gradients: Points
    preconditioner: Points


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredFamily:
    """Its methods take one point or a batch, unless they need statistics, which have a batch."""

    start: Multinomial
    transition: Multinomial
    behaviour: Multinomial | None
    parts: tuple[Part, ...]
    contexts: Contexts
    stationary: bool
    """Whether the start is the transition's stationary law. Its own roots are then unused."""
    fails: bool
    """Whether there is a last state `failed`. The parts and the behaviour have no row for it."""
    emits_first: bool
    """Whether the models have an initial emission."""
    symbols: bool
    """Whether the only channel stands for symbols, as it does again in the fit's result."""
    discount: float
    initial: Point | None = None
    """The initial model's point."""
    fixed: Bool[np.ndarray, " entry"] | None = None
    """The entries that keep their initial values."""

    @cached_property
    def _digest(self) -> bytes:
        content = [getattr(self, field.name) for field in fields(self)]
        return hashlib.sha256(pickle.dumps(content)).digest()

    def __eq__(self, other: object) -> bool:
        """By content, so that another fit to the same log finds its programs compiled."""
        return isinstance(other, MeasuredFamily) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @property
    def states(self) -> int:
        """The number of states, without `failed`."""
        return len(self.start.allowed) - self.fails

    @property
    def is_ordered(self) -> bool:
        """Whether the chain can only move on to later states."""
        return not np.tril(self.transition.allowed, -1).any()

    @property
    def covariates(self) -> tuple[str, ...]:
        """Those of any block."""
        names = (name for block in self.blocks.values() for name in block.design.names)
        return tuple(dict.fromkeys(names))

    @cached_property
    def named_parts(self) -> dict[str, Part]:
        """The parts, by the names of their blocks."""
        return {f"emission {k}": part for k, part in enumerate(self.parts)}

    @cached_property
    def blocks(self) -> dict[str, Multinomial | Part]:
        """Every block, in the order in which a point holds them."""
        behaviour = {} if self.behaviour is None else {"behaviour": self.behaviour}
        return {"start": self.start, "transition": self.transition, **behaviour, **self.named_parts}

    @cached_property
    def multinomials(self) -> dict[str, Multinomial]:
        """The blocks that are rows of probabilities."""
        tables = {
            n: b.table if isinstance(b, CategoricalPart) else b for n, b in self.blocks.items()
        }
        return {name: table for name, table in tables.items() if isinstance(table, Multinomial)}

    @cached_property
    def _neutral(self) -> Blocks:
        return {
            name: block.neutral(self.contexts.size, self.states)
            if isinstance(block, Part)
            else block.neutral()
            for name, block in self.blocks.items()
        }

    @cached_property
    def _places(self) -> list[tuple[str, str, slice, tuple[int, ...]]]:
        places, start = [], 0
        for block, tables in self._neutral.items():
            for name, table in tables.items():
                places.append((block, name, slice(start, start + table.size), table.shape))
                start += table.size
        return places

    def split(self, points: NDArray) -> Blocks:
        """The tables at these points. Those of a NumPy array are views of it."""
        blocks: Blocks = {name: {} for name in self.blocks}
        for block, name, at, shape in self._places:
            blocks[block][name] = points[..., at].reshape(*points.shape[:-1], *shape)
        return blocks

    def join(self, blocks: Mapping[str, Tables]) -> Any:
        """The inverse of `split`. A table may be anything that broadcasts to its shape."""
        roots = blocks["start"]["roots"]
        xp, batch = array_namespace(roots), roots.shape[:-1]
        flat = [
            xp.broadcast_to(blocks[block][name], (*batch, *shape)).reshape(*batch, math.prod(shape))
            for block, name, _, shape in self._places
        ]
        return xp.concatenate(flat, axis=-1)

    @cached_property
    def base(self) -> Point:
        """The initial model, or else one whose states are alike. It gives the fixed entries."""
        return self.join(self._neutral) if self.initial is None else self.initial

    @cached_property
    def free(self) -> Bool[np.ndarray, " entry"]:
        """Which entries the fit may change."""
        masks = {
            name: block.free(self._neutral[name]) if isinstance(block, Part) else block.free()
            for name, block in self.blocks.items()
        }
        if self.stationary:
            masks["start"]["roots"] = np.zeros_like(self.start.allowed)
        return self.join(masks) & (True if self.fixed is None else ~self.fixed)

    @property
    def free_parameters(self) -> int:
        """The family's dimension. A row of n free roots adds n − 1, since it sums to 1."""
        free = self.split(self.free)
        rows = sum(free[name]["roots"].any(axis=-1).sum() for name in self.multinomials)
        return int(self.free.sum() - rows)

    def constrained(self, points: NDArray) -> Any:
        """The points, with every entry that is not free at its value in the base."""
        return array_namespace(points).where(self.free, points, self.base)

    def off_saddles(self, points: Points, events: int) -> Points:
        """With no free root near zero, which is a saddle for a probability that ought to grow."""
        xp, blocks = array_namespace(points), self.split(points)
        for name, table in self.multinomials.items():
            probabilities = table.probabilities(blocks[name])
            blocks[name]["roots"] = xp.sqrt(probabilities.clip(_LEAST_INITIAL_COUNT / events))
        return self.constrained(self.join(blocks))

    def start_probabilities(self, blocks: Blocks) -> NDArray:
        """[..., state]."""
        if not self.stationary:
            return self.start.probabilities(blocks["start"])
        return stationary_law(self.transition.probabilities(blocks["transition"])[..., 0, :, :])

    def ascent(self, points: Points, statistics: Blocks) -> Slope:
        """The gradient of the log-likelihood, and the diagonal factor of its preconditioner."""
        blocks = self.split(points)
        ascents = {n: block.ascent(blocks[n], statistics[n]) for n, block in self.blocks.items()}
        if self.stationary:
            moves = blocks["transition"]
            first = statistics["start"]["observed"][:, None, :, 0]
            counts = stationary_counts(self.transition.probabilities(moves), first)
            added = self.transition.ascent(moves, self.transition.statistics(moves, counts))
            ascents["transition"].gradient["roots"] += added.gradient["roots"]
        return Slope(
            gradients=self.join({name: a.gradient for name, a in ascents.items()}) * self.free,
            preconditioner=self.join({name: a.preconditioner for name, a in ascents.items()}),
        )

    def correlate(self, points: Points, vectors: Points) -> Points:
        """The product with the preconditioner's other factor, which full covariances have."""
        if not any(isinstance(part, CorrelatedPart) for part in self.parts):
            return vectors * self.free
        blocks, products = self.split(points), self.split(vectors * self.free)
        for name, part in self.named_parts.items():
            products[name] = part.correlate(blocks[name], products[name])
        return self.join(products) * self.free

    def maximise(self, points: Points, statistics: Blocks) -> Points:
        """The M-step. It ignores that a stationary start depends on the transition."""
        blocks = self.split(points)
        moved = {n: block.maximise(blocks[n], statistics[n]) for n, block in self.blocks.items()}
        return self.constrained(self.join(moved))

    def collapses(self, points: Points, statistics: Blocks) -> list[tuple[Part, Collapse]]:
        """For each part whose likelihood would have no bound without its floor."""
        largest = float(np.finfo(points.dtype).max) ** (1 / 3)
        blocks = self.split(array_namespace(points).nan_to_num(points).clip(-largest, largest))
        found = ((p, p.collapse(blocks[n], statistics[n])) for n, p in self.named_parts.items())
        return [(part, collapse) for part, collapse in found if collapse is not None]

    def penalties(self, points: Points, statistics: Blocks) -> Values:
        """What each point gains by collapsed states. Runs are compared without it."""
        gains = [c.gain.sum(axis=(1, 2, 3)) for _, c in self.collapses(points, statistics)]
        xp = array_namespace(points)
        return xp.nan_to_num(sum(gains, xp.zeros(len(points), points.dtype)))

    @property
    def has_prior(self) -> bool:
        """Whether any probability has a pseudocount."""
        return any(np.any(table.pseudocounts) for table in self.multinomials.values())

    def log_prior(self, point: Array) -> Float[Array, ""]:
        """The log-density of the Dirichlet prior, up to a constant."""
        return self.prior(point[None]).values[0]  # type: ignore[arg-type]

    def prior(self, points: Points) -> Evaluation:
        """`log_prior` and its gradient in closed form, at a batch of points."""
        xp, blocks = array_namespace(points), self.split(self.constrained(points))
        values, gradients = xp.zeros(len(points), points.dtype), self.split(xp.zeros_like(points))
        for name, table in self.multinomials.items():
            value, gradients[name]["roots"] = table.log_prior(blocks[name])
            values += value
        return Evaluation(values=values, gradients=self.join(gradients) * self.free)

    def with_multinomials(self, tables: Mapping[str, Multinomial]) -> "MeasuredFamily":
        """The family with these blocks replaced."""
        parts = tuple(
            replace(part, table=tables[name]) if name in tables else part  # type: ignore[call-arg]
            for name, part in self.named_parts.items()
        )
        chain: dict[str, Any] = {n: t for n, t in tables.items() if n not in self.named_parts}
        return replace(self, parts=parts, **chain)

    def smoothed(self) -> "MeasuredFamily":
        """The family with one pseudocount spread over each row of probabilities."""
        tables = self.multinomials
        return self.with_multinomials(
            {n: replace(t, pseudocounts=t.neutral()["roots"] ** 2) for n, t in tables.items()}
        )

    def permuted(self, entries: np.ndarray, order: Int[np.ndarray, " state"]) -> np.ndarray:
        """The point in which state i is the former state `order[i]`. `failed` stays last."""
        blocks, every = self.split(entries), np.append(order, np.arange(self.fails) + self.states)
        for block, tables in blocks.items():
            for name, table in tables.items():
                if block == "start":
                    tables[name] = table[every]
                elif block == "transition":
                    tables[name] = table[:, every][:, :, every]
                elif table.shape[1] > 1:
                    tables[name] = table[:, order]
        return self.join(blocks)

    def tangents(self, point: Point, statistics: Blocks) -> Float[np.ndarray, "direction entry"]:
        """A basis of the changes to the model, orthonormal in the information that there would be
        if the states were seen. So it leaves out the scale of each row of roots.
        """
        basis = np.eye(len(point))
        entries, free = self.split(np.arange(len(point))), self.free.copy()
        for name in self.multinomials:
            rows = entries[name]["roots"]
            for row in rows.reshape(-1, rows.shape[-1]):
                if len(row := row[self.free[row]]):
                    unit = point[row] / np.linalg.norm(point[row])
                    basis[np.ix_(row, row)] = np.linalg.svd(unit[None])[2]
                    free[row[0]] = False
        basis = basis[free]
        scaled = basis * self.ascent(point[None], statistics).preconditioner
        covariance = self.correlate(point[None], scaled) @ basis.T
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        return (eigenvectors * np.sqrt(np.abs(eigenvalues))).T @ basis

    def build(self, point: NDArray, covariates: None = None) -> BuiltModel:
        """The model at a point, which may be traced. It is not validated, and earns nothing."""
        xp, blocks = array_namespace(point), self.split(self.constrained(point))
        probabilities, slopes = self.transition.natural(blocks["transition"])
        moves: Any = Dense(probabilities)  # type: ignore[arg-type]
        if slopes is not None:
            moves = Logistic(probabilities, slopes, self.transition.design.names)
        actions, states, _ = probabilities.shape
        emission = self._emission(blocks, self.contexts.after(np.arange(actions)))
        first = self._emission(blocks, np.array([self.contexts.initial]))
        kernel = MeasuredKernel(moves, emission)
        start: Any = self.start_probabilities(blocks)
        reward, discount = xp.zeros((actions, states)), xp.asarray(self.discount)
        model = POMDP(kernel, reward, start, discount, first if self.emits_first else None)
        if self.behaviour is None:
            return BuiltModel(model=model, behaviour=None)
        policy = self.behaviour.probabilities(blocks["behaviour"])[0]
        return BuiltModel(
            model=model, behaviour=policy[np.arange(states).clip(max=self.states - 1)]
        )

    def tables(self, point: NDArray) -> dict[str, NDArray]:
        """The model's fitted tables by name, in the log's own units."""
        model, behaviour = self.build(point)
        tables = {n: t for n, t in model.tables.items() if n not in ("reward", "discount")}
        if not self.contexts.own_initial:
            tables = {n: t for n, t in tables.items() if not n.startswith("initial.")}
        if self.symbols:
            own = f"{self.parts[0].channels[0]}.probabilities"
            renamed = {own: "emission", f"initial.{own}": "initial_emission"}
            tables = {renamed.get(name, name): table for name, table in tables.items()}
        if self.fails:
            tables = {
                n: t
                for n, t in tables.items()
                if n.removeprefix("initial.") != f"{FAILED.name}.probabilities"
            }
        if isinstance(point, np.ndarray):
            tables = {name: np.asarray(table) for name, table in tables.items()}
        return tables if behaviour is None else tables | {"behaviour": behaviour}

    def _emission(self, blocks: Blocks, contexts: Int[np.ndarray, " action"]) -> Channels:
        """In `failed`, where no log has a measurement, the channels are as in the state before."""
        states = np.arange(self.states + self.fails).clip(max=self.states - 1)
        parts: list[Any] = [
            part.distribution(blocks[name]).take(actions=contexts, states=states)
            for name, part in self.named_parts.items()
        ]
        names = [name for part in self.parts for name in part.channels]
        if self.fails:
            has_failed = np.arange(len(states)) == self.states
            certain = np.tile(np.eye(2)[1 * has_failed], (len(contexts), 1, 1))
            parts.append(Categorical(certain, FAILED.levels))
            names.append(FAILED.name)
        return Channels(tuple(parts), tuple(names))
