"""Reductions over windows: pools, running totals, and the gradient of a max pool."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradplan import c
from gradplan.c import Value
from gradplan.calling import MAX_RANK
from gradplan.errors import Unsupported
from gradplan.jax.module import Node
from gradplan.jax.ops.bodies import ADD, Combiner, accumulated, combiner_of, formula, mapped
from gradplan.jax.ops.movement import pad_axis
from gradplan.jax.ops.table import Op, translates
from gradplan.jax.tensors import (
    FLOATS,
    Tensor,
    by_parts,
    cast,
    others,
    permute,
    reshape,
    unpermute,
)

MOST_SPATIAL_AXES = 3


class Window(NamedTuple):
    """Along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    spread: int = 1  # the operand's own dilation
    low: int = 0
    high: int = 0

    def pad(self, x: Value, axis: int, fill: float) -> Value:
        return pad_axis(x, axis, self.low, self.high, self.spread - 1, fill)


def read_windows(node: Node, sizes: Sequence[int], dilations: str, spreads: str) -> list[Window]:
    """The last two name attributes."""
    columns = (
        node.numbers(name, [1] * len(sizes)) for name in ("window_strides", dilations, spreads)
    )
    padding = node.attribute("padding")
    edges = [(0, 0)] * len(sizes) if padding is None or not sizes else np.array(padding).tolist()
    return [Window(*row, *edge) for *row, edge in zip(sizes, *columns, edges, strict=True)]


def _windows_of(node: Node) -> list[Window]:
    sizes = node.numbers("window_dimensions")
    return read_windows(node, sizes, "window_dilations", "base_dilations")


def window_options(windows: Sequence[Window]) -> dict[str, list[int]]:
    return {"stride": [w.stride for w in windows], "dilation": [w.dilation for w in windows]}


def _taps(x: Value, windows: Sequence[Window], positions: Sequence[int]) -> Iterator[Value]:
    """For each place in a window, the elements of the padded x that are there."""
    for tap in itertools.product(*(range(w.size) for w in windows)):
        y = x
        for axis, (i, w, count) in enumerate(zip(tap, windows, positions, strict=True)):
            if count < x.shape[axis]:
                start = i * w.dilation
                y = c.slice(y, axis, start, start + (count - 1) * w.stride + 1, w.stride)
        yield y


def _padded(x: Value, windows: Sequence[Window], fill: float) -> Value:
    for axis, window in enumerate(windows):
        x = window.pad(x, axis, fill)
    return x


def _is_inside(x: Value, windows: Sequence[Window]) -> Value:
    return _padded(c.full(x.graph, c.BOOL, x.shape, 1), windows, 0)


def _running_axis(windows: Sequence[Window], shape: Sequence[int]) -> tuple[int, bool] | None:
    """The axis, and whether it runs backwards, if these are the windows of a running total."""
    axes = [axis for axis, window in enumerate(windows) if window != Window()]
    if len(axes) != 1:
        return None
    n = shape[axes[0]]
    forms = {Window(n, low=n - 1): (axes[0], False), Window(n, high=n - 1): (axes[0], True)}
    return forms.get(windows[axes[0]])


def _pooled(x: Value, windows: Sequence[Window], combiner: Combiner) -> Value:
    """Up to three axes at a time, since the combiner may take them in any order."""
    dtype, rank = x.dtype, x.rank
    axes = [axis for axis, window in enumerate(windows) if window != Window()]
    at_once = max(min(MOST_SPATIAL_AXES, MAX_RANK - rank), 1)
    fill = combiner.identity if dtype != c.BOOL else combiner.identity > 0
    for first in range(0, len(axes), at_once):
        some = axes[first : first + at_once]
        order = others(rank, some) + some
        x = permute(x, order)
        for axis in range(rank - len(some), rank):
            x = windows[order[axis]].pad(x, axis, fill)
        chosen = [windows[axis] for axis in some]
        x = c.windows(x, [w.size for w in chosen], window_options(chosen))
        x = unpermute(cast(combiner.over(x, range(rank, x.rank), False), dtype), order)
    return x


def _flipped(x: Value, axis: int, backwards: bool) -> Value:
    return c.flip(x, [axis]) if backwards else x


@translates("reduce_window", on_complex="too")
def _reduce_window(op: Op, *operands: Tensor) -> Any:
    """As on XLA's CPU, the initial value is taken once, and the padding is passed over."""
    region, windows = op.node.regions[0], _windows_of(op.node)
    inputs, inits = operands[: len(region.results)], operands[len(region.results) :]
    running = _running_axis(windows, inputs[0].shape)
    axis, backwards = running or (0, False)

    if combiner := combiner_of(region):
        is_plain = combiner.starts_from_identity(op.node.operands[1])

        def total(x: Value, init: Value) -> Value:
            if running:
                x = _flipped(combiner.running(_flipped(x, axis, backwards), axis), axis, backwards)
            x = cast(x, op.dtype) if running else _pooled(x, windows, combiner)
            return x if is_plain else combiner.pair(init, x)

        return by_parts(total, *operands)

    if running:
        terms = [
            by_parts(lambda x: _flipped(c.transpose(x, 0, axis), 0, backwards), x) for x in inputs
        ]
        totals = accumulated(op, region, inits, terms, keeps_all=True)
        return [
            by_parts(lambda x: c.transpose(_flipped(x, 0, backwards), 0, axis), x) for x in totals
        ]

    def stacked(padded: Value) -> Value:
        return c.stack(list(_taps(padded, windows, op.shape)), 0)

    terms = [by_parts(lambda x: stacked(_padded(x, windows, 0)), x) for x in inputs]
    counts = stacked(_padded(c.full(op.graph, c.BOOL, inputs[0].shape, 1), windows, 0))
    return accumulated(op, region, inits, terms, counts)


# ---- select_and_scatter ----


def _max_pool_gradient(
    x: Value, source: Value, windows: Sequence[Window], axes: list[int]
) -> Value:
    leading = others(x.rank, axes)
    counts = [x.shape[axis] for axis in leading]
    batch = [math.prod(counts[:1]), math.prod(counts[1:])]

    def as_images(y: Value) -> Value:
        return reshape(permute(y, leading + axes), batch + [y.shape[axis] for axis in axes])

    chosen = [windows[axis] for axis in axes]
    images = as_images(_padded(x, windows, -math.inf))
    pooled = c.max_pool(images, [w.size for w in chosen], window_options(chosen))
    (gradient,) = c.vjp([pooled], [as_images(source)], [images])
    gradient = unpermute(reshape(gradient, [*counts, *images.shape[2:]]), leading + axes)
    return _cropped(gradient, windows)


def _cropped(x: Value, windows: Sequence[Window]) -> Value:
    return _padded(x, [Window(low=-w.low, high=-w.high) for w in windows], 0)


def _winning_taps(op: Op, x: Value, windows: Sequence[Window], positions: Sequence[int]) -> Value:
    """In each window, the choice so far stays for as long as the first region prefers it."""
    values = _taps(_padded(x, windows, 0), windows, positions)
    insides = _taps(_is_inside(x, windows), windows, positions)
    best = c.full(op.graph, x.dtype, positions, 0)
    winner = c.full(op.graph, c.I32, positions, -1)
    for tap, (value, is_inside) in enumerate(zip(values, insides, strict=True)):
        (stays,) = mapped(op, op.node.regions[0], [best, value])
        takes_over = is_inside & ((winner < 0) | ~stays)
        best, winner = c.where(takes_over, value, best), c.where(takes_over, tap, winner)
    return winner


@translates("select_and_scatter")
def _select_and_scatter(op: Op, x: Value, source: Value, init: Value) -> Value:
    windows, (select, scatter) = _windows_of(op.node), op.node.regions
    combiner = combiner_of(scatter)
    if not combiner:
        raise Unsupported("it scatters only by a sum, a product, a maximum or a minimum")
    if 0 in source.shape:
        return c.expand(init, x.shape)
    axes = [axis for axis, window in enumerate(windows) if window != Window()]
    is_pool = x.dtype in FLOATS and combiner is ADD and 0 < len(axes) <= MOST_SPATIAL_AXES
    if is_pool and formula(select, select.results[0]) == ("GE", 0, 1):
        y = _max_pool_gradient(x, source, windows, axes)
        return y if ADD.starts_from_identity(op.node.operands[2]) else init + y

    winner = _winning_taps(op, x, windows, source.shape)
    fill = combiner.identity if x.dtype != c.BOOL else combiner.identity > 0
    total = c.expand(init, x.shape)
    for number, tap in enumerate(itertools.product(*(range(w.size) for w in windows))):
        part = c.where(c.eq(winner, number), source, c.full(op.graph, x.dtype, (), fill))
        for axis, (i, w) in enumerate(zip(tap, windows, strict=True)):
            span = (source.shape[axis] - 1) * w.stride + 1
            part = pad_axis(
                part, axis, i - w.low, x.shape[axis] - span - i + w.low, w.stride - 1, fill
            )
        total = combiner.pair(total, part)
    return total
