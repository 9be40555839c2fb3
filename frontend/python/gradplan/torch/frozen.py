"""Weights that a state borrows, so that they are packed once and not in every call."""

import threading
from collections.abc import Sequence
from typing import Any

import torch

from gradplan import c
from gradplan.running import Port
from gradplan.torch import tensors


def can_be_frozen(tensor: Any, is_inference: bool) -> bool:
    return (
        isinstance(tensor, torch.nn.Parameter)
        and tensor.dim() > 1  # vectors are never packed
        and (is_inference or not tensor.requires_grad)
        and not tensor.is_inference()  # it counts no changes
        and tensors.is_dense(tensor.shape, tensor.stride())
    )


class Frozen:
    """Some of a segment's inputs, by position. PyTorch counts the changes to each, except those
    through `.data` or NumPy."""

    def __init__(self, ports: dict[int, Port]) -> None:
        self.ports = ports
        self.state = c.state_new(None, 0)
        self._stamps: list[object] = [None] * len(ports)
        self._lock = threading.Lock()

    def variable(self, graph: c.Graph, position: int) -> c.Value:
        port = self.ports[position]
        return c.buffer(graph, port.name, port.dtype, port.shape, c.init_of(c.INIT_CONSTANT, 0, 0))

    def refresh(self, inputs: Sequence[Any]) -> None:
        stamps: list[object] = [(inputs[i].data_ptr(), inputs[i]._version) for i in self.ports]
        if stamps == self._stamps:
            return
        with self._lock:
            for (i, port), old, new in zip(self.ports.items(), self._stamps, stamps, strict=True):
                if old != new:  # the view keeps the memory, so no other tensor gets its address
                    x = inputs[i].detach()
                    stored = x.permute(tensors.memory_order(x.stride())).reshape(port.shape)
                    c.state_borrow(self.state, port.name, stored)
            self._stamps = stamps
