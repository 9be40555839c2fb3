"""The suite `onnx`: a call of one of published.py's models, at batch 1. The contestant `cpu` is
Gradplan's package. Compiling is timed from opening the file to the first result."""

import os
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from photographs import crops
from protocol import DEVICE, Array, Job, Json, Tensors, UnsupportedError
from sessions import open_session

JUDGE = "onnxruntime"
# In the L2 norm. Without VNNI, ONNX Runtime's sums of bytes saturate.
TOLERANCE, INT8_TOLERANCE = 1e-3, 0.2
TOKENS = 128


def inputs_of(name: str) -> Tensors:
    random = np.random.default_rng(0)
    if name == "minilm":
        ids = random.integers(1000, 20000, (1, TOKENS))
        return {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
    if name == "whisper-encoder":
        return {"input_features": random.uniform(-1, 1, (1, 80, 3000)).astype(np.float32)}
    return next(crops(seed=1))


def model_of(name: str) -> Path:
    """Another process makes it, so that PyTorch leaves no threads in this one."""
    path = Path(os.environ["GRADPLAN_BENCH_MODELS"], f"{name}.onnx")
    script = Path(__file__).with_name("published.py")
    if not path.exists():
        subprocess.run([sys.executable, "-B", script, path.parent, name], check=False)
    if not path.exists():
        raise UnsupportedError(f"cannot get the model {name}; -v shows why")
    return path


class CallJob(Job):
    def __init__(self, backend: str, model: Path | bytes, feeds: Tensors, threads: int) -> None:
        start = time.perf_counter()
        self.run = partial(open_session(backend, model, threads, like=feeds).run, feeds)
        self.run()
        self.compile_ms = 1e3 * (time.perf_counter() - start)

    def wait(self) -> None:
        """A run has finished when it returns."""

    def outputs(self) -> list[Array]:
        return list(self.run())


@cache
def warm_up(backend: str, threads: int) -> None:
    """What a first model loads and probes, no case should pay for."""
    from onnx import parser

    text = '<ir_version: 9, opset_import: ["": 19]> g (float[7,7] x) => (float[7,7] y)'
    model = parser.parse_model(text + "{ y = MatMul(x, x) }").SerializeToString()
    CallJob(backend, model, {"x": np.ones((7, 7), np.float32)}, threads)


def prepare(backend: str, request: Json) -> tuple[Job, Json]:
    if DEVICE != "cpu":
        raise UnsupportedError("it is only set up for the CPU")
    name, threads = request["case"].partition("/")[2], request["threads"]
    warm_up(backend, threads)
    model, feeds = model_of(name), inputs_of(name)
    model.read_bytes()  # so that the first contestant does not wait for the disk
    job = CallJob(backend, model, feeds, threads)
    fields = {"compile_ms": job.compile_ms}
    if backend != JUDGE and request["checked"]:
        x, y = job.outputs()[0], open_session(JUDGE, model, threads).run(feeds)[0]
        fields["max_rel_error"] = error = float(np.linalg.norm(x - y) / np.linalg.norm(y))
        if not error <= (INT8_TOLERANCE if name.startswith("int8") else TOLERANCE):
            raise ValueError(f"the result is off ONNX Runtime's by {error:.2g}")
    return job, fields
