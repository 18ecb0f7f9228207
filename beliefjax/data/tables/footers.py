"""Rows of totals or notes below a table, as spreadsheets and reports have them."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from beliefjax.data.tables import cells

SUMMARY_WORDS = r"((grand|sub)\W?)?(total|sum|mean|average|avg|median|overall)s?"
_MAX_ROWS = 20
_NOTE = re.compile(r"(notes?|sources?|legend|abbreviations)\s*:|[*†] ?\w+ |\(\d+ rows", re.I)
_SUMMARY = re.compile(rf"\W*{SUMMARY_WORDS}\s*(\(.*\))?\W*", re.I)
_STATISTIC = re.compile(r"n|count|s[de]|st(d\.? ?)?dev|std|min(imum)?|max(imum)?", re.I)
"""These may go on with a footer, but do not begin one: Max may be a person."""


def footer_rows(first: pa.Array, others: Sequence[pa.Array]) -> int:
    """How many of the last rows are a footer, by its label in the table's first column."""
    if not cells.is_text(first):
        return 0
    # The first row is never a footer.
    start = max(1, len(first) - _MAX_ROWS)
    tails = [_as_python(column[start:]) for column in (first, *others)]
    rows = [[str(cell or "").strip() for cell in row] for row in zip(*tails, strict=True)]
    labels, count = cells.text(first[start:]), 0
    for from_end, (label, *rest) in enumerate(reversed(rows), 1):
        has_words = any(re.search(r"[^\W\d]", cell) for cell in rest if not cells.is_missing(cell))
        if _NOTE.match(label) or (_SUMMARY.fullmatch(label) and not has_words):
            if pc.any(pc.equal(cells.text(first[:-from_end]), labels[-from_end])).as_py():
                break  # It is a level of that column, such as an "average" grade.
            count = from_end
        elif any(rest) and (has_words or not _STATISTIC.fullmatch(label)):
            break
    return count


def _as_python(column: pa.Array) -> list:
    # Only pandas has objects for times in nanoseconds.
    return (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()
