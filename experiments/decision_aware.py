"""A study: with too few states, likelihood models the weather, and the plan misses the tiger.

    uv run python -m experiments.decision_aware

The true state is a tiger's side and the weather. Each observation shows both, the weather more
clearly. Two states can follow only one of them.
"""

import sys

import jax
import numpy as np

import beliefjax as bj

EPISODES, STEPS, DISCOUNT, SEEDS = 4000, 8, 0.9, 3


def world() -> bj.POMDP:
    def mixing(stay: float) -> np.ndarray:
        return np.array([[stay, 1 - stay], [1 - stay, stay]])

    moves = [np.kron(mixing(stay), mixing(0.97)) for stay in (1, 0.5, 0.5)]
    emits = [np.kron(mixing(right), mixing(0.97)) for right in (0.85, 0.5, 0.5)]
    reward = np.repeat([[-0.1, -0.1], [-5, 2], [2, -5]], 2, axis=1)
    return bj.POMDP.from_factors(
        np.array(moves), np.array(emits), reward, np.full(4, 0.25), DISCOUNT
    )


def earned(truth: bj.POMDP, model: bj.POMDP, episodes: int = 50_000) -> float:
    """By the controller that the model's plan makes, in the true world."""
    return float(bj.simulate(truth, 9, episodes, 80, bj.solve(model, time=2).graph).value)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    truth, better = world(), []
    print(f"With the true model the plan earns {earned(truth, truth):.2f}.")
    for seed in range(SEEDS):
        logs = bj.simulate(truth, seed, EPISODES, STEPS, bj.tabular_policy([0.6, 0.2, 0.2]))
        fits = [
            bj.fit(logs, 2, discount=DISCOUNT, decision_weight=weight, seed=seed)
            for weight in (0, 1)
        ]
        values = [earned(truth, fitted.model) for fitted in fits]
        better.append(values[1] > values[0] + 0.1)
        for name, fitted, value in zip(("likelihood", "decision-aware"), fits, values, strict=True):
            print(
                f"seed {seed}, {name}: log-likelihood "
                f"{fitted.log_likelihood:.0f}, earns {value:.2f}",
                flush=True,
            )
    sys.exit(not all(better))


if __name__ == "__main__":
    main()
