"""Some episodes of any result as arrays over time, with what a model expects of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from beliefjax.belief.inputs import validate
from beliefjax.belief.paths import filtered_beliefs, smoothed_beliefs
from beliefjax.data.histories import Histories
from beliefjax.data.log import Log, from_histories, select_episodes
from beliefjax.data.matching import indexed_by_model
from beliefjax.errors import InputError
from beliefjax.learn.fitted import Fitted
from beliefjax.model.measurements.kernel import MeasuredKernel, covariates_by_time
from beliefjax.model.measurements.transitions import Varying
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP
from beliefjax.reports.channel_laws import INITIAL
from beliefjax.reports.model_tables import transition_matrices
from beliefjax.simulation.simulated import Simulated

WithEpisodes = Histories | Log | Simulated | Fitted
Behaviour = Float[np.ndarray, "state action"] | None


class Episodes(NamedTuple):
    """A log in the indices of the model that filters it."""

    log: Log
    model: POMDP | None
    behaviour: Behaviour = None

    @staticmethod
    def of(
        result: WithEpisodes, model: POMDP | None, rows: slice | list[int], steps: int
    ) -> "Episodes":
        """These rows, cut to `steps`. A fit brings its own log and model."""
        source = episodes_in(result)
        model = result.model if isinstance(result, Fitted) else model
        if isinstance(source, Log):
            log = select_episodes(source, rows, source.lengths[rows].clip(max=steps))
            if model is None:
                return Episodes(log, None)
            behaviour = result.behaviour if isinstance(result, Fitted) else None
            return Episodes(indexed_by_model(model, log), log.adapt(model), behaviour)
        log = from_histories(jax.tree.map(lambda leaf: np.asarray(leaf)[rows], source), model)
        return Episodes(select_episodes(log, slice(None), log.lengths.clip(max=steps)), model)


def episodes_in(result: WithEpisodes) -> Histories | Log:
    """The episodes that a result holds. For a fit of a streamed log, they are a sample."""
    if isinstance(result, Fitted):
        return result.maximum().data.log
    return result.histories if isinstance(result, Simulated) else result


def find_episode(result: WithEpisodes, episode: int | str | None) -> tuple[int, str]:
    """The row and the label of an episode. One of `Histories` is labelled by its row."""
    source = episodes_in(result)
    episodes = source.episodes if isinstance(source, Log) else range(len(source.lengths))
    if episode is None:
        return 0, str(episodes[0])
    labels = [str(label) for label in episodes]
    if str(episode) not in labels:
        raise InputError(f"episode is {episode!r}; the episodes are {listing(labels)}")
    return labels.index(str(episode)), str(episode)


class Timeline(NamedTuple):
    """The times 0 to T of some episodes of measurements, end to end."""

    values: Float[np.ndarray, "time channel"]
    actions: Int[np.ndarray, " time"]
    """The action that led to each time, or `INITIAL`."""
    covariates: dict[str, Float[np.ndarray, " time"]]
    histories: Histories
    is_reached: Bool[np.ndarray, "episode padded_time"]
    behaviour: Behaviour

    @staticmethod
    def of(episodes: Episodes) -> "Timeline":
        """Without a model, it has no covariates."""
        log, model, behaviour = episodes
        histories = jax.device_get(log.histories)
        later, first = np.asarray(histories.next_observations), histories.initial_observations
        if first is None:
            first = np.full((len(later), later.shape[2]), np.nan, later.dtype)
        values = np.concatenate([np.asarray(first)[:, None], later], axis=1)
        actions = np.pad(histories.actions, ((0, 0), (1, 0)), constant_values=INITIAL)
        is_reached = np.arange(values.shape[1]) <= log.lengths[:, None]
        covariates = {}
        if model is not None:
            if not isinstance(kernel := model.kernel, MeasuredKernel):
                raise InputError("these episodes hold measurements, and the model has no channels")
            validate(model, histories)
            covariates = covariates_by_time(
                kernel.covariates, kernel.emission.names, values, histories.covariates
            )
        return Timeline(
            values=values[is_reached],
            actions=actions[is_reached],
            covariates={name: np.asarray(x)[is_reached] for name, x in covariates.items()},
            histories=histories,
            is_reached=is_reached,
            behaviour=behaviour,
        )

    def smoothed(self, model: POMDP) -> Float[np.ndarray, "time state"]:
        """P(state | the whole episode)."""
        return np.asarray(smoothed_beliefs(model, self.histories, behaviour=self.behaviour))[
            self.is_reached
        ]

    def predicted(self, model: POMDP) -> Float[np.ndarray, "time state"]:
        """P(state | the episode before this time's measurements)."""
        filtered = np.asarray(filtered_beliefs(model, self.histories, behaviour=self.behaviour))[
            self.is_reached
        ]
        if self.behaviour is not None:
            # The action that leaves a state is evidence about it.
            filtered = filtered * np.asarray(self.behaviour).T[np.roll(self.actions, -1)]
            filtered /= filtered.sum(axis=1, keepdims=True).clip(np.finfo(filtered.dtype).tiny)
        predicted = np.tile(np.asarray(model.start), (len(filtered), 1))
        assert isinstance(model.kernel, MeasuredKernel)
        if isinstance(transition := model.kernel.transition, Varying):
            times = np.flatnonzero(self.actions != INITIAL)
            leaving = {name: jnp.asarray(x[times - 1]) for name, x in self.covariates.items()}
            matrices = np.asarray(transition.matrices(jnp.asarray(self.actions[times]), leaving))
            predicted[times] = (filtered[times - 1, None] @ matrices)[:, 0]
        else:
            actions, states, _ = model.kernel.sizes
            for action, matrix in enumerate(transition_matrices(model, actions, states)):
                times = np.flatnonzero(self.actions == action)
                predicted[times] = filtered[times - 1] @ matrix
        return predicted
