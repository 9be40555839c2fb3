"""Tensors from nothing. What PyTorch leaves uninitialized is zeros."""

import math
from collections.abc import Callable
from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.torch.ops.table import FLOATS, Op, aten, prims, translates


def _filled(x: float, shape_of: Callable[..., Any]) -> Callable[..., Value]:
    return lambda op, *args: op.full(shape_of(*args), x)


for ops, x, shape_of in (
    ((aten.zeros.default, aten.empty.memory_format, aten.empty_strided), 0, lambda size, *_: size),
    ((aten.empty_permuted, prims.empty_strided, prims.empty_permuted), 0, lambda size, *_: size),
    ((aten._efficientzerotensor,), 0, lambda size: size),
    ((aten.ones.default,), 1, lambda size: size),
    ((aten.zeros_like, aten.empty_like, aten.zero), 0, lambda like: like.shape),
    ((aten.ones_like,), 1, lambda like: like.shape),
    ((aten.new_zeros, aten.new_empty, aten.new_empty_strided), 0, lambda like, size, *_: size),
    ((aten.new_ones,), 1, lambda like, size: size),
):
    translates(*ops)(_filled(x, shape_of))


@translates(aten.full.default)
def full(op: Op, size: list[int], x: float) -> Value:
    return op.full(size, x)


@translates(aten.full_like)
def full_like(op: Op, like: Value, x: float) -> Value:
    return op.full(like.shape, x)


@translates(aten.new_full)
def new_full(op: Op, like: Value, size: list[int], x: float) -> Value:
    return op.full(size, x)


@translates(aten.scalar_tensor, prims.scalar_tensor)
def scalar_tensor(op: Op, x: float) -> Value:
    return op.full([], x)


@translates(prims.iota)
def iota(op: Op, count: int, start: float, step: float) -> Value:
    dtype = c.F64 if op.dtype in FLOATS else c.I64
    return c.iota(op.graph, dtype, count) * op.tensor(step, dtype) + op.tensor(start, dtype)


@translates(aten.arange)
def arange(op: Op, start: float, stop: float | None = None, step: float = 1) -> Value:
    start, stop = (0, start) if stop is None else (start, stop)
    whole = all(isinstance(x, int) for x in (start, stop, step))
    if op.dtype == c.I64 or whole:
        return iota(op, len(range(int(start), int(stop), int(step))), start, step)
    return iota(op, math.ceil((stop - start) / step), start, step)


@translates(aten.eye)
def eye(op: Op, rows: int, columns: int | None = None) -> Value:
    return c.eq(op.iota(rows, 1), op.iota(rows if columns is None else columns))
