"""Extended-range floats: a float mantissa with a 32-bit exponent, so that they cannot underflow.

Logarithms would also do, but lose digits as they grow, and have no derivative at zero.
Scaling by a power of two is exact, and exponents are constants to differentiation.

Ratios of densities can pass even a 32-bit exponent. So a vector that has met one (`times_exp`) has
whole floats as exponents, which count from its greatest entry, and one `log_scale` for the rest.
Entries within 2^24 octaves of the greatest are still scaled exactly in float32, and the others are
rounded no more than their log-densities were.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Shaped

from beliefjax.compute.arrays import evaluated_once
from beliefjax.compute.running_sums import rounding_error

LOWEST = -(2**30)
"""Exponents stop here, well short of wrapping round."""


def lowest(exponent: Array) -> float:
    """Where exponents of this type stop. Twice as much still fits."""
    is_float = jnp.issubdtype(exponent.dtype, jnp.floating)
    return float(jnp.finfo(exponent.dtype).min) / 4 if is_float else LOWEST


def exponent_of(values: Array) -> Array:
    """floor(log2 |x|) as int32; for zero, one less than for the least normal number."""
    info = jnp.finfo(values.dtype)
    integer = np.dtype(f"int{info.bits}").type
    bits = lax.bitcast_convert_type(lax.stop_gradient(values), integer)
    biased = lax.shift_right_logical(bits, integer(info.nmant)).astype(np.int32)
    return lax.sub(
        lax.bitwise_and(biased, np.int32(2 * info.maxexp - 1)), np.int32(info.maxexp - 1)
    )


def power_of_two(exponent: Array, dtype: DTypeLike) -> Array:
    """2**exponent exactly: zero below the float's range, and its greatest power above."""
    info = jnp.finfo(dtype)
    integer, bias = np.dtype(f"int{info.bits}").type, exponent.dtype.type(info.maxexp - 1)
    biased = lax.add(lax.clamp(-bias, exponent, bias), bias).astype(integer)
    return lax.bitcast_convert_type(lax.shift_left(biased, integer(info.nmant)), dtype)


def ceiling(dtype: DTypeLike) -> int:
    """The exponent at which a derivative saturates, leaving room to add many up."""
    return int(jnp.finfo(dtype).maxexp) - 24


def saturate(values: Array) -> Array:
    """Clip to +-2**ceiling, so that a later product with zero is zero and not NaN."""
    bound = 2.0 ** ceiling(values.dtype)
    return jnp.clip(values, -bound, bound)


def scale(values: Array, exponent: Array) -> Array:
    """values * 2**exponent, for an exponent that passes the ceiling only where values are zero."""
    return values * power_of_two(jnp.minimum(exponent, ceiling(values.dtype)), values.dtype)


def log_of_scaled(values: Array, exponent: Array) -> Array:
    """log(values * 2**exponent): -inf with derivative 0 for zero, and NaN past `LOWEST`."""
    empty, shift = values == 0, exponent_of(values)
    # Guard the operand as well as the result: a masked 0/0 still poisons the gradient.
    reduced = jnp.where(empty, 1, values * power_of_two(-shift, values.dtype))
    logarithm = jnp.log(reduced) + (exponent + shift).astype(values.dtype) * math.log(2)
    return jnp.where(empty, -jnp.inf, jnp.where(exponent > LOWEST + 2**12, logarithm, jnp.nan))


def greatest_among(logarithms: Array, possible: Array) -> Array:
    """The greatest over the last axis where `possible`, or else 0, as a constant to shift by."""
    best = jnp.where(possible, lax.stop_gradient(logarithms), -jnp.inf).max(axis=-1)
    return jnp.where(best == -jnp.inf, 0, best)


def below_greatest(logarithms: Array, possible: Array) -> tuple[Array, Array]:
    """The logarithms less their `greatest_among`, which leaves one exactly 0; and that shift."""
    logarithms = evaluated_once(logarithms)
    shift = greatest_among(logarithms, possible)
    return logarithms - shift[..., None], shift


class ExtendedFloat(NamedTuple):
    """mantissa * 2**exponent * exp(log_scale), entry by entry. The last axis is a vector."""

    mantissa: Float[Array, "*batch entry"]
    exponent: Shaped[Array, "*batch entry"]
    log_scale: Float[Array, "*batch 2"] | None = None
    """A sum and its rounding error; a constant to differentiation. None stands for 0."""

    @staticmethod
    def of(values: Array) -> "ExtendedFloat":
        """The same numbers, with each mantissa zero or in [1, 2)."""
        exponent = jnp.where(values == 0, 0, exponent_of(values))
        return ExtendedFloat(values * power_of_two(-exponent, values.dtype), exponent)

    @staticmethod
    def cotangent(on_mantissa: Array) -> "ExtendedFloat":
        """What a `custom_vjp` returns for one: exponents have no derivative."""
        return ExtendedFloat(on_mantissa, None)  # type: ignore[arg-type]

    def any(self) -> Bool[Array, "*batch"]:
        """Whether each vector has an entry that is not zero."""
        return (self.mantissa != 0).any(axis=-1)

    def with_log_scale(self) -> "ExtendedFloat":
        """The same numbers, in the types that `times_exp` returns."""
        if self.log_scale is not None:
            return self
        zeros = jnp.zeros((*self.mantissa.shape[:-1], 2), self.mantissa.dtype)
        return ExtendedFloat(self.mantissa, self.exponent.astype(zeros.dtype), zeros)

    def log(self) -> Float[Array, "*batch entry"]:
        """The natural logarithm, entry by entry, without the `log_scale`."""
        return jnp.log(self.mantissa) + (self.exponent * jnp.log(2)).astype(self.mantissa.dtype)

    def times(self, other: "ExtendedFloat") -> "ExtendedFloat":
        """The product, entry by entry, without the `log_scale` of `other`."""
        mantissa, exponent = self.mantissa * other.mantissa, self.exponent + other.exponent
        return ExtendedFloat(mantissa, exponent, self.log_scale)

    def times_exp(self, logarithms: Float[Array, "*batch entry"]) -> "ExtendedFloat":
        """The product with exp(logarithms), entry by entry, for logarithms of any size."""
        mantissa, exponent, log_scale = self.with_log_scale()
        assert log_scale is not None
        logarithms = evaluated_once(logarithms)
        constant, is_zero = lax.stop_gradient(logarithms), logarithms == -jnp.inf
        # Shift by the logarithm at the product's greatest entry, whose neighbours keep all digits.
        sizes = jnp.where(mantissa != 0, constant + exponent * math.log(2), -jnp.inf)
        best = sizes.argmax(axis=-1, keepdims=True)
        shift = greatest_among(constant, best == jnp.arange(sizes.shape[-1]))
        excess = jnp.where(is_zero, 0, constant - shift[..., None])
        octaves = jnp.clip(jnp.floor(excess / math.log(2)), lowest(exponent), -lowest(exponent))
        # Far from 0 the remainder is only rounding error, and must not overflow.
        remainder = jnp.clip(excess - octaves * math.log(2), -1, 1)
        variation = jnp.where(is_zero, 0, logarithms - constant)
        factor = jnp.where(is_zero, 0, evaluated_once(jnp.exp(remainder + variation)))
        product = ExtendedFloat(mantissa * factor, exponent + octaves).canonical()
        top = greatest_among(product.exponent, product.mantissa != 0)
        (rounded, error), term = jnp.unstack(log_scale, axis=-1), shift + top * math.log(2)
        log_scale = jnp.stack([rounded + term, error + rounding_error(rounded, term)], axis=-1)
        return ExtendedFloat(product.mantissa, product.exponent - top[..., None], log_scale)

    def sum(self) -> "ExtendedFloat":
        """Each vector's sum, as [..., 1]. The vectors must be canonical, or have one exponent."""
        top = self.exponent.max(axis=-1, keepdims=True)
        total = scale(self.mantissa, self.exponent - top).sum(axis=-1, keepdims=True)
        mantissa, exponent, _ = ExtendedFloat.of(total)
        return ExtendedFloat(mantissa, top + exponent, self.log_scale)

    def dot(self, matrix: "ExtendedFloat") -> "ExtendedFloat":
        """Each vector times its own matrix. Both must be canonical."""
        terms = ExtendedFloat(self.mantissa[..., None], self.exponent[..., None]).times(matrix)
        exponent = jnp.maximum(terms.exponent, LOWEST)
        top = jnp.where(terms.mantissa != 0, exponent, LOWEST).max(axis=-2)
        return ExtendedFloat(
            scale(terms.mantissa, exponent - top[..., None, :]).sum(axis=-2), top
        ).canonical()

    def canonical(self) -> "ExtendedFloat":
        """Bring mantissas into [1, 2), and give each zero its vector's greatest exponent."""
        return self._canonical_and_top()[0]

    def _canonical_and_top(self) -> tuple["ExtendedFloat", Array]:
        reduced = ExtendedFloat.of(self.mantissa)
        exponent = jnp.maximum(self.exponent + reduced.exponent, lowest(self.exponent))
        zero = self.mantissa == 0
        top = jnp.max(jnp.where(zero, lowest(exponent), exponent), axis=-1, keepdims=True)
        # Rescaling a zero changes only its derivative.
        mantissa = scale(reduced.mantissa, jnp.where(zero, exponent - top, 0))
        return ExtendedFloat(mantissa, jnp.where(zero, top, exponent), self.log_scale), top[..., 0]

    def aligned(self, headroom: int = 0) -> tuple[Array, Array]:
        """Plain floats whose greatest is near 2**headroom, and one exponent for each vector."""
        (mantissa, exponent, _), top = self._canonical_and_top()
        common = top - headroom
        return scale(mantissa, exponent - common[..., None]), common

    def normalised(self) -> tuple[Array, Array]:
        """Each vector over its sum, and the sum's logarithm. Zeros give zeros and -inf."""
        values, exponent = self.aligned()
        total = values.sum(axis=-1)
        empty = total == 0
        # Guard the operand as well as the result: a masked 0/0 still poisons the gradient.
        total = jnp.where(empty, 1, total)
        log_total = jnp.log(total) + exponent.astype(total.dtype) * math.log(2)
        if self.log_scale is None:
            log_total = jnp.where(exponent > LOWEST + 2**12, log_total, jnp.nan)
        else:
            log_total = self.log_scale[..., 0] + (self.log_scale[..., 1] + log_total)
        normalised = jnp.where(empty[..., None], 0, values / total[..., None])
        return normalised, jnp.where(empty, -jnp.inf, log_total)
