"""Runs Python on fake tensors, and writes down its ATen ops as a graph without in-place ops.

make_fx would need to be given every tensor in advance, and a second run to functionalize. Here a
real tensor becomes a placeholder when an op first meets it, so the code may be any closure. The
tracer sits below autograd: it sees where gradients stop, and a backward pass if there is one.
"""

import operator
import os
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import TorchDispatchMode

import gradplan
from gradplan.torch import tensors
from gradplan.torch.decompositions import decompositions
from gradplan.torch.train.aliases import Alias, aten, parts_as_views
from gradplan.torch.train.graph import CONSTANT, RANDOM_KEY, STOP_GRADIENT, refusal
from gradplan.torch.translate import TABLE

_LIBRARIES = tuple(os.path.dirname(each.__file__ or "") + os.sep for each in (torch, gradplan))
_DEPENDS_ON_DATA = fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException


@dataclass(eq=False)
class Source:
    """A real tensor that the traced code read."""

    tensor: Any
    node: Any
    alias: Alias


class Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = torch.fx.Graph()
        self.sources: list[Source] = []
        self.known: dict[int, tuple[Any, Alias]] = {}  # by id; the tensor keeps that its own
        self.checks: list[Any] = []  # nodes that count though nothing reads them
        # Whether the graph's own derivative could differ from the one that autograd would give.
        self.needs_autograd = False
        self._fake = fake_tensor.FakeTensorMode()
        self._depth = 0  # of decompositions
        self._place = ""

    # ---- Tensors and their nodes ----

    def emit(self, op: Any, example: Any, *args: Any, detached: bool = False, **named: Any) -> Any:
        if detached:
            args = self._stopped(args[0]), *args[1:]
        if _is_random(op) and _is_in_backward() and torch.is_grad_enabled():
            raise refusal(op, "a checkpoint would draw it again, differently", self._place)
        node = self.graph.create_node("call_function", op, args, named, name="node")
        node.meta.update(val=example, place=self._place)
        node.meta["flows"] = op is not STOP_GRADIENT and any(
            each.meta["flows"] for each in node.all_input_nodes
        )
        return node

    def _stopped(self, node: Any) -> Any:
        return self.emit(STOP_GRADIENT, node.meta["val"], node) if node.meta["flows"] else node

    def bind(self, tensor: Any, node: Any) -> Any:
        self.known[id(tensor)] = tensor, Alias(node, tensor)
        return tensor

    def bind_result(self, node: Any, index: int) -> Any:
        result = node.meta["val"][index]
        return self.bind(result, self.emit(operator.getitem, result, node, index))

    def _like(self, tensor: Any) -> Any:
        with self._fake:
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
            )

    def stand_in(self, tensor: Any) -> Source:
        """A placeholder, whose example has the type of `tensor`."""
        if reason := tensors.obstacle(tensor):
            raise refusal("this", reason, self._place or user_line())
        node = self.graph.placeholder("given")
        example = self._like(tensor)
        node.meta.update(val=example, flows=tensor.requires_grad)
        return Source(tensor, node, self.alias_of(self.bind(example, node)))

    def alias_of(self, tensor: Any) -> Alias:
        if id(tensor) not in self.known:
            if isinstance(tensor, fake_tensor.FakeTensor):
                raise refusal("this", "it uses a tensor that an earlier trace left", self._place)
            self.sources.append(self.stand_in(tensor))
            self.known[id(tensor)] = tensor, self.sources[-1].alias
        return self.known[id(tensor)][1]

    def node_of(self, tensor: Any) -> Any:
        """As an operand: behind a stop-gradient if autograd would not follow it."""
        node = self.alias_of(tensor).read(self.emit)
        is_followed = self._depth or (tensor.requires_grad and torch.is_grad_enabled())
        return node if is_followed else self._stopped(node)

    def write(self, tensor: Any, node: Any) -> None:
        alias = self.alias_of(tensor)
        if node.meta["val"].dtype != tensor.dtype:
            node = self.emit(aten._to_copy.default, alias.example, node, dtype=tensor.dtype)
        chain = alias.chain()
        is_hidden = not torch.is_grad_enabled() or any(each.detached for each in chain)
        self.needs_autograd |= is_hidden and chain[-1].node.meta["flows"]
        try:
            alias.write(node, self.emit)
        except NotImplementedError as error:
            raise refusal("this", str(error), self._place) from None

    # ---- Ops ----

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), named: Any = None) -> Any:
        if op is torch.ops.prim.device.default:
            return args[0].fake_device
        if op.namespace == "profiler":
            return op(*args, **named or {})
        if not self._depth:
            self._place = user_line()
            self.needs_autograd |= _is_in_backward()
        return self._call(op, args, named or {})

    def _call(self, op: Any, args: Any, named: dict[str, Any]) -> Any:
        if op is aten.lift_fresh.default and not isinstance(args[0], fake_tensor.FakeTensor):
            return self._constant(args[0])
        if op is aten.native_batch_norm.default and args[5] and args[3] is not None:
            op = aten._native_batch_norm_legit.default  # whose schema admits what it writes
        if op in (aten.embedding.default, aten._embedding_bag.default):
            self.needs_autograd |= any(args[3:4])  # scale_grad_by_freq is no derivative
        if torch.Tag.inplace_view in op.tags:
            return self._view_in_place(op, args)
        if op._schema.is_mutable:
            return self._mutate(op, args, named)
        if op not in TABLE and (op in decompositions() or _is_composite(op)):
            results = self._decompose(op, args, named)
            if results is not NotImplemented:
                return results
        try:
            results = self._example(op, args, named)
        except _DEPENDS_ON_DATA:
            return self._from_data(op, args, named)
        if op.is_view:
            return self._view(op, results, args[0], args[1:])
        operands, keywords = _each_tensor((args, named), self.node_of)
        node = self.emit(op, results, *operands, **keywords)
        if results is None:
            self.checks += [node] * (op in TABLE)
        elif isinstance(results, torch.Tensor):
            self.bind(results, node)
        elif isinstance(results, list | tuple):
            for i, result in enumerate(results):
                if isinstance(result, torch.Tensor):
                    self.bind_result(node, i)
        return results

    def _example(self, op: Any, args: Any, named: Any) -> Any:
        examples, keywords = _each_tensor((args, named), lambda x: self.alias_of(x).example)
        try:
            with self._fake:
                return op(*examples, **keywords)
        except _DEPENDS_ON_DATA:
            raise
        except Exception as error:
            if op in TABLE:  # the user's mistake, as PyTorch would report it
                raise
            raise refusal(op, "", self._place) from error

    def _constant(self, tensor: Any) -> Any:
        example = self._like(tensor)
        node = self.emit(CONSTANT, example)
        node.meta["data"] = tensor.clone()
        return self.bind(example, node)

    def _decompose(self, op: Any, args: Any, named: Any) -> Any:
        """Its operands are copies, so they stop gradients as they should, and no result is one."""
        if not op.is_view:
            args, named = _each_tensor(
                (args, named), lambda x: self.bind(self._like(x), self.node_of(x))
            )
        self._depth += 1
        try:
            with self:
                return decompositions().get(op, op.decompose)(*args, **named)
        finally:
            self._depth -= 1

    def _view(self, op: Any, results: Any, base: Any, args: Any) -> Any:
        parent = self.alias_of(base)
        if op is aten.detach.default:
            op, detached = aten.alias.default, base.requires_grad
        else:
            detached = base.requires_grad and not torch.is_grad_enabled()
        parts = [results] if isinstance(results, torch.Tensor) else results
        views = parts_as_views(op, parts, args) if parts is results else [(op, args)]
        for part, (kind, how) in zip(parts, views, strict=True):
            self.known[id(part)] = part, Alias(None, part, parent, kind, tuple(how), detached)
        return results

    def _view_in_place(self, op: Any, args: Any) -> Any:
        tensor, alias = args[0], self.alias_of(args[0])
        view = _functional(op)
        if alias.example is not tensor or view is None or not view.is_view:
            raise refusal(op, "", self._place)
        alias.example = self._example(aten.alias.default, [tensor], {})
        self.known[id(alias.example)] = alias.example, alias
        if alias.node is not None:
            alias.node.meta["val"] = alias.example
        detached = view is aten.detach.default and tensor.requires_grad
        with self._fake:
            op(*args)
        self.known[id(tensor)] = tensor, Alias(None, tensor, alias, view, args[1:], detached)
        return tensor

    def _mutate(self, op: Any, args: Any, named: dict[str, Any]) -> Any:
        """The op's functional twin gives its results, and then what else it would have written."""
        twin, schema = _functional(op), op._schema
        if twin is None:
            raise refusal(op, "", self._place)
        given = dict(zip((a.name for a in schema.arguments), args, strict=False)) | named
        targets = [given[a.name] for a in schema.arguments if a.is_write]
        outs = [a.name for a in schema.arguments if a.is_out]
        values = self._call(twin, args, {k: v for k, v in named.items() if k not in outs})
        values = list(values) if len(twin._schema.returns) > 1 else [values]
        returned = [r.alias_info is not None for r in schema.returns]
        written = values[len(values) - len(targets) :]
        for target, value in zip(targets, written, strict=True):
            each = (
                zip(target, value, strict=True) if isinstance(target, list) else [(target, value)]
            )
            for tensor, new in each:
                if tensor.shape != new.shape:
                    raise refusal(op, "it would resize a tensor", self._place)
                self.write(tensor, self.alias_of(new).read(self.emit))
        results = [targets[i] if is_target else values[i] for i, is_target in enumerate(returned)]
        return results[0] if len(results) == 1 else tuple(results) or None

    # ---- What Python asks of a tensor's elements ----

    def _from_data(self, op: Any, args: Any, named: Any) -> Any:
        nodes = _each_tensor((args, named), self.node_of)
        if op is aten._local_scalar_dense.default:
            asked = nodes[0][0]
            if asked.target is aten._is_all_true.default:  # how torch.distributions validates
                message = f"a check of the arguments failed at {self._place}"
                self.checks.append(self.emit(aten._assert_async.msg, None, asked.args[0], message))
                return True
            if _is_never(asked):
                return False
        try:
            operands, keywords = map_arg(nodes, literal_value)
        except LookupError:
            reason = "Python cannot use a number or a size that depends on the data"
            raise refusal(op, reason, self._place) from None
        return _each_tensor(op(*operands, **keywords), self._constant)


def literal_value(node: Any) -> Any:
    """What the node is in every run. LookupError if it has no one value."""
    if "data" not in node.meta:
        is_op = isinstance(node.target, torch._ops.OpOverload)
        if not (is_op or node.target is operator.getitem) or _is_random(node.target):
            raise LookupError
        args, named = map_arg((node.args, node.kwargs), literal_value)
        node.meta["data"] = node.target(*args, **named)
    return node.meta["data"]


def _is_random(op: Any) -> bool:
    return op is RANDOM_KEY or torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


def _is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def _is_composite(op: Any) -> bool:
    """Autograd takes these apart, but it does not see what a decomposition calls."""
    return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd))


def _is_never(node: Any) -> bool:
    """`torch.rand([]) < 0`, which is how models skip a layer with probability 0."""
    if node.target is not aten.lt.Scalar or node.args[1] > 0:
        return False
    draw = node.args[0]
    while draw.target is aten.alias.default:
        draw = draw.args[0]
    return draw.target is aten.rand.default


def _each_tensor(structure: Any, function: Any) -> Any:
    return map_aggregate(structure, lambda x: function(x) if isinstance(x, torch.Tensor) else x)


@cache
def _functional(op: Any) -> Any:
    """The op with the same arguments but for `out`, that writes to none of them; or None."""

    def signature(overload: Any) -> list[str]:
        return [str(a.type) for a in overload._schema.arguments if not a.is_out]

    namespace, name = getattr(torch.ops, op.namespace), op.overloadpacket.__name__
    stem = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    for packet in getattr(namespace, f"{stem}_functional", None), getattr(namespace, stem, None):
        for twin in (getattr(packet, each) for each in (packet.overloads() if packet else ())):
            if not twin._schema.is_mutable and signature(twin) == signature(op):
                return twin
    return None


def user_line() -> str:
    """The innermost line being run that is neither PyTorch's nor ours."""
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
