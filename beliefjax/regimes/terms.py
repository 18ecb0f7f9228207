"""From a model's formula to the rows of its design matrix."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from beliefjax.errors import InputError, located
from beliefjax.regimes.bases import Basis, basis, independent
from beliefjax.regimes.expressions import evaluate, require_finite
from beliefjax.regimes.people import People
from beliefjax.regimes.stages import Stage, where
from beliefjax.regimes.syntax import Node, parse

MOST_TERMS = 512
Term = tuple[tuple[str, str | None], ...]
"""A product of factors: each an expression, with a level if it is that level's indicator."""

_Products = dict[frozenset[str], tuple[str, ...]]
_TOO_MANY = f"it makes over {MOST_TERMS} terms, which is the limit"


def _crossed(left: _Products, right: _Products) -> _Products:
    if len(left) * len(right) > MOST_TERMS**2 // 4:
        raise InputError(_TOO_MANY)
    found: _Products = {}
    for (a, first), (b, second) in product(left.items(), right.items()):
        found.setdefault(a | b, tuple(dict.fromkeys(first + second)))
    return found


def _products(node: Node) -> _Products:
    """Wilkinson's algebra. One departure from R, which drops the power: x^2 is the square."""
    removed = node.parts[-1] if node.kind in ("-", "negative") else None
    if node.text == "0" or (removed is not None and removed.kind == "number"):
        raise InputError("every model has an intercept; for arithmetic, write I(...)")
    if node.kind in ("/", "negative", "label") or (node.kind == "number" and node.value != "1"):
        raise InputError(f"{node.text} is not a term; for arithmetic, write I(...)")
    if node.kind == "number":
        return {frozenset(): ()}
    if node.kind == "^" and len(base := _products(node.parts[0])) > 1:
        if not node.parts[1].text.isdecimal() or len(node.parts[1].text) > 2:
            raise InputError(f"the power in {node.text} must be a small whole number")
        found = reduce(lambda a, _: a | _crossed(a, base), range(1, int(node.parts[1].text)), base)
    elif node.kind in ("+", "()"):
        found = reduce(lambda a, b: a | b | a, map(_products, node.parts))
    elif node.kind in ("*", ":", "-"):
        left, right = map(_products, node.parts)
        if node.kind == "-":
            return {key: factors for key, factors in left.items() if key not in right}
        found = (left | right if node.kind == "*" else {}) | _crossed(left, right)
    else:
        return {frozenset([node.text]): (node.text,)}
    if len(found) > MOST_TERMS:
        raise InputError(_TOO_MANY)
    return found


@dataclass(frozen=True)
class Design:
    """A formula's terms, with the levels that its categories had when it was fitted."""

    terms: tuple[Term, ...]
    levels: Mapping[str, tuple[str, ...]]
    treatments: tuple[str, ...]
    """The factors that are treatments. One who had no such decision has none of its indicators."""

    @staticmethod
    def of(formula: str, people: People, rows: np.ndarray, treatments: Collection[str]) -> "Design":
        """For these rows, none of which may lack what it needs. `treatments` are headers."""
        products = {frozenset(): (), **_products(parse(formula))}
        levels, given = {}, []
        for text in dict.fromkeys(text for factors in products.values() for text in factors):
            column = evaluate(node := parse(text), people)
            inner = node.parts[0] if node.kind == "C" else node
            if inner.kind == "name" and people.headers[inner.value] in treatments:
                given.append(text)
            else:
                require_finite(node, column.values, people, rows)
            if text in given or node.kind == "C" or column.levels is not None:
                levels[text], _ = column.coded(rows)
                if len(levels[text]) < 2:
                    raise InputError(f"{text} is constant among those who reach this decision")
                if len(levels[text]) > MOST_TERMS:
                    raise InputError(f"{text} has over {MOST_TERMS} levels, which is the limit")
        terms: list[Term] = []
        for key, factors in products.items():
            # As in R, a category drops its first level only where the rest of the term is there.
            choices: list = [
                levels[text][key - {text} in products :] if text in levels else [None]
                for text in factors
            ]
            if len(terms) + prod(map(len, choices)) > MOST_TERMS:
                raise InputError(_TOO_MANY)
            terms += [tuple(zip(factors, chosen, strict=True)) for chosen in product(*choices)]
        return Design(tuple(terms), levels, tuple(given))

    def __or__(self, other: "Design") -> "Design":
        terms = tuple(dict.fromkeys(self.terms + other.terms))
        return Design(terms, {**other.levels, **self.levels}, self.treatments + other.treatments)

    @property
    def names(self) -> list[str]:
        """Of the terms. The later level of a treatment with two goes by the column's name."""
        return self._names(literal=False)

    @property
    def literal_names(self) -> list[str]:
        """The same, but only where the column's own numbers are that level's indicator."""
        return self._names(literal=True)

    def _names(self, *, literal: bool) -> list[str]:
        def name(text: str, level: str | None) -> str:
            short = text in self.treatments and self.levels[text][1:] == (level,)
            short = short and (not literal or self.levels[text] == ("0", "1"))
            text = text.replace("`", "")
            return (
                text
                if level is None or short
                else f"[{text} is {level}]"
                if literal
                else f"{text}[{level}]"
            )

        return [":".join(name(*factor) for factor in term) or "Intercept" for term in self.terms]

    @property
    def columns(self) -> list[str]:
        """Those that it reads."""
        texts = [text for term in self.terms for text, _ in term]
        return list(dict.fromkeys(name for text in texts for name in parse(text).names))

    def matrix(self, people: People) -> np.ndarray:
        """[terms, people], not finite for one with an empty cell or a level that is new."""
        values = {}
        for text in {text for term in self.terms for text, _ in term}:
            column = evaluate(parse(text), people)
            if text in self.levels:
                codes = column.among(self.levels[text])
                values[text] = np.where(codes < -(text in self.treatments), np.nan, codes)
            else:
                values[text] = column.numbers(text)
        found = np.ones((len(self.terms), len(people)))
        for row, term in zip(found, self.terms, strict=True):
            for text, level in term:
                factor = values[text]
                if level is not None:
                    factor = (factor == self.levels[text].index(level)) + 0 * factor
                with np.errstate(all="ignore"):
                    row *= factor
        return found


class Model(NamedTuple):
    """A formula, as it was fitted."""

    design: Design
    basis: Basis


def fitted_terms(
    stage: Stage,
    key: str,
    rows: np.ndarray,
    people: People,
    given: Collection[str],
    spare: dict[str, np.ndarray] | None = None,
) -> Model:
    """Fitted to these rows. Of the `spare` terms it takes those that add something."""
    formula = getattr(stage, key) or "1"
    with located(where(stage, key, formula)):
        design = Design.of(formula, people, rows, given)
        names, matrix = design.names, design.matrix(people)
        people.refuse(rows & ~np.isfinite(matrix).all(0), "a product of its terms is too large")
        if spare:
            wider = np.vstack([np.where(rows, matrix, 0), *spare.values()])
            kept = sorted({*range(len(names)), *independent(wider)})
            names, matrix = [[*names, *spare][i] for i in kept], wider[kept]
        return Model(design, basis(names, matrix, rows))
