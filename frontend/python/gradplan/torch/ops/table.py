"""What a translation is given, and how it enters the table.

A translation takes an `Op` and then the arguments of the op's schema, with every default filled
in and a `Value` for each tensor. It gives a value, or a sequence with one for each result; None
stands for a result that it doesn't compute. Results are cast to the op's dtypes, so a translation
may compute wider. A parameter whose name starts with `_` is not read, and so is not saved for the
backward pass. A translation that cannot take its arguments raises `Unsupported`.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from gradplan import c
from gradplan.c import Value
from gradplan.torch.tensors import DTYPES, TORCH_DTYPES

aten, prims = torch.ops.aten, torch.ops.prims

Function = TypeVar("Function", bound=Callable[..., Any])
TABLE: dict[Any, Callable[..., Any]] = {}
FLOATS = c.F32, c.F64, c.F16, c.BF16
UNSIGNED = c.U8, c.U16, c.U32, c.U64


class Recording:
    """One entry that nodes are translated into."""

    def __init__(self, entry: c.Entry, new_key: Callable[[], Value]) -> None:
        self.entry, self.graph = entry, entry.graph
        self.new_key = new_key  # gives a key that no other random op has
        self.checks = 0

    def require(self, condition: Value, message: str) -> None:
        """Fails a run in which any of `condition` is false. The entry gains a tiny output."""
        self.checks += 1
        passed = c.assert_(c.full(self.graph, c.BOOL, [], 1), condition, message)
        c.output(self.entry, f"check {self.checks}", passed)


class Op:
    """The node that is being translated."""

    def __init__(self, recording: Recording, node: Any) -> None:
        self.recording, self.graph, self.node = recording, recording.graph, node

    @property
    def dtype(self) -> c.Dtype:
        """Of the first result."""
        results = self.node.meta["val"]
        return DTYPES[(results[0] if isinstance(results, list | tuple) else results).dtype]

    def needs(self, result: int) -> bool:
        return any(
            user.target is not operator.getitem or (user.args[1] == result and bool(user.users))
            for user in self.node.users
        )

    def common_dtype(self, count: int = 2) -> c.Dtype:
        """What PyTorch promotes the first arguments to."""
        args = [
            a.meta["val"] if isinstance(a, torch.fx.Node) else a for a in self.node.args[:count]
        ]
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        return DTYPES[elementwise_dtypes(*args, type_promotion_kind=kind)[1]]

    def full(self, shape: Sequence[int], x: float, dtype: c.Dtype | None = None) -> Value:
        """A number everywhere. Integers wrap, and keep all of their 64 bits."""
        dtype = self.dtype if dtype is None else dtype
        if dtype in FLOATS or dtype == c.BOOL:
            return c.full(self.graph, dtype, shape, bool(x) if dtype == c.BOOL else x)
        x = int(x)
        if 0 <= x < 128 or (dtype == c.I64 and abs(x) < 2**53):
            return c.full(self.graph, dtype, shape, x)
        high, low = (c.full(self.graph, c.I64, [], (x >> shift) % 2**32) for shift in (32, 0))
        return c.expand(cast(c.shift_left(high, 32) | low, dtype), shape)

    def tensor(self, x: Value | float, dtype: c.Dtype | None = None) -> Value:
        """A tensor or a number, as `dtype` or else the result's."""
        dtype = self.dtype if dtype is None else dtype
        return cast(x, dtype) if isinstance(x, Value) else self.full([], x, dtype)

    def iota(self, count: int, trailing: int = 0) -> Value:
        """[0, 1, ...] of i64, before `trailing` axes of size 1."""
        return c.reshape(c.iota(self.graph, c.I64, count), [count] + [1] * trailing)


def overloads(ops: Sequence[Any]) -> list[Any]:
    """An op without an overload's name stands for all of those that write to no argument."""
    found = []
    for op in ops:
        each = [getattr(op, name) for name in op.overloads()] if hasattr(op, "overloads") else [op]
        found += [overload for overload in each if not overload._schema.is_mutable]
    return found


def translates(*ops: Any) -> Callable[[Function], Function]:
    def register(translation: Function) -> Function:
        TABLE.update(dict.fromkeys(overloads(ops), translation))
        return translation

    return register


def pointwise(*ops: Any, exact: bool = False) -> Callable[[Function], Function]:
    """For a formula without an `Op`. Its parameters that are typed as values are promoted as in
    PyTorch, and then widened. With `exact`, they are not widened."""

    def register(formula: Function) -> Function:
        types = [p.annotation for p in inspect.signature(formula).parameters.values()]
        promoted = [i for i, kind in enumerate(types) if kind in (Value, Value | None, c.Operand)]

        @translates(*ops)
        def translation(op: Op, *args: Any, **keywords: Any) -> Any:
            dtype, operands = op.dtype, list(args)
            computed = dtype if exact else widened(dtype)
            for i in promoted:
                if i < len(args) and args[i] is not None:
                    has_axes = isinstance(args[i], Value) and args[i].rank
                    operands[i] = op.tensor(cast(args[i], dtype) if has_axes else args[i], computed)
            return formula(*operands, **keywords)

        return formula

    return register


# ---- What translations share ----


def cast(x: Value, dtype: c.Dtype) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype in FLOATS and dtype in (c.I8, c.U8, c.I16, c.U16):  # these wrap in PyTorch
        x = c.cast(x, c.I64)
    return c.cast(x, dtype)


def widened(dtype: c.Dtype) -> c.Dtype:
    """The dtype that arithmetic is done in."""
    return {c.F16: c.F32, c.BF16: c.F32, c.BOOL: c.I32}.get(dtype, dtype)


def widen(x: Value) -> Value:
    return cast(x, widened(x.dtype))


def limits(dtype: c.Dtype) -> Any:
    return (torch.finfo if dtype in FLOATS else torch.iinfo)(TORCH_DTYPES[dtype])


def with_axis(x: Value) -> Value:
    """PyTorch lets a scalar have an axis 0. Results are reshaped to a scalar again."""
    return x if x.rank else c.reshape(x, [1])


def along(vector: Value, axis: int, rank: int) -> Value:
    """Readies a vector to broadcast along `axis` of a tensor."""
    return c.reshape(vector, [*vector.shape] + [1] * (rank - axis % rank - 1))


def pull_back(forward: Callable[..., Value], grad: Value, *xs: Value) -> list[Value]:
    """The gradient of `forward(*xs)` for each of `xs`: what a backward op computes."""
    own = [x * 1 for x in xs]  # a node each, even if the arguments are one value or related
    y = forward(*own)
    return c.vjp([y], [cast(grad, y.dtype)], own)
