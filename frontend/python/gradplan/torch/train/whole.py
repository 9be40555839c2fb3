"""Ops that PyTorch takes apart before autograd, and that the C API has whole. While a tracer runs,
they are kernels of the dispatcher's, so they are found however deep the call is."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from gradplan import c
from gradplan.c import Value
from gradplan.calling import Call
from gradplan.torch import tensors
from gradplan.torch.ops.losses import REDUCTIONS
from gradplan.torch.ops.table import FLOATS, aten, cast
from gradplan.torch.train.graph import RANDOM_KEY, Recorded
from gradplan.torch.train.tracer import Tracer

Function = Callable[..., list[Value]]

_turn = threading.RLock()  # the dispatcher is the process's
_here = threading.local()


class Whole(torch.autograd.Function):
    """One node, which autograd differentiates by another."""

    @staticmethod
    def forward(context: Any, name: str, function: Function, nodes: Any, *args: Any) -> Any:
        context.name_of_op, context.function, context.args = name, function, args
        graph, tracer = c.graph_new(), _here.tracer
        given = [
            None if x is None else c.input(graph, str(i), tensors.DTYPES[x.dtype], x.shape)
            for i, x in enumerate(args)
        ]
        results = [
            torch.empty(y.shape, dtype=tensors.TORCH_DTYPES[y.dtype], device=args[0].device)
            for y in function(*given)
        ]
        node = tracer.emit(Recorded(name, lambda op, *xs: function(*xs)), results, *nodes)
        return tuple(tracer.bind_result(node, i) for i in range(len(results)))

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        count, function = len(context.args), context.function
        wanted = [i for i in range(count) if context.needs_input_grad[3 + i]]

        def pull_back(*values: Value) -> list[Value]:
            own = [x * 1 if i in wanted else x for i, x in enumerate(values[:count])]
            return c.vjp(function(*own), values[count:], [own[i] for i in wanted])

        found = _whole(context.name_of_op, pull_back, *context.args, *grads)
        return None, None, None, *map(dict(zip(wanted, found, strict=True)).get, range(count))


def _whole(name: str, function: Function, *args: Any) -> Any:
    """`args` are tensors or None."""
    with _disable_current_modes():
        nodes = [None if x is None else _here.tracer.node_of(x) for x in args]
    return Whole.apply(name, function, nodes, *args)  # type: ignore[no-untyped-call]


def _key(rate: float) -> Any:
    if not rate:
        return None
    key = torch.empty((), dtype=torch.int64)
    return _here.tracer.bind(key, _here.tracer.emit(RANDOM_KEY, key))


# ---- The ops. NotImplemented leaves one to PyTorch. ----


def _dropout(x: Any, rate: float, train: bool) -> Any:
    return aten.native_dropout(x, rate, True)[0] if train and rate else NotImplemented


def _attention(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    def attend(q: Value, k: Value, v: Value, mask: Value | None, key: Value | None) -> list[Value]:
        if mask is not None and mask.dtype in FLOATS:
            mask = cast(mask, q.dtype)
        how = {"mask": mask, "causal": is_causal, "dropout": dropout_p, "dropout_key": key}
        y = c.attention(q * 0 if scale == 0 else q, k, v, {**how, "scale": scale or 0})
        return [c.transpose(y, 1, 2) if heads_are_inner else y]

    # PyTorch's kernel lays out its result as q is, and code that views the result relies on that.
    heads_are_inner = q.dim() == 4 and not dropout_p and q.stride(1) < q.stride(2)
    (y,) = _whole("scaled_dot_product_attention", attend, q, k, v, attn_mask, _key(dropout_p))
    return y.transpose(1, 2) if heads_are_inner else y


def _recurrent(layer: Any, relu: bool, x: Any, state: Any, weights: Any, *how: Any) -> Any:
    has_bias, layers, rate, train, bidirectional, batch_first = how
    states = list(state) if isinstance(state, list | tuple) else [state]
    options = {"layers": layers, "bidirectional": bidirectional, "no_bias": not has_bias}
    options |= {"relu": relu, "dropout": rate * train}
    if states[0].shape != states[-1].shape:
        options["projection"] = states[0].shape[-1]

    def recur(x: Value, key: Value | None, *others: Value) -> list[Value]:
        others = tuple(cast(each, x.dtype) for each in others)  # under autocast they may differ
        initial = dict(zip(("hidden", "cell"), others[: len(states)], strict=False))
        x = x if batch_first else c.transpose(x, 0, 1)
        y, final = layer(
            x, others[len(states) :], {**options, "initial": initial, "dropout_key": key}
        )
        finals = [Call(x).own(getattr(final, name)) for name in initial]
        return [c.transpose(y, 0, 1), *finals]

    y, *final = _whole(layer.__name__, recur, x, _key(rate * train), *states, *weights)
    return y.transpose(0, 1) if batch_first else y, *final


def _ctc_loss(
    x: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Any:
    options = {"reduction": REDUCTIONS[reduction], "blank": blank, "zero_infinity": zero_infinity}
    longest = max(label_lengths) if isinstance(label_lengths, Sequence) else labels.numel()

    def loss(x: Value, labels: Value, *lengths: Value) -> list[Value]:
        times, counts = (c.reshape(cast(each, c.I64), [-1]) for each in lengths)
        if labels.rank == 1:  # one sequence's after another's
            starts = c.unsqueeze(c.cumsum(counts, 0) - counts, 1)
            places = starts + c.iota(x.graph, c.I64, longest)
            labels = c.index(labels, [0], [places], {"bounds": c.BOUNDS_CLAMP})
        batched = c.transpose(x, 0, 1) if x.rank == 3 else c.unsqueeze(x, 0)
        given = {"input_lengths": times, "label_lengths": counts}
        y = c.ctc_loss(batched, cast(labels, c.I64), options | given)
        return [y if x.rank == 3 else c.reshape(y, [])]

    lengths = map(torch.as_tensor, (input_lengths, label_lengths))
    return _whole("ctc_loss", loss, x, labels, *lengths)[0]


_KERNELS: dict[Any, Callable[..., Any]] = {
    aten.dropout.default: _dropout,
    aten.scaled_dot_product_attention.default: _attention,
    aten.lstm.input: partial(_recurrent, c.lstm_with, False),
    aten.gru.input: partial(_recurrent, c.gru_with, False),
    aten.rnn_tanh.input: partial(_recurrent, c.elman_with, False),
    aten.rnn_relu.input: partial(_recurrent, c.elman_with, True),
    aten.ctc_loss.IntList: _ctc_loss,
    aten.ctc_loss.Tensor: _ctc_loss,
}


def _kernel(op: Any, *args: Any, **named: Any) -> Any:
    result = _KERNELS[op](*args, **named) if getattr(_here, "tracer", None) else NotImplemented
    if result is NotImplemented:
        return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **named)
    return result


@contextlib.contextmanager
def kept_whole(tracer: Tracer) -> Iterator[None]:
    """Other threads meanwhile get PyTorch's own kernels."""
    with _turn, torch.library._scoped_library("aten", "IMPL") as library:
        for op in _KERNELS:
            for key in "AutogradCPU", "AutogradCUDA":
                library.impl(op, partial(_kernel, op), key)
        _here.tracer = tracer
        try:
            yield
        finally:
            _here.tracer = None
