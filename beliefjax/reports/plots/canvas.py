"""What every plot shares: its frame, its colours, and labels that stay text."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beliefjax.reports.text import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255")
"""Okabe and Ito's, which the colour-blind can tell apart, with wine for their yellow."""
BLUE, RED, GREY = *COLOURS[:2], "#777777"
_WIDTH, _NOTE_LINE, _NOTE_CHARACTERS = 8.5, 0.15, 135


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_svg_(self) -> str:
        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "beliefjax"}
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            # The reader's browser draws the letters, from its own fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            self.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
        return text.getvalue()


def label(value: Any, longest: int = 28) -> str:
    """Text that Matplotlib will not take for mathematics."""
    text = printable(value)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def wrapped(lines: Iterable[str], width: int) -> list[str]:
    """Labels of at most this width."""
    parts = (textwrap.wrap(printable(line), width) for line in lines)
    return [label(one, width) for part in parts for one in part]


def canvas(
    title: str,
    notes: Iterable[str],
    rows: int = 1,
    columns: int = 1,
    height: float = 3,
    **grid: Any,
) -> tuple[Plot, Any]:
    """A figure with its assumptions written under it, and its axes [rows, columns]."""
    lines = wrapped(notes, _NOTE_CHARACTERS)
    whole = height + 0.4 + (foot := _NOTE_LINE * (len(lines) + 1))
    figure = Plot((_WIDTH, whole))
    figure.set_layout_engine("constrained", rect=(0, foot / whole, 1, height / whole))
    figure.set_label(title)
    figure.text(0.01, 1 - 0.1 / whole, label(title, 80), size=12, weight="bold", va="top")
    figure.text(0.01, 0.05 / whole, "\n".join(lines), size=8, color="#444444", va="bottom")
    axes = figure.subplots(rows, columns, squeeze=False, **grid)
    for one in axes.flat:
        one.spines[["top", "right"]].set_visible(False)
        one.tick_params(labelsize=9)
    return figure, axes


def legend(axes: Axes, handles: Sequence[Any], names: Iterable[str]) -> None:
    """Beside the axes. The space keeps a name that starts with an underscore from being dropped."""
    labels = [f" {label(name)}" for name in names]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)


def rows_named(axes: Axes, names: Sequence[str], longest: int = 40) -> None:
    """One row for each, from the top down."""
    axes.set_yticks(range(len(names)), [label(name, longest) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
