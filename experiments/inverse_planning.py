"""A study: inverse planning recovers two rewards at horizon 50, within three standard errors.

    uv run python -m experiments.inverse_planning [SEEDS]

The choices come from soft backward induction on a fine grid of beliefs, in NumPy, which shares no
code with `soft_policy`. The temperature is known, and each model fixes one of its rewards.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import logsumexp, softmax

import beliefjax as bj

HORIZON, EPISODES, SEEDS = 50, 200, 4


def tiger(p: dict) -> bj.POMDP:
    """Listen, or open a door. The prize is 10, unless it is given."""
    listen, eaten, prize = p["listening"], p["tiger"], p.get("prize", 10)
    reward = jnp.array([[listen, listen], [eaten, prize], [prize, eaten]])
    reset = np.full((2, 2), 0.5)
    emission = [[[0.85, 0.15], [0.15, 0.85]], reset, reset]
    return bj.POMDP.from_factors([np.eye(2), reset, reset], emission, reward, [0.5, 0.5], 0.95)


def machine(p: dict) -> bj.POMDP:
    """Run or replace a machine that is good, worn or faulty, as in Rust's problem of engines."""
    transition = [[[0.9, 0.1, 0], [0, 0.85, 0.15], [0, 0, 1]], [[1, 0, 0]] * 3]
    noise = [[0.7, 0.2, 0.1], [0.25, 0.5, 0.25], [0.1, 0.2, 0.7]]
    reward = jnp.array([p["wear"] * jnp.arange(3), jnp.full(3, p["replacement"])])
    return bj.POMDP.from_factors(transition, [noise] * 2, reward, [1, 0, 0], 0.98)


class Case(NamedTuple):
    build: Callable[[dict], bj.POMDP]
    truth: dict[str, float]
    guess: dict[str, float]
    temperature: float
    grid: int


CASES = {
    "tiger": Case(tiger, {"listening": -1, "tiger": -40}, {"listening": -3, "tiger": -15}, 2, 2001),
    "machine": Case(
        machine, {"wear": -1, "replacement": -6}, {"wear": -2, "replacement": -2}, 1, 81
    ),
}


class GridPlanner:
    """Values on a grid of the beliefs' stick-breaking shares, interpolated multilinearly."""

    def __init__(self, model: bj.POMDP, temperature: float, horizon: int, size: int) -> None:
        transition, emission = (np.asarray(model.tables[n]) for n in ("transition", "emission"))
        self.kernel = np.einsum("aij,ajz->azij", transition, emission)
        self.reward, self.start = np.asarray(model.reward), np.asarray(model.start)
        self.discount, self.temperature, self.size = float(model.discount), temperature, size
        shape = (size,) * (len(self.start) - 1)
        shares = np.indices(shape).reshape(len(shape), -1).T / (size - 1)
        ones = np.ones((len(shares), 1))
        grid = np.hstack([shares, ones]) * np.hstack([ones, 1 - shares]).cumprod(axis=1)
        self.values = {horizon: np.zeros(shape)}
        for step in range(horizon - 1, 0, -1):
            soft_maximum = temperature * logsumexp(self.q_values(grid, step) / temperature, axis=1)
            self.values[step] = soft_maximum.reshape(shape)

    def q_values(self, beliefs: np.ndarray, step: int) -> np.ndarray:
        joint = np.einsum("bi,azij->jbaz", beliefs, self.kernel)
        rest = joint[::-1].cumsum(axis=0)[::-1]
        shares = joint[:-1] / np.maximum(rest[:-1], 1e-300)
        later = map_coordinates(
            self.values[step + 1], shares * (self.size - 1), order=1, mode="nearest"
        )
        return beliefs @ self.reward.T + self.discount * (rest[0] * later).sum(axis=2)

    def episodes(self, seed: int, count: int) -> bj.Histories:
        """The agent's model is true, so an observation can be drawn from its own forecast."""
        rng, rows = np.random.default_rng(seed), np.arange(count)
        beliefs, actions, observations = np.tile(self.start, (count, 1)), [], []
        for step in range(len(self.values)):
            policy = softmax(self.q_values(beliefs, step) / self.temperature, axis=1)
            actions.append(rng.multinomial(1, policy).argmax(axis=1))
            joint = np.einsum("bi,bzij->bzj", beliefs, self.kernel[actions[-1]])
            observations.append(rng.multinomial(1, joint.sum(axis=2)).argmax(axis=1))
            seen = joint[rows, observations[-1]]
            beliefs = seen / seen.sum(axis=1, keepdims=True)
        return bj.Histories.from_arrays(np.transpose(actions), np.transpose(observations))


def recover(
    case: Case, seeds: int, beliefs: int | None = None
) -> list[dict[str, tuple[float, float]]]:
    """For each seed's log, each reward's estimate and its standard error."""
    planner = GridPlanner(case.build(case.truth), case.temperature, HORIZON, case.grid)

    def agent(parameters: dict) -> bj.SoftPolicy:
        return bj.soft_policy(case.build(parameters), case.temperature, HORIZON, beliefs=beliefs)

    results = []
    for seed in range(seeds):
        logs = planner.episodes(seed, EPISODES)
        fitted = bj.fit_parameters(case.build, case.guess, logs, agent=agent, restarts=1)
        errors = bj.standard_errors(fitted).errors
        results.append({n: (float(fitted.parameters[n]), float(errors[n])) for n in case.truth})
    return results


def main(seeds: int) -> None:
    jax.config.update("jax_enable_x64", True)
    scores = []
    for title, case in CASES.items():
        for seed, estimates in enumerate(recover(case, seeds)):
            for name, (estimate, error) in estimates.items():
                scores.append((estimate - case.truth[name]) / error if error < np.inf else np.inf)
                print(
                    f"{title}, seed {seed}, {name}: {estimate:.3f} ± {error:.3f}, against "
                    f"{case.truth[name]} ({scores[-1]:+.1f} standard errors)",
                    flush=True,
                )
    print(f"The root mean square of the scores is {np.mean(np.square(scores)) ** 0.5:.2f}.")
    sys.exit(not (np.abs(scores) < 3).all())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else SEEDS)
