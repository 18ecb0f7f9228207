"""Positivity: whether the data show what each treatment does after each history."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.special

from beliefjax.model.names import listing
from beliefjax.regimes.algebra import pick
from beliefjax.regimes.bases import basis, independent
from beliefjax.regimes.decisions import Decision, Linear
from beliefjax.regimes.logit import Logit
from beliefjax.regimes.recursions import Gives
from beliefjax.regimes.study import Study, choice_model
from beliefjax.regimes.terms import Model

MOST_LISTED = 20
_NONE, _THIN, _NOTABLE_SHARE, _IMBALANCED = 1e-5, 0.01, 0.01, 1e-3


@dataclass(frozen=True)
class Unsupported:
    """A history after which the data do not show what a treatment does."""

    stage: str
    treatment: str
    history: dict[str, str | None]
    people: int

    def __str__(self) -> str:
        given = " and ".join(f"{k} is {v or 'empty'}" for k, v in self.history.items())
        return f"{self.stage} = {self.treatment}" + f" where {given}" * bool(given)


class Evidence(NamedTuple):
    """One stage's, whatever the regime."""

    chances: np.ndarray
    """[K, n]."""
    untried: np.ndarray
    """[K, n]: what was open, and had no chance."""
    lost: np.ndarray
    """[n]: who had no chance of staying."""
    columns: list[str]
    """Those that are to blame."""
    warnings: list[str]


def _blamed(model: Model, logits: np.ndarray) -> list[str]:
    """The columns whose terms move these logits most."""
    _, matrix, back = model.basis
    spread = np.linalg.norm(np.linalg.inv(back)[1:], axis=0)
    blame = (np.abs(back @ (matrix @ logits.T)).max(1) * spread)[: len(model.design.terms)]
    terms = [model.design.terms[i] for i in np.flatnonzero(blame > 0.2 * blame.max())]
    return replace(model.design, terms=tuple(terms)).columns


def _hopeless(
    chances: np.ndarray, is_open: np.ndarray, drift: np.ndarray, mass: np.ndarray
) -> np.ndarray:
    """A tiny chance counts as none if the model separates, or if many have it."""
    tiny = is_open & (chances < _NONE)
    return tiny & (drift.any() or mass @ tiny.any(0) > _NOTABLE_SHARE * (mass @ is_open.any(0)))


def _suspects(study: Study, k: int) -> Model | None:
    """The terms of the outcome's model, if a score test shows that they predict the treatment."""
    models, course = study.models[k], study.courses[k]
    design = models["baseline"].design | models["contrast"].design
    matrix = np.where(course.deciding, design.matrix(study.people), 0)
    if len(kept := independent(matrix)) == 1:
        return None
    design = replace(design, terms=tuple(design.terms[i] for i in kept))
    model = Model(design, basis(design.names, matrix[kept], course.deciding))
    counts = study.sample.counts[None] * 1.0
    alone, _ = choice_model(model.basis.matrix[:1], course).settled(counts)
    score = replace(alone, design=model.basis.matrix).score(counts)
    freedom = (len(kept) - 1) * len(course.later)
    return model if scipy.special.chdtrc(freedom, score) < _IMBALANCED else None


def _by_formulas(study: Study, k: int, stage: Linear) -> tuple[Linear, Evidence]:
    name, weights, models = study.stages[k].treatment, study.weights, study.models[k]
    columns, warnings, lost = list[str](), list[str](), np.zeros_like(stage.left)

    def blame(kind: str, model: Model, logit: Logit, drift: np.ndarray) -> None:
        columns.extend(found := _blamed(model, drift if drift.any() else logit.offset))
        warnings.append(
            f"the {kind} model of {name} separates on {listing(found) or 'its intercept'}"
        )

    model, (logit, drift) = models["propensity"], stage.propensity.settled(weights)
    stage = replace(stage, propensity=logit)
    if study.stages[k].propensity is None and (suspects := _suspects(study, k)) is not None:
        model = suspects
        logit, drift = choice_model(model.basis.matrix, study.courses[k]).settled(weights)
        warnings.append(
            f"{name} has no propensity formula, so it is taken as given at random, but it depends "
            f"on {listing(_blamed(model, logit.offset))}; give it one"
        )
    chances = np.concatenate(replace(stage, propensity=logit).chances(weights))
    if (untried := _hopeless(chances, stage.open, drift, weights[0])).any():
        blame("propensity", model, logit, drift)
    censoring = []
    for i, unsettled in enumerate(stage.censoring):
        assert isinstance(unsettled, Logit)
        logit, drift = unsettled.settled(weights)
        censoring.append(logit)
        if (gone := _hopeless(logit.chances(weights)[1], logit.open, drift, weights[0])[0]).any():
            lost = lost | gone
            blame("censoring", models[f"censoring {i}"], logit, drift)
    stage = replace(stage, censoring=tuple(censoring))
    return stage, Evidence(chances, untried, lost, list(dict.fromkeys(columns)), warnings)


def _by_table(study: Study, k: int, stage: Decision) -> tuple[Decision, Evidence]:
    chances, columns = np.concatenate(stage.chances(study.weights)), study.timeline.history(k)
    untried, lost = (
        stage.open & (chances == 0),
        (stage.staying(study.weights) * study.weights**0)[0] < 1e-14,
    )
    warnings = [
        f"{name} has {count:,} values, each a history of its own; sort it into a few bins, or use "
        "a regression method"
        for name in study.timeline.fresh(k)
        if untried.any() and (count := study.people.histories([name])[1]) > MOST_LISTED
    ]
    return stage, Evidence(chances, untried, lost, columns, warnings)


def examine(study: Study) -> tuple[Study, list[Evidence]]:
    """The study, whose logistic models now start at their fit; and what they show."""
    decisions, evidence = zip(
        *(
            _by_formulas(study, k, one) if isinstance(one, Linear) else _by_table(study, k, one)
            for k, one in enumerate(study.cohort.decisions)
        ),
        strict=True,
    )
    return replace(study, cohort=replace(study.cohort, decisions=decisions)), list(evidence)


@dataclass(frozen=True)
class Support:
    """For one regime, or for every candidate."""

    kappa: float
    """The least probability of a treatment that is needed, after a history that is reached."""
    unsupported: tuple[Unsupported, ...]
    """The most common few."""
    count: int
    """How many there are."""


def _listed(study: Study, k: int, columns: list[str], wanting: np.ndarray) -> tuple[list, int]:
    index, count = study.people.histories(columns)
    people = np.array([np.bincount(index, one * study.sample.counts, count) for one in wanting])
    found, name, labels = [], study.stages[k].treatment, study.courses[k].treatments
    for cell in np.argsort(-people.ravel(), kind="stable")[:MOST_LISTED]:
        if (many := int(people.flat[cell])) > 0:
            history = study.people.cells(columns, int(np.argmax(index == cell % count)))
            found.append(Unsupported(name, labels[cell // count], history, many))
    return found, int(np.count_nonzero(people))


def support(
    study: Study, evidence: list[Evidence], gives: Gives | None
) -> tuple[Support, list[str]]:
    """Of a regime, or with None of every candidate; and warnings."""
    following, kappa, count = np.ones(len(study.people), bool), 1.0, 0
    listed, warnings = list[Unsupported](), list[str]()
    for k, (course, seen) in enumerate(zip(study.courses, evidence, strict=True)):
        needed = following & (course.open if gives is None else gives[k])
        # One with no decision who is lost is listed under the first treatment.
        own = course.took & needed
        own[0] |= following & ~course.deciding
        if (wanting := (needed & seen.untried) | (own & seen.lost)).any():
            found, many = _listed(study, k, seen.columns, wanting)
            listed, count = listed + found, count + many
        kappa = min(kappa, float(seen.chances.min(initial=1, where=needed)))
        warnings += seen.warnings
        following = following & (pick(course.took, needed) | ~course.deciding)
    listed = sorted(listed, key=lambda one: -one.people)[:MOST_LISTED]
    if listed:
        more = f", nor {count - 1:,} more such" * (count > 1)
        warnings.append(f"the data show no outcome of {listed[0]}{more}")
    elif kappa < _THIN:
        warnings.append(f"support is thin: a treatment that is needed had a chance of {kappa:.2g}")
    return Support(0.0 if listed else kappa, tuple(listed), count), warnings
