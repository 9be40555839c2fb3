"""grid_sample."""

import itertools
import math
from typing import NamedTuple

from gradplan import c
from gradplan.c import Value
from gradplan.torch.ops.table import Op, aten, cast, pull_back, translates, widen

LINEAR, NEAREST, CUBIC = range(3)  # by PyTorch's numbers
ZEROS, BORDER, REFLECTION = range(3)
CUBIC_A = -0.75


class Axis(NamedTuple):
    length: int
    mode: int
    padding: int
    align_corners: bool

    def padded(self, at: Value) -> Value:
        """Brings positions inside, unless the outside reads as zeros. An edge has no slope."""
        if self.padding == ZEROS:
            return at
        low, last = 0 if self.align_corners else -0.5, self.length - 1
        extent = last - 2 * low
        if self.padding == REFLECTION and extent:
            folded = c.fmod(c.abs(at - low), 2 * extent)
            at = c.where(folded < extent, folded, 2 * extent - folded) + low
        return c.where((at > 0) & (at < last), at, c.stop_gradient(c.clamp(at, 0, last)))

    def taps(self, unit: Value) -> list[tuple[Value, Value | float]]:
        """The positions that a coordinate from -1 to 1 draws on, and their weights."""
        at = (unit + 1) * ((self.length - self.align_corners) / 2) - 0.5 * (not self.align_corners)
        if self.mode == NEAREST:
            return [(c.round(self.padded(at)), 1)]
        at = at if self.mode == CUBIC else self.padded(at)
        base = c.floor(at)
        past = at - base
        if self.mode == LINEAR:
            return [(base, 1 - past), (base + 1, past)]
        near = [((CUBIC_A + 2) * d - (CUBIC_A + 3)) * d * d + 1 for d in (past, 1 - past)]
        far = [(((d - 5) * d + 8) * d - 4) * CUBIC_A for d in (past + 1, 2 - past)]
        weights = far[0], *near, far[1]
        return [(self.padded(base + (i - 1)), weight) for i, weight in enumerate(weights)]


@translates(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(op: Op, x: Value, grid: Value, mode: int, padding: int, corners: bool) -> Value:
    x, (batch, channels, *lengths) = widen(x), x.shape
    result, points = [batch, channels, *grid.shape[1:-1]], math.prod(grid.shape[1:-1])
    table = c.reshape(x, [batch, channels, math.prod(lengths)])
    units = c.reshape(cast(grid, x.dtype), [batch, 1, points, len(lengths)])
    axes = [Axis(length, mode, padding, corners) for length in lengths]
    dtype = c.I32 if table.shape[2] < 2**31 else c.I64
    terms = []
    for taps in itertools.product(*(a.taps(c.select(units, 3, ~i)) for i, a in enumerate(axes))):
        place, inside = op.full([], 0, dtype), op.full([], 1, c.BOOL)
        for length, (at, _) in zip(lengths, taps, strict=True):
            place = place * length + c.clamp(c.cast(at, dtype), 0, length - 1)
            inside = inside & (at >= 0) & (at < length)
        read = c.gather(table, 2, c.expand(place, [batch, channels, points]))
        terms.append(c.where(inside, read, 0) * math.prod(weight for _, weight in taps))
    return c.reshape(sum(terms[1:], terms[0]), result)


@translates(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def grid_sample_backward(
    op: Op, grad: Value, x: Value, grid: Value, mode: int, padding: int, corners: bool, mask: object
) -> list[Value]:
    def forward(x: Value, grid: Value) -> Value:
        return grid_sample(op, x, grid, mode, padding, corners)

    return pull_back(forward, grad, widen(x), widen(grid))
