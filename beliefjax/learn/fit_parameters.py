"""`fit_parameters`: maximum likelihood for a model that the user's own function builds.

The forward algorithm's log-likelihood is differentiated through that function, and maximised by
L-BFGS or by an optax optimiser.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from beliefjax.belief.inputs import checked_behaviour
from beliefjax.compute.arrays import NDArray
from beliefjax.compute.precision import where_supported
from beliefjax.compute.profile import on_host
from beliefjax.compute.random_keys import as_key
from beliefjax.data.histories import Histories
from beliefjax.data.log import Log
from beliefjax.data.matching import indexed_by_model
from beliefjax.data.streamed import StreamedLog
from beliefjax.differentiable.soft.policy import SoftPolicy
from beliefjax.errors import InputError, located
from beliefjax.learn.families.dirichlet import Concentration, pseudocounts_of
from beliefjax.learn.families.layout import Sizes, TableLayout
from beliefjax.learn.families.model_tables import BuiltModel, reward_values_of, tables_of
from beliefjax.learn.families.named_tables import has_plain_tables
from beliefjax.learn.families.parametric import ParametricFamily
from beliefjax.learn.fitted import Assumption, Fitted
from beliefjax.learn.information import parameter_units
from beliefjax.learn.inverse_planning import check_agent, warn_if_unidentified
from beliefjax.learn.objective import by_row
from beliefjax.learn.objective.impossible import check_possible
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.objective.routing import is_small
from beliefjax.learn.points import Point, Points
from beliefjax.learn.restarts.multistart import multistart
from beliefjax.learn.row_covariates import RowCovariates
from beliefjax.learn.settings import (
    TOLERANCE,
    CheckpointStore,
    OptaxOptimizer,
    ProgressCallback,
    Purpose,
    SearchSettings,
)
from beliefjax.learn.training_data import Logs, TrainingData, training_data
from beliefjax.model import validation
from beliefjax.model.measurements.kernel import MeasuredKernel
from beliefjax.model.pomdp import POMDP
from beliefjax.simulation.simulated import Simulated

_RESTARTS = 32
_RESTARTS_WITH_COVARIATES = 8
_RESTARTS_WITH_AGENT = 4


def fit_parameters(
    build: Callable[..., POMDP],
    parameters: PyTree | Callable[[Array], PyTree],
    logs: Logs,
    *,
    covariates: PyTree = None,
    prior: Concentration | Callable[[PyTree], Array] | None = None,
    behaviour: ArrayLike | Callable[..., ArrayLike] | None = None,
    agent: Callable[..., SoftPolicy] | None = None,
    restarts: int | None = None,
    optimizer: "OptaxOptimizer | None" = None,
    batch_size: int | None = None,
    steps: int | None = None,
    tolerance: float = TOLERANCE,
    seed: int = 0,
    checkpoint: CheckpointStore | None = None,
    progress: ProgressCallback | None = None,
) -> Fitted:
    """The pytree for which the model `build(parameters)` makes the logs most likely.

    `parameters` is the starting point, or a function that draws one from a JAX key. `covariates` is
    a pytree with a row for each episode, whose model is then `build(parameters, its_row)`. Or it
    is a list of names, such as ["dose", "lag(y)", "lead(time)", "step"], and each row of the log
    has the model `build(parameters, row)`, where `row` is a dict of those values.
    `behaviour` is a table [S,A], or a function that returns one from the arguments of `build`.
    `agent` returns a `soft_policy` from those arguments. The likelihood then includes its choices,
    so that rewards can be fitted (inverse planning), with a warning of any that are not identified.
    `prior` is as for `fit`, or a function from the parameters to a log-density.
    These functions must be pure: they are compiled once, and see no later change to a global.
    """
    settings = SearchSettings(
        restarts=restarts,
        optimizer=optimizer,
        batch_size=batch_size,
        steps=steps,
        tolerance=tolerance,
        seed=seed,
        checkpoint=checkpoint,
        progress=progress,
    )
    draw = parameters if callable(parameters) else None
    dtype = validation.chosen_dtype(None)
    with where_supported(dtype):
        first_parameters = parameters if draw is None else draw(as_key(seed))
    first_point, row_names = _flatten(first_parameters), _row_names(covariates)
    if agent is not None:
        check_agent(agent, behaviour, row_names)
    family = _family(build, first_parameters, prior, behaviour, agent, row_names)
    data = training_data(logs, channels=_outline(family, first_point, logs, covariates))
    family = replace(family, passive=data.log.passive)
    if covariates is not None and (data.stream is not None or data.shared):
        raise InputError("covariates need a log in memory, in one process; read it with read_log")
    if row_names:
        typical = RowCovariates(row_names, data.log).typical
        first_covariates = dict(zip(row_names, typical, strict=True))
    else:
        data = _with_covariates(data, covariates)
        first_covariates = jax.tree.map(lambda leaf: leaf[0], data.covariates)
    has_covariates = first_covariates is not None

    default_restarts = _RESTARTS_WITH_COVARIATES if has_covariates else _RESTARTS
    default_restarts = default_restarts if agent is None else _RESTARTS_WITH_AGENT
    restarts = settings.restarts_or(default_restarts, len(first_point))
    # Starts are drawn before float64 is enabled, since precision changes what a key gives.
    with where_supported(dtype):
        drawn_starts = None if draw is None else _drawn_starts(draw, first_point, restarts, seed)

    with on_host():
        first_model = _checked_build(family, first_point, first_covariates)
        if row_names:
            data = data.map(partial(_with_row_covariates, family, first_point, first_model.model))
        else:
            data = data.map(partial(indexed_by_model, first_model.model))
        if (first_agent := family.agent(jnp.asarray(first_point), first_covariates)) is not None:
            first_agent.check(first_model.model, int(data.log.lengths.max()))
        if prior is not None and not callable(prior):
            if has_covariates or not has_plain_tables(first_model.model):
                raise InputError(
                    "with covariates, measurements or dynamics that depend on the step, the prior "
                    "must be a function of the parameters"
                )
            family = _with_dirichlet_prior(family, prior, first_model)
        is_tables_alone = not has_covariates and agent is None
        objective = Objective.of(family, data, _layout(first_model) if is_tables_alone else None)
        units = parameter_units(objective, first_point, data.events)
        starts = drawn_starts
        if starts is None:
            starts = _starts_around(first_point, units, restarts, settings.rng(Purpose.STARTS))
    result = multistart(replace(objective, units=units), settings, starts)
    with on_host():
        if result.value == -np.inf:
            if not has_covariates:
                check_possible(first_model, data)
            if agent is not None:
                raise InputError(
                    "no starting point gave the choices a finite log-likelihood; check that the "
                    "agent's model allows all that the log shows, and that its planning converges"
                )
            raise InputError(
                "no starting point gave a finite log-likelihood and gradient, or the optimiser "
                "diverged; try other starting parameters, or a smaller learning rate. In a "
                "Density, the logarithm of 0 has no gradient: write -inf itself"
            )
        with located("at the fitted parameters"):
            _checked_build(family, result.point, first_covariates)
            family.agent(jnp.asarray(result.point), first_covariates)

    # The results are in the caller's own precision.
    model: POMDP | None = None
    behaviour_table: NDArray | None = family.behaviour_table
    with where_supported(dtype):
        if not has_covariates:
            model, behaviour_table = _checked_build(family, result.point.astype(dtype), None)
            model = model.with_names(
                actions=data.log.actions or None, observations=data.log.observations or None
            )
        fitted_parameters = family.split(jnp.asarray(result.point, dtype))
    assumption = Assumption.of(
        passive=data.log.passive,
        has_behaviour=behaviour is not None,
        fits_behaviour=callable(behaviour),
    )
    with on_host():
        fitted = Fitted.of(
            result,
            model=model,
            parameters=fitted_parameters,
            behaviour=behaviour_table,
            free_parameters=len(result.point),
            assumption=assumption if agent is None else Assumption.AGENT,
        )
    if agent is not None:
        warn_if_unidentified(fitted)
    return fitted


def _row_names(covariates: PyTree) -> tuple[str, ...]:
    """The names of a row's covariates; none if the covariates are arrays, by episode."""
    names = [covariates] if isinstance(covariates, str) else covariates
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return tuple(dict.fromkeys(names))
    return ()


def _outline(
    family: ParametricFamily, point: Point, logs: Logs, covariates: PyTree
) -> POMDP | None:
    """For plain sequences, a model without values, which says whether they are measurements."""
    if isinstance(logs, Log | StreamedLog | Histories | Simulated | TrainingData):
        return None

    def first_row(leaf: ArrayLike) -> Array:
        return jnp.atleast_1d(validation.as_numbers("covariates", leaf))[0]

    names = family.row_covariates
    row = dict.fromkeys(names, 1.0) if names else jax.tree.map(first_row, covariates)
    return jax.eval_shape(family.build, point, row).model


def _with_row_covariates(family: ParametricFamily, point: Point, model: POMDP, log: Log) -> Log:
    """The log in the indices of a row's model, with the family's covariates at every time."""
    by_row.check_row_model(model, family.row_covariates)
    indexed = indexed_by_model(model, log)
    covariates = RowCovariates(family.row_covariates, indexed, log)
    typical = (covariates.typical, covariates.typical_values)
    return covariates.added_to(
        indexed, lambda name: by_row.dependence_on(name, family, point, model, *typical)
    )


def _with_covariates(data: TrainingData, covariates: PyTree) -> TrainingData:
    if covariates is None:
        return data

    def checked(leaf: ArrayLike) -> np.ndarray:
        array = np.asarray(validation.as_numbers("covariates", leaf))
        if array.shape[:1] != (data.episodes,):
            raise InputError(
                f"covariates has shape {array.shape}; it needs a row for each of "
                f"{data.episodes} episodes"
            )
        validation.check_finite("covariates", array)
        return array

    return replace(data, covariates=jax.tree.map(checked, covariates))


def _flatten(parameters: PyTree) -> Point:
    leaves = [validation.as_numbers("parameters", leaf) for leaf in jax.tree.leaves(parameters)]
    point = np.concatenate([np.zeros(0), *map(np.ravel, leaves)])
    if not len(point) or not np.isfinite(point).all():
        raise InputError("parameters must hold at least one number, and all must be finite")
    return point


def _drawn_starts(draw: Callable[[Array], PyTree], first: Point, count: int, seed: int) -> Points:
    keys = jax.random.split(as_key(seed), count)
    return np.stack([first, *(_flatten(draw(key)) for key in keys[1:])])


def _starts_around(centre: Point, units: Point, count: int, rng: np.random.Generator) -> Points:
    """The centre, and normal draws around it whose scales range from 0.1 to 3 units."""
    scales = np.append(0, np.geomspace(0.1, 3, count - 1))[:, None]
    return centre + scales * rng.normal(size=(count, len(centre))) * units


def _family(
    build: Callable[..., POMDP],
    parameters: PyTree,
    prior: Concentration | Callable[[PyTree], Array] | None,
    behaviour: ArrayLike | Callable[..., ArrayLike] | None,
    agent: Callable[..., SoftPolicy] | None,
    row_covariates: tuple[str, ...],
) -> ParametricFamily:
    """The family for a log with actions. A Dirichlet prior needs a built model, so it has none."""
    leaves, structure = jax.tree.flatten(parameters)
    is_table = behaviour is not None and not callable(behaviour)
    table = np.asarray(validation.as_numbers("behaviour", behaviour)) if is_table else None
    return ParametricFamily(
        behaviour_table=table,
        pseudocounts={},
        build_model=build,
        build_behaviour=behaviour if callable(behaviour) else None,
        prior_function=prior if callable(prior) else None,
        structure=structure,
        leaf_shapes=tuple(map(np.shape, leaves)),
        passive=False,
        row_covariates=row_covariates,
        build_agent=agent,
    )


def _checked_build(family: ParametricFamily, point: Point, covariates: PyTree) -> BuiltModel:
    """Build outside `jit`, where the model's constructor validates its probabilities."""
    model, behaviour = family.build(jnp.asarray(point), covariates)
    if behaviour is not None:
        actions, states, _ = model.kernel.sizes
        behaviour = checked_behaviour(behaviour, actions, states)
    return BuiltModel(model=model, behaviour=behaviour)


def _with_dirichlet_prior(
    family: ParametricFamily, prior: Concentration, built: BuiltModel
) -> ParametricFamily:
    shapes = {name: table.shape for name, table in tables_of(*built).items()}
    pseudocounts = pseudocounts_of(prior, shapes)
    # Where the emission also gives the initial observation, its prior must count only once.
    emission = getattr(built.model.kernel, "emission", None)
    if family.passive and built.model.initial_emission is emission:
        pseudocounts.pop("initial_emission", None)
    return replace(family, pseudocounts=pseudocounts)


def _layout(built: BuiltModel) -> TableLayout | None:
    """The layout of the model's dense tables, if it is small enough for the NumPy engine."""
    kernel = built.model.kernel
    if isinstance(kernel, MeasuredKernel) or not has_plain_tables(built.model):
        return None
    actions, states, _ = kernel.sizes
    if not is_small(Sizes(actions=actions, states=states, outcomes=kernel.outcomes)):
        return None
    return TableLayout.of(tables_of(*built), reward_values_of(built.model))
