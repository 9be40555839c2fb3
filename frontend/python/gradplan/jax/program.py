"""A traced JAX function as an entry, whose inputs and outputs are named after their paths."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax

from gradplan import c
from gradplan.errors import Unsupported
from gradplan.jax import internals, module
from gradplan.jax.tensors import Complex, Tensor, interleave, part_dtype
from gradplan.jax.translation import Translation
from gradplan.running import Port, byte_port

TOKEN = "effects"  # an input and an output of an entry that has any


def _port(name: str, var: module.Var) -> Port:
    """A complex tensor has a last axis of 2."""
    shape = (*var.shape, 2) if var.is_complex else var.shape
    return byte_port(name, part_dtype(var.dtype), shape)


def _distinct(paths: Sequence[str | None]) -> list[str]:
    """A pytree of the user's may give two leaves one path, or a leaf none."""
    are_distinct = all(paths) and len({*paths, TOKEN}) > len(paths)
    return [str(path) if are_distinct else f"{path or 'args'}#{i}" for i, path in enumerate(paths)]


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A module's many small objects would set off full collections, each through all of JAX's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Program:
    def __init__(self, traced: Any, may_call_python: bool) -> None:
        lowered = traced.lower(lowering_platforms=("cpu",))
        with _without_collecting():
            self._translate(traced, lowered, may_call_python)

    def _translate(self, traced: Any, lowered: Any, may_call_python: bool) -> None:
        self.input_types, self.output_types = traced.jaxpr.in_avals, traced.jaxpr.out_avals
        leaves, self.output_tree = jax.tree.flatten_with_path(lowered.out_info)
        callbacks = internals.callbacks_of(lowered)
        main = module.read(lowered.compiler_ir("stablehlo"))
        arguments = [var for var in main.args if not var.is_token]
        results = [var for var in main.results if not var.is_token]
        if len(arguments) != len(self.input_types):
            raise Unsupported("Gradplan needs jax_use_simplified_jaxpr_constants to be off")

        self.entry = c.entry_new(c.graph_new())
        self.has_effects = main.has_effects
        translation = Translation(self.entry.graph, callbacks, may_call_python)
        names = _distinct(internals.argument_paths(traced))
        self.inputs: list[Port] = []
        for name, var in zip(names, arguments, strict=True):
            translation.values[var] = self._input(translation, name, var)
        if self.has_effects:
            self.inputs.append(byte_port(TOKEN, c.U8, ()))
            translation.token = c.input(self.entry.graph, TOKEN, c.U8, ())

        translation.run(main.nodes)
        translation.check()
        self.calls_python = translation.calls_python

        names = _distinct(["result" + jax.tree_util.keystr(path) for path, _ in leaves])
        self.outputs = [_port(name, var) for name, var in zip(names, results, strict=True)]
        for name, var in zip(names, results, strict=True):
            x = translation.values[var]
            c.output(self.entry, name, interleave(x) if isinstance(x, Complex) else x)
        if self.has_effects:
            self.outputs.append(byte_port(TOKEN, c.U8, ()))
            c.output(self.entry, TOKEN, translation.token)

    def _input(self, translation: Translation, name: str, var: module.Var) -> Tensor | None:
        if var.lack:
            translation.obstacles.append(f"the argument {name}: {var.lack}")
            return None
        port = _port(name, var)
        self.inputs.append(port)
        x = c.input(translation.graph, name, port.dtype, port.shape)
        return Complex.of_pairs(x) if var.is_complex else x
