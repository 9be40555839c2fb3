"""The Python objects that stand for the library's: handles, and the values of a graph."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gradplan


class Handle:
    """An object of the library's. It is freed with this one, unless something else owns it."""

    def __init__(self, address: int, free: Callable[[int], None] | None = None) -> None:
        self.address = self._as_parameter_ = address
        self.kept: dict[object, object] = {}  # what must outlive it
        self._free = free

    def __del__(self) -> None:
        if self._free:
            self._free(self.address)

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")


class Graph(Handle):
    """A plan_graph."""


class Entry(Handle):
    """A plan_entry."""

    graph: Graph


class Value(ctypes.Structure):
    """A plan_value, which keeps its graph alive. Its operators record ops, but for `==`."""

    _fields_ = (("handle", ctypes.c_void_p),)

    @cached_property
    def graph(self) -> Graph:
        """Set when a call gives the value. This finds that of a struct's field."""
        return self._b_base_.graph  # type: ignore[attr-defined]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return gradplan.c.value_shape(self)

    @cached_property
    def dtype(self) -> gradplan.c.Dtype:
        return gradplan.c.value_dtype(self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"Value({gradplan.c.dtype_name(self.dtype)}{list(self.shape)})"

    def __bool__(self) -> bool:
        raise TypeError("a value has no elements until its plan runs")

    def __neg__(self) -> Value:
        return gradplan.c.neg(self)

    def __invert__(self) -> Value:
        return gradplan.c.not_(self)

    def __add__(self, other: Operand) -> Value:
        return gradplan.c.add(self, other)

    def __radd__(self, other: Operand) -> Value:
        return gradplan.c.add(other, self)

    def __sub__(self, other: Operand) -> Value:
        return gradplan.c.sub(self, other)

    def __rsub__(self, other: Operand) -> Value:
        return gradplan.c.sub(other, self)

    def __mul__(self, other: Operand) -> Value:
        return gradplan.c.mul(self, other)

    def __rmul__(self, other: Operand) -> Value:
        return gradplan.c.mul(other, self)

    def __truediv__(self, other: Operand) -> Value:
        return gradplan.c.div(self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return gradplan.c.div(other, self)

    def __matmul__(self, other: Value) -> Value:
        return gradplan.c.matmul(self, other)

    def __and__(self, other: Operand) -> Value:
        return gradplan.c.and_(self, other)

    def __or__(self, other: Operand) -> Value:
        return gradplan.c.or_(self, other)

    def __lt__(self, other: Operand) -> Value:
        return gradplan.c.lt(self, other)

    def __le__(self, other: Operand) -> Value:
        return gradplan.c.le(self, other)

    def __gt__(self, other: Operand) -> Value:
        return gradplan.c.gt(self, other)

    def __ge__(self, other: Operand) -> Value:
        return gradplan.c.ge(self, other)


# A number stands for a plan_scalar, and None for PLAN_NONE.
Operand = Value | float | None


class Body(NamedTuple):
    """A plan_function: `record` takes `arg_count` values, and gives `result_count`."""

    record: Callable[[list[Value]], Sequence[Operand]]
    arg_count: int
    result_count: int
