"""Marginalised importance sampling (MIS), with given or with estimated state ratios.

If the state is Markov, the product of all earlier ratios can be replaced by the ratio of state
distributions w_t(s) = d_t^π(s) / d_t^β(s), which grows far more slowly with the horizon:

    V = (1/n) Σ_i Σ_t γ^t w_t(s_t) ρ_t r_t

Two estimators have this form, and both are reported under the key "mis".

- `mis_with_given_ratios`, in `off_policy_estimates`, takes w_t from the caller.
- `mis_with_estimated_ratios`, in `evaluate`, estimates it by a forward recursion on the log.

Source of the second: Xie, Ma and Wang (2019), "Towards optimal off-policy evaluation for
reinforcement learning with marginalized importance sampling". Our d_t^π sums to the probability
that the episode is still running. The bootstrap resamples a linearisation of the estimator, and so
includes the error of w_t to first order. Under censoring, each move to a next state also has the
weight 1 / (1 − h), for the hazard h.
"""

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from beliefjax.compute.arrays import array_namespace
from beliefjax.offline.data.censoring import ByEdge
from beliefjax.offline.data.columns import Column, Piece, Values, cached_per_piece, looked_up
from beliefjax.offline.data.dataset import Dataset
from beliefjax.offline.data.edges import EdgeTotals
from beliefjax.offline.estimators.augmentation import past_censoring
from beliefjax.offline.estimators.statistics import Scalar, Statistics, required
from beliefjax.offline.nuisance.empirical_mdp import mean_or

ByState = Float[np.ndarray, "step state"]


def mis_with_given_ratios(sums: Statistics) -> Scalar:
    """(1/n) Σ_t γ^t Σ_i w_t(s_t) ρ_t r_t."""
    return sums.discounted_sum(required(sums.plain.marginally_weighted_rewards)) / sums.episodes


def mis_with_estimated_ratios(sums: Statistics) -> Scalar:
    """(1/n) Σ_i φ_i, with φ from `mis_influence`. On the log itself, this is MIS exactly."""
    return required(sums.plain.mis_influence) / sums.episodes


def mis_influence(dataset: Dataset, log_ratios: Column) -> Column:
    """φ = V_0(s_0) + Σ_t γ^t w_t(s_t) [ρ_t (r_t + γ V_{t+1}(s_{t+1})) − V_t(s_t)], by episode."""
    edges, shape = dataset.edges, dataset.shape
    ratios = cached_per_piece(Partial(_ratios, log_ratios))
    reweighted, visits = dataset.edge_sums(Partial(_reweighted, ratios)), dataset.counts.sum(axis=2)
    if dataset.censoring is not None:
        reweighted = reweighted._replace(counts=reweighted.counts * dataset.censoring.weights)
    state_ratios = _state_ratios(dataset, reweighted, visits)
    values = _state_values(dataset, reweighted, visits)

    # The parts of φ that depend on the edge alone.
    step, state = np.divmod(edges.cell // shape.actions, shape.states)
    weight = dataset.discounts[step] * state_ratios[step, state]
    next_value = dataset.discount * np.concatenate(
        [edges.next_values(t, values[t + 1]) for t in range(shape.steps)]
    )
    next_values = past_censoring(dataset, looked_up(next_value, dataset.edge_of))
    # Since w_0 = 1, the term V_0(s_0) cancels the baseline of the first step.
    baseline = weight * values[step, state] * (step > 0)
    return Partial(_influence, weight, baseline, dataset.edge_of, ratios, next_values)


def _ratios(log_ratios: Column, piece: Piece) -> Values:
    return array_namespace(piece.lengths).exp(log_ratios(piece))


def _reweighted(ratios: Column, piece: Piece) -> EdgeTotals:
    return EdgeTotals(counts=ratios(piece), rewards=ratios(piece) * piece.reward)


def _influence(
    weight: ByEdge,
    baseline: ByEdge,
    edge_of: Column,
    ratios: Column,
    next_values: Column,
    piece: Piece,
) -> Values:
    edge = edge_of(piece)
    terms = piece.reward + next_values(piece)
    terms *= ratios(piece)
    terms *= weight.take(edge)
    terms -= baseline.take(edge)
    return piece.episode_sums(terms)


def _state_ratios(dataset: Dataset, reweighted: EdgeTotals, visits: ByState) -> ByState:
    """w_0 = 1, and w_{t+1}(s') = Σ_i w_t(s_t) ρ_t 1[s_{t+1} = s'] / N_{t+1}(s')."""
    edges, shape = dataset.edges, dataset.shape
    ratios, target_visits = np.zeros(visits.shape), visits[0]
    for step, now in enumerate(edges.at_step):
        ratios[step] = mean_or(target_visits, visits[step])
        state = edges.pair[now] // shape.actions
        target_visits = edges.inflow(
            step, ratios[step, state] * reweighted.counts[now], shape.states
        )
    return ratios


def _state_values(dataset: Dataset, reweighted: EdgeTotals, visits: ByState) -> ByState:
    """V_T = 0, and V_t(s) = Σ_i ρ_t (r_t + γ V_{t+1}(s_{t+1})) 1[s_t = s] / N_t(s)."""
    edges, shape = dataset.edges, dataset.shape
    values = np.zeros((shape.steps + 1, shape.states))
    for step in reversed(range(shape.steps)):
        now = edges.at_step[step]
        next_values = dataset.discount * edges.next_values(step, values[step + 1])
        targets = reweighted.rewards[now] + reweighted.counts[now] * next_values
        sums = np.bincount(edges.pair[now] // shape.actions, targets, shape.states)
        values[step] = mean_or(sums, visits[step])
    return values
