"""Each form of ONNX Runtime's own float ops, and of the recurrent activations, as one node."""

import numpy as np
import pytest
from beside_runtime import Both
from onnx import helper

import gradplan

RANDOM = np.random.default_rng(0)


def r(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def i32(values):
    return np.array(values, np.int32)


def one_node(op, inputs, outputs=1, **attributes):
    """The model and its feeds. An input of None is left out, as is an output that `outputs`, a
    count or a string, marks with a dash."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    marks = "y" * outputs if isinstance(outputs, int) else outputs
    results = ["" if mark == "-" else f"y{i}" for i, mark in enumerate(marks)]
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if name}
    domain = "" if op in ("SimplifiedLayerNormalization", "LSTM", "GRU", "RNN") else "com.microsoft"
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


def case(op, *inputs, **rest):
    return pytest.param(*one_node(op, inputs, **rest), id=op)


def attention(*rest, width=24, **more):
    return case("Attention", r(2, 3, 6), r(6, width) / 2, r(width), *rest, num_heads=2, **more)


def multi_head(*inputs, **more):
    return case("MultiHeadAttention", *inputs, num_heads=2, **more)


def grouped(time, room, totals, *rest, packed=False, **more):
    """4 heads of 16 features in 2 groups."""
    size = len(totals), time
    parts = (r(*size, 128), None, None) if packed else (r(*size, 64), r(*size, 32), r(*size, 32))
    past = [None if room is None else r(len(totals), 2, room, 16) for _ in "kv"]
    inputs = *parts, *past, i32(totals) - 1, i32(max(totals)), *rest
    return case("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **more)


def recurrent(op, activations, **more):
    gates, each = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[op]
    names = activations.split()
    ways = len(names) // each
    inputs = (
        r(4, 2, 3),
        r(ways, 5 * gates, 3) / 2,
        r(ways, 5 * gates, 5) / 4,
        r(ways, 10 * gates) / 2,
    )
    direction = "bidirectional" if ways == 2 else "forward"
    return case(
        op, *inputs, outputs=2, hidden_size=5, activations=names, direction=direction, **more
    )


IDS, FLAGS = i32([[1, 4, 2], [0, 3, 3]]), i32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
TABLES, PLACES = (r(9, 8), r(9, 8)), np.int64([[3, 0, 8], [1, 2, 2]])
CASES = [
    case("Gelu", r(3, 5)),
    case("BiasGelu", r(3, 5), r(5)),
    case("FastGelu", r(3, 5)),
    case("FastGelu", r(3, 5), r(5)),
    case("QuickGelu", r(3, 5), alpha=1.702),
    case("SimplifiedLayerNormalization", r(2, 3, 5), r(3, 5), axis=1, epsilon=0.1),
    case("SkipLayerNormalization", r(2, 3, 5), r(3, 5), r(5), epsilon=0.1),
    case(
        "SkipLayerNormalization", r(2, 3, 5), r(2, 3, 5), r(5), r(5), r(5), outputs=4, epsilon=0.1
    ),
    case(
        "SkipSimplifiedLayerNormalization",
        r(2, 3, 5),
        r(2, 3, 5),
        r(5),
        r(5),
        outputs=4,
        epsilon=0.1,
    ),
    case(
        "EmbedLayerNormalization",
        IDS,
        IDS % 2,
        r(5, 4),
        r(6, 4),
        r(2, 4),
        r(4),
        r(4),
        FLAGS[:, 1:4],
        outputs=2,
    ),
    case(
        "EmbedLayerNormalization",
        IDS,
        None,
        r(5, 4),
        r(6, 4),
        None,
        r(4),
        r(4),
        None,
        IDS[1:],
        outputs=3,
    ),
    case("FusedMatMul", r(2, 4, 3), r(5, 4), transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", r(3, 2, 4), r(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    case(
        "FusedGemm", r(3, 4), r(5, 4), r(5), transB=1, activation="LeakyRelu", activation_alpha=0.3
    ),
    case(
        "FusedConv",
        r(1, 2, 5),
        r(3, 2, 3),
        r(3),
        r(1, 3, 3),
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
    case("FusedConv", r(1, 2, 5), r(3, 2, 3), activation="Clip", activation_params=[-0.5, 1.0]),
    attention(i32([3, 1])),
    attention(i32([3, 2, 1, 0]), mask_filter_value=-2.0),
    attention(None, None, r(1, 2, 3, 3), width=28, qkv_hidden_sizes=[8, 8, 12], scale=0.2),
    attention(i32(RANDOM.integers(0, 2, (2, 3, 3))) | np.eye(3, dtype=np.int32)),
    attention(unidirectional=1),
    attention(FLAGS, r(2, 2, 2, 2, 4), outputs=2, unidirectional=1),
    multi_head(r(2, 3, 8), r(2, 5, 8), r(2, 5, 12), r(28), FLAGS, r(2, 1, 3, 5)),
    multi_head(r(2, 3, 8), r(2, 2, 5, 4), r(2, 2, 5, 4), np.pad(r(8), (0, 16)), i32([5, 2])),
    multi_head(
        r(2, 3, 8),
        r(2, 3, 8),
        r(2, 3, 8),
        r(24),
        None,
        None,
        r(2, 2, 4, 4),
        r(2, 2, 4, 4),
        outputs=3,
        unidirectional=1,
    ),
    case("RotaryEmbedding", r(2, 3, 32), PLACES, *TABLES),
    case("RotaryEmbedding", r(2, 2, 3, 16), np.int64([4]), *TABLES, interleaved=1),
    case("RotaryEmbedding", r(2, 3, 40), PLACES, *TABLES, num_heads=2, rotary_embedding_dim=16),
    grouped(3, None, [3, 3], packed=True),
    grouped(3, 0, [3, 3], *TABLES, do_rotary=1),
    grouped(4, None, [4], causal=0),
    grouped(1, 5, [6, 3], *TABLES, do_rotary=1, rotary_interleaved=1),
    grouped(1, 5, [6, 3], *TABLES, PLACES[:, :1], r(2, 1, 1, 6), do_rotary=1),
    grouped(3, 8, [6], local_window_size=2, scale=0.1),
    grouped(3, 8, [3], softcap=1.5, smooth_softmax=1),
    grouped(2, 3, [5], None, None, None, None, r(4)),
    recurrent(
        "LSTM", "HardSigmoid Elu Softsign", activation_alpha=[0.3, 0.7], activation_beta=[0.4]
    ),
    recurrent("LSTM", "Sigmoid Softplus Relu", input_forget=1),
    recurrent("GRU", "HardSigmoid LeakyRelu"),
    recurrent(
        "GRU",
        "ScaledTanh Affine Sigmoid ThresholdedRelu",
        activation_alpha=[0.9, 0.5, 0.2],
        activation_beta=[0.8, 0.1],
    ),
    recurrent("RNN", "Affine ScaledTanh", activation_alpha=[0.5, 2.0], activation_beta=[0.1, 0.7]),
]


@pytest.mark.parametrize(("model", "feeds"), CASES)
def test_as_onnx_runtime(model, feeds):
    Both(model).check(feeds)


def test_packed_inputs_of_multi_head_attention():
    """ONNX Runtime takes them only on a GPU, so they are compared with the plain form."""
    packed, bias = r(2, 3, 2, 3, 4), r(24)
    q, k, v = (packed[:, :, :, i].reshape(2, 3, 8) for i in range(3))
    model, feeds = one_node("MultiHeadAttention", [q, k, v, bias], num_heads=2)
    expected = Both(model).check(feeds)["y0"]
    for inputs in [packed, None, None, bias], [q, packed[:, :, :, 1:], None, bias]:
        model, feeds = one_node("MultiHeadAttention", inputs, num_heads=2)
        y = gradplan.InferenceSession(model).run(None, feeds)[0]
        np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (attention(i32([1, 2, 3])), "3 ends in its mask for 2 samples"),
        (attention(do_rotary=1), "do_rotary=1"),
        (attention(qkv_hidden_sizes=[8, 8]), "2 qkv_hidden_sizes"),
        (multi_head(r(2, 3, 8)), "input 2 is missing"),
        (multi_head(r(2, 3, 8), r(2, 3, 8), r(2, 3, 8), outputs=4), "gives its scores"),
        (grouped(1, 2, [9]), "cannot make a total of 9"),
        (grouped(1, 2, [3, -4]), "out of range"),
        (case("RotaryEmbedding", r(2, 3, 32), PLACES + 5, *TABLES), "out of range"),
        (recurrent("RNN", "Cos"), "activations=Cos"),
    ],
)
def test_errors_name_their_cause(bad, message):
    model, feeds = bad.values
    with pytest.raises(gradplan.Error, match=message):
        gradplan.InferenceSession(model).run(None, feeds)
