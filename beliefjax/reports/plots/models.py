"""Plots of a model's transition and emission matrices, and of the restarts that fitted it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from beliefjax.errors import InputError
from beliefjax.learn.fitted import Fitted
from beliefjax.learn.restarts.multistart import SAME_OPTIMUM
from beliefjax.learn.uncertainty import Uncertainty
from beliefjax.model.kernels import JointKernel
from beliefjax.model.measurements.transitions import Varying
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP
from beliefjax.reports.model_tables import Matrix, emission_matrices, transition_matrices
from beliefjax.reports.parameters import uncertainty_frame
from beliefjax.reports.plots.canvas import (
    BLUE,
    GREY,
    LIGHT_GREY,
    Plot,
    add_legend,
    annotate_probabilities,
    label,
    label_rows,
    new_grid,
    new_plot,
)

_MAX_ACTIONS = 4
_MAX_SIDE = 100
"""The rows and columns of a matrix that are drawn."""
_MAX_LABELLED_SIDE = 12
_MAX_ANNOTATED_SIDE = 6
_MAX_TABLES = 6
_MAX_INTERVALS = 54


def plot_kernels(result: POMDP | Fitted, model: POMDP | None) -> Plot:
    """Heat maps of each action's transition matrix, and beneath it its emission matrix."""
    plotted = result.model if isinstance(result, Fitted) else result
    transitions = transition_matrices(plotted, _MAX_ACTIONS, _MAX_SIDE)
    # The emission of measurements has a plot of its own.
    emissions = [] if plotted.channels else emission_matrices(plotted, _MAX_ACTIONS, _MAX_SIDE)
    title = "Fitted kernels" if isinstance(result, Fitted) else "The model's kernels"
    notes = [" ".join(_kernel_notes(result, plotted))]
    rows, height = (2, 5) if emissions else (1, 3.2)
    figure, panels = new_grid(
        title, notes, rows=rows, columns=len(transitions), height=height, sharey=True
    )
    has_actions = len(plotted.actions) > 1
    for action, above in enumerate(panels[0]):
        image = heat_map(above, transitions[action], plotted.states, plotted.states)
        above.set_title(label(plotted.actions[action], 20) if has_actions else "", size=10)
        above.set_xlabel("next state")
    panels[0, 0].set_ylabel("state")
    if emissions:
        for below, emission in zip(panels[1], emissions, strict=True):
            heat_map(below, emission, plotted.states, plotted.observations)
            below.set_xlabel("observation")
        panels[1, 0].set_ylabel("next state" if has_actions else "state")
    figure.colorbar(image, ax=panels, label="probability", aspect=40)
    return figure


def plot_restarts(fitted: Fitted, model: POMDP | None) -> Plot:
    """How far below the best log-likelihood each restart ended."""
    completed = _sorted_finite(fitted.shortfalls.finalists)
    dropped = _sorted_finite(fitted.shortfalls.eliminated)
    note = (
        f"Of the {len(completed)} restarts that were run to the end, {fitted.reached_best} came "
        f"within {SAME_OPTIMUM} of the best log-likelihood. Successive halving stopped the others "
        "early; each is drawn where it stopped, relative to the best before the final "
        "optimisation. No number of restarts proves that this optimum is the global one."
    )
    figure, axes = new_plot("Restarts", [note, f"Assumed: {fitted.assumption}"], height=2.6)
    ranks = np.arange(1, len(completed) + len(dropped) + 1)
    dots = axes.plot(ranks[: len(completed)], completed, "o", color=BLUE)
    dots += axes.plot(ranks[len(completed) :], dropped, "o", color=GREY, fillstyle="none", ms=4)
    axes.set_yscale("symlog", linthresh=SAME_OPTIMUM)
    axes.set_ylim(-SAME_OPTIMUM / 2, 3 * np.concatenate([completed, dropped, [SAME_OPTIMUM]]).max())
    axes.set(xlabel="restart, by rank", ylabel="log-likelihood below the best")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(axes, dots, ["run to the end", "stopped early"])
    return figure


def plot_intervals(uncertainty: Uncertainty, model: POMDP | None, table: str | None = None) -> Plot:
    """The confidence intervals of the first tables, or of one; each table has its own scale."""
    by_table = defaultdict(list)
    for row in uncertainty_frame(uncertainty, model).to_pylist():
        if row["standard_error"] is not None and 0 < row["standard_error"] < np.inf:
            by_table[row["table"]].append(row)
    if table is not None and table not in by_table:
        raise InputError(
            f"table is {table!r:.40}; those with intervals are {listing(list(by_table))}"
        )
    names = list(by_table)[:_MAX_TABLES] if table is None else [table]
    most = _MAX_INTERVALS // max(len(names), 1)
    notes = [uncertainty.statement, "Entries on a boundary, or not identified, have no interval."]
    if len(names) < len(by_table) or any(len(by_table[name]) > most for name in names):
        notes.append("Not all are drawn: the option table names one, and to_frame() has them all.")
    heights = [0.75 + 0.17 * len(by_table[name][:most]) for name in names] or [1.0]
    figure, panels = new_grid(
        "The parameters' confidence intervals",
        [" ".join(notes)],
        rows=len(heights),
        height=sum(heights),
        height_ratios=[height - 0.6 for height in heights],
    )
    for axes, name in zip(panels[:, 0], names, strict=False):
        rows = by_table[name][:most]
        ends = [[row[end] for row in rows] for end in ("lower", "upper")]
        axes.hlines(range(len(rows)), *ends, color=BLUE, lw=4)
        label_rows(axes, [_entry_name(row, model) for row in rows])
        axes.set_title(label(name, 60), size=10, loc="left")
        axes.grid(axis="x", color=LIGHT_GREY)
    return figure


def _entry_name(row: Mapping[str, Any], model: POMDP | None) -> str:
    """Without a model's only action, or an entry that repeats its table's name."""
    given, entry = row["given"], row["entry"]
    if model is not None and len(model.actions) == 1:
        given = given.removeprefix(f"{model.actions[0]}, ")
    return given if row["table"].endswith(f".{entry}") else " → ".join(filter(None, (given, entry)))


def _sorted_finite(values: Float[np.ndarray, " restart"]) -> Float[np.ndarray, " finite"]:
    return np.sort(values[np.isfinite(values)])


def _kernel_notes(result: POMDP | Fitted, model: POMDP) -> list[str]:
    notes = []
    if len(model.actions) > _MAX_ACTIONS or max(model.kernel.sizes[1:]) > _MAX_SIDE:
        notes.append(f"At most {_MAX_ACTIONS} actions and {_MAX_SIDE} rows or columns are drawn.")
    if isinstance(model.kernel, JointKernel):
        notes.append(
            "These are marginals of a joint kernel; the emission is for a uniformly distributed "
            "previous state."
        )
    elif isinstance(transition := model.kernel.transition, Varying):
        notes.append(f"The transition is drawn with {listing(transition.covariates)} at 0.")
    if isinstance(result, Fitted):
        notes.append("Hidden states are identified only up to a permutation.")
        notes += [note for note in result.notes if note != result.assumption]
        notes.append(f"Assumed: {result.assumption}")
    else:
        notes.append("These probabilities are as given, and have not been checked against data.")
    return notes


def heat_map(
    axes: Axes, matrix: Matrix, row_names: Sequence[str], column_names: Sequence[str]
) -> AxesImage:
    """A matrix of probabilities, with its names and its entries where there is room for them."""
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    _label_ticks(axes.yaxis, row_names, rotation=0)
    _label_ticks(axes.xaxis, column_names, rotation=40)
    if max(matrix.shape) <= _MAX_ANNOTATED_SIDE:
        annotate_probabilities(axes, matrix)
    return image


def _label_ticks(axis: Axis, names: Sequence[str], rotation: int) -> None:
    if len(names) > _MAX_LABELLED_SIDE:
        return
    labels = [label(name, 16) for name in names]
    are_long = max(map(len, labels)) > 3
    slant: dict[str, Any] = {"rotation": rotation, "ha": "right"} if are_long else {}
    axis.set_ticks(range(len(names)), labels, size=8, **slant)
