"""Runs one ONNX model on Gradplan and on ONNX Runtime, and compares all that they give."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import onnxruntime

import gradplan


class Both:
    def __init__(self, model):
        self.ours = gradplan.InferenceSession(model)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.theirs = onnxruntime.InferenceSession(model, options)
        self.inputs = {x.name: x for x in self.theirs.get_inputs()}

    def check(self, feeds, tolerance=2e-5):
        """Ignores feeds that the model lacks. Gives Gradplan's outputs by name."""
        dtypes = {"tensor(float16)": np.float16, "tensor(int32)": np.int32}
        feeds = {
            k: feeds[k].astype(dtypes.get(x.type, feeds[k].dtype)) for k, x in self.inputs.items()
        }
        names = [y.name for y in self.theirs.get_outputs()]
        ours = self.ours.run(names, feeds)
        for name, x, y in zip(names, ours, self.theirs.run(names, feeds), strict=True):
            assert (x.dtype, x.shape) == (y.dtype, y.shape), name
            assert np.isfinite(y).all(), name
            np.testing.assert_allclose(x, y, 0, tolerance * np.abs(y).max(initial=0), err_msg=name)
        return dict(zip(names, ours, strict=True))


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def ops_of(path):
    return {node.op_type for node in nodes_of(onnx.load(path).graph)}


def write_with(script, packages, folder):
    """Runs `script FOLDER` with these packages in front of the installed ones."""
    install = "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps", "--target"
    with tempfile.TemporaryDirectory() as site:
        subprocess.check_call([sys.executable, *install, site, *packages.split()])
        env = os.environ | {"PYTHONPATH": site}
        subprocess.check_call([sys.executable, "-Wignore", script, folder], env=env)
    return folder
