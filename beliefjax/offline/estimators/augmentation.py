"""The next state's value under censoring, by augmented inverse probability weighting.

A censored decision has no V_{t+1}. With m a prediction of it, and c = 1 / (1 − h) for a record that
goes on and 0 for one that stops,

    m + c (V_{t+1} − m)

has the mean of V_{t+1} if either m or the hazard h is right. So the doubly robust and marginalised
estimators bootstrap past a time-out, and do not take it for an end.
"""

import numpy as np
from jax.tree_util import Partial

from beliefjax.offline.data.censoring import ByEdge
from beliefjax.offline.data.columns import Column, Piece, Values
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.edges import TERMINAL
from beliefjax.offline.data.mergeable import group_totals
from beliefjax.offline.nuisance.empirical_mdp import mean_or


def past_censoring(dataset: Dataset, next_values: Column) -> Column:
    """Augment V_{t+1}. m is its mean given the next state or the cell; failing those, the step."""
    censoring = dataset.censoring
    if censoring is None:
        return next_values
    edges = dataset.edges
    value_sums = dataset.edge_sums(next_values)
    continuing = ~edges.censored & (edges.next_state != TERMINAL)
    sums, counts = value_sums * continuing, dataset.edge_totals().counts * continuing
    predictions = np.zeros(len(sums))
    step = edges.cell // dataset.shape.pairs
    step_and_next_state = step * (dataset.shape.states + 1) + edges.next_state + 1
    for strata in (step, step_and_next_state if censoring.shows_next_state else edges.cell):
        predictions = mean_or(group_totals(sums, strata), group_totals(counts, strata), predictions)
    return Partial(_augmented, predictions, censoring.weights, dataset.edge_of, next_values)


def _augmented(
    predictions: ByEdge, weights: ByEdge, edge_of: Column, next_values: Column, piece: Piece
) -> Values:
    edge = edge_of(piece)
    return predictions[edge] + weights[edge] * (next_values(piece) - predictions[edge])
