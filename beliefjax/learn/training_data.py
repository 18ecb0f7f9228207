"""The data of a fit in one form, whatever the user gave, and random samples of their episodes."""

import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from beliefjax.compute.arrays import is_concrete
from beliefjax.compute.ragged import hash_rows
from beliefjax.compute.streams import Stream
from beliefjax.data.channel_families import Families
from beliefjax.data.histories import Histories
from beliefjax.data.log import Log, relabelled, select_episodes, symbol_counts
from beliefjax.data.sequences import Sequences, sequence_log, sequences_for
from beliefjax.data.streamed import StreamedLog, concatenate, event_count, in_memory, map_pieces
from beliefjax.errors import InputError
from beliefjax.model.names import listing
from beliefjax.model.pomdp import POMDP
from beliefjax.model.validation import checked_count
from beliefjax.offline.data.log_checks import as_log
from beliefjax.simulation.simulated import Simulated

_SAMPLE = 2**21
"""The most steps of a streamed log that are held in memory."""


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A log in memory, or a streamed log with a sample of it in memory.

    When several processes make one fit, each holds the same `log`.
    """

    log: Log
    """The whole log if there is no `stream`, and otherwise the sample."""
    stream: StreamedLog | None = None
    shared: bool = False
    """Whether other processes take part in the fit."""
    covariates: PyTree = None
    """A row for each episode of `log`, or None."""

    @staticmethod
    def from_stream(stream: StreamedLog) -> "TrainingData":
        """A log that is no larger than the sample would be is held in memory whole."""
        if (log := in_memory(stream)) is not None:
            return TrainingData(log=log)

        def merge(left: Log, right: Log) -> Log:
            return _bottom_k_sample(concatenate([left, right]))

        sample = stream.pieces.map_reduce(_bottom_k_sample, merge=merge)
        is_whole = len(sample) == stream.episodes and sample.lengths.sum() == stream.steps
        return TrainingData(
            log=sample, stream=None if is_whole else stream, shared=stream.pieces.shared
        )

    @property
    def pieces(self) -> Stream[Log]:
        """The whole log, in pieces of whole episodes."""
        return Stream.of([self.log]) if self.stream is None else self.stream.pieces

    @property
    def episodes(self) -> int:
        """The number of episodes in the whole log."""
        return len(self.log) if self.stream is None else self.stream.episodes

    @cached_property
    def events(self) -> int:
        """The sample size: the number of steps and initial observations in the whole log."""
        return self.pieces.map_reduce(event_count)

    def map(self, function: Callable[[Log], Log]) -> "TrainingData":
        """Apply a function that keeps each episode's length, such as one that relabels."""
        log = function(self.log)
        stream = None if self.stream is None else map_pieces(self.stream, function)
        return replace(self, log=log, stream=stream)

    def subset(self, sample: "Sample") -> "TrainingData":
        """The data of these episodes alone, in memory."""
        covariates = jax.tree.map(lambda leaf: leaf[sample.episodes], self.covariates)
        return TrainingData(log=sample.log, shared=self.shared, covariates=covariates)


Logs = Log | StreamedLog | Histories | Simulated | Sequences | TrainingData
"""What can be fitted to."""
Alphabet = int | Sequence[str | int]
"""All the actions or the observations that there are: their number, or their labels."""


def training_data(
    logs: Logs,
    actions: Alphabet | None = None,
    observations: Alphabet | None = None,
    channels: Families | POMDP | None = None,
) -> TrainingData:
    """Convert and check what the user gave.

    Plain sequences are measurements if there are `channels`, or a model that has some.
    """
    declared = {
        kind: _names(kind, alphabet)
        for kind, alphabet in {"actions": actions, "observations": observations}.items()
        if alphabet is not None
    }
    if isinstance(logs, TrainingData):
        data = logs
    else:
        if not isinstance(logs, Log | StreamedLog):
            logs = _to_log(logs, declared.get("observations", ()), channels)
        data = TrainingData.from_stream(StreamedLog.of(logs))
        if not event_count(data.log):
            raise InputError("the log holds no steps to fit to")
        if data.episodes > 1 and not data.log.lengths.any():
            warnings.warn(
                f"each of the {data.episodes:,} sequences has a single observation, so they say "
                "nothing of the transitions. If they are the steps of one sequence, give a flat "
                "list, or rows of one episode",
                stacklevel=3,
            )
        if data.pieces.map_reduce(_unknown_labels):
            raise InputError('the log has labels that were read with unknown="impossible"')
    for kind, names in declared.items():
        data = data.map(partial(_with_alphabet, kind, names))
    return data


def _unknown_labels(log: Log) -> int:
    symbols = [log.columns["action"], log.columns["next_observation"], log.initial]
    if log.channels:
        labels = [bool(channel.levels) for channel in log.channels]
        symbols[1:] = [values[:, labels] for values in symbols[1:] if values is not None]
    return sum(int(np.count_nonzero(column == -1)) for column in symbols)


def _to_log(
    logs: Histories | Simulated | Sequences,
    observations: Sequence[str],
    channels: Families | POMDP | None,
) -> Log:
    if not isinstance(logs, Histories | Simulated):
        if isinstance(channels, POMDP) and channels.channels:
            return sequences_for(channels, logs)
        if channels is not None and not isinstance(channels, POMDP):
            return sequence_log(logs, channels=channels)
        return sequence_log(logs, observations)
    if isinstance(logs, Histories) and not is_concrete(logs):
        raise TypeError("fit cannot run under jit or grad")
    log = as_log(logs)
    # Histories with initial observations and one action are those of a hidden Markov model.
    if log.initial is not None and not log.columns["action"].any():
        return replace(log, passive=True)
    return log


def _names(kind: str, alphabet: Alphabet) -> tuple[str, ...]:
    labels = alphabet if np.iterable(alphabet) else range(checked_count(kind, alphabet, 1))
    names = tuple(map(str, labels))
    if not names or len(set(names)) < len(names):
        raise InputError(f"{kind} must list each label once, and it is {listing(names) or 'empty'}")
    return names


def _with_alphabet(kind: str, names: tuple[str, ...], log: Log) -> Log:
    """Labels are matched by name. A log that has none holds indices."""
    if kind == "actions" and log.passive:
        raise InputError("actions are declared, and the log has none")
    if kind == "observations" and log.channels:
        raise InputError(
            "observations are declared, and the log holds measurements; leave them out"
        )
    position = {name: i for i, name in enumerate(names)}
    labels, count = getattr(log, kind), symbol_counts(log)[kind]
    missing = [label for label in labels if label not in position]
    if missing or count > len(names):
        raise InputError(
            f"the log's {kind} include {listing(missing) or count - 1}, and those declared are "
            f"only {listing(names)}"
        )
    return relabelled(log, kind, names, np.array([position[x] for x in labels] or range(count)))


class Sample(NamedTuple):
    """Some episodes of a log."""

    episodes: Int[np.ndarray, " episode"]
    """Their indices in the log that they come from."""
    log: Log


def sample_episodes(log: Log, max_steps: int, rng: np.random.Generator) -> Sample:
    """Random episodes with at most `max_steps` steps in all. The last one may be truncated."""
    order = rng.permutation(len(log))
    room = _room_left(log.lengths[order], max_steps)
    episodes = order[room >= 0]
    lengths = np.minimum(log.lengths[episodes], room[room >= 0])
    return Sample(episodes=episodes, log=select_episodes(log, episodes, lengths))


def hashed_uniforms(log: Log, seed: int = 0) -> Float[np.ndarray, " episode"]:
    """A uniform number in [0, 1) for each episode, from a hash of its label.

    It is the same however the log is divided into pieces or among processes.
    """
    labels = log.episodes
    if labels.dtype.kind not in "iu":
        labels = np.array([zlib.crc32(str(label).encode()) for label in labels], np.int64)
    return hash_rows(labels, np.full(len(labels), seed)) / 2.0**64


def _bottom_k_sample(log: Log) -> Log:
    """The episodes with the smallest hashes, in the log's order. The last may be truncated.

    Sampling the union of two pieces' samples gives the sample of the pieces' union.
    """
    order = np.argsort(hashed_uniforms(log), kind="stable")
    room = np.empty(len(log), int)
    room[order] = _room_left(log.lengths[order], _SAMPLE)
    kept = room >= 0
    return concatenate([select_episodes(log, kept, np.minimum(log.lengths, room)[kept])])


def _room_left(lengths: Int[np.ndarray, " episode"], budget: int) -> Int[np.ndarray, " episode"]:
    """How many steps each episode may have after those before it. Each start counts as a step."""
    return budget - (np.cumsum(lengths + 1) - lengths)
