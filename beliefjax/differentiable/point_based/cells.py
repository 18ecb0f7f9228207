"""Cells of the measurements for a controller to act on, chosen in fixed shapes.

Any cells give a true lower bound. These are the leaves of a classification tree, which is grown
greedily on the mutual information between the cell and a uniformly drawn state. It may cut two
linear discriminants of the Gaussian channels, and each other channel that has a cdf.

`planning.measurements.coarsening` grows such a tree on the host, for the Bayes risk of a policy.
"""

import math
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, solve_triangular
from jax.scipy.special import entr, ndtr
from jaxtyping import Array, Float, Int

from beliefjax.compute.arrays import einsum
from beliefjax.compute.program_cache import jit_large
from beliefjax.errors import InputError
from beliefjax.model.measurements.categorical import Categorical
from beliefjax.model.measurements.channels import Channels
from beliefjax.model.measurements.density import Density
from beliefjax.model.measurements.distribution import Distribution
from beliefjax.model.measurements.gaussian import Gaussian
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.measurements.poisson import Poisson
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.measurements.experiments import require_no_covariates
from beliefjax.policies.partition import Partition

_CELLS = 24
_DISCRIMINANTS = 2
"""The probability of a box in more correlated statistics is far costlier."""
_THRESHOLDS, _REACH = 128, 4
"""The thresholds that are tried are quantiles of the states, out to this many normal scores."""
_BISECTIONS, _MAGNITUDES = 48, 40
_LEAST_GAIN = 1e-6


def default_partition(model: POMDP) -> Partition:
    """Cells for a model with measurements. They have no derivative in the model."""
    assert isinstance(model.kernel, MeasuredKernel)
    emission, first = model.kernel.emission, model.initial_emission
    emissions = [emission, first] if isinstance(first, Channels) else [emission]
    if any(one.covariates for one in emissions):
        require_no_covariates(model)
    if not all(any(part.offers("cdf") for part in one.parts) for one in emissions):
        raise InputError("pbvi acts on intervals of the measurements, so give the Density a cdf=")
    actions, states, _ = model.kernel.sizes
    held = jax.lax.stop_gradient(emissions)
    return _partition(held, actions=actions, states=states, dtype=model.dtype)


@jit_large
def _partition(
    emissions: list[Channels], *, actions: int, states: int, dtype: np.dtype
) -> Partition:
    cells = min(_CELLS, math.prod(len(c.levels) or _CELLS for c in emissions[0].channels))
    row = partial(_row, states=states, cells=cells, dtype=dtype)
    later = jax.lax.map(partial(row, emissions[0]), jnp.arange(actions))
    # With no initial emission, its row is never read.
    first = row(emissions[1], jnp.int32(0)) if emissions[1:] else jax.tree.map(itemgetter(0), later)
    return jax.tree.map(lambda rows, last: jnp.concatenate([rows, last[None]]), later, first)


class _Statistics(NamedTuple):
    """Weighted sums of the channels, and the places at which each may be cut."""

    weights: Float[Array, "statistic channel"]
    thresholds: Float[Array, "statistic threshold"]
    cdf: Float[Array, "statistic threshold state"]


def _row(emission: Channels, action: Array, states: int, cells: int, dtype: np.dtype) -> Partition:
    """One action's cells."""
    channels = jnp.eye(len(emission.names), dtype=dtype)
    centre, typical = jnp.zeros((2, len(channels)), dtype)
    parts = []
    if normal := [(part, at) for part, at in emission.groups() if isinstance(part, Gaussian)]:
        places = jnp.vstack([channels[at] for _, at in normal])
        mean, covariance = _joint_normal([part for part, _ in normal], action, states)
        middle = jnp.median(mean, axis=0)
        weights = _discriminants(mean, covariance)
        law = Gaussian(
            mean=einsum("fd,sd->sf", weights, mean - middle)[None],
            scale=jnp.sqrt(einsum("fd,sde,fe->sf", weights, covariance, weights))[None],
        )
        centre = typical = einsum("d,dc->c", middle, places)
        parts.append(_statistics(law, jnp.int32(0), einsum("fd,dc->fc", weights, places), states))
    for part, at in emission.groups():
        if not isinstance(part, Gaussian) and part.offers("cdf"):
            own = _statistics(part, action, channels[at], states)
            typical = typical.at[at].set(own.thresholds[:, _THRESHOLDS // 2])
            # The channels of one Density may depend on one another, so only its first is cut.
            parts.append(_Statistics(*(t[:1] for t in own)) if isinstance(part, Density) else own)
    weights, thresholds, cdf = map(jnp.concatenate, zip(*parts, strict=True))
    low, high = _boxes(thresholds, cdf, cells)
    return Partition(centre=centre, typical=typical, weights=weights, low=low, high=high)


def _joint_normal(
    parts: list[Gaussian], action: Array, states: int
) -> tuple[Float[Array, "state channel"], Float[Array, "state channel channel"]]:
    def covariance(part: Gaussian) -> Array:
        if part.scale is not None:
            return jax.vmap(jnp.diag)(part.scale[action] ** 2)
        assert part.covariance is not None
        return part.covariance[action]

    blocks = [jnp.broadcast_to(covariance(p), (states, p.width, p.width)) for p in parts]
    return jnp.hstack([part.mean[action] for part in parts]), jax.vmap(block_diag)(*blocks)


def _discriminants(
    mean: Float[Array, "state channel"], covariance: Float[Array, "state channel channel"]
) -> Float[Array, "statistic channel"]:
    """The whitened directions in which the states' means and variances differ most."""
    identity = jnp.eye(mean.shape[1], dtype=mean.dtype)
    whitening = solve_triangular(jnp.linalg.cholesky(covariance.mean(axis=0)), identity, lower=True)
    shift = einsum("fd,sd->sf", whitening, mean - mean.mean(axis=0))
    excess = einsum("fd,sde,ge->sfg", whitening, covariance, whitening) - identity
    # To second order, its trace is proportional to the states' divergence from their mixture.
    scatter = einsum("sf,sg->fg", shift, shift) + einsum("sfd,sdg->fg", excess, excess) / 2
    return einsum("df,dc->fc", jnp.linalg.eigh(scatter)[1][:, -_DISCRIMINANTS:], whitening)


def _statistics(
    law: Distribution, action: Array, weights: Float[Array, "statistic channel"], states: int
) -> _Statistics:
    """Each threshold is a quantile of one state, found by bisection over all magnitudes."""
    each, dtype = np.arange(_THRESHOLDS), weights.dtype
    state = each * max(states // _THRESHOLDS, 1) % states
    level = ndtr(jnp.linspace(-_REACH, _REACH, _THRESHOLDS, dtype=dtype))[:, None]

    def cdf(values: Float[Array, "threshold statistic"]) -> Array:
        # A cdf may be undefined below its support.
        return jnp.nan_to_num(law.cdf(jnp.full(_THRESHOLDS, action), values, {})).astype(dtype)

    def bisect(_: int, span: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (span[0] + span[1]) / 2
        is_below = cdf(jnp.sinh(middle))[each, state] < level
        return jnp.where(is_below, middle, span[0]), jnp.where(is_below, span[1], middle)

    far = jnp.full((_THRESHOLDS, law.width), _MAGNITUDES, dtype)
    thresholds = jnp.sinh(jax.lax.fori_loop(0, _BISECTIONS, bisect, (-far, far))[1]).sort(axis=0)
    if isinstance(law, Poisson | Categorical):
        thresholds = thresholds.round()
    return _Statistics(weights, thresholds.T, cdf(thresholds).transpose(2, 0, 1))


class _Cell(NamedTuple):
    """A box between two thresholds of each statistic, by their indices; and its best cut."""

    low: Int[Array, " statistic"]
    high: Int[Array, " statistic"]
    gain: Float[Array, ""]
    statistic: Int[Array, ""]
    threshold: Int[Array, ""]


def _entropy(likelihoods: Float[Array, "... state"]) -> Float[Array, "..."]:
    """P(cell) H(state | cell), with the states equally likely."""
    joint = jnp.maximum(likelihoods, 0) / likelihoods.shape[-1]
    return entr(joint).sum(axis=-1) - entr(joint.sum(axis=-1))


def _with_best_cut(
    cdf: Float[Array, "statistic threshold state"], low: Array, high: Array
) -> _Cell:
    """It treats the statistics as independent given the state."""
    each, place = jnp.arange(len(cdf)), jnp.arange(cdf.shape[1])
    bottom, top = cdf[each, low], cdf[each, high]
    others = jnp.where(jnp.eye(len(cdf), dtype=bool)[..., None], 1, top - bottom).prod(axis=1)
    below, above = (others[:, None] * p for p in (cdf - bottom[:, None], top[:, None] - cdf))
    gain = _entropy((top - bottom).prod(axis=0)) - _entropy(below) - _entropy(above)
    gain = jnp.where((low[:, None] < place) & (place < high[:, None]), gain, 0)
    return _Cell(low, high, gain.max(), *jnp.divmod(gain.argmax().astype(low.dtype), len(place)))


def _boxes(
    thresholds: Float[Array, "statistic threshold"],
    cdf: Float[Array, "statistic threshold state"],
    cells: int,
) -> tuple[Float[Array, "cell statistic"], Float[Array, "cell statistic"]]:
    """The leaves' lower and upper ends. Those that are not needed are empty, at +∞."""
    thresholds = jnp.pad(thresholds, ((0, 0), (1, 1)), constant_values=(-jnp.inf, jnp.inf))
    cdf = jnp.pad(cdf, ((0, 0), (1, 1), (0, 0)), constant_values=(0, 1))
    with_best_cuts = jax.vmap(partial(_with_best_cut, cdf))

    def split(new: Array, leaves: _Cell) -> _Cell:
        old = leaves.gain.argmax()
        low, high, gain, statistic, threshold = (table[old] for table in leaves)
        halves = with_best_cuts(
            jnp.stack([low, low.at[statistic].set(threshold)]),
            jnp.stack([high.at[statistic].set(threshold), high]),
        )
        # A scatter drops an index that is out of range.
        rows = jnp.where(gain > _LEAST_GAIN, jnp.stack([old, new]), cells)
        return jax.tree.map(lambda table, two: table.at[rows].set(two), leaves, halves)

    last = jnp.full((cells, len(cdf)), _THRESHOLDS + 1, jnp.int32)
    leaves = jax.lax.fori_loop(1, cells, split, with_best_cuts(last.at[0].set(0), last))
    each = jnp.arange(len(cdf))
    return thresholds[each, leaves.low], thresholds[each, leaves.high]
