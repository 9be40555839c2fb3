"""Counts the node tests of the installed onnx that InferenceSession passes, by ONNX's own runner's
tolerances. Only those on plain tensors count. With --peer, it counts ONNX Runtime's."""

import argparse
import collections
import fnmatch
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import gradplan


def arrays(values):
    return [
        onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for x in values
    ]


def verdict(case, session_of, refusal):
    inputs, expected = map(arrays, case.data_sets[0])
    feeds = dict(zip((x.name for x in case.model.graph.input), inputs, strict=False))
    try:
        outputs = session_of(case.model.SerializeToString()).run(None, feeds)
        Runner.assert_similar_outputs(expected, outputs, case.rtol, case.atol)
    except AssertionError as error:
        print(case.name, *(line for line in str(error).splitlines() if line.startswith("Max")))
        return "differ"
    except refusal:
        return "are refused"
    return "pass"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*")
    parser.add_argument("--peer", action="store_true")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    runtime, refusal = (onnxruntime, Exception) if args.peer else (gradplan, gradplan.Unsupported)
    with warnings.catch_warnings(action="ignore"):
        cases = [each for each in collect_testcases() if fnmatch.fnmatch(each.name, args.pattern)]
    counts = collections.Counter(
        verdict(case, runtime.InferenceSession, refusal)
        for case in cases
        if all(x.type.HasField("tensor_type") for x in case.model.graph.input)
        and all(y.type.HasField("tensor_type") for y in case.model.graph.output)
    )
    print(f"Of {counts.total()}:", ", ".join(f"{n} {what}" for what, n in counts.most_common()))


main()
