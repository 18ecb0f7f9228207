"""Collecting the beliefs at which to back up, by simulating many trials from the start at once.

Each trial follows one of three exploration heuristics, and now and then switches:

- the lower bound's policy;
- the policy that is greedy for the fast informed bound;
- the action that would be best in a state drawn from the belief.

It sometimes takes a random action instead, among those that might beat the lower bound.

It is part of point-based policy iteration (Ji et al., 2007); see `lower.policy_iteration`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.solving.budget import charged, reserve, work
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.alpha_vectors import AlphaVectorSet
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.momdp.block_model import BlockModel, Edges
from beliefjax.solving.momdp.layout import BeliefPoints, Rows

_HEURISTIC_THRESHOLDS = np.cumsum([0.45, 0.3])
"""The cumulative probabilities of the first two heuristics. The third has the rest."""
_RANDOM_ACTION = len(_HEURISTIC_THRESHOLDS) + 1
EXPLORATION = 0.1
"""The probability at each step of a random action, and also that of drawing a new heuristic."""
_MIN_TRIALS = 8
_MIN_STEPS, _MAX_STEPS = 8, 96


class _Trials(NamedTuple):
    """The trials that are under way."""

    points: BeliefPoints
    heuristic: Int[np.ndarray, " trial"]

    def take(self, rows: Rows) -> "_Trials":
        return _Trials(points=self.points.take(rows), heuristic=self.heuristic[rows])


class Draws(NamedTuple):
    """The random numbers of some trials' steps."""

    state: Float[NDArray, "*trial"]
    explores: Bool[NDArray, "*trial"]
    switches: Bool[NDArray, "*trial"]
    survives: Bool[NDArray, "*trial"]
    action_scores: Float[NDArray, "*trial action"]
    heuristic: Int[NDArray, "*trial"]
    """The one that a trial takes up if it switches."""

    @staticmethod
    def of(model: BlockModel, rng: np.random.Generator, exploration: float, *shape: int) -> "Draws":
        """Draw them for an array of steps."""
        state, action, switch, survival = rng.random((4, *shape))
        return Draws(
            state=state,
            explores=action < exploration,
            switches=switch < exploration,
            survives=survival < model.discount,
            action_scores=rng.random((*shape, model.actions)),
            heuristic=np.searchsorted(_HEURISTIC_THRESHOLDS, rng.random(shape)),
        )


class Advice(NamedTuple):
    """What the two bounds say at each trial's belief."""

    lower: Float[NDArray, " trial"]
    lower_action: Int[NDArray, " trial"]
    q_upper: Float[NDArray, "trial action"]
    q_upper_in_state: Callable[[Any], Float[NDArray, "trial action"]]


class Decisions(NamedTuple):
    """What each trial does next."""

    action: Int[Any, " trial"]
    continues: Bool[Any, " trial"]
    next_heuristic: Int[Any, " trial"]


def decide(
    belief: NDArray, heuristic: NDArray, advice: Advice, draws: Draws, closed_gap: float | NDArray
) -> Decisions:
    """A trial ends where its bounds are within `closed_gap`, and otherwise by chance."""
    xp, q_upper = array_namespace(belief), advice.q_upper
    state = (belief.cumsum(axis=1)[:, :-1] < draws.state[:, None]).sum(axis=1)
    promising = q_upper > advice.lower[:, None]
    proposals = [
        advice.lower_action,
        q_upper.argmax(axis=1),
        advice.q_upper_in_state(state).argmax(axis=1),
        (draws.action_scores * promising).argmax(axis=1),
    ]
    followed = xp.where(draws.explores, _RANDOM_ACTION, heuristic)
    return Decisions(
        action=xp.choose(followed, proposals, mode="clip"),
        continues=(q_upper.max(axis=1) > advice.lower + closed_gap) & draws.survives,
        next_heuristic=xp.where(draws.switches, draws.heuristic, heuristic),
    )


def steps_and_trials(model: BlockModel, count: int) -> tuple[int, int]:
    """How many steps of how many trials give about `count` beliefs."""
    steps = model.horizon or int(np.clip(1.5 / (1 - model.discount), _MIN_STEPS, _MAX_STEPS))
    return steps, max(-(-count // steps), _MIN_TRIALS)


def draw_starts(
    model: BlockModel, rng: np.random.Generator, *shape: int
) -> tuple[Int[np.ndarray, "*trial"], Int[np.ndarray, "*trial"]]:
    """A root and a heuristic for each new trial."""
    roots = np.searchsorted(np.cumsum(model.root_probabilities)[:-1], rng.random(shape))
    return roots, np.searchsorted(_HEURISTIC_THRESHOLDS, rng.random(shape))


class TrialSampler:
    """With no horizon, half of the trials go on from call to call, and so reach late beliefs."""

    def __init__(
        self,
        model: BlockModel,
        bounds: InitialBounds,
        rng: np.random.Generator,
        exploration: float = EXPLORATION,
    ) -> None:
        self._exploration = exploration
        self._model, self._bounds, self._rng = model, bounds, rng
        self._trials = _Trials(points=model.roots.take(slice(0)), heuristic=np.zeros(0, int))

    def sample(
        self, count: int, controller: Controller, vectors: AlphaVectorSet, closed_gap: float
    ) -> list[BeliefPoints]:
        """About `count` beliefs, as a batch for each step."""
        model, trials = self._model, self._trials
        steps, trial_count = steps_and_trials(model, count)
        reserve(48 * trial_count * steps * model.width)
        dropped = trials.points.size if model.horizon else (trials.points.size + 1) // 2
        trials, visited = trials.take(slice(dropped, None)), []
        for step in range(steps):
            if step == 0 or model.horizon is None or not trials.points.size:
                trials = self._topped_up(trials, trial_count)
            visited.append(trials.points)
            decisions = self._decide(trials, controller, vectors, closed_gap)
            trials = self._advance(trials.points, decisions)
        self._trials = trials
        return visited

    def _topped_up(self, trials: _Trials, count: int) -> _Trials:
        """With new trials from the start, so that there are at least `count`."""
        model, missing = self._model, max(count - trials.points.size, 0)
        roots, heuristics = draw_starts(model, self._rng, missing)
        return _Trials(
            points=BeliefPoints.concatenate(trials.points, model.roots.take(roots)),
            heuristic=np.concatenate([trials.heuristic, heuristics]),
        )

    @charged(lambda _, self, trials, *__: work(calls=50, entries=5 * trials.points.belief.size))
    def _decide(
        self, trials: _Trials, controller: Controller, vectors: AlphaVectorSet, closed_gap: float
    ) -> Decisions:
        points, bounds = trials.points, self._bounds
        node, lower = vectors.best(points)
        advice = Advice(
            lower=lower,
            lower_action=controller.action[node],
            q_upper=bounds.upper_q_values(points),
            q_upper_in_state=lambda state: bounds.informed[points.visible, state],
        )
        draws = Draws.of(self._model, self._rng, self._exploration, points.size)
        return decide(points.belief, trials.heuristic, advice, draws, closed_gap)

    def _advance(self, points: BeliefPoints, decisions: Decisions) -> _Trials:
        """Draw an outcome for each trial that continues. A trial with no outcome left ends."""
        continuing = np.flatnonzero(decisions.continues)
        edges = self._model.edges(points.visible[continuing], decisions.action[continuing])
        edges = Edges(parent=continuing[edges.parent], branch=edges.branch)
        successors, alive = draw_successors(self._model, points, edges, self._rng)
        return _Trials(points=successors, heuristic=decisions.next_heuristic[alive])


def draw_successors(
    model: BlockModel, points: BeliefPoints, edges: Edges, rng: np.random.Generator
) -> tuple[BeliefPoints, Bool[np.ndarray, " point"]]:
    """The end of one of each point's edges, drawn by their probabilities; and which points had any.

    The successors arrive in chunks, so the draw is by the Gumbel-max trick, for which each point
    need only remember the best score so far.
    """
    best_score = np.full(points.size, -np.inf)
    chosen = np.zeros(points.size, int)
    leaders, leader_count = [points.take(slice(0))], 0
    for chunk in model.successors(points, edges):
        parent = edges.parent[chunk.rows]
        score = np.log(chunk.probability) - np.log(rng.exponential(size=len(parent)))
        np.maximum.at(best_score, parent, score)
        leading = np.flatnonzero(score == best_score[parent])
        chosen[parent[leading]] = leader_count + np.arange(len(leading))
        leaders.append(chunk.points.take(leading))
        leader_count += len(leading)
    alive = np.isfinite(best_score)
    return BeliefPoints.concatenate(*leaders).take(chosen[alive]), alive
