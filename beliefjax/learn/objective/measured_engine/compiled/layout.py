"""The rows of all episodes in one rectangle [chunk, time, lane], so that a log needs one program.

Episodes lie end to end on *tracks* of about equal length, each ending with at least one blank row.
They are placed by the rule of the longest processing time first (Graham, 1969, "Bounds on
multiprocessing timing anomalies"). If the tracks are too few to fill the device, each is cut into
about √T *segments*. A *lane* is a segment of a track, and a chunk's lanes advance together.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from beliefjax.compute.devices import scaled_budget
from beliefjax.compute.ragged import ranges

_TYPICAL_POINTS = 8
_ENTRIES_AT_ONCE = 2**25
_LEAST_TRACK_LENGTH = 64
"""On shorter tracks, the blank rows would be too large a share."""
_LONGEST_UNCUT = 512
"""On shorter tracks, a fit would not win back the time to compile three more loops."""
_STEP_COST = 2**16
"""About how many entries an accelerator could compute in the time that it takes to start a step."""


class Layout(NamedTuple):
    """Where each row lies."""

    rows: Int[np.ndarray, "chunk time segment track"]
    """Its index in the log's order. One past the last stands for a blank row."""

    @staticmethod
    def of(sizes: Int[np.ndarray, " episode"], *, states: int, work: int, width: int) -> "Layout":
        """For episodes with so many rows. At one point, a row costs the recursion `work` entries,
        and takes `width` entries of the largest array.
        """
        total = int(sizes.sum())
        length = max(int(sizes.max()), min(_LEAST_TRACK_LENGTH, total))
        tracks = max(total // length, 1)
        segments = _segments(length, tracks * work, states)
        lanes = entries_at_once() // (_TYPICAL_POINTS * width * -(-length // segments))
        chunks = -(-tracks // max(lanes // segments, 1))
        tracks = chunks * -(-tracks // chunks)

        track, first = _longest_first(sizes, tracks)
        times = -(-(int((first + sizes).max()) + 1) // segments)
        rows = np.full((tracks, segments * times), total)
        episode, time = ranges(first, sizes)
        rows[track[episode], time] = np.arange(total)
        return Layout(rows.reshape(chunks, -1, segments, times).transpose(0, 3, 2, 1))


def entries_at_once() -> int:
    """The size of the largest array, for all the points that are evaluated at once."""
    return scaled_budget(_ENTRIES_AT_ONCE)


def _segments(length: int, work: int, states: int) -> int:
    """1, unless cutting halves the cost. A segment's map takes a pass from each state."""
    entries, segments = _TYPICAL_POINTS * work, math.isqrt(3 * length // 2)
    whole = length * (2 * _STEP_COST + entries)
    cut = (3 * length / segments + 2 * segments) * _STEP_COST + length * entries * (1 + states / 2)
    return segments if 2 * cut < whole and length > _LONGEST_UNCUT else 1


def _longest_first(sizes: Int[np.ndarray, " episode"], tracks: int) -> Int[np.ndarray, "2 episode"]:
    """Each episode's track, and its first position there."""
    order = np.argsort(-sizes, kind="stable")
    loads, places = [(0, track) for track in range(tracks)], []
    for size in sizes[order].tolist():
        load, track = loads[0]
        places.append((track, load))
        heapq.heapreplace(loads, (load + size, track))
    return np.array(places)[np.argsort(order)].T
