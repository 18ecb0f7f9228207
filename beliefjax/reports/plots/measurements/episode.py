"""One episode over time: its channels, and beneath them the posterior of the state."""

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from beliefjax.data.failures import FAILED
from beliefjax.errors import InputError
from beliefjax.model.pomdp import POMDP
from beliefjax.model.validation import checked_count
from beliefjax.reports import channel_laws
from beliefjax.reports.model_tables import living_states
from beliefjax.reports.plots.canvas import (
    DARK_GREY,
    GREY,
    RED,
    Plot,
    add_legend,
    label,
    label_positions,
    new_grid,
)
from beliefjax.reports.plots.measurements.panels import (
    Chosen,
    assumption_of,
    chosen_channels,
    patches,
    state_colours,
)
from beliefjax.reports.timelines import Episodes, Timeline, WithEpisodes, episodes_in, find_episode
from beliefjax.simulation.simulated import Simulated

_DEFAULT_STEPS = 600
_MAX_CHANNELS = 5
_MAX_STACKED_STATES = 6
_MAX_BELIEF_ENTRIES = 2**27
_LATER_STEPS = 2000
"""The steps after the last one drawn that the posterior still takes into account."""


def plot_episode(
    result: WithEpisodes,
    model: POMDP | None,
    episode: int | str | None = None,
    steps: int = _DEFAULT_STEPS,
    start: int = 0,
    channels: Chosen = None,
) -> Plot:
    """`steps` steps from the time `start`. Without a model, the channels alone."""
    row, name = find_episode(result, episode)
    length = int(episodes_in(result).lengths[row])
    if checked_count("start", start) > length:
        raise InputError(f"start is {start:,}, and episode {name} ends at step {length:,}")
    end = min(start + checked_count("steps", steps, 1), length)
    episodes = Episodes.of(result, model, [row], end + _LATER_STEPS)
    log, model, _ = episodes
    timeline, times = Timeline.of(episodes), np.arange(start, end + 1)

    posterior, expected, merit = None, None, None
    if model is not None:
        if len(timeline.values) * len(model.states) > _MAX_BELIEF_ENTRIES:
            raise InputError("the episode's beliefs would not fit in memory; lower start or steps")
        posterior = timeline.smoothed(model)[times]
        when = timeline.actions[times], {key: x[times] for key, x in timeline.covariates.items()}
        means = channel_laws.means(model, *when)
        expected = np.einsum("ts,tsd->td", posterior, means)
        is_measured = ~np.isnan(timeline.values[times]) & [c != FAILED for c in model.channels]
        expected[~(posterior.any(axis=1) & is_measured.any(axis=1))] = np.nan
        merit = _separation(model)
    described = log.channels if model is None else model.channels
    shown, notes = chosen_channels(described, channels, _MAX_CHANNELS, merit)
    if len(times) <= length:
        window = f"{start:,} to {end:,} of {length:,}"
        notes.append(f"These are steps {window}; the options start and steps choose others.")
    if posterior is not None:
        notes.insert(0, "Dots are measurements, and the line is the mean that the states imply.")
        notes.append("The states' probabilities use later measurements too (smoothing).")
        if not posterior.any():
            notes.append("This episode has probability zero under the model.")
        notes.append(assumption_of(result))

    has_actions = model is not None and len(np.unique(timeline.actions[1:])) > 1
    heights = [1.0] * len(shown) + [0.7] * has_actions + [1.7] * (posterior is not None)
    figure, panels = new_grid(
        f"Episode {name}" + ("" if model is None else ", and its states"),
        [" ".join(notes)],
        rows=len(heights),
        height=0.8 + 0.9 * sum(heights),
        height_ratios=heights,
        sharex=True,
    )
    for axes, d in zip(panels[:, 0], shown, strict=False):
        size = 5 if len(times) < 80 else 2.5
        axes.plot(
            times,
            timeline.values[times, d],
            ".",
            color=GREY,
            ms=size,
            rasterized=len(times) > 1000,
        )
        axes.set_ylabel(label(described[d].name, 12), size=9)
        axes.ticklabel_format(useOffset=False)
        axes.locator_params(axis="y", nbins=3)
        if described[d].levels:
            label_positions(axes.yaxis, described[d].levels, most=4)
            axes.set_ylim(-0.5, len(described[d].levels) - 0.5)
        elif expected is not None:
            axes.plot(times, expected[:, d], color="black", lw=1)
    if model is not None and has_actions:
        _draw_actions(panels[-2, 0], times, timeline.actions, model)
    bottom = panels[-1, 0]
    if model is not None and posterior is not None:
        truth = np.asarray(result.states[row])[times] if isinstance(result, Simulated) else None
        _draw_states(bottom, times, posterior, truth, model)
    bottom.set(xlabel="step", xlim=(start - 0.5, end + 0.5))
    bottom.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.align_ylabels()
    return figure


def _separation(model: POMDP) -> Float[np.ndarray, " channel"]:
    """The variance of each channel's mean over the states, over its mean variance within them."""
    when, states = channel_laws.at_zero(model, 1), living_states(model)
    between = channel_laws.means(model, *when)[0, :states].var(axis=0)
    within = (channel_laws.deviations(model, *when)[0, :states] ** 2).mean(axis=0)
    return between / within.clip(1e-300)


def _draw_actions(
    axes: Axes,
    times: Int[np.ndarray, " time"],
    actions: Int[np.ndarray, " all_times"],
    model: POMDP,
) -> None:
    """Each at the time at which it is chosen."""
    times = times[times + 1 < len(actions)]
    taken, places = np.unique(actions[times + 1], return_inverse=True)
    axes.plot(times, places, "|", color=DARK_GREY, ms=6)
    label_positions(axes.yaxis, [model.actions[action] for action in taken], most=5)
    axes.set_ylim(-0.5, max(len(taken), 1) - 0.5)
    axes.set_ylabel("action", size=9)


def _draw_states(
    axes: Axes,
    times: Int[np.ndarray, " time"],
    posterior: Float[np.ndarray, "time state"],
    truth: Int[np.ndarray, " time"] | None,
    model: POMDP,
) -> None:
    """A few states as stacked bands; many, or any with the true path, as a heat map."""
    count = len(model.states)
    edges = np.append(times, times[-1] + 1) - 0.5
    if count <= _MAX_STACKED_STATES and truth is None:
        colours = state_colours(count)
        bands = np.vstack([posterior, posterior[-1]]).T
        axes.stackplot(edges, bands, colors=colours, step="post", lw=0, rasterized=True)
        axes.set_ylim(0, 1)
        axes.set_ylabel("P(state)", size=9)
        add_legend(
            axes,
            patches(colours)[::-1],
            [f"state {name}" if name.isdecimal() else name for name in model.states[::-1]],
        )
        return
    extent = edges[0], edges[-1], -0.5, count - 0.5
    image = axes.imshow(
        posterior.T, "Blues", vmin=0, vmax=1, aspect="auto", origin="lower", extent=extent
    )
    if truth is not None:
        dots = axes.plot(times, truth, ".", color=RED, ms=3)
        axes.legend(
            dots,
            ["the true state"],
            loc="lower right",
            bbox_to_anchor=(1, 0.97),
            frameon=False,
            fontsize=8,
            borderpad=0,
        )
    axes.set_ylabel("state", size=9)
    label_positions(axes.yaxis, model.states, most=7)
    axes.figure.colorbar(image, axes.inset_axes((1.01, 0, 0.015, 1)), label="probability")
