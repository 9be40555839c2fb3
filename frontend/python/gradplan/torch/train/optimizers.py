"""PyTorch's optimizers as the C API's. Their state stays in the optimizer's own tensors."""

from array import array
from collections.abc import Callable, Sequence, Set
from inspect import unwrap
from typing import Any, NamedTuple

import torch
from torch import optim

from gradplan import Unsupported, c
from gradplan.c import Value
from gradplan.torch.train.recorder import Recorder
from gradplan.torch.train.surroundings import Watch, unused_name

Group = dict[str, Any]


class Rule(NamedTuple):
    record: Callable[..., Any]
    options: dict[str, Any]  # a change in these takes a new plan
    parts: Sequence[str]  # the state that is shaped like a parameter
    counters: Sequence[str] = ("step",)  # the scalar state


def _sgd(g: Group) -> Rule:
    options = {"dampening": g["dampening"], "nesterov": g["nesterov"]}
    return Rule(c.sgd, options, ["momentum_buffer"] if g["momentum"] else [], ())


def _adam_like(g: Group, **others: Any) -> dict[str, Any]:
    return {"beta2": float(g["betas"][1]), "epsilon": g["eps"], **others}


def _adam(g: Group) -> Rule:
    parts = ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"][: 2 + g["amsgrad"]]
    record = c.adamw if g["decoupled_weight_decay"] else c.adam
    return Rule(record, _adam_like(g, amsgrad=g["amsgrad"]), parts)


def _adamax(g: Group) -> Rule:
    return Rule(c.adamax, _adam_like(g), ["exp_avg", "exp_inf"])


def _nadam(g: Group) -> Rule:
    own = {"momentum_decay": g["momentum_decay"], "decoupled": g["decoupled_weight_decay"]}
    return Rule(c.nadam, _adam_like(g, **own), ["exp_avg", "exp_avg_sq"], ("step", "mu_product"))


def _radam(g: Group) -> Rule:
    options = _adam_like(g, decoupled=g["decoupled_weight_decay"])
    return Rule(c.radam, options, ["exp_avg", "exp_avg_sq"])


def _rmsprop(g: Group) -> Rule:
    parts = (
        ["square_avg"] + ["momentum_buffer"] * bool(g["momentum"]) + ["grad_avg"] * g["centered"]
    )
    options = {"alpha": g["alpha"], "epsilon": g["eps"], "centered": g["centered"]}
    return Rule(c.rmsprop, options, parts)


def _adagrad(g: Group) -> Rule:
    return Rule(c.adagrad, {"epsilon": g["eps"], "rate_decay": g["lr_decay"]}, ["sum"])


def _adadelta(g: Group) -> Rule:
    return Rule(c.adadelta, {"rho": g["rho"], "epsilon": g["eps"]}, ["square_avg", "acc_delta"])


def _muon(g: Group) -> Rule:
    scalings = {"match_rms_adamw": c.MUON_LIKE_ADAMW, "spectral_unclamped": c.MUON_SPECTRAL}
    options = dict(zip("abc", g["ns_coefficients"], strict=True))
    options |= {"scaling": scalings.get(g["adjust_lr_fn"], c.MUON_ORIGINAL), "momentum": 0}
    options |= {"epsilon": g["eps"], "iterations": g["ns_steps"], "nesterov": g["nesterov"]}
    return Rule(c.muon, options, ["momentum_buffer"], ())


_RULES = {
    optim.SGD: _sgd,
    optim.Adam: _adam,
    optim.AdamW: _adam,
    optim.Adamax: _adamax,
    optim.NAdam: _nadam,
    optim.RAdam: _radam,
    optim.RMSprop: _rmsprop,
    optim.Adagrad: _adagrad,
    optim.Adadelta: _adadelta,
}
if hasattr(optim, "Muon"):  # torch.compile imports this file in older versions too
    _RULES[optim.Muon] = _muon
_FIRST_COUNTS = {"step": 0, "mu_product": 1}


def rule_of(optimizer: Any) -> Callable[[Group], Rule]:
    """A subclass counts as its base unless it has a step of its own."""
    for kind in type(optimizer).__mro__:
        if kind in _RULES:
            return _RULES[kind]
        if "step" in vars(kind) and not _is_inherited(kind):
            break
    known = ", ".join(kind.__name__ for kind in _RULES)
    raise Unsupported(f"Gradplan cannot compile {type(optimizer).__name__}: it has {known}")


def _is_inherited(kind: Any) -> bool:
    """PyTorch gives each class that it meets a wrapper of `step`."""
    return any(unwrap(kind.step) is unwrap(base.step) for base in _RULES)


def _scheduled(g: Group) -> dict[str, float]:
    """The settings that are inputs of the plan. It has no arithmetic for one that is left out."""
    numbers = {"lr": float(g["lr"])}
    if "betas" in g or g.get("momentum"):
        numbers["momentum"] = float(g["betas"][0] if "betas" in g else g["momentum"])
    if g["weight_decay"]:
        numbers["weight_decay"] = float(g["weight_decay"])
    return numbers


def _counts(state: dict[str, Any], rule: Rule) -> dict[str, float]:
    if not rule.counters:  # SGD tells its first step by the missing buffer
        return {"step": state.get("momentum_buffer") is not None}
    return {name: float(state.get(name, _FIRST_COUNTS[name])) for name in rule.counters}


class Cohort:
    """The parameters of a group that have taken equally many steps: one optimizer of the C API."""

    def __init__(self, name: str, optimizer: Any, group: Group, params: list[Any]) -> None:
        self.name, self.group, self.params = name, group, params
        self._rule_of = rule_of(optimizer)
        self.rule, self.maximizes = self._rule_of(group), group.get("maximize")
        self.states = [dict(optimizer.state.get(param, {})) for param in params]
        self.counters = {
            name: params[0].new_tensor(
                count, dtype=torch.int64 if name == "step" else torch.float64
            )
            for name, count in _counts(self.states[0], self.rule).items()
        }
        dtype = torch.float32 if group.get("fused") else torch.get_default_dtype()
        # Each parameter's own counters are views of these, so one copy updates them all.
        self.mirrors = [
            (self.counters[name].to(dtype).repeat(len(params)), name) for name in self.rule.counters
        ]
        for i, (param, state) in enumerate(zip(params, self.states, strict=True)):
            state.update((name, mirror[i]) for mirror, name in self.mirrors)
            state.update((part, _laid_out(state.get(part), param)) for part in self.rule.parts)
        numbers = _scheduled(group)
        self._numbers = array("d", numbers.values())
        scalars = torch.frombuffer(self._numbers, dtype=torch.float64).unbind()
        self.scheduled = dict(zip(numbers, scalars, strict=True))

    def follow_schedule(self) -> bool:
        """False if the group has changed in a way that its plan cannot follow."""
        numbers = _scheduled(self.group)
        if numbers.keys() != self.scheduled.keys() or self._rule_of(self.group) != self.rule:
            return False
        self._numbers[:] = array("d", numbers.values())
        return self.group.get("maximize") == self.maximizes

    def tensors(self, names: dict[int, str]) -> dict[str, Any]:
        found = {f"{self.name}.{name}": counter for name, counter in self.counters.items()}
        for param, state in zip(self.params, self.states, strict=True):
            prefix = f"{self.name}.{names[id(param)]}"
            found |= {f"{prefix}.{part}": state[part] for part in self.rule.parts}
        return found

    def key(self) -> Any:
        """What its part of a plan depends on."""
        return repr(self.rule), self.maximizes, *self.scheduled, *map(id, self.params)

    def record(self, to: Recorder, grads: dict[int, Value], when: Value | None) -> None:
        if self.rule.record is c.muon and not all(each.is_contiguous() for each in self.params):
            raise Unsupported("Muon needs contiguous parameters")
        numbers = {name: to.reading(f"{self.name}.{name}", x) for name, x in self.scheduled.items()}
        own = [grads[id(param)] for param in self.params]
        common = {
            "name": self.name,
            "params": [to.params[id(param)] for param in self.params],
            "param_count": len(self.params),
            "grads": [-grad for grad in own] if self.maximizes else own,
            "scheduled_momentum": numbers.get("momentum"),
            "scheduled_decay": numbers.get("weight_decay"),
            "when": when,
        }
        options = {**self.rule.options, "weight_decay": 0, "common": common}
        self.rule.record(to.entry, None, numbers["lr"], options)


def _laid_out(tensor: Any, param: Any) -> Any:
    """State with the dtype, device and strides of its parameter. None stands for zeros."""
    if tensor is None:
        return torch.zeros_like(param)
    if (tensor.dtype, tensor.device, tensor.stride()) == (
        param.dtype,
        param.device,
        param.stride(),
    ):
        return tensor
    return torch.empty_like(param).copy_(tensor)


class Optimizers:
    """The cohorts that update those of the optimizers' parameters that have a gradient."""

    def __init__(self, optimizers: Sequence[Any], with_gradient: Set[int]) -> None:
        self.optimizers = optimizers
        self.cohorts: list[Cohort] = []
        self._owners: list[Any] = []
        taken = set[str]()
        for optimizer in optimizers:
            if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
                raise Unsupported("Gradplan cannot compile an optimizer that has step hooks")
            for group in optimizer.param_groups:
                rule, members = rule_of(optimizer)(group), dict[Any, list[Any]]()
                for param in (each for each in group["params"] if id(each) in with_gradient):
                    counts = _counts(optimizer.state.get(param, {}), rule)
                    members.setdefault(tuple(counts.values()), []).append(param)
                for params in members.values():
                    name = unused_name("optimizer", taken)
                    self.cohorts.append(Cohort(name, optimizer, group, params))
                    self._owners.append(optimizer)
        self.params = [param for cohort in self.cohorts for param in cohort.params]
        if not self.params:
            raise ValueError("the loss has no gradient for any of the optimizer's parameters")

    def install(self) -> None:
        """Gives the optimizers the state that the plan will update."""
        states = []
        for optimizer, cohort in zip(self._owners, self.cohorts, strict=True):
            optimizer._opt_called = True  # or a scheduler would warn
            for param, state in zip(cohort.params, cohort.states, strict=True):
                if state:
                    optimizer.state[param].update(state)
                    states.append(optimizer.state[param])
        own = [each for optimizer in self.optimizers for each in (vars(optimizer), optimizer.state)]
        self._state_watch = Watch([*own, *states])
        self._copies = [(m, each.counters[n]) for each in self.cohorts for m, n in each.mirrors]
        self._versions = [mirror._version for mirror, _ in self._copies]
        self._sizes = self._group_sizes()
        self._watch_groups()

    def _group_sizes(self) -> list[int]:
        return [len(group["params"]) for each in self.optimizers for group in each.param_groups]

    def _watch_groups(self) -> None:
        groups = [cohort.group for cohort in self.cohorts]
        settings = (x for g in groups for x in (*g.values(), *g.get("betas", ())))
        is_plain = not any(isinstance(each, torch.Tensor) for each in settings)
        self._group_watch = Watch(groups) if is_plain else None  # a tensor changes in place

    def are_current(self) -> bool:
        """Whether the cohorts still stand for the optimizers, whose schedules they now follow."""
        if (
            not self._state_watch.holds()
            or self._versions != [mirror._version for mirror, _ in self._copies]
            or self._sizes != self._group_sizes()
        ):
            return False
        if self._group_watch and self._group_watch.holds():
            return True
        follows = all(cohort.follow_schedule() for cohort in self.cohorts)
        if follows and self._group_watch:
            self._group_watch.accept()
        return follows

    def after_run(self) -> None:
        self._versions = [mirror.copy_(counter)._version for mirror, counter in self._copies]
