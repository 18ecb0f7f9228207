"""A log as the decisions that are valued: one entry each, episode after episode."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np

from beliefjax.compute.ragged import distinct, ranges
from beliefjax.errors import InputError
from beliefjax.model import validation
from beliefjax.model.histories import Histories
from beliefjax.model.log import Log, log_of, names, sizes
from beliefjax.planning.simulation import Simulated

FOLDS = 5
ENDED = -1
MOST_CELLS = 2**26


def logged(data: Any) -> Log:
    """A `Log`, `Histories`, or what `simulate` gave, with its propensities."""
    if isinstance(data, Simulated):
        log = log_of(data.histories)
        return replace(log, _steps=log._steps | {"propensity": np.ravel(data.propensities)})
    if not isinstance(data, Log | Histories):
        raise InputError("expected a Log (see read_log), Histories, or the result of simulate")
    return data if isinstance(data, Log) else log_of(data)


def faults(columns: Any) -> list[tuple[np.ndarray, str]]:
    """Which logged decisions cannot be valued, and why."""
    rules = {
        "reward": (lambda x: np.isnan(x), "the reward is empty; write 0 if nothing was earned"),
        "propensity": (
            lambda x: ~((x > 0) & (x <= 1)),
            "the propensity of a logged action must be above 0 and at most 1",
        ),
        "target_probability": (
            lambda x: ~((x >= 0) & (x <= 1)),
            "the target_probability must be from 0 to 1",
        ),
    }
    return [
        (wrong(columns[role]), cause) for role, (wrong, cause) in rules.items() if role in columns
    ]


class Edges(NamedTuple):
    """The distinct combinations of a step, a state, an action and the next state, by step."""

    of: np.ndarray
    """Each decision's edge."""
    pair: np.ndarray
    following: np.ndarray
    by_time: list[slice]

    def summed(self, values: np.ndarray | None) -> np.ndarray:
        """Over each edge's decisions."""
        return np.bincount(self.of, values, len(self.pair))


@dataclass(frozen=True, eq=False)
class Steps:
    """The first `horizon` decisions of each episode. The last state stands for nothing seen."""

    log: Log
    discount: float
    horizon: int
    seed: int
    lengths: np.ndarray
    episode: np.ndarray
    time: np.ndarray
    state: np.ndarray
    action: np.ndarray
    columns: dict[str, np.ndarray]
    """`reward`, `propensity` and `target_probability`, as far as the log has them."""

    @staticmethod
    def of(log: Log, discount: float = 1, horizon: int | None = None, seed: int = 0) -> "Steps":
        """Nothing is checked but the arguments."""
        validation.check_discount(discount)
        if not log.lengths.any():
            raise InputError("the log holds no decisions")
        horizon = int(log.lengths.max()) if horizon is None else horizon
        lengths = np.minimum(log.lengths, validation.whole_number("horizon", horizon, 1))
        episode, rows = ranges(log._offsets, lengths)
        time, state = rows - log._offsets[episode], log._steps["next_observation"][rows - 1]
        state[time == 0] = -1 if log._initial is None else log._initial[lengths > 0]
        state[state < 0] = sizes(log)["observations"]
        roles = set(log._steps) - {"action", "next_observation"}
        columns = {role: log._steps[role][rows].astype(float, copy=False) for role in roles}
        rest = (episode, time, state, log._steps["action"][rows], columns)
        return Steps(
            log, float(discount), horizon, validation.whole_number("seed", seed), lengths, *rest
        )

    def checked(self) -> "Steps":
        """These steps, if they can be valued."""
        if "reward" not in self.columns:
            raise InputError("the log has no rewards; map their column with --columns reward=NAME")
        if len(self.lengths) < 2:
            raise InputError(
                "the log is one episode; give an episode column, or say that each row "
                "is one (bandit)"
            )
        for wrong, cause in faults(self.columns):
            if wrong.any():
                self.fail(np.argmax(wrong), cause)
        return self

    def fail(self, row: Any, cause: str) -> NoReturn:
        """Refuse the log at this decision."""
        raise InputError(
            f"episode {self.log.episodes[self.episode[row]]}, step {self.time[row]}: {cause}"
        )

    @property
    def reward(self) -> np.ndarray:
        """Of each decision."""
        return self.columns["reward"]

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """The number of steps that occur, of states, and of actions."""
        found = sizes(self.log)
        return int(self.lengths.max()), found["observations"] + 1, found["actions"]

    @cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first entry."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def pair(self) -> np.ndarray:
        """The state and the action, as one index."""
        return self.state.astype(np.int64) * self.shape[2] + self.action

    @cached_property
    def cell(self) -> np.ndarray:
        """The step too."""
        return self.time * (self.shape[1] * self.shape[2]) + self.pair

    @cached_property
    def counts(self) -> np.ndarray:
        """[step, state, action]."""
        if (cells := int(np.prod(self.shape, dtype=object))) > MOST_CELLS:
            raise InputError(
                f"steps × observations × actions is {cells:,}, and the limit is {MOST_CELLS:,}; "
                "shorten the horizon, or give the target as a target_probability column"
            )
        return np.bincount(self.cell, minlength=cells).reshape(self.shape)

    def later(self, values: np.ndarray, ended: Any = 0) -> np.ndarray:
        """For each decision, the value at the next one of its episode."""
        found = np.roll(values, -1)
        found[self.starts - 1] = found[-1] = ended
        return found

    @cached_property
    def following(self) -> np.ndarray:
        """The state of the next decision, or `ENDED`."""
        return self.later(self.state, ENDED)

    @cached_property
    def edges(self) -> Edges:
        """A large log has far fewer of these than decisions."""
        (length, states, actions), size = self.counts.shape, self.shape[1] + 1
        keys, index, _ = distinct(self.cell * size + self.following + 1)
        time, pair = np.divmod(keys // size, states * actions)
        spans = pairwise(np.searchsorted(time, np.arange(length + 1)).tolist())
        return Edges(index, pair, keys % size - 1, [slice(*span) for span in spans])

    @cached_property
    def returns(self) -> np.ndarray:
        """Of each episode."""
        return self.summed(self.reward)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each episode's sum."""
        found, some = np.zeros(len(self.lengths)), self.lengths > 0
        found[some] = np.add.reduceat(values, self.starts[some])
        return found

    @cached_property
    def by_time(self) -> list[np.ndarray]:
        """The entries of each step."""
        order = np.argsort(-self.lengths, kind="stable")
        return [self.starts[order[:n]] + t for t, n in enumerate(np.bincount(self.time))]

    @cached_property
    def fold(self) -> np.ndarray:
        """Whole episodes share one."""
        return (np.random.default_rng([self.seed, 0]).permutation(len(self.lengths)) % FOLDS)[
            self.episode
        ]

    @cached_property
    def discounts(self) -> np.ndarray:
        """For each step."""
        return self.discount ** np.arange(self.shape[0])

    def summed(self, values: np.ndarray) -> np.ndarray:
        """Each episode's discounted sum."""
        return self.totals(values if self.discount == 1 else self.discounts[self.time] * values)

    def ended(self, log_weights: np.ndarray) -> np.ndarray:
        """From each episode's last log-weight, that of all which have ended before each step."""
        found = np.full(self.shape[0] + 1, -np.inf)
        np.logaddexp.at(found, self.lengths, log_weights)
        return np.logaddexp.accumulate(found)

    def running(self, values: np.ndarray) -> np.ndarray:
        """The sum within its episode up to each entry."""
        if self.lengths.min() == self.shape[0]:
            return values.reshape(len(self.lengths), -1).cumsum(axis=1).ravel()
        total = values.astype(float)
        for rows in self.by_time[1:]:
            total[rows] += total[rows - 1]
        return total

    def earlier(self, values: np.ndarray) -> np.ndarray:
        """For each decision, the value at the one before, or 0."""
        found = np.roll(values, 1)
        found[self.starts[self.lengths > 0]] = 0
        return found

    def name(self, state: int, action: int | None = None) -> Any:
        """A state's label, None for nothing seen; or that and an action's."""
        seen = None if state == self.shape[1] - 1 else self._names["observations"][state]
        return seen if action is None else (seen, self._names["actions"][action])

    @cached_property
    def _names(self) -> dict[str, Any]:
        return names(self.log)
