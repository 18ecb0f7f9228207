"""The function from a fit's parameters to the model in which a policy acts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from beliefjax.compute.program_cache import jit_small
from beliefjax.learn.policy_value.parameters import Parameters
from beliefjax.model.decisions import Action
from beliefjax.model.pomdp import POMDP


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class ModelFunction:
    """The fitted model, with the actions and the discount that were given after the fit."""

    parameters: Parameters
    discount: Float[np.ndarray, ""] | None
    """In place of the fitted model's."""
    declarations: tuple[str, ...] = field(metadata={"static": True})
    """The argument of each call of `with_actions` since the fit, from `declaration`."""

    def __call__(self, parameters: Array) -> POMDP:
        model = self.parameters.build(parameters)
        for actions in self.declarations:
            model = model.with_actions(json.loads(actions))
        if self.discount is None:
            return model
        return replace(model, discount=jnp.asarray(self.discount))


@jit_small
def model_at(model_of: ModelFunction, parameters: Array) -> POMDP:
    """`model_of(parameters)`, compiled."""
    return model_of(parameters)


def declaration(model: POMDP, actions: Mapping[str, Action | Mapping[str, Any]]) -> str:
    """The argument of `model.with_actions` as JSON, which can be stored, and can key a program."""

    def by_name(given: object) -> object:
        # JSON's keys are text, so a state's index would pass for a name.
        if not isinstance(given, Mapping):
            return given
        return {
            key if isinstance(key, str) else model.states[key]: entry
            for key, entry in given.items()
        }

    fields = {
        name: {key: by_name(given) for key, given in vars(Action.of(action)).items()}
        for name, action in actions.items()
    }
    return json.dumps(fields, default=lambda numbers: np.asarray(numbers).tolist())
