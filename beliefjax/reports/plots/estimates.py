"""Plots of values from logged data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from beliefjax.model.pomdp import POMDP
from beliefjax.offline.results import Evaluation
from beliefjax.offline.sensitivity import MODEL
from beliefjax.offline.weights import HEAVIEST
from beliefjax.reports.plots.canvas import BLUE, GREY, RED, Plot, canvas, legend, rows_named
from beliefjax.reports.quantities import Quantity, Valued, values_of

_MOST_ROWS, _MOST_LACKS, _GAMMAS = 90, 10, 9


def assumed(*found: Valued) -> list[str]:
    """The notes under a plot."""
    said = dict.fromkeys(f"Warning: {x}" for one in found for x in one.warnings)
    return [*said, "Assumed: " + " ".join(dict.fromkeys(x for y in found for x in y.assumptions))]


def forest(axes: Any, rows: Sequence[Quantity]) -> None:
    """A dot and a line for each. Bounds are a bar, which leaves the axes where it has no end."""
    numbers = np.array([row[1:] for row in rows], float)
    finite = numbers[np.isfinite(numbers)]
    least, most = (finite.min(), finite.max()) if len(finite) else (0, 1)
    margin = 0.08 * (most - least) + 1e-6 * abs(most) or 1
    for place, (value, *ends) in enumerate(numbers.clip(least - 2 * margin, most + 2 * margin)):
        colour = GREY if rows[place].quantity == "logged" else RED if np.isnan(value) else BLUE
        width = 9 if np.isnan(value) else 2
        axes.plot(ends, [place] * 2, color=colour, lw=width, solid_capstyle="butt")
        axes.plot(value, place, "o", color=colour)
    axes.set_xlim(least - margin, most + margin)
    axes.grid(axis="x", color="#e4e4e4")
    rows_named(axes, [row.quantity for row in rows])


def _is_far(one: Quantity, others: Sequence[Quantity]) -> bool:
    """Whether drawing it too would shrink their intervals to dots."""
    numbers = np.array([row[1:] for row in others], float)
    if not len(numbers := numbers[np.isfinite(numbers)]):
        return False
    return bool(np.abs(numbers - one.value).min() > 8 * np.ptp(numbers) > 0)


def estimates(found: Valued | dict[str, Valued], model: POMDP | None) -> Plot:
    """Each estimate of the value with its interval, or else the bounds."""
    rows, every = (
        values_of(found)[:_MOST_ROWS],
        found.values() if isinstance(found, dict) else [found],
    )
    known = any(one.identified for one in every)
    title = "Estimates, with intervals" if known else "Not identified: bounds alone"
    notes = assumed(*every)
    if rows[-1].quantity == "logged" and _is_far(rows[-1], rows[:-1]):
        notes.insert(0, f"The logged policy's value, {rows.pop().value:.6g}, is off the axis.")
    figure, ((axes,),) = canvas(title, notes, height=0.9 + 0.27 * len(rows))
    forest(axes, rows)
    axes.set_xlabel("value")
    return figure


def weights(found: Evaluation, model: POMDP | None) -> Plot:
    """The share of all weight that the heaviest episodes hold."""
    facts = found.coverage
    said = (
        f"The effective sample size is {facts.effective_sample_size:,.0f}. The largest weight is "
        f"{facts.largest_weight:.4g}; the mean is {facts.mean_weight:.3g}; it should be 1."
    )
    figure, ((axes,),) = canvas("Importance weights", [said, *assumed(found)], height=2.6)
    lines = axes.plot(HEAVIEST, found._weight_shares, color=BLUE, lw=2)
    lines += axes.plot([0, 1], [0, 1], "--", color=GREY)
    legend(axes, lines, ["these weights", "equal weights"])
    axes.set(xlabel="the heaviest episodes", ylabel="their share of the weight")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure


def coverage(found: Evaluation, model: POMDP | None) -> Plot:
    """Concentrability by step, and the actions that the log lacks."""
    facts = found.coverage
    ratios, lacks = facts.concentrability, facts.lacking[:_MOST_LACKS]
    said = (
        "C is the greatest ratio of the target's visits to the log's, over the pairs seen. The "
        f"target takes an action that the log lacks with probability {facts.lacking_mass:.3g}."
    )
    figure, (axes,) = canvas("Coverage", [said, *assumed(found)], 1, 1 + bool(lacks), 2.6)
    axes[0].plot(ratios, ".-", color=BLUE)
    axes[0].set(xlabel="step", ylabel="concentrability, C", ylim=(0, 1.1 * max(*ratios, 1)))
    axes[0].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for panel in axes[1:]:
        panel.barh(range(len(lacks)), [one.mass for one in lacks], 0.5, color=RED)
        rows_named(panel, [f"{x.action} at {x.observation or 'nothing seen'}" for x in lacks])
        panel.set_xlabel("chance that it is the first one lacking")
    return figure


def sensitivity(found: Evaluation, model: POMDP | None, gamma: float = 3) -> Plot:
    """The bounds on snpdis, for hidden confounding of up to `gamma`."""
    last = found.sensitivity(gamma)
    gammas = np.geomspace(1, gamma, _GAMMAS)
    lower, upper = np.transpose([*map(found.sensitivity, gammas[:-1]), last])
    notes = [f"Assumed: {MODEL} The bounds leave out sampling error."]
    figure, ((axes,),) = canvas("Sensitivity to hidden confounding", notes, height=2.6)
    band = axes.fill_between(gammas, lower, upper, color=BLUE, alpha=0.35)
    line = axes.axhline(found.logged.value, color=GREY, ls="--")
    legend(axes, [band, line], ["the target", "the logged policy"])
    axes.set(xlabel="Γ", ylabel="value")
    return figure
