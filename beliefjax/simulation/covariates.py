"""The covariates of a simulation: those that the user gives, and those that the episodes make."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.errors import InputError
from beliefjax.model import validation
from beliefjax.model.measurements.channels import Channels
from beliefjax.model.measurements.covariates import STEP, Covariates, lag
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP

Series = dict[str, Float[NDArray, "#episode #time"]]
"""Each given covariate's values. An axis of length 1 holds for every episode, or every time."""


def used_covariates(model: POMDP) -> tuple[str, ...]:
    """Those of the transition and of both emissions: columns, channels, lags and the step."""
    if not isinstance(model.kernel, MeasuredKernel):
        return ()
    first = model.initial_emission
    initial = first.covariates if isinstance(first, Channels) else ()
    return tuple(dict.fromkeys((*model.kernel.covariates, *initial)))


def checked_series(model: POMDP, given: Any, episodes: int, steps: int | None) -> Series:
    """From a mapping or a data frame by name, or an array [T+1,C] or [B,T+1,C].

    With no limit on the `steps`, only constants will do.
    """
    lagged = (lag(channel.name) for channel in model.channels)
    lags = [name for name in lagged if name in used_covariates(model)]
    by_name = _by_name(model, given, lags)
    if missing := [name for name in model.covariates if name not in by_name]:
        raise InputError(
            f"the model depends on {listing(missing)}, which it cannot draw; give each one a "
            "value, or a value for each time, in covariates (--covariates)"
        )
    series = {}
    for name, values in by_name.items():
        where = f'the covariate "{name}"'
        array = validation.as_numbers(where, values)
        validation.check_finite(where, array)
        if name in lags:
            fits, rule = array.shape in ((), (episodes,)), f"one number, or [{episodes}]"
            array = array[..., None]
        elif steps is None:
            fits, rule = array.ndim == 0, "one number, since the episodes have no last step"
        else:
            fits = array.shape in ((), (steps + 1,), (1, steps + 1), (episodes, steps + 1))
            rule = f"one number, [{steps + 1}] or [{episodes}, {steps + 1}]: times 0 to {steps}"
        if not fits:
            raise InputError(f"{where} has shape {np.shape(values)}; it must be {rule}")
        series[name] = array_namespace(array).atleast_2d(array).astype(model.dtype)
    return series


def refuse_for_simulator(given: object) -> None:
    """A simulator takes no covariates."""
    if given is not None:
        raise InputError("a simulator has no covariates; make them part of its state")


def _by_name(model: POMDP, given: Any, lags: list[str]) -> Mapping[str, Any]:
    known = [*model.covariates, *lags]
    if given is None:
        return {}
    if not known:
        raise InputError("covariates were given, and the model has none that it cannot draw itself")
    if isinstance(given, Mapping):
        if unknown := [str(name) for name in given if name not in known]:
            raise InputError(
                f"{listing(unknown)} cannot be given; the covariates that can are {listing(known)}"
            )
        return given
    if hasattr(given, "columns"):
        return {name: given[name] for name in model.covariates if name in given.columns}
    array = validation.as_numbers("covariates", given)
    if array.ndim not in (1, 2, 3) or array.shape[-1] != len(model.covariates):
        raise InputError(
            f"covariates has shape {array.shape}; give a dict by name, or an array whose last "
            f"axis is {listing(model.covariates)}"
        )
    return {name: array[..., c] for c, name in enumerate(model.covariates)}


def given_at(
    series: Series, episodes: Int[NDArray, " batch"], time: NDArray | np.int32
) -> Covariates:
    """What is known of these episodes at this time before anything is drawn, the step included."""
    xp = array_namespace(episodes)
    given = {
        name: xp.asarray(values)[episodes % len(values), xp.minimum(time, values.shape[1] - 1)]
        for name, values in series.items()
    }
    return given | {STEP: xp.full(len(episodes), time)}
