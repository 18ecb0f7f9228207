"""The log-likelihood and its gradient against dynamax under jit(vmap), in float32.

    uv run --extra peers python -m experiments.filter_speed [S,A,O,B,T,B_gradient ...]

Both sides get the same arrays as arguments of one jitted function. Pairs are ours / dynamax;
errors are relative to dynamax in float64.
"""

import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import hmm_filter

import beliefjax as bj
from experiments.timing import machine, time_in_turns, verdict

SHAPES = [
    (4, 3, 4, 16384, 100, 16384),
    (16, 4, 8, 8192, 100, 8192),
    (64, 4, 16, 4096, 100, 1024),
    (256, 4, 32, 1024, 50, 256),
]


def ours(parameters: Any, actions: jax.Array, observations: jax.Array) -> jax.Array:
    transition, emission, start = parameters
    model = bj.POMDP.from_factors(transition, emission, jnp.zeros(emission.shape[:2]), start, 0.95)
    return bj.log_likelihood(model, bj.Histories.from_arrays(actions, observations))


def peer(parameters: Any, actions: jax.Array, observations: jax.Array) -> jax.Array:
    transition, emission, start = parameters
    log_emission = jnp.log(emission)

    def one(a: jax.Array, o: jax.Array) -> jax.Array:
        # dynamax emits before it moves, so its start is ours after the first action.
        def moves(t: jax.Array) -> jax.Array:
            return transition[a[jnp.minimum(t + 1, len(a) - 1)]]

        first = start @ transition[a[0]]
        return hmm_filter(first, None, log_emission[a, :, o], moves).marginal_loglik

    with jax.default_matmul_precision("highest"):
        return jax.vmap(one)(actions, observations)


def problem(states: int, actions: int, observations: int, batch: int, steps: int) -> tuple:
    rng = np.random.default_rng(0)
    parameters = (
        rng.dirichlet(np.ones(states), (actions, states)),
        rng.dirichlet(np.ones(observations), (actions, states)),
        rng.dirichlet(np.ones(states)),
    )
    return (
        tuple(jnp.asarray(p, jnp.float32) for p in parameters),
        jnp.asarray(rng.integers(actions, size=(batch, steps)), jnp.int32),
        jnp.asarray(rng.integers(observations, size=(batch, steps)), jnp.int32),
    )


def gradient_of(likelihood: Any) -> Any:
    return jax.grad(lambda *arguments: likelihood(*arguments).sum())


def error_of(result: Any, reference: Any) -> float:
    pairs = zip(jax.tree.leaves(result), jax.tree.leaves(reference), strict=True)
    return max(np.abs(np.asarray(a) - b).max() / np.abs(b).max() for a, b in pairs)


def compare(shape: tuple[int, ...], functions: list[Any], tolerance: float) -> float:
    parameters, *logs = problem(*shape)
    mine, theirs = time_in_turns(
        *(partial(jax.jit(function), parameters, *logs) for function in functions)
    )
    with jax.enable_x64():
        doubled = tuple(p.astype(jnp.float64) for p in parameters)
        reference = jax.tree.map(np.asarray, jax.jit(functions[1])(doubled, *logs))
    errors = error_of(mine.result, reference), error_of(theirs.result, reference)
    if not (errors[0] <= tolerance and errors[1] <= 1e-2):
        sys.exit(f"{shape}: errors against dynamax in float64 are {errors}")
    ratio = theirs.seconds / mine.seconds
    print(
        f"{shape!s:28} {mine.seconds * 1e3:8.1f} {theirs.seconds * 1e3:10.1f} {ratio:6.1f}x "
        f"{mine.compile_seconds:8.1f} / {theirs.compile_seconds:.1f} "
        f"{errors[0]:9.0e} / {errors[1]:.0e}"
    )
    return ratio


def main() -> None:
    shapes = [tuple(map(int, text.split(","))) for text in sys.argv[1:]] or SHAPES
    print(machine())
    print(
        f"{'S, A, O, histories, steps':28}  ours ms dynamax ms   ratio {'compile s':>14} "
        f"{'error':>17}"
    )
    ratios = [compare(shape[:5], [ours, peer], 1e-5) for shape in shapes]
    met = verdict("likelihood", ratios, 15, 6)
    gradients = [gradient_of(ours), gradient_of(peer)]
    ratios = [compare((*shape[:3], shape[5], shape[4]), gradients, 1e-4) for shape in shapes]
    sys.exit(0 if verdict("gradient", ratios, 14, 7) and met else 1)


if __name__ == "__main__":
    main()
