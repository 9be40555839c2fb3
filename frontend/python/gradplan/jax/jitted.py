"""`jit`, which keeps a plan for each signature of a function."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import os
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

from gradplan import c
from gradplan.jax import dispatch
from gradplan.jax.executable import Executable
from gradplan.jax.internals import Array, is_outside_transforms, trace_context, type_of
from gradplan.jax.program import Program

_flatten = jax.tree_util.default_registry.flatten


def jit(
    f: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    options: Mapping[str, Any] | None = None,
    **jax_options: Any,
) -> Any:
    """Stands in for `jax.jit`, as a call or a decorator. `options` are fields of plan_options.
    The other keywords are `jax.jit`'s, but an argument that is donated stays valid."""
    numbers = [static_argnums] if isinstance(static_argnums, int) else static_argnums
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames

    def decorate(f: Callable[..., Any]) -> Jitted:
        return Jitted(f, *_static_arguments(f, numbers, names), options, jax_options)

    return decorate if f is None else decorate(f)


def _static_arguments(
    f: Callable[..., Any], numbers: Iterable[int] | None, names: Iterable[str] | None
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """As in JAX, if only one of the two lists is given then it implies the other."""
    implies = (numbers is None) != (names is None)
    numbers, names = tuple(map(operator.index, numbers or ())), tuple(names or ())
    try:
        parameters = inspect.signature(f).parameters.values() if implies else ()
    except ValueError:  # a builtin may have none
        parameters = ()
    implied = {
        i: p.name
        for i, p in enumerate(parameters)
        if p.kind is p.POSITIONAL_OR_KEYWORD and (i in numbers or p.name in names)
    }
    return numbers or tuple(implied), names or tuple(implied.values())


class Jitted:
    """What `jit` gives. Any number of threads may call it at once."""

    def __init__(
        self,
        f: Callable[..., Any],
        static_numbers: tuple[int, ...],
        static_names: tuple[str, ...],
        options: Mapping[str, Any] | None,
        jax_options: Mapping[str, Any],
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        self._static_numbers, self._static_names = static_numbers, static_names
        self._options = dict(options or {})
        self._executables: dict[Any, Executable] = {}
        self._is_hot = False
        self._dispatch = dispatch.dispatcher(self._leaves, static_numbers, static_names)
        self._jitted = jax.jit(
            f,
            static_argnums=static_numbers,
            static_argnames=static_names,
            **{**jax_options, "keep_unused": True},
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_outside_transforms():
            return self._jitted(*args, **kwargs)
        if self._is_hot:
            try:
                arrays, executable = self._dispatch(*args, **kwargs)
                arrays[0].block_until_ready()
                return executable.results(arrays)
            except dispatch.MISSES:
                self._is_hot = False
        if self._static_numbers or self._static_names:
            dynamic, static = self._split(args, kwargs)
        else:
            dynamic, static = (args, kwargs), None
        leaves, tree = _flatten(dynamic)
        key = [tree, static, trace_context()]
        for x in leaves:
            key.append(x.aval if type(x) is Array else type_of(x))
        executable = self._executables.get(signature := tuple(key))
        if executable is None:
            program = Program(self._jitted.trace(*args, **kwargs), may_call_python=True)
            executable = self._executables[signature] = Executable(program, self._options)
        executable.calls += 1
        is_due = executable.gains_from_dispatch and executable.calls % dispatch.HOT_CALLS == 0
        if is_due and dispatch.suits(tree, leaves):
            with contextlib.suppress(Exception), dispatch.offering(executable):
                arrays, _ = jax.block_until_ready(self._dispatch(*args, **kwargs))
                self._is_hot = True
                return executable.results(arrays)
        results = executable.run(leaves)
        if is_due:  # the run was not at fault, so JAX is not asked again
            executable.gains_from_dispatch = False
        return results

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The arguments that are traced, and the rest with their types, since 1 == 1.0."""
        positional, named = list(args), dict(kwargs)
        static: list[tuple[int | str, Any]] = []
        for i in self._static_numbers:
            if -len(args) <= i < len(args):
                static.append((i, args[i]))
                positional[i] = None
        static += [(name, named.pop(name)) for name in self._static_names if name in named]
        for place, x in static:
            try:
                hash(x)
            except TypeError as error:
                raise ValueError(f"static argument {place} cannot be hashed: {error}") from None
        return (positional, named), tuple((place, type(x), x) for place, x in static)

    def _leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return _flatten(self._split(args, kwargs)[0])[0]

    def clear_cache(self) -> None:
        """Frees the plans."""
        self._executables.clear()
        self._jitted.clear_cache()
        self._dispatch.clear_cache()

    # In these three, an argument may be a jax.ShapeDtypeStruct, and static ones are compiled in.

    def export(
        self,
        path: str | os.PathLike[str],
        /,
        *args: Any,
        cpu: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Writes an object file, and beside it a header that lists the inputs and outputs. `cpu`
        is as in plan_export_options: "x86-64-v3" or "aarch64", say, or else this machine."""
        program = Program(self._jitted.trace(*args, **kwargs), may_call_python=False)
        c.export(program.entry, path, self._options, {"cpu": cpu})

    def save(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Writes the text form, which `gradplan export` compiles with no Python."""
        program = Program(self._jitted.trace(*args, **kwargs), may_call_python=False)
        c.entry_save(program.entry, path)

    def describe(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels that these arguments would run, as by plan_describe."""
        program = Program(self._jitted.trace(*args, **kwargs), may_call_python=True)
        return c.describe(c.lower(program.entry, self._options))
