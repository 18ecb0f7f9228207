"""Choosing the number of states, by the BIC and by the log-likelihood of held-out data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from beliefjax.compute.profile import on_host
from beliefjax.data.log import Log, select_episodes
from beliefjax.data.streamed import StreamedLog
from beliefjax.errors import InputError
from beliefjax.learn.families.measured.family import MeasuredFamily
from beliefjax.learn.families.tabular import TabularFamily
from beliefjax.learn.fit import fit
from beliefjax.learn.fitted import Fitted
from beliefjax.learn.objective.posterior import Objective
from beliefjax.learn.restarts.measured_search import search_measured
from beliefjax.learn.restarts.tabular_search import search_tables
from beliefjax.learn.settings import SearchSettings
from beliefjax.learn.training_data import Logs, TrainingData, hashed_uniforms, training_data

_MIN_EPISODES = 20
"""With fewer episodes, the end of each is held out in place of whole episodes."""


@dataclass(frozen=True)
class Candidate:
    """The fit and the scores of one number of states."""

    states: int
    fitted: Fitted
    """The fit to the whole log."""
    bic: float
    held_out: float
    """The mean log-likelihood of a held-out step, under a fit to the rest of the log."""


class _Split(NamedTuple):
    """A log, divided for validation."""

    training: TrainingData
    validation: TrainingData
    overlaps: bool
    """Whether the training episodes are the beginnings of the validation episodes.

    Only the remaining steps are then scored, each given all steps before it.
    """


def compare_states(
    logs: Logs, counts: Iterable[int], *, held_out: float = 0.2, **options: Any
) -> list[Candidate]:
    """Fit each number of states in `counts`, and score it. The options are those of `fit`.

    `held_out` is the share of the episodes that is held out. With fewer than 20 episodes, it is the
    share of each episode's steps, taken from its end.
    """
    alphabets = options.pop("actions", None), options.pop("observations", None)
    data = training_data(logs, *alphabets, options.get("channels"))
    if not isinstance(counts, Iterable):
        raise InputError("counts must hold several numbers of states, such as range(2, 6)")
    if not 0 < held_out < 1:
        raise InputError(f"held_out is {held_out}; it must be between 0 and 1")
    for name in ("initial", "reference", "checkpoint", "decision_weight"):
        if options.get(name):
            raise InputError(f"{name} needs one number of states, and cannot be used with a range")
    if not isinstance(options.get("structure"), str | None):
        raise InputError("a mask needs one number of states; with a range, name a structure")
    seed = options.get("seed", 0)
    if not 0 < _split(data, held_out, seed).training.events < data.events:
        raise InputError("the log is too short to hold any of it out")
    candidates = []
    for states in counts:
        fitted = fit(data, states, **options)
        # The fit's own data have their channels' families, their states' indices and any failures.
        split = _split(fitted.maximum().data, held_out, seed)
        score = _held_out_score(fitted, split, options)
        candidates.append(Candidate(states=states, fitted=fitted, bic=fitted.bic, held_out=score))
    return candidates


def _split(data: TrainingData, share: float, seed: int) -> _Split:
    def part(select: Callable[[Log], Log]) -> TrainingData:
        selected = TrainingData.from_stream(StreamedLog.of(data.pieces.map(select)))
        return replace(selected, shared=data.shared)

    def beginnings(log: Log) -> Log:
        return select_episodes(log, slice(None), np.ceil(log.lengths * (1 - share)).astype(int))

    if data.episodes < _MIN_EPISODES:
        return _Split(training=part(beginnings), validation=data, overlaps=True)
    if data.stream is not None:
        return _Split(
            training=part(
                lambda log: select_episodes(log, hashed_uniforms(log, seed + 1) >= share)
            ),
            validation=part(
                lambda log: select_episodes(log, hashed_uniforms(log, seed + 1) < share)
            ),
            overlaps=False,
        )
    order = np.random.default_rng(seed).permutation(data.episodes)
    count = int(np.clip(round(share * data.episodes), 1, data.episodes - 1))
    return _Split(
        training=part(lambda log: select_episodes(log, order[count:])),
        validation=part(lambda log: select_episodes(log, order[:count])),
        overlaps=False,
    )


def _smoothed(family: TabularFamily | MeasuredFamily) -> TabularFamily | MeasuredFamily:
    """With one pseudocount spread over each row of probabilities.

    Otherwise one event that the training data lack would have a probability of nearly zero, and
    would decide the comparison.
    """
    if isinstance(family, MeasuredFamily):
        return family.smoothed()
    row_lengths = family.layout.row_lengths
    return replace(family, pseudocounts=family.free / row_lengths.repeat(row_lengths))


def _held_out_score(fitted: Fitted, split: _Split, options: dict[str, Any]) -> float:
    """Fit the same family to the training data, and score a held-out event on average."""
    family = fitted.maximum().family
    assert isinstance(family, TabularFamily | MeasuredFamily)
    if options.get("prior") is None:
        family = _smoothed(family)
    setting_names = {field.name for field in fields(SearchSettings)}
    settings = SearchSettings(**{name: options[name] for name in setting_names & set(options)})

    with on_host():
        if isinstance(family, TabularFamily):
            result, layout = (
                search_tables(family, split.training, settings, from_base=False),
                family.layout,
            )
        else:
            result, layout = (
                search_measured(family, split.training, settings, from_base=False),
                None,
            )

        def log_likelihood(data: TrainingData) -> float:
            objective = Objective.of(family, data, layout)
            return float(objective.log_likelihood(result.point[None]).values[0])

        total, events = log_likelihood(split.validation), split.validation.events
        if split.overlaps:
            total -= log_likelihood(split.training)
            events -= split.training.events
    return total / events
