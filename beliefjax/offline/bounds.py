"""What a known range of rewards allows: bounds without coverage, and a guaranteed interval."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from beliefjax.errors import InputError
from beliefjax.offline.bootstrap import Quantities, resampled
from beliefjax.offline.decisions import Column, Decisions
from beliefjax.offline.dynamics import Dynamics
from beliefjax.offline.steps import Steps
from beliefjax.offline.summaries import Sketch
from beliefjax.offline.surveys import Survey

_STAKES = np.append(0.5 ** np.arange(1, 11), [0.75, 0.95])
_ANY = (-np.inf, np.inf)


@dataclass(frozen=True)
class Ranges:
    """Of one step's reward, and of an episode's discounted sum."""

    reward: tuple[float, float]
    returns: tuple[float, float]

    @staticmethod
    def of(decisions: Decisions, reward: Any, returns: Any) -> "Ranges":
        """The log must lie within them."""
        pairs = []
        for name, given in (("reward", reward), ("return", returns)):
            if given is not None and not (np.shape(given) == (2,) and given[0] <= given[1]):
                raise InputError(
                    f"the {name} range is {given}; it must be the least and then the most"
                )
            pairs.append(_ANY if given is None else (float(given[0]), float(given[1])))
        found = Ranges(*pairs)
        if np.isfinite(pairs).any():
            decisions.fold(found._check)
        return found

    def _check(self, steps: Steps) -> None:
        for name, (least, most) in (("reward", self.reward), ("return", self.returns)):
            values = steps.reward if name == "reward" else steps.returns
            slack = 1e-7 * np.abs(values)
            if (wrong := (values < least - slack) | (values > most + slack)).any():
                row = np.argmax(wrong)
                cause = f"the {name} {values[row]:.9g} is outside its range, {least:g} to {most:g}"
                if name == "reward":
                    steps.fail(row, cause)
                raise InputError(f"episode {steps.log.episodes[row]}, step 0: {cause}")

    def remaining(self, decisions: Decisions, side: int) -> np.ndarray:
        """The least (side 0) or the most that is still to come before each step, discounted."""
        length, end, discount = decisions.shape[0], self.reward[side], decisions.discount
        # If any episode ends early, so may one that the logs lack, and then it earns nothing.
        later = (min, max)[side](end, 0) if decisions.shortest < decisions.horizon else end
        left = float(decisions.horizon) - 1 - np.arange(length)
        rest = left if discount == 1 else discount * (1 - discount**left) / (1 - discount)
        with np.errstate(invalid="ignore"):
            return np.where(
                decisions.discounts > 0,
                decisions.discounts * (end + np.where(rest > 0, later * rest, 0)),
                0,
            )

    def whole(self, decisions: Decisions) -> tuple[float, float]:
        """The range of a return."""
        least, most = (self.remaining(decisions, side)[0] for side in (0, 1))
        if not decisions.shortest:
            least, most = min(least, 0), max(most, 0)
        return max(least, self.returns[0]), min(most, self.returns[1])


def identified_set(
    decisions: Decisions, ranges: Ranges, ratios: Column, exits: Column, resamples: int
) -> np.ndarray:
    """[2, 1 + resamples]: what the target earns within the logs, plus the worst or the best beyond.

    Weights are normalised at each step to the probability of still being within the logs.
    """
    whole, remaining = ranges.whole(decisions), [ranges.remaining(decisions, i) for i in (0, 1)]

    def terms(steps: Steps) -> tuple[list[Quantities], None]:
        earned = steps.earlier(steps.running(steps.discounts[steps.time] * steps.reward))
        ends = [
            pick(remaining[side][steps.time], ranges.returns[side] - earned)
            if np.isfinite(whole[side])
            else 0 * earned
            for side, pick in enumerate((np.maximum, np.minimum))
        ]
        logs, out, ones = ratios(steps), exits(steps), np.ones(len(earned))
        before = Quantities(steps.earlier(logs), [ones, out, *ends, *(out * end for end in ends)])
        return [before, Quantities(logs, [steps.reward, ones])], None

    lag, now = resampled(decisions, terms, resamples)[0]
    going, leaving = lag.by_step[:, 1], lag.by_step[:, 2]
    stuck = (now.by_step[:, 2] == 0) & (going > 0)
    share = np.where(stuck, 1, (leaving / going.clip(1e-300)).clip(0, 1))
    # Of the probability that goes on after a step, this share is of episodes that have not ended.
    onward = np.ones_like(share)
    scale = np.exp((lag.shift[1:] - now.shift[:-1]).clip(-700, 700))
    onward[:, 1:] = (going[:, 1:] * scale / now.by_step[:, 2, :-1].clip(1e-300)).clip(0, 1)
    onward[:, 0] = going[:, 0] / lag.by_step[:, 0, 0]
    arriving = np.cumprod(
        onward * np.pad(1 - share[:, :-1], ((0, 0), (1, 0)), constant_values=1), axis=1
    )
    within = (
        arriving
        * (1 - share)
        * decisions.discounts
        * now.by_step[:, 1]
        / now.by_step[:, 2].clip(1e-300)
    )
    found = []
    for side in (0, 1):
        any_, left = (
            lag.by_step[:, 3 + side] / going.clip(1e-300),
            lag.by_step[:, 5 + side] / leaving.clip(1e-300),
        )
        beyond = arriving * share * np.where(stuck | (leaving <= 0), any_, left)
        total = (within + beyond).sum(axis=1).clip(*whole)
        found.append(total if np.isfinite(whole[side]) else np.full(len(total), whole[side]))
    return np.array(found)


def modelled_set(decisions: Decisions, ranges: Ranges, found: Survey) -> tuple[float, float]:
    """The same from where the target goes in the log's own Markov model, which needs no weights."""
    assert found.occupancy is not None
    model, nothing = Dynamics.of_all(decisions), np.zeros(decisions.shape[1])
    within, left = (
        found.occupancy * ~found.lacking,
        (found.occupancy * found.lacking).sum(axis=(1, 2)),
    )
    earned = decisions.discounts @ [
        (own * model.backup(t, nothing)[0]).sum() for t, own in enumerate(within)
    ]
    ends = np.clip(
        [earned + left @ ranges.remaining(decisions, side) for side in (0, 1)],
        *ranges.whole(decisions),
    )
    return float(ends[0]), float(ends[1])


def _least_mean(draws: Sketch, risk: float) -> float:
    """A lower bound on the mean of non-negative draws, by betting against it."""
    values, counts = draws.values, draws.counts
    mean = float(values @ (counts / counts.sum()))

    def surplus(share: float) -> float:
        odds = values / (share * mean) - 1
        wealth = [counts @ np.log1p(stake * odds) for stake in _STAKES]
        return scipy.special.logsumexp(wealth) + np.log(risk / len(_STAKES))

    return (
        0
        if mean <= 0 or surplus(1e-9) <= 0
        else mean * scipy.optimize.brentq(surplus, 1e-9, 1, xtol=1e-7)
    )


def guaranteed(
    decisions: Decisions, ranges: Ranges, ratios: Column, level: float
) -> tuple[float, float] | None:
    """An interval that covers this often for any number of episodes, whatever the weights."""
    least, most = ranges.whole(decisions)
    if not np.isfinite([least, most]).all():
        return None

    def gaps(steps: Steps) -> list[Sketch]:
        weights = np.exp(steps.totals(ratios(steps)).clip(max=80))
        returns = steps.returns.clip(least, most)
        # A sketch rounds these down, if at all, which only widens the interval.
        return [Sketch.of((weights * x).astype("f4")) for x in (returns - least, most - returns)]

    above, below = (_least_mean(one, (1 - level) / 2) for one in decisions.fold(gaps))
    lower, upper = least + above, most - below
    return min(lower, upper, most), max(lower, upper, least)
