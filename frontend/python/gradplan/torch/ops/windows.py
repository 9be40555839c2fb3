"""Convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradplan import Unsupported, c
from gradplan.c import Value
from gradplan.torch.ops.table import FLOATS, Op, aten, pull_back, translates, widen

# ---- Convolution ----


@translates(aten.convolution)
def convolution(
    op: Op,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Value:
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if not transposed:
        return c.conv_with(x, weight, bias, options)
    return c.conv_transpose_with(x, weight, bias, {**options, "output_padding": output_padding})


@translates(aten.convolution_backward)
def convolution_backward(
    op: Op, grad: Value, x: Value, weight: Value, bias_shape: object, *how: Any
) -> list[Value]:
    grads = pull_back(
        lambda x, weight: convolution(op, x, weight, None, *how[:-1]), grad, x, weight
    )
    return [*grads, c.sum_over(grad, [0, *range(2, grad.rank)], False)]


# ---- Pooling ----


class Window(NamedTuple):
    size: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields[1:]}


def _window(rank: int, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> Window:
    def each(sizes: int | Sequence[int]) -> list[int]:
        return ([sizes] * rank if isinstance(sizes, int) else list(sizes) * rank)[:rank]

    return Window(each(size), each(stride or size), each(padding), each(dilation), ceil)


def _batched(pool: Callable[[Value], Value], x: Value, rank: int) -> Value:
    """PyTorch's pools also take a single image."""
    return pool(x) if x.rank == rank + 2 else c.squeeze(pool(c.unsqueeze(x, 0)), 0)


def _taps(x: Value, w: Window, positions: Sequence[int]) -> Value:
    """[..., positions..., taps], with zeros for the padding."""
    lengths = x.shape[-len(w.size) :]
    after = [
        max((count - 1) * stride + dilation * (size - 1) + 1 - length - padding, 0)
        for count, length, size, stride, padding, dilation in zip(
            positions, lengths, w.size, w.stride, w.padding, w.dilation, strict=True
        )
    ]
    options = {"stride": w.stride, "padding": w.padding, "dilation": w.dilation}
    taps = c.windows(x, w.size, {**options, "padding_after": after})
    return c.flatten(taps, -len(w.size), -1)


def _places(op: Op, lengths: Sequence[int]) -> Value:
    return c.reshape(op.iota(math.prod(lengths)), lengths)


def _add_pools(rank: int) -> None:
    def op_named(name: str) -> Any:
        return getattr(aten, name.replace("Nd", f"{rank}d"))

    def max_pool(x: Value, *how: Any) -> Value:
        w = _window(rank, *how)
        return _batched(lambda x: c.max_pool(x, w.size, w.options()), x, rank)

    @translates(op_named("max_poolNd_with_indices"))
    def max_pool_with_indices(op: Op, x: Value, *how: Any) -> tuple[Value, Value | None]:
        y, w = max_pool(x, *how), _window(rank, *how)
        if not op.needs(1):
            return y, None
        taps = _taps(x, w, y.shape[-rank:])
        places = _taps(_places(op, x.shape[-rank:]) + 1, w, y.shape[-rank:]) - 1
        wins = (places >= 0) & (c.eq(taps, c.unsqueeze(y, -1)) | c.ne(taps, taps))
        return y, c.min_over(c.where(wins, places, math.prod(x.shape)), [-1], False)

    @translates(op_named("max_poolNd_with_indices_backward"))
    def max_pool_backward(
        op: Op,
        grad: Value,
        x: Value,
        size: Any,
        step: Any,
        pad: Any,
        gaps: Any,
        ceil: bool,
        _at: None,
    ) -> Value:
        return pull_back(lambda x: max_pool(x, size, step, pad, gaps, ceil), grad, x)[0]

    @translates(op_named("avg_poolNd"))
    def avg_pool(
        op: Op, x: Value, size: Any, step: Any, pad: Any, ceil: bool, with_pad: bool, divisor: Any
    ) -> Value:
        if x.dtype not in FLOATS:
            raise Unsupported("of integers")
        w = _window(rank, size, step, pad, 1, ceil)
        options = {**w.options(), "exclude_padding": not with_pad}
        y = _batched(lambda x: c.avg_pool(x, w.size, options), x, rank)
        if divisor is None:
            return y
        return c.sum_over(_taps(widen(x), w, y.shape[-rank:]), [-1], False) / divisor

    @translates(op_named("avg_poolNd_backward"))
    def avg_pool_backward(op: Op, grad: Value, x: Value, *how: Any) -> Value:
        return pull_back(lambda x: avg_pool(op, x, *how), grad, x)[0]

    @translates(op_named("_adaptive_avg_poolNd"))
    def adaptive_avg_pool(op: Op, x: Value, positions: Sequence[int]) -> Value:
        return _batched(lambda x: c.adaptive_avg_pool(x, positions), x, rank)

    @translates(op_named("_adaptive_avg_poolNd_backward"))
    def adaptive_avg_pool_backward(op: Op, grad: Value, x: Value) -> Value:
        return pull_back(lambda x: adaptive_avg_pool(op, x, grad.shape[-rank:]), grad, x)[0]

    @translates(op_named("adaptive_max_poolNd"))
    def adaptive_max_pool(op: Op, x: Value, positions: list[int]) -> tuple[Value, Value | None]:
        if not op.needs(1):
            return _batched(lambda x: c.adaptive_max_pool(x, positions), x, rank), None
        # An axis at a time, from the first, whose taps are whole rows. The least place wins a tie.
        beyond = math.prod(x.shape[-rank:])
        dtype = c.I32 if beyond < 2**31 else c.I64
        places = c.cast(_places(op, x.shape[-rank:]), dtype)
        for axis in range(-rank, 0):
            length, count = x.shape[axis], positions[axis]
            starts, stops = (op.iota(count, 1) * length + n for n in (0, length - 1))
            widest = -(-(length - math.gcd(length, count)) // count) + 1
            taps = c.minimum(starts / count + op.iota(widest), stops / count)
            taps, places = (c.index_select(each, axis, taps) for each in (x, places))
            x = c.max_over(taps, [axis], False)
            wins = c.eq(taps, c.unsqueeze(x, axis)) | c.ne(taps, taps)
            places = c.min_over(c.where(wins, places, beyond), [axis], False)
        return x, places

    @translates(op_named("adaptive_max_poolNd_backward"))
    def adaptive_max_pool_backward(op: Op, grad: Value, x: Value, places: Value) -> Value:
        flat = [c.flatten(each, -rank, -1) for each in (op.full(x.shape, 0), places, grad)]
        return c.reshape(c.scatter_add(flat[0], -1, flat[1], flat[2]), x.shape)


_add_pools(2)
_add_pools(3)

# ---- Windows as tensors ----


@translates(aten.im2col)
def im2col(op: Op, x: Value, size: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    return _batched(lambda x: c.unfold(x, size, options), x, 2)


@translates(aten.col2im)
def col2im(
    op: Op, x: Value, lengths: Any, size: Any, dilation: Any, pad: Any, stride: Any
) -> Value:
    options = {"stride": stride, "padding": pad, "dilation": dilation}
    return _batched(lambda x: c.fold(widen(x), lengths, size, options), x, 1)
