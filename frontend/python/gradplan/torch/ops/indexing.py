"""Reading and writing at places that tensors give."""

import math
from collections.abc import Callable
from typing import Any

from gradplan import Unsupported, c
from gradplan.c import Value
from gradplan.torch.ops.table import (
    FLOATS,
    Op,
    aten,
    cast,
    pull_back,
    translates,
    widen,
    with_axis,
)

COMBINERS = {
    **dict.fromkeys(["sum", "add", "mean"], c.COMBINE_ADD),
    **dict.fromkeys(["prod", "multiply"], c.COMBINE_MUL),
    "amax": c.COMBINE_MAX,
    "amin": c.COMBINE_MIN,
}

# ---- x[i, :, j] ----


def _indexed(indices: list[Value | None]) -> tuple[list[int], list[Value]]:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (c.BOOL, c.U8) for index in given.values()):
        raise Unsupported("a mask selects a number of elements that depends on data")
    return list(given), [cast(index, c.I64) for index in given.values()]


@translates(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(op: Op, x: Value, indices: list[Value | None]) -> Value:
    return c.index(x, *_indexed(indices), {"from_end": True})


@translates(aten.index_put.default, aten._unsafe_index_put)
def index_put(op: Op, x: Value, indices: list[Value | None], source: Value, add: bool) -> Value:
    source, given = op.tensor(source), [i for i in indices if i is not None]
    if len(given) == 1 and given[0].dtype == c.BOOL and math.prod(source.shape) == 1:
        after = x.rank - [i is None for i in indices].index(False) - given[0].rank
        mask, source = c.reshape(given[0], [*given[0].shape] + [1] * after), c.reshape(source, [])
        return c.where(mask, cast(widen(x) + widen(source), x.dtype) if add else source, x)
    axes, places = _indexed(indices)
    rank = x.rank - len(axes) + max(place.rank for place in places)
    source = c.reshape(source, source.shape[max(source.rank - rank, 0) :])
    if not add:
        return c.index_put(x, axes, places, source, {"from_end": True})
    options = {"from_end": True, "combine": c.COMBINE_ADD}
    return c.index_put(widen(x), axes, places, widen(source), options)


def _ranks(mask: Value) -> Value:
    """For each element of a mask, in row-major order, how many before it are set."""
    flat = c.reshape(mask, [math.prod(mask.shape)])
    return c.cumsum(flat, 0) - cast(flat, c.I64)


@translates(aten.masked_scatter)
def masked_scatter(op: Op, x: Value, mask: Value, source: Value) -> Value:
    if 0 in source.shape:
        raise Unsupported("from an empty tensor")
    mask = c.expand(mask, c.where(mask, x, x).shape)
    places = c.where(mask, c.reshape(_ranks(mask), mask.shape), 0)
    return c.where(mask, c.index_select(c.reshape(source, [-1]), 0, places), x)


@translates(aten.masked_scatter_backward)
def masked_scatter_backward(op: Op, grad: Value, mask: Value, shape: list[int]) -> Value:
    return pull_back(lambda x: masked_scatter(op, grad, mask, x), grad, op.full(shape, 0))[0]


# ---- Along one axis ----


@translates(aten.gather.default)
def gather(op: Op, x: Value, axis: int, index: Value, sparse_grad: bool) -> Value:
    if 0 in index.shape:
        return op.full(index.shape, 0)
    return c.reshape(c.gather(with_axis(x), axis, with_axis(index)), index.shape)


@translates(aten.index_select.default)
def index_select(op: Op, x: Value, axis: int, index: Value) -> Value:
    return c.index_select(with_axis(x), axis, with_axis(index))


def _combined(
    op: Op, x: Value, source: Value, put: Callable[..., Value], how: str | None, with_x: bool
) -> Value:
    """`put(x, source, combiner)` under one of PyTorch's reductions."""
    if how is None:
        return put(x, source, c.COMBINE_REPLACE)
    x, source = widen(x), widen(source)
    dtype = x.dtype
    ones = op.full(source.shape, 1, dtype)
    neutral = {c.COMBINE_ADD: 0, c.COMBINE_MUL: 1}.get(COMBINERS[how])
    if not with_x and neutral is not None:  # a place that is written starts from that
        x = c.where(c.ne(put(op.full(x.shape, 0, dtype), ones, c.COMBINE_REPLACE), 0), neutral, x)
    elif not with_x:
        x = put(x, c.stop_gradient(source) if dtype in FLOATS else source, c.COMBINE_REPLACE)
    y = put(x, source, COMBINERS[how])
    if how != "mean":
        return y
    counts = c.maximum(put(op.full(x.shape, with_x, dtype), ones, c.COMBINE_ADD), 1)
    return y / counts if dtype in FLOATS else c.floor_div(y, counts)


@translates(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
@translates(aten.scatter_reduce.two)
def scatter(
    op: Op,
    x: Value,
    axis: int,
    index: Value,
    source: Value | float,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if 0 in index.shape:
        return x
    x, index, values = with_axis(x), cast(with_axis(index), c.I64), op.tensor(source)
    for i, size in enumerate(index.shape if values.rank else []):
        values = c.slice(values, i, 0, size, 1)

    def put(x: Value, values: Value, combine: c.Combiner) -> Value:
        if combine in (c.COMBINE_REPLACE, c.COMBINE_ADD):
            return (c.scatter_add if combine else c.scatter)(x, axis, index, values)
        places = [op.iota(size, x.rank - i - 1) for i, size in enumerate(index.shape)]
        places[axis] = index
        return c.index_put(x, range(x.rank), places, values, {"combine": combine})

    return _combined(op, x, c.expand(values, index.shape), put, reduce, include_self)


@translates(aten.scatter_add.default)
def scatter_add(op: Op, x: Value, axis: int, index: Value, source: Value) -> Value:
    return scatter(op, x, axis, index, source, "add")


@translates(aten.index_copy.default, aten.index_reduce)
def index_reduce(
    op: Op,
    x: Value,
    axis: int,
    index: Value,
    source: Value,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    def put(x: Value, source: Value, combine: c.Combiner) -> Value:
        return c.index_put(x, [axis], [with_axis(index)], source, {"combine": combine})

    return _combined(op, with_axis(x), with_axis(source), put, reduce, include_self)


@translates(aten.index_add.default)
def index_add(op: Op, x: Value, axis: int, index: Value, source: Value, alpha: float) -> Value:
    return index_reduce(op, x, axis, index, widen(source) * alpha, "add")


@translates(aten.put)
def put(op: Op, x: Value, index: Value, source: Value, add: bool) -> Value:
    flat, index, source = (c.reshape(t, [math.prod(t.shape)]) for t in (x, index, source))
    return c.reshape(index_put(op, flat, [index], source, add), x.shape)


# ---- Embeddings ----


@translates(aten.embedding)
def embedding(op: Op, weight: Value, index: Value, padding: int, by_count: bool, *_: Any) -> Value:
    if weight.dtype not in FLOATS or weight.rank != 2:
        return c.index_select(weight, 0, index)
    if padding >= 0:
        return c.padded_embedding_with(index, weight, padding)
    return c.embedding_with(index, weight)


@translates(aten.embedding_dense_backward)
def embedding_backward(
    op: Op, grad: Value, index: Value, count: int, padding: int, by_count: bool
) -> Value:
    grad = widen(grad)
    if by_count:
        counts = c.index_put(op.full([count], 0, grad.dtype), [0], [index], 1, _ADD)
        grad = grad / c.unsqueeze(c.index_select(counts, 0, index), -1)
    weight = op.full([count, grad.shape[-1]], 0, grad.dtype)
    return pull_back(lambda weight: embedding(op, weight, index, padding, False), grad, weight)[0]


_ADD = {"combine": c.COMBINE_ADD}
_BAG_MODES = c.BAG_SUM, c.BAG_MEAN, c.BAG_MAX  # by PyTorch's numbers


def _bags(
    op: Op, weight: Value, index: Value, offsets: Value, mode: int, factors: Any, padding: int
) -> Value:
    """With `include_last_offset` there is one bag too many."""
    options = {"mode": _BAG_MODES[mode], "offsets": offsets, "weights": factors}
    starts, count = op.node.args[2], offsets.shape[0]
    while starts.target is aten.alias.default:
        starts = starts.args[0]
    is_regular = starts.target is aten.arange.start_step and starts.args[0] == 0
    if is_regular and count and starts.args[2] == index.shape[0] / count:  # a 2-D index's
        index = c.reshape(index, [count, starts.args[2]])
        factors = None if factors is None else c.reshape(factors, index.shape)
        options |= {"offsets": None, "weights": factors}
    if padding >= 0:
        options["embedding"] = {"has_padding_index": True, "padding_index": padding}
    return c.embedding_bag_with(index, weight, options)


@translates(aten._embedding_bag, aten._embedding_bag_forward_only)
def embedding_bag(
    op: Op,
    weight: Value,
    index: Value,
    offsets: Value,
    by_count: bool,
    mode: int,
    sparse: bool,
    factors: Value | None,
    has_last_offset: bool,
    padding: int,
) -> list[Value | None]:
    bags = _bags(op, weight, index, offsets, mode, factors, padding)
    return [c.slice(bags, 0, 0, offsets.shape[0] - has_last_offset, 1), None, None, None]


@translates(aten._embedding_bag_backward)
def embedding_bag_backward(
    op: Op,
    grad: Value,
    index: Value,
    offsets: Value,
    _bag_of: None,
    _bag_sizes: None,
    _winners: None,
    count: int,
    by_count: bool,
    mode: int,
    sparse: bool,
    factors: Value | None,
    padding: int,
) -> Value:
    if _BAG_MODES[mode] == c.BAG_MAX or by_count:
        raise Unsupported('of mode "max", or with scale_grad_by_freq')

    def forward(weight: Value) -> Value:
        bags = _bags(op, weight, index, offsets, mode, factors, padding)
        return c.slice(bags, 0, 0, grad.shape[0], 1)

    return pull_back(forward, grad, op.full([count, grad.shape[1]], 0, grad.dtype))[0]
