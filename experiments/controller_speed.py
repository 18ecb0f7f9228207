"""`controller_value` on a solved controller: its gradient's time, and its cost in the discount.

The targets: at the model's own discount the gradient takes at most 3 times as long as the value;
the process's peak memory does not grow with the discount; and at every discount the value is within
1e-6 of SciPy's solve, and the gradient within 1e-6 of finite differences. It takes two minutes.
"""

import argparse
import resource
import sys
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse.linalg import LinearOperator, lgmres

import beliefjax as bj
from beliefjax.policies.controllers import GraphPolicy
from experiments.timing import machine, time_in_turns

DISCOUNTS = (0.99, 0.999, 0.9999)
MOST_RATIO, MOST_GROWTH, TOLERANCE = 3, 1.1, 1e-6


def value_by_scipy(model: bj.POMDP, graph: GraphPolicy) -> float:
    action, states = graph.node_actions, len(model.start)
    transition, emission = (np.asarray(model.tables[name]) for name in ("transition", "emission"))
    likelihoods = emission[action[:, None], :, graph.edge_outcomes]
    likelihoods *= graph.successors[..., None] >= 0

    def apply(flat: np.ndarray) -> np.ndarray:
        values = flat.reshape(-1, states)
        following = np.einsum("nes,nes->ns", likelihoods, values[graph.successors])
        for index, matrix in enumerate(transition):
            following[action == index] = following[action == index] @ matrix.T
        return flat - float(model.discount) * following.ravel()

    reward = np.asarray(model.reward)[action].ravel()
    values, _ = lgmres(LinearOperator((reward.size,) * 2, apply), reward, rtol=1e-10, maxiter=30)
    return values.reshape(-1, states)[graph.start_nodes[-1]] @ np.asarray(model.start)


def slope_error(value: jax.stages.Wrapped, model: bj.POMDP, gradient: bj.POMDP) -> float:
    """The relative error along a random direction that keeps the model's zeros."""
    rng, step = np.random.default_rng(0), 1e-3 * (1 - float(model.discount))
    direction = jax.tree.map(lambda x: x * rng.normal(size=x.shape), model)
    ends = [
        value(jax.tree.map(lambda x, d, k=k: x + k * step * d, model, direction))
        for k in (-2, -1, 1, 2)
    ]
    difference = np.dot([1, -8, 8, -1], ends) / (12 * step)
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
    return abs(slope / difference - 1)


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.controller_speed", description=__doc__)
    parser.add_argument("model", help="hallway, or another small model with no initial observation")
    parser.add_argument("--seconds", type=float, default=10, help="to solve for")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    own = bj.load_model(options.model)
    graph = bj.solve(own, time=options.seconds).graph
    print(f"{machine()}\n{len(graph):,} nodes, {len(own.start)} states")

    value = jax.jit(partial(bj.controller_value, controller=graph))
    gradient = jax.jit(jax.grad(value))
    models = [replace(own, discount=jnp.asarray(d, float)) for d in (own.discount, *DISCOUNTS)]
    timings, peaks = [], []
    for model in models:
        jobs = (partial(value, model), partial(gradient, model))
        timings.append(time_in_turns(*jobs, rounds=options.rounds))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    compiling = " and ".join(f"{timed.compile_seconds:.1f} s" for timed in timings[0])
    print(f"compiling: {compiling}")

    print("discount   value s  gradient s  ratio  peak memory  value error  gradient error")
    errors = []
    for model, (plain, sloped), peak in zip(models, timings, peaks, strict=True):
        errors += [
            abs(plain.result - value_by_scipy(model, graph)),
            slope_error(value, model, sloped.result),
        ]
        print(
            f"{float(model.discount):<8} {plain.seconds:9.3f} {sloped.seconds:11.3f} "
            f"{sloped.seconds / plain.seconds:6.2f} {peak / peaks[0]:11.2f}x "
            f"{errors[-2]:12.0e} {errors[-1]:15.0e}"
        )
    verdicts = {
        "the gradient's time": timings[0][1].seconds <= MOST_RATIO * timings[0][0].seconds,
        "memory": peaks[-1] <= MOST_GROWTH * peaks[0],
        "errors": all(error <= TOLERANCE for error in errors),
    }
    print("; ".join(f"{name}: {'met' if met else 'MISSED'}" for name, met in verdicts.items()))
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
