"""TrainStep and export, as their callers see them."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gradplan import c
from gradplan.torch.train.checkpoint import load_checkpoint
from gradplan.torch.train.optimizers import Optimizers, rule_of
from gradplan.torch.train.program import Program, Settings, fed, record_step
from gradplan.torch.train.recorder import Recorder
from gradplan.torch.train.surroundings import Surroundings
from gradplan.torch.train.trace import Trace, autocast_now

MAX_PROGRAMS = 256  # trades memory against tracing a size again
# So many traces for tensors of the same types suggest a Python value that changes in every step.
_SUSPICIOUS_TRACES = 8
_PLAIN_TENSORS = {torch.Tensor}


class TrainStep:
    """`step(*batch)` is `loss = loss_of(*batch); loss.backward(); optimizer.step()`, as one plan
    that updates the parameters, buffers and optimizer state in place. `.grad` is not used.

    `loss_of` is a module or a function. It gives a scalar, a tuple that starts with one, or a dict
    with one under "loss", and the step gives the same. `optimizer` may be a list of them.

    Gradients are averaged over `accumulate` calls, the last of which updates. Then each element is
    clipped to `clip_value`, and their joint norm to `clip_norm`. `options` are plan_options'.
    """

    def __init__(
        self,
        loss_of: Callable[..., Any],
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
        *,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        accumulate: int = 1,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(loss_of):
            raise TypeError(f"loss_of is a {type(loss_of).__name__}: expected a module or function")
        for name, limit in ("clip_norm", clip_norm), ("clip_value", clip_value):
            if limit is not None and not 0 < limit <= math.inf:
                raise ValueError(f"got {name} = {limit}, expected a positive number or None")
        if not isinstance(accumulate, int) or accumulate < 1:
            raise ValueError(f"got accumulate = {accumulate}, expected a count from 1")
        self._loss_of = loss_of
        self._optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
        for each in self._optimizers:
            rule_of(each)
        self._how = Settings(clip_norm, clip_value, accumulate, dict(options or {}))
        self._programs: list[tuple[Any, Any, Program]] = []  # the latest first
        self._named: dict[str, Any] = {}  # the tensors that traces have met
        self.compiles = 0
        """How many plans it has made."""

    def __call__(self, *args: Any, **named: Any) -> Any:
        if not named and set(map(type, args)) == _PLAIN_TENSORS:
            batch, form = list(args), len(args)
        else:
            batch, form = _flatten(args, named)
        context = form, autocast_now("cpu"), autocast_now("cuda")
        if self._programs:
            its_context, _, program = self._programs[0]
            if its_context == context and program.is_traced() and program.is_bound():
                result = program.run(batch, batch)
                if result is not NotImplemented:
                    return result
        with torch.inference_mode(False):
            return self._program_for(context, batch, args, named).run([*map(fed, batch)], batch)

    def _program_for(self, context: Any, batch: list[Any], args: Any, named: Any) -> Program:
        types = [(x.dtype, x.device, x.shape, fed(x).stride(), x.requires_grad) for x in batch]
        alike = [each for each in self._programs if each[1] == types]
        for found in alike:
            its_context, _, program = found
            is_valid = program.is_traced() and program.trace.types == program.trace.types_now()
            if its_context == context and is_valid:
                self._programs = [each for each in self._programs if each is not found]
                break
        else:
            if len(alike) == _SUSPICIOUS_TRACES:
                message = "TrainStep is traced again and again: make a number that changes a tensor"
                warnings.warn(message, stacklevel=3)
            program = Program(self._trace(args, named), self._how)
        self._programs = [(context, types, program), *self._programs[: MAX_PROGRAMS - 1]]
        if not program.is_bound():
            self.compiles += program.bind(self._optimizers_for(program))
        return program

    def _trace(self, args: Any, named: Any) -> Trace:
        args, named = pytree.tree_map_only(torch.Tensor, fed, (args, named))
        trace = Trace(self._loss_of, args, named, trains=True)
        self._named |= {name: source.tensor for name, source in trace.sources.items()}
        return trace

    def _optimizers_for(self, program: Program) -> Optimizers:
        """Programs for different sizes share them, and so stay bound from turn to turn."""
        for _, _, other in self._programs:
            is_alike = other is not program and other.with_gradient == program.with_gradient
            if is_alike and other.is_bound() and other.optimizers:
                return other.optimizers
        optimizers = Optimizers(self._optimizers, program.with_gradient)
        optimizers.install()
        return optimizers

    def describe(self) -> str:
        """The kernels of the latest step, as plan_describe gives them."""
        if not self.compiles:
            raise ValueError("no step has run yet")
        return c.describe(self._programs[0][2].compiled.plan)

    def export(
        self,
        path: Any,
        /,
        *args: Any,
        cpu: str | None = None,
        name: str | None = None,
        **named: Any,
    ) -> None:
        """Writes the step for batches like this one as the object file `path`, and a header beside
        it. It starts from the weights and the optimizer's state as they are now, and changes
        neither. `cpu` and `name` are plan_export_options'."""
        trace = self._trace(args, named)
        optimizers = Optimizers(self._optimizers, {id(s.tensor) for s in trace.differentiated})
        recorder = record_step(trace, optimizers, self._how, for_export=True)
        recorder.export(path, self._how.options, {"cpu": cpu, "name": name})

    def load(self, path: Any) -> None:
        """Sets the parameters, the buffers and the optimizer's state from a checkpoint that a
        program saved with plan_state_save, while it ran this step's export."""
        load_checkpoint(path, Surroundings(self._loss_of).tensors() | self._named, self._optimizers)


def _flatten(args: Any, named: Any) -> tuple[list[Any], Any]:
    """The tensors, and all the rest."""
    leaves, structure = pytree.tree_flatten((args, named))
    others = [None if isinstance(x, torch.Tensor) else _constant(x) for x in leaves]
    return [x for x in leaves if isinstance(x, torch.Tensor)], (structure, others)


def _constant(x: Any) -> Any:
    if x is not None and not isinstance(x, bool | int | float | str | torch.dtype):
        raise TypeError(f"a batch holds tensors, numbers and strings, but got a {type(x).__name__}")
    return type(x), x


def export(
    function: Callable[..., Any],
    path: Any,
    /,
    *args: Any,
    cpu: str | None = None,
    name: str | None = None,
    options: Mapping[str, Any] | None = None,
    **named: Any,
) -> None:
    """Writes `function(*args, **named)`, a module or a function, with its weights as they are now,
    as the object file `path` and a header beside it. A module stays in the mode that it is in."""
    _flatten(args, named)
    recorder = Recorder(Trace(function, args, named, trains=False), set(), for_export=True)
    recorder.add_outputs()
    recorder.export(path, options or {}, {"cpu": cpu, "name": name})
