"""Records a trace into an entry, to run on PyTorch's tensors or to be exported."""

import itertools
import os
from collections.abc import Mapping
from typing import Any

import torch

from gradplan import Error, Unsupported, c
from gradplan.c import Value
from gradplan.running import Port
from gradplan.torch import tensors
from gradplan.torch.ops.table import Op, Recording
from gradplan.torch.train.graph import Recorded, refusal
from gradplan.torch.train.surroundings import unused_name
from gradplan.torch.train.trace import Trace
from gradplan.torch.translate import translate

SEED = "the seed"
_KEYS_APART = 2**40  # an export's key counts up from run to run


class Recorder(Recording):
    """A tensor that the plan writes is a variable, in the order of its memory. One that it only
    reads is an input, so no change to it can be missed. In an export both are row-major variables,
    as a checkpoint has them."""

    def __init__(self, trace: Trace, trained: set[int], for_export: bool) -> None:
        """`trained` has the ids of the tensors that an optimizer will update."""
        super().__init__(c.entry_new(c.graph_new()), self._new_key)
        self.trace, self.for_export = trace, for_export
        self.tensors: dict[str, Any] = {}  # of the variables
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.params: dict[int, Value] = {}  # by the tensor's id
        self._conditions: list[tuple[Value, str]] = []
        self._seed: Value | None = None
        self._draws = itertools.count()
        self._values: dict[Any, Any] = {}

        for name, source in trace.batch.items():
            self._values[source.node] = self._input(name, source.node.meta["val"])
        for name, source in trace.sources.items():
            tensor, is_trained = source.tensor, id(source.tensor) in trained
            if is_trained and source.alias.writes:
                raise Unsupported(f"the forward pass writes to {name}, which the optimizer trains")
            if is_trained or source.alias.writes:
                self.params[id(tensor)] = stored = self.variable(name, tensor, is_trained)
                self._values[source.node] = self._from_memory(stored, tensor)
            elif source.node.users or source.node in (n for _, n in trace.results.values()):
                self._values[source.node] = self.reading(name, tensor)
        for node in trace.nodes:
            self._values[node] = self._translate(node)
        for source in trace.sources.values():
            if source.alias.writes:
                new = self.stored(source.alias.node, source.tensor)
                c.assign(self.entry, self.params[id(source.tensor)], new)

    # ---- Tensors ----

    def _input(self, name: str, tensor: Any) -> Value:
        if self.for_export or not tensors.can_be_fed(tensor):
            tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        port = tensors.input_port(name, tensor)
        self.inputs.append(port)
        return tensors.from_memory(c.input(self.graph, name, port.dtype, port.shape), port)

    def _from_memory(self, stored: Value, tensor: Any) -> Value:
        if self.for_export:
            return stored
        return tensors.from_memory(stored, tensors.input_port("", tensor))

    def variable(self, name: str, tensor: Any, is_trained: bool = False) -> Value:
        if not self.for_export and not tensors.is_dense(tensor.shape, tensor.stride()):
            raise Unsupported(f"{name} is updated in place, but has gaps in its memory")
        self.tensors[name] = tensor
        shape = tensor.shape if self.for_export else tensors.input_port(name, tensor).shape
        make = c.param if is_trained else c.buffer
        return make(self.graph, name, tensors.DTYPES[tensor.dtype], shape, {})

    def reading(self, name: str, tensor: Any) -> Value:
        return self.variable(name, tensor) if self.for_export else self._input(f".{name}", tensor)

    def stored(self, node: Any, like: Any) -> Value:
        """The node's value, as the variable of the tensor `like` would hold it."""
        value: Value = self._values[node]
        return value if self.for_export else tensors.to_memory(value, like.stride())

    def value(self, node: Any) -> Value:
        value: Value = self._values[node]
        return value

    # ---- Nodes ----

    def _translate(self, node: Any) -> Any:
        example, target = node.meta["val"], node.target
        try:
            for each in example if isinstance(example, list | tuple) else [example]:
                if isinstance(each, torch.Tensor) and (reason := tensors.obstacle(each)):
                    raise Unsupported(reason)
            if isinstance(target, Recorded):
                return target(Op(self, node), *map(self._values.get, node.args))
            value = translate(self, node, self._values.__getitem__)
            if value is None and example is not None:
                node = node.args[0]
                raise Unsupported("one of its results is used that Gradplan does not compute")
            return value
        except Error as error:
            raise refusal(node.target, str(error), node.meta["place"]) from None

    def _new_key(self) -> Value:
        if self._seed is None and self.for_export:
            self._seed = c.random_key(self.graph, "random")
        elif self._seed is None:
            self._seed = c.input(self.graph, SEED, c.I64, [])
        return self._seed + next(self._draws) * _KEYS_APART

    @property
    def is_random(self) -> bool:
        return self._seed is not None

    def require(self, condition: Value, message: str) -> None:
        self._conditions.append((condition, message))

    # ---- Results ----

    def add_outputs(self) -> None:
        """An export's start with the loss. A run's are the results in order, and then the tensors
        of the batch that the function wrote to."""
        results, taken = list(self.trace.results.values()), set[str]()
        if self.for_export:
            results.sort(key=lambda result: result[1] is not self.trace.loss)
        else:
            results += [("", s.alias.node) for s in self.trace.batch.values() if s.alias.writes]
        for i, (label, node) in enumerate(results):
            value = self.value(node)
            for condition, message in self._conditions if i == 0 else ():
                value = c.assert_(value, condition, message)
            name = label if label[:1].isalpha() else f"output{label}"
            name = unused_name("loss" if node is self.trace.loss else name, taken)
            strides = tensors.dense_strides(value.shape, range(value.rank))
            self.outputs.append(tensors.output_port(self.entry, name, value, strides))

    def export(self, path: Any, options: Mapping[str, Any], how: Mapping[str, Any]) -> None:
        state = c.state_new(None, torch.initial_seed())
        for name, tensor in self.tensors.items():
            c.state_borrow(state, name, tensor.detach().cpu().contiguous())
        c.state_extend(state, self.graph)
        c.export(self.entry, os.fspath(path), options, {**how, "state": state})
