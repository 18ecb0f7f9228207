"""A stochastic controller's tables, as heat maps."""

import numpy as np

from beliefjax.model.pomdp import POMDP
from beliefjax.policies.stochastic_controller import StochasticController
from beliefjax.reports.frames import labels_or_indices, outcome_labels
from beliefjax.reports.plots.canvas import Plot, label, new_grid
from beliefjax.reports.plots.models import heat_map

_MAX_OUTCOMES = 7
_COLUMNS = 4


def plot_probabilities(controller: StochasticController, model: POMDP | None) -> Plot:
    """Each node's actions; and after each outcome its next nodes, averaged over those actions."""
    actions = np.asarray(controller.action_probabilities)
    successors = np.einsum("na,nazm->znm", actions, controller.successor_probabilities)
    outcomes = outcome_labels(controller, model)
    notes = ["A row is a node. Its next nodes are averaged over its actions."]
    if len(outcomes) > _MAX_OUTCOMES:
        notes.append(f"These are the first {_MAX_OUTCOMES} of {len(outcomes):,} outcomes.")
    nodes = [str(node) for node in range(len(controller))]
    tables = [("action", actions, labels_or_indices(model, "actions", actions.shape[1]))]
    for outcome, table in zip(outcomes[:_MAX_OUTCOMES], successors, strict=False):
        tables.append((f"next node after {outcome}", table, nodes))
    rows, columns = -(-len(tables) // _COLUMNS), min(len(tables), _COLUMNS)
    figure, panels = new_grid(
        "The controller's probabilities", notes, rows=rows, columns=columns, height=2.6 * rows
    )
    for axes, (title, table, names) in zip(panels.flat, tables, strict=False):
        image = heat_map(axes, table, nodes, names)
        axes.set_title(label(title, 32), size=9)
    for axes in panels.flat[len(tables) :]:
        axes.axis("off")
    figure.colorbar(image, ax=panels, label="probability")
    return figure
