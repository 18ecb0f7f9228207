"""The propensity β(a_t|h_t) of each logged action: from a table, from the log, or estimated.

The propensity model is tabular. It is the frequency of the action among the other decisions at that
state and step (leave-one-out cross-fitting), shrunk toward a model p of their main effects:

    β(a|s,t) = (N(t,s,a) − 1 + κ p(a|s,t)) / (N(t,s) − 1 + κ),    p(a|s,t) ∝ f(s,a) g(t,a)

The strength κ is chosen by held-out likelihood. The inverse of a noisy frequency is too large on
average, and that bias compounds over the steps. So the model is then calibrated: the odds against
each action in each state are rescaled until Σ 1/β, over the decisions that took it, is the number
of decisions that could have. For calibrated estimation, see Tan (2020), "Regularized calibrated
estimation of propensity scores with model misspecification and high-dimensional data".
"""

from functools import partial

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Int

from beliefjax.compute.ragged import ranges, unique_counts
from beliefjax.errors import InputError
from beliefjax.offline.data.columns import Column, Piece, Values, cached_per_piece
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.mergeable import TINY, KeyedSums, group_totals
from beliefjax.offline.data.setting import Table, TableShape
from beliefjax.offline.data.transitions import PerDecision, Transitions
from beliefjax.offline.nuisance.frequencies import PRIOR_STRENGTHS

_TABLE_TOLERANCE = 0.0051
"""A logged propensity may be the table's, rounded to two decimals."""
_MAX_EXPECTED_ABSENT = 5
"""An action that is absent from a step where it was expected more often was not available there."""
_PRIOR_COUNT = 10
"""The number of decisions that is added to both sides of a step's factor, to shrink it."""

Cells = Int[np.ndarray, " cell"]
ByCell = Float[np.ndarray, " cell"]


def propensities_of(dataset: Dataset, behaviour: Table | None) -> Column:
    """Take them from the behaviour table, or else from the log's column, or else estimate them."""
    if behaviour is not None:
        return _from_table(dataset, behaviour)
    if "propensity" in dataset.log.columns:
        return Partial(_logged)
    if dataset.log.passive:
        raise InputError(
            "the log has neither actions nor propensities; it needs one of those columns"
        )
    return cached_per_piece(_propensity_model(dataset))


def _logged(piece: Piece) -> Values:
    return piece.columns["propensity"]


def _tabulated(behaviour: Table, piece: Piece) -> Values:
    return behaviour[piece.time, piece.state, piece.action]


def _propensity_model(dataset: Dataset) -> Column:
    """Fit the model in one pass, and return its predictions."""
    if dataset.device is not None and dataset.fits_tables:
        shown, table = np.flatnonzero(dataset.counts), np.ones(dataset.shape)
        table.put(shown, _calibrated_frequencies(shown, dataset.counts.take(shown), dataset.shape))
        return Partial(_tabulated, table)

    def count(piece: Transitions) -> KeyedSums:
        cells, _, counts = unique_counts(piece.cell)
        return KeyedSums(keys=cells, sums=counts)

    counts = dataset.total_on_host(count)
    fitted = _calibrated_frequencies(counts.keys, counts.sums, dataset.shape)

    def predict(piece: Transitions) -> PerDecision:
        cells, cell_of_decision, _ = unique_counts(piece.cell)
        return fitted[np.searchsorted(counts.keys, cells)][cell_of_decision]

    return predict


def _calibrated_frequencies(shown: Cells, shown_counts: ByCell, shape: TableShape) -> ByCell:
    """β in each of the cells that the log shows."""
    cells = _with_other_actions(shown, shape)
    is_shown = np.searchsorted(cells, shown)
    counts = np.bincount(is_shown, shown_counts, len(cells))
    step, state, action = np.unravel_index(cells, shape)
    pair, step_and_action = cells % shape.pairs, step * shape.actions + action

    at_step = group_totals(counts, cells // shape.actions)
    pooled = group_totals(counts, pair) / group_totals(counts, state)
    expected = group_totals(at_step * pooled, step_and_action)
    prior = (
        pooled * (group_totals(counts, step_and_action) + _PRIOR_COUNT) / (expected + _PRIOR_COUNT)
    )
    prior /= group_totals(prior, cells // shape.actions)
    others, trials = (counts - 1).clip(0), at_step - 1
    shrunk = ((others + each * prior) / (trials + each) for each in PRIOR_STRENGTHS)
    odds = 1 / max(shrunk, key=lambda frequencies: counts @ np.log(frequencies)) - 1

    is_available = (counts > 0) | (at_step * pooled <= _MAX_EXPECTED_ABSENT)
    declined = (at_step - counts) * is_available
    odds *= group_totals(declined, pair) / group_totals(counts * odds, pair).clip(TINY)
    return 1 / (1 + odds[is_shown])


def _with_other_actions(cells: Cells, shape: TableShape) -> Cells:
    """At each of their steps and states, every action that any step shows in that state."""
    visited, pairs = np.unique(cells // shape.actions), np.unique(cells % shape.pairs)
    state = visited % shape.states
    first, end = np.searchsorted(pairs // shape.actions, [state, state + 1])
    owner, pair = ranges(first, end - first)
    return visited[owner] * shape.actions + pairs[pair] % shape.actions


def _from_table(dataset: Dataset, behaviour: Table) -> Column:
    """Look the propensities up, and refuse a table that the log contradicts."""
    if dataset.device is None or not dataset.fits_tables:
        return cached_per_piece(partial(_checked, behaviour))
    if dataset.total(_is_contradicted, behaviour):
        dataset.total_on_host(lambda piece: _checked(behaviour, piece).size)
    return Partial(_tabulated, behaviour)


def _contradictions(tabulated: Values, piece: Piece) -> Values:
    contradicted = tabulated == 0
    if (logged := piece.columns.get("propensity")) is not None:
        contradicted |= abs(logged - tabulated) > _TABLE_TOLERANCE
    return contradicted


def _is_contradicted(behaviour: Table, piece: Piece) -> bool:
    return piece.any(_contradictions(_tabulated(behaviour, piece), piece))


def _checked(behaviour: Table, piece: Transitions) -> PerDecision:
    tabulated = _tabulated(behaviour, piece)
    if (contradicted := _contradictions(tabulated, piece)).any():
        decision = int(contradicted.argmax())
        if tabulated[decision]:
            claim = f"gives this action the probability {tabulated[decision]:.6g}"
        else:
            claim = "omits this action or gives it the probability 0"
        piece.refuse(decision, f"the behaviour table {claim}, which the log contradicts")
    return tabulated
