"""Elementwise ops on complex numbers, as pairs of reals. The inverse functions follow Kahan's
"Branch Cuts for Complex Elementary Functions"."""

import math
from collections.abc import Callable
from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.errors import Unsupported
from gradplan.jax.ops.special import with_sign_of
from gradplan.jax.ops.table import Op, pointwise, translates
from gradplan.jax.tensors import Complex, Tensor, by_parts, cast


def _of_complex(*names: str) -> Callable[[Any], Any]:
    return pointwise(*names, on_complex="only")


def _zeros_like(x: Value) -> Value:
    return c.full(x.graph, x.dtype, x.shape, 0)


def _where(condition: Value, a: Complex, b: Complex) -> Complex:
    return by_parts(c.where, condition, a, b)


def _times_i(z: Complex) -> Complex:
    return Complex(-z.im, z.re)


def _over_i(z: Complex) -> Complex:
    return Complex(z.im, -z.re)


def _is_zero(z: Complex) -> Value:
    return c.eq(z.re, 0) & c.eq(z.im, 0)


# ---- Parts, conversions and order ----

_of_complex("complex")(Complex)


@pointwise("real", on_complex="too")
def _real(z: Tensor) -> Value:
    return z.re if isinstance(z, Complex) else z


@pointwise("imag", on_complex="too")
def _imaginary(z: Tensor) -> Value:
    return z.im if isinstance(z, Complex) else _zeros_like(z)


@pointwise("chlo.conj", on_complex="too")
def _conjugate(z: Tensor) -> Tensor:
    return Complex(z.re, -z.im) if isinstance(z, Complex) else z


@translates("convert", on_complex="only")
def _convert(op: Op, z: Tensor) -> Tensor:
    if not op.node.results[0].is_complex:
        return cast(_real(z), op.dtype)
    return Complex(cast(_real(z), op.dtype), cast(_imaginary(z), op.dtype))


@translates("bitcast_convert", on_complex="only")
def _bitcast(op: Op, z: Complex) -> Complex:
    if op.node.operands[0].dtype != op.node.results[0].dtype:
        raise Unsupported("it cannot change a complex dtype")
    return z


def _is_less(a: Complex, b: Complex) -> Value:
    return c.where(c.eq(a.re, b.re), a.im < b.im, a.re < b.re)


@translates("compare", on_complex="only")
def _compare(op: Op, a: Complex, b: Complex) -> Value:
    direction, equal = op.node.direction(), c.eq(a.re, b.re) & c.eq(a.im, b.im)
    if direction in ("EQ", "NE"):
        return equal if direction == "EQ" else ~equal
    strictly = _is_less(a, b) if direction[0] == "L" else _is_less(b, a)
    return strictly | equal if direction[1] == "E" else strictly


_of_complex("maximum")(lambda a, b: _where(_is_less(b, a), a, b))
_of_complex("minimum")(lambda a, b: _where(_is_less(a, b), a, b))


# ---- Arithmetic ----


@_of_complex("multiply")
def _multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


@_of_complex("chlo.square")
def _square(z: Complex) -> Complex:
    return Complex((z.re - z.im) * (z.re + z.im), 2 * z.re * z.im)


@_of_complex("divide")
def _divide(a: Complex, b: Complex) -> Complex:
    """Smith's method, which divides through by the larger part of b, and so doesn't overflow."""
    turns = c.abs(b.re) < c.abs(b.im)
    a, b = _where(turns, _over_i(a), a), _where(turns, _over_i(b), b)
    ratio = c.where(c.eq(b.im, 0) | c.eq(c.abs(b.re), math.inf), 0, b.im / b.re)
    scale = b.re + c.where(c.eq(ratio, 0), 0, b.im * ratio)
    return Complex((a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale)


def _reciprocal(z: Complex) -> Complex:
    return _divide(Complex(_zeros_like(z.re) + 1, _zeros_like(z.re)), z)


def _larger_and_ratio(z: Complex) -> tuple[Value, Value]:
    a, b = c.abs(z.re), c.abs(z.im)
    larger = c.maximum(a, b)
    return larger, c.where(c.eq(a, b), 1, c.minimum(a, b) / larger)


@_of_complex("abs")
def _abs(z: Complex) -> Value:
    larger, ratio = _larger_and_ratio(z)
    is_infinite = c.eq(c.abs(z.re), math.inf) | c.eq(c.abs(z.im), math.inf)
    return c.where(is_infinite, math.inf, larger * c.sqrt(1 + ratio * ratio))


@_of_complex("sign")
def _sign(z: Complex) -> Complex:
    size = c.where(_is_zero(z), 1, _abs(z))
    return Complex(z.re / size, z.im / size)


@_of_complex("sqrt")
def _sqrt(z: Complex) -> Complex:
    larger = c.sqrt(0.5 * _abs(z) + 0.5 * c.abs(z.re))
    smaller = c.where(c.eq(z.im, 0), 0, c.abs(z.im) / (2 * larger))
    smaller = c.where(c.eq(c.abs(z.im), math.inf), math.inf, smaller)
    re, im = _where(z.re < 0, Complex(smaller, larger), Complex(larger, smaller))
    return Complex(re, with_sign_of(im, z.im))


_of_complex("rsqrt")(lambda z: _reciprocal(_sqrt(z)))


# ---- Exponentials and logarithms ----


def _times(size: Value, factor: Value) -> Value:
    """A factor of 0 gives 0, even if the size has overflowed."""
    return c.where(c.eq(factor, 0), factor, size * factor)


@_of_complex("exponential")
def _exp(z: Complex) -> Complex:
    size = c.exp(z.re)
    return Complex(size * c.cos(z.im), _times(size, c.sin(z.im)))


@_of_complex("exponential_minus_one")
def _expm1(z: Complex) -> Complex:
    return Complex(c.expm1(z.re) * c.cos(z.im) - 2 * c.square(c.sin(z.im / 2)), _exp(z).im)


@_of_complex("log")
def _log(z: Complex) -> Complex:
    larger, ratio = _larger_and_ratio(z)
    return Complex(c.log(larger) + 0.5 * c.log1p(ratio * ratio), c.atan2(z.im, z.re))


@_of_complex("log_plus_one")
def _log1p(z: Complex) -> Complex:
    far = _log(Complex(z.re + 1, z.im))
    near = 0.5 * c.log1p(z.re * (2 + z.re) + z.im * z.im)
    return Complex(c.where(c.abs(z.re) + c.abs(z.im) < 0.5, near, far.re), far.im)


@_of_complex("power")
def _power(base: Complex, exponent: Complex) -> Complex:
    zero = _zeros_like(base.re)
    y = _exp(_multiply(exponent, _log(base)))
    y = _where(_is_zero(base) & (exponent.re > 0), Complex(zero, zero), y)
    return _where(_is_zero(exponent), Complex(zero + 1, zero), y)


@_of_complex("logistic")
def _logistic(z: Complex) -> Complex:
    y = _exp(Complex(-z.re, -z.im))
    return _reciprocal(Complex(1 + y.re, y.im))


# ---- Hyperbolic and circular functions ----


@_of_complex("chlo.sinh")
def _sinh(z: Complex) -> Complex:
    return Complex(c.sinh(z.re) * c.cos(z.im), _times(c.cosh(z.re), c.sin(z.im)))


@_of_complex("chlo.cosh")
def _cosh(z: Complex) -> Complex:
    return Complex(c.cosh(z.re) * c.cos(z.im), _times(c.sinh(z.re), c.sin(z.im)))


@_of_complex("tanh")
def _tanh(z: Complex) -> Complex:
    """(sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), over cosh^2 x above and below."""
    t, sech, cos = c.tanh(z.re), 1 / c.cosh(z.re), c.cos(z.im)
    scale = t * t + c.square(cos * sech)
    return Complex(t / scale, c.sin(z.im) * cos * sech * sech / scale)


_of_complex("sine")(lambda z: _over_i(_sinh(_times_i(z))))
_of_complex("cosine")(lambda z: _cosh(_times_i(z)))
_of_complex("tan", "chlo.tan")(lambda z: _over_i(_tanh(_times_i(z))))


def _roots_around_one(z: Complex) -> tuple[Complex, Complex]:
    return _sqrt(Complex(1 - z.re, -z.im)), _sqrt(Complex(1 + z.re, z.im))


@_of_complex("chlo.asin")
def _asin(z: Complex) -> Complex:
    a, b = _roots_around_one(z)
    return Complex(c.atan2(z.re, a.re * b.re - a.im * b.im), c.asinh(a.re * b.im - a.im * b.re))


@_of_complex("chlo.acos")
def _acos(z: Complex) -> Complex:
    a, b = _roots_around_one(z)
    return Complex(2 * c.atan2(a.re, b.re), c.asinh(b.re * a.im - b.im * a.re))


@_of_complex("chlo.acosh")
def _acosh(z: Complex) -> Complex:
    a, b = _sqrt(Complex(z.re - 1, z.im)), _sqrt(Complex(z.re + 1, z.im))
    return Complex(c.asinh(a.re * b.re + a.im * b.im), 2 * c.atan2(a.im, b.re))


@_of_complex("chlo.atanh")
def _atanh(z: Complex) -> Complex:
    above, below = _log1p(z), _log1p(Complex(-z.re, -z.im))
    return Complex(0.5 * (above.re - below.re), 0.5 * (above.im - below.im))


_of_complex("chlo.asinh")(lambda z: _over_i(_asin(_times_i(z))))
_of_complex("chlo.atan")(lambda z: _over_i(_atanh(_times_i(z))))


@_of_complex("atan2")
def _atan2(y: Complex, x: Complex) -> Complex:
    """-i log((x + i y) / sqrt(x^2 + y^2))."""
    size = _sqrt(by_parts(c.add, _square(x), _square(y)))
    return _over_i(_log(_divide(by_parts(c.add, x, _times_i(y)), size)))
