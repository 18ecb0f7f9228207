"""A learned regime: one rule a stage, which prints for a clinician and applies to new people."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from beliefjax.errors import InputError
from beliefjax.model.names import listing
from beliefjax.regimes.courses import conditions, holds
from beliefjax.regimes.expressions import require_kinds
from beliefjax.regimes.people import Column, People, distinct_rows
from beliefjax.regimes.recursions import greedy
from beliefjax.regimes.syntax import parse
from beliefjax.regimes.terms import Design

NO_ANSWER, NO_DECISION = -1, -2
_MOST_LINES = 40


@dataclass(frozen=True)
class _Rule:
    treatment: str
    treatments: tuple[str, ...]
    eligible: str | None
    feasible: Mapping[str, str]


def _sum(coefficients: np.ndarray, names: list[str]) -> str:
    parts = [
        f"{'-' if x < 0 else '+'} {abs(x):.4g}" + f" × {name}" * (name != "Intercept")
        for x, name in zip(coefficients, names, strict=True)
    ]
    return " ".join(parts).removeprefix("+ ").replace("- ", "-", int(coefficients[0] < 0))


@dataclass(frozen=True, eq=False)
class LinearRule(_Rule):
    """The feasible treatment with the highest score."""

    design: Design
    coefficients: np.ndarray
    """[treatments, terms]."""
    groups: tuple[int, ...]
    """Scores compare only within a group; see `Course`."""

    @property
    def columns(self) -> list[str]:
        """Those that decide."""
        return self.design.columns

    def choose(self, people: People, is_open: np.ndarray) -> np.ndarray:
        """Each one's treatment, or `NO_ANSWER`."""
        matrix, groups = self.design.matrix(people), np.array(self.groups)[:, None]
        known = np.isfinite(matrix).all(0)
        scores = self.coefficients @ np.where(known, matrix, 0)
        chosen = greedy(list(scores[:, None]), is_open)[:, 0].argmax(0)
        comparable = (~is_open | (groups == groups[chosen, 0])).all(0)
        return np.where(known & comparable, chosen, NO_ANSWER)

    def _either(self) -> str:
        (first, later), names, (constant, *slopes) = (
            self.treatments,
            self.design.literal_names,
            self.coefficients[1],
        )
        if not any(slopes):
            return f"give {later if constant > 0 else first}"
        if len(slopes) > 1:
            return f"give {later} if {_sum(self.coefficients[1], names)} > 0, and otherwise {first}"
        (text, level), *others = self.design.terms[1]
        if level is not None and not others:
            yes, no = (later if x > 0 else first for x in (constant + slopes[0], constant))
            return f"give {yes}" + f" if {text} is {level}, and otherwise {no}" * (yes != no)
        side = ">" if slopes[0] > 0 else "<"
        return (
            f"give {later} if {names[1]} {side} {-constant / slopes[0]:.6g}, and otherwise {first}"
        )

    def lines(self) -> Iterator[str]:
        """In words."""
        if self.groups == (0, 0):
            yield self._either()
            return
        yield "give the feasible treatment with the highest score:"
        for label, row in zip(self.treatments, self.coefficients, strict=True):
            yield f"  {label}: {_sum(row, self.design.literal_names) if row.any() else 0}"


@dataclass(frozen=True, eq=False)
class TableRule(_Rule):
    """A treatment for each history that occurred."""

    levels: Mapping[str, tuple[str, ...]]
    histories: np.ndarray
    """[columns, histories]: indices among the levels, or -1 for an empty cell."""
    choices: np.ndarray

    @property
    def columns(self) -> list[str]:
        """Those that decide."""
        return list(self.levels)

    def choose(self, people: People, is_open: np.ndarray) -> np.ndarray:
        """Each one's treatment, or `NO_ANSWER`."""
        theirs = (people.columns[name].among(levels) for name, levels in self.levels.items())
        codes = map(np.concatenate, zip(self.histories, theirs, strict=True))
        index, count = distinct_rows(codes, (own := len(self.choices)) + len(people))
        table = np.full(count, NO_ANSWER)
        table[index[:own]] = self.choices
        return table[index[own:]]

    def lines(self) -> Iterator[str]:
        """In words, with only the columns that matter among the histories that occurred."""
        kept, count = list(range(len(self.levels))), len(self.choices)
        for column in list(kept):
            rest = self.histories[[i for i in kept if i != column]]
            if distinct_rows(rest, count)[1] == distinct_rows([*rest, self.choices], count)[1]:
                kept.remove(column)
        _, rows = np.unique(distinct_rows(self.histories[kept], count)[0], return_index=True)
        levels = [(name, [*labels, "empty"]) for name, labels in self.levels.items()]
        for row in rows[:_MOST_LINES]:
            parts = [f"{levels[i][0]} is {levels[i][1][self.histories[i, row]]}" for i in kept]
            given = f"if {' and '.join(parts)}, " * bool(parts)
            yield f"{given}give {self.treatments[self.choices[row]]}"
        if len(rows) > _MOST_LINES:
            yield f"and so on, for {len(rows) - _MOST_LINES:,} more histories"


Rule = LinearRule | TableRule


def columns_read(rule: Rule) -> list[str]:
    """By the rule and by its conditions."""
    texts = [text for text in (rule.eligible, *rule.feasible.values()) if text is not None]
    return list(dict.fromkeys([*rule.columns, *(n for text in texts for n in parse(text).names)]))


def decide(rule: Rule, people: People) -> np.ndarray:
    """Each one's treatment, `NO_DECISION` or `NO_ANSWER`."""
    for condition in filter(None, (rule.eligible, *rule.feasible.values())):
        require_kinds(parse(condition), people)
    eligible = holds(rule.eligible, people)
    feasible = np.array([holds(one, people) for one in conditions(rule.feasible, rule.treatments)])
    options = feasible.sum(0)
    return np.select(
        [(eligible == 0) | (options == 0), np.isnan(eligible + options), options == 1],
        [NO_DECISION, NO_ANSWER, (feasible == 1).argmax(0)],
        rule.choose(people, feasible == 1),
    )


def _warn(people: People, whom: np.ndarray, cause: str, what: str) -> None:
    warnings.warn(
        f"{people.place(int(people.rows[whom.argmax()]))}: {cause}; no {what} is recommended for "
        f"{whom.sum():,} of {len(people):,} people",
        stacklevel=5,
    )


def _explain(rule: Rule, people: People, unanswered: np.ndarray, first: bool) -> None:
    """Empty cells at a later stage are no cause for a warning: that stage has yet to come."""
    names = columns_read(rule)
    filled = np.array([people.columns[name].known for name in names]).reshape(-1, len(people))
    if (told := unanswered & (first | filled.all(0))).any():
        cells = people.cells(names, int(told.argmax()))
        empty = [name for name, label in cells.items() if label is None]
        history = ", ".join(f"{name} is {label}" for name, label in cells.items())
        cause = f"{empty[0]} is empty" if empty else f"the regime has never seen that {history}"
        _warn(people, told, cause, rule.treatment)


def stage_lines(number: int, rule: Rule) -> list[str]:
    """In words, under a heading."""
    whom = f", where {rule.eligible}" if rule.eligible else ""
    limits = (f"{label} is feasible only where {c}" for label, c in rule.feasible.items())
    return [
        f"Stage {number}, {rule.treatment}{whom}:",
        *(f"  {x}" for x in (*rule.lines(), *limits)),
    ]


@dataclass(frozen=True, repr=False)
class Regime:
    """Print it to read its rules."""

    _rules: tuple[Rule, ...]

    def __str__(self) -> str:
        return "\n".join(x for k, rule in enumerate(self._rules, 1) for x in stage_lines(k, rule))

    __repr__ = __str__


def rules_of(regime: Regime) -> tuple[Rule, ...]:
    """The first stage's first."""
    if not isinstance(regime, Regime):
        raise InputError(
            f"expected a regime that was learned or loaded, not {regime!r:.60}"
            + "; pass its .regime" * hasattr(regime, "regime")
        )
    return regime._rules


def recommended(regime: Regime, people: People) -> list[np.ndarray]:
    """For each stage, indices, or a negative one for none.

    Where an earlier treatment is empty, later rules take it to be the recommended one.
    """
    found, waiting = list[np.ndarray](), np.zeros(len(people), bool)
    for rule in rules_of(regime):
        found.append(chosen := np.where(waiting, NO_ANSWER, decide(rule, people)))
        _explain(rule, people, (chosen == NO_ANSWER) & ~waiting, len(found) == 1)
        given = people.columns[rule.treatment]
        strange = (chosen != NO_DECISION) & (given.among(rule.treatments) == -2)
        if strange.any() and len(found) < len(rules_of(regime)):
            _warn(
                people,
                strange,
                f"{rule.treatment} is none of {listing(rule.treatments)}",
                "later treatment",
            )
        waiting = waiting | strange | ((chosen == NO_ANSWER) & ~given.known)
        filled = given.filled_from(Column.of(chosen, rule.treatments))
        names = [
            n for n, header in people.headers.items() if header == people.headers[rule.treatment]
        ]
        people = replace(people, columns={**people.columns, **dict.fromkeys(names, filled)})
    return found
