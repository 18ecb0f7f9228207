"""A model on the host, as a few sparse matrices in float64."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from beliefjax.model.pomdp import POMDP
from beliefjax.solving.meter import Meter


def normalised(matrix: Any) -> Any:
    """A CSR array whose rows sum to 1, or are empty."""
    matrix = scipy.sparse.csr_array(matrix, dtype=np.float64, copy=True)
    matrix.eliminate_zeros()
    matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return matrix


class Flat(NamedTuple):
    """M_az = moves[a] @ diag(outcomes[a][:, z]), where column x stands for the state x mod S."""

    moves: list[Any]
    """[rows, X] for each action. Rows past the states stand for mixtures of them."""
    outcomes: list[Any]
    """[X, Z] for each action."""
    reward: np.ndarray
    """[rows, A]."""
    discount: float
    roots: Any
    """[n, S]: the beliefs from which the first action is chosen."""
    chances: np.ndarray
    """The probability of each root."""
    openings: np.ndarray
    """The initial observation that leads to each root, or -1 where there is none."""

    @staticmethod
    def of(model: POMDP, meter: Meter) -> "Flat":
        """Rows are rescaled to sum to 1, as in simulation: a long horizon magnifies any excess."""
        moves, outcomes = [], []
        for action in model.kernel.on_host():
            moves.append(normalised(action.moves))
            outcomes.append(normalised(action.outcomes.T))
            meter.spend(60, 30 * (moves[-1].nnz + outcomes[-1].nnz))
        roots, openings = normalised(np.asarray(model.start)[None]), np.array([-1])
        if model.initial_emission is not None:
            first = normalised(model.initial_emission.on_host()[0])
            roots = (first.T @ scipy.sparse.diags_array(roots.toarray()[0])).tocsr()
            openings = np.flatnonzero(roots.sum(axis=1))
            roots = roots[openings]
        reward, discount = np.asarray(model.reward, np.float64).T, float(model.discount)
        return Flat(
            moves, outcomes, reward, discount, normalised(roots), roots.sum(axis=1), openings
        )

    @property
    def states(self) -> int:
        """S."""
        return self.roots.shape[1]

    def folded(self, matrix: Any) -> Any:
        """A CSR array over the columns X, as one over the rows that they stand for."""
        layout = (matrix.data, matrix.indices % self.states, matrix.indptr)
        return scipy.sparse.csr_array(layout, (matrix.shape[0], len(self.reward)))

    def with_mixtures(self, mixtures: Any) -> "Flat":
        """With one more row for each of these beliefs, which acts as a state of its own."""
        return self._replace(
            moves=[scipy.sparse.vstack([m, mixtures @ m], "csr") for m in self.moves],
            reward=np.vstack([self.reward, mixtures @ self.reward]),
        )

    def spread(self, action: int) -> tuple[Any, np.ndarray, np.ndarray]:
        """[X, pairs], onto the possible pairs of an outcome and a state; and those two."""
        by_outcome = self.outcomes[action].T.tocsr().tocoo()
        pairs = (by_outcome.data, (by_outcome.col, np.arange(by_outcome.nnz)))
        matrix = scipy.sparse.csr_array(pairs, (by_outcome.shape[1], by_outcome.nnz))
        return matrix, by_outcome.row, by_outcome.col % self.states
