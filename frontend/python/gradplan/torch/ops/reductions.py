"""Reductions, running totals and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.torch.ops.table import (
    FLOATS,
    Op,
    aten,
    cast,
    prims,
    translates,
    widen,
    with_axis,
)

Axes = int | Sequence[int] | None


def _axes(x: Value, axes: Axes) -> Sequence[int]:
    """None, and an empty list, stand for all."""
    return [] if axes is None or not x.rank else [axes] if isinstance(axes, int) else axes


def _reduction(over: Callable[..., Value]) -> Callable[..., Value]:
    def translation(op: Op, x: Value, axes: Axes = None, keepdim: bool = False) -> Value:
        return over(cast(x, op.dtype), _axes(x, axes), keepdim)

    return translation


def _listed_only(over: Callable[..., Value]) -> Callable[..., Value]:
    """For the ops in which an empty list is no axis."""
    reduce = _reduction(over)

    def translation(op: Op, x: Value, axes: Axes = None, keepdim: bool = False, **_: Any) -> Value:
        return x if axes in ([], ()) else reduce(op, x, axes, keepdim)

    return translation


translates(aten.sum.default, aten.sum.dim_IntList)(_reduction(c.sum_over))
translates(aten.mean.default, aten.mean.dim)(_reduction(c.mean_over))
translates(aten.prod.default, aten.prod.dim_int)(_reduction(c.product_over))
translates(aten.amax, aten.max.default)(_reduction(c.max_over))
translates(aten.amin, aten.min.default)(_reduction(c.min_over))
translates(aten.logsumexp.default)(_reduction(c.logsumexp_over))
translates(prims.sum)(_listed_only(c.sum_over))
translates(prims.prod)(_listed_only(c.product_over))
translates(prims.amax)(_listed_only(c.max_over))
translates(prims.amin)(_listed_only(c.min_over))


def _logical(over: Callable[..., Value]) -> Callable[..., Value]:
    reduce = _listed_only(over)
    return lambda op, x, *args: reduce(op, cast(x, c.BOOL), *args)


translates(aten.any.default, aten.any.dim, aten.any.dims)(_logical(c.max_over))
translates(aten.all.default, aten.all.dim, aten.all.dims)(_logical(c.min_over))


def _add_extreme(name: str, position_over: Callable[..., Value]) -> None:
    @translates(getattr(aten, f"arg{name}"))
    def position(op: Op, x: Value, axis: int | None, keepdim: bool) -> Value:
        x = with_axis(x)
        return position_over(x, range(x.rank) if axis is None else [axis], keepdim)

    @translates(getattr(aten, name).dim)
    def with_position(op: Op, x: Value, axis: int, keepdim: bool) -> list[Value]:
        at = position_over(with_axis(x), [axis], True)
        found = [c.gather(with_axis(x), axis, at), at]  # the first of equals gets the gradient
        return found if keepdim else [c.squeeze(each, axis) for each in found]


_add_extreme("max", c.argmax_over)
_add_extreme("min", c.argmin_over)


@translates(aten.var.correction)
def variance(
    op: Op, x: Value, axes: Axes, correction: float | None, keepdim: bool = False
) -> Value:
    return c.variance_over(
        widen(x), _axes(x, axes), keepdim, 1 if correction is None else correction
    )


@translates(prims.var)
def listed_variance(op: Op, x: Value, axes: Axes, correction: float | None, **_: Any) -> Value:
    return variance(op, x, axes, correction)


@translates(aten.var_mean.correction)
def variance_and_mean(op: Op, x: Value, axes: Axes, **how: Any) -> tuple[Value, Value]:
    return variance(op, x, axes, **how), c.mean_over(widen(x), _axes(x, axes), how["keepdim"])


@translates(aten.linalg_vector_norm)
def vector_norm(op: Op, x: Value, order: float, axes: Axes, keepdim: bool) -> Value:
    x, over = widen(cast(x, op.dtype)), (_axes(x, axes), keepdim)
    if order == 2:
        return c.norm_over(x, *over)
    if order == 0:
        return c.sum_over(c.ne(x, 0), *over)
    if math.isinf(order):
        return (c.max_over if order > 0 else c.min_over)(c.abs(x), *over)
    return c.pow(c.sum_over(c.pow(c.abs(x), order), *over), 1 / order)


# ---- Running totals ----


def _running(total: Callable[[Value, int], Any]) -> Callable[..., Any]:
    return lambda op, x, axis: total(with_axis(cast(x, op.dtype)), axis)


translates(aten.cumsum.default)(_running(c.cumsum))
translates(aten.cumprod.default)(_running(c.cumprod))
translates(aten.cummax.default)(_running(c.cummax))
translates(aten.cummin.default)(_running(c.cummin))
translates(aten.logcumsumexp.default)(_running(c.logcumsumexp))

# ---- Sorting ----


@translates(aten.sort.default, aten.sort.stable)
def sort(op: Op, x: Value, dim: int, descending: bool, stable: object = None) -> Any:
    return c.sort(with_axis(x), dim, descending)


@translates(aten.topk)
def topk(op: Op, x: Value, k: int, axis: int, largest: bool, in_order: bool) -> Any:
    return (c.top_k if largest else c.bottom_k)(with_axis(x), k, axis)


def _ranked(x: Value, axis: int, rank: Value, keepdim: bool) -> list[Value]:
    """The element that has this place in ascending order, and its position."""
    found = [c.gather(each, axis, rank) for each in c.sort(x, axis, False)]
    return found if keepdim else [c.squeeze(each, axis) for each in found]


@translates(aten.kthvalue.default)
def kthvalue(op: Op, x: Value, k: int, axis: int, keepdim: bool) -> list[Value]:
    x = with_axis(x)
    shape = [1 if i == axis % x.rank else size for i, size in enumerate(x.shape)]
    return _ranked(x, axis, op.full(shape, k - 1, c.I64), keepdim)


def _add_median(name: str, skips_nan: bool) -> None:
    @translates(getattr(aten, name).dim)
    def along_axis(op: Op, x: Value, axis: int, keepdim: bool) -> list[Value]:
        x = with_axis(x)
        numbers = c.sum_over(c.eq(x, x), [axis], True)  # they sort before the NaNs
        middle = c.maximum(numbers - 1, 0) / 2
        rank = middle if skips_nan else c.where(numbers < x.shape[axis], numbers, middle)
        return _ranked(x, axis, rank, keepdim)

    @translates(getattr(aten, name).default)
    def of_all(op: Op, x: Value) -> Value:
        if 0 in x.shape:
            return op.full([], math.nan if x.dtype in FLOATS else 0)
        return along_axis(op, c.reshape(x, [-1]), 0, False)[0]


_add_median("median", skips_nan=False)
_add_median("nanmedian", skips_nan=True)


@translates(aten.searchsorted)
def searchsorted(
    op: Op,
    line: Value,
    x: Value | float,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    dtype = op.common_dtype()
    line, x = op.tensor(line, dtype), op.tensor(x, dtype)
    if sorter is not None:
        line = c.gather(line, -1, sorter)
    return c.searchsorted(line, x, right or side == "right")


@translates(aten.bucketize)
def bucketize(op: Op, x: Value | float, bounds: Value, **how: bool) -> Value:
    return searchsorted(op, bounds, x, how["out_int32"], how["right"])
