"""gather and scatter, by plan_index and plan_index_put."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxlib.mlir.dialects import stablehlo

from gradplan import c
from gradplan.c import Value
from gradplan.jax import constants
from gradplan.jax.module import Var
from gradplan.jax.ops.bodies import combiner_of, formula, mapped
from gradplan.jax.ops.movement import Start, as_index, slice_from, update_from
from gradplan.jax.ops.table import Op, translates
from gradplan.jax.tensors import (
    Tensor,
    by_parts,
    from_parts,
    grouped,
    others,
    permute,
    reshape,
    to_parts,
    unpermute,
)


class Dimensions(NamedTuple):
    """What the two ops' dimension numbers both say. The slices are a gather's result, or a
    scatter's updates."""

    offsets: list[int]  # the slices' axes that lie within a slice
    collapsed: list[int]  # the operand's axes that a slice lacks
    batched: list[int]  # the operand's axes that go in step with
    index_batched: list[int]  # these of the indices
    indexed: list[int]  # the operand's axis for each number of an index
    vector: int  # the indices' axis that holds those numbers


class Indexing:
    """The op in the library's terms: the batched axes first, and the other indices in one list."""

    def __init__(
        self, d: Dimensions, shape: Sequence[int], sizes: list[int], var: Var, indices: Value
    ) -> None:
        self.d, self.sizes, self.numbers = d, sizes, constants.known(var)
        batch, listed = len(d.batched), others(indices.rank, d.index_batched, [d.vector])
        vector = [d.vector] if d.vector < indices.rank else []
        self.indices = grouped(indices, *([axis] for axis in d.index_batched), listed, vector)
        self.is_one_slice = math.prod(self.indices.shape[:-1]) == 1

        # An axis that is cut short with no index is indexed by 0. There must be one indexed axis.
        self.order = d.batched + others(len(shape), d.batched)
        rest = self.order[batch:]
        self.indexed = [axis for axis in rest if axis in d.indexed or sizes[axis] < shape[axis]]
        self.shape = [shape[axis] for axis in self.order] + [1] * (not self.indexed)
        self.axes = [self.order.index(axis) for axis in self.indexed] or [len(shape)]
        window = [sizes[axis] for axis in self.indexed]
        window = window if any(size != 1 for size in window) else []
        self.options = {"batch_axes": batch, "window": window}

        # The library's slices are [batch..., before..., list, window..., after...].
        are_neighbours = self.axes == list(range(self.axes[0], self.axes[-1] + 1))
        before = self.order[batch : self.axes[0]] if are_neighbours else []
        after = [axis for axis in rest if axis not in before + self.indexed]
        self.list_axis = batch + len(before)
        *batch_shape, count, _ = self.indices.shape
        self.slices_shape = [*batch_shape, *(sizes[axis] for axis in before), count]
        self.slices_shape += [*window, *(sizes[axis] for axis in after)]

        # And these are the op's axes for them, once the list is unmerged.
        of_index = others(len(d.offsets) + indices.rank - len(vector), d.offsets)
        from_index = dict(zip(others(indices.rank, vector), of_index, strict=True))
        from_operand = dict(zip(others(len(shape), d.collapsed, d.batched), d.offsets, strict=True))
        self.slices_order = [
            *(from_index[axis] for axis in d.index_batched),
            *(from_operand[axis] for axis in before if axis in from_operand),
            *(from_index[axis] for axis in listed),
            *(from_operand[axis] for axis in self.indexed + after if axis in from_operand),
        ]

    def starts(self) -> list[Start]:
        """Of the only slice, along each axis."""
        starts: list[Start] = [0] * len(self.sizes)
        for i, axis in enumerate(self.d.indexed):
            if self.numbers is not None:
                starts[axis] = int(self.numbers.flat[i])
            else:
                starts[axis] = c.select(reshape(self.indices, [len(self.d.indexed)]), 0, i)
        return starts

    def _each_axis(self, indices: Value) -> list[Value]:
        zeros = c.full(indices.graph, c.I64, indices.shape[:-1], 0)
        found = {axis: c.select(indices, -1, i) for i, axis in enumerate(self.d.indexed)}
        return [found.get(axis, zeros) for axis in self.indexed] or [zeros]

    def read(self, x: Value, indices: Value) -> Value:
        options = {**self.options, "bounds": c.BOUNDS_CLAMP}
        x = reshape(permute(x, self.order), self.shape)
        return c.index(x, self.axes, self._each_axis(indices), options)

    def write(self, x: Value, indices: Value, slices: Value, combine: c.Combiner) -> Value:
        options = {**self.options, "bounds": c.BOUNDS_DROP, "combine": combine}
        x = permute(x, self.order)
        y = c.index_put(
            reshape(x, self.shape), self.axes, self._each_axis(indices), slices, options
        )
        return unpermute(reshape(y, x.shape), self.order)

    def to_library(self, slices: Value) -> Value:
        return reshape(permute(slices, self.slices_order), self.slices_shape)


@translates("gather", on_complex="by parts")
def _gather(op: Op, x: Value, indices: Value) -> Value:
    """A slice that is out of range moves to the nearest place that is in it."""
    n = stablehlo.GatherDimensionNumbers(op.node.attribute("dimension_numbers"))
    d = Dimensions(
        n.offset_dims,
        n.collapsed_slice_dims,
        n.operand_batching_dims,
        n.start_indices_batching_dims,
        n.start_index_map,
        n.index_vector_dim,
    )
    at = Indexing(d, x.shape, op.node.numbers("slice_sizes"), op.node.operands[1], indices)
    if at.is_one_slice:
        return reshape(slice_from(x, at.starts(), at.sizes), op.shape)
    slices = reshape(at.read(x, at.indices), [op.shape[axis] for axis in at.slices_order])
    return unpermute(slices, at.slices_order)


# ---- scatter, which drops all of a slice if any of it is out of range ----


def _scatter_one(op: Op, at: Indexing, inputs: Sequence[Tensor], updates: Sequence[Tensor]) -> Any:
    region, starts, fits = op.node.regions[0], at.starts(), None
    for start, size, whole in zip(starts, at.sizes, op.shape, strict=True):
        if not isinstance(start, int):
            inside = (as_index(start) >= 0) & (as_index(start) <= whole - size)
            fits = inside if fits is None else fits & inside
        elif not 0 <= start <= whole - size:
            return list(inputs)
    old = [by_parts(slice_from, x, starts, at.sizes) for x in inputs]
    new = [by_parts(reshape, x, at.sizes) for x in updates]
    if combiner := combiner_of(region):
        new = [by_parts(combiner.pair, *old, *new)]
    elif region.results != region.args[len(inputs) :]:
        new = mapped(op, region, old + new)
    if fits is not None:
        new = [by_parts(c.where, fits, *pair) for pair in zip(new, old, strict=True)]
    return [by_parts(update_from, x, starts, y) for x, y in zip(inputs, new, strict=True)]


def _scatter_in_turn(op: Op, at: Indexing, inputs: Sequence[Tensor], slices: list[Value]) -> Any:
    """One slice at a time, for a region that the library has no combiner for."""
    region, carried = op.node.regions[0], to_parts(inputs)

    def turn_first(x: Value, axis: int) -> Value:
        return c.unsqueeze(permute(x, [axis, *others(x.rank, [axis])]), axis + 1)

    def step(parts: list[Value]) -> list[Value]:
        targets, updates, indices = parts[: len(carried)], parts[len(carried) : -1], parts[-1]
        old = [at.read(x, indices) for x in targets]
        new = to_parts(mapped(op, region, from_parts(region.args, old + updates)))
        return [
            at.write(x, indices, y, c.COMBINE_REPLACE) for x, y in zip(targets, new, strict=True)
        ]

    lists = [turn_first(x, at.list_axis) for x in slices]
    args = [*carried, *lists, turn_first(at.indices, at.indices.rank - 2)]
    body = c.Body(step, len(args), len(carried))
    results = c.scan(op.graph, body, args, len(carried), at.indices.shape[-2])
    return from_parts(op.node.results, results)


@translates("scatter", on_complex="too")
def _scatter(op: Op, *operands: Any) -> Any:
    count, region = len(op.node.results), op.node.regions[0]
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    if 0 in updates[0].shape:
        return list(inputs)
    n = stablehlo.ScatterDimensionNumbers(op.node.attribute("scatter_dimension_numbers"))
    d = Dimensions(
        n.update_window_dims,
        n.inserted_window_dims,
        n.input_batching_dims,
        n.scatter_indices_batching_dims,
        n.scattered_dims_to_operand_dims,
        n.index_vector_dim,
    )
    sizes = [1] * len(op.shape)
    for axis, offset in zip(others(len(sizes), d.collapsed, d.batched), d.offsets, strict=True):
        sizes[axis] = updates[0].shape[offset]
    at = Indexing(d, op.shape, sizes, op.node.operands[count], indices)
    if at.is_one_slice:
        return _scatter_one(op, at, inputs, updates)

    slices = [by_parts(at.to_library, x) for x in updates]
    if combiner := combiner_of(region):
        combine = combiner.put
    elif region.results == region.args[count:]:
        combine = c.COMBINE_REPLACE
    elif count == 1 and formula(region, region.results[0]) == ("subtract", 0, 1):
        combine, slices = c.COMBINE_ADD, [by_parts(c.neg, slices[0])]
    else:
        return _scatter_in_turn(op, at, inputs, to_parts(slices))
    pairs = zip(inputs, slices, strict=True)
    return [by_parts(at.write, x, at.indices, y, combine) for x, y in pairs]
