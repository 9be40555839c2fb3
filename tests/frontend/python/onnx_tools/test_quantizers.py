"""What ONNX Runtime's quantizers write gives ONNX Runtime's results, on integer kernels.

Weights have 7 bits, because without VNNI ONNX Runtime's own sums saturate on 8.
"""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from beside_runtime import ops_of
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType, matmul_nbits_quantizer

import gradplan
from gradplan import c

IMAGES = """
model (float[n, 3, 13, 11] x) => (float[n, 10] y, float[n, 32, 3, 2] pooled) {
  a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
  b = Relu(a)
  p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
  d = Conv <pads = [1, 1, 1, 1], group = 16> (p, w2, b2)
  e = LeakyRelu <alpha = 0.1> (d)
  f = Conv <pads = [0, 1, 1, 0], group = 2> (e, w3)
  g = Add(f, p)
  gate = Sigmoid(g)
  h = Mul(g, gate)
  both = Concat <axis = 1> (h, p)
  pooled = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (both)
  mean = GlobalAveragePool(both)
  flat = Flatten(mean)
  y = Gemm <transB = 1> (flat, w4, b4)
}"""
IMAGE_WEIGHTS = {
    "w1": (16, 3, 3, 3), "b1": (16,), "w2": (16, 1, 3, 3), "b2": (16,), "w3": (16, 8, 2, 2),
    "w4": (10, 32), "b4": (10,),
}  # fmt: skip

TEXTS = """
model (int64[n, length] x) => (float[n, length, 24] y, float[n, length, length] weights) {
  rows = Gather(table, x)
  a = MatMul(rows, w1)
  b = Add(a, b1)
  turned = Transpose <perm = [0, 2, 1]> (b)
  scores = MatMul(b, turned)
  weights = Softmax(scores)
  y = MatMul(b, w2)
}"""
TEXT_WEIGHTS = {"table": (50, 64), "w1": (64, 42), "b1": (42,), "w2": (42, 24)}


def write(path, text, shapes):
    opsets = '["" : 21, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}>{text}")
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32) * np.float32(0.2)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def images(batch, seed=0):
    return {"x": np.random.default_rng(seed).standard_normal((batch, 3, 13, 11), np.float32)}


def texts(batch, seed=0):
    return {"x": np.random.default_rng(seed).integers(0, 50, (batch, 4 + batch))}


MODELS = pytest.mark.parametrize(
    "text, shapes, feeds",
    [(IMAGES, IMAGE_WEIGHTS, images), (TEXTS, TEXT_WEIGHTS, texts)],
    ids=["images", "texts"],
)


def runtime_session(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def check(path, *all_feeds, tolerance=0.02, usually=1e-5):
    """A value that lies between two steps may round to either, so a few results differ more."""
    ours, theirs = gradplan.InferenceSession(path), runtime_session(path)
    for feeds in all_feeds:
        for x, y in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
            assert (x.dtype, x.shape) == (y.dtype, y.shape)
            errors = np.abs(x.astype(float) - y) / np.ptp(y)
            assert errors.max() <= tolerance and np.median(errors) <= usually


def product_dtypes(path, feeds):
    """Of the products and convolutions that are left after the passes."""
    x = feeds["x"]
    dtype = {"float32": c.F32, "int32": c.I32, "int64": c.I64}[x.dtype.name]
    example = {"name": "x", "dtype": dtype, "shape": x.shape}
    entry = c.onnx_import(c.graph_new(), path, {"inputs": [example], "input_count": 1})
    return re.findall(r"= (?:matmul|conv) .* : (\w+)\[", c.stage_text(entry, c.STAGE_PASSES))


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.rest = (feeds(3, seed) for seed in range(4))

    def get_next(self):
        return next(self.rest, None)


@MODELS
@pytest.mark.parametrize(
    "form, activations, weights, per_channel",
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, False),
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, True),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QInt8, QuantType.QInt8, False),
    ],
)
def test_static(tmp_path, text, shapes, feeds, form, activations, weights, per_channel):
    path = tmp_path / "int8.onnx"
    quantization.quantize_static(
        write(tmp_path / "float.onnx", text, shapes),
        path,
        Samples(feeds),
        quant_format=form,
        per_channel=per_channel,
        reduce_range=True,
        activation_type=activations,
        weight_type=weights,
    )
    check(path, feeds(3, seed=7))
    dtypes = product_dtypes(path, feeds(3))
    assert len(dtypes) >= 3 and set(dtypes) == {"i32"}


@MODELS
@pytest.mark.parametrize(
    "weights, per_channel", [(QuantType.QInt8, True), (QuantType.QUInt8, False)]
)
def test_dynamic(tmp_path, text, shapes, feeds, weights, per_channel):
    path = tmp_path / "int8.onnx"
    quantization.quantize_dynamic(
        write(tmp_path / "float.onnx", text, shapes),
        path,
        per_channel=per_channel,
        reduce_range=True,
        weight_type=weights,
    )
    check(path, feeds(1), feeds(5), usually=1e-3)
    assert product_dtypes(path, feeds(3)).count("i32") >= 2


def test_dynamic_after_the_runtime_has_fused_it(tmp_path):
    path, fused = tmp_path / "int8.onnx", tmp_path / "fused.onnx"
    text = """model (int64[n, length] x) => (float[n, length, 24] y) {
      rows = Gather(table, x)
      a = MatMul(rows, w1)
      b = Add(a, b1)
      first = MatMul(b, w2)
      second = MatMul(b, w3)
      y = Mul(first, second)
    }"""
    floats = write(tmp_path / "float.onnx", text, TEXT_WEIGHTS | {"w3": (42, 24)})
    quantization.quantize_dynamic(floats, path, reduce_range=True, op_types_to_quantize=["MatMul"])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(fused)
    onnxruntime.InferenceSession(path, options)
    assert {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"} <= ops_of(fused)
    check(fused, texts(3), usually=1e-3)


FUSED = """
model (int32[n, length] x) => (float[n, length, 64] y) {
  first = Sub(x, x)
  rows, ends = com.microsoft.EmbedLayerNormalization(x, first, table, places, parts, gain, shift)
  y = com.microsoft.Attention <num_heads = 4> (rows, w, b)
}"""
FUSED_WEIGHTS = {
    "table": (50, 64), "places": (9, 64), "parts": (2, 64), "gain": (64,), "shift": (64,),
    "w": (64, 192), "b": (192,),
}  # fmt: skip

RECURRENT = """
model (int32[n, length] x) => (float[n, 2, length, 24] y) {
  rows = Gather(table, x)
  y = LSTM <hidden_size = 24, direction = "bidirectional"> (rows, w, r, b)
}"""
RECURRENT_WEIGHTS = {"table": (50, 64), "w": (2, 96, 64), "r": (2, 96, 24), "b": (2, 192)}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    "text, shapes, ops",
    [
        (FUSED, FUSED_WEIGHTS, {"QAttention", "QEmbedLayerNormalization"}),
        (RECURRENT, RECURRENT_WEIGHTS, {"DynamicQuantizeLSTM"}),
    ],
    ids=["transformer", "lstm"],
)
def test_dynamic_of_whole_layers(tmp_path, text, shapes, ops, per_channel):
    path = tmp_path / "int8.onnx"
    quantization.quantize_dynamic(
        write(tmp_path / "float.onnx", text, shapes),
        path,
        per_channel=per_channel,
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    assert ops_of(path) >= ops
    feeds = {"x": texts(3)["x"].astype(np.int32)}
    check(path, feeds, usually=1e-4)
    assert "i32" in product_dtypes(path, feeds)


def write_few_bits(folder, **settings):
    model = onnx.load(write(folder / "float.onnx", TEXTS, TEXT_WEIGHTS))
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(model, **settings)
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "few.onnx")
    return folder / "few.onnx"


@pytest.mark.parametrize(
    "bits, block_size, is_symmetric",
    [(4, 32, True), (4, 16, False), (4, 128, False), (8, 32, False)],
)
def test_few_bits(tmp_path, bits, block_size, is_symmetric):
    path = write_few_bits(tmp_path, bits=bits, block_size=block_size, is_symmetric=is_symmetric)
    assert "MatMulNBits" in ops_of(path)
    check(path, texts(1), texts(6), tolerance=1e-5)


def test_few_bits_with_rounded_activations(tmp_path):
    path = write_few_bits(tmp_path, block_size=32, accuracy_level=4)
    check(path, texts(3), usually=2e-3)


@pytest.mark.slow
def test_published_minilm():
    """A last bit can move a rounding, and the layers spread that as they do their other noise. So
    sentences have ONNX Runtime's results closely, and some have them to the last bits."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ours, theirs = gradplan.InferenceSession(path), runtime_session(path)
    random, errors = np.random.default_rng(0), []
    for shape in (1, 2), (1, 3), (1, 4), (1, 5), (1, 6), (1, 9), (1, 31), (3, 20):
        ids, mask = random.integers(1000, 20000, shape), np.ones(shape, np.int64)
        mask[1:, -5:] = 0
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        x, y = ours.run(None, feeds)[0], theirs.run(None, feeds)[0]
        errors.append(np.linalg.norm(x - y) / np.linalg.norm(y))
    assert max(errors) < 0.15 and min(errors) < 1e-5
