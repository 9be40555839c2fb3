"""write_cases.py FOLDER: writes ONNX's node tests, which its package makes on demand, as files."""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases


def write_tensors(folder, kind, values, infos):
    """Sequences are left out, as a model that takes or gives one is refused; so is a None."""
    for index, (value, info) in enumerate(zip(values, infos, strict=False)):
        held = (
            info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
        )
        if value is None or not held.HasField("tensor_type"):
            continue
        if not isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.from_array(np.asarray(value))
        onnx.save_tensor(value, folder / f"{kind}_{index}.pb")


def main():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        folder = Path(sys.argv[1]) / case.name
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, folder / "model.onnx")
        if case.atol == 0:
            (folder / "only_relative").touch()
        inputs, outputs = case.data_sets[0]
        write_tensors(folder, "input", inputs, case.model.graph.input)
        write_tensors(folder, "output", outputs, case.model.graph.output)


main()
