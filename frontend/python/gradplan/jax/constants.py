"""The module's constants as NumPy's arrays, and the little that is worked out from them ahead of
time: where a slice starts, and how a loop counts."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from numpy.typing import NDArray

from gradplan.jax.module import Node, Var

_MOST_ELEMENTS = 16  # enough for an index into every axis
_MOST_DEPTH = 24

_COMPARISONS = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "select": np.where,
    "convert": np.asarray,
}


def _converted(node: Node, op: str, element_type: str) -> NDArray[Any]:
    """For dtypes that the bindings cannot read, StableHLO's interpreter makes one that they can."""
    shape = "".join(f"{size}x" for size in node.results[0].shape)
    source, result = node.op.result.type, f"tensor<{shape}{element_type}>"
    module = ir.Module.parse(
        f"""func.func @main() -> {result} {{
              %x = {node.op.get_asm(use_local_scope=True).partition("=")[2]}
              %y = "stablehlo.{op}"(%x) : ({source}) -> {result}
              return %y : {result}
            }}""",
        node.op.context,
    )
    return np.array(stablehlo.eval_module(module, [])[0])


def elements(node: Node) -> NDArray[Any]:
    """Of a constant. One that repeats a number may take no memory, and have strides of 0."""
    var = node.results[0]
    if var.is_complex:
        x = np.empty(var.shape, var.dtype)
        part = f"f{4 * var.dtype.itemsize}"
        x.real, x.imag = _converted(node, "real", part), _converted(node, "imag", part)
        return x
    attribute = node.attribute("value")
    if var.dtype.kind in "fiu":
        return np.asarray(attribute)
    if attribute.is_splat:
        return np.broadcast_to(np.asarray(attribute.get_splat_value().value, var.dtype), var.shape)
    return _converted(node, "convert", "f32").astype(var.dtype)


def _apply(node: Node, operands: list[Any]) -> Any:
    var = node.results[0]
    if node.name == "compare":
        comparison = _COMPARISONS.get(node.direction())
        return comparison and comparison(*operands)
    if node.name in _ELEMENTWISE:
        return _ELEMENTWISE[node.name](*operands)
    if any(x.shape != each.shape for x, each in zip(operands, node.operands, strict=True)):
        return None
    if node.name == "concatenate":
        return np.concatenate(operands, node.number("dimension"))
    if node.name == "reshape":
        return operands[0].reshape(var.shape)
    return np.full(var.shape, operands[0].flat[0]) if operands[0].size == 1 else None


_FOLDED = {*_ELEMENTWISE, "compare", "concatenate", "reshape", "broadcast_in_dim"}


def _is_followed(node: Node) -> bool:
    """Whether NumPy gives just what the op would."""
    if node.name not in _FOLDED or any(var.lack or var.is_complex for var in node.operands):
        return False
    if node.name == "convert":
        return (
            node.operands[0].dtype.kind in "biu" or node.operands[0].dtype == node.results[0].dtype
        )
    return not (node.name == "compare" and node.is_total_order())


def known(var: Var, given: Mapping[Var, NDArray[Any]] | None = None) -> NDArray[Any] | None:
    """A small value, if it follows from constants in a few steps. A scalar that is `given` an
    array stands for each of its elements in turn."""
    found: dict[Var, NDArray[Any] | None] = dict(given or {})

    def find(var: Var, depth: int) -> NDArray[Any] | None:
        if var not in found:
            found[var] = find(var.same, depth) if var.same else compute(var, depth)
        return found[var]

    def compute(var: Var, depth: int) -> NDArray[Any] | None:
        node = var.node
        if not node or var.lack or depth > _MOST_DEPTH or math.prod(var.shape) > _MOST_ELEMENTS:
            return None
        if var.varies and not given:
            return None
        if node.name == "constant":
            return elements(node)
        if not _is_followed(node):
            return None
        operands = []
        for each in node.operands:
            operands.append(find(each, depth + 1))
            if operands[-1] is None:
                return None
        x = _apply(node, operands)
        return None if x is None else np.asarray(x).astype(var.dtype)

    with np.errstate(all="ignore"):
        value = find(var, 0)
    path = [each for each, x in found.items() if x is None]  # to what stopped the search
    for each in path if len(path) <= _MOST_DEPTH and not given else ():
        each.varies = True
    return value
