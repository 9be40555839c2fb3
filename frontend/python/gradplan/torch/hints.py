"""What a traced node's example says. A symbolic size stands as the one that was traced."""

import math
import operator
from typing import Any

import torch

from gradplan.torch import tensors

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_ANY_SIZE = 8  # for one that depends on data


def number(x: Any) -> Any:
    """Without adding a guard, as int(x) would."""
    if not isinstance(x, SYMBOLIC):
        return x
    if x.node.hint is not None:
        return x.node.hint
    expression = x.node.expr.xreplace(x.node.shape_env.backed_var_to_val)
    guess = expression.subs(dict.fromkeys(expression.free_symbols, _ANY_SIZE))
    return x.node.pytype(guess)


def sizes(example: Any) -> tuple[int, ...]:
    return tuple(map(number, example.shape))


def strides(example: Any) -> tuple[int, ...]:
    return tuple(map(number, example.stride()))


def is_symbolic(example: Any) -> bool:
    if isinstance(example, torch.Tensor):
        return any(isinstance(size, SYMBOLIC) for size in example.shape)
    return isinstance(example, SYMBOLIC)


def fills_its_memory(example: Any) -> bool:
    stored = number(example.untyped_storage().nbytes())
    count = math.prod(sizes(example))
    return stored == count * example.element_size() and tensors.is_dense(
        sizes(example), strides(example)
    )


def is_view(node: Any) -> bool:
    """Whether the result shares the memory of the first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return (
        getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default
    )


def root_of(node: Any) -> Any:
    while is_view(node):
        node = node.args[0]
    return node


def is_given(node: Any) -> bool:
    """Whether its memory comes from outside the graph, so that its offset there is not known."""
    return root_of(node).op != "call_function"
