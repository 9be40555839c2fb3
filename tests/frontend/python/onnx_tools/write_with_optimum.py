"""write_with_optimum.py FOLDER: exports tiny transformers with random weights, a folder each."""

import sys
from pathlib import Path

import torch
import transformers as tf
from optimum.exporters.onnx import onnx_export_from_model

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TWO_SIDES = {"vocab_size": 50, "d_model": 32, "decoder_start_token_id": 1, **TOKENS} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
}
MODELS = {
    "bert": (tf.BertModel, tf.BertConfig(**SIZES, intermediate_size=48), "feature-extraction"),
    "gpt2": (tf.GPT2LMHeadModel, tf.GPT2Config(**SIZES, **TOKENS), "text-generation-with-past"),
    "llama": (
        tf.LlamaForCausalLM,
        tf.LlamaConfig(**SIZES, intermediate_size=48, num_key_value_heads=1),
        "text-generation-with-past",
    ),
    "t5": (
        tf.T5ForConditionalGeneration,
        tf.T5Config(
            **SIZES, num_layers=1, num_decoder_layers=1, d_kv=16, d_ff=48, decoder_start_token_id=0
        ),
        "text2text-generation-with-past",
    ),
    "bart": (
        tf.BartForConditionalGeneration,
        tf.BartConfig(**TWO_SIDES),
        "text2text-generation-with-past",
    ),
    "whisper": (
        tf.WhisperForConditionalGeneration,
        tf.WhisperConfig(**TWO_SIDES, num_mel_bins=8, max_source_positions=20),
        "automatic-speech-recognition-with-past",
    ),
}

torch.manual_seed(0)
for name, (kind, config, task) in MODELS.items():
    config._attn_implementation = "eager"
    model = kind(config).eval()
    for weight in model.parameters():  # no bias stays 0, and no scale 1
        weight.data += 0.1 * torch.randn_like(weight)
    audio = {"feature_size": 8, "nb_max_frames": 40} if name == "whisper" else {}
    onnx_export_from_model(model, Path(sys.argv[1], name), task=task, do_validation=False, **audio)
