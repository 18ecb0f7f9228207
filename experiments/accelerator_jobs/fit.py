"""`fit` on a long log of symbols. A round is one dispatch of the compiled loop."""

from collections.abc import Callable
from functools import partial

import numpy as np

import beliefjax as bj
from experiments.accelerator_jobs import Job

STATES, STEPS = 8, 50
NATS = 0.05
"""How far two searches' log-likelihoods may differ. The optimum is flat, and they stop on gains."""


def _fit(log: bj.Histories, initial: bj.POMDP, _: Callable[[], None]) -> float:
    return bj.fit(log, initial=initial, restarts=8, tolerance=1e-3).log_likelihood


def _cycle() -> bj.POMDP:
    """Action 0 tends to stay and action 1 to move on, and each state has its likeliest symbol."""
    identity = np.eye(STATES)
    transition = 0.8 * np.stack([identity, np.roll(identity, 1, axis=1)]) + 0.2 / STATES
    emission = np.stack([0.6 * identity + 0.4 / STATES] * 2)
    start = np.full(STATES, 1 / STATES)
    return bj.POMDP.from_factors(transition, emission, np.zeros((2, STATES)), start, 0.95)


def jobs(tiny: bool) -> list[Job]:
    episodes, model = 400 if tiny else 20_000, _cycle()
    large, small = (
        bj.simulate(model, 0, episodes=count, steps=STEPS).histories
        for count in (episodes, episodes // 20)
    )
    job = Job(
        name=f"fit: {STATES} states, {episodes:,} episodes of {STEPS} steps",
        run=partial(_fit, large, model),
        agree=lambda ours, on_cpu: abs(ours - on_cpu) < NATS,
        round_ends_with="take_steps",
        smaller=partial(_fit, small, model),
    )
    return [job]
