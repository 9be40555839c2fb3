"""Reductions over axes."""

from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.jax.module import Node
from gradplan.jax.ops.bodies import MAX, MIN, accumulated, combiner_of, formula
from gradplan.jax.ops.table import Op, translates
from gradplan.jax.tensors import Tensor, by_parts, cast, grouped, others, part_dtype


def _extreme_formulas(direction: str) -> list[Any]:
    """JAX's argmax and argmin, of (value, position, value, position): the first NaN wins."""
    wins = ("or", (direction, 0, 2), ("NE", 0, 0))
    is_first = ("or", wins, ("and", ("EQ", 0, 2), ("LT", 1, 3)))
    return [("select", wins, 0, 2), ("select", is_first, 1, 3)]


def _extreme_with_position(op: Op, x: Any, axes: list[int]) -> list[Value] | None:
    node: Node = op.node
    region = node.regions[0]
    iota = node.operands[1].made_by("iota")
    if len(node.results) != 2 or not iota or axes != [iota.number("iota_dimension")]:
        return None
    formulas = [formula(region, var) for var in region.results]
    for direction, combiner, position in ("GT", MAX, c.argmax_over), ("LT", MIN, c.argmin_over):
        if formulas == _extreme_formulas(direction) and combiner.starts_from_identity(
            node.operands[2]
        ):
            dtype = part_dtype(node.results[1].dtype)
            return [combiner.over(x, axes, False), cast(position(x, axes, False), dtype)]
    return None


@translates("reduce", on_complex="too")
def _reduce(op: Op, *operands: Tensor) -> Any:
    region, axes = op.node.regions[0], op.node.numbers("dimensions")
    inputs, inits = operands[: len(region.results)], operands[len(region.results) :]
    if combiner := combiner_of(region):
        is_plain = combiner.starts_from_identity(op.node.operands[1])

        def total(x: Value, init: Value) -> Value:
            x = cast(combiner.over(x, axes, False), op.dtype) if axes else x
            return x if is_plain else combiner.pair(init, x)

        return by_parts(total, *operands)
    if found := _extreme_with_position(op, inputs[0], axes):
        return found
    groups = sorted(axes), *([axis] for axis in others(len(inputs[0].shape), axes))
    return accumulated(op, region, inits, [by_parts(grouped, x, *groups) for x in inputs])
