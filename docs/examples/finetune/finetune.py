"""Fine-tunes the hub's ResNet-18 on Fashion-MNIST, and hands the training step over to train.c.

finetune.py               trains for a while, and writes step.o and step.h
finetune.py CHECKPOINT    tests the weights that train.c saved
"""

import gzip
import sys
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F

from gradplan.torch import TrainStep

DATA = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
BATCH, STEPS, TESTED = 64, 50, 1000


def read(split: str) -> tuple[Any, Any]:
    def contents(kind: str, header: int) -> Any:
        data = gzip.decompress((DATA / f"{split}-{kind}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    return contents("images-idx3", 16).view(-1, 28, 28), contents("labels-idx1", 8)


torch.manual_seed(0)
model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10, in_chans=1)


def scores_of(images: Any) -> Any:
    """The pixels are scaled inside the step, so C feeds the file's own bytes."""
    return model((images[:, None] - 73.0) / 90)


def loss_of(images: Any, labels: Any) -> Any:
    return F.cross_entropy(scores_of(images), labels.long())


step = TrainStep(loss_of, torch.optim.AdamW(model.parameters(), 1e-3))
if len(sys.argv) > 1:
    step.load(sys.argv[1])
else:
    images, labels = read("train")
    for chosen in torch.randint(len(labels), (STEPS, BATCH)):
        loss = step(images[chosen], labels[chosen])
    print(f"loss {loss:.3f}")
    step.export("step.o", images[:BATCH], labels[:BATCH])

model.eval()
images, labels = (each[:TESTED] for each in read("t10k"))
with torch.no_grad():
    print(f"test accuracy {(scores_of(images).argmax(1) == labels).float().mean():.3f}")
