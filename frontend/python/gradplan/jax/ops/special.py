"""Functions of real numbers that are composed of the library's."""

import math
from collections.abc import Sequence

from gradplan import c
from gradplan.c import Value
from gradplan.jax.ops.table import composed
from gradplan.jax.tensors import SIGNED, cast


def with_sign_of(magnitude: Value, x: Value) -> Value:
    is_negative = c.bitcast(x, SIGNED[c.dtype_size(x.dtype)]) < 0
    return c.where(is_negative, -magnitude, magnitude)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term is first."""
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


@composed("cbrt")
def _cube_root(x: Value) -> Value:
    """A step of Newton's method mends the rounding of 1 / 3."""
    a = c.abs(x)
    y = c.pow(a, 1 / 3)
    y = y + (a / (y * y) - y) / 3
    return c.where((a > 0) & c.is_finite(a), with_sign_of(y, x), x)


@composed("chlo.bessel_i1e")
def _bessel_i1e(x: Value) -> Value:
    """exp(-|x|) I1(x), in f64: the power series up to 20, and then the asymptotic one."""
    a = cast(c.abs(x), c.F64)
    rising = [1 / (math.factorial(k) * math.factorial(k + 1)) for k in range(40)]
    falling = [math.prod(((2 * j + 1) ** 2 - 4) / (8 * j + 8) for j in range(k)) for k in range(26)]
    near = c.exp(-a) * (a / 2) * _polynomial(a * a / 4, rising)
    far = _polynomial(1 / a, falling) / (math.sqrt(2 * math.pi) * c.sqrt(a))
    return with_sign_of(cast(c.where(a < 20, near, far), x.dtype), x)


# The Bernoulli numbers B2, B4...
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798
_DIRECT_TERMS = 10


@composed("chlo.zeta")
def _zeta(s: Value, q: Value) -> Value:
    """The sum over k of (q + k)^-s, in f64: some terms, and the rest by Euler and Maclaurin."""
    s, q = cast(s, c.F64), cast(q, c.F64)
    steps = c.iota(s.graph, c.F64, _DIRECT_TERMS)
    direct = c.sum_over(c.pow(c.unsqueeze(q, -1) + steps, -c.unsqueeze(s, -1)), [-1], False)
    a = q + _DIRECT_TERMS
    tail, factor = a / (s - 1) + 0.5, s / a
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        tail = tail + factor * (bernoulli / math.factorial(2 * k))
        factor = factor * (s + 2 * k - 1) * (s + 2 * k) / (a * a)
    total = direct + c.pow(a, -s) * tail

    is_whole, is_even = c.eq(s, c.floor(s)), c.eq(c.fmod(s, 2), 0)
    is_pole = (q <= 0) & c.eq(q, c.floor(q))
    total = c.where(c.eq(s, 1) | (is_pole & is_even), math.inf, total)
    is_undefined = (s < 1) | ((q <= 0) & ~is_whole) | (is_pole & ~is_even & c.ne(s, 1))
    return c.where(is_undefined, math.nan, total)


@composed("chlo.polygamma")
def _polygamma(n: Value, x: Value) -> Value:
    """(-1)^(n + 1) n! zeta(n + 1, x). Here n is a tensor, unlike plan_polygamma's."""
    n = cast(n, c.F64)
    higher = (2 * c.fmod(n, 2) - 1) * c.exp(c.lgamma(n + 1)) * _zeta(n + 1, x)
    y = c.where(c.eq(n, 0), c.digamma(x), cast(higher, x.dtype))
    return c.where((n < 0) | c.ne(n, c.floor(n)), math.nan, y)
