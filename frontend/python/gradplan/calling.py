"""Converts the arguments and results of the calls in gradplan.c, which is generated."""

import ctypes
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from gradplan import _core, errors
from gradplan.values import Body, Entry, Graph, Handle, Value

MAX_RANK = 8

# Recording takes about as long as giving up the GIL, and far less than getting it back.
holding_gil = ctypes.PyDLL(_core.__file__)
without_gil = ctypes.CDLL(_core.__file__)


def declare(library: ctypes.CDLL, name: str, result: Any, *params: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, params
    return function


class Struct(ctypes.Structure):
    """A public struct. A dict of its fields may stand for it."""

    default: ClassVar[Callable[[], Any] | None] = None
    kept: object  # what its pointers refer to
    graph: Graph  # of the values in it


class Shape(Struct):
    _fields_ = (
        ("rank", ctypes.c_int32),
        ("dims", ctypes.c_int64 * MAX_RANK),
        ("reserved", ctypes.c_uint64 * 1),
    )


class ErrorReport(Struct):
    _fields_ = (
        ("code", ctypes.c_int),
        ("message", ctypes.c_char * 476),
        ("reserved", ctypes.c_uint64 * 4),
    )

    def throw(self) -> None:
        errors.fail(self.code, self.message.decode(errors="replace"))


_POINTER = ctypes.c_void_p
_graph_status = declare(holding_gil, "plan_graph_status", ctypes.c_int, _POINTER, _POINTER)
_scalar = declare(holding_gil, "plan_scalar", Value, _POINTER, ctypes.c_double)
_iota = declare(holding_gil, "plan_iota", Value, _POINTER, ctypes.c_int, ctypes.c_int64)
_text_free = declare(holding_gil, "plan_text_free", None, _POINTER)


def from_shape(shape: Shape) -> tuple[int, ...]:
    return tuple(shape.dims[: max(shape.rank, 0)])


def from_text(text: bytes | None) -> Any:
    return None if text is None else text.decode(errors="surrogateescape")


def take_text(address: int) -> str:
    text = ctypes.string_at(address)
    _text_free(address)
    return from_text(text)


def shared_length(*arrays: Sequence[Any]) -> int:
    if any(len(array) != len(arrays[0]) for array in arrays):
        raise ValueError(
            f"lists of lengths {[len(array) for array in arrays]} must be equally long"
        )
    return len(arrays[0])


def _graph_of(args: Sequence[Any]) -> Graph | None:
    for arg in args:
        if isinstance(arg, Value | Entry):
            return arg.graph
        if isinstance(arg, Graph):
            return arg
        if isinstance(arg, list | tuple) and (graph := _graph_of(arg)):
            return graph
    return None


class Call:
    """One call of the library, with all that must live until it returns."""

    def __init__(self, *args: Any) -> None:
        self.args = args
        self.graph: Any = _graph_of(args)
        self.kept: list[Any] = []
        self.room = 0  # no array that the call reads or writes is longer

    # ---- Arguments ----

    def value(self, x: Any) -> Value:
        if isinstance(x, Value):
            return x
        return Value() if x is None else _scalar(self.graph, x)

    def shape(self, sizes: Any) -> Shape:
        if len(sizes) > MAX_RANK:
            raise errors.Unsupported(f"got {len(sizes)} axes, but the limit is {MAX_RANK}")
        return Shape(len(sizes), tuple(sizes))

    def text(self, text: Any) -> bytes | None:
        encoded = None if text is None else os.fsencode(text)
        if encoded and b"\0" in encoded:
            raise ValueError(f"{text!r} has a null character")
        self.kept.append(encoded)
        return encoded

    def tensor(self, tensor: Any, name: str, written: bool) -> tuple[int, Shape, int]:
        dtype, shape, address, owner = _core.describe(tensor, name, written)
        self.kept.append(owner)
        return dtype, self.shape(shape), address

    def array(self, ctype: Any, items: Sequence[Any]) -> Any:
        self.room = max(self.room, len(items))
        array = (ctype * self.room)(*(self.convert(ctype, item) for item in items))
        self.kept.append(array)
        return array

    def struct(self, ctype: Any, fields: Any, default: Callable[[], Any] | None = None) -> Any:
        if isinstance(fields, Body):
            fields = self._function_fields(fields)
        if isinstance(fields, Mapping):
            fields = self._fill((default or ctype.default or ctype)(), fields)
        self.kept.append(fields)
        return fields

    def callback(self, ctype: Any, function: Any) -> Any:
        """`function` is given C's arguments. What it raises is raised when the library returns.
        It may also be a C function, from ctypes."""
        if hasattr(function, "argtypes"):
            return ctypes.cast(function, ctype)

        def guarded(*args: Any) -> Any:
            try:
                return function(*args)
            except BaseException as exception:
                errors.pending.exception = exception
                return 0

        pointer = ctype(guarded) if function else ctype()
        self.kept.append(pointer)
        if self.graph:  # a custom op is called when its plan runs
            self.graph.kept[id(pointer)] = pointer
        return pointer

    def convert(self, ctype: Any, x: Any) -> Any:
        if ctype is Value:
            return self.value(x)
        if ctype is Shape:
            return self.shape(x)
        if ctype is ctypes.c_char_p:
            return self.text(x)
        if ctype is ctypes.c_void_p and isinstance(x, Handle):
            self.kept.append(x)
            return x.address
        if issubclass(ctype, Struct):
            return self.struct(ctype, x)
        if issubclass(ctype, ctypes._Pointer) and x is not None:
            return self.array(ctype._type_, x if isinstance(x, list | tuple) else [x])
        if hasattr(ctype, "_argtypes_"):
            return self.callback(ctype, x)
        return x

    def _fill(self, struct: Any, fields: Mapping[str, Any]) -> Any:
        ctypes_of = dict(struct._fields_)
        for name, x in fields.items():
            if name not in ctypes_of:
                raise TypeError(f"{type(struct).__name__} has no field {name!r}")
            if isinstance(x, Mapping) and issubclass(ctypes_of[name], Struct):
                self._fill(getattr(struct, name), x)
            else:
                setattr(struct, name, self.convert(ctypes_of[name], x))
            if name in ("arg_count", "result_count"):
                self.room = max(self.room, x)
        return struct

    def _function_fields(self, body: Body) -> dict[str, Any]:
        graph = self.graph

        def record(_context: int, args: Any, out_results: Any) -> None:
            inner = Call(graph)
            with failing_on_exception(graph):
                results = body.record([inner.own(args[i]) for i in range(body.arg_count)])
                if len(results) != body.result_count:
                    raise ValueError(f"got {len(results)} results, expected {body.result_count}")
                for i, result in enumerate(results):
                    out_results[i] = inner.value(result)

        return {"record": record, "arg_count": body.arg_count, "result_count": body.result_count}

    # ---- Results ----

    def check(self, failed: object, report: ErrorReport) -> None:
        if failed:
            report.throw()

    def check_graph(self, status: int = 0) -> None:
        """The error that recording has left on the graph."""
        if self.graph and _graph_status(self.graph, None):
            report = ErrorReport()
            _graph_status(self.graph, ctypes.byref(report))
            report.throw()
        if status:
            errors.fail(status, "the call was given no value of a graph")

    def own(self, value: Value) -> Any:
        """The value apart from the memory that it was read from, or None for PLAN_NONE."""
        if not value.handle:
            return None
        value = Value(value.handle)
        value.graph = self.graph
        return value

    def values(self, array: Any) -> list[Value]:
        return [self.own(value) for value in array if value.handle]

    def result(self, struct: Any) -> Any:
        struct.kept = self.args, self.kept
        struct.graph = self.graph
        return struct

    def handle(self, kind: type[Handle], address: int | None, free: Any = None) -> Any:
        if not address:
            if free:
                raise MemoryError
            return None
        handle = kind(address, free)
        handle.kept["made from"] = self.args, self.kept
        if isinstance(handle, Entry):
            handle.graph = self.graph
        return handle


@contextmanager
def failing_on_exception(graph: Graph) -> Iterator[None]:
    """Around Python that the library calls to record, so that no half recording is compiled."""
    try:
        yield
    except BaseException:
        _iota(graph, 0, -1)  # no graph survives this
        raise
