"""Keras's recurrent layers with every activation, as tf2onnx converts them, against ONNX Runtime.

It installs TensorFlow into a temporary folder, which takes too long for the tests. It needs the
package gradplan, and tests/frontend/python/onnx_tools, on the path.
"""

import tempfile
from pathlib import Path

import numpy as np
from beside_runtime import Both, ops_of, write_with

PACKAGES = """tensorflow-cpu==2.22.1 tf_keras==2.22.0 tf2onnx==1.17.0 keras==3.16.0
              astunparse==1.6.3 gast==0.7.0 google-pasta==0.2.0 h5py==3.14.0 namex==0.1.0
              optree==0.20.0 six==1.17.0 termcolor==3.4.0 wrapt==2.5.2"""

with tempfile.TemporaryDirectory() as folder:
    write_with(Path(__file__).with_name("write_with_tf2onnx.py"), PACKAGES, folder)
    paths = sorted(Path(folder).glob("*.onnx"))
    assert set().union(*map(ops_of, paths)) >= {"LSTM", "GRU", "Loop"}
    for path in paths:
        model = Both(path)
        for batch, time in (2, 4), (1, 3):
            x = np.random.default_rng(time).standard_normal((batch, time, 3), np.float32) / 4
            x[0, -1] = 0  # padding, to a model that masks
            model.check({"x": x})
        print("ok  ", path.stem, *ops_of(path) & {"LSTM", "GRU", "RNN", "Loop"}, flush=True)
