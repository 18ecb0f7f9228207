"""Forward-backward in float32, which is twice as fast, and enough to compare restarts.

A state's probability could easily underflow in float32. So each step matrix M is first raised to a
floor, which gives M̃. The likelihood is a sum over paths of products of entries, so

    δ = Σ (M̃ − M) ∂ log L(M̃) / ∂ M̃

is the expected number of steps on which a path uses the added mass, and

    log L(M̃) + log(1 − δ)  ≤  log L(M)  ≤  log L(M̃).

The value that is returned is log L(M̃) − δ, which also corrects the rounding of M to first order. A
model for which δ is not small is evaluated again in float64.
"""

from collections.abc import Callable

import numpy as np

from beliefjax.learn.objective.numpy_engine.numpy_forward_backward import LogLikelihoods
from beliefjax.learn.objective.numpy_engine.step_matrices import Matrices

_FLOOR = 1e-9
"""As a share of a matrix's greatest entry. Its fourth power is still a normal float32."""
_MAX_USE_OF_FLOOR = 0.02


def in_single_precision(
    forward_backward: Callable[[Matrices], tuple[LogLikelihoods, Matrices]], matrices: Matrices
) -> tuple[LogLikelihoods, Matrices]:
    """What `forward_backward(matrices)` gives, to about 1e-8 nats for each step of the log."""
    # Zeros that the model fixes are often what the log would most like to use.
    if not matrices.min() > 0:
        return forward_backward(matrices)
    greatest = matrices.max(axis=(0, 1))
    floored = np.maximum(matrices, _FLOOR * greatest.clip(_FLOOR))
    rounded = floored.astype(np.float32)
    values, gradients = forward_backward(rounded)
    gradients = gradients.astype(float)
    values = values - np.einsum("ijnm,ijnm->m", rounded - matrices, gradients)
    use_of_floor = np.einsum("ijnm,ijnm->m", floored - matrices, gradients)
    doubtful = ~((use_of_floor < _MAX_USE_OF_FLOOR) & np.isfinite(values))
    if doubtful.any():
        values[doubtful], gradients[..., doubtful] = forward_backward(matrices[..., doubtful])
    return values, gradients
