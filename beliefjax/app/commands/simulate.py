"""`simulate`: episodes under a policy, as a log table and an estimate of its value."""

from contextlib import ExitStack

import jax
import numpy as np

from beliefjax.app.inputs import model_of
from beliefjax.app.tasks import Simulate
from beliefjax.app.terminal import Report, Terminal
from beliefjax.compute.chunks import bucket
from beliefjax.errors import InputError
from beliefjax.formats.logs import log_table
from beliefjax.formats.policy_tables import read_policy_table
from beliefjax.formats.tables.writing import table_writer
from beliefjax.model.pomdp import POMDP
from beliefjax.planning.costs import DEFAULT_LIMIT
from beliefjax.planning.policies import Policy, lookahead_policy
from beliefjax.planning.simulation import simulate_part

_STEPS_AT_ONCE = 2**20
MOST_STEPS = 2**25


def _policy(task: Simulate, model: POMDP) -> Policy | None:
    if task.policy is not None and task.horizon is not None:
        raise InputError("give --policy or --horizon, not both")
    if task.horizon is not None:
        return lookahead_policy(model, task.horizon, max_cost=task.max_cost or DEFAULT_LIMIT)
    return None if task.policy is None else read_policy_table(task.policy, model)


def run(task: Simulate, terminal: Terminal) -> Report:
    """Simulate in parts of one shape, so that memory does not grow with the episodes."""
    if task.steps > MOST_STEPS:
        raise InputError(f"--steps is {task.steps:,}; the limit is {MOST_STEPS:,}")
    model = model_of(task, terminal)
    policy, key = _policy(task, model), jax.random.key(task.seed)
    parts = -(-task.episodes // max(_STEPS_AT_ONCE // task.steps, 1))
    size = bucket(-(-task.episodes // parts))
    mean = squares = 0.0
    with ExitStack() as stack:
        append = None if task.out is None else stack.enter_context(table_writer(task.out))
        for done in range(0, task.episodes, size):
            count = min(size, task.episodes - done)
            numbers = np.minimum(np.arange(done, done + size), task.episodes - 1)
            with terminal.timing("simulating"):
                part = simulate_part(model, key, numbers, task.episodes, task.steps, policy)
            returns = np.asarray(part.returns, np.float64)[:count]
            # Chan's update, which loses no digits where the spread is small beside the mean.
            shift = returns.mean() - mean
            squares += returns.var() * count + shift**2 * done * count / (done + count)
            mean += shift * count / (done + count)
            if append is not None:
                with terminal.timing("writing"):
                    append(log_table(model, part, done)[: count * task.steps])
            terminal.progress("episodes", done + count, task.episodes)
    error = (
        float(squares / (task.episodes - 1) / task.episodes) ** 0.5 if task.episodes > 1 else np.nan
    )
    lines = [
        f"value: {mean:.6g}, standard error {error:.2g}",
        f"This is the mean return of {task.episodes:,} episodes of {task.steps:,} steps, "
        f"discounted by {model.discount:.7g}.",
    ]
    values = {"value": float(mean), "standard_error": error, "steps": task.steps}
    return Report(values, lines + [f"Wrote {task.out}."] * (task.out is not None))
