"""A simulator as a Gymnasium environment."""

from collections.abc import Mapping

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from jaxtyping import Array, PyTree

from beliefjax.compute.program_cache import jit_small
from beliefjax.compute.random_keys import as_key
from beliefjax.errors import InputError
from beliefjax.model.simulator import Outcome, Simulator, outcome_types, sample_initial, sample_step
from beliefjax.model.validation import checked_count


@jit_small
def _start(simulator: Simulator, seed: Array) -> PyTree:
    return sample_initial(simulator, as_key(seed))


@jit_small
def _step(simulator: Simulator, seed: Array, state: PyTree, action: Array) -> Outcome:
    return sample_step(simulator, as_key(seed), state, action)


def _as_containers(tree: PyTree) -> PyTree:
    """In the containers that Gymnasium's spaces have: dicts for named parts, and tuples."""
    if hasattr(tree, "_asdict"):
        tree = tree._asdict()
    if isinstance(tree, Mapping):
        return {name: _as_containers(part) for name, part in tree.items()}
    if isinstance(tree, tuple | list):
        return tuple(map(_as_containers, tree))
    if jax.tree_util.all_leaves([tree]):
        return np.array(tree)
    return tuple(map(np.array, jax.tree.leaves(tree)))


def _space_of(example: PyTree) -> spaces.Space:
    """A simulator states no bounds, so each array may have any value of its type."""
    if isinstance(example, dict):
        return spaces.Dict({name: _space_of(part) for name, part in example.items()})
    if isinstance(example, tuple):
        return spaces.Tuple(map(_space_of, example))
    if example.dtype.kind in "iu":
        limits = np.iinfo(example.dtype)
        return spaces.Box(limits.min, limits.max, example.shape, example.dtype)
    low, high = (0, 1) if example.dtype == bool else (-np.inf, np.inf)
    return spaces.Box(low, high, example.shape, example.dtype)


class SimulatorEnv(gymnasium.Env):
    """See `gym_env`. `info["state"]` is the hidden state."""

    def __init__(
        self, simulator: Simulator, max_steps: int | None = None, render_mode: str | None = None
    ) -> None:
        if render_mode is not None:
            raise InputError("this environment does not render; leave render_mode as None")
        self.simulator = simulator
        self._max_steps = np.inf if max_steps is None else checked_count("max_steps", max_steps, 1)
        types = outcome_types(simulator).observation
        self._nothing_seen = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), types)
        self._state: PyTree = None
        self._steps = 0

        self.action_space = spaces.Discrete(len(simulator.actions))
        self.observation_space = _space_of(_as_containers(self._nothing_seen))
        arguments = {"simulator": simulator, "max_steps": max_steps}
        self.spec = EnvSpec("beliefjax/Simulator-v0", f"{__name__}:SimulatorEnv", kwargs=arguments)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PyTree, dict]:
        super().reset(seed=seed)
        self._state, self._steps = _start(self.simulator, self._seed()), 0
        return _as_containers(self._nothing_seen), self._info()

    def step(self, action: int) -> tuple[PyTree, float, bool, bool, dict]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before step, and after an episode's end")
        if not self.action_space.contains(np.asarray(action)):
            raise InputError(f"the action {action!r} is not in {self.action_space}")
        outcome = _step(self.simulator, self._seed(), self._state, np.int32(action))
        self._state, self._steps = outcome.state, self._steps + 1
        info, terminated = self._info(), bool(outcome.done)
        if terminated:
            self._state = None
        truncated = not terminated and self._steps >= self._max_steps
        return (
            _as_containers(outcome.observation),
            float(outcome.reward),
            terminated,
            truncated,
            info,
        )

    def _seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)

    def _info(self) -> dict:
        return {"state": jax.tree.map(np.array, self._state)}
