"""OpenVINO: it runs the file that ONNX Runtime is given, in latency mode and in f32."""

import time
from functools import partial

import numpy as np
import on_onnxruntime
from protocol import Array, Job, Json, Problem, UnsupportedError
from sessions import library, openvino_request


class OpenVinoJob(Job):
    def __init__(self, problem: Problem) -> None:
        model = on_onnxruntime.export(problem)
        start = time.perf_counter()
        request = openvino_request(model, problem.threads, problem.inputs)
        self.compile_ms = (time.perf_counter() - start) * 1e3
        request.infer(problem.inputs)  # which copies them to its own, aligned memory
        self.run = partial(request.infer, share_outputs=True)

    def wait(self) -> None:
        pass

    def outputs(self) -> list[Array]:
        return [self.run()[0]]


def start(backend: str, *, cached: bool) -> Json:
    openvino = library(backend)
    on_onnxruntime.start(backend, cached=cached)
    openvino.Core().get_versions("CPU")  # loads the plug-in, which no case should pay for
    return {"openvino": openvino.__version__.partition("-")[0]}


def prepare(backend: str, problem: Problem) -> Job:
    if problem.mode != "forward":
        raise UnsupportedError("it has no gradients")
    if any(x.dtype == np.float64 for x in problem.inputs.values()):
        raise UnsupportedError("it computes f64 in f32")
    return OpenVinoJob(problem)
