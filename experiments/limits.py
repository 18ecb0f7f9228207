"""The hot kernels against this device's own matrix-product rate and memory bandwidth, in float32.

    uv run python -m experiments.limits

Only the arithmetic that a job needs is counted: 2S² for a step of the filter; and for a point's
backup, 2S² for each action and 2SV for each action and observation, with V vectors. The best of
several large products takes turns with each job.
"""

import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

import beliefjax as bj
from beliefjax.compute.arrays import einsum
from beliefjax.solving.budget import WorkBudget
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.lower.fast.batched_backup import batched_backup
from beliefjax.solving.lower.host_store import HostStore
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.momdp.sparse_model import SparseModel
from experiments.timing import machine, time_in_turns

ACTIONS, OBSERVATIONS, TARGET = 4, 8, 0.5
SQUARES = (1024, 2048) if jax.default_backend() == "cpu" else (4096, 8192)
_product = jax.jit(partial(einsum, "ij,jk->ik"))


def model_of(states: int, dtype: str) -> bj.POMDP:
    return bj.load_model(f"random:{states},{ACTIONS},{OBSERVATIONS}", dtype=dtype)


def share(label: str, job: Any, operations: float) -> tuple[Any, float]:
    squares = [jnp.ones((size, size), "float32") for size in SQUARES]
    ours, *products = time_in_turns(job, *(partial(_product, x, x) for x in squares), rounds=5)
    limit = max(2 * size**3 / timed.seconds for size, timed in zip(SQUARES, products, strict=True))
    rate = operations / ours.seconds
    print(
        f"| {label} | {ours.seconds * 1e3:.0f} | {rate / 1e9:.0f} | {limit / 1e9:.0f} "
        f"| {rate / limit:.0%} | {ours.compile_seconds:.1f} |",
        flush=True,
    )
    return ours.result, rate / limit


def filtering(states: int, batch: int = 4096, steps: int = 30) -> float:
    model = model_of(states, "float32")
    logs = bj.simulate(model, 0, batch, steps).histories
    job, label = partial(bj.filter_histories, model, logs), f"filter, {states} states"
    result, reached = share(label, job, 2 * states**2 * batch * steps)
    belief = np.asarray(model.start, float)
    for action, seen in zip(
        logs.actions[0].tolist(), logs.next_observations[0].tolist(), strict=True
    ):
        moves, emits = model.kernel.transition.values[action], model.kernel.emission.values[action]
        belief = belief @ np.asarray(moves) * np.asarray(emits)[:, seen]
    np.testing.assert_allclose(result.belief[0], belief / belief.sum(), atol=1e-5)
    return reached


def backing_up(states: int, vectors: int, count: int = 1024) -> float:
    """No action is ruled out beforehand, since the vectors lie far under the upper bound."""
    random, budget = np.random.default_rng(0), WorkBudget()
    with jax.enable_x64(True):
        model = model_of(states, "float64")
        blocks = BlockModel(SparseModel.of(model), np.zeros(states, int), None)
    bounds, values = InitialBounds(blocks, 1e-3), random.normal(size=(vectors, states)) - 100
    zeros, witness = np.zeros(vectors, int), random.dirichlet(np.ones(states), vectors)
    controller = Controller(
        visible=zeros, action=zeros, next_node=zeros[:, None], values=values, witness=witness
    )
    store = HostStore(blocks, bounds, random, exploration=0)
    alpha_vectors = store.vector_set(controller, precision=1e-4)
    points = BeliefPoints(np.zeros(count, int), random.dirichlet(np.ones(states), count))

    def job() -> np.ndarray:
        with jax.enable_x64(True), threadpool_limits(1, "blas"), budget.active():
            return batched_backup(store, alpha_vectors, points, 0, store.keys(points)).value

    operations = count * ACTIONS * 2 * states * (states + OBSERVATIONS * vectors)
    result, reached = share(f"backup, {states} states, {vectors:,} vectors", job, operations)
    moves, emits = (np.asarray(x.values) for x in (model.kernel.transition, model.kernel.emission))
    later = np.einsum("at,ato,vt->aov", points.belief[0] @ moves, emits, values).max(2).sum(1)
    q_values = np.asarray(model.reward) @ points.belief[0] + blocks.discount * later
    np.testing.assert_allclose(result[0], q_values.max(), atol=1e-5)
    return reached


def bandwidth() -> None:
    """A small model's filter is bound by its input, of 8 bytes a step."""
    model, block = bj.load_model("tiger"), jnp.ones(2**27, "float32")
    logs = bj.simulate(model, 0, 2**18, 100).histories
    read, ours = time_in_turns(
        partial(jax.jit(jnp.sum), block), partial(bj.log_likelihood, model, logs)
    )
    limit, rate = block.nbytes / read.seconds / 1e9, 2 * logs.actions.nbytes / ours.seconds / 1e9
    print(f"Memory is read at {limit:.1f} GB/s; tiger's likelihood takes its log at {rate:.1f}.")


def main() -> None:
    print(machine())
    print("| Job | ms | GFLOP/s | The device's | Share | Compiling, s |")
    shares = [filtering(states) for states in (256, 512, 1024)]
    shares += [backing_up(*case) for case in ((256, 1024), (256, 4096), (1024, 1024))]
    bandwidth()
    sys.exit(0 if min(shares) >= TARGET else f"MISSED: the target is {TARGET:.0%}")


if __name__ == "__main__":
    main()
