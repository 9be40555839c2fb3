"""Fine-tuning against PyTorch, and the command as a user runs it."""

import ctypes as C
import json
import re
import signal
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers
import torch
from library import BUILD, Model, call, lib, struct
from safetensors.numpy import load_file
from test_architectures import WORDS, save_model
from test_chat import CHATML
from test_tokenizer import byte_level, save_folder
from text_binding import Tokenizer
from to_gguf import convert, finish, interleave

pytestmark = pytest.mark.slow

ON_PROGRESS = C.CFUNCTYPE(C.c_bool, C.c_void_p, C.POINTER(C.c_int64))
Options = struct(
    8,
    rank=C.c_int64,
    alpha=C.c_double,
    rate=C.c_double,
    **dict.fromkeys(["length", "batch", "epochs", "steps"], C.c_int64),
    held_out=C.c_double,
    kept_megabytes=C.c_int64,
    seed=C.c_uint64,
    on_progress=ON_PROGRESS,
    context=C.c_void_p,
)
RANK, ALPHA = 4, 6.0
CHATS = [[("Why?" * n, "Because." * n), ("So", "Yes!")] for n in (1, 4, 7)]


def small_tokenizer(folder):
    letters = [chr(c) for c in range(33, 123)] + ["Ġ", "Ċ"]
    made = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(letters)}, []))
    made.pre_tokenizer = byte_level()
    made.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    folder.mkdir()
    return made, Tokenizer(save_folder(made, folder, chat_template=CHATML))


def add_lora(theirs, architecture):
    """Gives each projection a random adapter. Returns how to read a tensor of each, by our name."""
    names, readers = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 2), {}
    heads = {"q_proj": 4, "k_proj": 2} if architecture == "llama" else {}
    for name, layer in theirs.named_modules():
        if not name.endswith("_proj"):
            continue
        a = (torch.randn(RANK, layer.in_features) / 8).requires_grad_()
        b = (torch.randn(layer.out_features, RANK) / 8).requires_grad_()
        layer.register_forward_hook(lambda _, x, y, a=a, b=b: y + ALPHA / RANK * x[0] @ a.T @ b.T)
        ours = names.get_name(name) + ".weight.lora_"
        readers |= {ours + "a": (a, None), ours + "b": (b, heads.get(name.split(".")[-1]))}
    return readers


def in_our_order(readers, part):
    arrays = {name: (part(x).numpy(), heads) for name, (x, heads) in readers.items()}
    return {name: interleave(x, heads) if heads else x for name, (x, heads) in arrays.items()}


def loss_of(theirs, words):
    """The mean over the answers' tokens, with each chat on its own."""
    losses = []
    for chat in CHATS:
        tokens, labels = [], []
        for question, answer in chat:
            asked = words.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
            said, gap = words.encode(f"{answer}<|im_end|>").ids, words.encode("\n").ids
            tokens += asked.ids + said + gap
            labels += [-100] * len(asked.ids) + said + [-100]
        logits, labels = theirs(torch.tensor([tokens])).logits[0, :-1], torch.tensor(labels[1:])
        losses.append(
            torch.nn.functional.cross_entropy(logits, labels, reduction="none")[labels >= 0]
        )
    return torch.cat(losses).mean()


@pytest.mark.parametrize(
    ("family", "kind", "rounds"),
    [("llama", "Q4_0", False), ("qwen3", "Q8_0", True), ("mistral", None, False)],
)
def test_gradients_match_pytorch_on_the_dequantized_weights(family, kind, rounds, tmp_path):
    theirs, path = save_model(family, tmp_path), tmp_path
    if kind:
        kind, path = gguf.GGMLQuantizationType[kind], tmp_path / "model.gguf"
        convert(tmp_path, path, kind)
        for weight in filter(lambda weight: weight.ndim == 2, theirs.parameters()):
            weight.copy_(torch.tensor(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind)))
    architecture = "qwen3" if family == "qwen3" else "llama"
    readers = add_lora(theirs, architecture)
    writer = gguf.GGUFWriter(tmp_path / "start.gguf", architecture)
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", ALPHA)
    for name, values in in_our_order(readers, torch.detach).items():
        writer.add_tensor(name, values)
    finish(writer)
    words, tokenizer = small_tokenizer(tmp_path / "words")
    loss_of(theirs, words).backward()
    torch.nn.utils.clip_grad_norm_([x for x, _ in readers.values()], 1)

    roles = ("user", "assistant")
    records = [
        [{"role": r, "content": c} for turn in chat for r, c in zip(roles, turn, strict=True)]
        for chat in CHATS
    ]
    (tmp_path / "data").write_text("\n".join(map(json.dumps, records)))
    ours = Model(path, WORDS, adapter=tmp_path / "start.gguf", float_activations=not rounds)
    # One row, with two stretches of logits and one layer that is computed twice.
    options = Options(8, 0, 1e-3, 320, 1, 0, 2, 0, 1, 0, ON_PROGRESS(lambda _, p: p[1] < 1))
    paths = bytes(tmp_path / "data"), bytes(tmp_path / "out")
    with pytest.raises(RuntimeError, match="stopped after step 1"):
        call(lib.plan_llm_finetune, ours.handle, tokenizer.handle, *paths, C.byref(options))
    saved = load_file(tmp_path / "out.checkpoint")
    for name, expected in in_our_order(readers, lambda x: x.grad).items():
        gradient = 10 * saved[f"optimizer.{name}.exp_avg"]  # Adam's mean starts at a tenth
        error = np.linalg.norm(gradient - expected) / np.linalg.norm(expected)
        assert error < (0.15 if rounds else 2e-4), name


def test_the_command_resumes_after_a_signal_and_its_adapter_answers(tmp_path):
    samples = Path(__file__).parents[3] / "frozen" / "llm"
    command, adapter = BUILD / "bin" / "gradplan", tmp_path / "adapter.gguf"
    tuning = [command, "finetune", samples / "model.gguf", "--data", samples / "chats.jsonl"]
    tuning += ["--out", adapter, "--rate", "0.01", "--json"]
    endless = [*tuning, "--steps", "1000000000"]
    for opening in ("step 1/", "resuming after step"):
        with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True) as process:
            assert any(line.startswith(opening) for line in process.stderr)
            assert opening == "step 1/" or any(line.startswith("step") for line in process.stderr)
            process.send_signal(signal.SIGTERM)
            assert "stopped after step" in process.stderr.read()
        assert process.returncode == 1
    (tmp_path / "adapter.gguf.checkpoint").unlink()

    run = subprocess.run([*tuning, "--steps", "60"], capture_output=True, text=True, check=True)
    assert re.search(r"step 60/60  loss [\d.]+  [\d.]+ tokens/s  0:00:00 left", run.stderr)
    result = json.loads(run.stdout)
    assert result["held_out_loss"] < result["first_held_out_loss"] / 4
    assert gguf.GGUFReader(adapter).fields["adapter.lora.alpha"].contents() == 16
    asking = [command, "generate", samples / "model.gguf", "--chat", "--prompt", "7?"]
    assert subprocess.check_output([*asking, "--lora", adapter], text=True) == "ok\n"
