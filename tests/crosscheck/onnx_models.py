"""Runs real ONNX files through `gradplan run`, against PyTorch and ONNX Runtime.

Needs torch, torchvision, onnx, onnxscript, onnxruntime, transformers and huggingface_hub.
Exported models are kept in --folder, and used again if they are there.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
import transformers
from agreement import agrees
from huggingface_hub import hf_hub_download
from torch import nn
from torch.nn import functional


def run(args, model, inputs, *flags):
    with tempfile.TemporaryDirectory() as folder:
        command = [args.gradplan, "run", model, "--backend", args.backend, *flags]
        for name, value in inputs.items():
            np.save(f"{folder}/{name}.npy", value)
            command += ["--input", f"{name}={folder}/{name}.npy"]
        subprocess.run([*command, "--out", f"{folder}/out.npz"], check=True)
        return dict(np.load(f"{folder}/out.npz"))


def vision(name):
    """Fresh models give zeros: ViT's head starts at zero, and batch norms know no statistics."""
    model = torchvision.models.get_model(name)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
        if isinstance(layer, nn.Linear) and not layer.weight.any():
            layer.reset_parameters()
    with torch.no_grad():
        if name != "vit_b_16":
            model(torch.randn(2, 3, 224, 224))
    return model, torch.randn(1, 3, 224, 224)


class Layers(nn.Module):
    """Layers of segmentation and speech models that the larger models here lack."""

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=2, dilation=2, padding_mode="reflect"),
            nn.GroupNorm(2, 8),
            nn.PReLU(8),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.ConvTranspose2d(8, 16, 3, 2, 1, output_padding=1, groups=2),
            nn.InstanceNorm2d(16, affine=True),
            nn.Hardswish(),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=2),
            nn.Upsample(size=(13, 11), mode="bilinear", align_corners=True),
            nn.Upsample(size=(9, 20), mode="bicubic"),
            nn.Upsample(size=(7, 12)),
            nn.SiLU(),
        )
        self.lstm = nn.LSTM(12, 5, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(10, 6, batch_first=True)

    def forward(self, x):
        y = self.front(x)
        y = y + functional.grid_sample(y, y[:, :2].permute(0, 2, 3, 1), align_corners=False)
        y = self.gru(self.lstm(y.flatten(1, 2))[0])[0]
        first, second = y.chunk(2, -1)
        return torch.einsum("bti,btj->bij", first.roll(1, 1), second.cumsum(1)).topk(2).values


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens, attention_mask=tokens >= 0, use_cache=False).logits


def language(kind, **sizes):
    config = transformers.AutoConfig.for_model(kind, vocab_size=99, num_hidden_layers=2, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    return Logits(model), torch.randint(99, (2, 9))


EXPORTED = {
    "layers": lambda: (Layers(), torch.randn(2, 3, 10, 14)),
    "tiny_gpt2": lambda: language("gpt2", n_embd=32, n_head=4),
    "tiny_llama": lambda: language(
        "llama", hidden_size=32, intermediate_size=48, num_attention_heads=4, num_key_value_heads=2
    ),
    "resnet50": lambda: vision("resnet50"),
    "mobilenet_v2": lambda: vision("mobilenet_v2"),
    "vit_b_16": lambda: vision("vit_b_16"),
}


def export(args, name):
    """Writes the model with both exporters, and an input with PyTorch's output for it."""
    torch.manual_seed(0)
    model, x = EXPORTED[name]()
    model.eval()
    for exporter in ("torchscript", "dynamo"):
        path = args.folder / f"{name}.{exporter}.onnx"
        names = {"input_names": ["x"], "output_names": ["y"]}
        torch.onnx.export(model, (x,), path, dynamo=exporter == "dynamo", verbose=False, **names)
    with torch.no_grad():
        np.savez(args.folder / f"{name}.npz", x=x.numpy(), y=model(x).numpy())


def check_exported(args, name):
    if not (args.folder / f"{name}.npz").exists():
        export(args, name)
    case = np.load(args.folder / f"{name}.npz")
    paths = sorted(args.folder.glob(f"{name}.*.onnx"))
    return [agrees(path.name, run(args, path, {"x": case["x"]})["y"], case["y"]) for path in paths]


def torch_gradients(path, inputs):
    """PyTorch's gradients under the file's names. It renames and transposes the matrices."""
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model.embeddings.word_embeddings.padding_idx = None  # ONNX has no row without a gradient
    model(**{k: torch.from_numpy(v) for k, v in inputs.items()}).last_hidden_state.sum().backward()
    trained = [
        (p.detach().numpy(), p.grad.numpy()) for p in model.parameters() if p.grad is not None
    ]
    gradients = {}
    for initializer in onnx.load(path).graph.initializer:
        stored = onnx.numpy_helper.to_array(initializer)
        for weight, gradient in trained:
            if np.array_equal(weight, stored):
                gradients[f"grad.{initializer.name}"] = gradient
            elif np.array_equal(weight.T, stored):
                gradients[f"grad.{initializer.name}"] = gradient.T
    assert len(gradients) == len(trained)
    return gradients


def check_minilm(args):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = ["A compiler fuses the operations of a graph into a few loops.", "Short and padded."]
    inputs = dict(tokenizer(texts, padding=True, return_tensors="np"))
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    plain, both = run(args, path, inputs), run(args, path, inputs, "--grad")
    gradients = torch_gradients(path, inputs)
    # A key's bias has no effect, so its gradient is only rounding.
    shares = {
        name: np.abs(both[name] - gradient).max() / np.abs(gradient).max()
        for name, gradient in gradients.items()
        if "key.bias" not in name
    }
    worst = max(shares, key=shares.get)
    return [
        agrees("minilm", plain["last_hidden_state"], expected),
        agrees("minilm --grad", both["last_hidden_state"], expected),
        agrees(f"minilm {worst}, the worst of {len(shares)}", both[worst], gradients[worst]),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of minilm, {', '.join(EXPORTED)}; default all")
    parser.add_argument("--gradplan", default="build/bin/gradplan")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--folder", type=Path, default=Path("build/models"))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    verdicts = []
    for name in args.models or ["minilm", *EXPORTED]:
        verdicts += check_minilm(args) if name == "minilm" else check_exported(args, name)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
