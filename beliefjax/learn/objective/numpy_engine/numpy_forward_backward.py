"""The scaled forward-backward algorithm in NumPy, for many small models on one encoded log.

With M_t the matrix of an episode's symbol t, as a map on row vectors:

    forward     c_t = α_{t-1} M_t 1,    α_t = α_{t-1} M_t / c_t,    log L = Σ_t log c_t
    backward    β_T = 1 / c_T,          β_{t-1} = M_t β_t / c_{t-1}
    gradient    ∂ log L / ∂ M_t(s, s') = α_{t-1}(s) β_t(s')

Source: Rabiner (1989), "A tutorial on hidden Markov models and selected applications in speech
recognition". Here a symbol may stand for a pair of symbols, so the gradient in its matrix is passed
on to its halves. The models lie along the last axis and read the same symbols, which makes every
operation long and contiguous.

Scaling keeps a belief's sum from underflowing, but one state's share of it still can. See
`may_underflow`.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from beliefjax.compute.profile import profile
from beliefjax.compute.threads import map_in_threads
from beliefjax.learn.objective.numpy_engine.pair_encoding import EncodedLog
from beliefjax.learn.objective.numpy_engine.schedule import (
    Group,
    Shape,
    episode_groups,
    pair_chunks,
)
from beliefjax.learn.objective.numpy_engine.step_matrices import Matrices

_MIN_SAFE_PROBABILITY = 1e-100
_SMALLEST_DIVISOR = {4: 1e-30, 8: 1e-300}
"""By the bytes of a float."""

LogLikelihoods = Float[np.ndarray, " model"]
Scales = Float[np.ndarray, "symbol model"]


class _Messages(NamedTuple):
    """What the passes store for a group. A last position, of zeros, is read as padding."""

    forward: Float[np.ndarray, "state position+1 model"]
    """α_{t-1}, the belief before each symbol."""
    backward: Float[np.ndarray, "state position+1 model"]
    """β_t, times the episode's weight."""
    evidence: Float[np.ndarray, "position model"]
    """c_t."""


class _Step(NamedTuple):
    """One time step of a block."""

    positions: slice
    inverse_evidence: Float[np.ndarray, "episode model"]


def may_underflow(matrices: Matrices) -> bool:
    """False if each symbol leads to each state from all states or from none.

    A state's probability then never depends on a share that was small enough to underflow.
    """
    reached_from_all = matrices.min(axis=0) > _MIN_SAFE_PROBABILITY
    reached_from_none = matrices.max(axis=0) == 0
    return not (reached_from_all | reached_from_none).all()


class ForwardBackward:
    """The algorithm for one encoded log, in the shape's precision and for about its models."""

    def __init__(self, encoded: EncodedLog, shape: Shape) -> None:
        self._primitives = encoded.alphabet.size
        self._pair_chunks = pair_chunks(encoded, shape)
        self._groups = episode_groups(encoded, shape)
        # How often each symbol occurs in the log, whether by itself or inside pairs.
        position_weights = encoded.weights.repeat(encoded.lengths)
        self._occurrences = np.bincount(encoded.symbols, position_weights, encoded.symbol_count)
        for chunk in reversed(self._pair_chunks):
            for half in (chunk.left, chunk.right):
                np.add.at(self._occurrences, half, self._occurrences[chunk.symbols])

    @property
    def uses_threads(self) -> bool:
        """Whether one call keeps several cores busy."""
        return len(self._groups) > 1

    def __call__(self, primitive_matrices: Matrices) -> tuple[LogLikelihoods, Matrices]:
        """Each model's log-likelihood, and its gradient in the primitive symbols' matrices."""
        matrices, scales = self._multiply_pairs(primitive_matrices)
        gradients = np.zeros_like(matrices)
        log_likelihoods = _weighted_sum(self._occurrences, np.log(scales, dtype=float))
        passes = self._passes(matrices, capped=not _is_dense(primitive_matrices))
        for group, (scaled, by_symbol) in zip(self._groups, passes, strict=True):
            log_likelihoods += scaled
            group.add_to_symbols(gradients, by_symbol)
        self._pass_gradients_to_halves(matrices, scales, gradients)
        return log_likelihoods, gradients[:, :, : self._primitives]

    def _passes(
        self, matrices: Matrices, capped: bool
    ) -> Iterator[tuple[LogLikelihoods, Matrices]]:
        """The result for each group. NumPy releases the GIL, so each core takes a group."""
        one_pass = partial(_forward_backward, matrices=matrices, capped=capped)
        cores = profile().cores
        for first in range(0, len(self._groups), cores):
            groups = self._groups[first : first + cores]
            yield from map_in_threads(one_pass, groups) if groups[1:] else map(one_pass, groups)

    def _multiply_pairs(self, primitive_matrices: Matrices) -> tuple[Matrices, Scales]:
        """All symbols' matrices. A pair's is divided by its sum, its scale, against underflow."""
        states, _, _, models = primitive_matrices.shape
        symbols = len(self._occurrences)
        matrices = np.empty((states, states, symbols, models), primitive_matrices.dtype)
        matrices[:, :, : self._primitives] = primitive_matrices
        scales = np.ones((symbols, models), matrices.dtype)
        for chunk in self._pair_chunks:
            left, right = _take(matrices, chunk.left), _take(matrices, chunk.right)
            products = np.einsum("iknm,kjnm->ijnm", left, right)
            scales[chunk.symbols] = products.sum(axis=(0, 1))
            inverse_scales = _reciprocal(scales[chunk.symbols])
            np.multiply(products, inverse_scales, out=matrices[:, :, chunk.symbols])
        return matrices, scales

    def _pass_gradients_to_halves(
        self, matrices: Matrices, scales: Scales, gradients: Matrices
    ) -> None:
        """The reverse of `_multiply_pairs`. The scales cancel in log L, so they are constants."""
        states = len(matrices)
        for chunk in reversed(self._pair_chunks):
            in_product = gradients[:, :, chunk.symbols] * _reciprocal(scales[chunk.symbols])
            in_halves = np.empty((states, states, 2, *in_product.shape[2:]), matrices.dtype)
            in_left, in_right = in_halves[:, :, 0], in_halves[:, :, 1]
            np.einsum("ijnm,kjnm->iknm", in_product, _take(matrices, chunk.right), out=in_left)
            np.einsum("iknm,ijnm->kjnm", _take(matrices, chunk.left), in_product, out=in_right)
            chunk.add_to_halves(gradients, in_halves)


def _forward_backward(
    group: Group, matrices: Matrices, capped: bool
) -> tuple[LogLikelihoods, Matrices]:
    """The log-likelihood of a group's episodes, and its gradient for `group.add_to_symbols`."""
    states, _, _, models = matrices.shape
    positions, dtype = len(group.symbols), matrices.dtype
    forward, backward = np.empty((2, states, positions + 1, models), dtype)
    forward[:, -1] = backward[:, -1] = 0
    messages = _Messages(forward, backward, evidence=np.empty((positions, models), dtype))
    for block in group.blocks:
        _backward(group, _forward(group, block, matrices, messages), matrices, messages, capped)
    gradients = np.empty((states, states, group.buckets[-1].symbols.stop + 1, models), dtype)
    gradients[:, :, -1] = 0
    for bucket in group.buckets:
        alpha, beta = (_take(stored, bucket.positions) for stored in (forward, backward))
        np.einsum("ignm,jgnm->ijnm", alpha, beta, out=gradients[:, :, bucket.symbols])
    return _weighted_sum(group.weights, np.log(messages.evidence)), gradients


def _forward(
    group: Group, block: list[slice], matrices: Matrices, messages: _Messages
) -> list[_Step]:
    """Store α and c for a block, and return what the backward pass needs of each time step."""
    # Any belief will do at first, since the matrix of an episode's start ignores the state.
    messages.forward[:, block[0]] = 1 / len(matrices)
    steps = []
    for now, then in zip(block, [*block[1:], slice(0, 0)], strict=True):
        step = _take(matrices, group.symbols[now])
        joint = np.einsum("inm,ijnm->jnm", messages.forward[:, now], step)
        inverse = _reciprocal(np.add.reduce(joint, 0, out=messages.evidence[now]))
        continuing = then.stop - then.start
        np.multiply(joint[:, :continuing], inverse[:continuing], out=messages.forward[:, then])
        steps.append(_Step(now, inverse))
    return steps


def _backward(
    group: Group, steps: list[_Step], matrices: Matrices, messages: _Messages, capped: bool
) -> None:
    """Store β for a block."""
    states, _, _, models = matrices.shape
    pulled = np.empty((states, 0, models))  # M_{t+1} β_{t+1}, for the episodes that continue
    for now, inverse in reversed(steps):
        beta, continuing = messages.backward[:, now], pulled.shape[1]
        np.multiply(pulled, inverse[:continuing], out=beta[:, :continuing])
        if continuing < len(inverse):
            beta[:, continuing:] = group.weights[now][continuing:, None] * inverse[continuing:]
        if now != steps[0].positions:
            pulled = np.einsum("jnm,ijnm->inm", beta, _take(matrices, group.symbols[now]))
            if capped:
                # Only a state with α ≈ 0 can reach this cap, which keeps α β from being 0 × inf.
                np.minimum(pulled, np.finfo(pulled.dtype).max ** 0.5, out=pulled)


def _is_dense(matrices: Matrices) -> bool:
    """Whether each matrix's entries are of such like size that α stays far from underflow."""
    least_ratio = np.finfo(matrices.dtype).tiny ** (1 / 3)
    return bool((matrices.min(axis=(0, 1)) > least_ratio * matrices.max(axis=(0, 1))).all())


def _take(array: np.ndarray, indices: Int[np.ndarray, "..."]) -> np.ndarray:
    """Along the axis before the models'. It is a third faster for not checking the indices."""
    return array.take(indices, -2, mode="clip")


def _weighted_sum(
    weights: Float[np.ndarray, " term"], terms: Float[np.ndarray, "term model"]
) -> LogLikelihoods:
    """`weights @ terms` would wake BLAS's threads, which then spin on the cores that ours need."""
    return np.einsum("n,nm->m", weights, terms)


def _reciprocal(values: np.ndarray) -> np.ndarray:
    """It is finite at zero, so that an impossible step gives log L = -inf and no NaN."""
    return 1 / np.maximum(values, _SMALLEST_DIVISOR[values.itemsize])
