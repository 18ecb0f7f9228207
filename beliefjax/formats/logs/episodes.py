"""The episode column of a log, and the order of its rows."""

from collections.abc import Sequence
from typing import NamedTuple, SupportsIndex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from beliefjax.data.tables import cells


class Runs(NamedTuple):
    """A batch of the episode column, run-length encoded."""

    labels: pa.Array
    lengths: Int[np.ndarray, " run"]

    @staticmethod
    def of(column: pa.Array) -> "Runs":
        """Keep each stretch of equal cells once."""
        encoded = pc.run_end_encode(column)
        return Runs(labels=encoded.values, lengths=np.diff(encoded.run_ends.to_numpy(), prepend=0))


def decode_episodes(column: pa.Array, fail: cells.Fail) -> Runs:
    """Read a batch of the episode column, in which no cell may be missing."""
    runs = Runs.of(column if pa.types.is_integer(column.type) else cells.text(column))
    labels = runs.labels
    is_empty = labels.is_null()
    if cells.is_text(labels):
        is_empty = pc.or_kleene(is_empty, pc.is_in(labels, pa.array(["", "nan"])))
    if (run := pc.index(is_empty, True).as_py()) >= 0:
        fail(runs.lengths[:run].sum(), "is empty")
    # Among numbered labels NA is R's missing value. Among others it may be someone's initials.
    if cells.is_text(labels) and (run := pc.index(labels, "NA").as_py()) >= 0:
        is_numbered = pc.match_substring_regex(labels, r"^(NA|\D*\d+)$")
        if pc.all(is_numbered).as_py():
            fail(runs.lengths[:run].sum(), "is missing (NA)")
    return runs


def joined_key(keys: Sequence[Runs]) -> Runs:
    """The labels of episodes that several columns identify, such as `ann/2`."""
    if len(keys) == 1:
        return keys[0]
    ends = [np.cumsum(key.lengths) for key in keys]
    joint_ends = np.unique(np.concatenate(ends))
    parts = [
        # Slashes are escaped, so that distinct keys get distinct labels.
        pc.replace_substring_regex(key.labels.cast(pa.string()), r"[/\\]", r"\\\0").take(
            np.searchsorted(own_ends, joint_ends)
        )
        for key, own_ends in zip(keys, ends, strict=True)
    ]
    return Runs(pc.binary_join_element_wise(*parts, "/"), np.diff(joint_ends, prepend=0))


def are_integers(labels: pa.Array) -> bool:
    """Whether every label is an integer, as 7 and 7.0 are and 07 is not."""
    integer = r"^(0|-?[1-9]\d{0,17})([.,]0+)?$"
    return not cells.is_text(labels) or pc.all(pc.match_substring_regex(labels, integer)).as_py()


def as_integers(labels: pa.Array) -> pa.Array:
    """Convert labels that pass `are_integers`."""
    if cells.is_text(labels):
        labels = pc.replace_substring_regex(labels, "[.,]0+$", "")
    return labels.cast(pa.int64())


def natural_sort_keys(labels: pa.Array) -> dict[str, pa.Array]:
    """Columns to sort by, under which ep2 comes before ep10."""
    if not cells.is_text(labels):
        return {"label": labels}
    stem = pc.utf8_rtrim(labels, "0123456789")
    return {"stem": stem, "size": pc.utf8_length(labels), "label": labels}


def are_ascending_integers(labels: pa.Array) -> bool:
    """Whether they have an integer type and never fall, so that they need no sorting."""
    if not (pa.types.is_integer(labels.type) and len(labels)):
        return False
    numbers = labels.to_numpy()
    return bool((numbers[1:] >= numbers[:-1]).all())


def rank_labels(labels: pa.Array) -> tuple[pa.Array, Int[np.ndarray, " label"]]:
    """The distinct labels in natural order, and each label's rank among them."""
    if are_ascending_integers(labels):
        numbers = labels.to_numpy()
        is_new = np.append(True, numbers[1:] != numbers[:-1])
        return labels.filter(is_new), np.cumsum(is_new, dtype=np.int32) - 1
    encoded = labels.dictionary_encode()
    keys = natural_sort_keys(encoded.dictionary)
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    return encoded.dictionary.take(order), rank[encoded.indices.to_numpy()]


class Ordering(NamedTuple):
    """Rows sorted by episode and then by step, so that each episode is a stretch of them."""

    labels: pa.Array
    sizes: Int[np.ndarray, " episode"]
    """Each episode's number of rows."""
    permutation: Int[np.ndarray, " row"] | None
    """What sorts the rows, or None if they were sorted already."""
    source_rows: range | np.ndarray
    """Each unsorted row's number in the table."""

    @property
    def same_episode(self) -> Bool[np.ndarray, " row-1"]:
        """Whether each row but the last is of the same episode as the next."""
        same = np.ones(self.sizes.sum() - 1, bool)
        same[np.cumsum(self.sizes)[:-1] - 1] = False
        return same

    def source_row(self, position: SupportsIndex) -> int:
        """The table's row that is at this position once sorted."""
        return int(self.source_rows_at(np.array(position)))

    def source_rows_at(self, positions: np.ndarray) -> np.ndarray:
        """The same for many positions."""
        unsorted = positions if self.permutation is None else self.permutation[positions]
        if isinstance(self.source_rows, range):
            return self.source_rows.start + unsorted
        return self.source_rows[unsorted]


def order_rows(runs: Runs, steps: np.ndarray | None, source_rows: range | np.ndarray) -> Ordering:
    """Find the order of the rows. Rows already in order are not sorted."""
    labels, rank = rank_labels(runs.labels)
    sizes = np.bincount(rank, runs.lengths).astype(np.int64)
    ordering = Ordering(labels, sizes, None, source_rows)
    is_sorted = not (np.diff(rank) < 0).any()
    if is_sorted and steps is not None:
        is_sorted = not (ordering.same_episode & (steps[1:] < steps[:-1])).any()
    if is_sorted:
        return ordering
    episode = np.repeat(rank, runs.lengths)
    return ordering._replace(
        permutation=np.lexsort([episode] if steps is None else [steps, episode])
    )
