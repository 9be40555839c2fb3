"""Matrix products, distances and attention."""

import math
from typing import Any

from gradplan import Unsupported, c
from gradplan.c import Value
from gradplan.torch.ops.reductions import vector_norm
from gradplan.torch.ops.table import FLOATS, Op, aten, cast, pull_back, translates, widen


@translates(aten.mm.default, aten.bmm.default, aten.mv, aten.dot, aten.vdot, aten._int_mm)
def product(op: Op, a: Value, b: Value) -> Value:
    if op.dtype in FLOATS:
        return a @ b
    a, b = cast(a, op.dtype), cast(b, op.dtype)
    if b.rank == 1:
        return c.sum_over(a * b, [-1], False)
    return c.sum_over(c.unsqueeze(a, -1) * c.unsqueeze(b, -3), [-2], False)


def _affine(x: Value, y: Value, beta: float, alpha: float) -> Value:
    """beta x + alpha y, where a beta of 0 hides a NaN in x."""
    y = y if alpha == 1 else y * alpha
    return y if beta == 0 else y + (x if beta == 1 else x * beta)


@translates(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def add_product(op: Op, x: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    return _affine(widen(x), product(op, widen(a), widen(b)), beta, alpha)


@translates(aten.addbmm)
def add_products(op: Op, x: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    total = c.sum_over(product(op, widen(a), widen(b)), [0], False)
    return _affine(widen(x), cast(total, widen(x).dtype), beta, alpha)


# ---- Distances ----


@translates(aten._cdist_forward)
def cdist(op: Op, a: Value, b: Value, order: float, mode: object = None) -> Value:
    return vector_norm(op, c.unsqueeze(a, -2) - c.unsqueeze(b, -3), order, [-1], False)


@translates(aten._cdist_backward)
def cdist_backward(op: Op, grad: Value, a: Value, b: Value, order: float, y: Value) -> Value:
    gaps, y = c.unsqueeze(a, -2) - c.unsqueeze(b, -3), c.unsqueeze(y, -1)
    ratios = c.abs(gaps) / y
    slopes = cast(c.eq(ratios, 1), y.dtype) if math.isinf(order) else c.pow(ratios, order - 1)
    slopes = c.where(c.eq(gaps, 0), 0, c.sign(gaps) * slopes) if order else gaps * 0
    return c.sum_over(c.unsqueeze(grad, -1) * slopes, [-2], False)


# ---- Attention ----


def _attend(
    q: Value, k: Value, v: Value, dropout: float, causal: bool, attn_mask: Any, scale: float | None
) -> Value:
    if dropout:
        raise Unsupported("with dropout")
    q = q * 0 if scale == 0 else q
    return c.attention(q, k, v, {"mask": attn_mask, "causal": causal, "scale": scale or 0})


@translates(aten._scaled_dot_product_flash_attention_for_cpu)
def attention(op: Op, *args: Any, **how: Any) -> tuple[Value, None]:
    return _attend(*args, **how), None


@translates(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def attention_backward(
    op: Op, grad: Value, q: Value, k: Value, v: Value, _y: None, _sums: None, *args: Any, **how: Any
) -> list[Value]:
    return pull_back(lambda *qkv: _attend(*qkv, *args, **how), grad, q, k, v)
