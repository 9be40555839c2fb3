"""Records the nodes of a functional ATen graph, through the table in ops/."""

import inspect
import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.fx.node import map_arg

import gradplan.torch.ops  # noqa: F401
from gradplan import Error, Unsupported, c
from gradplan.torch import hints, tensors
from gradplan.torch.ops.table import TABLE, Op, Recording, aten, cast

# Keywords that say where the result goes, which its example says too.
_PLACING = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_PLACING |= {"requires_grad", "generator"}
_SIZES: dict[Any, Callable[..., int]] = {
    aten.sym_size.int: lambda x, axis: x.shape[axis],
    aten.sym_numel.default: lambda x: math.prod(x.shape),
}


def is_number(node: Any) -> bool:
    """Whether the node is arithmetic on sizes, which Python does while recording."""
    return node.op == "call_function" and (
        node.target in _SIZES
        or (
            isinstance(node.meta.get("val"), (int, float, *hints.SYMBOLIC))
            and not isinstance(node.target, torch._ops.OperatorBase)
            and node.target is not operator.getitem
        )
    )


@cache
def _schema(op: Any) -> list[tuple[str, bool, Any]]:
    return [(a.name, a.kwarg_only, a.default_value) for a in op._schema.arguments]


def _arguments(op: Any, args: Any, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    if given.get("generator") is not None:
        raise Unsupported("with a generator of its own")
    positional, keywords = list(args), {}
    for name, is_keyword, default in _schema(op)[len(args) :]:
        if not is_keyword:
            positional.append(given.get(name, default))
        elif name not in _PLACING:
            keywords[name] = given.get(name, default)
    return positional, keywords


def _conformed(value: Any, example: Any) -> Any:
    if value is None or example is None:
        return None
    if isinstance(example, list | tuple):
        return [_conformed(*pair) for pair in zip(value, example, strict=False)]
    if not example.dim() and value.rank:
        value = c.reshape(value, [])
    if value.rank != example.dim() or any(
        isinstance(size, int) and size != ours
        for size, ours in zip(example.shape, value.shape, strict=True)
    ):
        raise Unsupported(f"its translation gives {value}, not the shape {list(example.shape)}")
    return cast(value, tensors.DTYPES[example.dtype])


def translate(recording: Recording, node: Any, value_of: Callable[[Any], Any]) -> Any:
    """The node's value, its list of values or its number. `value_of` gives those of its inputs."""
    args, keywords = map_arg((node.args, node.kwargs), value_of)
    if node.target is operator.getitem or is_number(node):
        return _SIZES.get(node.target, node.target)(*args, **keywords)
    if node.target not in TABLE:
        raise Unsupported("")
    args, keywords = _arguments(node.target, args, keywords)
    result = TABLE[node.target](Op(recording, node), *args, **keywords)
    return _conformed(result, node.meta.get("val"))


def _examples(node: Any) -> list[Any]:
    example = node.meta.get("val")
    return list(example) if isinstance(example, list | tuple) else [example]


def obstacle(node: Any) -> str | None:
    """Why an op cannot be translated, or None if it can. It is "" if the table lacks the op."""
    if node.target not in TABLE:
        return ""
    for each in node, *node.all_input_nodes:
        for example in _examples(each):
            if isinstance(example, torch.Tensor) and (reason := tensors.obstacle(example)):
                return reason
    if any(isinstance(arg, complex) for arg in (*node.args, *node.kwargs.values())):
        return "a number is complex"

    graph = c.graph_new()

    def stand_in(source: Any) -> Any:
        example = source.meta.get("val")
        if not isinstance(example, torch.Tensor):
            return hints.number(example)
        return c.input(graph, source.name, tensors.DTYPES[example.dtype], hints.sizes(example))

    try:
        recording = Recording(c.entry_new(graph), lambda: c.input(graph, "key", c.I64, []))
        results = translate(recording, node, stand_in)
    except Error as error:
        return str(error)
    for i, result in enumerate(results if isinstance(results, list) else []):
        if result is None and _examples(node)[i] is not None and Op(recording, node).needs(i):
            return f"its result {i} is used"
    return None


@cache
def unread_arguments(op: Any) -> list[int]:
    """The positions of the arguments that the op's translation doesn't read."""
    params = list(inspect.signature(TABLE[op]).parameters.values())[1:] if op in TABLE else []
    named = [p for p in params if p.kind == p.POSITIONAL_OR_KEYWORD]
    return [i for i, param in enumerate(named) if param.name.startswith("_")]
