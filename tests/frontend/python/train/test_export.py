"""Exported steps and functions, linked into a C program."""

import copy
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn, optim
from twins import eager_step

import gradplan.torch
from gradplan.torch import TrainStep


def link(folder, *sources):
    flags = [f"-I{folder}", *gradplan.compile_flags(), *gradplan.link_flags()]
    command = [os.environ.get("CC", "cc"), *sources, *flags, "-o", folder / "program"]
    subprocess.run(command, check=True)


def play(folder, inputs, runs):
    """What each run gave first. The state is then in folder/saved.safetensors."""
    link(folder, Path(__file__).with_name("player.c"), folder / "model.o")
    np.savez(folder / "inputs.npz", *(x.contiguous().numpy() for x in inputs))
    command = [folder / "program", folder / "inputs.npz", str(runs), folder / "saved.safetensors"]
    return [float(line) for line in subprocess.check_output(command).split()]


def classifier():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(36, 5)).to(memory_format=torch.channels_last)
    model[1].bias.requires_grad_(False)
    return model


def batch():
    return torch.randn(6, 3, 5, 5).to(memory_format=torch.channels_last), torch.randint(5, (6,))


def loss_with(model):
    return lambda images, labels: F.cross_entropy(model(images), labels)


def test_training_goes_from_python_to_c_and_back(tmp_path):
    ours, (x, y) = classifier(), batch()
    theirs = copy.deepcopy(ours)
    optimizer, eager = (optim.NAdam(each.parameters(), 0.01) for each in (ours, theirs))
    expected = [eager_step(loss_with(theirs), eager, x, y).item() for _ in range(6)]

    step = TrainStep(loss_with(ours), optimizer)
    losses = [step(x, y).item() for _ in range(2)]
    before = copy.deepcopy(ours.state_dict())
    step.export(tmp_path / "model.o", x, y)
    torch.testing.assert_close(ours.state_dict(), before, rtol=0, atol=0)
    losses += play(tmp_path, [x, y], 3)

    fresh = classifier()
    found = fresh.load_state_dict(load_file(tmp_path / "saved.safetensors"), strict=False)
    assert not found.missing_keys
    assert loss_with(fresh)(x, y).item() == pytest.approx(expected[-1], rel=1e-4)
    fresh = classifier()
    step = TrainStep(loss_with(fresh), optim.NAdam(fresh.parameters(), 0.01))
    step.load(tmp_path / "saved.safetensors")
    assert [*losses, step(x, y).item()] == pytest.approx(expected, rel=1e-4)
    torch.testing.assert_close(fresh.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)

    other = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="not of this model"):
        TrainStep(other, optim.SGD(other.parameters())).load(tmp_path / "saved.safetensors")


def test_an_export_draws_new_dropout_and_gives_the_loss_first(tmp_path):
    model = nn.Sequential(nn.Dropout(), nn.Linear(64, 1))
    optimizer, x = optim.Adam(model.parameters(), 0), torch.ones(4, 64)
    step = TrainStep(lambda x: {"x": x + 1, "loss": model(x).sum()}, optimizer)
    step.export(tmp_path / "model.o", x)
    assert len(set(play(tmp_path, [x], 3))) == 3
    assert not optimizer.state


def test_an_inference_function_exports_for_this_cpu_and_another(tmp_path):
    model, x = classifier().eval(), batch()[0]
    gradplan.torch.export(model, tmp_path / "model.o", x)
    assert play(tmp_path, [x], 1) == pytest.approx([model(x)[0, 0].item()], rel=1e-4)
    gradplan.torch.export(model, tmp_path / "arm.o", x, cpu="cortex-a72", name="on_arm")
    assert (tmp_path / "arm.o").read_bytes()[18] == 183  # EM_AARCH64
    assert "on_arm" in (tmp_path / "arm.h").read_text()


@pytest.mark.slow
def test_the_example_learns_in_python_and_learns_more_in_c(tmp_path, monkeypatch, capsys):
    examples = Path(__file__).parents[4] / "docs" / "examples"

    def accuracy(*args):
        monkeypatch.setattr(sys, "argv", ["finetune.py", *args])
        runpy.run_path(str(examples / "finetune" / "finetune.py"))
        return float(capsys.readouterr().out.split()[-1])

    monkeypatch.chdir(tmp_path)
    before = accuracy()
    link(tmp_path, "step.o", examples / "finetune/train.c", examples / "fashion_mnist/idx.c", "-lz")
    subprocess.run(["./program", "150", "saved.safetensors"], check=True)
    after = accuracy("saved.safetensors")
    print(before, after)
    assert 0.4 < before < after
    assert after > 0.75
