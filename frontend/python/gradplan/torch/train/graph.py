"""What a traced graph has beside ATen ops, and how it says that it cannot be compiled."""

import linecache
from collections.abc import Callable
from typing import Any

from gradplan import Unsupported, c


class Recorded:
    """A node's target that is recorded by `function(op, *values)`, as the table's entries are."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.__name__, self.function = name, function

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def _constant(op: Any) -> c.Value:
    data = op.node.meta["data"]
    if data.numel() == 1:  # which the compiler can fold
        return op.full(data.shape, data.item())
    return c.constant(op.graph, data.contiguous())


CONSTANT = Recorded("constant", _constant)
STOP_GRADIENT = Recorded("detach", lambda op, x: c.stop_gradient(x))
RANDOM_KEY = Recorded("random_key", lambda op: op.recording.new_key())


def refusal(op: Any, reason: str, place: str) -> Unsupported:
    """`place` is FILE:LINE."""
    name = getattr(op, "overloadpacket", None) or getattr(op, "__name__", op)
    path, _, number = place.rpartition(":")
    code = linecache.getline(path, int(number)).strip() if path else ""
    where = f'\n  File "{path}", line {number}\n    {code}'.rstrip() if path else ""
    return Unsupported(f"Gradplan cannot compile {name}{reason and f' ({reason})'}{where}")
