"""Activations and softmax, each beside its backward op."""

import math

from gradplan import c
from gradplan.c import Value
from gradplan.torch.ops.table import (
    Op,
    aten,
    cast,
    pointwise,
    pull_back,
    translates,
    widen,
    with_axis,
)

pointwise(aten.relu, exact=True)(c.relu)
pointwise(aten.sigmoid)(c.sigmoid)
pointwise(aten.silu)(c.silu)
pointwise(aten.leaky_relu)(c.leaky_relu)


@pointwise(aten.threshold_backward, exact=True)
def threshold_backward(grad: Value, x: Value, threshold: float) -> Value:
    return c.where(widen(x) <= threshold, 0, grad)


@pointwise(aten.leaky_relu_backward)
def leaky_relu_backward(grad: Value, x: Value, slope: float, is_result: bool) -> Value:
    return c.where(x > 0, grad, grad * slope)


@pointwise(aten.sigmoid_backward)
def sigmoid_backward(grad: Value, y: Value) -> Value:
    return grad * (1 - y) * y


@pointwise(aten.tanh_backward)
def tanh_backward(grad: Value, y: Value) -> Value:
    return grad * (1 - y * y)


@pointwise(aten.silu_backward)
def silu_backward(grad: Value, x: Value) -> Value:
    return pull_back(c.silu, grad, x)[0]


@pointwise(aten.gelu)
def gelu(x: Value, approximate: str) -> Value:
    return c.gelu_tanh(x) if approximate == "tanh" else c.gelu(x)


@pointwise(aten.gelu_backward)
def gelu_backward(grad: Value, x: Value, approximate: str) -> Value:
    return pull_back(lambda x: gelu(x, approximate), grad, x)[0]


@pointwise(aten.softplus)
def softplus(x: Value, beta: float, threshold: float) -> Value:
    return c.where(x * beta > threshold, x, c.softplus(x * beta) / beta)


@pointwise(aten.softplus_backward)
def softplus_backward(grad: Value, x: Value, beta: float, threshold: float) -> Value:
    return c.where(x * beta > threshold, grad, grad * c.sigmoid(x * beta))


@pointwise(aten.hardtanh)
def hardtanh(x: Value, low: Value, high: Value) -> Value:
    return c.where(x <= low, low, c.where(x >= high, high, x))  # no slope at a bound


@pointwise(aten.hardtanh_backward)
def hardtanh_backward(grad: Value, x: Value, low: float, high: float) -> Value:
    return c.where((x <= low) | (x >= high), 0, grad)


@pointwise(aten.hardsigmoid)
def hardsigmoid(x: Value) -> Value:
    return c.where(x <= -3, 0, c.where(x >= 3, 1, (x + 3) * (1 / 6)))


@pointwise(aten.hardsigmoid_backward)
def hardsigmoid_backward(grad: Value, x: Value) -> Value:
    return c.where((x > -3) & (x < 3), grad * (1 / 6), 0)


@pointwise(aten.hardswish)
def hardswish(x: Value) -> Value:
    return x * hardsigmoid(x)


@pointwise(aten.hardswish_backward)
def hardswish_backward(grad: Value, x: Value) -> Value:
    return c.where(x <= -3, 0, c.where(x < 3, grad * (x * (1 / 3) + 0.5), grad))


@translates(aten.log_sigmoid_forward)
def log_sigmoid(op: Op, x: Value) -> tuple[Value, None]:
    return c.log_sigmoid(x), None


@translates(aten.log_sigmoid_backward)
def log_sigmoid_backward(op: Op, grad: Value, x: Value, _buffer: None) -> Value:
    return widen(grad) * c.sigmoid(-widen(x))


# ---- Softmax ----


@translates(aten._softmax)
def softmax(op: Op, x: Value, axis: int, half_to_float: bool) -> Value:
    return c.softmax(with_axis(cast(x, op.dtype)), axis)


@translates(aten._safe_softmax)
def safe_softmax(op: Op, x: Value, axis: int, dtype: object) -> Value:
    x = with_axis(cast(x, op.dtype))
    hidden = c.eq(c.max_over(x, [axis], True), -math.inf)
    return c.where(hidden, 0, c.softmax(c.where(hidden, 0, x), axis))


@translates(aten._softmax_backward_data)
def softmax_backward(op: Op, grad: Value, y: Value, axis: int, dtype: object) -> Value:
    grad, y = widen(with_axis(grad)), widen(with_axis(y))
    return y * (grad - c.sum_over(grad * y, [axis], True))


@translates(aten._log_softmax)
def log_softmax(op: Op, x: Value, axis: int, half_to_float: bool) -> Value:
    return c.log_softmax(with_axis(cast(x, op.dtype)), axis)


@translates(aten._log_softmax_backward_data)
def log_softmax_backward(op: Op, grad: Value, y: Value, axis: int, dtype: object) -> Value:
    grad, y = widen(with_axis(grad)), widen(with_axis(y))
    return grad - c.exp(y) * c.sum_over(grad, [axis], True)
