"""Planning for a log that comes in batches, as the command does. A round is one batch."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

import beliefjax as bj
from beliefjax.compute.precision import default_float
from beliefjax.planning.plan import planner_for
from beliefjax.policies.alpha_vectors import dense_policy
from experiments.accelerator_jobs import Job

BATCHES, STATES = 6, 64


def planned(
    batch: np.ndarray, name: str, horizon: int, vectors: int, end_round: Callable[[], None]
) -> np.ndarray:
    model, leaves = bj.load_model(name), None
    if vectors:
        values = np.random.default_rng(0).normal(size=(vectors, STATES))
        leaves = dense_policy(values, np.zeros(vectors, int), None)
    planner, q_values = planner_for(model, horizon, np.inf, leaves), []
    for _ in range(BATCHES):
        # The filter leaves its beliefs on the device.
        q_values.append(np.array(planner(jax.device_put(batch), BATCHES * len(batch)).q_values))
        end_round()
    return np.concatenate(q_values)


def jobs(tiny: bool) -> list[Job]:
    def run(count: int, *arguments: object) -> partial:
        batch = np.random.default_rng(0).dirichlet(np.ones(STATES), count // (64 if tiny else 1))
        return partial(planned, batch.astype(default_float()), *arguments)

    agree, name = partial(np.allclose, rtol=1e-4, atol=1e-5), f"random:{STATES},4,8"
    return [
        Job(
            "plan, horizon 3",
            run(8192, f"random:{STATES},5,8", 3, 0),
            agree,
            smaller=run(8192, f"random:{STATES},2,8", 3, 0),
        ),
        Job(
            "plan, one decision before 30,000 vectors",
            run(256, name, 1, 30_000),
            agree,
            # With fewer it would not pay to merge equal beliefs, which fetches each batch once.
            smaller=run(256, name, 1, 12_000),
        ),
    ]
