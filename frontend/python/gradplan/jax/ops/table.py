"""What a translation is given, and how it enters the tables.

A translation takes an `Op` and a tensor for each operand, and gives a tensor, or a list with one
for each result. One that cannot take its arguments raises `Unsupported`. An op with a complex
operand or result is looked up in a table of its own. An op whose results are empty is never
translated.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from gradplan import c
from gradplan.c import Value
from gradplan.jax.module import Node
from gradplan.jax.tensors import HALVES, by_parts, cast, part_dtype

if TYPE_CHECKING:
    from gradplan.jax.translation import Translation

Function = TypeVar("Function", bound=Callable[..., Any])
TABLE: dict[str, Callable[..., Any]] = {}
COMPLEX_TABLE: dict[str, Callable[..., Any]] = {}


class Op:
    """The node that is being translated."""

    def __init__(self, translation: Translation, node: Node) -> None:
        self.translation, self.graph, self.node = translation, translation.graph, node

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first result."""
        return self.node.results[0].shape

    @property
    def dtype(self) -> c.Dtype:
        """Of the first result, or of its parts."""
        return part_dtype(self.node.results[0].dtype)


def translates(
    *names: str, on_complex: Literal["no", "by parts", "too", "only"] = "no"
) -> Callable[[Function], Function]:
    """ "by parts" suits what is linear: it is applied to the real parts, and then the imaginary."""

    def enter(f: Function) -> Function:
        for name in names:
            if on_complex != "only":
                TABLE[name] = f
            if on_complex != "no":
                COMPLEX_TABLE[name] = partial(by_parts, f) if on_complex == "by parts" else f
        return f

    return enter


def pointwise(*names: str, on_complex: Any = "no") -> Callable[[Function], Function]:
    """For a function of the operands alone."""

    def enter(f: Function) -> Function:
        translates(*names, on_complex=on_complex)(lambda _op, *operands: f(*operands))
        return f

    return enter


def composed(*names: str) -> Callable[[Function], Function]:
    """For a function of floats in several steps. Half floats compute in f32, and round once."""

    def enter(f: Function) -> Function:
        def widened(op: Op, *operands: Value) -> Value:
            return cast(
                f(*(cast(x, c.F32) if x.dtype in HALVES else x for x in operands)), op.dtype
            )

        translates(*names)(widened)
        return f

    return enter
