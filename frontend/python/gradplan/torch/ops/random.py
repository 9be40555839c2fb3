"""Random tensors. They follow PyTorch's seed, but are not the numbers that it would draw."""

from collections.abc import Sequence

from gradplan import c
from gradplan.c import Value
from gradplan.torch.ops.table import Op, aten, cast, prims, translates, widen


def _uniform(op: Op, shape: Sequence[int], dtype: c.Dtype) -> Value:
    return c.random_uniform(op.recording.new_key(), dtype, shape)


def _shape(like: Value | list[int]) -> Sequence[int]:
    return like.shape if isinstance(like, Value) else like


@translates(aten.rand.default, aten.rand.generator, aten.rand_like)
def rand(op: Op, like: Value | list[int]) -> Value:
    return _uniform(op, _shape(like), op.dtype)


@translates(aten.uniform, prims.uniform)
def uniform(
    op: Op, like: Value | list[int], low: float, high: float, stride: object = None
) -> Value:
    return widen(rand(op, like)) * (high - low) + low


@translates(aten.randn.default, aten.randn.generator, aten.randn_like)
def randn(op: Op, like: Value | list[int]) -> Value:
    return c.random_normal(op.recording.new_key(), op.dtype, _shape(like))


@translates(aten.normal_functional, prims.normal)
def normal(op: Op, like: Value | list[int], mean: float, std: float) -> Value:
    return widen(randn(op, like)) * std + mean


def _integers(op: Op, shape: Sequence[int], bounds: Sequence[int]) -> Value:
    low, high = (0, *bounds)[-2:]
    return c.random_integers(op.recording.new_key(), shape, high - low) + op.tensor(low, c.I64)


@translates(aten.randint)
def randint(op: Op, *args: int) -> Value:
    *bounds, size = args
    return _integers(op, size, bounds)  # type: ignore[arg-type]


@translates(aten.randint_like.default, aten.randint_like.low_dtype)
def randint_like(op: Op, like: Value, *bounds: int) -> Value:
    return _integers(op, like.shape, bounds)


@translates(aten.randperm)
def randperm(op: Op, count: int) -> Value:
    return c.argsort(_uniform(op, [count], c.F64), 0, False)


@translates(aten.bernoulli)
def bernoulli(op: Op, x: Value, chance: Value | float | None = None) -> Value:
    chance = x if chance is None else chance
    if not isinstance(chance, Value):
        return c.random_bernoulli(op.recording.new_key(), x.shape, chance)
    chance = widen(chance)
    return _uniform(op, x.shape, chance.dtype) < chance


@translates(aten.native_dropout)
def dropout(op: Op, x: Value, rate: float, train: bool | None) -> tuple[Value, Value]:
    if train is False:
        return x, op.full(x.shape, True, c.BOOL)
    kept = c.random_bernoulli(op.recording.new_key(), x.shape, 1 - rate)
    return dropout_backward(op, x, kept, 1 / (1 - rate) if rate < 1 else 0), kept


@translates(aten.native_dropout_backward)
def dropout_backward(op: Op, grad: Value, kept: Value, scale: float) -> Value:
    grad = widen(grad)
    return grad * (cast(kept, grad.dtype) * scale)
