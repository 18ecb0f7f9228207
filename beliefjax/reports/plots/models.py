"""Plots of a model, and of the search that fitted it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.ticker import MaxNLocator

from beliefjax.learn.fitted import Fitted
from beliefjax.learn.search import SAME
from beliefjax.model.kernels import JointKernel
from beliefjax.model.pomdp import POMDP
from beliefjax.reports.plots.canvas import BLUE, GREY, Plot, canvas, label, legend

_MOST_ACTIONS, _MOST_CELLS, _MOST_NAMED, _MOST_WRITTEN = 4, 100, 12, 6


def _matrices(model: POMDP) -> list[list[np.ndarray]]:
    """The corners of the first transitions, and of the first emissions."""
    if isinstance(model.kernel, JointKernel):
        table = np.asarray(model.kernel.probabilities[:_MOST_ACTIONS], float)
        seen = table.sum(axis=(1, 4))
        banks: Any = [table.sum(axis=(3, 4)), seen / seen.sum(axis=2, keepdims=True).clip(1e-300)]
    else:
        banks = [model.kernel.transition.on_host(), model.kernel.emission.on_host()]
    corners = ([one[:_MOST_CELLS, :_MOST_CELLS] for one in bank[:_MOST_ACTIONS]] for bank in banks)
    return [[scipy.sparse.csr_array(one).toarray() for one in bank] for bank in corners]


def _heat(axes: Any, matrix: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> Any:
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for axis, names, turn in ((axes.yaxis, rows, 0), (axes.xaxis, columns, 40)):
        if len(names) <= _MOST_NAMED:
            texts = [label(name, 16) for name in names]
            slant = {"rotation": turn, "ha": "right"} if max(map(len, texts)) > 3 else {}
            axis.set_ticks(range(len(names)), texts, size=8, **slant)
    if max(matrix.shape) <= _MOST_WRITTEN:
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if value > 0.55 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", size=7, color=colour)
    return image


def kernels(found: POMDP | Fitted, model: POMDP | None) -> Plot:
    """The transition and the emission of each action."""
    own = found.model if isinstance(found, Fitted) else found
    (moves, emits), notes = _matrices(own), []
    if len(own.actions) > len(moves) or max(own.kernel.sizes[1:]) > _MOST_CELLS:
        notes.append(
            f"At most {_MOST_ACTIONS} actions and {_MOST_CELLS} rows or columns are drawn."
        )
    if isinstance(own.kernel, JointKernel):
        notes.append("These are margins of a joint kernel; the emission takes all states as even.")
    if isinstance(found, Fitted):
        notes += ["Hidden states are known only up to their order.", *found.notes]
    else:
        notes.append("The probabilities are the model's own, and nothing has checked them on data.")
    title = "Fitted kernels" if isinstance(found, Fitted) else "The model's kernels"
    figure, axes = canvas(title, [" ".join(notes)], 2, len(moves), 5, sharey=True)
    for action, (above, below) in enumerate(axes.T):
        image = _heat(above, moves[action], own.states, own.states)
        _heat(below, emits[action], own.states, own.observations)
        above.set_title(label(own.actions[action], 20) if len(own.actions) > 1 else "", size=10)
        above.set_xlabel("next state")
        below.set_xlabel("observation")
    axes[0, 0].set_ylabel("state")
    axes[1, 0].set_ylabel("next state" if len(own.actions) > 1 else "state")
    figure.colorbar(image, ax=axes, label="probability", aspect=40)
    return figure


def restarts(found: Fitted, model: POMDP | None) -> Plot:
    """How far each start ended from the best."""
    finalists, dropped = (np.sort(one[np.isfinite(one)]) for one in found._shortfalls)
    notes = [
        f"{found.reached_best} of the {len(finalists)} starts that were followed to the end came "
        f"within {SAME} of the best. The others are drawn where they were dropped, against the "
        "best before the last climb. No number of starts proves that there is no better optimum."
    ]
    figure, ((axes,),) = canvas("Restarts", [*notes, found.assumption], height=2.6)
    ranks = np.arange(len(finalists) + len(dropped)) + 1
    dots = axes.plot(ranks[: len(finalists)], finalists, "o", color=BLUE)
    dots += axes.plot(ranks[len(finalists) :], dropped, "o", color=GREY, fillstyle="none", ms=4)
    axes.set_yscale("symlog", linthresh=SAME)
    axes.set_ylim(-SAME / 2, 3 * np.concatenate([finalists, dropped, [SAME]]).max())
    axes.set(xlabel="start, by rank", ylabel="nats short of the best")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(axes, dots, ["followed to the end", "dropped"])
    return figure
