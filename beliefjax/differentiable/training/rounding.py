"""From the restarts' iterates to controllers that keep the budget.

A softmax never reaches 0, and the augmented Lagrangian method reaches the budget only in the limit.
So small probabilities are rounded to 0 where that does no harm. Then, between a controller within
the budget and a more valuable one beyond it, bisection finds one that spends all of it. Every
candidate is valued in float64, with its tables as they will be returned.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from beliefjax.compute.program_cache import jit_large, jit_small
from beliefjax.differentiable.training.problem import (
    Problem,
    Tables,
    conditional_value_at_risk,
    effective_horizon,
    precision,
    values_and_costs,
)
from beliefjax.errors import InputError

_THRESHOLDS = (1, 0.1, 3e-3, 1e-4, 0)
"""A probability under this share of its row's greatest becomes 0. Ties go to the first."""
_BISECTIONS = 24
_NEGLIGIBLE_COST = 1e-13
"""As a share of the greatest possible. A solve's rounding must not break a budget of 0."""


class Valued(NamedTuple):
    """A batch of controllers on the host, with their objective and their exact values."""

    tables: Tables
    value: Float[np.ndarray, "*batch"]
    values: Float[np.ndarray, "*batch model"]
    costs: Float[np.ndarray, "*batch model"]

    @property
    def cost(self) -> Float[np.ndarray, "*batch"]:
        return self.costs.mean(axis=-1)

    def at(self, *index: Int[np.ndarray, "..."] | int) -> "Valued":
        return jax.tree.map(lambda leaf: leaf[index], self)


def finished(problem: Problem, iterates: Sequence[Tables]) -> tuple[Valued, np.ndarray]:
    """The best controller, from some iterates of every restart; and each restart's value.

    A restart that never came within the budget has the value −∞.
    """
    margin = float(jit_small(precision)(problem))
    problem = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), problem)
    pool = _pool(problem, [_rounded(one, least) for least in _THRESHOLDS for one in iterates])
    if not np.isfinite(pool.value).any():
        raise InputError("no controller has a finite value; check the model and the optimizer")
    limit = np.inf
    if problem.budget is not None:
        pool, limit = _within_budget(problem, pool, float(problem.budget), margin)
    scores = _scores(pool, limit)
    is_tied = scores >= scores.max() - margin * abs(scores.max())
    return pool.at(*np.argwhere(is_tied)[0]), scores.max(axis=0)


def _within_budget(
    problem: Problem, pool: Valued, budget: float, margin: float
) -> tuple[Valued, float]:
    """A pool that has a candidate within the budget, and the greatest cost that counts as such."""
    # The cost must not seem over the budget when it is computed in the model's own precision.
    limit = budget - margin * abs(budget)
    if not (pool.cost <= limit).any():
        pool = _joined(pool, _pool(problem, _blind(pool.at(0).tables)))
    if (pool.cost <= limit).any():
        return _joined(pool, _boundary(problem, pool, limit)), limit
    # The budget may be the least possible cost, which leaves no room for a margin.
    least = np.nanmin(pool.cost)
    if least > budget + margin * abs(budget):
        raise InputError(
            f"no controller was found within the budget of {budget:.6g}: the least expected cost "
            f"found is {least:.6g}. Raise the budget; or if a lower cost is possible, give more "
            "nodes, steps or restarts"
        )
    return pool, budget + margin * abs(budget)


def _boundary(problem: Problem, pool: Valued, limit: float) -> Valued:
    """For each restart, a mixture of its best candidates on either side of the limit."""
    scores = _scores(pool, limit)
    restarts = np.arange(scores.shape[1])
    lender = np.where(np.isfinite(scores.max(axis=0)), restarts, scores.max(axis=0).argmax())
    within = pool.at(scores.argmax(axis=0)[lender], lender)
    is_beyond = (pool.cost > limit) & np.isfinite(pool.value)
    gain = (pool.value - within.value) / np.where(is_beyond, pool.cost - within.cost, 1)
    beyond = pool.at(np.where(is_beyond, gain, -np.inf).argmax(axis=0), restarts)

    share = np.zeros(len(restarts))
    for width in 0.5 ** np.arange(1, _BISECTIONS + 1):
        middle = _valued(problem, _mixed(within.tables, beyond.tables, share + width))
        share += width * (middle.cost <= limit)
    return _pool(problem, [_mixed(within.tables, beyond.tables, share)])


def _blind(like: Tables) -> list[Tables]:
    """Batches of this shape, which hold every controller that repeats one action."""
    restarts, nodes, actions = like.action.shape
    chosen = np.resize(np.arange(actions), (-(-actions // restarts), restarts, 1))
    tables = np.eye(actions, dtype=like.action.dtype)[chosen].repeat(nodes, axis=2)
    return [like._replace(action=table) for table in tables]


def _scores(pool: Valued, limit: float) -> Float[np.ndarray, "candidate restart"]:
    return np.where((pool.cost <= limit) & np.isfinite(pool.value), pool.value, -np.inf)


def _rounded(tables: Tables, threshold: float) -> Tables:
    def rounded(table: np.ndarray) -> np.ndarray:
        kept = table * (table >= threshold * table.max(axis=-1, keepdims=True))
        return kept / kept.sum(axis=-1, keepdims=True)

    return jax.tree.map(rounded, jax.device_get(tables))


def _mixed(first: Tables, second: Tables, share: Float[np.ndarray, " restart"]) -> Tables:
    return jax.tree.map(lambda a, b: (a.T + share * (b - a).T).T.astype(a.dtype), first, second)


def _pool(problem: Problem, batches: Sequence[Tables]) -> Valued:
    """The candidates, with the axes [candidate, restart]."""
    valued = [_valued(problem, batch) for batch in batches]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *valued)


def _joined(first: Valued, second: Valued) -> Valued:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), first, second)


def _valued(problem: Problem, tables: Tables) -> Valued:
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda table: table.astype(np.float64), tables)
        return Valued(tables, *jax.device_get(_value_all(problem, wide)))


@jit_large
def _value_all(problem: Problem, tables: Tables) -> tuple[Array, Array, Array]:
    def value(tables: Tables) -> tuple[Array, Array, Array]:
        values, costs = values_and_costs(problem, tables)
        if problem.cost is not None:
            greatest = abs(problem.cost).max() * effective_horizon(problem)
            costs *= abs(costs) > _NEGLIGIBLE_COST * greatest
        return conditional_value_at_risk(values, problem.tail), values, costs

    return jax.vmap(value)(tables)
