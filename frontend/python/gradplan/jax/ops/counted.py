"""Finds a scan in the while loop that JAX made of it: a counter, and stacks that are read or
written one slice a turn."""

from typing import NamedTuple

import numpy as np

from gradplan.jax import constants
from gradplan.jax.module import Node, Var


class Stack(NamedTuple):
    node: Node  # a dynamic_slice or a dynamic_update_slice of the body
    backwards: bool


class Counted(NamedTuple):
    turns: int
    read: list[Stack]
    written: dict[int, Stack]  # by the number of the loop's operand


def _counter(loop: Node) -> tuple[Var, int, int] | None:
    """The body's i, a and b in `i = a; while i < b: i += 1`."""
    test, body = loop.regions
    comparison = test.results[0].made_by("compare")
    if not comparison or comparison.direction() != "LT" or comparison.operands[0] not in test.args:
        return None
    i = test.args.index(comparison.operands[0])
    counter, increment = body.args[i], body.results[i].made_by("add")
    if counter.dtype.kind not in "iu" or not increment or increment.operands[0] is not counter:
        return None
    first, end, step = map(
        constants.known, (loop.operands[i], comparison.operands[1], increment.operands[1])
    )
    if first is None or end is None or step != 1:
        return None
    return counter, int(first), int(end)


def find_counted(loop: Node) -> Counted | None:
    """Arguments that the loop doesn't change must have their `same`."""
    found = _counter(loop)
    if not found or loop.regions[0].has_effects:
        return None
    counter, first, end = found
    turns, body = max(end - first, 0), loop.regions[1]
    directions: dict[Var, bool | None] = {}

    def as_stack(node: Node, piece: Var, starts: list[Var]) -> Stack | None:
        whole = node.operands[0].shape
        if not turns or whole[:1] != (turns,) or piece.shape != (1, *whole[1:]):
            return None
        if starts[0] not in directions:
            order = np.arange(turns)
            rows = constants.known(starts[0], {counter: (first + order).astype(counter.dtype)})
            ways = [way for way in (False, True) if np.array_equal(rows, order[:: 1 - 2 * way])]
            directions[starts[0]] = ways[0] if ways else None
        backwards = directions[starts[0]]
        return None if backwards is None else Stack(node, backwards)

    read = [
        as_stack(node, node.results[0], node.operands[1:])
        for node in body.nodes
        if node.name == "dynamic_slice" and node.operands[0].same and node.operands[0] in body.args
    ]
    written = {
        i: as_stack(node, node.operands[1], node.operands[2:])
        for i, (arg, result) in enumerate(zip(body.args, body.results, strict=True))
        if (node := result.made_by("dynamic_update_slice"))
        and node.operands[0] is arg
        and arg.uses == result.uses == 1
        and not loop.regions[0].args[i].uses
    }
    return Counted(turns, [s for s in read if s], {i: s for i, s in written.items() if s})
