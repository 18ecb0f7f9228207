"""The objective of a fit: the unnormalised log-posterior,

    F(θ) = Σ_episodes log p(episode | θ) + log p(θ).

With no prior it is the log-likelihood. A decision-aware fit adds a third term (see `popcorn`).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from beliefjax.compute.arrays import array_namespace
from beliefjax.compute.profile import on_host
from beliefjax.compute.program_cache import jit_small
from beliefjax.learn.families import Family
from beliefjax.learn.families.layout import TableLayout
from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.objective.chunking import map_in_chunks
from beliefjax.learn.objective.likelihood import Likelihood
from beliefjax.learn.objective.measured_engine.engine import Expectations
from beliefjax.learn.points import Differentiable, Evaluation, Point, Points
from beliefjax.learn.training_data import Sample, TrainingData


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Posterior:
    """F and its gradient at a batch of points, from the terms of any engine.

    If those are pytrees, it can be an argument of a compiled function, and take JAX's arrays.
    At a point where F or its gradient is not finite, the value is -inf and the gradient is zero.
    """

    family: Family
    e_step: Callable[..., Any]
    """The log-likelihood, with its gradient (`Evaluation`) or its statistics (`Expectations`)."""
    likelihood_weight: float = 1.0
    extra_term: Differentiable | None = None
    has_prior: bool = field(default=False, metadata={"static": True})

    def __call__(self, points: Points) -> Evaluation:
        """The sum of the terms."""
        xp = array_namespace(points)
        values, gradients = result = self.e_step(points)
        if isinstance(result, Expectations):
            assert isinstance(self.family, MeasuredFamily)
            gradients = self.family.ascent(points, result.statistics).gradients
        values, gradients = self.likelihood_weight * values, self.likelihood_weight * gradients
        for term in filter(None, (self.log_prior if self.has_prior else None, self.extra_term)):
            added = term(points)
            values, gradients = values + added.values, gradients + added.gradients
        finite = xp.isfinite(values) & xp.isfinite(gradients).all(axis=1)
        return Evaluation(
            values=xp.where(finite, values, -xp.inf),
            gradients=xp.where(finite[:, None], gradients, 0),
        )

    def log_prior(self, points: Points) -> Evaluation:
        """log p(θ) and its gradient. Closed forms, where there are any, save compiling."""
        family, xp = self.family, array_namespace(points)
        if isinstance(family, MeasuredFamily):
            return family.prior(points)
        if isinstance(family, TabularFamily):
            positive, counts = xp.where(points > 0, points, 1), family.pseudocounts
            return Evaluation((counts * xp.log(positive)).sum(axis=1), counts / positive)
        kernel = partial(_log_prior_by_autodiff, family)
        return Evaluation(*(map_in_chunks(kernel, points) if xp is np else kernel(points)))

    def on_minibatch(self, index: Int[Array, ""]) -> "Posterior":
        """For one whose data are a stack of minibatches: see `Minibatches.on_device`."""
        return replace(self, e_step=self.e_step.minibatch(index))  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class Objective:
    """F for one log. Unless `coarse`, its own methods work in float64, as `on_host` does."""

    likelihood: Likelihood
    extra_term: Differentiable | None = None
    """A term that is added beside the log-prior. It is a pytree, and takes either kind of array."""
    units: Point | float = 1.0
    """For each parameter, a change that alters the model by about 1. L-BFGS scales by them."""
    likelihood_weight: float = 1.0
    """It lets a minibatch stand for the whole log."""
    coarse: bool = False
    """Whether the likelihood may be in float32 where that is faster. It serves to compare runs."""

    @staticmethod
    def of(family: Family, data: TrainingData, layout: TableLayout | None) -> "Objective":
        """The log-posterior. See `Likelihood` for `layout`."""
        return Objective(likelihood=Likelihood(family, data, layout))

    @property
    def family(self) -> Family:
        """The models that the points stand for."""
        return self.likelihood.family

    @property
    def data(self) -> TrainingData:
        """The data that the likelihood is of."""
        return self.likelihood.data

    @cached_property
    def posterior(self) -> Posterior:
        """F for NumPy's points. Call it inside `on_host`."""
        is_measured = isinstance(self.family, MeasuredFamily)
        with_gradient = partial(self.likelihood, coarse=self.coarse)
        return Posterior(
            family=self.family,
            e_step=self.likelihood.expectations if is_measured else with_gradient,
            likelihood_weight=self.likelihood_weight,
            extra_term=self.extra_term,
            has_prior=self.family.has_prior,
        )

    @cached_property
    def on_device(self) -> Posterior:
        """F for a compiled loop, with all its arrays on the device."""
        return jax.device_put(replace(self.posterior, e_step=self.likelihood.on_device))

    @property
    def traceable(self) -> Posterior:
        """F by the JAX engine, for a compiled function that the host's loop calls."""
        return replace(self.posterior, e_step=self.likelihood.by_autodiff)

    def __call__(self, points: Points) -> Evaluation:
        """F and its gradient."""
        with on_host(), np.errstate(all="ignore"):
            return self.posterior(points)

    def log_likelihood(self, points: Points) -> Evaluation:
        """The first term alone."""
        with on_host(), np.errstate(all="ignore"):
            return replace(self.posterior, extra_term=None, has_prior=False)(points)

    def expectations(self, points: Points) -> Expectations:
        """For a measured family: F, and the statistics from which its EM step and gradient come."""
        with on_host():
            values, statistics = self.likelihood.expectations(points)
        if self.family.has_prior:
            values = values + self.posterior.log_prior(points).values
        return Expectations(np.where(np.isfinite(values), values, -np.inf), statistics)

    def value_at(self, point: Point) -> float:
        """F at one point."""
        return float(self(point[None]).values[0])

    def on_sample(self, sample: Sample) -> "Objective":
        """The same objective for these episodes alone."""
        likelihood = Likelihood(self.family, self.data.subset(sample), self.likelihood.layout)
        return replace(self, likelihood=likelihood)

    def with_family(self, family: Family) -> "Objective":
        """The same objective in another parametrisation of the same tables."""
        return replace(self, likelihood=Likelihood(family, self.data, self.likelihood.layout))

    def without_numpy_engine(self) -> "Objective":
        """The same objective by the JAX engine alone, which is safe from underflow."""
        return replace(self, likelihood=Likelihood(self.family, self.data, layout=None))


@jit_small
def _log_prior_by_autodiff(family: Family, points: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(family.log_prior))(points)
