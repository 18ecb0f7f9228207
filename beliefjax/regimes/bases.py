"""Orthonormal designs, which keep the fits well conditioned; and what to say of collinear terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from beliefjax.errors import InputError
from beliefjax.model.names import listing

_COLLINEAR = 1e-9


class Basis(NamedTuple):
    """Rows that span a formula's terms, and are 0 for the people whom it is not fitted to."""

    names: list[str]
    matrix: np.ndarray
    back: np.ndarray
    """Times coefficients of the matrix, it gives those of the terms."""

    @property
    def terms(self) -> np.ndarray:
        """The formula's own rows."""
        return np.linalg.inv(self.back.T) @ self.matrix


def _triangle(matrix: np.ndarray) -> tuple[np.ndarray, int | None]:
    """R, and the first row that those before it span."""
    triangle: Any = np.zeros((0, len(matrix)))
    for piece in np.array_split(matrix, -(-matrix.shape[1] // 2**13), axis=1):
        triangle = np.linalg.qr(np.vstack([triangle, piece.T]), "r")
    triangle = np.pad(triangle, [(0, len(matrix) - len(triangle)), (0, 0)])
    spanned = np.abs(triangle.diagonal()) <= _COLLINEAR * np.linalg.norm(triangle, axis=0)
    return triangle, int(spanned.argmax()) if spanned.any() else None


def independent(matrix: np.ndarray) -> list[int]:
    """The rows that those before them do not span."""
    kept, (triangle, spanned) = list(range(len(matrix))), _triangle(matrix)
    while spanned is not None:
        del kept[spanned]
        _, spanned = _triangle(triangle[:, kept].T)
    return kept


def require_independent(names: Sequence[str], matrix: np.ndarray) -> np.ndarray:
    """R of the QR factorisation."""
    triangle, k = _triangle(matrix)
    if k is None:
        return triangle
    if (people := int(matrix.any(0).sum())) < len(names):
        raise InputError(f"{len(names)} terms cannot be fitted to {people} people")
    lengths = np.linalg.norm(triangle, axis=0)
    shares = np.abs(np.linalg.solve(triangle[:k, :k], triangle[:k, k])) * lengths[:k]
    others = [names[i] for i in np.flatnonzero(shares > 1e-6 * lengths[k]).tolist()]
    if others in ([], ["Intercept"]):
        raise InputError(f"{names[k]} is constant among those who reach this decision; drop it")
    raise InputError(f"{names[k]} is collinear with {listing(others)}; drop one of them")


def basis(names: Sequence[str], matrix: np.ndarray, rows: np.ndarray) -> Basis:
    """From [terms, n], of which only these people count. Each new row's mean square is 1."""
    matrix = np.where(rows, matrix, 0)
    triangle = require_independent(names, matrix)
    back = scipy.linalg.solve_triangular(triangle, np.eye(len(names))) * np.sqrt(rows.sum())
    return Basis(list(names), back.T @ matrix, back)
