"""A run of nodes that becomes one plan for each signature that it is called with."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from gradplan import c, running
from gradplan.running import Port
from gradplan.torch import gpu, hints, tensors, threads
from gradplan.torch.frozen import Frozen, can_be_frozen
from gradplan.torch.ops.table import Recording
from gradplan.torch.translate import translate

MAX_SIGNATURES = 1024  # trades a little memory against recording again
MAX_GPU_SIGNATURES = 16  # there, each has memory of its own for all its tensors


class Output(NamedTuple):
    node: Any
    strides: Sequence[int]  # as traced. At other sizes, only their order holds.


class Settings(NamedTuple):
    plan: dict[str, Any]  # the fields of plan_options
    fallback: bool
    frozen: bool
    is_inference: bool = False


class _Signature(NamedTuple):
    numbers: tuple[Any, ...]
    inputs: list[Port]
    outputs: list[Port]  # filled by recording


class _Compiled(NamedTuple):
    runner: running.Runner | gpu.Runner
    copied: list[int]  # the inputs with gaps, which PyTorch makes dense
    extras: list[Any]  # inputs after the caller's


class Segment:
    """`nodes` are in order. Views and sizes between them and the inputs are found on the way."""

    def __init__(
        self,
        nodes: list[Any],
        inputs: list[Any],
        numbers: list[Any],
        outputs: list[Output],
        settings: Settings,
    ) -> None:
        self.nodes, self.inputs, self.numbers, self.outputs = nodes, inputs, numbers, outputs
        self.settings = settings
        self.frozen: Frozen | None = None
        self.is_random = any(_is_random(node) for node in nodes)
        self.names = [node.name for node in inputs] + ["the seed"] * self.is_random
        self.latest: dict[tuple[Any, ...], _Compiled] = {}  # by numbers
        self.compiled: dict[object, _Compiled] = {}  # by numbers, sizes and strides
        self.tracer: c.Tracer | None = None
        results = [output.node.meta["val"] for output in outputs]
        self.gpu = gpu.device_among([*results, *(node.meta["val"] for node in inputs)])
        self.elsewhere = {i: x.device for i, x in enumerate(results) if x.device != self.gpu}
        varies = numbers or any(hints.is_symbolic(node.meta["val"]) for node in inputs)
        if varies and not self.gpu:
            self.tracer = running.tracer(
                self._trace, [*self.names, "the tag"], {"plan": settings.plan}
            )
        self.tagged: dict[int, _Signature] = {}
        self.tags = itertools.count()

    def run(self, inputs: list[Any], numbers: tuple[Any, ...]) -> list[Any]:
        if self.is_random:
            inputs.append(torch.empty((), dtype=torch.int64, device="cpu").random_())
        if not self.gpu:
            return self._run(inputs, numbers)
        outputs = self._run(gpu.moved(inputs, self.gpu), numbers)
        for i, device in self.elsewhere.items():
            outputs[i] = outputs[i].to(device)
        return outputs

    def _run(self, inputs: list[Any], numbers: tuple[Any, ...]) -> list[Any]:
        compiled = self.latest.get(numbers)
        if compiled:
            if self.frozen:
                self.frozen.refresh(inputs)
            for i in compiled.copied:
                inputs[i] = inputs[i].contiguous()
            outputs = compiled.runner.run(inputs + compiled.extras)
            if outputs is not None:
                return outputs
        return self._run_another(inputs, numbers, compiled.copied if compiled else [])

    def _run_another(self, inputs: list[Any], numbers: tuple[Any, ...], copied: list[int]) -> Any:
        copied = [i for i, x in enumerate(inputs) if i in copied or not tensors.can_be_fed(x)]
        for i in copied:
            inputs[i] = inputs[i].contiguous()
        key = numbers, *((x.shape, x.stride()) for x in inputs)
        if len(self.compiled) >= (MAX_GPU_SIGNATURES if self.gpu else MAX_SIGNATURES):
            self.compiled, self.latest = {}, {}
        compiled = self.compiled.get(key) or self._compile(inputs, numbers)
        if self.frozen:
            self.frozen.refresh(inputs)
        self.compiled[key] = self.latest[numbers] = compiled._replace(copied=copied)
        return compiled.runner.run(inputs + compiled.extras)

    def _compile(self, inputs: list[Any], numbers: tuple[Any, ...]) -> _Compiled:
        threads.share_threads()
        running.check_device(self.settings.plan)
        ports = [tensors.input_port(*pair) for pair in zip(self.names, inputs, strict=True)]
        signature = _Signature(numbers, ports, [])
        state = self._freeze(inputs, ports) if self.settings.frozen and not self.gpu else None
        if not self.tracer:
            entry = c.entry_new(c.graph_new())
            values = [c.input(entry.graph, port.name, port.dtype, port.shape) for port in ports]
            self._record(entry, values, signature)
            if self.gpu:
                plan = gpu.lower(entry, self.settings.plan, self.gpu)
                return _Compiled(gpu.Runner(plan, None, ports, signature.outputs, self.gpu), [], [])
            plan = c.lower(entry, self.settings.plan)
            return _Compiled(running.runner(plan, state, ports, signature.outputs), [], [])

        # A tracer's plans share machine code. It tells them apart by their inputs' shapes alone, so
        # the shape of an empty input stands for the numbers and the strides.
        number = next(self.tags)
        tag = torch.empty(0, number, dtype=torch.uint8, device="cpu")
        ports = [*ports, running.row_major_port("the tag", c.U8, (0, number))]
        self.tagged[number] = signature
        self.tagged.pop(number - 4 * MAX_SIGNATURES, None)
        feeds = [{"name": port.name, "dtype": port.dtype, "shape": port.shape} for port in ports]
        c.tracer_output_info(self.tracer, feeds, "output 0" if self.outputs else "check 1")
        return _Compiled(running.runner(self.tracer, state, ports, signature.outputs), [], [tag])

    def _freeze(self, inputs: list[Any], ports: list[Port]) -> c.State:
        weights = {
            i: ports[i]
            for i, node in enumerate(self.inputs)
            if can_be_frozen(inputs[i], self.settings.is_inference)
            and not hints.is_symbolic(node.meta["val"])
        }
        new = Frozen(weights)
        self.frozen = self.frozen or new
        return self.frozen.state

    def _trace(self, entry: c.Entry, values: list[c.Value]) -> None:
        self._record(entry, values[:-1], self.tagged[values[-1].shape[1]])

    def _record(self, entry: c.Entry, inputs: list[c.Value], signature: _Signature) -> None:
        if self.frozen:
            for i in self.frozen.ports:
                inputs[i] = self.frozen.variable(entry.graph, i)
        given = [tensors.from_memory(*pair) for pair in zip(inputs, signature.inputs, strict=True)]
        values = dict(zip(self.inputs, given, strict=False))
        values.update(zip(self.numbers, signature.numbers, strict=True))
        draws = itertools.count()
        recording = Recording(entry, lambda: given[-1] + next(draws))

        def value_of(node: Any) -> Any:
            if node not in values:
                values[node] = translate(recording, node, value_of)
            return values[node]

        for node in self.nodes:
            value_of(node)
        ports = []
        for i, (node, strides) in enumerate(self.outputs):
            value = value_of(node)
            if not tensors.is_dense(value.shape, strides):
                strides = tensors.dense_strides(value.shape, tensors.memory_order(strides))
            ports.append(tensors.output_port(entry, f"output {i}", value, strides))
        signature.outputs[:] = ports


def _is_random(node: Any) -> bool:
    name = getattr(node.target, "__name__", "")
    tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return (tagged and "attention" not in name) or name.startswith(("uniform", "normal"))
