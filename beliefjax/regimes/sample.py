"""How much each row counts, and its share of a fold or of a resample."""

from dataclasses import dataclass

import numpy as np

from beliefjax.errors import InputError
from beliefjax.regimes.people import People


@dataclass(frozen=True)
class Sample:
    """A row stands for `counts` people, each of whom has its weight."""

    counts: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(people: People, weights: str | None, counts: str | None) -> tuple[People, "Sample"]:
        """From the names of the columns; and the people, without those who count for nothing."""
        found = []
        for name in (counts, weights):
            values = np.ones(len(people)) if name is None else people.columns[name].numbers(name)
            people.refuse(np.isnan(values), f"{name} is empty")
            people.refuse(values < 0, f"{name} is negative")
            found.append(values)
        people.refuse(found[0] % 1 != 0, f"{counts} is not a whole number", "give it as weights")
        people.refuse(found[0] > 2**40, f"{counts} is too large for a count")
        if not (kept := (found[0] > 0) & (found[1] > 0)).any():
            raise InputError(f"{people.source}: {weights or counts} is 0 in every row")
        times, each = found[0][kept].astype(np.int64), found[1][kept]
        return people.only(kept), Sample(times, each / np.average(each, weights=times))

    @property
    def mass(self) -> np.ndarray:
        """[n], which sums to the number of people."""
        return self.counts * self.weights

    @property
    def size(self) -> int:
        """The number of people."""
        return int(self.counts.sum())

    def resampled(self, random: np.random.Generator, rows: int, size: int) -> np.ndarray:
        """[rows, n]: how often each row is drawn, in `size` draws of a person with replacement."""
        n = len(self.counts)
        if self.size > n:
            return random.multinomial(size, self.counts / self.size, rows)
        drawn = random.integers(n, size=(rows, size)) + n * np.arange(rows)[:, None]
        return np.bincount(drawn.ravel(), minlength=rows * n).reshape(rows, n)

    def folds(self, random: np.random.Generator, count: int) -> np.ndarray:
        """[count, n]: how many of each row's people are in each fold."""
        if self.size > len(self.counts):
            return random.multinomial(self.counts, np.full(count, 1 / count)).T
        return random.permutation(self.size) % count == np.arange(count)[:, None]
