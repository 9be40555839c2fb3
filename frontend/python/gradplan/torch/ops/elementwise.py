"""Arithmetic, comparisons, logic and casts."""

import math
from collections.abc import Callable
from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.torch.ops.table import (
    FLOATS,
    UNSIGNED,
    Op,
    aten,
    cast,
    limits,
    pointwise,
    prims,
    translates,
    widen,
)

for name in (
    *("neg", "abs", "sign", "floor", "ceil", "trunc", "reciprocal", "sqrt", "rsqrt", "exp"),
    *("expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh"),
    *("tanh", "erf", "erfc", "lgamma", "digamma", "mul", "fmod", "remainder", "atan2"),
    *("maximum", "minimum", "asinh", "acosh", "atanh"),
):
    pointwise(getattr(aten, name), getattr(prims, name))(getattr(c, name))

pointwise(aten.sgn)(c.sign)
pointwise(aten.round.default, prims.round)(c.round)
pointwise(aten.erfinv, prims.erf_inv)(c.erfinv)
pointwise(aten.polygamma)(c.polygamma)
pointwise(aten.div.Tensor, aten.div.Scalar, aten.true_divide, prims.div)(c.div)
pointwise(aten.floor_divide)(c.floor_div)
pointwise(aten.max.other)(c.maximum)
pointwise(aten.min.other)(c.minimum)
pointwise(aten.clamp)(c.clamp)
pointwise(aten.clamp_min)(c.maximum)
pointwise(aten.clamp_max)(c.minimum)
pointwise(aten.nextafter, prims.nextafter, exact=True)(c.nextafter)
pointwise(aten.bitwise_not, prims.bitwise_not, exact=True)(c.not_)
pointwise(aten.bitwise_and, prims.bitwise_and, exact=True)(c.and_)
pointwise(aten.bitwise_or, prims.bitwise_or, exact=True)(c.or_)
pointwise(aten.bitwise_xor, prims.bitwise_xor, exact=True)(c.xor)

# ---- Arithmetic ----


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@pointwise(aten.add, prims.add)
def add(a: Value, b: Value, alpha: float = 1) -> Value:
    return a + scaled(b, alpha)


@pointwise(aten.sub, prims.sub)
def sub(a: Value, b: Value, alpha: float = 1) -> Value:
    return a - scaled(b, alpha)


@pointwise(aten.rsub)
def rsub(a: Value, b: Value, alpha: float = 1) -> Value:
    return b - scaled(a, alpha)


@pointwise(aten.addcmul)
def addcmul(x: Value, a: Value, b: Value, value: float) -> Value:
    return x + scaled(a, value) * b


@pointwise(aten.addcdiv)
def addcdiv(x: Value, a: Value, b: Value, value: float) -> Value:
    return x + scaled(a, value) / b


@pointwise(aten.lerp)
def lerp(a: Value, b: Value, weight: Value) -> Value:
    return c.where(c.abs(weight) < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight))


@pointwise(aten.div.Tensor_mode, aten.div.Scalar_mode)
def rounded_div(a: Value, b: Value, rounding_mode: str | None) -> Value:
    if rounding_mode == "floor":
        return c.floor_div(a, b)
    return c.trunc(a / b) if rounding_mode else a / b


@pointwise(aten.round.decimals)
def round_decimals(x: Value, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    return c.round(x * scale) / scale if decimals >= 0 else c.round(x / scale) * scale


@pointwise(aten.pow.Tensor_Tensor, aten.pow.Scalar, prims.pow)
def power(base: Value, exponent: Value) -> Value:
    if base.dtype in FLOATS:
        return c.pow(base, exponent)
    # By squaring. Any greater power of all but -1, 0 and 1 overflows, and is left as it wraps.
    y, square = base * 0 + 1, base
    for bit in range(limits(base.dtype).bits - (base.dtype not in UNSIGNED)):
        y = c.where(c.ne(c.shift_right(exponent, bit) & 1, 0), y * square, y)
        square = square * square
    return c.where((exponent < 0) & c.ne(c.abs(base), 1), 0, y)


@pointwise(aten.pow.Tensor_Scalar)
def constant_power(base: Value, exponent: float) -> Value:
    if base.dtype in FLOATS:
        roots = {0.5: c.sqrt, -0.5: c.rsqrt}  # as PyTorch has them, at -0 and -inf too
        return roots[exponent](base) if exponent in roots else c.pow(base, exponent)
    y = base * 0 + 1
    for digit in bin(int(exponent))[2:]:
        y = y * y * base if digit == "1" else y * y
    return y


@pointwise(aten.exp2, prims.exp2)
def exp2(x: Value) -> Value:
    return c.pow(2, x)


def _logarithm(x: Value, base: float) -> Value:
    """In f64, so that the logarithm of a power of the base is whole."""
    natural = c.log(cast(x, c.F64))
    return natural / math.log(base) if x.dtype == c.F64 else natural * (1 / math.log(base))


@pointwise(aten.log2, prims.log2)
def log2(x: Value) -> Value:
    return _logarithm(x, 2)


@pointwise(aten.log10, prims.log10)
def log10(x: Value) -> Value:
    return _logarithm(x, 10)


@pointwise(aten.hypot, prims.hypot)
def hypot(a: Value, b: Value) -> Value:
    a, b = c.abs(a), c.abs(b)
    large, small = c.maximum(a, b), c.minimum(a, b)
    y = large * c.sqrt(1 + c.square(small / c.where(c.eq(large, 0), 1, large)))
    return c.where(c.eq(a, math.inf) | c.eq(b, math.inf), math.inf, y)


@pointwise(aten.fmax, prims.fmax)
def fmax(a: Value, b: Value) -> Value:
    return c.where(c.ne(b, b) | (a >= b), a, b)


@pointwise(aten.fmin, prims.fmin)
def fmin(a: Value, b: Value) -> Value:
    return c.where(c.ne(b, b) | (a <= b), a, b)


@pointwise(aten.gcd, prims.gcd)
def gcd(a: Value, b: Value) -> Value:
    def step(pair: list[Value]) -> list[Value]:
        done = c.eq(pair[1], 0)
        return [c.where(done, *pair), c.where(done, 0, c.fmod(*pair))]

    test = c.Body(lambda pair: [c.max_over(c.ne(pair[1], 0), [], False)], 2, 1)
    return c.while_(test, c.Body(step, 2, 2), [c.abs(a) + b * 0, c.abs(b) + a * 0])[0]


# ---- Bits ----


def _out_of_width(count: Value) -> Value:
    return (count < 0) | (count >= limits(count.dtype).bits)


@pointwise(aten.bitwise_left_shift, aten.__lshift__, prims.shift_left)
def shift_left(x: Value, count: Value) -> Value:
    return c.where(_out_of_width(count), 0, c.shift_left(x, count))


@pointwise(aten.bitwise_right_shift, aten.__rshift__, prims.shift_right_arithmetic)
def shift_right(x: Value, count: Value) -> Value:
    shifted = c.where(_out_of_width(count), 0, c.shift_right(c.where(x < 0, ~x, x), count))
    return c.where(x < 0, ~shifted, shifted)


@translates(aten.signbit, prims.signbit)
def signbit(op: Op, x: Value) -> Value:
    integer = {c.F16: c.I16, c.BF16: c.I16, c.F32: c.I32, c.F64: c.I64}.get(x.dtype)
    return (widen(x) if integer is None else c.bitcast(x, integer)) < 0


# ---- Comparisons and logic ----


def _comparison(compare: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def translation(op: Op, a: Value, b: Value | float) -> Value:
        dtype = op.common_dtype()
        return compare(op.tensor(a, dtype), op.tensor(b, dtype))

    return translation


def _logical(combine: Callable[..., Value]) -> Callable[..., Value]:
    return lambda op, *xs: combine(*(op.tensor(x, c.BOOL) for x in xs))


for name in "eq", "ne", "lt", "le", "gt", "ge":
    translates(getattr(aten, name), getattr(prims, name))(_comparison(getattr(c, name)))
translates(aten.logical_not)(_logical(c.not_))
translates(aten.logical_and)(_logical(c.and_))
translates(aten.logical_or)(_logical(c.or_))
translates(aten.logical_xor)(_logical(c.xor))


@translates(aten.isnan)
def isnan(op: Op, x: Value) -> Value:
    return c.ne(x, x)


@translates(prims.isfinite)
def isfinite(op: Op, x: Value) -> Value:
    return c.is_finite(x) if x.dtype in FLOATS else op.full(x.shape, True)


@translates(aten.where.self, prims.where)
def where(op: Op, condition: Value, a: Value, b: Value) -> Value:
    return c.where(cast(condition, c.BOOL), op.tensor(a), op.tensor(b))


@translates(aten.masked_fill)
def masked_fill(op: Op, x: Value, mask: Value, fill: Value | float) -> Value:
    return c.where(mask, op.tensor(fill), x)


@translates(aten._assert_async)
def assert_async(op: Op, condition: Value, message: str = "an assertion failed") -> None:
    op.recording.require(cast(condition, c.BOOL), message)


# ---- Copies and casts ----


@translates(aten.clone, aten._to_copy, aten.lift_fresh_copy, aten.conj_physical)
@translates(aten.alias, prims.view_of, prims.clone, prims.convert_element_type, prims.device_put)
def same(op: Op, x: Value, *args: Any) -> Value:
    return x


@translates(aten.detach)
def detach(op: Op, x: Value) -> Value:
    return c.stop_gradient(x) if x.dtype in FLOATS else x


@translates(aten.copy.default, aten.fill, prims.fill)
def copy(op: Op, x: Value, source: Value | float, non_blocking: bool = False) -> Value:
    source = op.tensor(source)
    return c.expand(c.reshape(source, source.shape[max(source.rank - x.rank, 0) :]), x.shape)


@translates(aten.view.dtype, prims.view_of_dtype)
def reinterpret(op: Op, x: Value, dtype: Any) -> Value:
    ratio = c.dtype_size(op.dtype) / c.dtype_size(x.dtype)
    if ratio > 1:
        x = c.reshape(x, [*x.shape[:-1], x.shape[-1] // int(ratio), int(ratio)])
    y = c.bitcast(x, op.dtype)
    return c.flatten(y, -2, -1) if ratio < 1 else y
