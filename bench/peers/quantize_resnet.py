"""Writes timm's ResNet-50 as ONNX Runtime's static quantizer makes it: `quantize_resnet.py FILE`.

The form is QDQ, with weights of all 8 bits and a scale for each channel. It is calibrated on smooth
noise, so it is for timing only.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from safetensors.numpy import load_file

BLOCKS = (3, 4, 6, 3)
SIDE = 224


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


class Noise:
    def __init__(self) -> None:
        self.coarse = iter(np.random.default_rng(0).standard_normal((2, 1, 3, 28, 28), np.float32))

    def get_next(self) -> dict[str, Any] | None:
        image = next(self.coarse, None)
        return None if image is None else {"images": image.repeat(8, 2).repeat(8, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--by-tensor", action="store_true", help="one scale for each weight")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        floats = Path(folder, "floats.onnx")
        onnx.save(ResNet().model(), floats)
        quantization.quantize_static(
            floats,
            args.file,
            Noise(),
            per_channel=not args.by_tensor,
            activation_type=quantization.QuantType.QUInt8,
        )


if __name__ == "__main__":
    main()
