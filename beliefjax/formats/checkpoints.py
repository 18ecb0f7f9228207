"""The state of a fit's search, in a file. `docs/formats.md` describes the format.

Every key of the file is spelled out here, so that renaming a field in the code cannot change it.
"""

import os
import time
from collections.abc import Mapping

import jax
import numpy as np

from beliefjax.data import files
from beliefjax.data.files import Location
from beliefjax.errors import InputError
from beliefjax.formats import archive
from beliefjax.learn.optimisers.convergence import initial_standing
from beliefjax.learn.optimisers.states import OptimiserState, Runs, Standing
from beliefjax.learn.restarts.search_state import Population, SearchState
from beliefjax.learn.settings import Identity

VERSION = 3


class Checkpoint:
    """A file to which a fit saves its state `every` so many seconds, and from which it resumes."""

    def __init__(self, path: Location, every: float = 10) -> None:
        self._path = path
        self._every = every
        self._saved_at = time.monotonic()

    def load(self, identity: Identity) -> SearchState | None:
        """The saved state, if the file exists. Another fit's file is refused, and left as it is."""
        files.require_writable(self._path)
        if not os.path.exists(self._path):
            return None
        with (
            files.reading(self._path) as file,
            archive.opened(file, self._path, "checkpoint", VERSION) as (header, arrays),
        ):
            for key, value in identity.items():
                if header["fit"][key] != value:
                    raise InputError(
                        f"this checkpoint is of a fit that differs in its {key}; "
                        "remove it, or name another file"
                    )
            return _read_state(header, arrays)

    def save(self, identity: Identity, state: SearchState, *, last: bool) -> None:
        """Replace the file atomically, if it is time to or this is the last state."""
        if not last and time.monotonic() < self._saved_at + self._every:
            return
        optimiser = state.optimiser_state
        runs = optimiser and optimiser.on_host()
        memory = jax.tree.leaves(runs.memory) if runs else []
        header = {
            "round": state.round,
            "heat": state.rung,
            "step": state.step,
            "idle": state.idle_rounds,
            "steps": state.total_steps,
            "fit": identity,
            "memory": len(memory),
            "evaluations": optimiser and optimiser.evaluations,
        }
        arrays = {f"memory.{index}": array for index, array in enumerate(memory)}
        arrays |= _run_arrays(runs) if runs else {}
        arrays |= _population_arrays("field", state.population)
        arrays |= _population_arrays("leaders", state.elite)
        arrays["converged"] = state.converged
        arrays["restarts.values"] = state.best_of_restart
        archive.write(self._path, "checkpoint", VERSION, header, arrays, packed=False)
        self._saved_at = time.monotonic()


def _read_state(header: dict, arrays: Mapping[str, np.ndarray]) -> SearchState:
    population = _read_population("field", arrays)
    converged = arrays["converged"]
    memory = [arrays[f"memory.{index}"] for index in range(header["memory"])]
    restarts = header["fit"]["restarts"]
    # Version 1 did not keep the values of the restarts that had been eliminated.
    best = arrays["restarts.values"] if header["version"] > 1 else np.full(restarts, -np.inf)
    optimiser = (
        _read_optimiser(header["evaluations"], arrays, memory)
        if header["version"] > 2
        else _read_early_optimiser(memory)
    )
    by_run = jax.tree.leaves((converged, population, memory, optimiser and optimiser.runs))
    lengths = set(map(len, by_run))
    if len(lengths) > 1 or best.shape != (restarts,):
        raise ValueError("its arrays differ in length")
    return SearchState(
        population=population,
        converged=converged,
        optimiser_state=optimiser,
        elite=_read_population("leaders", arrays),
        round=int(header["round"]),
        rung=int(header["heat"]),
        step=int(header["step"]),
        total_steps=int(header["steps"]),
        idle_rounds=int(header["idle"]),
        best_of_restart=best,
    )


def _population_arrays(prefix: str, population: Population) -> dict[str, np.ndarray]:
    return {
        f"{prefix}.points": population.points,
        f"{prefix}.values": population.values,
        f"{prefix}.origins": population.origins,
    }


def _read_population(prefix: str, arrays: Mapping[str, np.ndarray]) -> Population:
    return Population(
        points=arrays[f"{prefix}.points"],
        values=arrays[f"{prefix}.values"],
        origins=arrays[f"{prefix}.origins"],
    )


def _run_arrays(runs: Runs) -> dict[str, np.ndarray]:
    standing = runs.standing
    arrays = {
        "runs.trials": runs.trials,
        "runs.parameters": standing.parameters,
        "runs.values": standing.values,
        "runs.gradients": standing.gradients,
        "runs.penalties": standing.penalties,
        "runs.recent": standing.recent,
    }
    return {key: np.asarray(array) for key, array in arrays.items()}


def _read_optimiser(
    evaluations: int | None, arrays: Mapping[str, np.ndarray], memory: list[np.ndarray]
) -> OptimiserState | None:
    if evaluations is None:
        return None
    standing = Standing(
        parameters=arrays["runs.parameters"],
        values=arrays["runs.values"],
        gradients=arrays["runs.gradients"],
        penalties=arrays["runs.penalties"],
        recent=arrays["runs.recent"],
    )
    runs = Runs(trials=arrays["runs.trials"], memory=memory, standing=standing)
    return OptimiserState(runs, np.arange(len(runs.trials)), int(evaluations), has_standing=True)


def _read_early_optimiser(memory: list[np.ndarray]) -> OptimiserState | None:
    """Versions 1 and 2 do not name the optimiser. Their third array is a vector only for optax.

    A user's optimiser goes on from its own state. L-BFGS starts anew from the points that it had
    reached, and soon relearns the curvature.
    """
    if not memory or memory[2].ndim != 1:
        return None
    trials, _, steps, *leaves = memory
    runs = Runs(trials=trials, memory=leaves, standing=initial_standing(trials))
    return OptimiserState(runs=runs, rows=np.arange(len(trials)), evaluations=int(steps[0]))
