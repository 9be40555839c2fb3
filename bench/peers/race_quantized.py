"""Races the package against ONNX Runtime on timm's ResNet-50, as that quantizes it statically.

    race_quantized.py [--by-tensor] [--file MODEL.onnx]

The form is QDQ, with u8 activations and weights of all 8 bits. Gradplan's time depends on the
values, so the model is calibrated and run on parts of scikit-learn's two photographs. Each side's
time is its best median over a few alternating rounds.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_images

import gradplan

BLOCKS = (3, 4, 6, 3)
SIDE = 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGES, ROUNDS = 12, 3
# Long enough for the other side's idle threads to stop spinning.
REST_SECONDS = 0.15


class ResNet:
    """The nodes, with each batch norm folded into its convolution, as exporters do."""

    def __init__(self) -> None:
        self.weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
        self.nodes: list[onnx.NodeProto] = []
        self.stored: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def store(self, values: Any) -> str:
        self.stored.append(numpy_helper.from_array(values, f"weight{len(self.stored)}"))
        return str(self.stored[-1].name)

    def conv(self, x: str, name: str, norm: str, stride: int = 1) -> str:
        parts = "weight", "bias", "running_mean", "running_var"
        gain, shift, mean, variance = (self.weights[f"{norm}.{part}"] for part in parts)
        gain = gain / np.sqrt(variance + np.float32(1e-5))
        filters = self.weights[f"{name}.weight"] * gain[:, None, None, None]
        inputs = x, self.store(filters), self.store(shift - mean * gain)
        return self.op("Conv", *inputs, pads=[filters.shape[2] // 2] * 4, strides=[stride] * 2)

    def block(self, x: str, name: str, stride: int) -> str:
        y = self.op("Relu", self.conv(x, f"{name}.conv1", f"{name}.bn1"))
        y = self.op("Relu", self.conv(y, f"{name}.conv2", f"{name}.bn2", stride))
        y = self.conv(y, f"{name}.conv3", f"{name}.bn3")
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.op("Relu", self.op("Add", y, x))

    def model(self) -> onnx.ModelProto:
        x = self.op("Relu", self.conv("images", "conv1", "bn1", 2))
        x = self.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
        for stage, blocks in enumerate(BLOCKS):
            for i in range(blocks):
                x = self.block(x, f"layer{stage + 1}.{i}", 2 if stage > 0 and i == 0 else 1)
        x = self.op("Flatten", self.op("GlobalAveragePool", x))
        head = (self.store(self.weights[f"fc.{part}"]) for part in ("weight", "bias"))
        logits = self.op("Gemm", x, *head, transB=1)
        graph = helper.make_graph(
            self.nodes,
            "resnet50",
            [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
            [helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, 1000])],
            self.stored,
        )
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])


def crops(seed: int) -> Iterator[dict[str, Any]]:
    random, photographs = np.random.default_rng(seed), load_sample_images().images
    for i in range(IMAGES):
        whole = photographs[i % 2]
        top, left = (random.integers(size - SIDE) for size in whole.shape[:2])
        image = (whole[top : top + SIDE, left : left + SIDE] / 255 - MEAN) / DEVIATION
        yield {"images": np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)}


class Calibration:
    def __init__(self) -> None:
        self.rest = crops(seed=0)

    def get_next(self) -> dict[str, Any] | None:
        return next(self.rest, None)


def median_ms(session: Any, feeds: list[dict[str, Any]]) -> float:
    samples = []
    for feed in feeds:
        start = time.perf_counter()
        session.run(None, feed)
        samples.append(time.perf_counter() - start)
    time.sleep(REST_SECONDS)
    return 1e3 * statistics.median(samples)


def race(path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    sides = gradplan.InferenceSession(path, options), onnxruntime.InferenceSession(path, options)
    feeds = list(crops(seed=1))
    rounds = [[median_ms(side, feeds) for side in sides] for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    x, y = (np.concatenate([side.run(None, feed)[0] for feed in feeds]) for side in sides)
    print(f"Gradplan {ours:.1f} ms, ONNX Runtime {theirs:.1f} ms: {theirs / ours:.2f}x")
    print(f"The logits differ by {np.linalg.norm(x - y) / np.linalg.norm(y):.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--by-tensor", action="store_true", help="and not a scale for each channel")
    parser.add_argument("--file", type=Path, help="keeps the model; one that exists is used")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        floats, path = Path(folder, "floats.onnx"), args.file or Path(folder, "int8.onnx")
        if not path.exists():
            onnx.save(ResNet().model(), floats)
            quantization.quantize_static(
                floats,
                path,
                Calibration(),
                per_channel=not args.by_tensor,
                activation_type=quantization.QuantType.QUInt8,
            )
        race(path)


if __name__ == "__main__":
    main()
