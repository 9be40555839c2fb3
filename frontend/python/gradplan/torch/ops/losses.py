"""Losses that the C API has. PyTorch decomposes the others."""

from typing import Any

from gradplan import c
from gradplan.c import Value
from gradplan.torch.ops.table import Op, aten, cast, pull_back, translates, widen

REDUCTIONS = c.REDUCE_NONE, c.REDUCE_MEAN, c.REDUCE_SUM  # by PyTorch's numbers


def _nll(x: Value, labels: Value, weights: Value | None, reduction: int, ignored: int) -> Value:
    options = {
        "reduction": REDUCTIONS[reduction],
        "class_weights": weights,
        "ignore_index": ignored,
    }
    labels = cast(labels, c.I64)
    return c.nll_loss(x, labels if x.rank > 1 else c.reshape(labels, []), options)


@translates(aten.nll_loss_forward, aten.nll_loss2d_forward)
def nll_loss(op: Op, x: Value, labels: Value, weights: Any, *how: int) -> tuple[Value, Value]:
    reduction, ignored = how
    total_weight = _nll(op.full(x.shape, -1), labels, weights, 2, ignored)
    is_counted = reduction or x.rank == 1
    return _nll(x, labels, weights, *how), total_weight if is_counted else op.full([], 0)


@translates(aten.nll_loss_backward, aten.nll_loss2d_backward)
def nll_loss_backward(
    op: Op, grad: Value, x: Value, labels: Value, weights: Any, how: int, ignored: int, _total: None
) -> Value:
    return pull_back(lambda x: _nll(x, labels, weights, how, ignored), grad, x)[0]


@translates(aten.mse_loss)
def mse_loss(op: Op, x: Value, target: Value, reduction: int) -> Value:
    error = widen(op.tensor(x)) - widen(op.tensor(target))
    return c.mse_loss(error, 0, {"reduction": REDUCTIONS[reduction]})


@translates(aten.mse_loss_backward)
def mse_loss_backward(op: Op, grad: Value, x: Value, target: Value, reduction: int) -> Value:
    error = widen(op.tensor(x)) - widen(op.tensor(target))
    options = {"reduction": REDUCTIONS[reduction]}
    return pull_back(lambda error: c.mse_loss(error, 0, options), grad, error)[0]


@translates(aten.binary_cross_entropy_with_logits)
def binary_cross_entropy_with_logits(
    op: Op, x: Value, target: Value, weights: Any, positive_weights: Any, reduction: int
) -> Value:
    dtype = widen(op.tensor(x)).dtype
    given = {"weights": weights, "positive_weights": positive_weights}
    options = {name: cast(each, dtype) for name, each in given.items() if each is not None}
    return c.binary_cross_entropy_with_logits(
        cast(x, dtype), cast(target, dtype), {**options, "reduction": REDUCTIONS[reduction]}
    )


@translates(aten.binary_cross_entropy)
def binary_cross_entropy(op: Op, x: Value, target: Value, weights: Any, reduction: int) -> Value:
    options = {"weights": weights, "reduction": REDUCTIONS[reduction]}
    return c.binary_cross_entropy(x, c.reshape(target, x.shape), options)
