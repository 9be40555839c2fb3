"""ONNX Runtime: the case is exported from PyTorch with its weights as initializers, and runs with
every optimization on, between bound buffers."""

import io
import time
import warnings
from functools import partial

import numpy as np
import onnx
import onnxruntime
import torch
from on_torch import Model, TorchOps, to_tensors
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernelError
from protocol import DEVICE, Array, Job, Json, Problem, Tensors, UnsupportedError

OPSET = 20  # the first with Gelu


class ExportOps(TorchOps):
    def cache_last(self, t: Tensors, name: str, x: Array) -> Array:
        return torch.cat([t[name][:, :, :-1], x], dim=2)

    def exchange(self, t: Tensors, name: str, x: Array) -> Array:
        raise UnsupportedError("it keeps no state between runs")


def export(problem: Problem) -> bytes:
    tensors = to_tensors(problem, channels_last=False)
    model = Model(partial(problem.function, ExportOps()), problem, tensors)
    inputs = tuple(tensors[name] for name in problem.inputs)
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of shapes that become constants, which they are
        torch.onnx.export(
            model,
            inputs,
            file,  # type: ignore[arg-type]
            input_names=list(problem.inputs),
            output_names=["y"],
            opset_version=OPSET,
            dynamo=False,
            training=torch.onnx.TrainingMode.PRESERVE,  # for batch norm's statistics
        )
    return file.getvalue()


def ort_value(array: Array) -> Array:
    """A copy in ONNX Runtime's own, aligned memory."""
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), array.dtype.type)
    value.update_inplace(array)
    return value


class OnnxRuntimeJob(Job):
    def __init__(self, problem: Problem) -> None:
        model = export(problem)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = problem.threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        start = time.perf_counter()
        try:
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except MissingKernelError as error:
            raise UnsupportedError(str(error)) from error
        self.compile_ms = (time.perf_counter() - start) * 1e3

        self.inputs = {name: ort_value(x) for name, x in problem.inputs.items()}
        self.y = ort_value(np.zeros_like(session.run(None, problem.inputs)[0]))
        binding = session.io_binding()
        for name, value in self.inputs.items():
            binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output("y", self.y)
        self.run = partial(session.run_with_iobinding, binding)

    def wait(self) -> None:
        pass

    def outputs(self) -> list[Array]:
        self.run()
        return [self.y.numpy()]


def start(backend: str, *, cached: bool) -> Json:
    if DEVICE != "cpu":
        raise UnsupportedError("it is only set up for the CPU")
    torch.set_num_threads(1)  # it only exports, and must leave no pool behind
    return {"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__}


def prepare(backend: str, problem: Problem) -> Job:
    if problem.mode != "forward":
        raise UnsupportedError("it has no gradients")
    return OnnxRuntimeJob(problem)
