"""A quantity over the cases of a sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from beliefjax.reports.plots.canvas import COLOURS, Plot, canvas, label, legend
from beliefjax.reports.quantities import Quantity

Series = Mapping[str, Sequence[tuple[Any, Quantity]]]
"""For each line, what was found at each value of the swept key."""


def sweep(title: str, key: str, series: Series) -> Plot:
    """Lines join the means over seeds. Values that are not all numbers are spaced evenly."""
    values = list(dict.fromkeys(x for points in series.values() for x, _ in points))
    numeric = all(type(x) in (int, float) for x in values) and key != "seed"
    notes = [
        "Each dot is one seed, with its interval or its bounds; lines join the means. "
        "The assumptions are those of each task, below."
    ]
    notes += [f"The first {len(COLOURS)} lines are drawn."] * (len(series) > len(COLOURS))
    figure, ((axes,),) = canvas(title, notes, height=2.6)
    if numeric and min(values) > 0 and max(values) >= 30 * min(values):
        axes.set_xscale("log")
    lines, places = [], {x: x if numeric else i for i, x in enumerate(values)}
    for colour, points in zip(COLOURS, series.values(), strict=False):
        at, numbers = np.array([places[x] for x, _ in points]), [one[1:] for _, one in points]
        table = np.array(numbers, float)
        value, lower, upper = np.where(np.isfinite(table), table, np.nan).T
        axes.vlines(at, lower, upper, color=colour, alpha=0.3, lw=3)
        axes.plot(at, value, "o", color=colour, ms=4)
        means = [value[at == x].mean() for x in np.unique(at)]
        lines += axes.plot(np.unique(at), means, "-" if numeric else ":", color=colour)
    if len(values) <= 12 or not numeric:
        slant = {"rotation": 30, "ha": "right"} if len(str(values)) > 80 else {}
        axes.set_xticks([*places.values()], [*map(label, values)], **slant)
        axes.minorticks_off()
    axes.set_xlabel(label(key, 60))
    legend(axes, lines, [*series][: len(lines)])
    return figure
