"""What a policy would earn, given the error of the fit, and on which parameters that rests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from beliefjax.reports.answer import Answer
from beliefjax.reports.text import rounded_value_text

if TYPE_CHECKING:
    from beliefjax.learn.policy_value.results import ValueInterval

_MAX_NAMED = 3


def interval_answer(interval: ValueInterval) -> Answer:
    """The interval, and the parameters whose errors move the value most."""
    if interval.identified:
        earned = rounded_value_text(interval.value, (interval.lower, interval.upper))
        line = (
            f"Allowing for the fit's error, the policy's value is {earned}, with a "
            f"{100 * interval.level:g}% interval."
        )
    else:
        line = "The log does not identify the policy's value, so do not rely on the fitted one."
    names = [each.parameter for each in interval.sensitivities[:_MAX_NAMED]]
    return Answer(lines=[line, f"It is most sensitive to {'; '.join(names)}."] if names else [line])


def sensitivity_rows(interval: ValueInterval) -> list[dict[str, Any]]:
    """A row for each of the listed parameters."""
    return [each._asdict() | {"effect": each.effect} for each in interval.sensitivities]
