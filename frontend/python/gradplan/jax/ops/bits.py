"""Ops on the bits of numbers."""

import jax.numpy as jnp

from gradplan import c
from gradplan.c import Value
from gradplan.jax.ops.table import Op, pointwise, translates
from gradplan.jax.tensors import FLOATS, SIGNED, UNSIGNED, cast, like


def _width(x: Value) -> int:
    return 8 * c.dtype_size(x.dtype)


def _unsigned(x: Value) -> Value:
    return cast(x, UNSIGNED[_width(x) // 8])


def _signed(x: Value) -> Value:
    return cast(x, SIGNED[_width(x) // 8])


def ordered_bits(x: Value) -> Value:
    """Integers in the floats' total order: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    if x.dtype not in FLOATS:
        return x
    bits = c.bitcast(x, SIGNED[_width(x) // 8])
    return c.where(bits < 0, c.xor(bits, like(bits, 2 ** (_width(x) - 1) - 1)), bits)


@translates("bitcast_convert")
def _bitcast(op: Op, x: Value) -> Value:
    return x if x.dtype == op.dtype else c.bitcast(x, op.dtype)


# ---- Shifts. A count that is negative or past the width shifts every bit out. ----


@pointwise("shift_left")
def _shift_left(x: Value, count: Value) -> Value:
    return c.where(_unsigned(count) < _width(x), c.shift_left(x, count), 0)


@pointwise("shift_right_logical")
def _shift_right(x: Value, count: Value) -> Value:
    return c.where(_unsigned(count) < _width(x), c.shift_right(x, count), 0)


@pointwise("shift_right_arithmetic")
def _shift_right_with_sign(x: Value, count: Value) -> Value:
    return c.where(_signed(x) < 0, ~_shift_right(~x, count), _shift_right(x, count))


@pointwise("popcnt")
def _count_ones(x: Value) -> Value:
    """Sums of neighbouring fields of 1, 2, 4... bits."""
    field = 1
    while field < _width(x):
        mask = like(x, (2**64 - 1) // (2**field + 1))  # every other field
        x = (x & mask) + (c.shift_right(x, field) & mask)
        field *= 2
    return x


@pointwise("count_leading_zeros")
def _count_leading_zeros(x: Value) -> Value:
    for step in range(_width(x).bit_length() - 1):
        x = x | c.shift_right(x, 2**step)
    return _count_ones(~x)


@pointwise("chlo.mulhi")
def multiply_high(a: Value, b: Value) -> Value:
    """The upper half of the double-width product."""
    is_signed = a.dtype in SIGNED.values()
    if _width(a) < 64:
        wide = c.I64 if is_signed else c.U64
        return cast(c.shift_right(cast(a, wide) * cast(b, wide), _width(a)), a.dtype)
    (a0, a1), (b0, b1) = ((x & (2**32 - 1), c.shift_right(x, 32)) for x in (a, b))
    middle = a1 * b0 + c.shift_right(a0 * b0, 32)
    carry = c.shift_right(a0 * b1 + (middle & (2**32 - 1)), 32)
    high = a1 * b1 + c.shift_right(middle, 32) + carry
    return high - c.where(a < 0, b, 0) - c.where(b < 0, a, 0) if is_signed else high


@translates("reduce_precision")
def _reduce_precision(op: Op, x: Value) -> Value:
    """Rounds the mantissa to even. Past the exponent's range, that gives an infinity or a zero."""
    own = jnp.finfo(op.node.results[0].dtype)
    exponent_bits, dropped = op.node.number("exponent_bits"), own.nmant
    dropped -= op.node.number("mantissa_bits")
    bits = c.bitcast(x, UNSIGNED[own.bits // 8])
    if dropped > 0:
        rounding = (c.shift_right(bits, dropped) & 1) + like(bits, 2 ** (dropped - 1) - 1)
        bits = (bits + rounding) & like(bits, -(2**dropped))
    if exponent_bits < own.nexp:
        bias, reach = 2 ** (own.nexp - 1) - 1, 2 ** (exponent_bits - 1) - 1
        exponent = c.shift_right(bits, own.nmant) & (2**own.nexp - 1)
        zero = bits & like(bits, 2 ** (own.bits - 1))
        infinity = zero | like(bits, (2**own.nexp - 1) << own.nmant)
        bits = c.where(exponent > bias + reach, infinity, bits)
        bits = c.where(exponent <= bias - reach, zero, bits)
    return c.where(c.is_nan(x), x, c.bitcast(bits, x.dtype))
