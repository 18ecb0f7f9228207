"""The checks of a fit whose likelihood includes the choices of a soft-optimal agent.

Choices never identify every reward: they stay the same if a constant is added to all the rewards,
or if the rewards and the temperature are scaled together. So such a fit tests its own information.
"""

import warnings

import jax
import numpy as np

from beliefjax.errors import InputError
from beliefjax.learn.fitted import Fitted
from beliefjax.learn.information import MAX_PROBED_PARAMETERS
from beliefjax.learn.uncertainty import standard_errors
from beliefjax.model.names import listing


def check_agent(agent: object, behaviour: object, row_covariates: tuple[str, ...]) -> None:
    """Refuse arguments of `fit_parameters` that cannot go with an agent."""
    if not callable(agent):
        raise InputError(
            "agent must be a function of the parameters, such as "
            "lambda p: soft_policy(build(p), temperature, horizon)"
        )
    if behaviour is not None:
        raise InputError("behaviour and agent both say who chose the actions; give one of them")
    if row_covariates:
        raise InputError(
            "an agent plans in one model, so it cannot have a model for each row; give covariates "
            "as arrays with a row for each episode"
        )


def warn_if_unidentified(fitted: Fitted) -> None:
    """Name the parameters whose standard errors are infinite."""
    if not fitted.converged or fitted.free_parameters > MAX_PROBED_PARAMETERS:
        return
    unidentified = [
        f"parameters{jax.tree_util.keystr(path)}"
        for path, errors in jax.tree.leaves_with_path(standard_errors(fitted).errors)
        if np.isinf(errors).any()
    ]
    if unidentified:
        warnings.warn(
            f"the log does not identify {listing(unidentified)}: other values make it as likely. "
            "Choices cannot show a constant that is added to all the rewards, or a factor that "
            "they share with the temperature; fix more of them, or give a prior",
            stacklevel=3,
        )
