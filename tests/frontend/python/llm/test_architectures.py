"""libgradplan_llm against transformers: on tiny random models, and on SmolLM2."""

import json
import subprocess

import gguf
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from library import BUILD, INTERPRETED, ON_TOKEN, Model, Sampling
from to_gguf import convert, finish, interleave

pytestmark = pytest.mark.slow

WORDS = 96
SIZES = {"vocab_size": WORDS, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 320}
SIZES |= {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
SCALED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 80}
LLAMA3 = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LINEAR = {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}
MODELS = {
    "llama": ("llama", {}),
    "llama 3": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "linear scaling": ("llama", {"rope_parameters": LINEAR, "num_key_value_heads": 4}),
    "mistral": ("mistral", {"sliding_window": 9}),
    "qwen2": ("qwen2", {"rope_parameters": SCALED | {"rope_type": "yarn"}}),
    "qwen3": ("qwen3", {"head_dim": 32}),
}
TOKENS = np.random.default_rng(0).integers(WORDS, size=300).tolist()


def save_model(name, folder, **saving):
    kind, settings = MODELS[name]
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.add_(torch.randn_like(weight) / 5)
    model.save_pretrained(folder, **saving)
    return model


def assert_logits(ours, theirs, tokens=TOKENS[:21], tolerance=1e-4):
    expected = theirs(torch.tensor([tokens])).logits[0].numpy()
    assert np.linalg.norm(ours.logits(tokens) - expected) < tolerance * np.linalg.norm(expected)


def continuation(theirs, prompt, count, **options):
    return theirs.generate(torch.tensor([prompt]), max_new_tokens=count, **options)[
        0, len(prompt) :
    ].tolist()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    theirs = save_model("llama", folder)
    return folder, Model(folder, WORDS), theirs


@pytest.mark.parametrize("name", MODELS)
def test_each_architecture_from_shards_and_from_a_split_gguf(name, tmp_path):
    theirs = save_model(name, tmp_path, max_shard_size="100KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    assert_logits(Model(tmp_path, WORDS, INTERPRETED), theirs)
    convert(tmp_path, tmp_path / "m.gguf", split_max_tensors=10)
    ours = Model(min(tmp_path.glob("*.gguf")), WORDS)
    assert_logits(ours, theirs)
    if name in ("mistral", "qwen3"):
        assert ours.generate([TOKENS[:1]], 20) == [continuation(theirs, TOKENS[:1], 20)]


def test_the_older_spelling_of_rope_scaling(tmp_path):
    theirs = save_model("linear scaling", tmp_path)
    change_config(tmp_path, rope_parameters=None, rope_scaling={"type": "linear", "factor": 2})
    assert_logits(Model(tmp_path, WORDS, INTERPRETED), theirs)


def test_a_config_that_was_saved_on_windows(tmp_path):
    theirs, config = save_model("linear scaling", tmp_path), tmp_path / "config.json"
    config.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_logits(Model(tmp_path, WORDS, INTERPRETED), theirs)


def test_a_prompt_in_several_chunks(llama):
    _, ours, theirs = llama
    assert_logits(ours, theirs, TOKENS)


def test_a_batch_of_different_lengths_with_stop_tokens(llama):
    _, ours, theirs = llama
    prompts, stops = [TOKENS[:3], TOKENS[3:11], TOKENS[20:25]], list(range(12))
    expected = [continuation(theirs, prompt, 20, eos_token_id=stops) for prompt in prompts]
    assert len({len(tokens) for tokens in expected}) > 1
    streamed = [[], [], []]
    note = ON_TOKEN(lambda _, sequence, token: streamed[sequence].append(token) or True)
    assert ours.generate(prompts, 20, stops, on_token=note) == expected == streamed


@pytest.mark.parametrize("stops", [[], [5, 17], list(range(30))])
def test_beam_search(llama, stops):
    _, ours, theirs = llama
    prompts = [TOKENS[at : at + 5] for at in range(0, 20, 5)]
    expected = [
        continuation(theirs, p, 12, num_beams=3, eos_token_id=stops or None) for p in prompts
    ]
    assert ours.generate(prompts, 12, stops, beams=3) == expected
    assert expected != ours.generate(prompts, 12, stops)


def test_a_seed_repeats_and_sequences_draw_apart(llama):
    _, ours, _ = llama
    drawn = [ours.generate([TOKENS[:4]] * 3, 9, sampling=Sampling(2, seed=s)) for s in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert drawn[0][0] != drawn[0][1]


def test_the_context_ends_a_text_and_refuses_a_prompt(llama):
    _, ours, _ = llama
    assert len(ours.generate([TOKENS], 100)[0]) == 20
    with pytest.raises(RuntimeError, match=r"600 tokens, but the model's context holds 320"):
        ours.generate([TOKENS * 2], 1)
    with pytest.raises(RuntimeError, match="token 96"):
        ours.generate([[WORDS]], 1)


def test_quantized_weights(tmp_path):
    theirs, kind = save_model("qwen2", tmp_path), gguf.GGMLQuantizationType.Q4_0
    convert(tmp_path, tmp_path / "m.gguf", kind)
    for weight in theirs.parameters():
        if weight.ndim == 2:
            weight.copy_(torch.tensor(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind)))
    assert_logits(Model(tmp_path / "m.gguf", WORDS, float_activations=True), theirs)
    assert_logits(Model(tmp_path / "m.gguf", WORDS), theirs, tolerance=0.1)


def write_adapter(path, tensors, architecture="llama"):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 6)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    finish(writer)
    return path


def test_an_adapter_is_the_same_on_both_kinds_of_file(tmp_path):
    theirs, tensors = save_model("llama", tmp_path), {}
    convert(tmp_path, tmp_path / "m.gguf")
    layer = theirs.model.layers[1]
    for name, linear in ("attn_k", layer.self_attn.k_proj), ("ffn_down", layer.mlp.down_proj):
        a, b = torch.randn(2, linear.in_features) / 9, torch.randn(linear.out_features, 2) / 9
        linear.weight.add_(6 / 2 * b @ a)
        tensors[f"blk.1.{name}.weight.lora_a"] = a.numpy()
        tensors[f"blk.1.{name}.weight.lora_b"] = (
            interleave(b, 2) if name == "attn_k" else b
        ).numpy()
    adapter = write_adapter(tmp_path / "a.gguf", tensors)
    for path in tmp_path, tmp_path / "m.gguf":
        assert_logits(Model(path, WORDS, INTERPRETED, adapter), theirs)

    for wrong, architecture, message in (
        (tensors, "qwen2", "an adapter for qwen2, but the model is llama"),
        (tensors | {"blk.2.attn_k.weight.lora_a": a.numpy()}, "llama", "adapts no projection"),
        (tensors | {"blk.1.attn_k.weight.lora_a": a.numpy()}, "llama", "misshapen"),
    ):
        with pytest.raises(RuntimeError, match=message):
            Model(tmp_path, WORDS, adapter=write_adapter(adapter, wrong, architecture))


def change_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "gemma"}, 'the architecture "gemma" is not supported'),
        ({"rope_parameters": {"rope_type": "longrope"}}, '"longrope" is not supported'),
        ({"hidden_act": "gelu"}, '"gelu" is not supported'),
        ({"num_hidden_layers": 3}, 'lacks "model.layers.2.'),
        ({"num_hidden_layers": 1}, "no part of a llama model"),
        ({"num_hidden_layers": 10**9}, "expected a whole number from 1 to 256"),
        ({"num_key_value_heads": 3}, "cannot share"),
        ({"hidden_size": "wide"}, '"hidden_size" is missing, or is not one number'),
        ({"intermediate_size": 97}, "gate_proj.weight.* doesn't have the shape"),
    ],
)
def test_a_folder_that_cannot_run_says_why(settings, message, tmp_path):
    save_model("llama", tmp_path)
    change_config(tmp_path, **settings)
    with pytest.raises(RuntimeError, match=message):
        Model(tmp_path, WORDS)


def test_an_unknown_format_is_named(llama, tmp_path):
    convert(llama[0], tmp_path / "m.gguf", gguf.GGMLQuantizationType.MXFP4)
    with pytest.raises(RuntimeError, match=r"token_embd.weight.* MXFP4"):
        Model(tmp_path / "m.gguf", WORDS)


def test_smollm2_gives_transformers_greedy_tokens():
    name, question = "HuggingFaceTB/SmolLM2-135M-Instruct", "Why is the sky blue?"
    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    command = [BUILD / "bin/gradplan", "generate", folder, "--chat", "--prompt", question]
    ours = json.loads(subprocess.check_output([*command, "--tokens", "24", "--json"]))

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():  # one pass shows that each token is its first choice
        logits = theirs(torch.tensor([prompt + ours["tokens"]])).logits[0]
    assert ours["prompt_tokens"] == prompt
    assert ours["tokens"] == logits[len(prompt) - 1 : -1].argmax(1).tolist()
    assert len(ours["tokens"]) == 24
    assert ours["text"] == tokenizer.decode(ours["tokens"])
