"""Views, joins and padding, and the ops that write into a view."""

import itertools
import math
from collections.abc import Callable, Sequence

from gradplan import Unsupported, c
from gradplan.c import Value
from gradplan.torch import hints, tensors
from gradplan.torch.ops.table import Op, aten, prims, pull_back, translates, with_axis

END = 2**63 - 1

# ---- Views ----


@translates(aten.view.default, aten._unsafe_view, aten._reshape_alias, prims.reshape)
def reshape(op: Op, x: Value, size: list[int], strides: object = None) -> Value:
    return c.reshape(x, size)


@translates(aten.expand)
def expand(op: Op, x: Value, size: list[int], implicit: bool) -> Value:
    return c.expand(x, size)


@translates(prims.broadcast_in_dim)
def broadcast_in_dim(op: Op, x: Value, size: list[int], axes: list[int]) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    return c.expand(c.reshape(x, [sizes.get(axis, 1) for axis in range(len(size))]), size)


@translates(aten.permute, prims.transpose)
def permute(op: Op, x: Value, order: list[int]) -> Value:
    return c.permute(x, order)


@translates(aten.t, aten.transpose.int)
def transpose(op: Op, x: Value, a: int = 0, b: int = -1) -> Value:
    return c.transpose(x, a, b) if x.rank > 1 else x


@translates(aten.unsqueeze)
def unsqueeze(op: Op, x: Value, axis: int) -> Value:
    return c.unsqueeze(x, axis)


@translates(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, prims.squeeze)
def squeeze(op: Op, x: Value, axes: int | Sequence[int] | None = None) -> Value:
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    dropped = {axis % max(x.rank, 1) for axis in listed}
    return c.reshape(x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in dropped])


@translates(prims.collapse_view, prims.collapse)
def collapse(op: Op, x: Value, first: int, last: int) -> Value:
    return c.flatten(with_axis(x), first, last)


@translates(prims.split_dim)
def split_dim(op: Op, x: Value, axis: int, outer: int) -> Value:
    return c.reshape(x, [*x.shape[:axis], outer, x.shape[axis] // outer, *x.shape[axis + 1 :]])


@translates(aten.select.int)
def select(op: Op, x: Value, axis: int, index: int) -> Value:
    return c.select(x, axis, index)


@translates(aten.slice.Tensor)
def slice_(op: Op, x: Value, axis: int, start: int | None, stop: int | None, step: int) -> Value:
    return c.slice(x, axis, start or 0, END if stop is None else stop, step)


@translates(aten.split_with_sizes, aten.unsafe_split_with_sizes)
def split_with_sizes(op: Op, x: Value, sizes: list[int], axis: int) -> list[Value]:
    return c.split(x, axis, sizes)


@translates(aten.split.Tensor, aten.unsafe_split.Tensor)
def split(op: Op, x: Value, size: int, axis: int) -> list[Value]:
    starts = range(0, max(x.shape[axis], 1), max(size, 1))
    return [c.slice(x, axis, start, start + size, 1) for start in starts]


@translates(aten.unbind.int)
def unbind(op: Op, x: Value, axis: int) -> list[Value]:
    return [c.select(x, axis, index) for index in range(x.shape[axis])]


def _to_the_end(x: Value, *axes: int) -> tuple[Value, list[int]]:
    """x with these axes last, and the order that undoes that."""
    moved = [axis % x.rank for axis in axes]
    order = [axis for axis in range(x.rank) if axis not in moved] + moved
    return c.permute(x, order), [order.index(axis) for axis in range(x.rank)]


@translates(aten.diagonal.default)
def diagonal(op: Op, x: Value, offset: int, first: int, second: int) -> Value:
    x, _ = _to_the_end(x, first, second)
    row, column, (rows, columns) = max(-offset, 0), max(offset, 0), x.shape[-2:]
    count, start = max(min(rows - row, columns - column), 0), row * columns + column
    return c.slice(c.flatten(x, -2, -1), -1, start, start + count * (columns + 1), columns + 1)


@translates(aten.unfold)
def unfold(op: Op, x: Value, axis: int, size: int, step: int) -> Value:
    if not x.rank:
        return c.expand(x, [size])
    if not size:
        shape = [*x.shape, 0]
        shape[axis % x.rank] = x.shape[axis] // step + 1
        return op.full(shape, 0)
    moved, back = _to_the_end(x, axis)
    return c.permute(c.windows(moved, [size], {"stride": [step]}), [*back, x.rank])


def _places(op: Op, x: Value, size: list[int], stride: list[int], offset: int | None) -> Value:
    """Where a strided view's elements are in x, which must be all of the memory that it views."""
    root = op.node.args[0]
    if not hints.fills_its_memory(root.meta["val"]) or (
        offset is not None and hints.is_given(root)
    ):
        raise Unsupported("the strides may reach memory beyond the tensor")
    places = op.full([], offset or 0, c.I64)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        places = places + op.iota(count, len(size) - axis - 1) * step
    return places


def _memory(op: Op, x: Value) -> Value:
    stored = tensors.to_memory(x, hints.strides(op.node.args[0].meta["val"]))
    return c.reshape(stored, [math.prod(x.shape)])


@translates(aten.as_strided, prims.as_strided)
def as_strided(op: Op, x: Value, size: list[int], stride: list[int], offset: int | None) -> Value:
    return c.index_select(_memory(op, x), 0, _places(op, x, size, stride, offset))


# ---- Writing into a view ----


def _spread(op: Op, view: Callable[[Value], Value], source: Value, shape: Sequence[int]) -> Value:
    """Zeros of `shape`, with `source` in the place of `view`; summed where that overlaps."""
    zeros = op.full(shape, 0, source.dtype)
    return pull_back(view, source, zeros)[0]


def _put_slice(op: Op, x: Value, source: Value, axis: int, places: range) -> Value:
    size, rank = x.shape[axis], x.rank
    if not places:
        return x
    shape = [len(places) if i == axis % rank else n for i, n in enumerate(x.shape)]
    source = c.expand(op.tensor(source), shape)
    if places.step != 1:
        return c.index_put(x, [axis], [op.iota(len(places)) * places.step + places.start], source)
    if len(places) == size:
        return source
    before, after = c.slice(x, axis, 0, places.start, 1), c.slice(x, axis, places.stop, END, 1)
    return c.concat([before, source, after], axis)


@translates(aten.slice_scatter)
def slice_scatter(
    op: Op, x: Value, source: Value, axis: int, start: int | None, stop: int | None, step: int
) -> Value:
    return _put_slice(op, x, source, axis, range(x.shape[axis])[start:stop:step])


@translates(aten.select_scatter)
def select_scatter(op: Op, x: Value, source: Value, axis: int, index: int) -> Value:
    index %= x.shape[axis]
    return _put_slice(op, x, c.unsqueeze(source, axis), axis, range(index, index + 1))


@translates(aten.diagonal_scatter)
def diagonal_scatter(
    op: Op, x: Value, source: Value, offset: int, first: int, second: int
) -> Value:
    x, back = _to_the_end(x, first, second)
    steps = op.iota(source.shape[-1])
    places = [steps + max(-offset, 0), steps + max(offset, 0)]
    return c.permute(c.index_put(x, [-2, -1], places, op.tensor(source)), back)


@translates(aten.as_strided_scatter, prims.as_strided_scatter)
def as_strided_scatter(
    op: Op, x: Value, source: Value, size: list[int], stride: list[int], offset: int | None
) -> Value:
    places = _places(op, x, size, stride, offset)
    memory = c.index_put(_memory(op, x), [0], [places], op.tensor(source))
    order = tensors.memory_order(hints.strides(op.node.args[0].meta["val"]))
    stored = c.reshape(memory, [x.shape[axis] for axis in order])
    return c.permute(stored, [order.index(axis) for axis in range(x.rank)])


@translates(aten.slice_backward)
def slice_backward(
    op: Op, grad: Value, shape: list[int], axis: int, start: int, stop: int, step: int
) -> Value:
    return _spread(op, lambda x: slice_(op, x, axis, start, stop, step), grad, shape)


@translates(aten.select_backward)
def select_backward(op: Op, grad: Value, shape: list[int], axis: int, index: int) -> Value:
    return _spread(op, lambda x: c.select(x, axis, index), grad, shape)


@translates(aten.diagonal_backward)
def diagonal_backward(op: Op, grad: Value, shape: list[int], *where: int) -> Value:
    return _spread(op, lambda x: diagonal(op, x, *where), grad, shape)


@translates(aten.unfold_backward)
def unfold_backward(op: Op, grad: Value, shape: list[int], *window: int) -> Value:
    return _spread(op, lambda x: unfold(op, x, *window), grad, shape)


# ---- Joining and rearranging ----


@translates(aten.cat.default, prims.cat)
def cat(op: Op, parts: list[Value], axis: int) -> Value:
    kept = [op.tensor(part) for part in parts if part.shape != (0,)]  # [0] joins any shape
    return c.concat(kept, axis) if kept else parts[0]


@translates(aten.stack)
def stack(op: Op, parts: list[Value], axis: int) -> Value:
    return c.stack([op.tensor(part) for part in parts], axis)


@translates(aten.repeat)
def repeat(op: Op, x: Value, counts: list[int]) -> Value:
    return c.tile(x, counts)


@translates(aten.flip, prims.rev)
def flip(op: Op, x: Value, axes: list[int]) -> Value:
    return c.flip(x, axes) if axes and x.rank else x


@translates(aten.roll)
def roll(op: Op, x: Value, shifts: list[int], axes: list[int]) -> Value:
    y = with_axis(x) if axes else c.reshape(x, [math.prod(x.shape)])
    for shift, axis in zip(shifts, axes or [0], strict=True):
        y = c.roll(y, axis, shift)
    return c.reshape(y, x.shape)


translates(aten.tril)(lambda op, x, diagonal: c.tril(x, diagonal))
translates(aten.triu)(lambda op, x, diagonal: c.triu(x, diagonal))

# ---- Padding. The amounts are pairs, from the last axis back. ----


def _sides(amounts: list[int]) -> list[tuple[int, int, int]]:
    return list(zip(itertools.count(-1, -1), amounts[::2], amounts[1::2]))


@translates(aten.constant_pad_nd)
def pad(op: Op, x: Value, amounts: list[int], fill: float) -> Value:
    for axis, before, after in _sides(amounts):
        x = c.pad(x, axis, before, after, fill)
    return x


def _pad_edges(x: Value, amounts: list[int], mode: c.PadMode) -> Value:
    for axis, before, after in _sides(amounts):
        x = c.pad_edges(x, axis, max(before, 0), max(after, 0), mode)
        x = c.pad(x, axis, min(before, 0), min(after, 0), 0)
    return x


def _add_edge_padding(name: str, mode: c.PadMode) -> None:
    @translates(*(getattr(aten, f"{name}_pad{rank}d") for rank in (1, 2, 3)))
    def forward(op: Op, x: Value, amounts: list[int]) -> Value:
        return _pad_edges(x, amounts, mode)

    @translates(*(getattr(aten, f"{name}_pad{rank}d_backward") for rank in (1, 2, 3)))
    def backward(op: Op, grad: Value, x: Value, amounts: list[int]) -> Value:
        return pull_back(lambda x: _pad_edges(x, amounts, mode), grad, x)[0]


_add_edge_padding("reflection", c.PAD_REFLECT)
_add_edge_padding("replication", c.PAD_REPLICATE)
