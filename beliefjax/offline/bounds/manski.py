"""Manski (worst-case) bounds on the value of a target that leaves the log's support.

The log identifies what the target earns until it first takes an unsupported action. After that
exit it may earn anything that the known ranges allow. With p_t the probability of reaching step t
within the support, and h_t the hazard of exiting there:

    bound = Σ_t p_t [ (1 − h_t) γ^t E[r_t | no exit] + h_t (the worst or best reward to go) ]

Source: Manski (1990), "Nonparametric bounds on treatment effects", which treats one decision. We
apply the bound at each step, and estimate every factor by self-normalised importance sampling.
An episode that goes on where no record does may likewise earn anything from then on.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from beliefjax.offline.bounds.ranges import Range, RewardRanges
from beliefjax.offline.data.columns import Column
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.edges import TERMINAL
from beliefjax.offline.data.mergeable import TINY
from beliefjax.offline.data.setting import Mask, Table
from beliefjax.offline.data.transitions import Transitions
from beliefjax.offline.estimators.bootstrap import Resampled, bootstrap
from beliefjax.offline.estimators.summands import ToWeigh
from beliefjax.offline.nuisance.empirical_mdp import EmpiricalMDP
from beliefjax.stats.estimates import Interval

Draws = Float[np.ndarray, " row"]
"""A value on the log itself, and then on each resample."""


class _BeforeAction(NamedTuple):
    """The terms that are weighted by W_{t−1}."""

    running: np.ndarray
    """1 at every decision, so that its sum is the weight of the episodes that have not ended."""
    exits: np.ndarray
    to_go: Range[np.ndarray]
    to_go_on_exit: Range[np.ndarray]
    """The reward to go, times the probability of exiting."""


class _AfterAction(NamedTuple):
    """The terms that are weighted by W_t, and so describe the target given that it did not exit."""

    running: np.ndarray
    reward: np.ndarray
    continuing: np.ndarray
    """1 where the episode goes on, unless every record like its own is censored."""
    to_go_if_censored: Range[np.ndarray] | None = None
    to_go_if_certainly_censored: Range[np.ndarray] | None = None


def manski_bounds(
    dataset: Dataset,
    ranges: RewardRanges,
    log_ratios: Column,
    exit_probability: Column,
    resamples: int,
) -> Range[Draws]:
    """The lower and the upper bound, on the log and on each of its resamples."""

    def summands(piece: Transitions) -> tuple[list[ToWeigh], None]:
        ratios = log_ratios(piece)
        before = _before_action(dataset, ranges, piece, exit_probability(piece))
        after = _after_action(dataset, ranges, piece)
        return [ToWeigh(piece.at_previous(ratios), before), ToWeigh(ratios, after)], None

    def estimate(sums: Resampled[None]) -> Range[Draws]:
        before, after = sums.weighted
        started = before.terms.running[:, :1] / before.weights[:, :1]
        return _bounds(dataset, ranges.of_return(dataset), started, before.terms, after.terms)

    return bootstrap(dataset, summands, estimate, resamples)


def _before_action(
    dataset: Dataset, ranges: RewardRanges, piece: Transitions, exits: np.ndarray
) -> _BeforeAction:
    earned = piece.sums_before(piece.discounts[piece.time] * piece.reward)
    to_go = ranges.remaining(dataset, piece.time, earned)
    on_exit = Range(low=exits * to_go.low, high=exits * to_go.high)
    return _BeforeAction(np.ones(len(exits)), exits=exits, to_go=to_go, to_go_on_exit=on_exit)


def _after_action(dataset: Dataset, ranges: RewardRanges, piece: Transitions) -> _AfterAction:
    certain = dataset.certainly_censored(piece)
    continuing = 1.0 * ((piece.next_state != TERMINAL) & ~certain)
    terms = _AfterAction(running=np.ones(len(certain)), reward=piece.reward, continuing=continuing)
    if dataset.censoring is None:
        return terms
    to_go = np.zeros((2, len(certain)))
    to_go[:, piece.censored_decisions] = ranges.after_censoring(dataset, piece)
    return terms._replace(
        to_go_if_censored=Range(*to_go), to_go_if_certainly_censored=Range(*(to_go * certain))
    )


def _bounds(
    dataset: Dataset,
    return_range: Range[float],
    started: Float[np.ndarray, "row 1"],
    before: _BeforeAction,
    after: _AfterAction,
) -> Range[Draws]:
    """From the terms' weighted sums [row, step], and the share of episodes that have any step."""
    # Where no logged episode takes the target's action, all of its probability exits.
    all_exit = after.running == 0
    hazard = np.where(all_exit, 1, _ratio(before.exits, before.running).clip(0, 1))
    # Where no episode that follows the target has a next step, none stands for the censored ones.
    all_stop = np.pad(before.running[:, 1:], ((0, 0), (0, 1))) == 0
    going_on = (1 - hazard) * _ratio(after.continuing, after.running) * ~all_stop
    reaching = np.cumprod(np.hstack([started, going_on[:, :-1]]), axis=1)

    def bound(side: int) -> Draws:
        if not np.isfinite(return_range[side]):
            return np.full(len(started), return_range[side])
        on_exit = np.where(
            all_exit | (before.exits <= 0),
            _ratio(before.to_go[side], before.running),
            _ratio(before.to_go_on_exit[side], before.exits),
        )
        earned = dataset.discounts * after.reward
        if after.to_go_if_censored and after.to_go_if_certainly_censored:
            earned += np.where(
                all_stop, after.to_go_if_censored[side], after.to_go_if_certainly_censored[side]
            )
        by_step = (1 - hazard) * _ratio(earned, after.running) + hazard * on_exit
        return (reaching * by_step).sum(axis=1).clip(*return_range)

    return Range(low=bound(0), high=bound(1))


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / denominator.clip(TINY)


def model_based_manski_bounds(
    dataset: Dataset, ranges: RewardRanges, occupancy: Table, unsupported: Mask
) -> Interval:
    """The same bounds from the target's occupancy in the empirical MDP.

    They need no importance weights, but assume that the observation is a Markov state.
    """
    mdp, no_future = EmpiricalMDP(dataset), np.zeros(dataset.shape.states)
    rewards = [
        (supported * mdp.backup(step, no_future).q_values).sum()
        for step, supported in enumerate(occupancy * ~unsupported)
    ]
    earned = dataset.discounts @ rewards
    exit_mass = (occupancy * unsupported).sum(axis=(1, 2))
    bounds = [earned + exit_mass @ to_go[:-1] for to_go in ranges.reward_to_go(dataset)]
    lower, upper = np.clip(bounds, *ranges.of_return(dataset)).tolist()
    return lower, upper
