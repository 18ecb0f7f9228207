"""Allowances for rounding, with which every value that the device stores is a true upper bound.

A sum of n products, in any order, errs by at most about n u Σ|x_i y_i|, where u is the unit
roundoff (Higham 2002, "Accuracy and stability of numerical algorithms", section 3.1). We take
ε = 2u in its place, which covers the terms of second order, and hardware that truncates.

A stored belief is taken as exact: V* is positively homogeneous, so it need not sum to 1. With L a
bound on the value of any policy in any state, |V*(x) − V*(y)| <= L ‖x − y‖₁. So

- a table that beliefs multiply is moved outward, entry by entry, by the error of that product;
- a node's rewards gain L times the relative error of its posteriors and of the sum over them;
- an edge's offset gains L times the error of its remainder and of the sum over its terms.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from beliefjax.solving.initial_bounds import InitialBounds
from beliefjax.solving.momdp.block_model import BlockModel
from beliefjax.solving.momdp.device_model import device_float
from beliefjax.solving.upper.lp_interpolation import CANDIDATES

_SPARE_OPERATIONS = 8
"""Conversions to the device's floats, and the few operations that come before and after a sum."""


class Allowances(NamedTuple):
    """What is added to a value, so that rounding cannot take it under V*."""

    lipschitz: Float[Array | np.ndarray, ""]
    """L, which also bounds |V*|."""
    node: Float[Array | np.ndarray, ""]
    edge: Float[Array | np.ndarray, ""]
    point: Float[Array | np.ndarray, ""]
    """For a belief that is rounded and normalised as it crosses to or from the host."""

    @staticmethod
    def of(model: BlockModel, bounds: InitialBounds) -> "Allowances":
        """On the host."""
        assert model.device is not None
        largest = np.maximum(np.abs(bounds.corners).max(), np.abs(bounds.worst).max())
        lipschitz = largest * (1 + relative_error(model.width))
        return Allowances(
            lipschitz=lipschitz,
            node=lipschitz * relative_error(model.device.forward.terms + model.most_branches),
            # The belief, the combination of points and the remainder each have a mass of up to 1.
            edge=lipschitz * relative_error(3 * CANDIDATES),
            point=lipschitz * relative_error(model.width),
        )


def relative_error(terms: int) -> float:
    """That of a sum of so many products on the device, as a share of the sum of their sizes."""
    return (terms + _SPARE_OPERATIONS) * float(np.finfo(device_float()).eps)


def rounded_up(table: np.ndarray, terms: int) -> np.ndarray:
    """A table whose computed products with weights >= 0 are at least the given one's exact ones."""
    return table + relative_error(terms) * np.abs(table)
