"""Opens an ONNX model on ONNX Runtime, on OpenVINO or, as `cpu`, on Gradplan's package."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from protocol import Array, Tensors, UnsupportedError


class Session(NamedTuple):
    outputs: list[str]
    run: Callable[[Tensors], Sequence[Array]]


def library(backend: str) -> Any:
    """Importing OpenVINO's converter, which is not needed, would send its maker a usage report."""
    if backend == "openvino":
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    return __import__("gradplan" if backend == "cpu" else backend)


def openvino_request(model: Path | bytes, threads: int, like: Tensors | None) -> Any:
    core = library("openvino").Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # or it may take fewer threads than the others
    }
    try:
        graph = core.read_model(model)
        if like and graph.is_dynamic():
            graph.reshape({name: list(x.shape) for name, x in like.items()})
        return core.compile_model(graph, "CPU", settings).create_infer_request()
    except Exception as error:  # it has no one class for these
        cause = str(error).strip().splitlines()[-1]
        raise UnsupportedError(f"OpenVINO refuses the model: {cause}") from error


def open_session(
    backend: str, model: Path | bytes, threads: int, like: Tensors | None = None
) -> Session:
    """With `like`, all inputs will have those shapes, and a run may overwrite the last results."""
    if backend == "openvino":
        request = openvino_request(model, threads, like)
        infer = partial(request.infer, share_inputs=True, share_outputs=bool(like))
        names = [output.any_name for output in request.model_outputs]
        return Session(names, lambda feeds: infer(feeds).to_tuple())
    module = library(backend)
    if backend == "cpu":
        session = module.InferenceSession(model, threads=threads, no_cache=True)
    else:
        options = module.SessionOptions()
        options.intra_op_num_threads = threads
        session = module.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Session(names, partial(session.run, names))
