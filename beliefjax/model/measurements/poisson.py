"""Channels of counts: y ~ Poisson(rate exp(slopes · x))."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaincc
from jaxtyping import Array, Float

from beliefjax.compute.arrays import ArrayInput
from beliefjax.compute.random_keys import poisson
from beliefjax.model.measurements.covariates import Covariates, by_action, linear_effect
from beliefjax.model.measurements.distribution import (
    ByChannel,
    Distribution,
    Table,
    at_state,
    for_each_row,
    safe_log,
)
from beliefjax.model.measurements.saddle_point import log_poisson

# JAX draws in float32 by the textbook probability, which is wrong by 1% at this rate. There the
# Cornish–Fisher expansion, whose error is of the order of 1 / rate, is the more exact.
_LARGE_RATE = 1e4


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True)
class Poisson(Distribution):
    """Independent channels of counts, with `rate` [A,S',D]. A rate may be 0.

    `slopes` [A,S',D,C] act on the logarithm of the rate, for the named `covariates`.
    """

    FAMILY: ClassVar = "poisson"
    TABLES: ClassVar = {"rate": Table("A,S,D", "non-negative"), "slopes": Table("A,S,D,C")}

    rate: Float[ArrayInput, "action state channel"]
    slopes: Float[ArrayInput, "action state channel covariate"] | None = None
    covariates: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return self.rate.shape[-1]

    def _rates(self, action: Array, x: Covariates) -> ByChannel:
        effect = linear_effect(self.slopes, self.covariates, action, x)
        return by_action(self.rate, action) * jnp.exp(effect)

    def log_density(self, action: Array, values: Array, x: Covariates) -> Array:
        rate, count = self._rates(action, x), values[:, None]
        positive = (count > 0) & (count == jnp.floor(count)) & jnp.isfinite(count)
        log_rate = safe_log(rate)
        terms = log_poisson(jnp.where(positive, count, 1), rate, jnp.where(rate > 0, log_rate, 0))
        terms = jnp.where(positive & (rate != 0), terms, jnp.where(count == 0, -rate, -jnp.inf))
        return jnp.where(jnp.isnan(count), 0, terms).sum(axis=-1)

    def sample(self, keys: Array, action: Array, state: Array, x: Covariates) -> Array:
        def draw(key: Array, rate: Array) -> Array:
            z = jax.random.normal(key, rate.shape, rate.dtype)
            large = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)
            small = poisson(key, jnp.where(rate < _LARGE_RATE, rate, 0))
            return jnp.where(rate < _LARGE_RATE, small.astype(rate.dtype), large)

        return jax.vmap(draw)(keys, jax.lax.stop_gradient(at_state(self._rates(action, x), state)))

    def moments(self, action: Array, x: Covariates) -> tuple[ByChannel, ByChannel]:
        rate = for_each_row(self._rates(action, x), action)
        return rate, rate

    def cdf(self, action: Array, values: Array, x: Covariates) -> ByChannel:
        count = jnp.floor(values)[:, None]
        inside = (count >= 0) & jnp.isfinite(count)
        below = gammaincc(jnp.where(inside, count, 0) + 1, self._rates(action, x))
        return jnp.where(inside, below, jnp.clip(count, 0, 1))
