"""`solve` on RockSample and on a dense model, for a fixed amount of nominal work.

A solve's rounds grow with its controller and its graph, by design, and so do the indices that they
send. So the last job repeats one round of a fixed size, among few vectors and among many.
"""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np

import beliefjax as bj
from beliefjax.compute.profile import Profile, profile
from beliefjax.solving.budget import LimitReached, active_budget
from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.lower.controller import Controller
from beliefjax.solving.lower.device.store import DeviceStore
from beliefjax.solving.lower.fast.batched_backup import batched_backup
from beliefjax.solving.lower.store import HostStore
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.layout import BeliefPoints
from beliefjax.solving.momdp.sparse_model import SparseModel
from beliefjax.solving.point_based import PointBasedSolver
from experiments.accelerator_jobs import Job

ROCKSAMPLE = Path(os.environ.get("BELIEFJAX_DATA", "")) / "pomdp" / "RockSample_11_11.pomdpx.gz"


@cache
def loaded(name: str) -> bj.POMDP:
    with jax.enable_x64(True):
        return bj.load_model(name, dtype="float64")


def solving(name: str, work: float, end_round: Callable[[], None]) -> bj.Solution:
    """It stops by the count of work and not by the clock, so a second run repeats the first."""
    run_round = PointBasedSolver.run_round

    def counted(solver: PointBasedSolver) -> None:
        run_round(solver)
        end_round()
        if active_budget().spent > work:
            raise LimitReached("time")

    with patch.object(PointBasedSolver, "run_round", counted):
        return bj.solve(loaded(name), memory=8)


def alike(ours: bj.Solution, cpu: bj.Solution) -> bool:
    """The intervals overlap, and ours is not much the wider."""
    print(
        f"bounds {ours.lower:.5f} to {ours.upper:.5f}; the CPU's {cpu.lower:.5f} to {cpu.upper:.5f}"
    )
    overlap = max(ours.lower, cpu.lower) <= min(ours.upper, cpu.upper)
    return overlap and ours.upper - ours.lower <= 1.25 * (cpu.upper - cpu.lower)


@cache
def dense_problem(states: int, assumed: Profile) -> tuple[BlockModel, InitialBounds]:
    sparse = SparseModel.of(loaded(f"random:{states},4,8"))
    model = BlockModel(sparse, np.zeros(states, int), None, on_device=assumed.is_accelerator)
    return model, InitialBounds(model, 1e-3)


@cache
def random_nodes(states: int, count: int, points: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.normal(size=(count, states)) - 20, random.dirichlet(np.ones(states), points)


def backing_up(states: int, count: int, points: int, end_round: Callable[[], None]) -> np.ndarray:
    """Rounds that back up the same beliefs and add their vectors, starting from `count` vectors."""
    kind_of_store = DeviceStore if profile().is_accelerator else HostStore
    store = kind_of_store(*dense_problem(states, profile()), np.random.default_rng(0), 0)
    values, witness = map(store.put, random_nodes(states, count, points))
    zeros = np.zeros(count, int)
    witness = witness[np.arange(count) % points]
    vectors = store.vector_set(Controller(zeros, zeros, zeros[:, None], values, witness), 1e-4)
    beliefs = BeliefPoints(visible=zeros[:points], belief=witness[:points])
    end_round()
    for _ in range(4):
        backups = batched_backup(store, vectors, beliefs, 0)
        vectors.add(backups.nodes._replace(values=store.back_up(backups.nodes, vectors)))
        end_round()
    return backups.value


def jobs(tiny: bool) -> list[Job]:
    rocksample = str(ROCKSAMPLE) if ROCKSAMPLE.exists() else "rocksample:7,8"
    solves = [(rocksample, 60.0), ("random:256,4,8", 15.0), ("random:1024,4,8", 30.0)]
    states, few, many, points = 1024, 512, 2**15, 128
    if tiny:
        solves, (states, few, many, points) = [("random:128,4,8", 0.05)], (128, 64, 512, 16)
    backups = Job(
        name=f"backups of {points} beliefs among {few:,} and {many:,} vectors of {states:,} states",
        run=partial(backing_up, states, many, points),
        agree=partial(np.allclose, atol=1e-3),
        smaller=partial(backing_up, states, few, points),
    )
    whole = [
        Job(f"solve {Path(name).name}", partial(solving, name, work), alike)
        for name, work in solves
    ]
    return [*whole, backups]
