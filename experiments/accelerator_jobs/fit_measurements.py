"""A default `fit` of a hidden Markov model to Gaussian channels and a count, some cells missing.

A round is one dispatch of the compiled loop. `progress` would not do to end one, since it is also
called where nothing was dispatched.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

import beliefjax as bj
from experiments.accelerator_jobs import Job

STATES, GAUSSIAN_CHANNELS, STAY, MISSING = 6, 7, 0.9, 0.02
CHANNELS = {f"y{d}": "gaussian" for d in range(GAUSSIAN_CHANNELS)} | {"count": "poisson"}


def sequences(episodes: int, steps: int) -> list[np.ndarray]:
    """The states overlap, so that the search has work to do."""
    rng = np.random.default_rng(0)
    jumps = rng.integers(STATES, size=(episodes, steps)) * (rng.random((episodes, steps)) > STAY)
    states = np.cumsum(jumps, axis=1) % STATES
    means = 0.6 * rng.normal(size=(STATES, GAUSSIAN_CHANNELS))
    values = np.dstack([rng.normal(means[states]), rng.poisson(3 + states)])
    values[rng.random(values.shape) < MISSING] = np.nan
    return [own[: rng.integers(steps // 2, steps + 1)] for own in values]


def fit(data: list[np.ndarray], restarts: int, _: Callable[[], None]) -> float:
    return bj.fit(data, STATES, channels=CHANNELS, restarts=restarts).log_likelihood


def jobs(tiny: bool) -> list[Job]:
    episodes, steps, restarts = (40, 40, 2) if tiny else (1000, 80, 4)
    data = sequences(episodes, steps)
    return [
        Job(
            name=f"fit measurements, {sum(map(len, data)):,} rows",
            run=partial(fit, data, restarts),
            agree=lambda one, other: abs(one - other) < 0.01,
            round_ends_with="take_steps",
            smaller=partial(fit, data[: episodes // 4], restarts),
        )
    ]
