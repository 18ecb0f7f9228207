"""The fit of normal channels with a full covariance, Σ = diag(floor²) + L L'.

A row's missing channels m are integrated out through the precision K = Σ⁻¹. With the residual r set
to 0 on m, and h = K r, they have the conditional covariance C = K_mm⁻¹ and mean −C h_m, and

    −2 log p(seen) = r' K r − h_m' C h_m + log|Σ| − log|C| + constant.

So only matrices of the size of m are inverted. The E-step fills in that mean, and adds C.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from beliefjax.compute.arrays import NDArray, array_namespace
from beliefjax.compute.ragged import groups
from beliefjax.learn.families.measured.gaussian import MAX_CANCELLATION, NormalPart
from beliefjax.learn.families.measured.part import (
    AT_FLOOR,
    LEAST_EXCESS,
    TINY_COUNT,
    Ascent,
    ByState,
    Collapse,
    Densities,
    Tables,
    collapse_of,
    in_pieces,
)
from beliefjax.learn.families.measured.row_arrays import (
    combine,
    dot_rows,
    outer_rows,
    overwritten,
    sum_by,
)
from beliefjax.learn.families.measured.rows import Rows
from beliefjax.model.measurements.gaussian import Gaussian


class _Group(NamedTuple):
    """Rows that lack some of the channels. For a compiled program its shape is padded: with rows
    past the last, whose regressors are 0, and with channels past the last.
    """

    rows: Int[np.ndarray, " row"]
    values: Float[np.ndarray, "channel row"]
    regressors: Float[np.ndarray, "regressor row"]
    patterns: Int[np.ndarray, "pattern missing"]
    """The distinct sets of missing channels."""
    pattern: Int[np.ndarray, " row"]


class _Prepared(NamedTuple):
    values: Float[np.ndarray, "channel row"]
    """This and `regressors` are 0 in every row that lacks a channel."""
    regressors: Float[np.ndarray, "regressor row"]
    products: Float[np.ndarray, "product row"] | None = None
    """x x' above y x. Only a shared covariance on the host uses them."""
    incomplete: tuple[_Group, ...] = ()


class _Normal(NamedTuple):
    """The states' laws. The second axis of the last two has length 1 if they are shared."""

    coefficients: Float[np.ndarray, "point state channel regressor"]
    precision: Float[np.ndarray, "point #state channel channel"]
    log_peak: Float[np.ndarray, "point #state 1"]
    """The log-density at the mean, in the channels' own units."""


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrelatedPart(NormalPart):
    """Its parameters are `coefficients`, and the lower-triangular `excess` L.

    With r the residual, its statistics are `gram` Σ x x', `cross` Σ r x' and `square` Σ r r'.
    """

    @property
    def entries_per_density(self) -> int:
        return 2 if self.shared else len(self.channels)

    def neutral(self, contexts: int, states: int) -> Tables:
        width = len(self.channels)
        return {
            "coefficients": np.zeros((contexts, states, width, self.design.size)),
            "excess": np.tile(np.eye(width), (contexts, 1 if self.shared else states, 1, 1)),
        }

    def free(self, neutral: Tables) -> Tables:
        free = super().free(neutral)
        return free | {"excess": np.tril(free["excess"])}

    def _columns(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return self.features(rows), self.design.matrix(rows.covariates, rows.size)

    def prepare(self, rows: Rows) -> _Prepared:
        """Rows are grouped by how many channels they lack, so that no group is padded."""
        values, x = self._columns(rows)
        incomplete = tuple(
            _group(values, x, np.arange(rows.size)[index], count)
            for count, index in groups(np.isnan(values).sum(axis=0))
            if 0 < count < len(values)
        )
        y, x, *_ = _complete_rows(values, x)
        products = np.vstack([outer_rows(x, x), outer_rows(y, x)]) if self.shared else None
        return _Prepared(values=y, regressors=x, products=products, incomplete=incomplete)

    def prepare_pieces(self, rows: Rows, count: int) -> _Prepared:
        """Each piece has one group, and all those have one shape."""
        values, x = self._columns(rows)
        prepared = in_pieces(_complete_rows(values, x), count)
        lacking = np.isnan(values).sum(axis=0) % len(values)
        if not lacking.any():
            return prepared
        own = [
            _group(piece_values, piece_x, np.flatnonzero(piece_lacking), lacking.max())
            for piece_values, piece_x, piece_lacking in zip(
                *in_pieces((values, x, lacking), count), strict=True
            )
        ]
        fills = _Group(rows.size // count, 0, 0, len(values), 0)  # type: ignore[arg-type]
        stacked = map(_padded_stack, zip(*own, strict=True), fills)
        return prepared._replace(incomplete=(_Group(*stacked),))

    def _covariance(self, parameters: Tables) -> NDArray:
        return parameters["excess"] @ parameters["excess"].mT + np.diag(self.floor**2)

    def _root(self, parameters: Tables) -> NDArray:
        """The Cholesky factor of Σ, up to the signs of its columns."""
        excess = parameters["excess"]
        xp = array_namespace(excess)
        floor = xp.broadcast_to(np.diag(self.floor), excess.shape)
        return _triangular_root(xp.concatenate([excess, floor], axis=-1))

    def _normal(self, parameters: Tables) -> _Normal:
        root = self._root(parameters)
        xp = array_namespace(root)
        inverse = xp.linalg.inv(root)
        log_scales = xp.log(xp.abs(root.diagonal(axis1=-2, axis2=-1))) + self._log_normalisers
        log_peak = -log_scales.sum(axis=-1, keepdims=True)
        return _Normal(parameters["coefficients"], inverse.mT @ inverse, log_peak)

    def _complete(self, normal: _Normal, prepared: _Prepared) -> Densities:
        distances = normal.coefficients * (normal.precision @ normal.coefficients)
        if prepared.products is None or (abs(distances) > MAX_CANCELLATION).any():
            return self._by_residuals(normal, prepared)
        return self._by_products(normal, prepared, prepared.products)

    def evaluate(self, parameters: Tables, prepared: _Prepared) -> Densities:
        normal = self._normal(parameters)
        log_density, complete_statistics = self._complete(normal, prepared)
        incomplete = [(g.rows, self._with_missing(normal, g)) for g in prepared.incomplete]
        for rows, densities in incomplete:
            log_density = overwritten(log_density, (..., rows), densities.log_density)

        def statistics(posterior: ByState) -> Tables:
            terms = [complete_statistics(posterior)]
            terms += [densities.statistics(posterior[..., rows]) for rows, densities in incomplete]
            return {name: sum(term[name] for term in terms) for name in terms[0]}

        return Densities(log_density, statistics)

    def _by_products(self, normal: _Normal, prepared: _Prepared, products: np.ndarray) -> Densities:
        """For a shared covariance, under which the term y' K y is the same in every state."""
        b, y, is_complete = normal.coefficients, prepared.values, prepared.regressors[0]
        points, states, _, size = b.shape
        linear = normal.precision @ b
        constant = -0.5 * b.mT @ linear
        constant[..., 0, 0] += normal.log_peak[..., 0]
        weights = np.concatenate([w.reshape(points, states, -1) for w in (constant, linear)], -1)
        log_density = combine(weights, products)
        log_density -= np.einsum("psdn,dn->psn", combine(normal.precision, y), y) / 2

        def statistics(posterior: ByState) -> Tables:
            sums = dot_rows(posterior, products)
            gram = sums[..., : size**2].reshape(points, states, size, size)
            yx = sums[..., size**2 :].reshape(b.shape)
            cross = yx - b @ gram
            yy = dot_rows((posterior.sum(axis=1) * is_complete)[:, None] * y, y)
            square = yy - (yx @ b.mT + b @ cross.mT).sum(axis=1)
            return {"gram": gram, "cross": cross, "square": square[:, None]}

        return Densities(log_density, statistics)

    def _by_residuals(self, normal: _Normal, prepared: _Prepared) -> Densities:
        x, residual = prepared.regressors, self._residuals(normal, prepared)
        return Densities(
            log_density=(normal.log_peak - _dots(residual, normal.precision @ residual) / 2) * x[0],
            statistics=lambda posterior: self._moments(posterior, residual, x),
        )

    def _residuals(self, normal: _Normal, rows: _Prepared | _Group) -> Any:
        b = normal.coefficients
        return rows.values - (combine(b, rows.regressors) if self.design.names else b)

    def _moments(self, posterior: ByState, residual: NDArray, x: NDArray) -> Tables:
        """Rows whose regressors are 0 add nothing."""
        weighted = residual * (posterior * x[0])[:, :, None]
        gram = dot_rows(posterior, outer_rows(x, x)).reshape(*posterior.shape[:2], len(x), len(x))
        square = self._pooled(weighted @ residual.mT, 1)
        return {"gram": gram, "cross": dot_rows(weighted, x), "square": square}

    def _with_missing(self, normal: _Normal, group: _Group) -> Densities:
        xp, (width, count) = array_namespace(normal.precision), group.values.shape
        patterns, is_real = group.patterns, group.patterns < width
        pairs, is_pair = (
            (patterns[..., None], patterns[:, None]),
            is_real[..., None] & is_real[:, None],
        )
        block = xp.where(is_pair, normal.precision[..., *pairs], np.eye(patterns.shape[1]))
        conditional = xp.linalg.inv(block) * is_pair
        log_volume = (xp.asarray(self._log_normalisers)[patterns] * is_real).sum(axis=1)
        log_volume = log_volume - xp.linalg.slogdet(block)[1] / 2

        cells = (..., patterns[group.pattern].T, np.arange(count))
        residual = overwritten(self._residuals(normal, group), cells, 0)
        pulled = normal.precision @ residual
        means = -xp.einsum("...nij,...jn->...in", conditional[:, :, group.pattern], pulled[cells])
        residual = overwritten(residual, cells, means)
        log_density = normal.log_peak + log_volume[..., group.pattern] - _dots(residual, pulled) / 2

        def statistics(posterior: ByState) -> Tables:
            sums = self._moments(posterior, residual, group.regressors)
            weights = sum_by(group.pattern, posterior * group.regressors[0], len(patterns))
            added = self._pooled(weights, 1)[..., None, None] * conditional
            entry = (width * pairs[0] + pairs[1]).ravel()
            added = sum_by(entry, added.reshape(*added.shape[:2], -1), width**2)
            return sums | {"square": sums["square"] + added.reshape(sums["square"].shape)}

        return Densities(log_density, statistics)

    def ascent(self, parameters: Tables, statistics: Tables) -> Ascent:
        precision, gram = self._normal(parameters).precision, statistics["gram"]
        n = self._pooled(gram[..., :1, :1], -3)
        in_covariance = precision @ statistics["square"] @ precision - n * precision
        return Ascent(
            gradient={
                "coefficients": precision @ statistics["cross"],
                "excess": in_covariance @ parameters["excess"],
            },
            preconditioner={
                "coefficients": 1 / (gram.diagonal(axis1=-2, axis2=-1)[..., None, :] + 0.1),
                "excess": 1 / (n + 0.1),
            },
        )

    def correlate(self, parameters: Tables, vectors: Tables) -> Tables:
        """The inverse Fisher information of one row, in the mean and in the Cholesky factor."""
        root = self._root(parameters)
        width = len(self.channels)
        halved = (root.mT @ vectors["excess"]) * (np.tri(width) - np.eye(width) / 2)
        return {"coefficients": root @ (root.mT @ vectors["coefficients"]), "excess": root @ halved}

    def maximise(self, parameters: Tables, statistics: Tables) -> Tables:
        gram, cross = statistics["gram"], statistics["cross"]
        step = self._regression_step(gram[..., None, :, :], cross)
        # The residuals' cross term after the step is 0 only where no coefficient is fixed.
        explained = step @ cross.mT + (cross - step @ gram) @ step.mT
        square = statistics["square"] - self._pooled(explained, -3)
        n = self._pooled(gram[..., :1, :1], -3)
        covariance = (square + TINY_COUNT * self._covariance(parameters)) / (n + TINY_COUNT)
        return {
            "coefficients": parameters["coefficients"] + step,
            "excess": self._excess(covariance),
        }

    def _excess(self, covariance: NDArray) -> NDArray:
        """The L of the nearest covariance that is above the floor F in every direction.

        The directions are the generalised eigenvectors of F² against Σ + F². Those eigenvalues lie
        between 0 and 1, whereas the eigenvalues of Σ against F² may span all of a float's digits.
        """
        xp = array_namespace(covariance)
        total = xp.nan_to_num(covariance) + np.diag(self.floor**2)
        scale = xp.sqrt(xp.maximum(total.diagonal(axis1=-2, axis2=-1), self.floor**2))[..., None]
        variances, axes = xp.linalg.eigh(total / scale / scale.mT)
        lengths = xp.sqrt(xp.maximum(variances, xp.finfo(total.dtype).eps))[..., None, :]
        root, whitened = scale * axes * lengths, self.floor[:, None] / scale * axes / lengths
        shares, directions = xp.linalg.eigh(whitened.mT @ whitened)
        excesses = xp.sqrt(xp.maximum(1 - 2 * shares, LEAST_EXCESS * shares))
        return _triangular_root(root @ directions * excesses[..., None, :])

    def collapse(self, parameters: Tables, statistics: Tables) -> Collapse:
        """A direction that has collapsed is blamed on the channel that is most along it."""
        xp = array_namespace(parameters["excess"])
        directions, lengths, _ = xp.linalg.svd(parameters["excess"] / self.floor[:, None])
        blamed = xp.abs(directions).argmax(axis=-2)[..., None] == np.arange(len(self.channels))
        at_floor = (blamed & (lengths**2 < AT_FLOOR)[..., None]).any(axis=-2)
        # These are the spreads of each channel given those before it, which are its regressors too.
        spread = xp.abs(self._root(parameters).diagonal(axis1=-2, axis2=-1))
        regressors = self.design.size + len(self.channels) - 1
        return collapse_of(at_floor, self.floor, spread, statistics["gram"][..., 0, :1], regressors)

    def distribution(self, parameters: Tables) -> Gaussian:
        mean, slopes = self._natural_mean(parameters["coefficients"])
        covariance = self._covariance(parameters) * np.outer(self.unit, self.unit)
        return Gaussian(mean, covariance=covariance, slopes=slopes, covariates=self.design.names)

    def parameters_of(self, distribution: Gaussian) -> Tables:
        covariance = np.asarray(distribution.covariance, float) / np.outer(self.unit, self.unit)
        return {
            "coefficients": self._coefficients_of(distribution),
            "excess": self._excess(covariance),
        }


def _triangular_root(factor: NDArray) -> NDArray:
    """A lower-triangular L with L L' = F F'. QR, unlike Cholesky, cannot fail by rounding."""
    return array_namespace(factor).linalg.qr(factor.mT, "r").mT


def _dots(left: NDArray, right: NDArray) -> ByState:
    """The inner product over the channels."""
    if isinstance(left, np.ndarray):
        return np.einsum("psdn,psdn->psn", left, right)
    return (left * right).sum(axis=2)


def _complete_rows(values: np.ndarray, x: np.ndarray) -> _Prepared:
    is_complete = ~np.isnan(values).any(axis=0)
    return _Prepared(values=np.where(is_complete, values, 0), regressors=x * is_complete)


def _group(values: np.ndarray, x: np.ndarray, rows: np.ndarray, most_missing: int) -> _Group:
    width, values = len(values), values[:, rows]
    missing = np.sort(np.where(np.isnan(values.T), np.arange(width), width))[:, :most_missing]
    patterns, pattern = np.unique(missing, axis=0, return_inverse=True)
    return _Group(rows, np.nan_to_num(values), x[:, rows], patterns, pattern.ravel())


def _padded_stack(arrays: Sequence[np.ndarray], fill: Any) -> np.ndarray:
    shape = np.max([array.shape for array in arrays], axis=0)
    stack = np.full((len(arrays), *shape), fill, arrays[0].dtype)
    for padded, array in zip(stack, arrays, strict=True):
        padded[tuple(map(slice, array.shape))] = array
    return stack
