"""Plots of a policy's value under a fitted model."""

import numpy as np

from beliefjax.learn.policy_value.results import ValueInterval
from beliefjax.model.pomdp import POMDP
from beliefjax.reports.plots.canvas import BLUE, GREY, RED, Plot, label_rows, new_plot
from beliefjax.reports.plots.estimates import forest_plot
from beliefjax.reports.quantities import Quantity

_MAX_LABEL = 56


def plot_value(interval: ValueInterval, model: POMDP | None) -> Plot:
    """The estimate and its interval, beside the value in the fitted model."""
    quantities = [
        Quantity("with the fit's error", interval.value, interval.lower, interval.upper),
        Quantity("in the fitted model", interval.fitted_value),
    ]
    notes = [*(f"Warning: {text}" for text in interval.warnings), interval.statement]
    figure, axes = forest_plot("The policy's value", notes, quantities)
    axes.set_xlabel("value")
    return figure


def plot_effects(interval: ValueInterval, model: POMDP | None) -> Plot:
    """A tornado plot. The bar of a parameter that is not identified leaves the axes."""
    effects = np.array([each.effect for each in interval.sensitivities])
    is_known = np.isfinite(effects)
    limit = 1.1 * np.abs(effects[is_known]).max(initial=0) or 1
    notes = ["Errors are correlated, so these effects may partly cancel."]
    if not is_known.all():
        notes.append("The log does not identify the parameters in red.")
    title = "The parameters that the value is most sensitive to"
    figure, axes = new_plot(title, notes, height=0.9 + 0.27 * len(effects))
    colours = [BLUE if known else RED for known in is_known]
    axes.barh(range(len(effects)), effects.clip(-limit, limit), color=colours)
    axes.axvline(0, color=GREY, lw=1)
    axes.set(xlim=(-limit, limit), xlabel="change in value for a rise of one standard error")
    label_rows(axes, [each.parameter for each in interval.sensitivities], _MAX_LABEL)
    return figure
