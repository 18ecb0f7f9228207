"""How near `train_controller`, with its defaults, comes to known optima.

python -m experiments.controller_training [FOLDER_OF_POMDP_FILES] [--seeds 3] [--float64]

A constrained MDP's optimum is that of the linear program over occupancies. A constrained POMDP's is
min_λ V*(r − λ c) + λ budget, from the solver's upper bound, which any λ makes an upper bound. It
fails if a controller breaks its budget, or is more than 2% short.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import scipy.optimize

import beliefjax as bj
from experiments.timing import machine

TARGET = 0.02
PUBLIC = {"cheese.95": 6, "shuttle.95": 6, "parr95.95": 6}
"""Models that a few nodes can solve, with that many."""


class Case(NamedTuple):
    name: str
    model: bj.POMDP
    nodes: int
    optimum: float
    cost: np.ndarray | None = None
    budget: float | None = None


def tables(model: bj.POMDP) -> list[np.ndarray]:
    names = ("transition", "emission", "reward", "start", "discount")
    return [np.asarray(model.tables[name], np.float64) for name in names]


def occupancy_program(
    model: bj.POMDP, gain: np.ndarray, cost: np.ndarray, budget: float
) -> scipy.optimize.OptimizeResult:
    """The occupancy d[A,S] with the greatest d · gain, among those with d · cost ≤ budget."""
    transition, _, _, start, discount = tables(model)
    flow = (np.eye(len(start)) - discount * transition).reshape(-1, len(start)).T
    return scipy.optimize.linprog(-gain.ravel(), [cost.ravel()], [budget], flow, start)


def constrained_mdp(seed: int, states: int, actions: int, share: float) -> Case:
    """The budget lies this share of the way from the least cost to the best policy's."""
    rng, seen = np.random.default_rng(seed), np.eye(states)
    transition = rng.dirichlet(np.full(states, 0.5), (actions, states))
    reward, cost = rng.random((2, actions, states))
    cost += reward
    model = bj.POMDP.from_factors(transition, [seen] * actions, reward, seen.mean(0), 0.9, seen)
    least, most = (occupancy_program(model, g, cost, 1e6).x @ cost.ravel() for g in (-cost, reward))
    budget = least + share * (most - least)
    optimum = -occupancy_program(model, reward, cost, budget).fun
    return Case(
        f"MDP of {states} states, budget {budget:.3g}", model, states, optimum, cost, budget
    )


def dual_bound(model: bj.POMDP, cost: np.ndarray, budget: float) -> float:
    """Kelley's method: each solved controller gives a line that lies under the dual function."""
    transition, emission, reward, start, discount = tables(model)

    def priced(table: np.ndarray) -> bj.POMDP:
        return bj.POMDP.from_factors(transition, emission, table, start, discount)

    def solved(price: float) -> tuple[float, float]:
        solution = bj.solve(priced(reward - price * cost), gap=1e-3, time=20)
        slope = budget - bj.controller_value(priced(cost), solution.graph)
        return solution.upper + price * budget, float(slope)

    lines = {price: solved(price) for price in (0.0, 10 * np.ptp(reward) / np.ptp(cost))}
    for _ in range(12):
        rows, limits = zip(*(([s, -1], s * x - y) for x, (y, s) in lines.items()), strict=True)
        price, floor = scipy.optimize.linprog(
            [0, 1], rows, limits, bounds=[(0, None), (None,) * 2]
        ).x
        if min(y for y, _ in lines.values()) - floor < 2e-3:
            break
        lines[price] = solved(price)
    return min(y for y, _ in lines.values())


def cases(folder: Path | None) -> Iterator[Case]:
    tiger = bj.load_model("tiger")
    yield Case("tiger", tiger, 5, bj.solve(tiger).upper)
    listens = np.array([[1.0, 1], [0, 0], [0, 0]])
    for budget in (2, 8, 12, 14, 14.5):
        optimum = dual_bound(tiger, listens, budget)
        yield Case(f"tiger, {budget} listens", tiger, 5, optimum, listens, budget)
    eaten = np.array([[0.0, 0], [1, 0], [0, 1]])
    for budget in (0.01, 0.1):
        optimum = dual_bound(tiger, eaten, budget)
        yield Case(f"tiger, {budget} wrong doors", tiger, 10, optimum, eaten, budget)
    for seed, share in enumerate((0.05, 0.3, 0.7)):
        yield constrained_mdp(seed, 3, 2, share)
        yield constrained_mdp(seed, 6, 3, share)
    for name, nodes in PUBLIC.items() if folder else ():
        model = bj.load_model(folder / f"{name}.POMDP.gz")
        yield Case(name, model, nodes, bj.solve(model, time=20).upper)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--float64", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", options.float64)
    print(f"{machine()}\nThe worst of {options.seeds} seeds. Only the first call compiles.\n")
    print(f"{'':32}nodes   optimum     value    short  restarts within 2%  first s  last s")
    met = True
    for name, model, nodes, optimum, cost, budget in cases(options.folder):
        results, seconds = [], []
        for seed in range(options.seeds):
            began = time.perf_counter()
            results.append(bj.train_controller(model, seed, nodes=nodes, cost=cost, budget=budget))
            seconds.append(time.perf_counter() - began)
        value = min(result.value for result in results)
        shortfall = (optimum - value) / abs(optimum)
        near = [result.restart_values >= optimum - TARGET * abs(optimum) for result in results]
        is_kept = budget is None or all(result.cost <= budget for result in results)
        is_met = is_kept and -1e-3 <= shortfall <= TARGET
        met &= is_met
        print(
            f"{name:32}{nodes:5}{optimum:10.4f}{value:10.4f}{shortfall:9.3%}{np.mean(near):20.0%}"
            f"{seconds[0]:9.1f}{seconds[-1]:8.1f}{'' if is_met else '  MISSED'}"
        )
    sys.exit(not met)


if __name__ == "__main__":
    main()
