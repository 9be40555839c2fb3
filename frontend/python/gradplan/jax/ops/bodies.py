"""The scalar functions that reductions, sorts and scatters carry: knowing the common ones when
they come, and applying any other to whole tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from gradplan import c
from gradplan.c import Value
from gradplan.jax import constants
from gradplan.jax.module import Region, Var
from gradplan.jax.ops.table import Op
from gradplan.jax.tensors import Tensor, count_parts, from_parts, reshape, to_parts

_MOST_NODES = 400  # of a region whose formula is written out


def formula(region: Region, var: Var) -> Any:
    """Nested tuples, as ("add", 0, 1), to match against. An argument is its number, a comparison
    its direction, and a scalar constant its text."""
    found: dict[Var, Any] = {arg: i for i, arg in enumerate(region.args)}
    for node in region.nodes[:_MOST_NODES]:
        if len(node.results) == 1 and not node.regions:
            name = node.direction() if node.name == "compare" else node.name
            operands = (found.get(each, each) for each in node.operands)
            is_number = node.name == "constant" and not node.results[0].shape
            found[node.results[0]] = (
                str(constants.elements(node).item()) if is_number else (name, *operands)
            )
    return found.get(var, var)


class Combiner(NamedTuple):
    """The library's forms of one associative op."""

    pair: Callable[[Value, Value], Value]
    over: Callable[[Value, Sequence[int], bool], Value]
    running: Callable[[Value, int], Value]
    put: c.Combiner
    identity: float  # an infinity stands for an integer's limit

    def starts_from_identity(self, init: Var) -> bool:
        number, identity = constants.known(init), self.identity
        if math.isinf(identity) and not jnp.issubdtype(init.dtype, np.inexact):
            if init.dtype == bool:
                identity = identity > 0
            else:
                identity = np.iinfo(init.dtype).max if identity > 0 else np.iinfo(init.dtype).min
        return number is not None and number.item() == identity


ADD = Combiner(c.add, c.sum_over, c.cumsum, c.COMBINE_ADD, 0)
MUL = Combiner(c.mul, c.product_over, c.cumprod, c.COMBINE_MUL, 1)
MAX = Combiner(c.maximum, c.max_over, lambda x, i: c.cummax(x, i)[0], c.COMBINE_MAX, -math.inf)
MIN = Combiner(c.minimum, c.min_over, lambda x, i: c.cummin(x, i)[0], c.COMBINE_MIN, math.inf)

_ON_NUMBERS = {"add": ADD, "multiply": MUL, "maximum": MAX, "minimum": MIN}
_ON_BOOL = {"add": MAX, "or": MAX, "maximum": MAX, "multiply": MIN, "and": MIN, "minimum": MIN}


def combiner_of(region: Region) -> Combiner | None:
    """If that is all it does. One of complex numbers works by parts."""
    node, var = region.results[0].node, region.args[0]
    if len(region.args) != 2 or not node or set(node.operands) != set(region.args):
        return None
    table = {"add": ADD} if var.is_complex else _ON_BOOL if var.dtype == bool else _ON_NUMBERS
    return table.get(node.name)


def mapped(op: Op, region: Region, args: Sequence[Tensor]) -> list[Any]:
    """The region at each position of tensors of one shape."""
    shape = args[0].shape

    def record(parts: list[Value]) -> list[Value]:
        return to_parts(op.translation.call(region, from_parts(region.args, parts)))

    parts = to_parts(args)
    if not shape:
        return from_parts(region.results, record(parts))
    body = c.Body(record, len(parts), count_parts(region.results))
    lines = c.vmap(body, [reshape(x, [math.prod(shape)]) for x in parts])
    return from_parts(region.results, [reshape(x, shape) for x in lines])


def accumulated(
    op: Op,
    region: Region,
    inits: Sequence[Tensor],
    terms: Sequence[Tensor],
    counts: Value | None = None,
    keeps_all: bool = False,
) -> list[Any]:
    """Applies the region along the terms' first axis, in order as XLA does, since it may not be
    associative. A term is left out where the bool `counts` is false. It gives the last totals, or
    with `keeps_all` those after each term."""
    turns, *shape = terms[0].shape
    carried = count_parts(region.results)

    def step(parts: list[Value]) -> list[Value]:
        totals = to_parts(mapped(op, region, from_parts(region.args, parts)))
        if counts is not None:
            totals = [c.where(parts[-1], *pair) for pair in zip(totals, parts, strict=False)]
        return totals * (1 + keeps_all)

    args = [c.expand(x, shape) for x in to_parts(inits)] + to_parts([*terms, counts])
    body = c.Body(step, len(args), carried * (1 + keeps_all))
    return from_parts(region.results, c.scan(op.graph, body, args, carried, turns)[-carried:])
