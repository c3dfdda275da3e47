"""ONNX Runtime's own operators, and what its optimizer and its quantizers write, give what it gives."""

# ruff: noqa: F811
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from onnx_support import check, export, normal, run, save  # noqa: F401
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model

pytestmark = pytest.mark.filterwarnings("ignore")


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def codes(dtype, *shape):
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def operators_of(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def node_model(name, inputs, outputs="y", fed=1, domain="com.microsoft", **attributes):
    """The first `fed` inputs have an open first axis, the others are constants, and None is left out."""
    names = ["" if value is None else f"in{index}" for index, value in enumerate(inputs)]
    given = [(name, np.asarray(value)) for name, value in zip(names, inputs, strict=True) if name]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), [None, *v.shape[1:]])
        for name, v in given[:fed]
    ]
    node = helper.make_node(name, names, outputs.split(","), domain=domain, **attributes)
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    constants = [numpy_helper.from_array(value, name) for name, value in given[fed:]]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "g", ports, results, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), dict(given[:fed])


@pytest.fixture
def one_node(tmp_path):
    def save_node(*arguments, **options):
        model, feed = node_model(*arguments, **options)
        onnx.save(model, tmp_path / "node.onnx")
        return tmp_path / "node.onnx", feed

    return save_node


X, ROW, BIAS = noise(2, 5, 32), noise(32), noise(33)[1:]
QKV = [X, noise(32, 96) / 6, noise(96)]
PADDED = np.int32([[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]])
HEADS = {"num_heads": 4}
COS, SIN = np.cos(noise(16, 8)), np.sin(noise(16, 8))
SCALE, ZERO = np.float32(0.02), np.uint8(120)
IDS = np.int32([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])


def grouped(length, past, totals, packed=False, rotary=False, **attributes):
    q, k, v = noise(len(totals), length, 64), noise(len(totals), length, 33)[..., 1:], noise(len(totals), length, 32)
    qkv = [np.concatenate([q, k, v], -1), None, None] if packed else [q, k, v]
    caches = [noise(len(totals), 2, past, 16), -noise(len(totals), 2, past, 16) / 2]
    inputs = [*qkv, *caches, np.int32(totals) - 1, np.int32(max(totals)), *([COS, SIN] if rotary else [])]
    settings = {"outputs": "y,k,v", "num_heads": 4, "kv_num_heads": 2, "do_rotary": int(rotary)}
    return "GroupQueryAttention", inputs, settings | attributes


def nbits(bits, depth, zeros=None, bias=None):
    blocks = -(-depth // 32)
    points = {None: None, "packed": codes(np.uint8, 24, -(-blocks * bits // 8)), "float": noise(24, blocks) + 7}[zeros]
    inputs = [noise(2, 3, depth), codes(np.uint8, 24, blocks, 4 * bits), noise(24, blocks), points, None, bias]
    return "MatMulNBits", inputs, {"N": 24, "K": depth, "bits": bits, "block_size": 32}


NODES = [
    ("Attention", QKV, HEADS),
    ("Attention", [*QKV, np.int32([5, 3])], HEADS | {"scale": 0.2}),
    ("Attention", [*QKV, np.int32([5, 4, 0, 2])], HEADS),
    ("Attention", [*QKV, PADDED, None, noise(2, 4, 5, 5)], HEADS | {"mask_filter_value": -3.0}),
    ("Attention", [*QKV, np.int32(noise(2, 5, 5) > -0.5)], HEADS | {"qkv_hidden_sizes": [24, 24, 48]}),
    ("Attention", [*QKV, None, noise(2, 2, 4, 3, 8)], HEADS | {"unidirectional": 1, "outputs": "y,present"}),
    ("MultiHeadAttention", [X, noise(2, 7, 32), noise(2, 7, 16), noise(80), np.int32([7, 2])], HEADS),
    ("MultiHeadAttention", [X, noise(2, 4, 7, 8), -noise(2, 4, 7, 8), noise(96), None, noise(1, 4, 5, 7)], HEADS),
    ("MultiHeadAttention", [X, -X, X / 2, None, PADDED], HEADS),
    (
        "MultiHeadAttention",
        [X, -X, X / 2, None, None, None, noise(2, 4, 3, 8), -noise(2, 4, 3, 8)],
        HEADS | {"unidirectional": 1, "outputs": "y,k,v"},
    ),
    ("MultiHeadAttention", [X, noise(2, 7, 32), -noise(2, 7, 32)], HEADS | {"unidirectional": 1}),
    grouped(6, 0, [6, 6], rotary=True),
    grouped(6, 0, [6, 6], packed=True, local_window_size=3, softcap=2.0),
    grouped(1, 7, [8, 4], rotary=True, rotary_interleaved=1),
    grouped(1, 12, [8, 4], local_window_size=5, scale=0.3),
    grouped(3, 4, [7], packed=True, rotary=True),
    ("RotaryEmbedding", [X, np.int64([3]), COS, SIN], {}),
    ("RotaryEmbedding", [noise(2, 3, 5, 16), np.int64(IDS), COS, SIN], {"interleaved": 1}),
    ("RotaryEmbedding", [X, np.int64(IDS), COS[:, :4], SIN[:, :4]], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ("SkipLayerNormalization", [X, noise(5, 32), ROW, BIAS, -ROW], {"outputs": "y,,,sum", "epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, X**2, ROW, BIAS], {"outputs": "y,,,sum"}),
    ("SimplifiedLayerNormalization", [X, ROW], {"domain": "", "epsilon": 0.1}),
    (
        "EmbedLayerNormalization",
        [IDS, IDS % 2, noise(10, 32), noise(8, 32), noise(2, 32), ROW, BIAS, np.int32([[1] * 5, [1, 1, 0, 0, 0]])],
        {"outputs": "y,lengths,sum"},
    ),
    ("Gelu", [X], {}),
    ("BiasGelu", [X, ROW], {}),
    ("FastGelu", [X, ROW], {}),
    ("QuickGelu", [X], {}),
    ("FusedMatMul", [X, noise(7, 32)], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [noise(5, 2, 3), noise(5, 2, 4)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("FusedGemm", [X[0], noise(32, 32), ROW], {"activation": "LeakyRelu", "activation_alpha": 0.3}),
    (
        "FusedConv",
        [noise(1, 3, 6, 6), noise(4, 3, 3, 3), noise(4), noise(1, 4, 4, 4)],
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
    ),
    ("DynamicQuantizeMatMul", [X, codes(np.uint8, 32, 32), ROW, codes(np.uint8, 32), BIAS], {}),
    ("MatMulIntegerToFloat", [codes(np.uint8, 2, 5, 32), codes(np.uint8, 32, 32), SCALE, ROW, ZERO, ZERO, BIAS], {}),
    (
        "QAttention",
        [codes(np.uint8, 2, 5, 32), codes(np.uint8, 32, 96), QKV[2], SCALE, SCALE / 9, PADDED, ZERO, ZERO],
        HEADS,
    ),
    ("QuantizeLinear", [X, SCALE, np.int16(3)], {}),
    ("DequantizeLinear", [codes(np.uint16, 3, 4), SCALE, np.uint16(9)], {}),
    ("GatherBlockQuantized", [codes(np.uint8, 10, 32), IDS, noise(10, 2)], {"block_size": 32, "fed": 0}),
    (
        "GatherBlockQuantized",
        [codes(np.uint8, 10, 32), IDS, noise(10, 2), codes(np.uint8, 10, 1)],
        {"block_size": 32, "fed": 0},
    ),
    nbits(4, 96),
    nbits(4, 80, "packed", noise(24)),
    nbits(4, 64, "float"),
    nbits(8, 96, "packed"),
    nbits(2, 128),
]


@pytest.mark.parametrize(("name", "inputs", "settings"), NODES, ids=[case[0] for case in NODES])
def test_one_node(check, one_node, name, inputs, settings):
    check(*one_node(name, inputs, **settings))


def test_a_first_prompt_padded_on_the_right(run, one_node, tmp_path):
    name, inputs, settings = grouped(6, 0, [6, 4], rotary=True)
    model, feed = one_node(name, inputs, **settings)
    run(model, feed)
    expected = onnxruntime.InferenceSession(model).run(None, feed)[0]
    with np.load(tmp_path / "out.npz") as actual:
        np.testing.assert_allclose(actual["y"][:, :4], expected[:, :4], atol=1e-5)


IMAGE = [codes(np.uint8, 2, 3, 6, 6), SCALE, ZERO]
OTHER = [codes(np.uint8, 2, 3, 6, 7)[..., 1:], SCALE * 2, np.uint8(100)]
RESULT = [np.float32(0.031), np.uint8(90)]
ROUNDED_NODES = [
    ("QLinearAdd", IMAGE + OTHER + RESULT, {}),
    ("QLinearMul", IMAGE + OTHER + RESULT, {}),
    ("QLinearSigmoid", IMAGE + RESULT, {}),
    ("QLinearLeakyRelu", IMAGE + RESULT, {"alpha": 0.2}),
    ("QLinearSoftmax", [*IMAGE, np.float32(1 / 256), np.uint8(0)], {"axis": 1, "opset": 13}),
    ("QLinearAveragePool", IMAGE + RESULT, {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]}),
    ("QLinearGlobalAveragePool", IMAGE + RESULT, {}),
    ("QLinearConcat", RESULT + IMAGE + OTHER, {"axis": 1, "fed": 0}),
    ("QLinearWhere", [IMAGE[0] > 99, *IMAGE, *OTHER, *RESULT], {}),
    (
        "QGemm",
        [
            codes(np.uint8, 5, 8),
            SCALE,
            ZERO,
            codes(np.uint8, 32, 8),
            abs(ROW) / 99,
            codes(np.uint8, 32),
            np.int32(BIAS * 999),
            *RESULT,
        ],
        {"transB": 1, "alpha": 0.5},
    ),
]


@pytest.mark.parametrize(("name", "inputs", "settings"), ROUNDED_NODES, ids=[case[0] for case in ROUNDED_NODES])
def test_one_node_that_rounds(run, one_node, tmp_path, name, inputs, settings):
    model, feed = one_node(name, inputs, **settings)
    run(model, feed)
    with np.load(tmp_path / "out.npz") as actual:
        expected = onnxruntime.InferenceSession(model).run(None, feed)[0]
        assert (actual["y"].dtype, actual["y"].shape) == (expected.dtype, expected.shape)
        gaps = np.abs(actual["y"].astype(int) - expected)
    # A result that lies at a tie may round either way.
    assert gaps.max() <= 1 and gaps.mean() < 0.02


@pytest.mark.parametrize(
    ("name", "x", "weight"), [("MatMulInteger", (3, 3001), (3001, 5)), ("ConvInteger", (1, 99, 4, 4), (2, 99, 3, 3))]
)
def test_integer_sums_are_exact_past_the_precision_of_f32(planish, run, one_node, tmp_path, name, x, weight):
    model, feed = one_node(name, [codes(np.uint8, *x) | 0xF0, codes(np.uint8, *weight) | 0xF0, np.uint8(1)], domain="")
    run(model, feed)
    expected = onnxruntime.InferenceSession(model).run(None, feed)[0]
    with np.load(tmp_path / "out.npz") as actual:
        np.testing.assert_array_equal(actual["y"], expected, strict=True)
    assert expected.min() > 2**25 and "f64" not in planish("inspect", model, "--ir", "graph").stdout


@pytest.mark.parametrize(
    ("name", "inputs", "settings", "lack"),
    [
        ("Attention", QKV, HEADS | {"do_rotary": 1}, "do_rotary=1"),
        ("MultiHeadAttention", [noise(2, 5, 4, 3, 8)], HEADS, "packed"),
        (*grouped(6, 0, [6], smooth_softmax=1), "smooth_softmax"),
        ("FusedGemm", [X[0], noise(32, 32)], {"activation": "Selu"}, "the activation Selu"),
        ("SkipLayerNormalization", [X, X, ROW], {"outputs": "y,mean"}, "its output 2"),
    ],
)
def test_what_is_not_honoured_is_refused(planish, one_node, name, inputs, settings, lack):
    assert f"planish lacks {lack}" in planish.error("inspect", one_node(name, inputs, **settings)[0])


class EncoderLayer(torch.nn.Module):
    """As BERT was spelled when ONNX Runtime's fusions were written."""

    def __init__(self):
        super().__init__()
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(64) for _ in range(3))
        self.q, self.k, self.v, self.o, self.up, self.down = (torch.nn.Linear(64, 64) for _ in range(6))

    def forward(self, x):
        x = self.norms[0](x)
        q, k, v = (f(x).view(x.size(0), x.size(1), 4, 16).permute(0, 2, 1, 3) for f in (self.q, self.k, self.v))
        mixed = ((q @ k.transpose(-1, -2) / 4).softmax(-1) @ v).permute(0, 2, 1, 3).reshape(x.size(0), x.size(1), 64)
        x = self.norms[1](self.o(mixed) + x)
        return self.norms[2](self.down(torch.nn.functional.gelu(self.up(x))) + x)


@pytest.fixture
def encoder(tmp_path):
    torch.manual_seed(1)
    return export(EncoderLayer(), normal(1, 3, 64), tmp_path / "encoder.onnx", {0: "batch", 1: "length"})


@pytest.fixture
def convnet(tmp_path):
    torch.manual_seed(1)
    nn = torch.nn
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3, 2), nn.Sigmoid(), nn.AdaptiveAvgPool2d(2)]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 40))
    return export(module, normal(1, 3, 19, 19), tmp_path / "convnet.onnx", {0: "batch"})


@pytest.mark.parametrize("half", [False, True])
def test_what_the_transformer_optimizer_writes(check, encoder, tmp_path, half):
    optimized = optimize_model(str(encoder), "bert", 4, 64, opt_level=0)
    if half:
        optimized.convert_float_to_float16(keep_io_types=True)
    optimized.save_model_to_file(str(tmp_path / "fused.onnx"))
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= operators_of(tmp_path / "fused.onnx")
    # ONNX Runtime leaves out roundings to f16 between operators. Each is 2^-11, and there are some ten.
    check(tmp_path / "fused.onnx", {"x": normal(2, 9, 64)}, 5e-3 if half else 1e-5)


def assert_float_layers(planish, model, tmp_path):
    graph = planish("inspect", model, "--ir", "graph").stdout
    assert "= Linear(" in graph and not re.search(r"constant .*: [iu]8\[\d+, |f64", graph)
    assert "--requantize" in planish.error("quantize", model, "--weights", "int8", "-o", tmp_path / "q.planish")


# A code that rounds the other way moves a result by a step, which is 1/255 of its range of twice the largest.
ONE_STEP = 2 / 255


@pytest.mark.parametrize(("source", "shape"), [("encoder", (2, 9, 64)), ("convnet", (2, 3, 19, 19))])
def test_dynamic_quantization(planish, check, request, tmp_path, source, shape):
    quantization.quantize_dynamic(
        request.getfixturevalue(source), tmp_path / "q.onnx", weight_type=quantization.QuantType.QUInt8
    )
    check(tmp_path / "q.onnx", {"x": normal(*shape)}, ONE_STEP / 4)
    assert_float_layers(planish, tmp_path / "q.onnx", tmp_path)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": noise(count, 3, 19, 19)} for count in (4, 5)]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_static_quantization(planish, check, convnet, tmp_path, form):
    # Seven bits keep ONNX Runtime's products from saturating on processors without VNNI.
    options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
    quantization.quantize_static(convnet, tmp_path / "q.onnx", Samples(), quantization.QuantFormat[form], **options)
    assert ("QGemm" in operators_of(tmp_path / "q.onnx")) == (form == "QOperator")
    check(tmp_path / "q.onnx", {"x": normal(2, 3, 19, 19)}, ONE_STEP)
    assert_float_layers(planish, tmp_path / "q.onnx", tmp_path)


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_nbits_quantizer(planish, check, encoder, tmp_path, symmetric):
    quantizer = MatMulNBitsQuantizer(onnx.load(encoder), block_size=32, is_symmetric=symmetric)
    quantizer.process()
    onnx.save(quantizer.model.model, tmp_path / "q.onnx")
    assert "MatMulNBits" in operators_of(tmp_path / "q.onnx")
    check(tmp_path / "q.onnx", {"x": normal(2, 9, 64)})
    assert_float_layers(planish, tmp_path / "q.onnx", tmp_path)
