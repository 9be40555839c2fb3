"""PyTorch's tensors as a plan's inputs and outputs. A dense tensor in any order of axes is a
row-major one and a permute, so nothing is copied."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from gradplan import Error, c
from gradplan.calling import MAX_RANK
from gradplan.running import Port

DTYPES = {
    torch.float32: c.F32,
    torch.float64: c.F64,
    torch.float16: c.F16,
    torch.bfloat16: c.BF16,
    torch.bool: c.BOOL,
    torch.int8: c.I8,
    torch.int16: c.I16,
    torch.int32: c.I32,
    torch.int64: c.I64,
    torch.uint8: c.U8,
    torch.uint16: c.U16,
    torch.uint32: c.U32,
    torch.uint64: c.U64,
}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}

# Three times as quick as torch.empty_strided, and deaf to a default device.
_empty_strided = torch._C._dynamo.guards._empty_strided_cpu


def obstacle(tensor: Any) -> str | None:
    """Why a plan cannot hold a tensor like this one, if so."""
    if tensor.device.type == "cuda":
        try:
            c.device_check(tensor.device.index or 0)
        except Error as error:
            return f"a tensor is on {tensor.device}: {error}"
    elif tensor.device.type != "cpu":
        return f"a tensor is on {tensor.device}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "a tensor is sparse or nested"
    if tensor.dtype not in DTYPES:
        return f"a tensor is {tensor.dtype}"
    if tensor.dim() > MAX_RANK:
        return f"a tensor has more than {MAX_RANK} axes"
    return "a tensor is a negated view" if tensor.is_neg() else None


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes, outermost first."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def dense_strides(sizes: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, stride = [0] * len(sizes), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(sizes[axis], 1)
    return tuple(strides)


def is_dense(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements fill a block of memory, each place once."""
    dense = dense_strides(sizes, memory_order(strides))
    pairs = zip(sizes, strides, dense, strict=True)
    return 0 in sizes or all(size == 1 or ours == its for size, ours, its in pairs)


def _stored_sizes(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    return [size if stride else min(size, 1) for size, stride in zip(sizes, strides, strict=True)]


def can_be_fed(tensor: Any) -> bool:
    """It is dense, but for axes that it was expanded along."""
    return is_dense(_stored_sizes(tensor.shape, tensor.stride()), tensor.stride())


def _stored_order(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    """memory_order, except that axes of size 1 stay in their places."""
    moved = iter(axis for axis in memory_order(strides) if sizes[axis] != 1)
    return [axis if size == 1 else next(moved) for axis, size in enumerate(sizes)]


def input_port(name: str, tensor: Any) -> Port:
    """For a tensor that can be fed."""
    sizes, strides = tuple(tensor.shape), tensor.stride()
    stored = _stored_sizes(sizes, strides)
    shape = [stored[axis] for axis in _stored_order(stored, strides)]
    return Port(name, DTYPES[tensor.dtype], shape, sizes, strides)


def from_memory(value: c.Value, port: Port) -> c.Value:
    """The tensor that `port` describes, from a value with the port's shape."""
    order = _stored_order(_stored_sizes(port.sizes, port.strides), port.strides)
    if order != sorted(order):
        value = c.permute(value, [order.index(axis) for axis in range(len(order))])
    return value if value.shape == tuple(port.sizes) else c.expand(value, port.sizes)


def to_memory(value: c.Value, strides: Sequence[int]) -> c.Value:
    """The row-major value whose memory is that of `value` at these dense strides."""
    order = _stored_order(value.shape, strides)
    return value if order == sorted(order) else c.permute(value, order)


def output_port(entry: c.Entry, name: str, value: c.Value, strides: Sequence[int]) -> Port:
    """Makes `value` an output, which each run writes to a new tensor with these dense strides."""
    stored = to_memory(value, strides)
    c.output(entry, name, stored)
    make = partial(_empty_strided, value.shape, tuple(strides), TORCH_DTYPES[value.dtype])
    return Port(name, value.dtype, stored.shape, value.shape, strides, make)
