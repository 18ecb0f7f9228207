"""`evaluate` with its default settings, for three targets.

The first round uploads the log, and the second is all the rest of the call.
"""

from collections.abc import Callable
from unittest.mock import patch

import numpy as np

import beliefjax as bj
from beliefjax.offline.data.log_checks import as_log
from beliefjax.offline.data.targets import Target
from beliefjax.offline.evaluator import Evaluator
from beliefjax.offline.results import Evaluation
from experiments.accelerator_jobs import Job, Run

STEPS, DISCOUNT = 20, 0.95


def evaluation(episodes: int) -> Run:
    """On a log from a random MDP of 20 states and 4 actions."""
    rng, seen = np.random.default_rng(0), np.eye(20)
    model = bj.POMDP.from_factors(
        rng.dirichlet(np.ones(20), (4, 20)),
        [seen] * 4,
        rng.random((4, 20)),
        np.full(20, 0.05),
        1,
        seen,
    )
    behaviour = rng.dirichlet(np.full(4, 10), 20)
    targets = {name: 0.8 * behaviour + 0.2 * rng.dirichlet(np.ones(4), 20) for name in "abc"}
    log = as_log(bj.simulate(model, 0, episodes, STEPS, bj.tabular_policy(behaviour)))

    def run(end_round: Callable[[], None]) -> dict[str, Evaluation]:
        evaluate = Evaluator.evaluate

        # The round must end while the log is still on the device.
        def as_a_round(evaluator: Evaluator, targets: list[Target]) -> list[Evaluation]:
            evaluations = evaluate(evaluator, targets)
            end_round()
            return evaluations

        with patch.object(Evaluator, "evaluate", as_a_round):
            return bj.evaluate(log, targets, discount=DISCOUNT)

    return run


def agree(ours: dict[str, Evaluation], theirs: dict[str, Evaluation]) -> bool:
    """The values to float32's rounding, and the intervals to the error of 1,000 resamples."""
    pairs = [
        (ours[name].estimates[key], expected)
        for name, result in theirs.items()
        for key, expected in result.estimates.items()
    ]
    return bool(pairs) and all(
        np.isclose(actual.value, expected.value, rtol=1e-5, atol=0)
        and np.allclose(actual.interval, expected.interval, 0, np.ptp(expected.interval) / 7)
        for actual, expected in pairs
    )


def jobs(tiny: bool) -> list[Job]:
    episodes, fewer = (2**15, 2**14) if tiny else (400_000, 100_000)
    return [
        Job(
            name=f"evaluate: {episodes:,} episodes of {STEPS} steps, 3 targets, 1,000 resamples",
            run=evaluation(episodes),
            agree=agree,
            round_ends_with="_gathered",
            smaller=evaluation(fewer),
        )
    ]
