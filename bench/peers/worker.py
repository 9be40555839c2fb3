"""Runs cases on one peer: `worker.py BACKEND`. ../worker/worker.h lists the requests."""

import ctypes
import gc
import importlib
import json
import os
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# The module of each backend. Each has start(backend, cached), which returns the versions, and
# prepare(backend, problem), which returns a Job. They and NumPy are imported on request, so that
# a missing package is a reply and not a crash.
MODULES = {
    "torch": "on_torch",
    "torch-compile": "on_torch",
    "jax": "on_jax",
    "jax-loops": "on_jax",
    "c": "on_c",
    "scipy": "on_scipy",
    "onnxruntime": "on_onnxruntime",
    "openvino": "on_openvino",
    "llama.cpp": "on_llama",
    "llama.cpp-flash": "on_llama",
}
# The suites that have peers of their own, and the peers of all the others.
OWN_PEERS = {"science": {"jax", "jax-loops", "c"}, "linalg": {"scipy"}}
USUAL_PEERS = {"torch", "torch-compile", "jax", "onnxruntime", "openvino"}
LIBC = ctypes.CDLL(None)

Json = dict[str, Any]


def keep_freed_memory() -> None:
    """Gradplan writes to buffers that exist already, and the peers allocate theirs on each run.

    Left alone, glibc would map a large one afresh every time, and page faults would be most of what
    is measured. This gives the peers what a caching allocator such as jemalloc would.
    """
    trim_threshold, mmap_max, arena_max = -1, -4, -8  # from <malloc.h>
    if hasattr(LIBC, "mallopt"):
        LIBC.mallopt(mmap_max, 0)
        LIBC.mallopt(trim_threshold, -1)
        LIBC.mallopt(arena_max, 1)  # the others give memory back regardless


class Worker:
    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.job: Any = None
        self.output_names: list[str] = []
        self.is_step = self.started = False

    def hello(self, request: Json) -> Json:
        keep_freed_memory()
        try:
            module = importlib.import_module(MODULES[self.backend])
            versions = module.start(self.backend, cached=request["cached"])
        except ModuleNotFoundError as error:
            return {
                "error": f"Python has no module '{error.name}'. Use ./dev bench, or set "
                "GRADPLAN_BENCH_PYTHON to a Python that has the peers' requirements.txt"
            }
        self.started = True
        gc.freeze()  # the collector need not walk the framework's own objects again
        return {"versions": versions}

    def prepare(self, request: Json) -> Json:
        from cases import make_problem, suite_of
        from protocol import UnsupportedError

        if not self.started:  # after a crash; it cannot tell whether compiling is cached
            self.hello({"cached": True})
        self.job = None
        if self.backend not in OWN_PEERS.get(suite_of(request), USUAL_PEERS):
            return {"skip": "this suite has not been written for it"}
        problem = make_problem(request)
        self.output_names, self.is_step = problem.output_names(), problem.mode == "step"
        try:
            self.job = importlib.import_module(MODULES[self.backend]).prepare(self.backend, problem)
        except UnsupportedError as error:
            return {"skip": str(error)}
        return {"compile_ms": self.job.compile_ms}

    def prepare_by_module(self, request: Json) -> Json:
        """The module's prepare(backend, request) gives the job, and fields of its result."""
        keep_freed_memory()
        self.job = None
        try:
            from protocol import UnsupportedError

            module = importlib.import_module(request["module"])
            self.job, fields = module.prepare(self.backend, request)
        except ModuleNotFoundError as error:
            return {"skip": f"Python has no module '{error.name}'"}
        except UnsupportedError as error:
            return {"skip": str(error)}
        return dict(fields)

    def results(self) -> Iterator[tuple[str, str, Any]]:
        for name, array in zip(self.output_names, self.job.outputs(), strict=True):
            yield "output", name, array
        if self.is_step:
            for name, array in self.job.moments().items():
                yield "moment", name, array
            yield "second output", "y", self.job.outputs()[0]

    def check(self, request: Json) -> Json:
        from protocol import write_tensors

        return write_tensors(request["path"], self.results())

    def time(self, request: Json) -> Json:
        run, seconds = self.job.run, []
        self.job.wait()
        gc.disable()  # as timeit does
        for _ in range(request["samples"]):
            start = time.perf_counter()
            for _ in range(request["runs"]):
                run()
            self.job.wait()
            seconds.append(time.perf_counter() - start)
        gc.enable()
        return {"seconds": seconds}

    def finish(self, request: Json) -> Json:
        fields: Json = self.job.memory()
        self.job = None
        gc.collect()
        if hasattr(LIBC, "malloc_trim"):
            LIBC.malloc_trim(0)
        return fields

    def serve(self, request: Json) -> Json:
        from protocol import UnsupportedError
        from serve import serve

        try:
            return serve(self.backend, request)
        except UnsupportedError as error:
            return {"skip": str(error)}

    def generate(self, request: Json) -> Json:
        from on_llama import generate

        return generate(request, flash=self.backend.endswith("flash"))

    def finetune(self, request: Json) -> Json:
        from torch_lora import finetune

        keep_freed_memory()
        return finetune(request, compiled=self.backend == "torch-compile")

    def fetch(self, request: Json) -> Json:
        path = Path(request["path"])
        module = importlib.import_module("make_gguf" if path.suffix == ".gguf" else "published")
        module.fetch(request["name"], path)
        return {}

    def answer(self, request: Json) -> Json:
        try:
            reply: Json = getattr(self, request["do"])(request)
        except Exception as error:  # one case's failure must not end the others
            traceback.print_exc()
            first_line = str(error).strip().partition("\n")[0]
            return {"error": f"{type(error).__name__}: {first_line}"}
        return reply


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints is no reply
    worker = Worker(sys.argv[1])
    for line in sys.stdin:
        print(json.dumps(worker.answer(json.loads(line))), file=replies, flush=True)
    os._exit(0)  # tearing the frameworks down takes seconds


if __name__ == "__main__":
    main()
