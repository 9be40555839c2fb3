"""Runs ONNX files whose sizes depend on data through `gradplan run`, against ONNX Runtime.

PyTorch exports each model, and gives its gradient too. Needs torch, onnx and onnxruntime.
"""

import argparse
import subprocess
import sys
import tempfile

import numpy as np
import onnxruntime
import torch
from agreement import agrees
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)


class Rows(Model):
    def forward(self, x):
        hidden = self.layer(x)
        return self.layer(hidden[hidden[:, 0] > hidden[:, 0].mean()]).exp()


class Put(Model):
    def forward(self, x):
        hidden = self.layer(x).clone()
        hidden[hidden > 0] = hidden[hidden > 0].exp()
        return hidden


class Length(Model):
    def forward(self, x):
        return torch.arange(self.layer(x).abs().sum().long() + 1).float()[:, None] * x[0]


class Durations(Model):
    def forward(self, x):
        return torch.repeat_interleave(x, (self.layer(x)[:, 0].abs() * 3).long() + 1, 0)


class Grow(Model):
    def forward(self, x):
        while x.abs().sum() < 40:
            x = torch.cat([x, self.layer(x[-1:]).tanh() + 1])
        return x


class Steps(Model):
    def forward(self, x):
        steps = [x[0]]
        for _ in range(int((x > 0).sum())):
            steps.append(self.layer(steps[-1]))
        return torch.stack(steps)


class Branch(Model):
    def forward(self, x):
        if x.sum() > 0:
            return self.layer(x)[x.sum(1) > 0]
        return x.t()


def check(args, kind, folder):
    torch.manual_seed(0)
    model, path = kind().eval(), f"{folder}/model.onnx"
    # Tracing would record only the path that the example takes.
    source = torch.jit._script._script_impl(model) if kind in (Grow, Steps, Branch) else model
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(source, (torch.randn(5, 4),), path, dynamo=False, **names)
    session = onnxruntime.InferenceSession(path)
    for rows in (2, 3, 6, 9):
        x = torch.randn(rows, 4, requires_grad=True)
        model(x).sum().backward()
        inputs = {"x": x.detach().numpy()}
        np.savez(f"{folder}/in.npz", **inputs)
        files = ["--input", f"{folder}/in.npz", "--out", f"{folder}/out.npz"]
        subprocess.run([args.gradplan, "run", path, "--grad", *files], check=True)
        found = np.load(f"{folder}/out.npz")
        yield agrees(f"{kind.__name__} of {rows}", found["y"], session.run(None, inputs)[0])
        yield agrees("  its gradient", found["grad.x"], x.grad)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradplan", default="build/bin/gradplan")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [good for kind in Model.__subclasses__() for good in check(args, kind, folder)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
