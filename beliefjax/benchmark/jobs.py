"""The jobs. Each function prepares its data, and gives the work to time and a check of its answer.

Where the reference would be slow, it checks rows spread over the batch, the last among them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from beliefjax.belief.filtering import filter_histories, log_likelihood
from beliefjax.benchmark import reference
from beliefjax.benchmark.reference import Tables
from beliefjax.compute.profile import profile
from beliefjax.data.histories import Histories
from beliefjax.learn.fit import fit
from beliefjax.loading import load_model
from beliefjax.model.measurements.gaussian import Gaussian
from beliefjax.model.pomdp import POMDP
from beliefjax.offline.evaluate import evaluate
from beliefjax.planning.plan import plan
from beliefjax.policies.alpha_vectors import dense_policy
from beliefjax.regimes.learn import learn_regime
from beliefjax.regimes.stages.specification import Stage
from beliefjax.simulation.rollouts import simulate
from beliefjax.solving.solve import solve

TIGER_VALUE = 19.3713684
"""The optimal value of the Tiger problem from the uniform belief, at a discount of 0.95."""
_STANDARD_ERRORS = 5
"""How far a Monte Carlo estimate may be from the truth."""


class WrongAnswerError(Exception):
    """A job's answer disagrees with its reference."""


class Setting(NamedTuple):
    """What sizes a job."""

    scale: float
    """1 suits a small CPU."""
    dtype: np.dtype

    def count(self, usual: int, least: int = 16) -> int:
        return max(round(usual * self.scale), least)

    @property
    def tolerance(self) -> float:
        """Far under the error of a product whose operands were rounded to TF32 or bfloat16."""
        return 2e-5 if self.dtype == np.float32 else 1e-9


class Job(NamedTuple):
    """Work that is ready to be timed."""

    size: str
    work: Callable[[], Any]
    check: Callable[[Any], str]
    """Raises `WrongAnswerError`, or says what the answer agreed with."""
    multiply_adds: int | None = None
    """Those that the textbook's dense products take."""
    is_timed_by_itself: bool = False
    """Whether it stops at a time limit, so that its answer is the figure."""


def filtering(states: int, histories: int, setting: Setting) -> Job:
    model = load_model(f"random:{states},4,8", dtype=setting.dtype)
    logs = _random_logs(setting.count(histories), steps=50)

    def check(result: Any) -> str:
        rows = _spread(len(logs.lengths))
        beliefs, totals = reference.filtered(Tables.of(model), *_rows_of(logs, rows))
        error = _error(np.asarray(result.belief)[rows], beliefs, setting.tolerance)
        _error(np.asarray(result.log_likelihood)[rows], totals, setting.tolerance)
        return f"{error:.0e} from the forward algorithm"

    work = partial(filter_histories, model, logs)
    return Job(_described(logs, states), work, check, states**2 * logs.actions.size)


def gradient(setting: Setting, states: int = 64) -> Job:
    model = load_model(f"random:{states},4,8", dtype=setting.dtype)
    logs = _random_logs(setting.count(8192), steps=50)
    weights = np.ones(len(logs.lengths), setting.dtype)
    gradient_of = jax.jit(jax.grad(lambda m, logs, w: (w * log_likelihood(m, logs)).sum()))

    def check(result: Any) -> str:
        tables, rows = Tables.of(model), _spread(len(weights))
        # T · ∂/∂T is the expected count of a move, so these add up to the counts of the actions.
        counts = (Tables.of(result).transition * tables.transition).sum(axis=(1, 2))
        _error(counts, np.bincount(np.asarray(logs.actions).ravel()), 10 * setting.tolerance)
        chosen = np.isin(np.arange(len(weights)), rows).astype(setting.dtype)
        step = 1e-5 * tables.transition * np.random.default_rng(0).random(tables.transition.shape)
        up, down = (
            reference.filtered(tables._replace(transition=moved), *_rows_of(logs, rows))[1].sum()
            for moved in (tables.transition + step, tables.transition - step)
        )
        slope = (Tables.of(gradient_of(model, logs, chosen)).transition * step).sum()
        error = _error(slope, (up - down) / 2, max(setting.tolerance, 1e-7))
        return f"{error:.0e} from a central difference"

    work = partial(gradient_of, model, logs, jax.device_put(weights))
    return Job(_described(logs, states), work, check, 3 * states**2 * logs.actions.size)


def measurements(setting: Setting, states: int = 16, channels: int = 8, steps: int = 100) -> Job:
    random, count = np.random.default_rng(0), setting.count(4096)
    moves = random.dirichlet(np.ones(states), (1, states)).astype(setting.dtype)
    mean, scale = random.uniform(0.5, 2, (2, 1, states, channels)).astype(setting.dtype)
    model = POMDP.from_factors(moves, Gaussian(mean, scale), 0 * moves[:, 0], moves[0, 0], 0.95)
    values = random.standard_normal((count, steps, channels), np.float32).astype(setting.dtype)
    logs = Histories.from_arrays(np.zeros((count, steps), np.int32), values)

    def check(result: Any) -> str:
        actions, seen = _rows_of(logs, rows := _spread(count))
        z = (seen[:, :, None].astype(float) - mean[0]) / scale[0]
        densities = (np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / scale[0]).prod(axis=-1)
        totals = reference.forward(moves[0, 0], moves.astype(float), actions, densities)[1]
        error = _error(np.asarray(result)[rows], totals, setting.tolerance)
        return f"{error:.0e} from the forward algorithm"

    size = f"{_described(logs, states)}, {channels} channels"
    multiply_adds = count * steps * states * (states + 2 * channels)
    return Job(size, partial(log_likelihood, model, logs), check, multiply_adds)


def planning(setting: Setting, states: int = 64, horizon: int = 3) -> Job:
    model = load_model(f"random:{states},4,8", dtype=setting.dtype)
    beliefs = _random_beliefs(setting.count(16384), states, setting.dtype)

    def check(result: Any) -> str:
        rows = _spread(len(beliefs))
        expected = reference.q_values(Tables.of(model), np.asarray(beliefs, float)[rows], horizon)
        error = _error(np.asarray(result.q_values)[rows], expected, 10 * setting.tolerance)
        return f"{error:.0e} from expectimax"

    size = f"{len(beliefs):,} beliefs, {states} states, horizon {horizon}"
    return Job(size, partial(plan, model, beliefs, horizon), check)


def alpha_vectors(setting: Setting, states: int = 256, count: int = 4096) -> Job:
    vectors = np.random.default_rng(0).normal(size=(count, states)).astype(setting.dtype)
    policy = jax.device_put(dense_policy(vectors, np.arange(count) % 4, None))
    beliefs = _random_beliefs(setting.count(16384), states, setting.dtype)

    def check(result: Any) -> str:
        rows = _spread(len(beliefs))
        expected = (np.asarray(beliefs, float)[rows] @ vectors.T).max(axis=1)
        return f"{_error(np.asarray(result)[rows], expected, setting.tolerance):.0e} from NumPy"

    size = f"{len(beliefs):,} beliefs, {count:,} vectors, {states} states"
    return Job(size, partial(policy.value, beliefs), check, len(beliefs) * vectors.size)


def simulation(setting: Setting, states: int = 64, steps: int = 50) -> Job:
    model, count = load_model(f"random:{states},4,8", dtype=setting.dtype), setting.count(65536)

    def check(result: Any) -> str:
        exact = reference.blind_value(Tables.of(model), np.full(4, 1 / 4), steps)
        distance = _standard_errors(np.asarray(result.returns, float), exact, exact)
        return f"{distance:.1f} standard errors from the exact value"

    size = f"{count:,} × {steps} steps, {states} states"
    return Job(size, partial(simulate, model, 0, count, steps), check)


def fitting(setting: Setting, states: int = 5) -> Job:
    # Persistent states with distinct emissions, so that the maximum is well identified.
    tables = (0.7 * np.eye(states) + 0.3 / states)[None].astype(setting.dtype)
    truth = POMDP.from_factors(tables, tables, 0 * tables[:, 0], tables[0, 0], 0.95)
    logs = simulate(truth, 0, setting.count(2048, least=64), 50).histories
    restarts = min(setting.count(16, least=2), 16)

    def check(fitted: Any) -> str:
        reached, true = (
            reference.filtered(Tables.of(model), *_rows_of(logs, slice(None)))[1].sum()
            for model in (fitted.model, truth)
        )
        error = _error(fitted.log_likelihood, reached, setting.tolerance)
        if not reached >= true - setting.tolerance * abs(true) / 10:
            raise WrongAnswerError(f"its log-likelihood is {true - reached:.3g} under the truth's")
        return f"{error:.0e} from the forward algorithm; {reached - true:.1f} over the true model"

    work = partial(fit, logs, states, restarts=restarts, dtype=setting.dtype)
    return Job(f"{_described(logs, states)}, {restarts} restarts", work, check)


def solving_tiger(setting: Setting) -> Job:
    def check(solution: Any) -> str:
        slack = max(setting.tolerance * TIGER_VALUE, 1e-7)
        if not solution.lower - slack <= TIGER_VALUE <= solution.upper + slack:
            raise WrongAnswerError(f"{_bounds(solution)} leaves out {TIGER_VALUE}")
        _error(solution.lower, solution.upper, 1e-3 / TIGER_VALUE)
        return f"{_bounds(solution)} holds the known value"

    model = load_model("tiger", dtype=setting.dtype)
    return Job("Tiger, to a gap of 0.001", partial(solve, model, time=60), check)


def solving(name: str, setting: Setting) -> Job:
    # A shorter solve would not repay compiling for an accelerator, and would stay on the host.
    seconds = (60 if profile().is_accelerator else 20) * min(setting.scale, 1)
    model = load_model(name, dtype=setting.dtype)

    def check(solution: Any) -> str:
        # Later rewards weigh under 10⁻⁵ at a discount of 0.95.
        returns = simulate(model, 0, setting.count(1024, least=256), 250, solution.graph).returns
        _standard_errors(np.asarray(returns, float), solution.lower, solution.upper)
        return f"{_bounds(solution)} holds its policy's simulated value"

    work = partial(solve, model, time=seconds)
    return Job(f"{name}, for {seconds:g} s", work, check, is_timed_by_itself=True)


def evaluation(setting: Setting, steps: int = 10) -> Job:
    model, target = load_model("random:8,2,8", dtype=setting.dtype), np.array([0.4, 0.6])
    count, resamples = setting.count(32768, least=512), min(setting.count(1000), 1000)
    episodes = simulate(model, 0, count, steps)

    def check(result: Any) -> str:
        weights = np.cumprod(target[np.asarray(episodes.histories.actions)] / 0.5, axis=1)
        returns = (weights * np.asarray(episodes.histories.rewards, float)).sum(axis=1)
        estimate = result.estimates["pdis"]
        error = _error(estimate.value, returns.mean(), 10 * setting.tolerance, returns.std())
        exact = reference.blind_value(Tables.of(model)._replace(discount=1), target, steps)
        _standard_errors(returns, exact, exact)
        _check_width(estimate.interval, returns.std() / np.sqrt(count), resamples)
        return f"{error:.0e} from per-decision importance sampling"

    work = partial(evaluate, episodes, target, resamples=resamples)
    return Job(f"{count:,} × {steps} steps, {resamples:,} resamples", work, check)


def regimes(setting: Setting) -> Job:
    random, count = np.random.default_rng(0), setting.count(16384, least=512)
    (x1, x2, noise), (a1, a2) = random.normal(size=(3, count)), random.integers(2, size=(2, count))
    y = a1 * (1 + x1) + a2 * (2 - x2) + noise
    people = pa.table({"x1": x1, "a1": a1, "x2": x2, "a2": a2, "y": y})
    stages = [Stage(f"a{n}", baseline=f"x{n}", contrast=f"x{n}") for n in (1, 2)]
    resamples = min(setting.count(1000), 1000)

    def check(result: Any) -> str:
        second, pseudo_outcome = reference.linear_q_stage(x2, a2, y)
        first, _ = reference.linear_q_stage(x1, a1, pseudo_outcome)
        found = [list(stage.contrast.values()) for stage in result.stages]
        error = _error(found, [first, second], setting.tolerance)
        # The contrast's intercept is a difference between the means of two halves.
        spread = 2 * np.std(y - a2 * (2 - x2)) / np.sqrt(count)
        _check_width(next(iter(result.stages[1].intervals.values())), spread, resamples)
        return f"{error:.0e} from least squares"

    work = partial(learn_regime, people, stages, "y", folds=0, resamples=resamples)
    return Job(f"{count:,} people, 2 stages, {resamples:,} resamples", work, check)


JOBS: dict[str, Callable[[Setting], Job]] = {
    "filter-small": partial(filtering, 8, 65536),
    "filter-large": partial(filtering, 512, 2048),
    "gradient": gradient,
    "measurements": measurements,
    "plan": planning,
    "policy": alpha_vectors,
    "simulate": simulation,
    "fit": fitting,
    "solve-tiger": solving_tiger,
    "solve-rocksample": partial(solving, "rocksample:7,8"),
    "solve-dense": partial(solving, "random:128,4,8"),
    "evaluate": evaluation,
    "regime": regimes,
}


# Data.


def _random_logs(count: int, steps: int) -> Histories:
    random = np.random.default_rng(0)
    actions, seen = (random.integers(n, size=(count, steps), dtype=np.int32) for n in (4, 8))
    return Histories.from_arrays(actions, seen)


def _random_beliefs(count: int, states: int, dtype: np.dtype) -> jax.Array:
    return jax.device_put(np.random.default_rng(0).dirichlet(np.ones(states), count).astype(dtype))


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, 16).round().astype(int)


def _rows_of(logs: Histories, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(logs.actions)[rows], np.asarray(logs.next_observations)[rows]


def _described(logs: Histories, states: int) -> str:
    count, steps = logs.actions.shape
    return f"{count:,} × {steps} steps, {states} states"


def _bounds(solution: Any) -> str:
    return f"{solution.lower:.6g} to {solution.upper:.6g}"


# Checks. Each is written so that NaN fails it.


def _error(found: ArrayLike, expected: ArrayLike, tolerance: float, unit: float = 0) -> float:
    """The largest difference, relative to `unit` or else to the largest expected entry."""
    error = np.abs(np.subtract(found, expected)).max() / (unit or np.abs(expected).max())
    if not error <= tolerance:
        raise WrongAnswerError(f"it is {error:.0e} from its reference, and may be {tolerance:.0e}")
    return float(error)


def _standard_errors(sample: np.ndarray, lower: float, upper: float) -> float:
    """How many lie between the sample's mean and the range that holds its expectation."""
    mean, spread = sample.mean(), sample.std() / np.sqrt(len(sample))
    # A sample may have no spread at all.
    distance = abs(mean - np.clip(mean, lower, upper)) / (spread + 1e-5 * abs(mean))
    if not (distance <= _STANDARD_ERRORS and lower <= upper):
        raise WrongAnswerError(f"the simulated {mean:.6g} is not from {lower:.6g} to {upper:.6g}")
    return float(distance)


def _check_width(interval: tuple[float, float], standard_error: float, resamples: int) -> None:
    """A 95% bootstrap interval must be about as wide as the normal one."""
    lower, upper = interval
    _error(upper - lower, 2 * 1.96 * standard_error, 0.1 + _STANDARD_ERRORS / np.sqrt(resamples))
