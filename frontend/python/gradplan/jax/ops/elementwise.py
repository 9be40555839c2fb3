"""Arithmetic, comparisons and conversions of real numbers."""

from collections.abc import Callable
from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.jax import constants
from gradplan.jax.ops.bits import ordered_bits
from gradplan.jax.ops.table import Op, pointwise, translates
from gradplan.jax.tensors import FLOATS, cast, constant, like

_SAME: dict[str, Callable[..., Any]] = {
    "abs": c.abs,
    "and": c.and_,
    "atan2": c.atan2,
    "ceil": c.ceil,
    "cosine": c.cos,
    "exponential": c.exp,
    "exponential_minus_one": c.expm1,
    "floor": c.floor,
    "is_finite": c.is_finite,
    "log": c.log,
    "log_plus_one": c.log1p,
    "logistic": c.sigmoid,
    "maximum": c.maximum,
    "minimum": c.minimum,
    "not": c.not_,
    "or": c.or_,
    "power": c.pow,
    "remainder": c.fmod,
    "round_nearest_even": c.round,
    "rsqrt": c.rsqrt,
    "sine": c.sin,
    "sqrt": c.sqrt,
    "tan": c.tan,
    "tanh": c.tanh,
    "xor": c.xor,
    "chlo.acos": c.acos,
    "chlo.acosh": c.acosh,
    "chlo.asin": c.asin,
    "chlo.asinh": c.asinh,
    "chlo.atan": c.atan,
    "chlo.atanh": c.atanh,
    "chlo.cosh": c.cosh,
    "chlo.digamma": c.digamma,
    "chlo.erf": c.erf,
    "chlo.erf_inv": c.erfinv,
    "chlo.erfc": c.erfc,
    "chlo.lgamma": c.lgamma,
    "chlo.next_after": c.nextafter,
    "chlo.sinh": c.sinh,
    "chlo.square": c.square,
    "chlo.tan": c.tan,
}
for _name, _function in _SAME.items():
    pointwise(_name)(_function)

pointwise("negate", on_complex="by parts")(c.neg)

COMPARISONS = {"EQ": c.eq, "NE": c.ne, "LT": c.lt, "LE": c.le, "GT": c.gt, "GE": c.ge}


@translates("add", on_complex="by parts")
def _add(op: Op, a: Value, b: Value) -> Value:
    return a | b if op.dtype == c.BOOL else c.add(a, b)


# jnp.var works out its count, and checks it, in ops on scalars. Patterns need to see the number.


@translates("subtract", on_complex="by parts")
def _subtract(op: Op, a: Value, b: Value) -> Value:
    number = None if op.shape else constants.known(op.node.results[0])
    return c.sub(a, b) if number is None else constant(op.graph, number)


@translates("select", on_complex="by parts")
def _select(op: Op, condition: Value, a: Value, b: Value) -> Value:
    choice = op.node.operands[0]
    holds = None if choice.shape else constants.known(choice)
    return c.where(condition, a, b) if holds is None else a if holds else b


@translates("multiply")
def _multiply(op: Op, a: Value, b: Value) -> Value:
    return a & b if op.dtype == c.BOOL else c.mul(a, b)


@translates("divide")
def _divide(op: Op, a: Value, b: Value) -> Value:
    """An integer over 0 has every bit set."""
    return c.div(a, b) if op.dtype in FLOATS else c.where(c.eq(b, 0), like(a, -1), a / b)


@pointwise("sign")
def _sign(x: Value) -> Value:
    """Zeros and NaN stay as they are."""
    return c.where(c.abs(x) > 0, c.sign(x), x) if x.dtype in FLOATS else c.sign(x)


@pointwise("round_nearest_afz")
def _round_away(x: Value) -> Value:
    whole = c.trunc(x)
    return c.where(c.abs(x - whole) >= 0.5, whole + c.sign(x), whole)


@pointwise("clamp")
def _clamp(low: Value, x: Value, high: Value) -> Value:
    return c.minimum(c.maximum(x, low), high)


@translates("compare")
def _compare(op: Op, a: Value, b: Value) -> Value:
    if op.node.is_total_order():
        a, b = ordered_bits(a), ordered_bits(b)
    return COMPARISONS[op.node.direction()](a, b)


@translates("convert")
def _convert(op: Op, x: Value) -> Value:
    return cast(x, op.dtype)
