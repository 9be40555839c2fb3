"""A trace with its optimizers: recorded as one training step, compiled, and bound to the tensors
that it updates."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from gradplan import Unsupported, c, running
from gradplan.running import Port
from gradplan.torch import gpu, tensors, threads
from gradplan.torch.train.optimizers import Optimizers
from gradplan.torch.train.recorder import SEED, Recorder
from gradplan.torch.train.trace import Trace

_address = torch.Tensor.data_ptr


@dataclass
class Settings:
    clip_norm: float | None
    clip_value: float | None
    accumulate: int
    options: dict[str, Any]
    sums: dict[str, Any] = field(default_factory=dict)  # of the accumulated gradients, by name

    def accumulators(self, params: list[Any], names: dict[int, str]) -> dict[str, Any]:
        if self.accumulate == 1:
            return {}
        pending = self.sums.get("optimizer.pending", torch.tensor(0))
        found = {"optimizer.pending": pending.to(params[0].device)}
        for param in params:
            name = f"optimizer.{names[id(param)]}.grad_sum"
            found[name] = self.sums.get(name)
            if found[name] is None or found[name].stride() != param.stride():
                dtype = torch.promote_types(param.dtype, torch.float32)
                found[name] = torch.zeros_like(param, dtype=dtype).add_(self.sums.get(name, 0))
        self.sums |= found
        return found


def _optimizer_tensors(trace: Trace, optimizers: Optimizers, how: Settings) -> dict[str, Any]:
    names = {id(source.tensor): name for name, source in trace.sources.items()}
    found = how.accumulators(optimizers.params, names)
    for cohort in optimizers.cohorts:
        found |= cohort.tensors(names)
    return found


def record_step(trace: Trace, optimizers: Optimizers, how: Settings, for_export: bool) -> Recorder:
    ids = [id(param) for param in optimizers.params]
    to = Recorder(trace, set(ids), for_export)
    for name, tensor in _optimizer_tensors(trace, optimizers, how).items():
        to.variable(name, tensor)
    params, when = [to.params[each] for each in ids], None
    if trace.grads:
        ready = {id(source.tensor): node for source, node in trace.grads.items()}
        grads = [to.stored(ready[id(param)], param) for param in optimizers.params]
    else:
        grads = c.grad(to.value(trace.loss), params)
    if how.accumulate > 1:
        when, grads = c.accumulate(to.entry, None, params, grads, how.accumulate)
    if how.clip_value is not None:
        grads = [c.clamp(grad, -how.clip_value, how.clip_value) for grad in grads]
    if how.clip_norm is not None:
        _, grads = c.clip_by_norm(grads, how.clip_norm)
    by_id = dict(zip(ids, grads, strict=True))
    for cohort in optimizers.cohorts:
        cohort.record(to, by_id, when)
    to.add_outputs()
    return to


class _Compiled(NamedTuple):
    plan: c.Plan
    inputs: list[Port]
    outputs: list[Port]
    variables: list[str]
    is_random: bool


class Program:
    def __init__(self, trace: Trace, how: Settings) -> None:
        self.trace, self._how = trace, how
        self.with_gradient = frozenset(id(each.tensor) for each in trace.differentiated)
        self.optimizers: Optimizers | None = None
        self._plans: dict[Any, _Compiled] = {}
        self._sources = [source.tensor for source in trace.sources.values()]
        self._gpu = gpu.device_among(each.tensor for each in trace.differentiated)
        self._flags = [tensor.requires_grad for tensor in self._sources]
        self._written = [i for i, each in enumerate(trace.batch.values()) if each.alias.writes]

    def bind(self, optimizers: Optimizers) -> bool:
        """Whether that took a new plan."""
        key = tuple(cohort.key() for cohort in optimizers.cohorts)
        if is_new := key not in self._plans:
            self._plans[key] = self._compile(optimizers)
        self.compiled = compiled = self._plans[key]
        named = {name: source.tensor for name, source in self.trace.sources.items()}
        named |= _optimizer_tensors(self.trace, optimizers, self._how)
        for cohort in optimizers.cohorts:
            named |= {f"{cohort.name}.{name}": x for name, x in cohort.scheduled.items()}

        ports = compiled.inputs[len(self.trace.batch) :]
        self._read = [named[port.name[1:]] for port in ports if port.name != SEED]
        self._has_gaps = not all(map(tensors.can_be_fed, self._read))
        self._updated = [named[name] for name in compiled.variables]
        self._addresses = list(map(_address, self._updated))
        _require_apart(dict(zip(compiled.variables, self._updated, strict=True)), named)
        self._runner = self._make_runner(compiled)
        self.optimizers = optimizers
        return is_new

    def _make_runner(self, compiled: _Compiled) -> running.Runner | gpu.Runner:
        state = c.state_new(None, 0)
        for name, tensor in zip(compiled.variables, self._updated, strict=True):
            port = tensors.input_port(name, tensor)
            if gpu.device_among([tensor]) != self._gpu:
                where = self._gpu or "the CPU"
                raise Unsupported(
                    f"{name} is updated on {tensor.device}, but the step is on {where}"
                )
            if self._gpu:
                gpu.borrow(state, port, tensor)
            else:
                memory = tensor.detach().as_strided([tensor.numel()], [1]).view(port.shape)
                c.state_borrow(state, name, memory, {"writable": True})
        if self._gpu:
            return gpu.Runner(compiled.plan, state, compiled.inputs, compiled.outputs, self._gpu)
        return running.runner(compiled.plan, state, compiled.inputs, compiled.outputs)

    def _compile(self, optimizers: Optimizers) -> _Compiled:
        threads.share_threads()
        to = record_step(self.trace, optimizers, self._how, for_export=False)
        inputs = to.inputs + [running.row_major_port(SEED, c.I64, [])] * to.is_random
        options = self._how.options
        running.check_device(options)
        plan = gpu.lower(to.entry, options, self._gpu) if self._gpu else c.lower(to.entry, options)
        return _Compiled(plan, inputs, to.outputs, list(to.tensors), to.is_random)

    def is_traced(self) -> bool:
        """Whether the Python around it is as it was."""
        return self.trace.watch.holds() and self._flags == [x.requires_grad for x in self._sources]

    def is_bound(self) -> bool:
        return (
            self.optimizers is not None
            and self.optimizers.are_current()
            and self._addresses == list(map(_address, self._updated))
        )

    def run(self, batch: list[Any], originals: list[Any]) -> Any:
        """The function's result; or NotImplemented, with nothing done, if a tensor doesn't fit.
        `originals` are what the tensors of `batch` are copies of, if they are."""
        inputs = batch + (list(map(fed, self._read)) if self._has_gaps else self._read)
        if self.compiled.is_random:
            inputs.append(torch.empty((), dtype=torch.int64, device="cpu").random_())
        outputs = self._runner.run(gpu.moved(inputs, self._gpu) if self._gpu else inputs)
        if outputs is None:
            return NotImplemented
        assert self.optimizers
        self.optimizers.after_run()
        torch._C._increment_version(self._updated)
        trace = self.trace
        for i in reversed(self._written):
            originals[i].detach().copy_(outputs.pop())
        if trace.structure.is_leaf():
            return outputs[0]
        leaves = list(trace.leaves)
        for i, output in zip(trace.results, outputs, strict=True):
            leaves[i] = output
        return pytree.tree_unflatten(leaves, trace.structure)


def fed(tensor: Any) -> Any:
    return tensor if tensors.can_be_fed(tensor) else tensor.contiguous()


def _require_apart(updated: dict[str, Any], named: dict[str, Any]) -> None:
    """Tied weights are one tensor. Two that merely share memory would each get an update."""
    spans = sorted((_address(x), x.nbytes, name) for name, x in named.items() if x.numel())
    for (start, size, first), (next_start, _, second) in pairwise(spans):
        if next_start < start + size and (first in updated or second in updated):
            raise Unsupported(f"{first} and {second} share memory, but are not the same tensor")
