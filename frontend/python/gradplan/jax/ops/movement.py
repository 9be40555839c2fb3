"""Constants, views, and slices whose starts may be known only at run time."""

import math
from collections.abc import Sequence

import numpy as np

from gradplan import c
from gradplan.c import Value
from gradplan.jax import constants
from gradplan.jax.ops.table import Op, pointwise, translates
from gradplan.jax.tensors import Complex, Tensor, cast, constant, permute, reshape

Start = Value | int


@translates("constant", on_complex="too")
def _constant(op: Op) -> Tensor:
    return constant(op.graph, constants.elements(op.node))


@translates("iota")
def _iota(op: Op) -> Value:
    axis = op.node.number("iota_dimension")
    line = c.iota(op.graph, op.dtype, op.shape[axis])
    return c.expand(reshape(line, [op.shape[axis]] + [1] * (len(op.shape) - axis - 1)), op.shape)


@translates("iota", on_complex="only")
def _complex_iota(op: Op) -> Complex:
    return Complex(_iota(op), c.full(op.graph, op.dtype, op.shape, 0))


@pointwise("create_token", "after_all")
def _token(*_tokens: None) -> None:
    return None


@translates("reshape", on_complex="by parts")
def _reshape(op: Op, x: Value) -> Value:
    return c.reshape(x, op.shape)


@translates("transpose", on_complex="by parts")
def _transpose(op: Op, x: Value) -> Value:
    return permute(x, op.node.numbers("permutation"))


@translates("broadcast_in_dim", on_complex="by parts")
def _broadcast(op: Op, x: Value) -> Value:
    own = op.node.operands[0].shape
    if not own:
        return c.expand(x, op.shape)
    places = op.node.numbers("broadcast_dimensions")
    sizes = dict(zip(places, own, strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(len(op.shape)))
    x = permute(x, sorted(range(len(own)), key=places.__getitem__))
    x = c.reshape(x, shape) if len(own) < len(shape) else x
    return x if shape == op.shape else c.expand(x, op.shape)


@translates("reverse", on_complex="by parts")
def _reverse(op: Op, x: Value) -> Value:
    axes = op.node.numbers("dimensions")
    return c.flip(x, axes) if axes else x


@translates("concatenate", on_complex="by parts")
def _concatenate(op: Op, *parts: Value) -> Value:
    return c.concat(parts, op.node.number("dimension"))


@translates("slice", on_complex="by parts")
def _slice(op: Op, x: Value) -> Value:
    starts, stops, steps = map(op.node.numbers, ("start_indices", "limit_indices", "strides"))
    for axis, size in enumerate(op.node.operands[0].shape):
        if op.shape[axis] != size:
            x = c.slice(x, axis, starts[axis], stops[axis], steps[axis])
    return x


# ---- Padding ----


def pad_axis(x: Value, axis: int, low: int, high: int, between: int, fill: float) -> Value:
    """`low` and `high` may be negative, even by more than x has."""
    shape = list(x.shape)
    if between and shape[axis] > 1:
        spread = c.reshape(x, [math.prod(shape[: axis + 1]), 1, math.prod(shape[axis + 1 :])])
        shape[axis] *= between + 1
        x, high = c.reshape(c.pad(spread, 1, 0, between, fill), shape), high - between
    if low > 0 or high > 0:
        x = c.pad(x, axis, max(low, 0), max(high, 0), fill)
    if low < 0 or high < 0:
        x = c.slice(x, axis, max(-low, 0), max(x.shape[axis] + min(high, 0), 0), 1)
    return x


@translates("pad", on_complex="by parts")
def _pad(op: Op, x: Value, fill: Value) -> Value:
    amounts = map(op.node.numbers, ("edge_padding_low", "edge_padding_high", "interior_padding"))
    edges = list(zip(*amounts, strict=True))

    def padded(x: Value, number: float) -> Value:
        for axis, (low, high, between) in enumerate(edges):
            x = pad_axis(x, axis, low, high, between, number)
        return x

    number = constants.known(op.node.operands[1])
    if number is not None and number.dtype.kind != "c" and float(number) == number.item():
        return padded(x, float(number))
    return c.where(padded(c.full(op.graph, c.BOOL, x.shape, 1), 0), padded(x, 0), fill)


# ---- Dynamic slices. A start moves to the nearest one that fits. ----


def as_index(x: Value) -> Value:
    """An i64 that is out of range if x is."""
    return cast(c.minimum(x, 2**62) if x.dtype == c.U64 else x, c.I64)


def _clamped(start: Start, last: int) -> Start:
    return min(max(start, 0), last) if isinstance(start, int) else c.clamp(as_index(start), 0, last)


def _slice_axis(x: Value, axis: int, start: Start, size: int) -> Value:
    if isinstance(start, int):
        return c.slice(x, axis, start, start + size, 1)
    return c.slice_at(x, axis, start, size)


def slice_from(x: Value, starts: Sequence[Start], sizes: Sequence[int]) -> Value:
    for axis, (start, size, whole) in enumerate(zip(starts, sizes, x.shape, strict=True)):
        if size < whole:
            x = _slice_axis(x, axis, _clamped(start, whole - size), size)
    return x


def update_from(x: Value, starts: Sequence[Start], source: Value) -> Value:
    """The slab along the first axis that `source` doesn't fill is updated, and then put back."""
    if 0 in source.shape:
        return x
    axis = next((i for i in range(x.rank) if source.shape[i] < x.shape[i]), None)
    if axis is None:
        return source
    start = _clamped(starts[axis], x.shape[axis] - source.shape[axis])
    if source.shape[axis + 1 :] != x.shape[axis + 1 :]:
        source = update_from(_slice_axis(x, axis, start, source.shape[axis]), starts, source)
    if isinstance(start, int):
        start = constant(x.graph, np.array(start, np.int64))
    return c.update_at(x, axis, start, source)


def _starts(op: Op, starts: Sequence[Value]) -> list[Start]:
    numbers = map(constants.known, op.node.operands[len(op.node.operands) - len(starts) :])
    return [x if n is None else int(n) for x, n in zip(starts, numbers, strict=True)]


@translates("dynamic_slice", on_complex="by parts")
def _dynamic_slice(op: Op, x: Value, *starts: Value) -> Value:
    return slice_from(x, _starts(op, starts), op.shape)


@translates("dynamic_update_slice", on_complex="by parts")
def _dynamic_update_slice(op: Op, x: Value, source: Value, *starts: Value) -> Value:
    return update_from(x, _starts(op, starts), source)
