"""Expectation-maximisation as an optax transformation. For tables it is the Baum-Welch algorithm.

    E-step    n_i = θ_i ∂F/∂θ_i           the expected count of entry i, given the log
    M-step    θ_i ← n_i / Σ_j n_j         with j over the row of i

Source: Rabiner (1989), "A tutorial on hidden Markov models and selected applications in speech
recognition". Here the expected counts are read off the gradient of the objective F, which is what
forward-backward computes. A Dirichlet prior in F adds its pseudocounts to them, so the same step
serves for the maximum a posteriori. A measured family has its own statistics and M-step.
"""

from collections.abc import Callable
from operator import sub
from typing import Any

import jax
import optax
from jaxtyping import PyTree

from beliefjax.compute.arrays import array_namespace
from beliefjax.compute.chunks import AnyArray
from beliefjax.learn.families.tabular import TabularFamily


def em() -> optax.GradientTransformationExtraArgs:
    """The update that moves the parameters to `m_step()`, an extra argument that the loop gives.

    Followed by `optax.scale(1.5)`, say, it is over-relaxed EM.
    """

    def update(
        gradients: PyTree,
        state: optax.OptState,
        params: PyTree = None,
        *,
        m_step: Callable[[], PyTree],
        **_: Any,
    ) -> tuple[PyTree, optax.OptState]:
        return jax.tree.map(sub, m_step(), params), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)


def expected_counts(points: AnyArray, gradients: AnyArray) -> AnyArray:
    """The E-step: how often each entry was used, in expectation over the hidden states."""
    return array_namespace(points).multiply(points, gradients)


def expected_visits(family: TabularFamily, points: AnyArray, gradients: AnyArray) -> AnyArray:
    """For each entry, how often its row was used, in expectation over the hidden states."""
    return family.layout.row_sums(expected_counts(points, gradients))


def em_step(family: TabularFamily, points: AnyArray, gradients: AnyArray) -> AnyArray:
    """One step of Baum-Welch."""
    return family.normalise(expected_counts(points, gradients))
