"""Which node each traced tensor is at the moment. A write to a view becomes a new value of the
tensor that it views, from which the other views are taken again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

aten = torch.ops.aten

Emit = Callable[..., Any]  # (op, example, *args) gives a node

_RESHAPES = aten.view, aten._reshape_alias, aten.squeeze, aten.unsqueeze, aten.alias, aten.detach
_SCATTERS = {
    aten.slice: aten.slice_scatter.default,
    aten.select: aten.select_scatter.default,
    aten.diagonal: aten.diagonal_scatter.default,
    aten.as_strided: aten.as_strided_scatter.default,
}


@dataclass(eq=False)
class Alias:
    """Without a parent, a tensor that owns its memory. Otherwise `op(parent, *args)`."""

    node: Any
    example: Any
    parent: "Alias | None" = None
    op: Any = None
    args: tuple[Any, ...] = ()
    detached: bool = False  # no gradient passes to the parent
    writes: int = 0  # to the root, so far; for a view, when `node` was taken

    def chain(self) -> list["Alias"]:
        """From this one to the root."""
        return [self, *(self.parent.chain() if self.parent else [])]

    def read(self, emit: Emit) -> Any:
        if self.parent is None:
            return self.node
        source = self.parent.read(emit)
        if self.node is None or self.writes != self.parent.writes:
            self.node = emit(self.op, self.example, source, *self.args, detached=self.detached)
            self.writes = self.parent.writes
        return self.node

    def write(self, node: Any, emit: Emit) -> None:
        if self.parent is None:
            self.node, self.writes = node, self.writes + 1
        else:
            op, *args = self._undone(node, self.parent, emit)
            self.parent.write(emit(op, self.parent.example, *args), emit)

    def _undone(self, node: Any, parent: "Alias", emit: Emit) -> tuple[Any, ...]:
        """The call that gives the parent's value, once this view is `node`."""
        kind, rank = self.op.overloadpacket, parent.example.dim()
        if self.op is aten.view.dtype:
            return self.op, node, parent.example.dtype
        keeps_shape = kind is aten.expand and self.example.shape == parent.example.shape
        if kind in _RESHAPES or keeps_shape:
            return aten.view.default, node, list(parent.example.shape)
        if kind in (aten.t, aten.transpose):
            return self.op, node, *self.args
        if kind is aten.permute:
            order = [axis % rank for axis in self.args[0]]
            return self.op, node, [order.index(axis) for axis in range(rank)]
        if kind in _SCATTERS:
            return _SCATTERS[kind], parent.read(emit), node, *self.args
        raise NotImplementedError(f"it writes to a view that {kind} made")


def parts_as_views(op: Any, parts: list[Any], args: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """The results of a split or an unbind, each as an op and its arguments."""
    if op.overloadpacket is aten.unbind:
        return [(aten.select.int, (args[0] if args else 0, i)) for i in range(len(parts))]
    axis, views, start = args[1] if len(args) > 1 else 0, [], 0
    for part in parts:
        views.append((aten.slice.Tensor, (axis, start, start := start + part.shape[axis])))
    return views
