"""Pruning by linear programs: keep only the vectors that are the best at some belief.

A vector is dropped only when a mixture of kept ones is seen to cover it, so the LP solver's own
tolerances can cost a few vectors too many, and never a wrong value.
"""

from typing import NamedTuple

import highspy
import numpy as np

from beliefjax.planning.costs import HOST_CALL, HOST_ENTRY, Metered
from beliefjax.planning.vectors import undominated_rows

_ROUNDING = 2.0**-46
_SAMPLES = 64
_SCREENED_AT_ONCE = 2**15


class Hull:
    """max over beliefs b of (b . vector - max over the rows of b . row), as one reused LP."""

    def __init__(self, states: int) -> None:
        self.rows, self._columns = np.zeros((0, states)), np.arange(states + 1, dtype=np.int32)
        self._lp = lp = highspy.Highs()
        lp.silent()
        for option in ("primal_feasibility_tolerance", "dual_feasibility_tolerance"):
            lp.setOptionValue(option, 1e-10)
        lp.setOptionValue("presolve", "off")
        lp.addVars(states + 1, np.append(np.zeros(states), -np.inf), np.full(states + 1, np.inf))
        lp.addRow(1, 1, states, self._columns[:-1], np.ones(states))

    @property
    def cost(self) -> float:
        """The estimate for `compare`."""
        return 60 * HOST_CALL + 20 * HOST_ENTRY * self.rows.size * self.rows.shape[1] ** 0.5

    def add(self, row: np.ndarray) -> None:
        """One more row."""
        self.rows = np.vstack([self.rows, row])
        self._lp.addRow(0, np.inf, len(self._columns), self._columns, np.append(-row, 1))

    def compare(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The belief that most favours the vector, and the rows' mixture that best covers it."""
        self._lp.changeColsCost(len(self._columns), self._columns, np.append(-vector, 1))
        self._lp.run()
        solution = self._lp.getSolution()
        belief, mixture = np.array(solution.col_value[:-1]), np.array(solution.row_dual[1:])
        return _distributions(belief), _distributions(mixture)

    def excess(self, vector: np.ndarray) -> float:
        """At least the most by which the vector exceeds the rows at any belief."""
        return float((vector - self.compare(vector)[1] @ self.rows).max())


def _distributions(weights: np.ndarray) -> np.ndarray:
    weights = np.nan_to_num(weights, posinf=0).clip(1e-300)
    return weights / weights.sum(axis=-1, keepdims=True)


def _covered(vectors: np.ndarray, rows: np.ndarray, states: np.ndarray, slack: float) -> np.ndarray:
    """Which vectors are covered by the mixture of these rows that is level with them on `states`.

    One LP's solution thus serves every vector that is closest to the hull at the same corner.
    """
    system = np.block([[rows[:, states], np.ones((len(rows), 1))], [np.ones(states.sum()), 0]])
    targets = np.column_stack([vectors[:, states], np.ones(len(vectors))])
    mixtures = _distributions((targets @ np.linalg.pinv(system))[:, :-1])
    return (vectors - mixtures @ rows).max(axis=1) <= slack


class Kept(NamedTuple):
    """The vectors that remain, and for each a belief at which it is the best, or nearly."""

    rows: np.ndarray
    witness: np.ndarray


def essential_rows(vectors: np.ndarray, tolerance: float = 0) -> Metered[Kept]:
    """The maximum over those kept is nowhere lower by more than `tolerance`, or than rounding."""
    states, tolerance = vectors.shape[1], max(tolerance, _ROUNDING * np.abs(vectors).max())
    index = np.arange(len(vectors))
    if len(vectors) < 2 * states + 8:
        index = yield from undominated_rows(vectors)
    varying = np.ptp(vectors[index], axis=0) > 0
    if not varying.any():
        return Kept(index[:1], np.full((1, states), 1 / states))
    yield 100 * HOST_CALL + vectors.size * (8 * HOST_ENTRY + 4 * _SAMPLES)
    rest = vectors[index][:, varying] - vectors[index][:, varying].max(axis=0)
    scale, hull = -rest.min(), Hull(rest.shape[1])
    rest, slack, found = rest / scale, tolerance / scale, {}

    def keep(row: int, belief: np.ndarray) -> None:
        found[row], waiting[row] = belief, False
        hull.add(rest[row])

    waiting = np.ones(len(rest), bool)
    samples = np.random.default_rng(0).dirichlet(np.full(rest.shape[1], 0.5), _SAMPLES)
    for row, sample in zip(
        *np.unique((samples @ rest.T).argmax(axis=1), return_index=True), strict=True
    ):
        if not found or samples[sample] @ rest[row] > (hull.rows @ samples[sample]).max() + slack:
            keep(row, samples[sample])
    while len(rows := np.flatnonzero(waiting)):
        batch = rows[: max(_SCREENED_AT_ONCE // rest.shape[1], 1)]
        yield hull.cost + 8 * HOST_ENTRY * len(batch) * rest.shape[1] + HOST_ENTRY * len(rest)
        belief, mixture = hull.compare(rest[rows[0]])
        if (rest[rows[0]] - mixture @ hull.rows).max() <= slack:
            waiting[batch] = ~_covered(
                rest[batch], hull.rows[mixture > 1e-12], belief > 1e-12, slack
            )
            waiting[rows[0]] = False
        else:
            # Of those that tie at this belief, one that is also the best a little way inward.
            scores = rest[rows] @ (belief + 1e-11 * samples[0])
            better = scores.max() > (hull.rows @ belief).max()
            keep(rows[scores.argmax() if better else 0], belief)
    witness = np.zeros((len(found), states))
    witness[:, varying] = list(found.values())
    return Kept(index[list(found)], witness)


def essential(vectors: np.ndarray) -> Metered[np.ndarray]:
    """`undominated`, but with every vector dropped that is nowhere the best."""
    return vectors[(yield from essential_rows(vectors)).rows] if len(vectors) > 1 else vectors
