"""Reads a StableHLO module, through jaxlib's bindings, into plain objects with every call inlined.
Loops and comparators are then seen whole, however JAX has cut them into functions."""

from __future__ import annotations

import re
import sysconfig
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from gradplan.calling import MAX_RANK

_DTYPES = {
    "i1": np.dtype(bool),
    "bf16": np.dtype(jnp.bfloat16),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"complex<f{bits}>": np.dtype(f"complex{2 * bits}") for bits in (32, 64)},
}
_CALLEES = {"func.call": "callee", "stablehlo.composite": "decomposition"}
_NO_OPS = {"stablehlo.optimization_barrier", "sdy.sharding_constraint", "sdy.reshard", "Sharding"}


class Var:
    """A value of the module. It is the result of `node`, or else a region's argument."""

    __slots__ = (
        "dtype",
        "is_complex",
        "is_token",
        "lack",
        "node",
        "same",
        "shape",
        "uses",
        "varies",
    )

    def __init__(self, kind: tuple[Any, ...], node: Node | None) -> None:
        self.shape: tuple[int, ...]
        self.dtype: np.dtype[Any]
        self.lack: str | None  # why Gradplan cannot hold it
        self.shape, self.dtype, self.is_complex, self.is_token, self.lack = kind
        self.node, self.uses = node, 0
        self.varies = False  # it has been found not to follow from constants
        self.same: Var | None = None  # for what a loop carries unchanged: the value outside

    def made_by(self, name: str) -> Node | None:
        return self.node if self.node and self.node.name == name else None


class Node:
    """An op. Its name has no "stablehlo.", and that of a custom call is its target."""

    __slots__ = ("callers", "has_effects", "name", "op", "operands", "regions", "results")

    def __init__(self, name: str, op: Any, operands: list[Var], callers: tuple[Any, ...]) -> None:
        self.name, self.op, self.operands, self.callers = name, op, operands, callers
        self.results: list[Var] = []
        self.regions: Sequence[Region] = ()
        self.has_effects = False

    def attribute(self, name: str) -> Any:
        """None if it is absent."""
        attributes = self.op.attributes
        return attributes[name] if name in attributes else None  # noqa: SIM401

    def number(self, name: str) -> int:
        return self.op.attributes[name].value

    def numbers(self, name: str, default: Sequence[int] = ()) -> list[int]:
        attribute = self.attribute(name)
        return list(default if attribute is None else attribute)

    def setting(self, name: str) -> Any:
        """Of a custom call."""
        return self.op.attributes["mhlo.backend_config"][name].value

    def direction(self) -> str:
        """Of a comparison: "LT", "EQ" and so on."""
        return stablehlo.ComparisonDirectionAttr(self.attribute("comparison_direction")).value

    def is_total_order(self) -> bool:
        kind = self.attribute("compare_type")
        return kind is not None and stablehlo.ComparisonTypeAttr(kind).value == "TOTALORDER"

    def line(self) -> str:
        """The innermost line that made it, outside installed packages if there is one."""
        locations = "".join(str(op.location) for op in (self.op, *self.callers))
        lines = [f"{file}:{line}" for file, line in re.findall(r'"([^"]+)":(\d+):', locations)]
        own = [line for line in lines if not line.startswith(sysconfig.get_path("purelib"))]
        return (own or lines or ["an unknown line"])[0]


class Region:
    def __init__(self, args: list[Var], nodes: list[Node], results: list[Var]) -> None:
        self.args, self.nodes, self.results = args, nodes, results
        self.has_effects = any(node.has_effects for node in nodes)

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.all_nodes()


def _kind_of(mlir_type: Any) -> tuple[Any, ...]:
    if not isinstance(mlir_type, ir.RankedTensorType):
        is_token = stablehlo.TokenType.isinstance(mlir_type)
        return (), None, False, is_token, None if is_token else f"there is no type {mlir_type}"
    shape, dtype = tuple(mlir_type.shape), _DTYPES.get(str(mlir_type.element_type))
    lack = None
    if dtype is None:
        lack = f"there is no dtype {mlir_type.element_type}"
    elif not mlir_type.has_static_shape:
        lack = "its shape is symbolic"
    elif len(shape) > MAX_RANK:
        lack = f"it has {len(shape)} axes, but the limit is {MAX_RANK}"
    return shape, dtype, dtype is not None and dtype.kind == "c", False, lack


class _Reader:
    def __init__(self, module: Any) -> None:
        self.functions = ir.SymbolTable(module.operation)
        self.kinds: dict[Any, tuple[Any, ...]] = {}

    def var(self, value: Any, node: Node | None) -> Var:
        mlir_type = value.type
        kind = self.kinds.get(mlir_type) or self.kinds.setdefault(mlir_type, _kind_of(mlir_type))
        return Var(kind, node)

    def region(self, region: Any, scope: dict[Any, Var], callers: tuple[Any, ...]) -> Region:
        block = region.blocks[0]
        args = [self.var(value, None) for value in block.arguments]
        nodes: list[Node] = []
        results = self.block(block, args, scope, nodes, callers)
        for var in results:
            var.uses += 1
        return Region(args, nodes, results)

    def block(
        self,
        block: Any,
        args: list[Var],
        scope: dict[Any, Var],
        nodes: list[Node],
        callers: tuple[Any, ...],
    ) -> list[Var]:
        """Appends its ops to `nodes`, and gives its results."""
        scope.update(zip(block.arguments, args, strict=True))
        *ops, last = block.operations
        for view in ops:
            op = view.operation
            name, operands = op.name, [scope[value] for value in op.operands]
            if name == "stablehlo.custom_call":
                name = op.attributes["call_target_name"].value
            if name in _CALLEES:
                body = self.functions[op.attributes[_CALLEES[name]].value].regions[0].blocks[0]
                results = self.block(body, operands, {}, nodes, (op, *callers))
            elif name in _NO_OPS:
                results = operands
            else:
                nodes.append(Node(name.removeprefix("stablehlo."), op, operands, callers))
                results = self.finish(nodes[-1], scope)
            scope.update(zip(op.results, results, strict=True))
        return [scope[value] for value in last.operands]

    def finish(self, node: Node, scope: dict[Any, Var]) -> list[Var]:
        for var in node.operands:
            var.uses += 1
        node.results = [self.var(value, node) for value in node.op.results]
        if len(node.op.regions):
            node.regions = [self.region(each, scope, node.callers) for each in node.op.regions]
            node.has_effects = any(region.has_effects for region in node.regions)
        elif node.name.endswith("_callback"):
            node.has_effects = bool(node.attribute("has_side_effect"))
        return node.results


def read(module: Any) -> Region:
    """Its function `main`."""
    reader = _Reader(module)
    return reader.region(reader.functions["main"].regions[0], {}, ())
