"""sort and top-k. JAX's comparators all order by one or more keys, and are read for those."""

from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.errors import Unsupported
from gradplan.jax.ops.bits import ordered_bits
from gradplan.jax.ops.bodies import formula
from gradplan.jax.ops.table import Op, translates
from gradplan.jax.tensors import Tensor, by_parts, cast


def _key(term: Any) -> tuple[int, str | None, bool]:
    """Which argument a side of a comparison is, which part of it if it is complex, and whether its
    zeros and NaNs are made alike, as the library's sort takes them."""
    match term:
        case ("select", ("NE", x, _), "nan", _) if term == (
            ("select", ("NE", x, x), "nan", ("select", ("EQ", x, "0.0"), "0.0", x))
        ):
            return *_key(x)[:2], True
        case ("real" | "imag" as part, int(argument)):
            return argument, part, False
        case int(argument):
            return argument, None, False
    raise Unsupported("its comparator is not one that jax.lax.sort makes")


def _keys(order: Any, operands: tuple[Any, ...]) -> list[Value]:
    """Of a < b, perhaps or (a = b and a further order). Arguments 2i and 2i + 1 are operand i."""
    match order:
        case ("or", ("LT", a, b) as first, ("and", equal, rest)) if equal == ("EQ", a, b):
            return _keys(first, operands) + _keys(rest, operands)
        case ("LT", a, b):
            argument, part, is_plain = _key(a)
            if argument % 2 == 0 and _key(b) == (argument + 1, part, is_plain):
                x = operands[argument // 2]
                x = x[part == "imag"] if part else x
                return [x if is_plain else ordered_bits(x)]
    raise Unsupported("its comparator is not one that jax.lax.sort makes")


@translates("sort", on_complex="too")
def _sort(op: Op, *operands: Tensor) -> list[Any]:
    """Stable sorts, from the last key to the first."""
    region, axis = op.node.regions[0], op.node.number("dimension")
    *earlier, last = _keys(formula(region, region.results[0]), operands)
    order = c.argsort(last, axis, False)
    for key in reversed(earlier):
        order = c.gather(order, axis, c.argsort(c.gather(key, axis, order), axis, False))
    return [by_parts(c.gather, x, axis, order) for x in operands]


@translates("chlo.top_k")
def _top_k(op: Op, x: Value) -> list[Value]:
    _, order = c.top_k(ordered_bits(x), op.shape[-1], -1)
    return [c.gather(x, -1, order), cast(order, c.I32)]


@translates("ApproxTopK")
def _approximate_top_k(op: Op, x: Value, positions: Value, *_inits: Value) -> list[Value]:
    """It is exact, as on XLA's CPU."""
    axis = op.node.setting("reduction_dim")
    comparator = op.node.attribute("called_computations")[0].value
    choose = c.top_k if comparator.startswith("top_k_gt") else c.bottom_k
    values, order = choose(x, op.shape[axis], axis)
    return [values, c.gather(positions, axis, order)]
