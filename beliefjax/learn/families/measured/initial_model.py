"""The measured family around an initial model: its shape, its zeros, and its fixed tables."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from beliefjax.data.failures import FAILED, models_failure
from beliefjax.errors import InputError
from beliefjax.learn.families.measured.categorical import CategoricalPart
from beliefjax.learn.families.measured.chain import Contexts
from beliefjax.learn.families.measured.correlated import CorrelatedPart
from beliefjax.learn.families.measured.family import Blocks, MeasuredFamily
from beliefjax.learn.families.measured.gaussian import NormalPart
from beliefjax.learn.families.measured.log_linear import GammaPart
from beliefjax.learn.families.measured.part import Part
from beliefjax.learn.families.measured.specification import Group, ModelOptions, Outline
from beliefjax.learn.families.structure import Topology
from beliefjax.model.measurements.channels import Channels
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.measurements.transitions import ByStep, Logistic
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP

_INTERCEPT, _SLOPES = np.s_[..., :1], np.s_[..., 1:]
_PLACES: dict[str, tuple[str, Any]] = {
    "mean": ("coefficients", _INTERCEPT),
    "rate": ("coefficients", _INTERCEPT),
    "slopes": ("coefficients", _SLOPES),
    "scale": ("excess", ...),
    "covariance": ("excess", ...),
    "shape": ("excess", ...),
}
"""Where a part holds each table of a model. A gamma part holds its mean, and not its scale."""
_FIXED_FLOOR = 1e-9
"""A spread that is fixed needs no floor, so the floor shrinks by this factor."""


def outline_of(model: POMDP, options: ModelOptions) -> Outline:
    """The model's own structure, channels and covariates."""
    kernel = model.kernel
    assert isinstance(kernel, MeasuredKernel)
    if isinstance(kernel.transition, ByStep) or any(c.family == "custom" for c in model.channels):
        raise InputError(
            "fit cannot estimate a Density or a transition by step; write the model as a function "
            "of its parameters, and use fit_parameters"
        )
    for name in ("structure", "covariance", "transition_covariates", "emission_covariates"):
        if (given := getattr(options, name)) is not None and len(given):
            raise InputError(f"the initial model declares its {name} already; leave that out")
    fails = models_failure(model)
    if (fails and model.states[-1] != FAILED.name) or (options.end and not fails):
        raise InputError(
            'an initial model of failure needs a last state "failed" and the channel "failed", as '
            'a fit with end="failure" has'
        )
    start, transition = np.asarray(model.start), _transition(kernel)[0]
    if options.start == "first" and start[1:].any():
        raise InputError('start is "first", and the initial model may start in another state')
    groups = []
    for part, channels in _parts(kernel.emission, fails):
        is_full = getattr(part, "covariance", None) is not None
        spread = getattr(part, "covariance" if is_full else "scale", None)
        is_shared = spread is not None and spread.shape[1] == 1
        groups.append(Group(channels, part.covariates, full=is_full, shared=is_shared))
    by_action = len(transition) if options.emission_by_action else 1
    return Outline(
        topology=Topology(start=start > 0, transition=transition > 0),
        transition_covariates=getattr(kernel.transition, "covariates", ()),
        groups=groups,
        contexts=Contexts(by_action=by_action, own_initial=_has_own_initial_emission(model)),
        fails=fails,
        stationary=options.start == "stationary",
    )


def around(family: MeasuredFamily, model: POMDP, fixed: Collection[str]) -> MeasuredFamily:
    """The family whose base is the model. `fixed` names its tables, its channels, or "emission"."""
    assert isinstance(model.kernel, MeasuredKernel)
    is_fixed = family.split(np.zeros(len(family.base), bool))
    for name in fixed:
        _mark(family, is_fixed, name, model)
    distributions = _by_context(family, model)
    parts = tuple(
        _adapted(part, is_fixed[name], distribution)
        for (name, part), distribution in zip(
            family.named_parts.items(), distributions, strict=True
        )
    )
    family = replace(family, parts=parts)
    blocks = {
        "start": family.start.parameters_of(model.start, None),
        "transition": family.transition.parameters_of(*_transition(model.kernel)),
    }
    for (name, part), distribution in zip(family.named_parts.items(), distributions, strict=True):
        blocks[name] = part.parameters_of(distribution)
    return replace(family, initial=family.join(blocks), fixed=family.join(is_fixed))


def _transition(kernel: MeasuredKernel) -> tuple[np.ndarray, np.ndarray | None]:
    if isinstance(kernel.transition, Logistic):
        return np.asarray(kernel.transition.probabilities), np.asarray(kernel.transition.slopes)
    return np.asarray(kernel.transition.dense()), None  # type: ignore[union-attr]


def _parts(emission: Channels, fails: bool) -> list[tuple[Any, tuple]]:
    """Each family with its channels, but for that of failure."""
    parts = [(part, emission.channels[at]) for part, at in emission.groups()]
    return [(part, channels) for part, channels in parts if not (fails and channels == (FAILED,))]


def _has_own_initial_emission(model: POMDP) -> bool:
    assert isinstance(model.kernel, MeasuredKernel)
    if model.initial_emission is None:
        return False
    first, later = jax.device_get((model.initial_emission, model.kernel.emission))
    if len({jax.tree.structure(first), jax.tree.structure(later)}) > 1:
        raise InputError(
            "fit needs an initial emission of the same families and covariates as the emission; "
            "for another, use fit_parameters"
        )
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(later), strict=True)
    return not all(np.array_equal(own[0], table[0]) for own, table in pairs)


def _by_context(family: MeasuredFamily, model: POMDP) -> list[Any]:
    """The model's families, with a context in place of the action, and without `failed`."""
    assert isinstance(model.kernel, MeasuredKernel)
    actions, states = np.arange(family.contexts.by_action), np.arange(family.states)
    emission = jax.device_get(model.kernel.emission).take(actions=actions, states=states)
    if family.contexts.own_initial:
        first = jax.device_get(model.initial_emission).take(states=states)
        emission = jax.tree.map(lambda *tables: np.concatenate(tables), emission, first)
    return [part for part, _ in _parts(emission, family.fails)]


def _adapted(part: Part, is_fixed: dict[str, np.ndarray], distribution: Any) -> Part:
    """With the model's zeros and fixed means, and with no floor under a spread that is fixed."""
    if isinstance(part, CategoricalPart):
        return replace(part, table=replace(part.table, allowed=distribution.probabilities > 0))
    if not isinstance(part, NormalPart | GammaPart):
        return part
    if isinstance(part, NormalPart) and is_fixed["coefficients"].any():
        part = replace(part, moving=~is_fixed["coefficients"])
    by_channel = np.moveaxis(is_fixed["excess"], 2, 0).reshape(len(part.channels), -1).any(axis=1)
    return replace(part, floor=np.where(by_channel, _FIXED_FLOOR * part.floor, part.floor))


def _mark(family: MeasuredFamily, is_fixed: Blocks, name: str, model: POMDP) -> None:
    """Mark the entries of a table, of a channel, or of a table of every channel."""
    if name in ("start", "transition"):
        for table in is_fixed[name].values():
            table[...] = True
        return
    if name == "transition.slopes" and family.transition.design.names:
        is_fixed["transition"]["slopes"][...] = True
        return
    found = False
    for block, part in family.named_parts.items():
        for d, channel in enumerate(part.channels):
            own = [
                t.removeprefix(f"{channel}.") for t in model.tables if t.startswith(f"{channel}.")
            ]
            whole = name in ("emission", channel)
            for table in own if whole else [t for t in own if name in (t, f"{channel}.{t}")]:
                if isinstance(part, GammaPart) and table == "scale" and not whole:
                    raise InputError(f'"{name}" cannot be fixed alone; fix the whole of {channel}')
                if isinstance(part, CorrelatedPart) and table == "covariance":
                    is_fixed[block]["excess"][...] = True
                else:
                    _entries(part, is_fixed[block], table, d)[...] = True
                found = True
    if not found:
        tables = [t for t in model.tables if t != "discount" and not t.startswith("initial.")]
        raise InputError(
            f'"{name}" cannot be fixed; name "emission", a channel, or one of {listing(tables)}'
        )


def _entries(part: Part, tables: dict[str, np.ndarray], table: str, channel: int) -> np.ndarray:
    """A view of the entries that stand for one channel's table."""
    if isinstance(part, CategoricalPart):
        return tables["slopes" if table == "slopes" else "roots"]
    name, index = _PLACES["mean" if isinstance(part, GammaPart) and table == "scale" else table]
    return tables[name][:, :, channel][index]
