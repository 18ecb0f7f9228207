"""What a row says of the state beside its channels, and the result that both engines give."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from beliefjax.data.failures import FAILED
from beliefjax.learn.families.measured.categorical import Labels
from beliefjax.learn.families.measured.family import Blocks, MeasuredFamily
from beliefjax.learn.families.measured.rows import NO_ACTION, Rows
from beliefjax.learn.points import Values


class Expectations(NamedTuple):
    """The result of an E-step. That of a log is the sum of those of its episodes."""

    values: Values
    statistics: Blocks


def measured_rows(family: MeasuredFamily, rows: Rows) -> Float[np.ndarray, "1 row"]:
    """1 where any channel is seen, and otherwise 0."""
    values = [rows.values[name] for part in family.parts for name in part.channels]
    return np.where(np.isnan(values).all(axis=0, keepdims=True), 0.0, 1.0)


def actions_as_labels(family: MeasuredFamily, rows: Rows) -> Labels | None:
    """None unless a behaviour policy makes them evidence."""
    if family.behaviour is None:
        return None
    actions = np.where(rows.action == NO_ACTION, np.nan, rows.action)
    return Labels.of(actions, len(family.transition.allowed), np.ones((1, rows.size)))


def ruled_out(family: MeasuredFamily, rows: Rows) -> Bool[np.ndarray, "state row"] | None:
    """The states that a known state or a record of failure excludes; None if there are none."""
    state = np.arange(family.states + family.fails)[:, None]
    excluded = (rows.known_state >= 0) & (state != rows.known_state)
    if family.fails:
        # The failed state is ruled out unless the row is one of failure, or was not recorded.
        failed = rows.values[FAILED.name]
        excluded |= np.where(state == family.states, failed == 0, failed == 1)
    return excluded if excluded.any() else None
