"""What ONNX's node tests leave out, against ONNX Runtime, NumPy or a formula."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from beside_runtime import Both

import gradplan
from gradplan import c, running


def model_of(text, opset=20):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> m '
    return onnx.parser.parse_model(header + text).SerializeToString()


def normal(*shape):
    return np.random.randn(*shape).astype(np.float32)


def check(text, opset=20, **feeds):
    return Both(model_of(text, opset)).check(feeds)


def run(text, opset=20, **feeds):
    return gradplan.InferenceSession(model_of(text, opset)).run(None, feeds)


def test_every_version_of_a_supported_op_has_its_attributes_known():
    manual = (Path(__file__).parents[4] / "docs/onnx.md").read_text()
    supported = set(re.findall(r"`(\w+)`", manual.split("## Supported ops")[1].split("\n## ")[0]))
    history = [s for s in onnx.defs.get_all_schemas_with_history() if s.name in supported]
    oldest = {s.name: onnx.defs.get_schema(s.name, 7) for s in history if s.since_version <= 7}
    nodes = [
        onnx.helper.make_node(s.name, [], [], **dict.fromkeys(s.attributes, 1))
        for s in [*oldest.values(), *(s for s in history if s.since_version > 7 and not s.domain)]
    ]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "m", [], []))
    with pytest.raises(gradplan.Error) as refusal:
        gradplan.InferenceSession(model.SerializeToString())
    assert "opset" not in str(refusal.value)
    assert set(re.findall(r"(\w+) attribute (\w+)", str(refusal.value))) == {
        ("Constant", "sparse_value"),
        ("Constant", "value_string"),
        ("Constant", "value_strings"),
        ("Scan", "directions"),  # opset 8
    }


@pytest.mark.parametrize("kind", ["int64", "float"])
def test_a_large_stored_table_needs_no_stage(kind, tmp_path):
    table = ", ".join("01"[i % 3 == 0] for i in range(300))
    path = tmp_path / "table.onnx"
    path.write_bytes(model_of(f"() => (y) <{kind}[300] t = {{{table}}}> {{ y = NonZero(t) }}"))
    entry = c.onnx_import(c.graph_new(), path)
    assert list(c.find_output(entry, "y").shape) == [1, 100]


def test_a_refusal_names_every_node():
    nodes = " ".join(f"y{i} = Unheard{i % 50}(x)" for i in range(100))
    with pytest.raises(gradplan.Error, match=r'Unheard0 .*Unheard49 \(at "y49", "y99"\)$'):
        run(f"(float[n] x) => (y0) {{ {nodes} }}")


# ---- Shapes and windows ----


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_halving_an_odd_size_between_corners(mode):
    text = f"""(float[1, 2, 7, 9] x) => (y) <float[4] by = {{1, 1, 0.5, 0.5}}> {{
      y = Resize<mode = "{mode}", coordinate_transformation_mode = "align_corners">(x, , by) }}"""
    check(text, x=normal(1, 2, 7, 9))


@pytest.mark.parametrize("factor", [2, 0.5, 1.7])
def test_a_linear_resize_of_bytes(factor):
    both = Both(
        model_of(f"""(uint8[1, 2, 9, 8] x) => (y) <float[4] by = {{1, 1, {factor}, {factor}}}> {{
          y = Resize<mode = "linear">(x, , by) }}""")
    )
    x = np.random.randint(0, 256, (1, 2, 9, 8), np.uint8)
    x[0, 1] = 255
    ours, theirs = (s.run(None, {"x": x})[0].astype(int) for s in (both.ours, both.theirs))
    assert (ours[0, 1] == 255).all()
    assert np.abs(ours - theirs)[0, 0].max() <= (factor == 1.7)  # others have exact weights


def test_int16_audio_through_a_spectrogram():
    text = """(int16[1, n] x) => (y, int16[1, n] back) <int64 size = {20}, int64 hop = {5}> {
      real = Cast<to = 1>(x)
      window = HannWindow(size)
      y = STFT(real, hop, window, size)
      back = Cast<to = 5>(real) }"""
    check(text, x=np.random.randint(-32768, 32768, (1, 203), np.int16))


def test_bfloat16_arrays_go_in_and_out():
    x = normal(3, 2).astype(ml_dtypes.bfloat16).T
    (y,) = run("(bfloat16[2, 3] x) => (y) { y = Neg(x) }", x=x)
    assert y.dtype == x.dtype and (y == -x).all()


def test_patches_cut_through_ten_axes():
    text = """(float[2, 4, 3, 8, 12] x) => (y, sizes)
      <int64[10] cut = {0, 2, 2, 3, 2, 2, 2, -1, 2, 2}, int64[2] rows = {96, 24},
       int64[1] at = {-2}> {
      wide = Reshape(x, cut)
      turned = Transpose<perm = [0, 1, 4, 7, 5, 8, 3, 2, 6, 9]>(wide)
      wider = Unsqueeze(turned, at)
      sizes = Shape(wider)
      narrower = Squeeze(wider, at)
      y = Reshape(narrower, rows) }"""
    x = normal(2, 4, 3, 8, 12)
    check(text, x=x)
    with pytest.raises(gradplan.Error, match=r'Relu of more than 8 axes \(at "wider"\)'):
        run(text.replace("Unsqueeze(turned, at)", "Relu(turned)"), x=x)


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool", "LpPool"])
def test_a_window_that_is_larger_than_its_input(op):
    text = f"(float[1, 3, 2, 8] x) => (y) {{ y = {op}<kernel_shape=[3, 2], strides=[3, 2]>(x) }}"
    assert check(text, x=normal(1, 3, 2, 8))["y"].shape == (1, 3, 1, 4)


@pytest.mark.parametrize(("opset", "ceil"), [(11, 0), (11, 1), (19, 0)])
def test_what_an_average_over_such_a_window_counts(opset, ceil):
    text = f"""(float[1, 3, 2, 8] x) => (y) {{ y = AveragePool<kernel_shape = [4, 2],
      strides = [3, 2], pads = [1, 0, 0, 0], count_include_pad = 1, ceil_mode = {ceil}>(x) }}"""
    check(text, opset, x=normal(1, 3, 2, 8))


# ---- Indices ----


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scattering_into_a_corner(reduction):
    text = f"""(float[4, 5] x, int64[6, 3] at, float[6, 3] new) => (y) {{
      y = ScatterElements<reduction = "{reduction}">(x, at, new) }}"""
    feeds = {"x": normal(4, 5), "new": normal(6, 3)}
    check(text, at=np.random.randint(-4, 4, (6, 3)), **feeds)
    with pytest.raises(IndexError):
        run(text, at=np.full((6, 3), 4), **feeds)


def test_empty_tuples_scatter_over_the_whole():
    text = """(int8[2] x, int64[2, 0] at, int8[2, 2] new) => (y) {
      y = ScatterND<reduction = "mean">(x, at, new) }"""
    new = np.int8([[120, -1], [110, 0]])
    (y,) = run(text, 29, x=np.int8([100, 0]), at=np.zeros((2, 0), np.int64), new=new)
    assert y.tolist() == [110, -1]


@pytest.mark.parametrize("attributes", ["sorted = 1", "sorted = 0, axis = 0"])
def test_unique_at_changing_counts(attributes):
    both = Both(
        model_of(f"(int64[n, 3] x) => (a, b, c, d) {{ a,b,c,d = Unique<{attributes}>(x) }}")
    )
    for high in 1, 3:
        both.check({"x": np.random.randint(0, high, (40, 3))})


@pytest.mark.parametrize(("rows", "groups"), [(1, 4), (9, 4)])
def test_grouped_products_by_either_way(rows, groups):
    x, weights, at = normal(rows, 5), normal(groups, 5, 3), np.random.randint(0, groups, (rows, 2))
    text = (
        "(float[m, 5] x, float[g, 5, 3] w, int64[m, 2] at) => (y) { y = GroupedMatMul(x, w, at) }"
    )
    (y,) = run(text, 29, x=x, w=weights, at=at)
    np.testing.assert_allclose(y, np.einsum("mk,mskn->msn", x, weights[at]), atol=1e-5)


# ---- Boxes ----


@pytest.mark.parametrize(("boxes", "high"), [(50, 1), (700, 2.3)])
def test_suppression_for_several_images_and_classes(boxes, high):
    both = Both(
        model_of("""(float[2, n, 4] boxes, float[2, 3, n] scores, float least) => (y)
          <int64 most = {12}, float overlap = {0.3}> {
          y = NonMaxSuppression(boxes, scores, most, overlap, least) }""")
    )
    feeds = {"boxes": normal(2, boxes, 4), "scores": normal(2, 3, boxes).round(1)}
    counts = [len(both.check(feeds | {"least": np.array(x, "f")})["y"]) for x in (-9, high, 9)]
    assert counts[0] == 72 and 0 < counts[1] < 72 and counts[2] == 0


@pytest.mark.parametrize(("mode", "opset"), [("avg", 16), ("max", 16), ("avg", 10)])
def test_pooling_boxes_with_as_many_samples_as_they_span(mode, opset):
    text = f"""(float[2, 3, 12, 15] x, float[n, 4] boxes, int64[n] images) => (y) {{
      y = RoiAlign<mode = "{mode}", output_height = 2, output_width = 3, spatial_scale = 0.5>(
        x, boxes, images) }}"""
    boxes = np.float32([[1, 2, 27, 21], [-7, -5, 9, 8], [20, 15, 40, 33], [4, 4, 4.5, 5]])
    check(text, opset, x=normal(2, 3, 12, 15), boxes=boxes, images=np.array([1, 0, 1, 0]))


def test_the_greatest_element_of_each_bin():
    both = Both(
        model_of("""(float[2, 3, 12, 15] x, float[n, 5] boxes) => (y) {
          y = MaxRoiPool<pooled_shape = [3, 7], spatial_scale = 0.5>(x, boxes) }""")
    )
    for count in 1, 60:
        boxes = np.random.randint(-9, 40, (count, 5)).astype(np.float32)
        boxes[:, 0] %= 2
        both.check({"x": normal(2, 3, 12, 15), "boxes": boxes}, 0)


def test_a_deformed_convolution_in_groups():
    text = """(float[2, 4, 7, 6] x, float[6, 2, 3, 2] w, float[2, 24, 4, 4] by, float[6] b,
               float[2, 12, 4, 4] mask) => (y) {
      y = DeformConv<group = 2, offset_group = 2, strides = [2, 1], dilations = [1, 2],
                     pads = [1, 0, 1, 0]>(x, w, by, b, mask) }"""
    feeds = {"x": normal(2, 4, 7, 6), "w": normal(6, 2, 3, 2), "b": normal(6)}
    check(text, by=normal(2, 24, 4, 4), mask=normal(2, 12, 4, 4), **feeds)


# ---- Control flow ----


def test_a_loop_whose_count_is_an_input_has_a_gradient(tmp_path):
    path = tmp_path / "loop.onnx"
    path.write_bytes(
        model_of("""(int64 count, double[2] x, double[2] rate) => (y) {
          y = Loop<body = turn (int64 i, bool on, double[2] before) => (more, after) {
            more = Identity(on)
            after = Mul(before, rate) }>(count, , x) }""")
    )
    graph = c.graph_new()
    entry = c.onnx_import(graph, path)
    inputs = [c.find_input(entry, name) for name in ("x", "rate")]
    for name, slope in zip("ab", c.grad(c.sum(c.find_output(entry, "y")), inputs), strict=True):
        c.output(entry, name, slope)
    empty = partial(np.empty, 2)
    x, rate, a, b = (running.row_major_port(k, c.F64, [2], empty) for k in ("x", "rate", "a", "b"))
    y = running.row_major_port("y", c.F64, [2], empty)
    count = running.row_major_port("count", c.I64, [], partial(np.empty, (), np.int64))
    step = running.runner(c.lower(entry), None, [count, x, rate], [y, a, b])
    x, rate = np.array([2.0, 3.0]), np.array([1.001, 0.999])
    for count in 0, 5, 2500:
        _, by_x, by_rate = step.run([np.array(count), x, rate])
        np.testing.assert_allclose(by_x, rate**count)
        np.testing.assert_allclose(by_rate, x * count * rate ** (count - 1))


def test_mapping_over_a_sequence():
    text = """(float[6] x, float[1] by) => (y) <int64[3] sizes = {1, 2, 3}> {
      parts = SplitToSequence(x, sizes)
      mapped = SequenceMap<body = each (float[n] part, float[1] factor) => (float[n] z) {
        shares = Softmax(part)
        z = Mul(shares, factor) }>(parts, by)
      y = ConcatFromSequence<axis = 0>(mapped) }"""
    check(text, x=normal(6), by=normal(1))


def test_an_optional_input_may_be_left_out():
    session = gradplan.InferenceSession(
        model_of("""(float[2] x, optional(float[2]) bias) => (y) {
          has = OptionalHasElement(bias)
          y = If<then_branch = a () => (sum) { b = OptionalGetElement(bias)  sum = Add(x, b) },
                 else_branch = b () => (same) { same = Identity(x) }>(has) }""")
    )
    x = np.float32([1, 2])
    for more, y in ({}, [1, 2]), ({"bias": x}, [2, 4]), ({"bias": None}, [1, 2]):
        assert session.run(None, {"x": x} | more)[0].tolist() == y


def test_functions_have_defaults_and_overloads():
    text = """(float[2] x) => (a, b, c) {
      a = local.Leak(x)
      b = local.Leak<slope = 0.5>(x)
      c = local.Leak:negated(x) }
      <domain: "local", opset_import: ["": 20]>
      Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
      <domain: "local", overload: "negated", opset_import: ["": 20]>
      Leak (x) => (y) { y = Neg(x) }"""
    assert np.array(run(text, x=np.float32([-4, 1]))).tolist() == [[-1, 1], [-2, 1], [4, -1]]


# ---- Random ops ----


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike<mean = 3.0, scale = 2.0>(x)", 3, 2),
        ("RandomNormal<shape = [20000], seed = 5.0>()", 0, 1),
        ("RandomUniformLike<low = 1.0, high = 7.0, dtype = 10>(x)", 4, 3**0.5),
        ("RandomUniform<shape = [100, 200]>()", 0.5, 12**-0.5),
        ("Bernoulli(x)", 0.2, 0.4),
        ("Dropout(x, ratio, on)", 0.2, 0.1),
        ("Multinomial<sample_size = 20000>(logits)", 0.8, 0.4),
    ],
)
def test_distributions(node, mean, deviation):
    session = gradplan.InferenceSession(
        model_of(f"""(float[n] x) => (y)
          <float ratio = {{0.2}}, bool on = {{1}}, float[1, 2] logits = {{0, 1.3863}}> {{
          y = {node} }}""")
    )
    a, b = (session.run(None, {"x": np.full(20000, 0.2, np.float32)})[0].ravel() for _ in "ab")
    assert [a.mean(dtype=float), a.std(dtype=float)] == pytest.approx(
        [mean, deviation], abs=0.03 * deviation
    )
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.03


def test_threads_and_stages_never_draw_the_same():
    session = gradplan.InferenceSession(
        model_of("""(float[n] x) => (before, after) {
          before = RandomUniformLike<dtype = 11>(x)
          size = Ceil(before)
          found = NonZero(size)
          after = RandomUniformLike<dtype = 11>(found) }""")
    )
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda _: session.run(None, {"x": np.ones(2, np.float32)}), range(40))
    assert len({x for outputs in runs for y in outputs for x in y.flat}) == 160


@pytest.mark.parametrize("signal", [[-1, -1, -1, -1], [-3, 1, -1, 2], [1, 2, 4, 2]])
def test_the_exported_phase_of_a_bin_on_the_real_axis(signal):
    """Without the STFT's help, an imaginary part of 0 would make it -pi, or NaN."""
    text = """(float[1, 4, 1] x) => (float[1, 1, 3, 1] y)
        <int64 four = {4}, float zero = {0}, float pi = {3.1415927}> {
          bins = STFT(x, four, "", four)
          re, im = Split<axis = 3, num_outputs = 2>(bins)
          slope = Div(im, re)
          angle = Atan(slope)
          left = Less(re, zero)
          above = Greater(im, zero)
          more = Add(angle, pi)
          less = Sub(angle, pi)
          turned = Where(above, more, less)
          y = Where(left, turned, angle)
        }"""
    phases, bins = run(text, x=np.float32(signal).reshape(1, 4, 1))[0].ravel(), np.fft.rfft(signal)
    assert np.isfinite(phases).all()
    np.testing.assert_allclose(phases[bins != 0], np.angle(bins + 0j)[bins != 0], atol=1e-6)
