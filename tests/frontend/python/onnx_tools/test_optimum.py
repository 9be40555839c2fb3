"""What Optimum exports, and what ONNX Runtime's f16 converter and optimizer make of that."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from beside_runtime import Both, ops_of, write_with
from onnxruntime.transformers import float16, optimizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.onnx_model import OnnxModel

import gradplan

pytestmark = pytest.mark.slow

PACKAGES = """optimum-onnx==0.1.0 optimum==2.1.0 transformers==4.57.6 huggingface_hub==0.36.2
              tokenizers==0.22.2"""
BATCH = 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    script = Path(__file__).with_name("write_with_optimum.py")
    return write_with(script, PACKAGES, tmp_path_factory.mktemp("optimum"))


def prompt(length):
    """The second sample ends in padding."""
    random = np.random.default_rng(length)
    mask = np.ones((BATCH, length), np.int64)
    mask[1, -2:] = 0
    return {
        "input_ids": random.integers(3, 50, mask.shape),
        "token_type_ids": random.integers(0, 2, mask.shape),
        "attention_mask": mask,
        "input_features": random.standard_normal((BATCH, 8, 40), np.float32),
    }


def decode(first, later, feeds, tolerance=2e-5):
    """Three tokens at once, and then one at a time, on Gradplan's own past."""
    feeds = feeds | {"input_ids": prompt(3)["input_ids"]}
    for name, x in later.inputs.items():
        if name.startswith("past"):
            feeds[name] = np.zeros((BATCH, x.shape[1], 0, x.shape[3]), np.float32)
    for total, decoder in (3, first), (4, later), (5, later):
        feeds["use_cache_branch"] = np.array([total > 3])
        feeds["attention_mask"] = np.ones((BATCH, total), np.int64)
        new = feeds["input_ids"].shape[1]
        feeds["position_ids"] = np.tile(np.arange(total - new, total), (BATCH, 1))
        outputs = decoder.check(feeds, tolerance)
        feeds["input_ids"] = outputs.pop("logits")[:, -1:].argmax(-1)
        for name, y in outputs.items():
            if total == 3 or "encoder" not in name:
                feeds[name.replace("present", "past_key_values")] = y


def translate(encoder, first, later, tolerance=2e-5):
    for length in 7, 4:
        given = prompt(length)
        states = encoder.check(given, tolerance)["last_hidden_state"]
        feeds = {"encoder_hidden_states": states, "encoder_attention_mask": given["attention_mask"]}
        decode(first, later, feeds, tolerance)


@pytest.mark.parametrize("name", ["t5", "bart", "whisper"])
def test_encoder_and_decoders(folder, name):
    parts = "encoder_model", "decoder_model", "decoder_with_past_model", "decoder_model_merged"
    encoder, plain, with_past, merged = (Both(folder / name / f"{part}.onnx") for part in parts)
    translate(encoder, plain, with_past)
    translate(encoder, merged, merged)


def run_as_usual(path, tolerance=2e-5):
    model = Both(path)
    if any(name.startswith("past") for name in model.inputs):
        decode(model, model, {}, tolerance)
    else:
        for length in 7, 4:
            model.check(prompt(length), tolerance)


@pytest.mark.parametrize(
    ("name", "keep_io_types"),
    [
        ("bert/model", True),
        ("bert/model", False),
        ("llama/model", False),
        ("whisper/encoder_model", True),
    ],
)
def test_f16_converter(folder, tmp_path, name, keep_io_types):
    model = float16.convert_float_to_float16(
        onnx.load(folder / f"{name}.onnx"), keep_io_types=keep_io_types
    )
    onnx.save(model, tmp_path / "f16.onnx")
    run_as_usual(tmp_path / "f16.onnx", 1e-2)


def optimize(path, kind, level, **settings):
    options = FusionOptions(kind)
    vars(options).update(settings)
    return optimizer.optimize_model(str(path), kind, 2, 32, options, level)


@pytest.mark.parametrize(
    ("name", "kind", "level", "settings", "ops"),
    [
        (
            "bert/model",
            "bert",
            1,
            {},
            "Attention EmbedLayerNormalization SkipLayerNormalization BiasGelu",
        ),
        (
            "bert/model",
            "bert",
            1,
            {"use_multi_head_attention": True, "enable_gelu_approximation": True},
            "MultiHeadAttention FastGelu",
        ),
        ("gpt2/model", "gpt2", 2, {}, "FastGelu"),
        ("llama/model", "gpt2", 2, {}, "SkipSimplifiedLayerNormalization QuickGelu"),
        ("llama/model", "qwen3", 0, {}, "RotaryEmbedding"),
        ("whisper/encoder_model", "bart", 1, {}, "Attention Gelu"),
    ],
)
def test_transformer_optimizer(folder, tmp_path, name, kind, level, settings, ops):
    model = optimize(folder / f"{name}.onnx", kind, level, **settings)
    path = tmp_path / "fused.onnx"
    model.save_model_to_file(str(path))
    run_as_usual(path)
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))
    run_as_usual(path, 1e-2)
    assert ops_of(path) >= set(ops.split())


def test_optimized_t5(folder, tmp_path):
    """ONNX Runtime has its RelativePositionBias only on a GPU, so it runs the plain export."""
    plain, path = folder / "t5/encoder_model.onnx", tmp_path / "fused.onnx"
    optimize(plain, "t5", 2).save_model_to_file(str(path))
    assert ops_of(path) >= {"RelativePositionBias", "Attention", "SimplifiedLayerNormalization"}
    model = Both(plain)
    model.ours = gradplan.InferenceSession(path)
    for length in 5, 150:
        model.check(prompt(length))


def test_grouped_queries(tmp_path):
    """The optimizer finds no MultiHeadAttention in this export of Llama, so it is given one."""
    from onnxruntime.transformers.convert_generation import replace_mha_with_gqa

    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
        decoder (int64[b, t] input_ids, int64[b, n] attention_mask, int64[b, t] position_ids,
                 float[b, 2, p, 16] past_key_values_k, float[b, 2, p, 16] past_key_values_v)
            => (float[b, t, 32] logits,
                float[b, 2, n, 16] present_k, float[b, 2, n, 16] present_v) {
          x = Gather(table, input_ids)
          q = MatMul(x, wq)
          k = MatMul(x, wk)
          v = MatMul(x, wv)
          turned_q = com.microsoft.RotaryEmbedding(q, position_ids, cos, sin)
          turned_k = com.microsoft.RotaryEmbedding(k, position_ids, cos, sin)
          logits, present_k, present_v = com.microsoft.MultiHeadAttention<num_heads = 2>(
              turned_q, turned_k, v, "", "", "", past_key_values_k, past_key_values_v)
        }""")
    shapes = {"table": (50, 32), "cos": (9, 8), "sin": (9, 8)} | {f"w{x}": (32, 32) for x in "qkv"}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32) / 2
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    path = tmp_path / "grouped.onnx"
    replace_mha_with_gqa(OnnxModel(model), "attention_mask").save_model_to_file(str(path))
    assert "GroupQueryAttention" in ops_of(path)
    run_as_usual(path)
