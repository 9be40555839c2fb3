"""Keeps attention with dropout whole. On a CPU, PyTorch would write it out, and save its scores and
its mask for the backward pass. As one op, it saves a key, and draws the mask again."""

from typing import Any

import torch
from torch._subclasses import FakeTensor

from gradplan import c
from gradplan.c import Value
from gradplan.torch import tensors
from gradplan.torch.ops.table import Op, pull_back, translates

_THEIRS = torch.nn.functional.scaled_dot_product_attention
_ARGS = (
    "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor key, float rate, bool causal, float scale"
)
_library = torch.library.Library("gradplan", "FRAGMENT")
_library.define(f"attention({_ARGS}) -> Tensor")
_library.define(f"attention_backward(Tensor grad, {_ARGS}, int count) -> Tensor[]")
_ours = torch.ops.gradplan


@translates(_ours.attention)
def _attention(op: Op, q: Value, k: Value, v: Value, *rest: Any) -> Value:
    fields = "mask", "dropout_key", "dropout", "causal", "scale"
    return c.attention(q, k, v, dict(zip(fields, rest, strict=True)))


@translates(_ours.attention_backward)
def _attention_backward(op: Op, grad: Value, *args: Any) -> list[Value]:
    """The gradients of the first `count` arguments: with 4, of the mask too."""
    count = args[-1]
    return pull_back(lambda *xs: _attention(op, *xs, *args[count:-1]), grad, *args[:count])


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.numbers = inputs[5:]


def _backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    count = 3 + ctx.needs_input_grad[3]
    grads = _ours.attention_backward(grad, *ctx.saved_tensors, *ctx.numbers, count)
    return *grads, *[None] * (8 - count)


torch.library.register_autograd(_ours.attention.default, _backward, setup_context=_save)
torch.library.register_fake(_ours.attention.default, lambda q, *_: torch.empty_like(q))
torch.library.register_fake(
    _ours.attention_backward.default, lambda _, *args: list(map(torch.empty_like, args[: args[-1]]))
)


def _attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    args = [query, key, value, attn_mask]
    if not (
        isinstance(dropout_p, float)
        and 0 < dropout_p < 1
        and isinstance(scale, float | None)
        and scale != 0
        and query.dim() == key.dim() == value.dim() == 4
        and query.shape[0] == key.shape[0]
        and (enable_gqa or query.shape[1] == key.shape[1])
        and key.shape == value.shape
        and torch._C._functorch.peek_interpreter_stack() is None  # vmap and its kin
    ):
        return _THEIRS(*args, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    dtype = query.dtype
    if torch.is_autocast_enabled(query.device.type) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(query.device.type)
    args = [x.to(dtype) if x is not None and x.is_floating_point() else x for x in args]
    seed = torch.randint(2**48, (), device="cpu")
    return _ours.attention(*args, seed, dropout_p, is_causal, scale or 0.0)


def keep_attention_whole(module: Any) -> None:
    """Changes one of Dynamo's graphs."""
    nodes = module.graph.find_nodes(op="call_function", target=_THEIRS)
    for node in nodes:
        examples = [each.meta.get("example_value") for each in node.all_input_nodes]
        if all(type(x) is FakeTensor and not tensors.obstacle(x) for x in examples):
            node.target = _attend
    if nodes:
        module.recompile()
