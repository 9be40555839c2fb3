"""dot_general and convolution, of any dtype."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from jaxlib.mlir.dialects import stablehlo

from gradplan import c
from gradplan.c import Value
from gradplan.calling import MAX_RANK
from gradplan.errors import Unsupported
from gradplan.jax.ops.movement import pad_axis
from gradplan.jax.ops.table import Op, translates
from gradplan.jax.ops.windows import MOST_SPATIAL_AXES, Window, read_windows, window_options
from gradplan.jax.tensors import (
    FLOATS,
    Complex,
    Tensor,
    by_parts,
    cast,
    grouped,
    others,
    permute,
    reshape,
    unpermute,
)


def _bilinear(op: Op, product: Callable[[Value, Value], Value], a: Tensor, b: Tensor) -> Tensor:
    """The operands take the result's dtype first, unless that is a narrower float than theirs."""

    def real(x: Value, y: Value) -> Value:
        floats = [dtype for dtype in (op.dtype, x.dtype, y.dtype) if dtype in FLOATS]
        dtype = max(floats, key=c.dtype_size) if op.dtype in FLOATS else op.dtype
        return cast(product(cast(x, dtype), cast(y, dtype)), op.dtype)

    if isinstance(a, Complex) and isinstance(b, Complex):
        return Complex(real(a.re, b.re) - real(a.im, b.im), real(a.re, b.im) + real(a.im, b.re))
    return by_parts(real, a, b)


def _matmul(a: Value, b: Value) -> Value:
    """[..., m, k] x [..., k, n]. Integers wrap."""
    if a.dtype in FLOATS:
        return a @ b
    a, b = c.unsqueeze(a, -1), c.unsqueeze(b, -3)
    if a.dtype == c.BOOL:
        return c.max_over(a & b, [-2], False)
    return cast(c.sum_over(a * b, [-2], False), a.dtype)


@translates("dot_general", on_complex="too")
def _dot_general(op: Op, a: Tensor, b: Tensor) -> Tensor:
    axes = stablehlo.DotDimensionNumbers(op.node.attribute("dot_dimension_numbers"))
    a_batch, a_summed = axes.lhs_batching_dimensions, axes.lhs_contracting_dimensions
    b_batch, b_summed = axes.rhs_batching_dimensions, axes.rhs_contracting_dimensions

    def batches(listed: list[int]) -> list[list[int]]:
        return [[axis] for axis in listed] if len(listed) + 3 <= MAX_RANK else [listed]

    def product(x: Value, y: Value) -> Value:
        x = grouped(x, *batches(a_batch), others(x.rank, a_batch, a_summed), a_summed)
        y = grouped(y, *batches(b_batch), b_summed, others(y.rank, b_batch, b_summed))
        return reshape(x * y if not a_summed and x.dtype != c.BOOL else _matmul(x, y), op.shape)

    return _bilinear(op, product, a, b)


# ---- Convolution, of x[n, c, length...] and w[o, c / groups, size...] ----


def _transposed_convolution(x: Value, w: Value, windows: Sequence[Window], groups: int) -> Value:
    """One of a dilated x, with a stride of 1, which then multiplies no zeros."""
    outputs, channels, *sizes = w.shape
    w = c.transpose(reshape(w, [groups, outputs // groups, channels, *sizes]), 1, 2)
    w = c.flip(reshape(w, [groups * channels, outputs // groups, *sizes]), range(2, x.rank))
    crops = [[v.dilation * (v.size - 1) - edge for edge in (v.low, v.high)] for v in windows]
    options = {
        "stride": [v.spread for v in windows],
        "dilation": [v.dilation for v in windows],
        "padding": [max(low, 0) for low, _ in crops],
        "padding_after": [max(high, 0) for _, high in crops],
        "groups": groups,
    }
    y = c.conv_transpose_with(x, w, None, options)
    for axis, (low, high) in enumerate(crops, 2):
        y = pad_axis(y, axis, max(-low, 0), max(-high, 0), 0, 0)
    return y


def _convolution_of_integers(x: Value, w: Value, windows: Sequence[Window], groups: int) -> Value:
    n, channels, *lengths = x.shape
    sizes = [v.size for v in windows]
    patches = c.windows(reshape(x, [n * channels, *lengths]), sizes, window_options(windows))
    positions = patches.shape[1 : 1 + len(sizes)]
    shape = [n, groups, channels // groups, math.prod(positions), math.prod(sizes)]
    patches = grouped(reshape(patches, shape), [0], [1], [2, 4], [3])
    y = _matmul(reshape(w, [groups, w.shape[0] // groups, patches.shape[2]]), patches)
    return reshape(y, [n, w.shape[0], *positions])


def _convolve(x: Value, w: Value, windows: Sequence[Window], groups: int) -> Value:
    if not windows:
        y = _convolve(c.unsqueeze(x, 2), c.unsqueeze(w, 2), [Window()], groups)
        return c.squeeze(y, 2)
    is_float = x.dtype in FLOATS
    are_simple = all(v.stride == 1 and min(v.low, v.high) >= 0 for v in windows)
    if is_float and are_simple and any(v.spread > 1 for v in windows):
        return _transposed_convolution(x, w, windows, groups)
    edges = []
    for axis, v in enumerate(windows, 2):
        is_kept = is_float and min(v.low, v.high) >= 0  # for the convolution to add
        edges.append((v.low, v.high) if is_kept else (0, 0))
        x = (v._replace(low=0, high=0) if is_kept else v).pad(x, axis, 0)
    if not is_float:
        return _convolution_of_integers(x, w, windows, groups)
    low, high = zip(*edges, strict=True)
    options = {**window_options(windows), "padding": low, "padding_after": high, "groups": groups}
    return c.conv_with(x, w, None, options)


def _convolution_in_any_order(op: Op, x: Value, w: Value) -> Value:
    node = op.node
    axes = stablehlo.ConvDimensionNumbers(node.attribute("dimension_numbers"))
    x_order = [axes.input_batch_dimension, axes.input_feature_dimension]
    w_order = [axes.kernel_output_feature_dimension, axes.kernel_input_feature_dimension]
    y_order = [axes.output_batch_dimension, axes.output_feature_dimension]
    x = permute(x, x_order + axes.input_spatial_dimensions)
    w = permute(w, w_order + axes.kernel_spatial_dimensions)
    if x.rank - 2 > MOST_SPATIAL_AXES:
        raise Unsupported(f"it has {x.rank - 2} spatial axes, but the limit is {MOST_SPATIAL_AXES}")
    if 0 in x.shape or 0 in w.shape:
        return c.full(op.graph, x.dtype, op.shape, 0)
    if reverse := [i for i, flips in enumerate(node.numbers("window_reversal"), 2) if flips]:
        w = c.flip(w, reverse)

    groups = node.number("feature_group_count")
    if node.number("batch_group_count") > 1:  # each part of the batch becomes a group of channels
        groups = node.number("batch_group_count")
        n, channels, *lengths = x.shape
        x = c.transpose(reshape(x, [groups, n // groups, channels, *lengths]), 0, 1)
        x = reshape(x, [n // groups, groups * channels, *lengths])
    windows = read_windows(node, w.shape[2:], "rhs_dilation", "lhs_dilation")
    return unpermute(_convolve(x, w, windows, groups), y_order + axes.output_spatial_dimensions)


@translates("convolution", on_complex="too")
def _convolution(op: Op, x: Tensor, w: Tensor) -> Tensor:
    return _bilinear(op, partial(_convolution_in_any_order, op), x, w)
