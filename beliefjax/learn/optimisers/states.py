"""The interface of an optimiser, and the state that it carries from step to step.

Every array in a state has a row for each run, so that successive halving can drop runs from it.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from beliefjax.compute.arrays import NDArray
from beliefjax.learn.points import Points, Values

Vectors = Float[Any, "run entry"]
"""NumPy's in the host's loop and JAX's in the compiled one. A function returns the same kind."""
Scalars = Float[NDArray, " run"]


class Standing(NamedTuple):
    """The point that each run reports: its best so far, or under a user's optimiser its latest."""

    parameters: Vectors
    """In the optimiser's coordinates."""
    values: Scalars
    """-inf until the first evaluation."""
    gradients: Vectors
    penalties: Scalars
    recent: Float[NDArray, "run step"]
    """The latest values, less the last of them, so that small gains survive in float32.

    They are -inf for the steps before the first.
    """


class Runs(NamedTuple):
    """What the loop carries. The arrays are all NumPy's, or all on the device."""

    trials: Vectors
    """The parameters to evaluate next."""
    memory: PyTree
    """The optax transformation's own state."""
    standing: Standing


class OptimiserState(NamedTuple):
    """Some of a loop's runs. Dropping runs moves no array, so those on a device stay there."""

    runs: Runs
    rows: Int[np.ndarray, " point"]
    """The row of `runs` for each member of the population."""
    evaluations: int
    """How many trials each run has had, unless it stopped. It numbers the minibatches."""
    has_standing: bool = False
    """If not, the trials are the points to start from, and evaluating them is not a step."""

    @property
    def is_on_device(self) -> bool:
        """Whether it is a compiled loop's."""
        return isinstance(self.runs.trials, jax.Array)

    def after(self, runs: Runs, evaluations: int) -> "OptimiserState":
        """The state once so many more evaluations have led to these runs."""
        return OptimiserState(runs, self.rows, self.evaluations + evaluations, has_standing=True)

    def take(self, members: Int[np.ndarray, " chosen"]) -> "OptimiserState":
        """The state in which only these members go on."""
        return self._replace(rows=self.rows[members])

    def on_host(self) -> Runs:
        """The members' rows alone, as NumPy arrays. A PRNG key becomes its integers."""
        plain = jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, self.runs)
        return jax.tree.map(lambda leaf: leaf[self.rows], jax.device_get(plain))


def is_key(leaf: NDArray | jax.ShapeDtypeStruct) -> bool:
    """Whether it is an array of JAX's PRNG keys, which NumPy cannot hold."""
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


class Progress(NamedTuple):
    """Where each run stands."""

    points: Points
    values: Values
    converged: Bool[np.ndarray, " point"]
    state: OptimiserState | None
    steps: int
    """How many steps have been taken since the optimiser was called."""


Optimiser = Callable[[Points, OptimiserState | None, int], Iterator[Progress]]
"""It takes at most so many steps, from the points or else from the state if there is one.

It yields before its first step, and then after each step or, if it is compiled, each dispatch.
It ends early if all runs have stopped.
"""
