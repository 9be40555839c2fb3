"""Gets the models of the suites `serve` and `onnx` as ONNX files: `published.py FOLDER [NAME...]`.

Some are published as such. PyTorch exports the others, with the inputs and outputs that Optimum
gives them. The convolutional networks in f32 have random weights, and the rest have the hub's.
"""

import shutil
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from huggingface_hub import hf_hub_download
from photographs import SIDE, crops
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch_models import UNet

OPSET = 20
HEAD_SIZE = 64  # in both architectures
WHISPER_LAYERS, WHISPER_HEADS, WHISPER_FRAMES = 4, 6, 1500


class Pretrained(torch.nn.Module):
    """A hub model's tensors whose names start with `prefix`, and layers made of them."""

    def __init__(self, repository: str, prefix: str = "") -> None:
        super().__init__()
        for name, tensor in load_file(hf_hub_download(repository, "model.safetensors")).items():
            if name.startswith(prefix):
                key = name.removeprefix(prefix).replace(".", "_")
                self.register_parameter(key, torch.nn.Parameter(tensor, requires_grad=False))

    def weight(self, name: str) -> Tensor:
        return self.get_parameter(name.replace(".", "_"))

    def linear(self, name: str, x: Tensor, *, bias: bool = True) -> Tensor:
        shift = self.weight(f"{name}.bias") if bias else None
        return functional.linear(x, self.weight(f"{name}.weight"), shift)

    def norm(self, name: str, x: Tensor, epsilon: float) -> Tensor:
        scale, shift = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return functional.layer_norm(x, [int(scale.shape[0])], scale, shift, epsilon)


def split_heads(x: Tensor) -> Tensor:
    """[batch, time, width] to [batch, heads, time, HEAD_SIZE]."""
    return x.reshape(x.shape[0], x.shape[1], -1, HEAD_SIZE).transpose(1, 2)


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Gives [batch, time, width]."""
    weights = torch.softmax((q * HEAD_SIZE**-0.5) @ k.transpose(2, 3), dim=-1)
    return (weights @ v).transpose(1, 2).flatten(2)


class VitSmall(Pretrained):
    def forward(self, images: Tensor) -> Tensor:
        weight, bias = self.weight("patch_embed.proj.weight"), self.weight("patch_embed.proj.bias")
        x = functional.conv2d(images, weight, bias, stride=16).flatten(2).transpose(1, 2)
        x = torch.cat([self.weight("cls_token").expand(x.shape[0], -1, -1), x], dim=1)
        x = x + self.weight("pos_embed")
        for block in (f"blocks.{i}" for i in range(12)):
            qkv = self.linear(f"{block}.attn.qkv", self.norm(f"{block}.norm1", x, 1e-6))
            heads = attend(*split_heads(qkv).split(6, dim=1))  # type: ignore[no-untyped-call]
            x = x + self.linear(f"{block}.attn.proj", heads)
            hidden = self.linear(f"{block}.mlp.fc1", self.norm(f"{block}.norm2", x, 1e-6))
            x = x + self.linear(f"{block}.mlp.fc2", functional.gelu(hidden))
        return self.linear("head", self.norm("norm", x, 1e-6)[:, 0])


class WhisperEncoder(Pretrained):
    def forward(self, x: Tensor) -> Tensor:
        for name, stride in ("conv1", 1), ("conv2", 2):
            weight, bias = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
            x = functional.gelu(functional.conv1d(x, weight, bias, stride, padding=1))
        x = x.transpose(1, 2) + self.weight("embed_positions.weight")
        for layer in (f"layers.{i}" for i in range(WHISPER_LAYERS)):
            own = f"{layer}.self_attn"
            h = self.norm(f"{own}_layer_norm", x, 1e-5)
            q, k, v = (split_heads(self.linear(f"{own}.{p}_proj", h, bias=p != "k")) for p in "qkv")
            x = x + self.linear(f"{own}.out_proj", attend(q, k, v))
            h = self.linear(f"{layer}.fc1", self.norm(f"{layer}.final_layer_norm", x, 1e-5))
            x = x + self.linear(f"{layer}.fc2", functional.gelu(h))
        return self.norm("layer_norm", x, 1e-5)


class WhisperDecoder(Pretrained):
    """One token's step. A layer's past is its own keys and values, and then the encoder's."""

    def forward(self, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        tokens, position = self.weight("embed_tokens.weight"), past[0].shape[2]
        x = functional.embedding(ids, tokens)
        x = x + self.weight("embed_positions.weight")[position : position + 1]
        present = []
        for i in range(WHISPER_LAYERS):
            keys, values, audio_keys, audio_values = past[4 * i : 4 * i + 4]
            own, cross = f"layers.{i}.self_attn", f"layers.{i}.encoder_attn"
            h = self.norm(f"{own}_layer_norm", x, 1e-5)
            keys = torch.cat([keys, split_heads(self.linear(f"{own}.k_proj", h, bias=False))], 2)
            values = torch.cat([values, split_heads(self.linear(f"{own}.v_proj", h))], 2)
            present += [keys, values]
            q = split_heads(self.linear(f"{own}.q_proj", h))
            x = x + self.linear(f"{own}.out_proj", attend(q, keys, values))
            h = self.norm(f"{cross}_layer_norm", x, 1e-5)
            q = split_heads(self.linear(f"{cross}.q_proj", h))
            x = x + self.linear(f"{cross}.out_proj", attend(q, audio_keys, audio_values))
            h = self.linear(f"layers.{i}.fc1", self.norm(f"layers.{i}.final_layer_norm", x, 1e-5))
            x = x + self.linear(f"layers.{i}.fc2", functional.gelu(h))
        return functional.linear(self.norm("layer_norm", x, 1e-5), tokens), *present


def export(
    model: torch.nn.Module,
    inputs: dict[str, Tensor],
    outputs: list[str],
    axes: dict[str, dict[int, str]],
    path: Path,
) -> None:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of the weights' shapes, which become constants
        torch.onnx.export(
            model.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )


def as_published(repository: str, name: str) -> Callable[[Path], object]:
    return lambda path: shutil.copyfile(hf_hub_download(repository, name), path)


def get_vit_small(path: Path) -> None:
    model = VitSmall("timm/vit_small_patch16_224.augreg_in21k_ft_in1k")
    axes = {name: {0: "batch"} for name in ("pixel_values", "logits")}
    export(model, {"pixel_values": torch.zeros(1, 3, 224, 224)}, ["logits"], axes, path)


def get_whisper_decoder(path: Path) -> None:
    inputs = {"input_ids": torch.zeros(1, 1, dtype=torch.int64)}
    outputs, axes = ["logits"], {}
    for i in range(WHISPER_LAYERS):
        for side, length in (("decoder", 3), ("encoder", WHISPER_FRAMES)):
            for part in (f"{i}.{side}.key", f"{i}.{side}.value"):
                inputs[f"past_key_values.{part}"] = torch.zeros(1, WHISPER_HEADS, length, HEAD_SIZE)
                if side == "decoder":
                    outputs.append(f"present.{part}")
                    axes[f"past_key_values.{part}"] = {2: "past"}
                    axes[f"present.{part}"] = {2: "past + 1"}
    export(WhisperDecoder("openai/whisper-tiny", "model.decoder."), inputs, outputs, axes, path)


def get_whisper_encoder(path: Path) -> None:
    inputs = {"input_features": torch.zeros(1, 80, 2 * WHISPER_FRAMES)}
    model = WhisperEncoder("openai/whisper-tiny", "model.encoder.")
    export(model, inputs, ["last_hidden_state"], {}, path)


def export_for_images(model: torch.nn.Module, path: Path) -> None:
    export(model, {"pixel_values": torch.zeros(1, 3, SIDE, SIDE)}, ["logits"], {}, path)


def get_convolutional(name: str, path: Path) -> None:
    """Its batch norms take their statistics from two images: without any, values fade to zero."""
    import torchvision

    torch.manual_seed(0)
    model = UNet() if name == "unet" else torchvision.models.get_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.cat([torch.from_numpy(each["pixel_values"]) for each in crops(0, count=2)]))
    export_for_images(model, path)


def get_int8_resnet50(path: Path) -> None:
    """As ONNX Runtime quantizes it statically: QDQ, with u8 activations and a scale a channel."""
    import torchvision
    from onnxruntime import quantization

    model = torchvision.models.resnet50()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    export_for_images(model, path)
    images = SimpleNamespace(get_next=partial(next, crops(seed=0), None))
    quantization.quantize_static(
        path, path, images, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


MODELS: dict[str, Callable[[Path], object]] = {
    "minilm": as_published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "int8-minilm": as_published("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": as_published(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ),
    "kokoro": as_published("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "vit-small": get_vit_small,
    "whisper-decoder": get_whisper_decoder,
    "whisper-encoder": get_whisper_encoder,
    "resnet50": partial(get_convolutional, "resnet50"),
    "mobilenet-v2": partial(get_convolutional, "mobilenet_v2"),
    "mobilenet-v3": partial(get_convolutional, "mobilenet_v3_large"),
    "efficientnet-b0": partial(get_convolutional, "efficientnet_b0"),
    "convnext-tiny": partial(get_convolutional, "convnext_tiny"),
    "unet": partial(get_convolutional, "unet"),
    "int8-resnet50": get_int8_resnet50,
}


def fetch(name: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".partial")
    MODELS[name](draft)
    draft.replace(path)


def main() -> None:
    for name in sys.argv[2:] or MODELS:
        fetch(name, Path(sys.argv[1], f"{name}.onnx"))


if __name__ == "__main__":
    main()
