"""What a formula's arithmetic, comparisons and conditions come to, for each person."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from beliefjax.errors import InputError
from beliefjax.model.names import listing
from beliefjax.regimes.people import Column, People, is_word, positions
from beliefjax.regimes.syntax import Node

_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "+": lambda *parts: reduce(np.add, parts),
    "-": np.subtract,
    "*": np.multiply,
    ":": np.multiply,
    "/": np.divide,
    "^": np.power,
    "negative": np.negative,
    "log": np.log,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "!": np.logical_not,
}


def _equal(left: Column, right: Column) -> np.ndarray:
    if left.levels is None and right.levels is None:
        return left.values == right.values
    (levels, codes), (others, _) = left.coded(), right.coded()
    return _equal(right, left) if len(others) > len(levels) else codes == right.among(levels)


def _either(test: np.ndarray, yes: Column, no: Column) -> Column:
    if yes.levels is None and no.levels is None:
        return Column(np.select([test == 0, ~np.isnan(test)], [no.values, yes.values], np.nan))
    levels = sorted({*yes.coded()[0], *no.coded()[0]})
    chosen = np.select([test == 0, ~np.isnan(test)], [no.among(levels), yes.among(levels)], -1)
    return Column.of(chosen, levels)


def _connected(parts: list[np.ndarray], settles: bool) -> np.ndarray:
    """One false part settles "and", and one true part "or", whatever the others lack."""
    settled = reduce(np.logical_or, (~np.isnan(x) & ((x != 0) == settles) for x in parts))
    unknown = reduce(np.logical_or, map(np.isnan, parts))
    return np.select([settled, unknown], [float(settles), np.nan], float(not settles))


def evaluate(node: Node, people: People) -> Column:
    """NaN where a cell that it needs is empty."""
    if node.kind == "name":
        return people.columns[node.value]
    if node.kind == "number":
        return Column(np.full(len(people), float(node.value)))
    if node.kind == "label":
        return Column(np.zeros(len(people)), (node.value,))
    parts = [evaluate(part, people) for part in node.parts]
    if node.kind in ("I", "C", "()"):
        return parts[0]
    if node.kind == "known":
        return Column(parts[0].known * 1.0)
    if node.kind == "ifelse":
        return _either(parts[0].numbers(node.parts[0].text), *parts[1:])
    known = reduce(np.logical_and, (part.known for part in parts))
    if node.kind in ("==", "!="):
        return Column(np.where(known, _equal(*parts) == (node.kind == "=="), np.nan))
    numbers = [part.numbers(named.text) for part, named in zip(parts, node.parts, strict=True)]
    if node.kind in ("&", "|"):
        return Column(_connected(numbers, node.kind == "|"))
    with np.errstate(all="ignore"):
        return Column(np.where(known, _ARITHMETIC[node.kind](*numbers), np.nan))


def require_finite(node: Node, values: np.ndarray, people: People, needed: np.ndarray) -> None:
    """Refuse a gap among those who need a value, and name the column that it comes from."""
    if not (wrong := needed & ~np.isfinite(values)).any():
        return
    for name in node.names:
        people.refuse(wrong & ~people.columns[name].known, f"{name} is empty")
    people.fail(wrong, f"{node.text} is not a finite number")


def _comparisons(node: Node, people: People) -> Iterator[tuple[Node, Column, Node]]:
    """Each name that is compared with a number or a label; its column; and that."""
    for one in node.walk():
        for name, label in (one.parts, one.parts[::-1]) if one.kind in ("==", "!=") else ():
            if name.kind == "name" and label.kind in ("label", "number"):
                yield name, people.columns[name.value], label


def require_labels(node: Node, people: People) -> None:
    """Refuse a comparison with a label that nobody has, which is most likely misspelt."""
    for name, column, label in _comparisons(node, people):
        if label.kind == "label" or column.levels is not None:
            levels, _ = column.coded()
            if positions([label.value], levels)[0] < 0:
                raise InputError(f"{name.text} is never {label.text}; it is {listing(levels)}")


def require_kinds(node: Node, people: People) -> None:
    """Among new people a label may be absent; but words in place of numbers are another coding."""
    for name, column, label in _comparisons(node, people):
        levels, _ = column.coded()
        if levels and all(is_word(x) != is_word(label.value) for x in levels):
            raise InputError(
                f"{people.source}: the regime compares {name.text} with {label.text}, and here it "
                f"is {listing(levels)}"
            )
