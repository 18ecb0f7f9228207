"""`off_policy_estimates`: the estimators as differentiable functions of padded JAX arrays.

The estimators are importance sampling, the direct method, doubly robust estimation and marginalised
importance sampling.
"""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from beliefjax.compute.arrays import ArrayInput, NDArray, array_namespace, einsum, is_concrete
from beliefjax.compute.program_cache import jit_small
from beliefjax.data.decisions import invalid_entries
from beliefjax.data.histories import describe_entry
from beliefjax.errors import InputError
from beliefjax.model import validation
from beliefjax.offline.estimators.doubly_robust import td_error
from beliefjax.offline.estimators.registry import applicable_estimators
from beliefjax.offline.estimators.statistics import PlainTerms, Statistics, StepTerms
from beliefjax.offline.estimators.weighting import log_importance_ratios, weigh

Padded = Float[NDArray, "episode step"]


class _Episodes(NamedTuple):
    """The arguments of `off_policy_estimates` that have a step axis."""

    rewards: Padded
    propensities: Padded
    target_probabilities: Padded
    q_values: Padded | None = None
    state_values: Padded | None = None
    state_ratios: Padded | None = None


def off_policy_estimates(
    rewards: ArrayLike,
    propensities: ArrayLike,
    target_probabilities: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    discount: float | Array = 1.0,
    q_values: ArrayLike | None = None,
    state_values: ArrayLike | None = None,
    state_ratios: ArrayLike | None = None,
    counts: ArrayLike | None = None,
) -> dict[str, Array]:
    """Every estimator that the arrays [B,T] allow, by name, under `jit`, `vmap` and `grad`.

    Unlike `evaluate`, it does not check that the log covers the target. `q_values` (Q of the logged
    action) and `state_values` (the target's mean of Q) together add dm, dr and sndr. `state_ratios`
    (each state's probability under the target, over that under the behaviour policy) add mis.
    `counts` [B] says how many times each episode counts.
    """
    if (q_values is None) != (state_values is None):
        raise InputError("give both q_values and state_values, or neither")
    arrays = (rewards, propensities, target_probabilities, q_values, state_values, state_ratios)
    dtype, sizes = validation.common_dtype(*arrays), dict[str, int]()

    def checked(name: str, values: ArrayLike, axes: str) -> ArrayInput:
        array = validation.as_numbers(name, values)
        validation.check_shape(name, array.shape, axes, sizes)
        return array

    episodes = _Episodes(
        **{
            name: checked(name, array, "B,T").astype(dtype)
            for name, array in zip(_Episodes._fields, arrays, strict=True)
            if array is not None
        }
    )
    if lengths is None:
        lengths = np.full(sizes["B"], sizes["T"])
    active = checked("lengths", lengths, "B")[:, None] > np.arange(sizes["T"])
    counts = checked("counts", np.ones(sizes["B"]) if counts is None else counts, "B")
    validation.check_discount(discount)
    _check_entries(episodes, active)
    arguments = (episodes, active, discount, counts.astype(dtype))
    if not is_concrete(arguments):
        return _compiled_estimate(*arguments)
    # Known arrays are on the host by now, where no shape needs compiling. Sums in float64 keep
    # NumPy as accurate as JAX, and like JAX it lets a weight overflow in silence.
    with np.errstate(over="ignore", invalid="ignore"):
        estimates = _estimate(*jax.tree.map(partial(np.asarray, dtype=float), arguments))
        return jax.device_put({key: np.asarray(each, dtype) for key, each in estimates.items()})


def _check_entries(episodes: _Episodes, active: Bool[NDArray, "episode step"]) -> None:
    """Refuse a bad entry that is not padding. Traced arrays cannot be checked."""
    columns = {
        "reward": episodes.rewards,
        "propensity": episodes.propensities,
        "target_probability": episodes.target_probabilities,
    }
    concrete = {name: column for name, column in columns.items() if is_concrete((column, active))}
    for invalid, message in invalid_entries(concrete):
        if (invalid & active).any():
            entry = describe_entry("entry", np.argwhere(invalid & active)[0])
            raise InputError(f"{entry}: {message}")


def _estimate(
    episodes: _Episodes,
    active: Bool[NDArray, "episode step"],
    discount: Float[NDArray, ""],
    counts: Float[NDArray, " episode"],
) -> dict[str, NDArray]:
    xp = array_namespace(counts)
    # Padding earns nothing, and has a ratio of 1.
    log_ratios = log_importance_ratios(
        xp.where(active, episodes.target_probabilities, 1),
        xp.where(active, episodes.propensities, 1),
    )
    episodes = jax.tree.map(lambda array: xp.where(active, array, 0), episodes)
    rewards = episodes.rewards
    is_first = xp.arange(rewards.shape[1]) == 0
    discounts = xp.cumprod(xp.where(is_first, 1, discount).astype(rewards.dtype))

    terms, plain = StepTerms(reward=rewards), PlainTerms()
    if episodes.q_values is not None and episodes.state_values is not None:
        next_values = xp.pad(episodes.state_values[:, 1:], ((0, 0), (0, 1)))
        terms = terms._replace(td_error=td_error(rewards, episodes.q_values, next_values, discount))
        plain = PlainTerms(
            initial_value=episodes.state_values[:, 0], fit_influence=xp.zeros_like(counts)
        )
    if episodes.state_ratios is not None:
        marginal_weights = episodes.state_ratios * xp.exp(log_ratios)
        plain = plain._replace(marginally_weighted_rewards=marginal_weights * rewards)

    returns = (rewards * discounts).sum(axis=1)
    sum_over_episodes = partial(np.einsum if xp is np else einsum, "b,b...->...", counts)
    sums = Statistics(
        episodes=counts.sum(),
        discounts=discounts,
        weighted=weigh(log_ratios.cumsum(axis=1), terms, returns).map(sum_over_episodes),
        plain=jax.tree.map(sum_over_episodes, plain),
    )
    return {each.key: each.formula(sums) for each in applicable_estimators(sums)}


_compiled_estimate = jit_small(_estimate)
