"""The textbook recursions in NumPy's float64, which share no code with the kernels they check."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from beliefjax.model.pomdp import POMDP


class Tables(NamedTuple):
    """A dense model of symbols."""

    transition: Float[np.ndarray, "action state state"]
    emission: Float[np.ndarray, "action state observation"]
    reward: Float[np.ndarray, "action state"]
    start: Float[np.ndarray, " state"]
    discount: float

    @staticmethod
    def of(model: POMDP) -> "Tables":
        kernel: Any = model.kernel
        arrays = kernel.transition.dense(), kernel.emission.dense(), model.reward, model.start
        transition, emission, reward, start = (np.asarray(array, float) for array in arrays)
        return Tables(transition, emission, reward, start, float(model.discount))


def forward(
    start: Float[np.ndarray, " state"],
    transition: Float[np.ndarray, "action state state"],
    actions: Int[np.ndarray, "batch step"],
    likelihoods: Float[np.ndarray, "batch step state"],
) -> tuple[Float[np.ndarray, "batch state"], Float[np.ndarray, " batch"]]:
    """The forward algorithm: each history's last belief, and its log-likelihood."""
    belief, total = np.tile(start, (len(actions), 1)), np.zeros(len(actions))
    for action, likelihood in zip(actions.T, likelihoods.swapaxes(0, 1), strict=True):
        joint = (belief @ transition)[action, np.arange(len(action))] * likelihood
        evidence = joint.sum(axis=1)
        belief, total = joint / evidence[:, None], total + np.log(evidence)
    return belief, total


def filtered(
    tables: Tables, actions: Int[np.ndarray, "batch step"], seen: Int[np.ndarray, "batch step"]
) -> tuple[Float[np.ndarray, "batch state"], Float[np.ndarray, " batch"]]:
    """`forward`, for symbols."""
    return forward(tables.start, tables.transition, actions, tables.emission[actions, :, seen])


def q_values(
    tables: Tables, beliefs: Float[np.ndarray, "*batch state"], horizon: int
) -> Float[np.ndarray, "*batch action"]:
    """Expectimax over every action and observation."""
    now = beliefs @ tables.reward.T
    if horizon == 1:
        return now
    joint = np.einsum("...s,ast,ato->...aot", beliefs, tables.transition, tables.emission)
    chance = joint.sum(axis=-1)
    later = q_values(tables, joint / chance[..., None], horizon - 1).max(axis=-1)
    return now + tables.discount * (chance * later).sum(axis=-1)


def blind_value(tables: Tables, policy: Float[np.ndarray, " action"], steps: int) -> float:
    """The expected return of drawing every action from one distribution."""
    moves, reward = np.tensordot(policy, tables.transition, 1), policy @ tables.reward
    values = np.zeros_like(reward)
    for _ in range(steps):
        values = reward + tables.discount * moves @ values
    return float(tables.start @ values)


def linear_q_stage(
    covariate: Float[np.ndarray, " person"],
    treated: Int[np.ndarray, " person"],
    outcome: Float[np.ndarray, " person"],
) -> tuple[Float[np.ndarray, " 2"], Float[np.ndarray, " person"]]:
    """One stage of Q-learning by least squares: the contrast's coefficients, and max_a Q."""
    terms = np.column_stack([np.ones_like(covariate), covariate])
    design = np.hstack([terms, treated[:, None] * terms])
    baseline, contrast = np.linalg.lstsq(design, outcome)[0].reshape(2, 2)
    return contrast, terms @ baseline + np.maximum(terms @ contrast, 0)
