"""Values as a person reads them."""

import re
from typing import Any


def printable(value: Any) -> str:
    """With control characters spelt out: they would drive a terminal, and XML forbids them."""
    text = f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)
    unprintable = r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
    return re.sub(unprintable, lambda match: repr(match[0])[1:-1], text)


def span(ends: Any) -> str:
    """Two ends, in words."""
    return f"{ends[0]:.6g} to {ends[1]:.6g}"
