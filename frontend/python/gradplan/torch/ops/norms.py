"""Batch, layer and group norm. Their backward ops use the statistics that the forward op saved,
which spares a pass over x."""

import math
from collections.abc import Sequence
from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.torch.ops.table import Op, along, aten, cast, translates, widen


def _as(x: Value, *others: Value | None) -> list[Any]:
    """Weights may be wider than x, or narrower than its widened form."""
    return [None if other is None else cast(other, x.dtype) for other in others]


def _statistics(x: Value, axes: Sequence[int], keep: bool, epsilon: float) -> list[Value]:
    """The mean, and one over the standard deviation."""
    return [c.mean_over(x, axes, keep), c.rsqrt(c.variance_over(x, axes, keep, 0) + epsilon)]


def _normalized_backward(grad: Value, y: Value, scale: Value, axes: Sequence[int]) -> Value:
    """The gradient of x, from that of y = (x - mean) * scale."""
    return (grad - c.mean_over(grad, axes, True) - y * c.mean_over(grad * y, axes, True)) * scale


def _sum(x: Value, axes: Sequence[int]) -> Value:
    return c.sum_over(x, axes, False) if axes else x


# ---- Batch norm ----


def _batch_axes(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


@translates(aten._native_batch_norm_legit_functional, aten.native_batch_norm)
def batch_norm(
    op: Op,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Any]:
    """y, the two statistics, and the new running mean and variance."""
    x = widen(x)
    weight, bias, mean, variance = _as(x, weight, bias, mean, variance)
    if not training:
        y = c.batch_norm_with(x, mean, variance, weight, bias, epsilon)
        return [y, op.full([0], 0), op.full([0], 0), mean, variance]
    batch = c.batch_statistics(x)
    y = c.batch_norm_with(x, None, None, weight, bias, epsilon)
    results = [y, batch.mean, c.rsqrt(batch.variance + epsilon)]
    if mean is not None:
        running = c.running_statistics(x, mean, variance, momentum)
        results += [running.mean, running.variance]
    return results


@translates(aten._native_batch_norm_legit_no_training, aten._batch_norm_no_update)
def fixed_batch_norm(op: Op, *args: Any) -> list[Any]:
    return [*batch_norm(op, *args[:5], False, *args[5:])[:3], op.full([0], 0)]  # type: ignore


@translates(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_buffers(op: Op, *args: Any) -> list[Any]:
    return batch_norm(op, *args[:3], None, None, *args[3:])  # type: ignore


@translates(aten._batch_norm_with_update_functional)
def updating_batch_norm(op: Op, *args: Any) -> list[Any]:
    results = batch_norm(op, *args[:5], True, *args[5:])  # type: ignore
    return [*results[:3], op.full([0], 0), *results[3:]]


@translates(aten.native_batch_norm_backward, aten.batch_norm_backward)
def batch_norm_backward(
    op: Op,
    grad: Value,
    x: Value,
    weight: Any,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    scale: Any,
    training: bool,
    epsilon: float,
    *unused: Any,
) -> list[Value]:
    x, axes = widen(x), _batch_axes(x)
    if not training:
        mean, scale = running_mean, c.rsqrt(widen(running_variance) + epsilon)
    grad, weight, mean, scale = _as(x, grad, weight, mean, scale)
    centred = x - along(mean, 1, x.rank)
    dbias, dweight = _sum(grad, axes), _sum(grad * centred, axes) * scale
    if training:
        count = max(math.prod(x.shape[axis] for axis in axes), 1)
        slope = along(dweight * scale / count, 1, x.rank)
        grad = grad - along(dbias / count, 1, x.rank) - centred * slope
    return [grad * along(scale if weight is None else scale * weight, 1, x.rank), dweight, dbias]


# ---- Layer norm ----


@translates(aten.native_layer_norm)
def layer_norm(
    op: Op, x: Value, shape: list[int], weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    x = widen(x)
    weight, bias = _as(x, weight, bias)
    y = c.layer_norm_with(x, len(shape), weight, bias, epsilon)
    return [y, *_statistics(x, range(-len(shape), 0), True, epsilon)]


@translates(aten.native_layer_norm_backward)
def layer_norm_backward(
    op: Op, grad: Value, x: Value, shape: list[int], mean: Any, scale: Any, weight: Any, *_: Any
) -> list[Value]:
    x = widen(x)
    grad, mean, scale, weight = _as(x, grad, mean, scale, weight)
    y, outer = (x - mean) * scale, range(x.rank - len(shape))
    dy = grad if weight is None else grad * weight
    dx = _normalized_backward(dy, y, scale, range(-len(shape), 0))
    return [dx, _sum(grad * y, outer), _sum(grad, outer)]


# ---- Group norm ----


def _grouped(x: Value, groups: int) -> Value:
    return c.reshape(x, [x.shape[0], groups, math.prod(x.shape[1:]) // groups])


@translates(aten.native_group_norm)
def group_norm(op: Op, x: Value, weight: Any, bias: Any, *sizes: Any) -> list[Value]:
    x, (groups, epsilon) = widen(x), sizes[-2:]
    weight, bias = _as(x, weight, bias)
    y = c.group_norm_with(x, groups, weight, bias, epsilon)
    return [y, *_statistics(_grouped(x, groups), [2], False, epsilon)]


@translates(aten.native_group_norm_backward)
def group_norm_backward(
    op: Op, grad: Value, x: Value, mean: Any, scale: Any, weight: Any, *sizes: Any
) -> list[Value]:
    x, groups, axes = widen(x), sizes[-2], _batch_axes(x)
    grad, mean, scale, weight = _as(x, grad, c.unsqueeze(mean, 2), c.unsqueeze(scale, 2), weight)
    y = (_grouped(x, groups) - mean) * scale
    dy = grad if weight is None else grad * along(weight, 1, x.rank)
    dx = c.reshape(_normalized_backward(_grouped(dy, groups), y, scale, [2]), x.shape)
    return [dx, _sum(grad * c.reshape(y, x.shape), axes), _sum(grad, axes)]
