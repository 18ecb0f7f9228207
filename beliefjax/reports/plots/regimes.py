"""Plots of a learned regime."""

from itertools import accumulate
from typing import Any

from beliefjax.model.pomdp import POMDP
from beliefjax.regimes.results import LearnedRegime
from beliefjax.regimes.rules import rules_of, stage_lines
from beliefjax.reports.plots.canvas import BLUE, GREY, Plot, canvas, rows_named, wrapped
from beliefjax.reports.plots.estimates import assumed, forest
from beliefjax.reports.quantities import contrasts_of

_MOST_STAGES, _MOST_LINES, _MOST_TERMS = 8, 16, 40


def rules(found: LearnedRegime, model: POMDP | None) -> Plot:
    """Each stage's rule, and how many people it gives each treatment."""
    assert found.regime is not None
    stages = found.stages[:_MOST_STAGES]
    texts = [wrapped(stage_lines(k, one), 62) for k, one in enumerate(rules_of(found.regime), 1)]
    texts = [lines[:_MOST_LINES] + ["…"] * (len(lines) > _MOST_LINES) for lines in texts]
    pairs = list(zip(stages, texts, strict=False))
    heights = [0.6 + 0.2 * max(len(lines), len(one.recommended)) for one, lines in pairs]
    notes = [f"These are the first {_MOST_STAGES} stages."] * (len(found.stages) > len(stages))
    notes += ["Not identified: these rules go beyond what the data show."] * (not found.identified)
    grid: dict[str, Any] = {"height_ratios": heights, "width_ratios": (2, 1)}
    shape = (len(stages), 2, sum(heights) + 0.3)
    figure, axes = canvas("The regime's rules", notes + assumed(found), *shape, **grid)
    for (words, counts), (stage, lines) in zip(axes, pairs, strict=True):
        words.axis("off")
        words.text(0, 1, "\n".join(lines), va="top", size=10, linespacing=1.4)
        counts.barh(range(len(stage.recommended)), [*stage.recommended.values()], color=BLUE)
        rows_named(counts, [*stage.recommended], 16)
    axes[-1, 1].set_xlabel("people it is recommended for")
    return figure


def contrasts(found: LearnedRegime, model: POMDP | None) -> Plot:
    """What a later treatment adds to the first, term by term."""
    rows = contrasts_of(found)[:_MOST_TERMS]
    notes = [f"Of over {_MOST_TERMS} terms, the first are drawn."] * (len(rows) == _MOST_TERMS)
    height = 0.9 + 0.27 * len(rows)
    figure, ((axes,),) = canvas("Contrasts", notes + assumed(found), height=height)
    forest(axes, rows)
    axes.axvline(0, color=GREY, lw=1)
    for end in [*accumulate(len(stage.contrast) for stage in found.stages)][:-1]:
        axes.axhline(end - 0.5, color="#e4e4e4")
    axes.set_xlabel("coefficient")
    return figure
