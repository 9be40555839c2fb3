"""Runs an ONNX file at any size, with the calls of ONNX Runtime's InferenceSession."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from gradplan import _core, c, running
from gradplan.calling import from_text
from gradplan.errors import Unsupported

# ONNX's name, and NumPy's. It has bfloat16 once the package ml_dtypes has been imported.
_NAMES: dict[int, tuple[str, str]] = {
    c.F32: ("float", "float32"),
    c.F64: ("double", "float64"),
    c.F16: ("float16", "float16"),
    c.BF16: ("bfloat16", "bfloat16"),
    c.BOOL: ("bool", "bool"),
    **{c.Dtype[f"I{bits}"]: (f"int{bits}",) * 2 for bits in (8, 16, 32, 64)},
    **{c.Dtype[f"U{bits}"]: (f"uint{bits}",) * 2 for bits in (8, 16, 32, 64)},
}


class NodeArg(NamedTuple):
    """An input or an output. A size is a number, the name of a dimension, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def _ports(port_at: Callable[[int], c.OnnxPort]) -> list[c.OnnxPort]:
    return list(itertools.takewhile(lambda port: port.name, map(port_at, itertools.count())))


def _node_arg(port: c.OnnxPort) -> NodeArg:
    sizes = zip(port.shape.dims[: max(port.shape.rank, 0)], port.dim_names, strict=False)
    return NodeArg(
        from_text(port.name),
        "seq(map(int64,tensor(float)))"
        if port.keys
        else f"tensor({_NAMES.get(port.dtype, ['undefined'])[0]})",
        [size if size >= 0 else from_text(name) for size, name in sizes],
    )


def _open(model: str | os.PathLike[str] | bytes) -> c.OnnxModel:
    if not isinstance(model, bytes):
        return c.onnx_open(model)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:  # its mapping outlives its name
        file.write(model)
        file.flush()
        return c.onnx_open(file.name)


def _tracer(model: c.OnnxModel, options: dict[str, Any]) -> c.Tracer:
    running.check_device(options)
    try:
        return c.onnx_tracer(model, None, {"plan": options})
    except Unsupported as refusal:  # a graph keeps the list that an error may have to cut short
        graph = c.graph_new()
        with contextlib.suppress(Unsupported):
            c.onnx_record(graph, model)
        refusal.args = (c.graph_message(graph) or str(refusal),)
        raise


class InferenceSession:
    """A model, from a file or its bytes. Each new set of input shapes is compiled when it first
    comes. Any number of threads may run one session. The file is mapped, so it must not be changed
    in place while the session lives.

    Of `sess_options`, only `intra_op_num_threads` is read, and `providers` is ignored. `options`
    are the fields of plan_options, such as `threads=1`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Any = None,
        **options: Any,
    ) -> None:
        import numpy  # takes a tenth of a second, which the command need not pay

        self._numpy = numpy
        options.setdefault("threads", getattr(sess_options, "intra_op_num_threads", 0))
        model = _open(path_or_bytes)
        inputs = _ports(lambda index: c.onnx_input(model, index))
        self._inputs = [_node_arg(port) for port in inputs]
        outputs = _ports(lambda index: c.onnx_output(model, index))
        self._outputs = [_node_arg(port) for port in outputs]
        self._keys = {from_text(y.name): y.keys[: y.shape.dims[1]] for y in outputs if y.keys}
        self._output_names = tuple(output.name for output in self._outputs)
        self._list_dtypes = {
            from_text(port.name): _NAMES[port.dtype][1] for port in inputs if port.dtype in _NAMES
        }
        self._tracer = _tracer(model, options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs that are named, or all of them, as NumPy arrays. An input is an array, nested
        lists, or any tensor that speaks DLPack. A row-major one is read in place. A classifier's
        ZipMap gives a dict for each row, and an optional input may be None."""
        names = tuple(dict.fromkeys(output_names)) if output_names else self._output_names
        feeds = tuple(self._feed(k, x) for k, x in input_feed.items() if x is not None)
        outputs = [self._array(*each) for each in _core.call(self._tracer.address, feeds, names)]
        for name, keys in self._keys.items():
            if name in names:
                at = names.index(name)
                outputs[at] = [dict(zip(keys, row, strict=True)) for row in outputs[at].tolist()]
        return [outputs[names.index(name)] for name in output_names] if output_names else outputs

    def _feed(self, name: str, tensor: Any) -> tuple[str, Any, bool]:
        numpy = self._numpy
        if isinstance(tensor, list | tuple | int | float):
            tensor = numpy.array(tensor, self._list_dtypes.get(name))
        if not isinstance(tensor, numpy.ndarray | numpy.generic):
            return name, tensor.contiguous() if hasattr(tensor, "contiguous") else tensor, False
        if not (
            isinstance(tensor, numpy.ndarray) and tensor.flags.carray and tensor.dtype.isnative
        ):
            tensor = numpy.require(tensor, tensor.dtype.newbyteorder("="), ["C", "A"])
        is_bf16 = tensor.dtype.type.__name__ == "bfloat16"  # NumPy doesn't pass it by DLPack
        return name, tensor.view("uint16") if is_bf16 else tensor, is_bf16

    def _array(self, dtype: int, shape: tuple[int, ...], address: int, owner: object) -> Any:
        if not address:
            return self._numpy.empty(shape, _NAMES[dtype][1])
        element = self._numpy.dtype(_NAMES[dtype][1])
        interface = {"version": 3, "shape": shape, "typestr": element.str, "data": (address, False)}
        array = self._numpy.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
        return array.view(element) if dtype == c.BF16 else array
