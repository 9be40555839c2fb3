"""Records a module's nodes into a graph, and gathers all that stands in the way."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.errors import Error, Unsupported
from gradplan.jax.module import Node, Region, Var
from gradplan.jax.ops import COMPLEX_TABLE, TABLE, Op
from gradplan.jax.tensors import Complex, part_dtype


class _Refusal(Unsupported):
    """It lists the obstacles, and so is not one itself."""


class Translation:
    def __init__(
        self, graph: c.Graph, callbacks: Sequence[Callable[..., Any]], may_call_python: bool
    ) -> None:
        self.graph, self.callbacks, self.may_call_python = graph, callbacks, may_call_python
        self.values: dict[Var, Any] = {}
        self.obstacles: list[str] = []
        self.calls_python = False
        # Each callback with an effect takes this and gives the next, so that it runs once, and in
        # order. JAX's own tokens are left out.
        self.token: Value | None = None

    def run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            try:
                results = self._translate(node)
            except _Refusal:
                raise
            except Error as error:
                self.obstacles.append(f"{node.name} at {node.line()}: {error}")
                if c.graph_message(self.graph):  # nothing more can be recorded
                    self.check()
                results = [self.zeros(var) for var in node.results]
            self.values.update(zip(node.results, results, strict=True))

    def call(self, region: Region, args: Sequence[Any]) -> list[Any]:
        self.values.update(zip(region.args, args, strict=True))
        self.run(region.nodes)
        return [self.values.get(var) for var in region.results]

    def check(self) -> None:
        if self.obstacles:
            lines = "".join(f"\n  {line}" for line in dict.fromkeys(self.obstacles))
            raise _Refusal(f"Gradplan cannot compile this function:{lines}")

    def zeros(self, var: Var) -> Any:
        if var.is_token or var.lack:
            return None
        x = c.full(self.graph, part_dtype(var.dtype), var.shape, 0)
        return Complex(x, x) if var.is_complex else x

    def _translate(self, node: Node) -> Sequence[Any]:
        table = TABLE
        for var in (*node.operands, *node.results):
            if var.lack:
                raise Unsupported(var.lack)
            if var.is_complex:
                table = COMPLEX_TABLE
        if not node.has_effects and all(0 in var.shape for var in node.results):
            return [self.zeros(var) for var in node.results]
        if node.name not in table:
            is_real = node.name in TABLE
            raise Unsupported("it takes no complex numbers" if is_real else "there is no such op")
        results = table[node.name](Op(self, node), *map(self.values.get, node.operands))
        return results if isinstance(results, list) else [results]
