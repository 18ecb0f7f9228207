"""A study: how far `soft_policy` is from the exact soft-optimal policy, and what it says of that.

    uv run python -m experiments.soft_accuracy

The exact policy comes from the whole tree of histories, at a horizon that allows it. The models are
random, with rewards of unit variance. The beliefs are those that one random step reaches, and some
from anywhere. It fails if a Q-value exceeds the exact one, or is further under it than stated.
"""

import sys
from collections.abc import Sequence

import jax
import numpy as np
from scipy.special import logsumexp, softmax

import beliefjax as bj

HORIZON, ACTIONS, OBSERVATIONS, DISCOUNT, MODELS = 5, 3, 3, 0.95, 5
SIZES = ((2, None), (4, None), (12, None), (12, 560), (40, None))
"""The numbers of states and of belief points."""
TEMPERATURES = (0.1, 1.0)


def enumerated(
    kernels: Sequence[np.ndarray],
    rewards: Sequence[np.ndarray],
    discount: float,
    temperature: float,
    beliefs: np.ndarray,
) -> np.ndarray:
    """The exact soft Q-values [B,A], from a kernel [A,S,S',Z] and a reward [A,S] for each step."""
    q_values = beliefs @ rewards[0].T
    if len(rewards) == 1:
        return q_values
    joint = np.tensordot(beliefs, kernels[0], (1, 1)).swapaxes(2, 3)
    chances = joint.sum(axis=3)
    posteriors = (joint / np.maximum(chances, 1e-300)[..., None]).reshape(-1, beliefs.shape[1])
    later = enumerated(kernels[1:], rewards[1:], discount, temperature, posteriors)
    values = temperature * logsumexp(later / temperature, axis=1)
    return q_values + discount * (chances * values.reshape(chances.shape)).sum(axis=2)


def errors(seed: int, states: int, points: int | None, temperature: float) -> list[float]:
    """The least and greatest error of Q, the stated one, and the greatest of a probability."""
    rng = np.random.default_rng(seed)
    transition = (np.eye(states) + rng.dirichlet(np.full(states, 0.3), (ACTIONS, states))) / 2
    emission = rng.dirichlet(np.full(OBSERVATIONS, 0.5), (ACTIONS, states))
    reward, start = rng.normal(size=(ACTIONS, states)), np.full(states, 1 / states)
    model = bj.POMDP.from_factors(transition, emission, reward, start, DISCOUNT)
    kernel = transition[..., None] * emission[:, None]
    reached = np.einsum("i,aijz->azj", start, kernel).reshape(-1, states)
    beliefs = np.vstack([reached, rng.dirichlet(np.full(states, 0.5), 20)])
    beliefs /= beliefs.sum(axis=1, keepdims=True)

    exact = enumerated([kernel] * HORIZON, [reward] * HORIZON, DISCOUNT, temperature, beliefs)
    policy = bj.soft_policy(model, temperature, HORIZON, beliefs=points)
    shortfall = exact - np.asarray(policy.q_values(beliefs))
    misses = softmax(exact / temperature, axis=1) - np.asarray(policy.probabilities(beliefs))
    return [shortfall.min(), shortfall.max(), float(policy.error_estimate()), np.abs(misses).max()]


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    holds = True
    print("states, beliefs, temperature: the greatest error of Q, as stated, and of a probability")
    for states, points in SIZES:
        for temperature in TEMPERATURES:
            rows = [errors(seed, states, points, temperature) for seed in range(MODELS)]
            least, greatest, stated, missed = np.transpose(rows)
            holds &= bool((least > -1e-12).all() and (greatest <= stated).all())
            print(
                f"{states}, {points or 'default'}, {temperature}: {greatest.max():.1e}, "
                f"{stated.max():.1e}, {missed.max():.1e}; the stated error is at least "
                f"{(stated / greatest).min():.1f} times the true one",
                flush=True,
            )
    sys.exit(not holds)


if __name__ == "__main__":
    main()
