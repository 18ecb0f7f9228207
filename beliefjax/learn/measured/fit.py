"""`fit` for measurements, and for symbols with covariates, failures or a stationary start."""

import warnings
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from beliefjax.compute.profile import on_host
from beliefjax.data.channel_families import Families
from beliefjax.data.failures import FAILED, models_failure
from beliefjax.data.log import symbol_counts
from beliefjax.data.matching import indexed_by_model
from beliefjax.errors import InputError
from beliefjax.learn.alignment import Order, matching_order
from beliefjax.learn.families.dirichlet import Concentration
from beliefjax.learn.families.measured import initial_model, specification
from beliefjax.learn.families.measured.categorical import CategoricalPart
from beliefjax.learn.families.measured.family import VISITS, Blocks, MeasuredFamily
from beliefjax.learn.families.measured.specification import ModelOptions, Outline, names_of
from beliefjax.learn.families.model_tables import entry_names
from beliefjax.learn.families.structure import topology
from beliefjax.learn.fitted import Assumption, Collapsed, Fitted, collapse_note
from beliefjax.learn.measured.data import (
    in_outline,
    measured_data,
    state_names,
    with_known_states,
)
from beliefjax.learn.measured.origins import within_range
from beliefjax.learn.points import Point
from beliefjax.learn.restarts.measured_search import search_measured
from beliefjax.learn.reward_regression import RewardEstimate, regress_rewards
from beliefjax.learn.settings import SearchSettings
from beliefjax.learn.training_data import TrainingData
from beliefjax.model.matrices.dense import Dense
from beliefjax.model.pomdp import POMDP

MIN_INFORMATIVE_VISITS = 0.5


class Request(NamedTuple):
    """The arguments of `fit` that say which model to fit. They mean what they do there."""

    states: int | Sequence[str] | None
    channels: Families | None
    options: ModelOptions
    initial: POMDP | None
    fixed: Collection[str]
    prior: Concentration | None
    behaviour: ArrayLike | str | None
    reference: POMDP | None
    discount: float
    dtype: DTypeLike


class _Problem(NamedTuple):
    family: MeasuredFamily
    data: TrainingData
    states: tuple[str, ...]
    """Their names, with `failed` if there is one."""


def needs_measured_family(data: TrainingData, request: Request) -> bool:
    """Whether the model has more to it than tables of probabilities."""
    options = request.options
    is_tied = not (options.emission_by_action or data.log.passive)
    return options.start == "stationary" or is_tied or not _is_of_symbols(data, request)


def _is_of_symbols(data: TrainingData, request: Request) -> bool:
    options, template = request.options, request.initial or request.reference
    return not (
        data.log.channels
        or data.log.initial_states is not None
        or request.channels is not None
        or (template is not None and template.channels)
        or any((options.end, options.covariance))
        or any(map(len, (options.transition_covariates, options.emission_covariates)))
    )


def fit_measured(
    data: TrainingData, request: Request, assumption: Assumption, settings: SearchSettings
) -> Fitted:
    """Search, put the states in order, regress the rewards, and say what is in doubt."""
    with on_host():
        problem = _problem(data, request)
    family = problem.family
    result = search_measured(family, problem.data, settings, from_base=request.initial is not None)
    with on_host():
        point = within_range(result.objective, result.point, request.dtype)
        point = _in_order(problem, point, request.reference)
        values, statistics = result.objective.likelihood.expectations(point[None])
        rewards = _rewards(problem, point, request)
        model = _as_reported(family, _model(problem, point, rewards.reward, request.dtype))
        collapsed = _collapsed(problem, point, statistics)
        if collapsed:
            warnings.warn(collapse_note(collapsed), stacklevel=3)
        tables = family.tables(point)
        return Fitted.of(
            result._replace(point=point),
            model=model,
            parameters=tables,
            behaviour=tables.get("behaviour"),
            free_parameters=family.free_parameters,
            assumption=assumption,
            uninformed=_uninformed(family, statistics, rewards, model),
            collapsed=collapsed,
            log_likelihood=float(values[0]),
            regresses_rewards=_regresses_rewards(problem, request),
        )


def _problem(data: TrainingData, request: Request) -> _Problem:
    options, initial = request.options, request.initial
    symbols, template = _is_of_symbols(data, request), initial or request.reference
    if initial is not None and not initial.channels:
        raise InputError(
            "the initial model's observations are symbols, so it cannot start a fit with "
            "measurements, covariates, known states, failures or a stationary start; give it a "
            "Categorical channel, or leave it out"
        )
    if request.fixed and initial is None:
        raise InputError("fixed needs an initial model, whose tables it leaves as they are")
    has_failures = options.end or FAILED in data.log.channels or "transition" in request.fixed
    if initial is not None and models_failure(initial) and not has_failures:
        raise InputError(
            'the initial model has the state "failed", and no episode is said to fail; give '
            'end="failure", and mark the episodes that do not fail as truncated'
        )
    if request.channels is not None:
        data = measured_data(data, channels=request.channels)
    if template is not None:
        data = data.map(partial(indexed_by_model, template))
    data = measured_data(data, end=options.end)

    if initial is None:
        names = _states(data, request)
        outline = _outline(data, len(names), options)
    else:
        outline = initial_model.outline_of(initial, options)
        names = initial.states[: outline.states]
        count = len(request.states) if isinstance(request.states, Sequence) else request.states
        if count not in (None, len(names)):
            raise InputError(
                f"the initial model has {len(names)} states; states must agree with it"
            )
    names += (FAILED.name,) * outline.fails
    data = with_known_states(in_outline(data, outline), names)

    fixed = set(request.fixed) - {"reward"}
    family = specification.family_of(
        outline, data.log, discount=request.discount, symbols=symbols, centred=not fixed
    )
    if initial is not None:
        family = initial_model.around(family, initial, fixed)
    if request.behaviour is not None:
        family = specification.with_behaviour(family, request.behaviour, data.log)
    if request.prior is not None:
        family = specification.with_prior(family, request.prior)
    return _Problem(family=family, data=data, states=names)


def _states(data: TrainingData, request: Request) -> tuple[str, ...]:
    fails, reference = bool(request.options.end), request.reference
    names = state_names(data.log, request.states, fails=fails)
    if reference is None:
        return names
    if len(reference.states) != len(names) + fails or models_failure(reference) != fails:
        raise InputError(
            f"the reference has {len(reference.states)} states; it needs {len(names) + fails}, as "
            'the fit has, and the state "failed" if and only if the fit has that'
        )
    return names if isinstance(request.states, list | tuple) else reference.states[: len(names)]


def _outline(data: TrainingData, states: int, options: ModelOptions) -> Outline:
    log, fails = data.log, bool(options.end)
    actions = symbol_counts(log)["actions"]
    return Outline(
        topology=topology(actions, states, options.structure, options.start, fails=fails),
        transition_covariates=names_of(options.transition_covariates),
        groups=specification.channel_groups(log, options),
        contexts=specification.contexts_for(log, states, by_action=options.emission_by_action),
        fails=fails,
        stationary=options.start == "stationary",
    )


def _in_order(problem: _Problem, point: Point, reference: POMDP | None) -> Point:
    """The states as the reference has them, or else by rising mean, unless something tells them
    apart already: a structure, a prior, known states, or an initial model.
    """
    family = problem.family
    if problem.data.log.initial_states is not None:
        return point
    if reference is None:
        order = _by_rising_mean(family, point)
    else:
        model = _as_reported(family, _model(problem, point, np.asarray(reference.reward), float))
        order = matching_order(model, reference, by_reward=False)
        order = order[order < family.states]
    counts = family.split(np.zeros(len(point)))
    for name, table in family.multinomials.items():
        counts[name]["roots"][...] = table.pseudocounts
    for entries in (family.base, family.free, family.join(counts)):
        if not np.array_equal(family.permuted(entries, order), entries):
            return point
    return family.permuted(point, order)


def _by_rising_mean(family: MeasuredFamily, point: Point) -> Order:
    """That of the first channel of numbers; with labels alone, the first one's mean index."""
    name, part = min(
        family.named_parts.items(), key=lambda item: isinstance(item[1], CategoricalPart)
    )
    tables = family.split(point)[name]
    if isinstance(part, CategoricalPart):
        means = part.table.probabilities(tables) @ np.arange(len(part.levels))
    else:
        means = tables["coefficients"][:, :, 0, 0]
    return np.argsort(means.mean(axis=0), kind="stable")


def _model(problem: _Problem, point: Point, reward: np.ndarray, dtype: DTypeLike) -> POMDP:
    """The validated model, with its names."""
    built = jax.tree.map(lambda table: np.asarray(table, dtype), problem.family.build(point).model)
    moves = built.kernel.transition
    model = POMDP.from_factors(
        moves.values if isinstance(moves, Dense) else moves,
        built.kernel.emission,
        np.asarray(reward, dtype),
        built.start,
        problem.family.discount,
        built.initial_emission,
    )
    return model.with_names(states=problem.states, actions=problem.data.log.actions or None)


def _as_reported(family: MeasuredFamily, model: Any) -> POMDP:
    """A model whose only channel stands for symbols becomes a model of symbols."""
    if not family.symbols:
        return model
    first, (emission,) = model.initial_emission, model.kernel.emission.parts
    symbols = POMDP.from_factors(
        model.kernel.transition.values,
        emission.probabilities,
        model.reward,
        model.start,
        family.discount,
        first and np.asarray(first.parts[0].probabilities)[0],
    )
    return symbols.with_names(
        states=model.states, actions=model.actions, observations=emission.levels
    )


def _regresses_rewards(problem: _Problem, request: Request) -> bool:
    return "reward" in problem.data.log.columns and "reward" not in request.fixed


def _rewards(problem: _Problem, point: Point, request: Request) -> RewardEstimate:
    """Rewards that the log does not identify keep the initial model's values, if there is one."""
    family, data, initial = problem.family, problem.data, request.initial
    shape = family.transition.allowed.shape[:2]
    given = np.zeros(shape) if initial is None else np.asarray(initial.reward, float)
    if not _regresses_rewards(problem, request):
        return RewardEstimate(reward=given, unidentified=np.zeros(shape, bool))
    model, behaviour = _model(problem, point, given, float), family.build(point).behaviour
    reward, unidentified = regress_rewards(model, behaviour, data.pieces)  # type: ignore[arg-type]
    if family.fails:
        reward[:, -1], unidentified[:, -1] = given[:, -1], False
    return RewardEstimate(
        reward if initial is None else np.where(unidentified, given, reward), unidentified
    )


def _collapsed(problem: _Problem, point: Point, statistics: Blocks) -> tuple[Collapsed, ...]:
    found = [
        Collapsed(state=problem.states[state], channel=part.channels[channel])
        for part, collapse in problem.family.collapses(point[None], statistics)
        for state, channel in np.argwhere(collapse.collapsed[0].any(axis=0))
    ]
    return tuple(found)


def _uninformed(
    family: MeasuredFamily, statistics: Blocks, rewards: RewardEstimate, model: POMDP
) -> tuple[str, ...]:
    """The names of the rows that the log has hardly used, and of the unidentified rewards."""
    moves = statistics["transition"]["observed"][0, ..., 0].sum(axis=-1)
    is_free = family.split(family.free)["transition"]["roots"].any(axis=-1)
    emitted = statistics[VISITS]["rows"][0, : family.contexts.by_action]
    return (
        *entry_names(model, "transition", is_free & (moves < MIN_INFORMATIVE_VISITS)),
        *entry_names(model, "emission", emitted < MIN_INFORMATIVE_VISITS),
        *entry_names(model, "reward", rewards.unidentified),
    )
