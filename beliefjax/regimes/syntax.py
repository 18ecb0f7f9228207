"""The grammar of formulas. It is R's, which Python's own parser would group wrongly."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, NoReturn
from unicodedata import normalize

from beliefjax.errors import InputError

MOST_DEPTH, MOST_CHARACTERS = 50, 20_000
FUNCTIONS = {
    **dict.fromkeys(["I", "C", "factor", "log", "exp", "sqrt", "abs", "known"], 1),
    "min": 2,
    "max": 2,
    "ifelse": 3,
}
"""All that a formula can call, and how many arguments each takes."""

_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|(?P<name>[^\W\d][\w.]*|`[^`]+`)"
    r"""|(?P<label>'[^']*'|"[^"]*")|(?P<mark>\*\*|[=!<>]=|&&|\|\||\S)"""
)
_SPELLINGS = {"**": "^", "=": "==", "&&": "&", "and": "&", "||": "|", "or": "|", "not": "!"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_BINDING = {"|": 1, "&": 2, "+": 5, "-": 5, "*": 6, "/": 6, ":": 7, "^": 9}
_BINDING |= dict.fromkeys(_COMPARISONS, 4)
_PREFIXES = {"!": ("!", 3), "-": ("negative", 8), "+": ("()", 8)}


class Node(NamedTuple):
    """A number, name or label with its `value`; or an operator or function with its `parts`."""

    kind: str
    text: str
    value: str = ""
    parts: tuple["Node", ...] = ()
    depth: int = 0

    def walk(self) -> Iterator["Node"]:
        """This and all below it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._tokens = list(_TOKEN.finditer(text))

    def _next(self) -> str:
        word = self._tokens[self._at][0] if self._at < len(self._tokens) else ""
        return _SPELLINGS.get(word, word)

    def _unexpected(self) -> NoReturn:
        if not self._next():
            raise InputError("it ends too soon")
        found = self._tokens[self._at]
        hint = "; put a name with spaces in `backticks`" if found.lastgroup != "mark" else ""
        hint = '; for %in%, join comparisons with "or"' if found[0] == "%" else hint
        raise InputError(f'"{found[0]}" is unexpected at character {found.start() + 1}{hint}')

    def _skip(self, word: str) -> None:
        if self._next() != word:
            self._unexpected()
        self._at += 1

    def _node(self, kind: str, first: int, *parts: Node, value: str = "") -> Node:
        text = self._text[self._tokens[first].start() : self._tokens[self._at - 1].end()]
        depth = 1 + max((part.depth for part in parts), default=0)
        if depth > MOST_DEPTH:
            raise InputError(f"it nests over {MOST_DEPTH} deep, which is the limit")
        return Node(kind, text, value, parts, depth)

    def _call(self, name: str, first: int, depth: int) -> Node:
        if name not in FUNCTIONS:
            raise InputError(f'it cannot call "{name}"; the functions are {", ".join(FUNCTIONS)}')
        parts: list[Node] = []
        while not parts or self._next() == ",":
            self._at += 1
            parts.append(self._expression(0, depth))
        self._skip(")")
        if len(parts) != FUNCTIONS[name]:
            raise InputError(f"{name} takes {FUNCTIONS[name]}, and not {len(parts)} arguments")
        return self._node("C" if name == "factor" else name, first, *parts)

    def _operand(self, depth: int) -> Node:
        first, word = self._at, self._next()
        kind = self._tokens[first].lastgroup if word else "mark"
        if word in _BINDING.keys() - _PREFIXES or (
            kind == "mark" and word not in (*_PREFIXES, "(")
        ):
            self._unexpected()
        self._at += 1
        if word in _PREFIXES:
            kind, binding = _PREFIXES[word]
            return self._node(kind, first, self._expression(binding, depth))
        if word == "(":
            inner = self._expression(0, depth)
            self._skip(")")
            return self._node("()", first, inner)
        if kind == "name" and self._next() == "(":
            return self._call(word, first, depth)
        if word.lower() in ("true", "false"):
            return self._node("number", first, value=str(int(word.lower() == "true")))
        return self._node(str(kind), first, value=word[1:-1] if word[0] in "`'\"" else word)

    def _expression(self, least: int, depth: int) -> Node:
        if depth > MOST_DEPTH:
            raise InputError(f"it nests over {MOST_DEPTH} deep, which is the limit")
        first, left = self._at, self._operand(depth + 1)
        while _BINDING.get(mark := self._next(), 0) > least:
            if mark in _COMPARISONS and left.kind in _COMPARISONS:
                raise InputError('join two comparisons with "and"')
            self._at += 1
            right = self._expression(_BINDING[mark] - (mark == "^"), depth + 1)
            # A long sum is one node, so that it does not count as deep.
            before = left.parts if mark == left.kind and mark in "+|&" else (left,)
            left = self._node(mark, first, *before, right)
        return left

    def whole(self) -> Node:
        """What stands before a tilde only names the response."""
        marks = [token[0] for token in self._tokens[:2]]
        self._at = marks.index("~") + 1 if "~" in marks else 0
        node = self._expression(0, 0)
        if self._next():
            self._unexpected()
        return node


@lru_cache(256)
def parse(text: str) -> Node:
    """The tree of a formula. Nothing in it is ever run as code."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"it has over {MOST_CHARACTERS:,} characters, which is the limit")
    return _Parser(normalize("NFC", text) if text.strip() else "1").whole()
