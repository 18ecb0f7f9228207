"""A transformation's state for a batch of runs: at the start, and back from a checkpoint."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from beliefjax.compute.arrays import NDArray
from beliefjax.compute.program_cache import jit_small
from beliefjax.errors import InputError
from beliefjax.learn.optimisers.convergence import initial_standing
from beliefjax.learn.optimisers.coordinates import Coordinates
from beliefjax.learn.optimisers.loop.step import Method, pytree_view
from beliefjax.learn.optimisers.states import Runs, is_key

_ANOTHER_OPTIMISER = (
    "the checkpoint is of a fit by another optimiser; remove it, or name another file"
)


@jit_small
def initial_runs(parameters: Array, coordinates: Coordinates, *, method: Method) -> Runs:
    """Runs that start from these parameters, made on the device."""
    split, _ = pytree_view(coordinates, method)
    memory = jax.vmap(lambda row: method.transformation.init(split(row)))(parameters)
    runs = Runs(trials=parameters, memory=memory, standing=initial_standing(parameters))
    # A weak type would not survive a step, and the loop would be compiled twice.
    return jax.tree.map(lambda leaf: cast_like(leaf, leaf), runs)


def cast_like(like: Array, leaf: Array) -> Array:
    """In the other's type, which a loop's carry must keep."""
    return leaf if is_key(leaf) else jax.lax.convert_element_type(leaf, like.dtype)


def restored(saved: Runs, coordinates: Coordinates, method: Method) -> Runs:
    """NumPy's arrays, of which the memory may be bare leaves, in the form of `initial_runs`."""
    start = partial(initial_runs.function, method=method)
    likes, structure = jax.tree.flatten(jax.eval_shape(start, saved.trials, coordinates).memory)
    leaves = jax.tree.leaves(saved.memory)
    if len(leaves) != len(likes):
        raise InputError(_ANOTHER_OPTIMISER)
    if method.is_own:
        leaves = [with_newest(leaf, like.shape) for leaf, like in zip(leaves, likes, strict=True)]
    return saved._replace(memory=jax.tree.unflatten(structure, map(_restored_leaf, likes, leaves)))


def with_newest(leaf: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A leaf of L-BFGS for a history of another length: the oldest pairs go, or zeros precede."""
    if leaf.shape == shape:
        return leaf
    common = tuple(
        slice(-min(sizes) or None, None) for sizes in zip(leaf.shape, shape, strict=True)
    )
    resized = np.zeros(shape, leaf.dtype)
    if leaf.size:
        resized[common] = leaf[common]
    return resized


def _restored_leaf(like: jax.ShapeDtypeStruct, saved: np.ndarray) -> NDArray:
    leaf: NDArray
    if is_key(like):
        leaf = jax.random.wrap_key_data(jnp.asarray(saved), dtype=like.dtype)
    else:
        # NumPy saves a type that it lacks, such as bfloat16, as raw bytes.
        leaf = saved.view(like.dtype) if saved.dtype.type is np.void else saved.astype(like.dtype)
    if leaf.shape != like.shape:
        raise InputError(_ANOTHER_OPTIMISER)
    return leaf
