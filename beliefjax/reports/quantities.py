"""The headline numbers of a result, each with its interval, for tables, plots and JSON."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float


class Quantity(NamedTuple):
    """A named number with an optional interval. Bounds have `lower` and `upper`, and no value.

    The names of its fields are headers of `results.csv` and of `to_frame`.
    """

    quantity: str
    value: float | None
    lower: float | None = None
    upper: float | None = None

    @property
    def ends(self) -> tuple[float, float] | None:
        """The interval or the bounds, if it has any."""
        if self.lower is None or self.upper is None or np.isnan(self.lower):
            return None
        return self.lower, self.upper


def as_array(quantities: Sequence[Quantity]) -> Float[np.ndarray, "quantity 3"]:
    """Rows of value, lower and upper, with NaN for what is missing."""
    return np.array([(row.value, row.lower, row.upper) for row in quantities], float)


def scalars(values: Mapping[str, Any], *names: str) -> list[Quantity]:
    """These entries of a JSON object, as quantities with no interval. True becomes 1."""
    return [Quantity(name, float(values[name])) for name in names]
