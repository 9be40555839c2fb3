"""The back end of torch.compile. AOTAutograd gives it a forward and a backward graph."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from gradplan import Unsupported, c
from gradplan.torch import hints, tensors
from gradplan.torch.attention import keep_attention_whole
from gradplan.torch.decompositions import decompositions
from gradplan.torch.segment import Settings
from gradplan.torch.stitch import Cut, stitch
from gradplan.torch.translate import obstacle, unread_arguments


class FallbackWarning(UserWarning):
    """An op that Gradplan lacks runs in PyTorch."""


_warned: set[str] = set()


def compile_graph(
    module: Any, example_inputs: Any, options: dict[str, Any] | None = None, mode: object = None
) -> Callable[..., Any]:
    """docs/python.md lists the options. `mode` is Inductor's, and is ignored."""
    known = ["fallback", "frozen", *(field[0] for field in c.Options._fields_[:-1])]
    plan = dict(options or {})
    if unknown := [name for name in plan if name not in known]:
        raise TypeError(f"unknown options {unknown}: there are {', '.join(known)}")
    settings = Settings(plan, plan.pop("fallback", True), plan.pop("frozen", False))
    keep_attention_whole(module)
    return aot_autograd(
        fw_compiler=partial(_compile, settings=settings),
        inference_compiler=partial(_compile, settings=settings._replace(is_inference=True)),
        partition_fn=partial(_partition, fallback=settings.fallback),
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, example_inputs)


def _compile(module: Any, example_inputs: Any, settings: Settings) -> Any:
    _unwrap_checks(module.graph)
    cut = Cut(module.graph)
    _report(cut.lacking, settings.fallback)
    forward = stitch(module, cut, settings)

    def run(args: list[Any]) -> Any:
        return forward(*args)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _unwrap_checks(graph: Any) -> None:
    """AOTAutograd chains checks by a token, to keep them in order. A plan makes them anyway."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        token, check, *args = node.args
        if check is torch.ops.aten._linalg_check_errors.default:
            for part in list(node.users):
                part.replace_all_uses_with(token)  # its other part is None, and has no users
                graph.erase_node(part)
            node.target, node.args, node.meta["val"] = check, tuple(args), None


def _report(lacking: dict[Any, str], fallback: bool) -> None:
    found: dict[str, str] = {}
    for node, reason in lacking.items():
        name = str(getattr(node.target, "overloadpacket", None) or node.target.__name__)
        lines = [line.strip() for line in (node.stack_trace or "").splitlines()]
        place = [f" at {line}" for line in lines if line.startswith("File ")][-1:]
        found.setdefault(name, "".join([name, f" ({reason})" if reason else "", *place]))
    if found and not fallback:
        raise Unsupported("Gradplan cannot compile " + "; ".join(found.values()))
    for name in [name for name in found if name not in _warned]:
        _warned.add(name)
        message = f"Gradplan cannot compile {found[name]}, so it runs in PyTorch"
        warnings.warn(message, FallbackWarning, stacklevel=1)


# ---- What the forward pass saves ----


def _partition(joint: Any, joint_inputs: Any, fallback: bool, **how: Any) -> tuple[Any, Any]:
    _drop_unread_arguments(joint.graph)
    forward, backward = min_cut_rematerialization_partition(joint, joint_inputs, **how)
    _unwrap_checks(forward.graph)
    _unwrap_checks(backward.graph)
    if not fallback:  # the backward graph is compiled only when it first runs
        _report(Cut(forward.graph).lacking | Cut(backward.graph).lacking, fallback)
    _save_channels_last(forward.graph, how["num_fwd_outputs"], backward.graph)
    _return_channels_last(joint.graph, backward.graph)
    return forward, backward


def _drop_unread_arguments(graph: Any) -> None:
    """Our gradients of attention and of pools need less of the forward pass than PyTorch's do."""
    for node in graph.nodes:
        unread = [i for i in unread_arguments(node.target) if i < len(node.args)]
        if unread and obstacle(node) is None:
            for i in unread:
                node.update_arg(i, None)


def _save_channels_last(forward: Any, user_outputs: int, backward: Any) -> None:
    """The compiler keeps what follows from a convolution channels last. Saved in that order, such a
    tensor is not transposed on its way out and again on its way in. PyTorch must never view it."""
    follows: set[Any] = set()
    for node in forward.nodes:
        if node.target is torch.ops.aten.convolution.default:
            if hints.sizes(node.meta["val"])[1] >= 4:
                follows.add(node)
        elif not hints.is_view(node) and follows.intersection(node.all_input_nodes):
            follows.add(node)
    if not follows or Cut(backward).lacking or Cut(forward).lacking:
        return
    outputs = [x for x in forward.output_node().args[0] if isinstance(x, torch.fx.Node)]
    users = forward.output_node().args[0][:user_outputs]
    seen = {hints.root_of(x) for x in outputs if x in users or hints.is_view(x)}
    for node in follows.intersection(outputs) - seen:
        node.meta["channels_last"] = node.meta["val"].dim() >= 3


def _return_channels_last(joint: Any, backward: Any) -> None:
    """The gradient of a channels-last input is so too, as in eager mode. Tracing may lose that."""
    gradients = backward.output_node().args[0]
    for given, node in zip(joint.find_nodes(op="placeholder"), gradients, strict=False):
        x = given.meta.get("val")
        if not isinstance(x, torch.Tensor) or x.dim() < 4 or not isinstance(node, torch.fx.Node):
            continue
        sizes = hints.sizes(x)
        last = tensors.dense_strides(sizes, [0, *range(2, len(sizes)), 1])
        if tuple(hints.strides(x)) == last and len(node.users) == 1:
            node.meta["channels_last"] = node.meta["val"].dim() == x.dim()
