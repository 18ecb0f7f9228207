"""A study: thresholds that are tuned by gradient, against a grid search.

    uv run python -m experiments.sensor_design

Thresholds cut a continuous signal into symbols, and a design's value is that of the best policy
that sees only those. The grid has each increasing choice of thresholds once, in steps of at least
half the noise's standard deviation. Adam gets a tenth as many calls of `pbvi`, and its result is
the best design that it called it on. From every start, that must come within 1% of the grid's best.

`solve` is the judge, by what its policies earn with the worst tuned design and with the grid's
best. Its upper bound for the latter shows how much more any policy could. An optimum may be so flat
that any search meets the target, so the smallest grid with Adam's number of calls is shown too.
"""

import itertools
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.stats import gamma, norm
from jaxtyping import Array, Float

import beliefjax as bj

DISCOUNT, SEED, RANDOM_STARTS = 0.99, 1, 7
MOST_SHORTFALL = 0.01

Thresholds = Float[Array, " threshold"]


class Problem(NamedTuple):
    model: Callable[[Thresholds], bj.POMDP]
    thresholds: int
    axis: np.ndarray
    """The values that the grid tries for each threshold."""


class Design(NamedTuple):
    thresholds: np.ndarray
    value: float

    def __str__(self) -> str:
        return f"{self.value:.2f} at {self.thresholds.round(2)}"


def symbols(below: Float[Array, "state threshold"]) -> Float[Array, "state symbol"]:
    return jnp.diff(below, prepend=0.0, append=1.0)


def maintenance(thresholds: Thresholds) -> bj.POMDP:
    """A machine is good, worn or failing, and gives a Gaussian reading at every step."""
    run = [[0.96, 0.04, 0], [0, 0.9, 0.1], [0, 0, 1]]
    service = [[1, 0, 0], [0.9, 0.1, 0], [0, 0, 1]]
    replace = [[1, 0, 0]] * 3
    reward = [[1, 0.5, -3], [-1, -1, -4], [-8, -8, -8]]
    emission = symbols(norm.cdf(thresholds, jnp.array([[0.0], [1.5], [3.0]])))
    return bj.POMDP.from_factors(
        [run, service, replace], jnp.stack([emission] * 3), reward, [1, 0, 0], DISCOUNT
    )


def triage(thresholds: Thresholds) -> bj.POMDP:
    """Each patient has one of four conditions, and may be tested again and again before treatment.

    A test gives a gamma-distributed concentration, and the thresholds cut its logarithm.
    """
    prior = np.array([0.4, 0.3, 0.2, 0.1])
    transition = [np.eye(4), *[np.tile(prior, (4, 1))] * 4]
    treatments = [[4, -6, -12, -30], [-4, 6, -6, -20], [-8, -4, 8, -10], [-16, -10, -4, 12]]
    scale = jnp.array([[0.1], [0.25], [0.6], [1.5]])
    tested = symbols(gamma.cdf(jnp.exp(thresholds), 4, scale=scale))
    emission = jnp.stack([tested, *[jnp.full_like(tested, 1 / tested.shape[1])] * 4])
    return bj.POMDP.from_factors(transition, emission, [[-0.5] * 4, *treatments], prior, DISCOUNT)


PROBLEMS = {
    "maintenance": Problem(maintenance, thresholds=2, axis=np.linspace(-2, 5, 15)),
    "triage": Problem(triage, thresholds=3, axis=np.linspace(-2, 2.5, 12)),
}


def starts(problem: Problem) -> list[np.ndarray]:
    """Thresholds that are evenly spaced, crowded at either end of the axis, and random."""
    count, axis = problem.thresholds, problem.axis
    even = np.linspace(axis[0], axis[-1], count + 2)[1:-1]
    drawn = np.random.default_rng(SEED).uniform(axis[0], axis[-1], (RANDOM_STARTS, count))
    return [even, axis[:count], axis[-count:], *np.sort(drawn)]


def best_of(designs: list[Design]) -> Design:
    return max(designs, key=lambda design: design.value)


def shortfall(name: str, problem: Problem) -> float:
    """By how much the worst start's result is under the grid's best, as a share."""
    count, low, high = problem.thresholds, problem.axis[0], problem.axis[-1]

    @jax.jit
    @partial(jax.grad, has_aux=True)
    def gradient_and_result(thresholds: Thresholds, last: bj.PointBasedSolution | None) -> tuple:
        result = bj.pbvi(problem.model(thresholds), SEED, start=last)
        return -result.value, result

    def search(axis: np.ndarray) -> list[Design]:
        grid = np.array(list(itertools.combinations(axis, count)))
        return [Design(x, float(gradient_and_result(jnp.array(x), None)[1].value)) for x in grid]

    def climb(start: np.ndarray, calls: int) -> list[Design]:
        # The averages are short, since the gradient changes greatly in so few steps.
        optimiser = optax.adam(optax.cosine_decay_schedule((high - low) / 7, calls), b1=0.5, b2=0.8)
        thresholds, result, path = jnp.array(start), None, []
        state = optimiser.init(thresholds)
        for _ in range(calls):
            gradient, result = gradient_and_result(thresholds, result)
            path.append(Design(np.asarray(thresholds, float), float(result.value)))
            updates, state = optimiser.update(gradient, state)
            thresholds = jnp.sort(optax.apply_updates(thresholds, updates))
        return path

    def solved(design: Design, share: float) -> bj.Solution:
        # With no limit on time, the bounds do not depend on the machine.
        return bj.solve(problem.model(design.thresholds), gap=share * abs(design.value))

    print(name)
    grid = search(problem.axis)
    best, calls = best_of(grid), len(grid) // 10
    median = np.median([design.value for design in grid])
    print(f"  a grid of {len(grid)}: {best}, and a median of {median:.2f}")
    points = next(n for n in itertools.count(count) if math.comb(n, count) >= calls)
    coarse = search(np.linspace(low, high, points))
    print(f"  a grid of {len(coarse)}: {best_of(coarse)}")
    tuned = []
    for start in starts(problem):
        path = climb(start, calls)
        tuned.append(best_of(path))
        print(f"  {calls} calls from {path[0]}: {tuned[-1]}", flush=True)
    worst = min(tuned, key=lambda design: design.value)
    # The lower bound settles long before the upper, so the second gap can be wide.
    rival, lower = solved(best, MOST_SHORTFALL / 2), solved(worst, 0.03).lower
    print(
        f"  solve: {rival.lower:.2f} to {rival.upper:.2f} for the grid's best, and at least "
        f"{lower:.2f} for the worst tuned design: {lower / rival.lower - 1:+.2%}, and "
        f"{lower / rival.upper - 1:+.2%} on the upper bound",
        flush=True,
    )
    return 1 - lower / rival.lower


def main() -> None:
    worst = max(shortfall(name, problem) for name, problem in PROBLEMS.items())
    print("met" if worst <= MOST_SHORTFALL else "MISSED")
    sys.exit(not worst <= MOST_SHORTFALL)


if __name__ == "__main__":
    main()
