"""The Python objects around a traced call: the modules that name its tensors, and the attributes
and variables that it must be traced again for."""

import contextlib
import dis
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from operator import is_
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from gradplan import Unsupported

_PLAIN = bool, int, float, str
_REGISTRIES = "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"


class Watch:
    """Says whether some dicts, and some variables, still hold what they did."""

    def __init__(self, dicts: Iterable[Any], variables: Iterable[Callable[[], Any]] = ()) -> None:
        self._views = [each.values() for each in dicts]
        self._variables = list(variables)
        self.accept()

    def accept(self) -> None:
        self._values = self._now()

    def _now(self) -> list[Any]:
        return [*chain.from_iterable(self._views), *[read() for read in self._variables]]

    def holds(self) -> bool:
        now, before = self._now(), self._values
        return len(now) == len(before) and (
            all(map(is_, now, before)) or all(map(_is_same, now, before))
        )


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) in _PLAIN and type(a) is type(b) and a == b)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is not assigned yet
        return None


def _variables_of(function: Any) -> dict[str, Callable[[], Any]]:
    """What a function reads from around it, by name."""
    if isinstance(function, nn.Module):
        return {"": lambda: function} | _variables_of(type(function).forward)
    if isinstance(function, partial):
        given = {f"arg{i}": each for i, each in enumerate(function.args)} | function.keywords
        return {name: partial(given.get, name) for name in given} | _variables_of(function.func)
    if hasattr(function, "__func__"):
        owner = function.__self__
        own = {} if isinstance(owner, nn.Module) else getattr(owner, "__dict__", {})
        parts: dict[str, Callable[[], Any]] = {
            name: partial(own.get, name) for name in own if isinstance(own[name], nn.Module)
        }
        return {"self": lambda: owner, **parts, **_variables_of(function.__func__)}
    found: dict[str, Callable[[], Any]] = {}
    functions = [function] if isinstance(function, FunctionType) else []
    for each in functions:  # which grows by those of the same file that they call
        scope, code = each.__globals__, each.__code__
        reads = {name: partial(scope.get, name) for name in _global_names(code) if name in scope}
        cells = zip(code.co_freevars, each.__closure__ or (), strict=True)
        for name, read in *reads.items(), *((n, partial(_contents, cell)) for n, cell in cells):
            found[name if name not in found else f"{name}{len(found)}"] = read
            if isinstance(called := read(), FunctionType) and called.__globals__ is scope:
                functions += [called] * (called not in functions)
    return found


def _dicts_of(module: nn.Module) -> list[Any]:
    return [vars(module), *(getattr(module, name) for name in _REGISTRIES)]


class Surroundings:
    def __init__(self, function: Any) -> None:
        self._variables = _variables_of(function)
        self._roots: dict[nn.Module, str] = {}
        self._before: dict[nn.Module, list[dict[Any, Any]]] = {}
        for name, read in self._variables.items():
            if isinstance(module := read(), nn.Module):
                self._meet(module, name)

    def _meet(self, root: nn.Module, name: str) -> None:
        if root in self._before:
            return
        inside = list(root.modules())
        if any(isinstance(each, nn.parallel.DistributedDataParallel) for each in inside):
            raise Unsupported("DistributedDataParallel works with torch.compile only")
        self._roots = {each: its for each, its in self._roots.items() if each not in inside}
        self._roots[root] = name
        for module in inside:
            self._before.setdefault(module, [dict(each) for each in _dicts_of(module)])

    @contextlib.contextmanager
    def protected(self, assigned: list[tuple[str, Any, Any]]) -> Iterator[None]:
        """Finds the modules that are called, and afterwards undoes what was assigned to their
        attributes, which may be fake. `assigned` gets each one's name, old value and new value."""
        thread = threading.get_ident()

        def meet(module: nn.Module, _args: Any) -> None:
            if threading.get_ident() == thread:
                self._meet(module, type(module).__name__)

        try:
            with nn.modules.module.register_module_forward_pre_hook(meet):
                yield
        finally:
            for module, copies in self._before.items():
                for now, before in zip(_dicts_of(module), copies, strict=True):
                    changed = [key for key in now if not _is_same(now[key], before.get(key))]
                    assigned += [(key, before.get(key), now[key]) for key in changed]
                    now.update(before)
                    for key in now.keys() - before.keys():
                        del now[key]

    def watch(self) -> Watch:
        plain = *_PLAIN, torch.Tensor, nn.Module, type(None)
        variables = [read for read in self._variables.values() if isinstance(read(), plain)]
        return Watch(chain.from_iterable(map(_dicts_of, self._before)), variables)

    def tensors(self) -> dict[str, Any]:
        """Each once, under its key in `state_dict()`. With several modules that have parameters,
        the name of the module's variable comes first."""
        weighty = [root for root in self._roots if list(root.parameters())]
        found, prefixes = dict[int, tuple[str, Any]](), set[str]()
        for root, variable in self._roots.items():
            is_main = weighty == [root] or not variable
            prefix = "" if is_main else f"{unused_name(variable, prefixes)}."
            for name, tensor in *root.named_parameters(), *root.named_buffers():
                found.setdefault(id(tensor), (prefix + name, tensor))
        taken = {name for name, _ in found.values()}
        for name, read in self._variables.items():
            if isinstance(tensor := read(), torch.Tensor) and id(tensor) not in found:
                found[id(tensor)] = unused_name(name, taken), tensor
        return dict(found.values())

    def buffers(self) -> set[int]:
        return {id(buffer) for root in self._roots for buffer in root.buffers()}


def unused_name(name: str, taken: set[str]) -> str:
    """`name`, or that with a number. It is added to `taken`."""
    found, number = name, 1
    while found in taken:
        found, number = f"{name}{number}", number + 1
    taken.add(found)
    return found


def tensor_pairs(name: str, old: Any, new: Any) -> list[tuple[Any, Any]]:
    """Of an attribute that was assigned: each old tensor, with the one that took its place."""
    olds, news = tree_leaves(old), tree_leaves(new)
    is_number = type(old) in (int, float) and type(new) in (int, float)
    if is_number or (old is None and any(_is_detached(each) for each in news)):
        message = f"the attribute {name} is set only while tracing, and will not change from step "
        warnings.warn(message + "to step unless it is a tensor beforehand", stacklevel=1)
    pairs = zip(olds, news, strict=False)
    return [(a, b) for a, b in pairs if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)]


def _is_detached(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and not x.requires_grad
