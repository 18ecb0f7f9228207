"""Independent Gaussian channels in one fused loop, with the histories in the last axis.

    l(s) = −Σ_d [ (y_d − μ_sd)² / 2σ_sd² + log σ_sd √(2π) ]

The sum over the channels is written out, and so compiles to one vectorised loop. That takes as many
multiply-adds as two matrix products with y and y² would, and cancels no digits. The gradient needs
only each state's sums of γ, γ (y − μ) and γ (y − μ)², where γ is the state's posterior weight.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from beliefjax.belief.fast.measured.by_state import ByState
from beliefjax.compute.arrays import einsum
from beliefjax.compute.flagged_rows import any_across_vmap
from beliefjax.compute.profile import profile
from beliefjax.model.measurements.channels import Channels
from beliefjax.model.measurements.gaussian import Gaussian

_MOST_CHANNELS = 64
"""A longer sum takes too long to compile."""
_MOST_SUMS_BY_HISTORY = 16
"""Up to so many states × channels, each history keeps its own sums, which needs no reduction."""

Values = Float[Array, "channel batch"]


class Moments(NamedTuple):
    """Σ γ (y − μ)^k for k = 0, 1, 2. The last axis is still to be summed over."""

    weight: Float[Array, "state #channel #batch"]
    first: Float[Array, "state channel #batch"]
    second: Float[Array, "state channel #batch"]


def suits(emission: Channels | None) -> bool:
    """Whether the emission is a `DiagonalGaussian`, with no actions or covariates to look up."""
    return (
        emission is not None
        and len(emission.names) <= _MOST_CHANNELS
        and all(
            isinstance(part, Gaussian)
            and part.scale is not None
            and part.slopes is None
            and len(part.mean) == 1
            for part in emission.parts
        )
    )


def _has_gaps(values: Array) -> Bool[Array, ""]:
    """Whether any value is missing. A sum is vectorised, and `any` is not."""
    return jnp.isnan(values.sum())


class DiagonalGaussian(NamedTuple):
    """Where a method is told that the values are `complete`, it does not look for NaN."""

    mean: Float[Array, "state channel"]
    inverse_scale: Float[Array, "state channel"]
    log_normaliser: Float[Array, "state channel"]
    centre: Float[Array, " channel"]

    @staticmethod
    def of(emission: Channels) -> "DiagonalGaussian":
        """From an emission that `suits`."""
        tables = [part.tables() for part in emission.parts]
        mean = jnp.concatenate([part["mean"][0] for part in tables], axis=1)
        scales = [jnp.broadcast_to(part["scale"], part["mean"].shape)[0] for part in tables]
        scale = jnp.concatenate(scales, axis=1)
        # Halving is exact, so a fused multiply-add cannot give two uses different centres.
        centre = jax.lax.stop_gradient(mean.min(axis=0) + mean.max(axis=0)) / 2
        return DiagonalGaussian(mean, 1 / scale, jnp.log(scale) + math.log(2 * math.pi) / 2, centre)

    def log_densities(self, values: Values, *, complete: bool) -> ByState:
        """l, with the missing channels left out."""
        squares, constants = [], []
        for d, y in enumerate(jnp.unstack(values)):
            residual = y - self.mean[:, d, None]
            if not complete:
                residual = jnp.where(jnp.isnan(y), 0, residual)
                constants.append(jnp.where(jnp.isnan(y), 0, self.log_normaliser[:, d, None]))
            squares.append((residual * self.inverse_scale[:, d, None]) ** 2)
        constants = constants or [self.log_normaliser.sum(axis=1, keepdims=True)]
        return -reduce(jnp.add, squares) / 2 - reduce(jnp.add, constants)

    def log_densities_by_time(
        self, values: Float[Array, "time channel batch"]
    ) -> Float[Array, "time state batch"]:
        """l at every step.

        The branch also keeps XLA from fusing the values' transposition into the sum, which would
        repeat it for each state. An accelerator would wait for the host to take it.
        """
        with_gaps = jax.vmap(partial(self.log_densities, complete=False))
        if profile().is_accelerator:
            return with_gaps(values)
        return jax.lax.cond(
            any_across_vmap(_has_gaps(values)),
            with_gaps,
            jax.vmap(partial(self.log_densities, complete=True)),
            values,
        )

    def _residuals(self, values: Values) -> Float[Array, "state channel batch"]:
        return jnp.where(jnp.isfinite(values), values - self.mean[..., None], 0)

    def _moments_by_history(self, values: Values, weights: ByState) -> Moments:
        residuals, weights = self._residuals(values), weights[:, None]
        weighted = weights * residuals
        return Moments(jnp.where(jnp.isnan(values), 0, weights), weighted, weighted * residuals)

    def _moments_by_product(self, values: Values, weights: ByState, *, complete: bool) -> Moments:
        """One product with 1, y and y², taken about the centre of the means."""
        centre, channels = self.centre, len(values)
        centred = values - centre[:, None]
        centred = jnp.where(jnp.isfinite(centred**2), centred, 0)
        seen = jnp.ones_like(values[:1]) if complete else ~jnp.isnan(values)
        sums = einsum("sb,fb->sf", weights, jnp.concatenate([centred, centred**2, seen]))
        linear, square, weight = jnp.split(sums, [channels, 2 * channels], axis=1)
        offset = self.mean - centre
        first = linear - offset * weight
        second = square - offset * (linear + first)
        return Moments(*(m[..., None] for m in jnp.broadcast_arrays(weight, first, second)))

    def _cancels(self) -> Bool[Array, ""]:
        """Whether a mean is so far from the centre that y² would lose half of a sum's digits."""
        distance = jnp.abs(self.mean - self.centre) * self.inverse_scale
        return any_across_vmap(distance > jnp.finfo(distance.dtype).eps ** -0.25)

    def _moments_directly(self, values: Values, weights: ByState) -> Moments:
        by_history = self._moments_by_history(values, weights)
        return Moments(*(m.sum(axis=-1, keepdims=True) for m in by_history))

    def moments_for(
        self, values: Float[Array, "time channel batch"]
    ) -> Callable[[Values, ByState], Moments]:
        """The function that gives those of one of these steps, from its values and weights.

        On an accelerator it has no branch, for which every step would wait for the host.
        """
        if self.mean.size <= _MOST_SUMS_BY_HISTORY:
            return self._moments_by_history
        if profile().is_accelerator:
            return self._moments_directly
        ways = [partial(self._moments_by_product, complete=c) for c in (True, False)]
        way = jnp.where(self._cancels(), 2, any_across_vmap(_has_gaps(values)))
        return partial(jax.lax.switch, way, [*ways, self._moments_directly])

    def gradient(self, moments: Moments) -> "DiagonalGaussian":
        """That of Σ γ l, in each field."""
        weight, first, second = (m.sum(axis=-1) for m in moments)
        on_mean = first * self.inverse_scale * self.inverse_scale
        return DiagonalGaussian(
            on_mean, -second * self.inverse_scale, -weight, jnp.zeros_like(self.centre)
        )

    def gradient_in_values(self, values: Values, weights: ByState) -> Values:
        """That of Σ γ l, in y."""
        inverse_scale = self.inverse_scale[..., None]
        terms = weights[:, None] * self._residuals(values) * inverse_scale * inverse_scale
        return -terms.sum(axis=0)
