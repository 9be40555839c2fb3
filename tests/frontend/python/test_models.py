"""Real architectures at small sizes, with random weights, through torch.compile with no fallback.
They run in f64, where a deep net's gradient can be told from rounding."""

import pytest
import timm
import torch
import torchvision
import transformers
from models import Pair
from torch import nn

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch._dynamo.reset()


def check(module, *inputs):
    for part in module.modules():
        if isinstance(part, nn.Dropout) or type(part).__name__ == "StochasticDepth":
            part.p = 0.0
        for name in "dropout", "attention_dropout", "activation_dropout", "layerdrop":
            if isinstance(getattr(part, name, None), float):
                setattr(part, name, 0.0)
    inputs = [x.double() if x.is_floating_point() else x for x in inputs]
    Pair(module.double().train()).check_step(*inputs)


@pytest.mark.parametrize(
    "name",
    ["resnet18", "squeezenet1_1", "mobilenet_v3_small", "shufflenet_v2_x0_5", "regnet_y_400mf"],
)
def test_torchvision(name):
    check(torchvision.models.get_model(name, num_classes=10), torch.randn(2, 3, 64, 64))


TIMM = {
    "test_vit": {"img_size": 64},
    "test_convnext": {},
    "test_efficientnet_gn": {},
    "test_nfnet": {},
    "test_byobnet": {},
    "swin_tiny_patch4_window7_224": {"img_size": 64, "depths": (2, 2), "drop_path_rate": 0},
    "mobilevit_xxs": {},
}


@pytest.mark.parametrize("name", TIMM)
def test_timm(name):
    check(timm.create_model(name, num_classes=10, **TIMM[name]), torch.randn(2, 3, 64, 64))


SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
WIDE = {"intermediate_size": 64}
DECODER = WIDE | {"num_key_value_heads": 2, "head_dim": 8, "use_cache": False, "pad_token_id": 0}
TRANSFORMERS = {
    "bert": WIDE,
    "deberta-v2": WIDE | {"relative_attention": True},
    "gpt2": {"use_cache": False},
    "llama": DECODER,
    "qwen3": DECODER,
    "gemma2": DECODER,
    "bloom": {"use_cache": False},
    "t5": {"d_ff": 64, "d_kv": 8, "num_decoder_layers": 2, "use_cache": False},
}


class Hidden(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids, mask):
        more = {"decoder_input_ids": ids[:, :5]} if self.net.config.is_encoder_decoder else {}
        return self.net(input_ids=ids, attention_mask=mask, **more).last_hidden_state


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name):
    config = transformers.AutoConfig.for_model(name, **SMALL, **TRANSFORMERS[name])
    mask = (torch.arange(12) < torch.tensor([[12], [9]])).long()
    check(Hidden(transformers.AutoModel.from_config(config)), torch.randint(99, (2, 12)), mask)
