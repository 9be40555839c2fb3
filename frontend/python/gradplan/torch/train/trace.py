"""One call of a function, traced: its graph, the tensors that it uses, and its gradients."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from gradplan import Unsupported
from gradplan.torch.train.surroundings import Surroundings, tensor_pairs, unused_name
from gradplan.torch.train.tracer import Source, Tracer
from gradplan.torch.train.whole import Whole, kept_whole


def _label(path: Any) -> str:
    parts = (getattr(key, "key", getattr(key, "name", getattr(key, "idx", ""))) for key in path)
    return ".".join(map(str, parts))


def _argument_names(function: Any, count: int) -> list[str]:
    try:
        params = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [p.name for p in params if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except ValueError:  # a built-in function has no signature
        names = []
    return names[:count] + [f"input{i}" for i in range(len(names), count)]


def _loss_in(result: Any) -> Any:
    loss = result.get("loss") if isinstance(result, Mapping) else result
    loss = loss[0] if isinstance(loss, Sequence) and loss else loss
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not loss.is_floating_point():
        got = f"{loss.dtype}{list(loss.shape)}" if isinstance(loss, torch.Tensor) else repr(loss)
        raise ValueError(
            f"the loss is {got}: expected a float scalar, a tuple that starts with one, or a dict "
            'with one under "loss"'
        )
    return loss


def _behind(loss: Any) -> set[Any]:
    """The nodes of autograd's graph."""
    found, pending = set(), [loss.grad_fn]
    while pending:
        if (function := pending.pop()) is not None and function not in found:
            found.add(function)
            pending += [earlier for earlier, _ in function.next_functions]
    return found


class Trace:
    """With `trains`, the function gives a loss. Nothing real is changed by tracing it."""

    def __init__(self, function: Any, args: Any, named: dict[str, Any], trains: bool) -> None:
        tracer, around = Tracer(), Surroundings(function)
        self.batch: dict[str, Source] = {}
        self.loss: Any = None
        self.differentiated: list[Source] = []  # the parameters that the loss has a gradient for
        self.grads: dict[Source, Any] = {}  # their nodes, if they are autograd's

        names = _argument_names(function, len(args))
        given = dict(zip(names, args, strict=True)) | named
        given = pytree.tree_map_with_path(lambda *leaf: self._stand_in(tracer, *leaf), given)
        assigned: list[tuple[str, Any, Any]] = []
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(trains),
            torch.compiler._compile_session_context(),  # type: ignore[no-untyped-call]
            _without_cached_casts(),
            _without_cudnn(),
            kept_whole(tracer),
            around.protected(assigned),
            tracer,
        ):
            result = function(*[given.pop(name) for name in names], **given)
            if trains:
                self._differentiate(tracer, _loss_in(result))
        self._keep_assignments(tracer, around, assigned)
        self._collect(tracer, result)

        self.watch = around.watch()
        known = {id(tensor): name for name, tensor in around.tensors().items()}
        taken = set(known.values())
        self.sources = {
            known.get(id(each.tensor)) or unused_name("tensor", taken): each
            for each in tracer.sources
        }
        self.types = self.types_now()

    def _stand_in(self, tracer: Tracer, path: Any, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        source = self.batch[_label(path)] = tracer.stand_in(leaf)
        source.tensor = None  # a batch is not kept
        return source.alias.example.requires_grad_(leaf.requires_grad)

    def _differentiate(self, tracer: Tracer, loss: Any) -> None:
        behind, ours = _behind(loss), Whole._backward_cls  # type: ignore[attr-defined]
        leaves = {id(each.variable) for each in behind if hasattr(each, "variable")}
        self.differentiated = [each for each in tracer.sources if id(each.tensor) in leaves]
        real = [each.tensor for each in self.differentiated]
        if spoiled := [param for param in real if isinstance(param.grad, FakeTensor)]:
            for param in spoiled:
                param.grad = None
            raise ValueError("the function calls backward(), which TrainStep does for it")
        if any(each.tensor.grad_fn in behind for each in tracer.sources):
            raise Unsupported("the loss uses a tensor that was computed from parameters beforehand")
        has_own_rules = any(
            isinstance(each, torch.autograd.function.BackwardCFunction) and type(each) is not ours
            for each in behind
        )
        has_hooks = any(tensor._backward_hooks for tensor, _ in tracer.known.values())
        if self.differentiated and (tracer.needs_autograd or has_own_rules or has_hooks):
            grads = torch.autograd.grad(loss, real, allow_unused=True)
            pairs = zip(self.differentiated, grads, strict=True)
            self.grads = {each: tracer.node_of(grad) for each, grad in pairs if grad is not None}
            self.differentiated = list(self.grads)
        self.loss = tracer.node_of(loss)

    def _keep_assignments(self, tracer: Tracer, around: Surroundings, assigned: Any) -> None:
        """`self.x = f(self.x)`, and any assignment to a buffer, become writes to the old tensor."""
        buffers = around.buffers()
        for name, before, after in assigned:
            for old, new in tensor_pairs(name, before, after):
                was_read, fits = id(old) in tracer.known, old.shape == new.shape
                if old is not new and fits and (was_read or id(old) in buffers):
                    tracer.write(old, tracer.node_of(new))
                elif was_read and not fits:
                    raise Unsupported(f"the attribute {name} changes its shape in every step")

    def _collect(self, tracer: Tracer, result: Any) -> None:
        """Finds the nodes that a run must compute."""
        paths, self.structure = pytree.tree_flatten_with_path(result)
        # Other objects, such as a cache, would hold fake tensors.
        self.leaves = [x if isinstance(x, bool | int | float | str) else None for _, x in paths]
        self.results = {
            i: (_label(path), tracer.node_of(x))
            for i, (path, x) in enumerate(paths)
            if isinstance(x, torch.Tensor)
        }
        self.checks = tracer.checks
        written = [each.alias.node for each in (*tracer.sources, *self.batch.values())]
        needed = {self.loss, *self.checks, *self.grads.values(), *written}
        needed.update(node for _, node in self.results.values())
        for node in reversed(tracer.graph.nodes):
            if node not in needed and not node.users and node.op == "call_function":
                tracer.graph.erase_node(node)
        self.nodes = [node for node in tracer.graph.nodes if node.op == "call_function"]

    def types_now(self) -> list[Any]:
        tensors = [each.tensor for each in self.sources.values()]
        return [(x.dtype, x.device, x.shape, x.stride(), x.requires_grad) for x in tensors]


def autocast_now(device_type: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None


@contextlib.contextmanager
def _without_cached_casts() -> Iterator[None]:
    """Autocast's cache would keep fake ones, or give stale ones."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)


@contextlib.contextmanager
def _without_cudnn() -> Iterator[None]:
    """With it, PyTorch would choose ops of cuDNN's, as for a batch norm."""
    before = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_cudnn_enabled(before)
