"""Real architectures through TrainStep: the loss, every gradient and every buffer are PyTorch's."""

import sys
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from twins import Loss, assert_same_gradients

import gradplan.torch

sys.path.append(str(Path(__file__).parents[4] / "bench" / "peers"))
import torch_models

slow = pytest.mark.slow


def cases(names, quick):
    return [pytest.param(name, marks=() if name in quick.split() else slow) for name in names]


def without_randomness(model):
    for module in torch_models.without_randomness(model).modules():
        for name, value in vars(module).items():
            if "drop" in name and isinstance(value, float):
                setattr(module, name, 0.0)
    return model.train()


# In f32, an activation that rounds to the other side of a ReLU changes gradients by this much.
@pytest.mark.parametrize("name", cases(torch_models.MODELS, "pinn"))
def test_a_workload(name):
    module, batch, loss = torch_models.MODELS[name]()
    tolerance = 0.02 if name in ("resnet18", "mobilenet_v3_small", "unet", "dlrm") else 0.001
    assert_same_gradients(without_randomness(torch_models.Step(module, loss)), batch, tolerance)


# ---- Images, in f64 ----

SMALL_VIT = {"image_size": 32, "patch_size": 8, "num_layers": 2, "num_heads": 2, "hidden_dim": 16}
SMALL_SWIN = {"patch_size": [2, 2], "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2]}
models = torchvision.models
TORCHVISION = {
    "resnext": lambda: models.ResNet(models.resnet.Bottleneck, [1] * 4, 5, False, 4, 4),
    "densenet": lambda: models.DenseNet(4, (2, 2), 8, num_classes=5),
    "mobilenet_v2": lambda: models.mobilenet_v2(num_classes=5, width_mult=0.25),
    "efficientnet": lambda: models.efficientnet_b0(num_classes=5),
    "shufflenet": lambda: models.ShuffleNetV2([2, 2, 2], [8, 16, 32, 64, 64], 5),
    "squeezenet": lambda: models.squeezenet1_1(num_classes=5),
    "googlenet": lambda: models.googlenet(num_classes=5, aux_logits=False, init_weights=False),
    "regnet": lambda: models.regnet_y_400mf(num_classes=5),
    "convnext": lambda: models.ConvNeXt([models.convnext.CNBlockConfig(8, 16, 2)], layer_scale=1),
    "vit": lambda: models.VisionTransformer(**SMALL_VIT, mlp_dim=32, representation_size=8),
    "swin": lambda: models.SwinTransformer(
        **SMALL_SWIN, window_size=[4, 4], stochastic_depth_prob=0
    ),
    "lraspp": lambda: models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None),
}
TWO_BLOCKS = {"depth": 2, "embed_dim": 32, "num_heads": 2}
TIMM = {
    "test_byobnet": {},
    "test_efficientnet_evos": {},
    "test_efficientnet_gn": {},
    "test_mambaout": {},
    "test_nfnet": {},
    "test_resnet": {},
    "beit_base_patch16_224": {"img_size": 64, **TWO_BLOCKS},
    "cait_xxs24_224": {"img_size": 64, **TWO_BLOCKS},
    "convnextv2_atto": {"depths": (1, 1, 1, 1)},
    "edgenext_xx_small": {},
    "eva02_tiny_patch14_224": {"img_size": 64, **TWO_BLOCKS},
    "ghostnet_050": {},
    "gmlp_ti16_224": {"img_size": 64},
    "mobilevitv2_050": {},
    "poolformer_s12": {},
    "pvt_v2_b0": {"depths": (1, 1, 1, 1)},
    "resnest14d": {},
    "swinv2_tiny_window8_256": {
        "img_size": 64,
        "depths": (2, 2),
        "num_heads": (1, 2),
        "embed_dim": 16,
    },
    "xcit_nano_12_p16_224": TWO_BLOCKS,
}


def classify(self, images, labels):
    scores = self.net(images)
    scores = scores["out"].sin().mean((2, 3)) if isinstance(scores, dict) else scores
    return F.cross_entropy(scores, labels)


def check_classifier(net, size):
    batch = torch.randn(3, 3, size, size, dtype=torch.float64), torch.randint(5, (3,))
    assert_same_gradients(without_randomness(Loss(classify, net=net).double()), batch, 1e-5)


@pytest.mark.parametrize("name", cases(TORCHVISION, "convnext swin"))
def test_torchvision(name):
    torch.manual_seed(0)
    check_classifier(TORCHVISION[name](), 32)


@pytest.mark.parametrize("name", cases(TIMM, "test_resnet"))
def test_timm(name):
    torch.manual_seed(0)
    check_classifier(timm.create_model(name, num_classes=5, **TIMM[name]), 64)


# ---- Transformers, in f32, called with a dict as their own trainers do ----

SIZES = {
    ("vocab_size",): 64,
    ("hidden_size", "d_model", "n_embd", "dim", "embedding_size", "word_embed_proj_dim"): 32,
    (
        "intermediate_size",
        "d_ff",
        "hidden_dim",
        "ffn_dim",
        "encoder_ffn_dim",
        "decoder_ffn_dim",
    ): 48,
    (
        "num_hidden_layers",
        "num_layers",
        "num_decoder_layers",
        "encoder_layers",
        "decoder_layers",
    ): 2,
    ("num_attention_heads", "encoder_attention_heads", "decoder_attention_heads"): 4,
    ("num_key_value_heads", "eos_token_id", "bos_token_id"): 2,
    ("head_dim", "d_kv", "rotary_dim", "sliding_window", "num_mel_bins", "patch_size"): 8,
    ("image_size", "max_source_positions"): 16,
    ("pad_token_id",): 1,
}
MASKED, CAUSAL, PAIRS = "MaskedLM", "CausalLM", "Seq2SeqLM"
TRANSFORMERS = {
    **dict.fromkeys(["albert", "bert", "deberta-v2", "distilbert", "electra", "mpnet"], MASKED),
    **dict.fromkeys(["modernbert", "roberta"], MASKED),
    **dict.fromkeys(["bloom", "gemma2", "gpt2", "gpt_neox", "gptj", "llama", "mamba"], CAUSAL),
    **dict.fromkeys(["mistral", "olmo2", "opt", "phi", "qwen3"], CAUSAL),
    **dict.fromkeys(["bart", "t5"], PAIRS),
    **dict.fromkeys(["dinov2", "vit"], "ImageClassification"),
    "whisper": "SpeechSeq2Seq",
}


def small_transformer(name):
    usual = transformers.AutoConfig.for_model(name)
    given = {key: size for keys, size in SIZES.items() for key in keys if hasattr(usual, key)}
    given = {
        key: size
        for key, size in given.items()
        if not isinstance(getattr(type(usual), key, None), property)
    }
    config = transformers.AutoConfig.for_model(name, **given, decoder_start_token_id=2)
    return getattr(transformers, f"AutoModelFor{TRANSFORMERS[name]}").from_config(config)


def inputs_for(name):
    ids, mask = torch.randint(3, 64, (2, 12)), (torch.arange(12) < torch.tensor([[12], [9]])).long()
    if TRANSFORMERS[name] == "ImageClassification":
        return {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.tensor([0, 1])}
    labels = {"labels": ids.masked_fill(mask == 0, -100)}
    if name == "whisper":
        return {"input_features": torch.randn(2, 8, 32), **labels}
    return {"input_ids": ids, "attention_mask": mask, **labels}


@pytest.mark.parametrize("name", cases(TRANSFORMERS, "gpt2 t5"))
def test_transformers(name):
    torch.manual_seed(0)
    model = Loss(lambda self, batch: self.net(**batch).loss, net=small_transformer(name))
    assert_same_gradients(without_randomness(model), [inputs_for(name)], 1e-3)


@pytest.mark.parametrize("name", ["bert", "t5"])
def test_attention_keeps_its_kernels_under_dropout(name):
    model = small_transformer(name).train()
    step = gradplan.torch.TrainStep(model, torch.optim.AdamW(model.parameters(), 0.01))
    batch = inputs_for(name)
    losses = [step(**batch).loss.item() for _ in range(20)]
    assert losses[-1] < losses[0] / 2
    assert step.describe().count("attention_grad") == (6 if name == "t5" else 2)
