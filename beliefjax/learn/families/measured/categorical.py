"""The fit of one channel of labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from beliefjax.compute.arrays import array_namespace
from beliefjax.learn.families.measured.multinomial import Multinomial
from beliefjax.learn.families.measured.part import Ascent, ByState, Densities, Part, Tables
from beliefjax.learn.families.measured.row_arrays import dot_rows, sum_by
from beliefjax.learn.families.measured.rows import Rows
from beliefjax.model.measurements.categorical import Categorical

_MAX_FEATURES = 32
_MOST_ONE_HOT_LEVELS = 32
"""Up to so many, counting by a matrix product is quicker than by scattering."""


class Labels(NamedTuple):
    """A column of labels."""

    level: Int[np.ndarray, " row"]
    """One past the last level where the label is missing."""
    regressors: Float[np.ndarray, "regressor row"]

    @staticmethod
    def of(values: Float[np.ndarray, " row"], levels: int, regressors: np.ndarray) -> "Labels":
        """From indices, with NaN where there is none."""
        return Labels(np.nan_to_num(values, nan=levels).astype(int), regressors)


def label_densities(table: Multinomial, parameters: Tables, labels: Labels) -> Densities:
    """The log-probability of each row's label in each state."""
    xp, levels = array_namespace(parameters["roots"]), table.allowed.shape[-1]

    def one_hot() -> Float[np.ndarray, "level row"]:
        return (labels.level == xp.arange(levels)[:, None]).astype(parameters["roots"].dtype)

    if table.design.names:
        by_row, is_label = table.by_row(parameters, labels.regressors), one_hot()
        return Densities(
            log_density=xp.log((by_row * is_label).sum(axis=2) + (labels.level == levels)),
            statistics=lambda posterior: table.statistics_by_row(
                posterior[:, :, None] * is_label, by_row, labels.regressors
            ),
        )

    def statistics(posterior: ByState) -> Tables:
        if levels > _MOST_ONE_HOT_LEVELS:
            return table.statistics(parameters, sum_by(labels.level, posterior, levels))
        return table.statistics(parameters, dot_rows(posterior, one_hot()))

    logs = xp.pad(xp.log(table.probabilities(parameters)), [(0, 0), (0, 0), (0, 1)])
    return Densities(logs.take(labels.level, axis=-1, mode="clip"), statistics)


@dataclass(frozen=True, eq=False, kw_only=True)
class CategoricalPart(Part):
    """Covariates act through a multinomial logit."""

    levels: tuple[str, ...]
    table: Multinomial
    """Its shape is [context, state, level]."""

    @property
    def entries_per_density(self) -> int:
        return len(self.levels) if self.design.names else 1

    def neutral(self, contexts: int, states: int) -> Tables:
        return self.table.neutral()

    def free(self, neutral: Tables) -> Tables:
        return self.table.free()

    def prepare(self, rows: Rows) -> Labels:
        (values,), regressors = self.observed(rows)
        return Labels.of(values, len(self.levels), regressors)

    def evaluate(self, parameters: Tables, prepared: Labels) -> Densities:
        return label_densities(self.table, parameters, prepared)

    def ascent(self, parameters: Tables, statistics: Tables) -> Ascent:
        return self.table.ascent(parameters, statistics)

    def maximise(self, parameters: Tables, statistics: Tables) -> Tables:
        return self.table.maximise(parameters, statistics)

    def distribution(self, parameters: Tables) -> Categorical:
        probabilities, slopes = self.table.natural(parameters)
        return Categorical(probabilities, self.levels, slopes, self.design.names)

    def parameters_of(self, distribution: Categorical) -> Tables:
        return self.table.parameters_of(distribution.probabilities, distribution.slopes)

    def features(self, rows: Rows) -> np.ndarray:
        labels = self.prepare(rows)
        counts = np.bincount(labels.level, minlength=len(self.levels))[: len(self.levels)]
        commonest = np.argsort(-counts, kind="stable")[:_MAX_FEATURES]
        is_seen = labels.level < len(self.levels)
        return np.where(is_seen, labels.level == commonest[:, None], np.nan)
