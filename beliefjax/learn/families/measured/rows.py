"""A log of measurements as one row for each time of each episode, along the last axis."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from beliefjax.compute.ragged import ranges
from beliefjax.data.log import Log
from beliefjax.errors import InputError
from beliefjax.model.emissions import UNSEEN
from beliefjax.model.measurements.kernel import STEP, lag

NO_ACTION = -1

Columns = dict[str, Float[np.ndarray, " row"]]


class Rows(NamedTuple):
    """An episode of T steps has the rows of times 0 to T."""

    episode: Int[np.ndarray, " row"]
    """Its position in the log."""
    time: Int[np.ndarray, " row"]
    values: Columns
    """By channel. NaN is missing."""
    covariates: Columns
    """Those of the row's own time, which act on its emission."""
    previous_covariates: Columns
    """Those of the time before, which act on the move into the row."""
    previous_action: Int[np.ndarray, " row"]
    """`NO_ACTION` at time 0."""
    action: Int[np.ndarray, " row"]
    """`NO_ACTION` at an episode's last time."""
    known_state: Int[np.ndarray, " row"]

    @staticmethod
    def of(log: Log, covariates: tuple[str, ...] = ()) -> "Rows":
        """The rows in the order of episodes and then of time, with these covariates."""
        episode, time = ranges(np.zeros(len(log), int), log.lengths + 1)
        is_first = time == 0
        steps = (log.offsets[episode] + time - 1)[~is_first]

        def by_time(first: np.ndarray | None, role: str, absent: float) -> np.ndarray:
            later = log.columns[role]
            column = np.full((*later.shape[1:], len(time)), absent)
            column[..., ~is_first] = later[steps].T
            if first is not None:
                column[..., is_first] = first.T
            return column

        def before(column: np.ndarray) -> np.ndarray:
            return np.where(is_first, np.nan, np.roll(column, 1))

        names = [channel.name for channel in log.channels]
        values = dict(zip(names, by_time(log.initial, "next_observation", np.nan), strict=True))
        available = {STEP: time.astype(float)} | values
        available |= {lag(name): before(values[name]) for name in names if lag(name) in covariates}
        if log.covariates:
            given = by_time(log.initial_covariates, "next_covariates", np.nan)
            available |= dict(zip(log.covariates, given, strict=True))
        previous_action = by_time(None, "action", NO_ACTION)
        known_state = np.full(len(time), UNSEEN)
        if "next_state" in log.columns:
            known_state = by_time(log.initial_states, "next_state", UNSEEN)
        return Rows(
            episode=episode,
            time=time,
            values=values,
            covariates={name: available[name] for name in covariates},
            previous_covariates={name: before(available[name]) for name in covariates},
            previous_action=previous_action,
            action=np.roll(previous_action, -1),
            known_state=known_state,
        )

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.time)

    def take(self, index: np.ndarray | slice) -> "Rows":
        """Some of the rows."""
        return jax.tree.map(lambda column: column[index], self)

    def with_blank(self) -> "Rows":
        """With one more row, which is like an episode's first and says nothing."""
        unknown = jax.tree.map(lambda _: np.nan, self)
        blank = unknown._replace(
            episode=0, time=0, previous_action=NO_ACTION, action=NO_ACTION, known_state=UNSEEN
        )
        return jax.tree.map(np.append, self, blank)

    def refuse(self, log: Log, invalid: Bool[np.ndarray, " row"], cause: str) -> None:
        """Raise an error that names the first invalid row, if there is one."""
        if invalid.any():
            at = invalid.argmax()
            episode = log.episodes[self.episode[at]]
            raise InputError(f"step {self.time[at]} of episode {episode}: {cause}")
