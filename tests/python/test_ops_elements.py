import math
import operator

import numpy as np
import pytest
import torch
from ops_support import (
    FLOATS,
    Random,
    assert_checks_inputs,
    assert_close,
    assert_dynamically_quantized,
    assert_quantized,
    assert_refused,
    assert_rejected,
    assert_same,
    each_float,
    f32_error,
    run,
)

from planish import ops

Elewise, Activation = ops.ElewiseParam, ops.ActivationParam
SHAPES = [(3, 5, 67), (1,), (1031,)]
BROADCASTS = [((3, 67), (3, 67)), ((2, 3, 37), (37,)), ((5, 1), (2, 1, 7)), ((1,), (3, 9)), ((2, 1) * 4, (1, 2) * 4)]
ARITHMETIC = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul, "REALDIV": operator.truediv}
COMPARISONS = {"LESS": operator.lt, "GREATER": operator.gt, "EQUAL": operator.eq}
CASTS = {
    "ACL_FLOAT": torch.float32,
    "ACL_FLOAT16": torch.float16,
    "ACL_BF16": torch.bfloat16,
    "ACL_DOUBLE": torch.float64,
    "ACL_INT8": torch.int8,
    "ACL_INT16": torch.int16,
    "ACL_INT32": torch.int32,
    "ACL_INT64": torch.int64,
    "ACL_UINT8": torch.uint8,
    "ACL_UINT16": torch.uint16,
    "ACL_UINT32": torch.uint32,
    "ACL_UINT64": torch.uint64,
    "ACL_BOOL": torch.bool,
}
# A float32 exp, tanh or erf is good to a few units in the last place, and a formula adds a few roundings.
FUNCTION_ROUNDINGS = 16
each_integer = pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)


def elewise(kind, **fields):
    return Elewise(getattr(Elewise.ElewiseType, f"ELEWISE_{kind}"), **fields)


def activation(kind, **fields):
    return Activation(getattr(ops, f"ACTIVATION_{kind}"), **fields)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize(("name", "target"), CASTS.items())
def test_cast(dtype, name, target):
    x = Random().uniform(dtype, 3, 67, low=-120 if target.is_signed else 1, high=120)
    x[0, 0] = 0
    (y,) = run(elewise("CAST", out_tensor_type=getattr(ops, name)), x)
    assert_same(y, x.to(target) if target.is_floating_point else x.double().trunc().long().to(target))


def test_cast_keeps_integers_that_float32_cannot_hold():
    x = torch.tensor([2**31 - 1, 2**24 + 1, -(2**31)])
    assert_same(run(elewise("CAST", out_tensor_type=ops.ACL_INT32), x)[0], x.int())
    assert_same(run(elewise("CAST", out_tensor_type=ops.ACL_INT64), x.int())[0], x)


@each_float
@pytest.mark.parametrize(
    ("kind", "formula"),
    [("MULS", lambda x: x * -1.3), ("NEG", torch.neg), ("COS", torch.cos), ("SIN", torch.sin), ("TANH", torch.tanh)],
)
def test_unary(dtype, kind, formula):
    operation = ops.Operation(elewise(kind, muls_param=Elewise.MulsParam(-1.3)))
    for shape in SHAPES:
        x = Random().normal(dtype, *shape, spread=6)
        (y,) = run(operation, x)
        assert_close(y, dtype, formula(x.double()), f32_error(FUNCTION_ROUNDINGS, 1))


@each_float
@pytest.mark.parametrize("kind", ARITHMETIC)
def test_arithmetic_broadcasts(dtype, kind):
    random, operation = Random(), ops.Operation(elewise(kind))
    for x_shape, y_shape in BROADCASTS:
        x, y = random.normal(dtype, *x_shape), random.uniform(dtype, *y_shape, low=0.1, high=3)
        (result,) = run(operation, x, y)
        assert_close(result, dtype, ARITHMETIC[kind](x.double(), y.double()))


@each_integer
def test_integer_arithmetic_is_exact(dtype):
    random = Random()
    # Too large for a float of the same width.
    x = random.integers(dtype, 3, 37) + torch.iinfo(dtype).max // 32
    y = random.integers(dtype, 37, low=1, high=9)
    for kind in ["ADD", "SUB", "MUL"]:
        assert_same(run(elewise(kind), x, y)[0], ARITHMETIC[kind](x, y))
    assert_same(run(elewise("REALDIV"), x * y, y)[0], x)
    assert_same(run(elewise("NEG"), x)[0], -x)
    assert_same(run(elewise("MULS", muls_param=Elewise.MulsParam(-3)), y)[0], -3 * y)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("kind", COMPARISONS)
def test_comparisons(dtype, kind):
    random = Random()
    base = 0.5 if dtype.is_floating_point else torch.iinfo(dtype).max - 2
    for shapes in BROADCASTS:
        x, y = (random.integers(dtype, *shape, low=-2, high=2) + base for shape in shapes)
        assert_same(run(elewise(kind), x, y)[0], COMPARISONS[kind](x, y).to(torch.int8))


@pytest.mark.parametrize("shapes", BROADCASTS, ids=str)
def test_logic(shapes):
    random = Random()
    x, y = (random.integers(torch.int8, *shape, low=0, high=1) for shape in shapes)
    assert_same(run(elewise("LOGICAL_NOT"), x)[0], 1 - x)
    assert_same(run(elewise("LOGICAL_AND"), x, y)[0], x & y)
    assert_same(run(elewise("LOGICAL_OR"), x, y)[0], x | y)


@each_float
def test_quant_multiplies_and_rounds_ties_to_even(dtype):
    param = elewise("QUANT", quant_param=Elewise.QuantParam(input_scale=2.0, input_offset=3))
    x = torch.tensor([-1.25, -0.75, -1.75, -2.25, 0.3, 62.5, 3000, -66, -3000], dtype=dtype)
    assert_same(run(param, x)[0], torch.tensor([0, 2, 0, -2, 4, 127, 127, -128, -128], dtype=torch.int8))
    x = Random().normal(dtype, 3, 67, spread=40)
    assert_quantized(run(param, x)[0], x, torch.tensor(0.5), torch.tensor(3))


@each_float
@pytest.mark.parametrize("channels", [(37,), (5, 37), (1,)], ids=str)
@pytest.mark.parametrize("has_offset", [False, True])
def test_per_channel(dtype, channels, has_offset):
    random = Random()
    x, scale = random.normal(dtype, 2, 5, 37), random.uniform(dtype, *channels, low=0.01, high=0.05)
    offset = random.integers(torch.int8, *channels, low=-40, high=40) * has_offset
    given_offset = offset if has_offset else torch.empty(0, dtype=torch.int8)
    (y,) = run(elewise("QUANT_PER_CHANNEL"), x, scale, given_offset)
    assert_quantized(y, x, scale, offset)

    x = random.integers(torch.int8, 2, 5, 37)
    (y,) = run(elewise("DEQUANT_PER_CHANNEL"), x, scale, given_offset)
    assert_close(y, torch.float16, (x.double() - offset) * scale.double())


def test_dequant_saturates():
    x, offset = torch.tensor([[127, -128], [-128, 127]], dtype=torch.int8)
    (y,) = run(elewise("DEQUANT_PER_CHANNEL"), x, torch.tensor([1000, 1000]).half(), offset)
    assert_same(y, torch.tensor([65504, -65504]).half())


@each_float
@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_quant(dtype, asymmetric):
    x = Random().normal(dtype, 2, 3, 131) + 0.7
    x[0, 1], x[1, 0], x[1, 2] = 0, 2.5, -x[1, 2].abs()
    outputs = run(elewise("DYNAMIC_QUANT", quant_param=Elewise.QuantParam(asymmetric=asymmetric)), x)
    assert_dynamically_quantized(outputs, asymmetric, x.double(), torch.zeros(x.shape))


def tanh_gelu(x):
    return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())


def swiglu(x, dim):
    a, b = x.chunk(2, dim)
    return a * a.sigmoid() * b


@each_float
@pytest.mark.parametrize(
    ("kind", "fields", "formula"),
    [
        ("RELU", {}, torch.relu),
        ("GELU", {}, tanh_gelu),
        ("GELU", {"gelu_mode": Activation.GeLUMode.NONE_MODE}, lambda x: x / 2 * (1 + (x / math.sqrt(2)).erf())),
        ("FAST_GELU", {}, lambda x: x * (1.702 * x).sigmoid()),
        ("FASTER_GELU_FORWARD", {}, lambda x: x * (1.702 * x).sigmoid()),
        ("SWISH", {}, lambda x: x * x.sigmoid()),
        ("SWISH", {"scale": 0.375}, lambda x: x * (0.375 * x).sigmoid()),
        ("SIGMOID", {}, torch.sigmoid),
        ("LOG", {}, torch.log),
    ],
)
def test_activation(dtype, kind, fields, formula):
    operation = ops.Operation(activation(kind, **fields))
    for x in [*(Random().normal(dtype, *shape, spread=3) for shape in SHAPES), torch.tensor([-200, 0, 200]).to(dtype)]:
        x = x.abs() + 0.001 if kind == "LOG" else x
        exact = formula(x.double())
        # 1 + tanh and 1 + erf cancel in the negative tail, so the error there follows x.
        assert_close(run(operation, x)[0], dtype, exact, f32_error(FUNCTION_ROUNDINGS, exact.abs() + x.double().abs()))


@each_float
@pytest.mark.parametrize("dim", [-1, 0, 1, -2])
def test_swiglu_and_its_gradient(dtype, dim):
    random = Random()
    x = random.normal(dtype, 2, 6, 74, spread=2)
    wide = x.double().requires_grad_()
    exact = swiglu(wide, dim)
    a, b = x.double().abs().chunk(2, dim)
    (y,) = run(activation("SWIGLU_FORWARD", dim=dim), x)
    assert_close(y, dtype, exact.detach(), f32_error(FUNCTION_ROUNDINGS, a * b))

    g = random.normal(dtype, *exact.shape)
    exact.backward(g.double())
    (gradient,) = run(activation("SWIGLU_BACKWARD", dim=dim), g, x)
    magnitude = torch.cat([g.abs() * b * (1 + a), g.abs() * a], dim)
    assert_close(gradient, dtype, wide.grad, f32_error(FUNCTION_ROUNDINGS, magnitude))


@each_float
@pytest.mark.parametrize("axes", [[-1], [0], [1], [2], [0, 1], [1, 2], [0, 1, 2]], ids=str)
def test_softmax(dtype, axes):
    operation = ops.Operation(ops.SoftmaxParam(axes))
    # exp(100) overflows float32 unless the maximum is taken off first.
    for x in [Random().normal(dtype, 3, 5, 67, spread=3), Random().normal(dtype, 2, 1, 301) + 100]:
        shifted = x.double() - x.double().amax(axes, keepdim=True)
        exact = shifted.exp() / shifted.exp().sum(axes, keepdim=True)
        # The sum rounds once for each term, and exp magnifies the rounding of its argument.
        roundings = math.prod(x.shape[axis] for axis in axes) + FUNCTION_ROUNDINGS + 3 * shifted.abs()
        assert_close(run(operation, x)[0], dtype, exact, f32_error(roundings, exact))


@pytest.mark.parametrize("name", ["STRING", "COMPLEX64", "COMPLEX128", "INT4", "UINT1", "COMPLEX32", "DT_UNDEFINED"])
def test_casts_to_other_types_are_refused(name):
    assert_refused(elewise("CAST", out_tensor_type=getattr(ops, f"ACL_{name}")), "out_tensor_type", name)


def test_bad_params():
    assert_refused(Elewise(), "elewise_type")
    assert_refused(Activation(), "activation_type")
    assert_refused(activation("MAX"), "activation_type")
    assert_refused(ops.SoftmaxParam(), "axes")
    for axes in [[0, 2], [1, 0], [1, 1], [3]]:
        assert_rejected(ops.SoftmaxParam(axes), [torch.ones(2, 3, 4)], "axes", "'x'")


def test_bad_inputs():
    x, offset = torch.ones(3, 6).half(), torch.zeros(6, dtype=torch.int8)
    assert_checks_inputs(elewise("ADD"), {"x": x, "y": x}, ("y", x[:2], "x"), ("y", x.float(), "x"))
    assert_checks_inputs(elewise("COS"), {"x": x}, ("x", x.int()), ("x", x.view(3, 6, *[1] * 7)))
    assert_checks_inputs(
        elewise("QUANT_PER_CHANNEL"),
        {"x": x, "scale": x[0], "offset": offset},
        ("x", x.int()),
        ("scale", x[0, :5], "x"),
        ("offset", offset[:5], "scale"),
        ("offset", offset.half()),
    )
    assert_rejected(elewise("DEQUANT_PER_CHANNEL"), [x, x[0], offset], "'x'")
    assert_checks_inputs(activation("GELU"), {"x": x}, ("x", x.int()))
    assert_checks_inputs(activation("SWIGLU_FORWARD", dim=1), {"x": x}, ("x", x[:, :5]), ("x", x[0]))
    assert_checks_inputs(activation("SWIGLU_BACKWARD"), {"g": x[:, :3], "x": x}, ("g", x, "x"))
    assert_checks_inputs(ops.SoftmaxParam([-1]), {"x": x}, ("x", x.int()))


def test_a_negation_that_pytorch_put_off_counts():
    x = torch.tensor([1 + 2j, 3 + 4j]).conj().imag[:1]
    operation = ops.Operation(ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_ADD))
    assert operation.forward([x, torch.zeros(1)])[0].item() == -2
    assert operation.forward([np.zeros(1, np.float32), x])[0].item() == -2


def test_a_whole_factor_keeps_every_bit_of_an_integer():
    param = ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_MULS)
    param.muls_param.var_attr = -3
    assert run(param, torch.tensor([2**53 + 1]))[0].item() == -3 * (2**53 + 1)
