"""Cuts an ATen graph into segments for Gradplan, and the Python that runs between them.

A node is one of three kinds:
- *compiled*, in a segment;
- *outer*, run by PyTorch: an input, a write to an input, or an op that we lack;
- *free*, a view or a size, which is done again wherever it is used. So what PyTorch expects to be a
  view of another tensor is one, and none is copied.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx.node import map_arg

from gradplan.torch import hints, tensors
from gradplan.torch.segment import Output, Segment, Settings
from gradplan.torch.translate import is_number, obstacle

# Ops that compute nothing, and so lose nothing by running in PyTorch.
_BOOKKEEPING = (
    *("copy_.", "set_.", "resize_", "sym_", "_assert_scalar", "_assert_tensor_metadata"),
    *("_local_scalar_dense", "_record_function", "_make_token", "_sink_tokens"),
)


class Cut:
    """Which node goes where. `lacking` has the ops that PyTorch must compute, with the reasons."""

    def __init__(self, graph: Any) -> None:
        self.lacking: dict[Any, str] = {}
        self.free: set[Any] = set()
        self.segment_of: dict[Any, list[Any]] = {}
        self.steps: list[Any] = []  # outer nodes, and a list of nodes for each segment
        self._sources: dict[Any, dict[Any, None]] = {}
        obstacles = {node: self._obstacle(node) for node in graph.nodes}
        for node in graph.nodes:
            is_left = node.op == "call_function" and obstacles[node] is not None
            if is_left and "as_strided" in str(node.target):
                self._keep_memory(hints.root_of(node.args[0]), obstacles)

        segment: list[Any] = []
        for node in graph.nodes:
            if node.target is operator.getitem:
                self._follow(node, node.args[0])
            elif obstacles[node] is None and (is_number(node) or hints.is_view(node)):
                self.free.add(node)
            elif obstacles[node] is None:
                segment.append(node)
                self.segment_of[node] = segment
            else:
                if segment and self._must_follow(node, segment):
                    self.steps.append(segment)
                    segment = []
                self.steps.append(node)
                if node.op == "call_function" and not _name(node).startswith(_BOOKKEEPING):
                    self.lacking[node] = obstacles[node] or ""

    @staticmethod
    def _obstacle(node: Any) -> str | None:
        if node.op != "call_function":
            return ""
        return None if is_number(node) or node.target is operator.getitem else obstacle(node)

    @staticmethod
    def _keep_memory(root: Any, obstacles: dict[Any, str | None]) -> None:
        """Strides that PyTorch applies need memory that is laid out as it was traced."""
        if obstacles[root] is None and not hints.fills_its_memory(root.meta["val"]):
            obstacles[root] = "as_strided reads between its elements"

    def _follow(self, part: Any, whole: Any) -> None:
        if whole in self.free:
            self.free.add(part)
        elif whole in self.segment_of:
            self.segment_of[part] = self.segment_of[whole]
            self.segment_of[part].append(part)
        else:
            self.steps.append(part)

    def _must_follow(self, node: Any, segment: list[Any]) -> bool:
        """Otherwise it runs before the segment, which can then go on growing."""
        if node.op == "call_function" and node.is_impure(impure_random=False):
            return not _name(node).startswith(("_assert", "sym_")) or self._reads(node, segment)
        return node.op == "output" or self._reads(node, segment)

    def _reads(self, node: Any, segment: list[Any]) -> bool:
        return any(self.segment_of.get(x) is segment for x in self.sources(node.all_input_nodes))

    def sources(self, nodes: Iterable[Any]) -> dict[Any, None]:
        """The nodes themselves, or for those that are free, what they are made from. In order."""
        found: dict[Any, None] = {}
        for node in nodes:
            if node in self.free and node not in self._sources:
                self._sources[node] = self.sources(node.all_input_nodes)
            found |= self._sources[node] if node in self.free else {node: None}
        return found

    def foreign_uses(self) -> dict[Any, dict[Any, None]]:
        """For each compiled node, what is read of it outside its segment: itself, or free nodes."""
        uses: dict[Any, dict[Any, None]] = {}
        for step in self.steps:
            for node in step if isinstance(step, list) else [step]:
                for read in node.all_input_nodes:
                    for source in self.sources([read]):
                        if self.segment_of.get(source, step) is not step:
                            uses.setdefault(source, {})[read] = None
        return uses

    def absorb_views(self) -> None:
        """If only one view of a result is used, and has all of it, the plan gives that view."""
        for root, (view, *others) in self.foreign_uses().items():
            example = view.meta["val"]
            if (
                not others
                and view in self.free
                and isinstance(example, torch.Tensor)
                and all(x is root or x.op == "placeholder" for x in self.sources([view]))
                and hints.fills_its_memory(example)
            ):
                self.free.remove(view)
                self.segment_of[view] = self.segment_of[root]
                self.segment_of[view].append(view)
        self._sources.clear()


def _name(node: Any) -> str:
    return getattr(node.target, "__name__", "")


def _output(node: Any) -> Output:
    example = node.meta["val"]
    sizes = hints.sizes(example)
    if node.meta.get("channels_last"):
        return Output(node, tensors.dense_strides(sizes, [0, *range(2, len(sizes)), 1]))
    return Output(node, hints.strides(example))


def stitch(module: Any, cut: Cut, settings: Settings) -> Callable[..., Any]:
    """A function that does what `module` does."""
    cut.absorb_views()
    exported = cut.foreign_uses()
    outer, made = torch.fx.Graph(), {}

    def outer_value(node: Any) -> Any:
        if node not in made:
            made[node] = outer.node_copy(node, outer_value)
        return made[node]

    def add_segment(nodes: list[Any]) -> None:
        outputs = [node for node in nodes if node in exported]
        if not outputs and all(node.meta.get("val") is not None for node in nodes):
            return  # it doesn't even check anything
        reads = cut.sources(read for node in nodes for read in node.all_input_nodes)
        given = [node for node in reads if cut.segment_of.get(node) is not nodes]
        inputs = [node for node in given if isinstance(node.meta["val"], torch.Tensor)]
        numbers = [node for node in given if node not in set(inputs)]
        segment = Segment(nodes, inputs, numbers, [_output(node) for node in outputs], settings)
        results = outer.call_function(segment.run, map_arg((inputs, (*numbers,)), outer_value))
        for i, node in enumerate(outputs):
            made[node] = outer.call_function(operator.getitem, (results, i))

    for step in cut.steps:
        add_segment(step) if isinstance(step, list) else outer_value(step)
    return torch.fx.GraphModule(module, outer).forward
