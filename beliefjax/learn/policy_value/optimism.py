"""The optimism of a policy's fitted value, when the policy was chosen on the same fit.

With π(θ) the optimal policy of the model θ, it is E[V(θ̂, π(θ̂)) − V(θ, π(θ̂))]: the covariance
between the choice and the fit's error. A parametric bootstrap estimates it. It solves again at
θ* = θ̂ + α ε, for draws ε of the error, and takes

    E[ V(θ*, π(θ*)) − V(θ*, π(θ̂))  +  V(θ̂, π(θ̂)) − V(θ̂, π(θ*)) ] / α²,

which is what the new choice seems to gain, plus what it really loses.

Source: Efron (2004), "The estimation of prediction error: covariance penalties and
cross-validation", which also shrinks the draws.

The plain bootstrap has α = 1. Where actions are truly tied, the fit has already told them apart by
chance, and the estimate finds only the share 1 / √(1 + α²) of the optimism. A smaller α has less of
that bias, and more variance.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Array

from beliefjax.compute.program_cache import jit_large
from beliefjax.differentiable.controller_value import controller_value
from beliefjax.differentiable.evaluation.policies import ControllerPolicy
from beliefjax.differentiable.pbvi import pbvi
from beliefjax.learn.policy_value.distribution import Directions, antithetic_draws
from beliefjax.learn.policy_value.model_function import ModelFunction, model_at
from beliefjax.learn.policy_value.parameters import Vector, in_range
from beliefjax.model.by_step import depends_on_step
from beliefjax.model.names import Names
from beliefjax.model.pomdp import POMDP

_SHRINKAGE = 0.7
_PAIRS = 16
_NODES = 16
"""A small controller will do: the estimate is a difference of differences, in which what the
controller falls short of the optimum cancels."""
_NEGLIGIBLE_WEIGHT = 0.02
"""If later steps have less of the discounted weight, the optimism is that of an endless run."""


def optimism(
    model_of: ModelFunction,
    root: Directions,
    chosen: ControllerPolicy,
    horizon: int | None,
    seed: int,
) -> float:
    """That of solving with the horizon and the cells of `chosen`. The covariance is root' root."""
    estimate = model_of.parameters.estimate

    def model_after(step: Vector | float) -> POMDP:
        # Without labels, all models of one shape share their programs.
        model = model_at(model_of, in_range(model_of.parameters, estimate + step))
        return replace(model, names=Names())

    fitted = model_after(0)
    discount = float(fitted.discount)
    is_endless = discount < 1 and not depends_on_step(fitted)
    solved_for = chosen.horizon or (None if is_endless else horizon)
    if solved_for is None and discount ** (horizon or 0) < _NEGLIGIBLE_WEIGHT:
        horizon = None
    solve = partial(pbvi, key=seed, horizon=solved_for, nodes=_NODES, partition=chosen.partition)
    value = partial(_value, horizon=horizon)
    first = solve(fitted).graph
    first_value = float(value(fitted, first))

    def gain_and_loss(error: Vector) -> float:
        drawn = model_after(_SHRINKAGE * error)
        again = solve(drawn)
        at_draw = again.value if horizon == solved_for else value(drawn, again.graph)
        gain = float(at_draw) - float(value(drawn, first))
        return gain + first_value - float(value(fitted, again.graph))

    gaps = [gain_and_loss(error) for error in antithetic_draws(root, _PAIRS, seed)]
    return max(float(np.mean(gaps)) / _SHRINKAGE**2, 0.0)


@jit_large
def _value(model: POMDP, controller: ControllerPolicy, *, horizon: int | None) -> Array:
    return controller_value(model, controller, horizon=horizon)
