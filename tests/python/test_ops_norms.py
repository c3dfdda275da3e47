import pytest
import torch
from ops_support import (
    Random,
    assert_checks_inputs,
    assert_close,
    assert_dynamically_quantized,
    assert_quantized,
    assert_refused,
    each_float,
    f32_error,
    run,
)

from planish import ops

Layer, Rms = ops.LayerNormParam, ops.RmsNormParam
GEMMA = {"model_type": Rms.ModelType.GEMMA_MODEL}
FAST = {"precision_mode": Rms.PrecisionMode.HIGH_PERFORMANCE_MODE}
INT8 = {"quant_type": ops.QUANT_INT8}
DYNAMIC = {False: ops.DYNAMIC_QUANT_SYMMETRIC, True: ops.DYNAMIC_QUANT_ASYMMETRIC}
SECTIONS = {
    "NORM": ("norm_param", "NormParam"),
    "PRENORM": ("pre_norm_param", "PreNormParam"),
    "POSTNORM": ("post_norm_param", "PostNormParam"),
}
# Large enough that reading another section's epsilon shows in bfloat16.
EPSILON = 0.25


def layer_param(kind, **fields):
    field, section = SECTIONS[kind]
    return Layer(getattr(Layer.LayerNormType, f"LAYER_NORM_{kind}"), **{field: getattr(Layer, section)(**fields)})


def rms_param(kind, **fields):
    field, section = SECTIONS[kind]
    return Rms(getattr(Rms.RmsNormType, f"RMS_NORM_{kind}"), **{field: getattr(Rms, section)(**fields)})


def normalized(v, gamma, beta=0.0, *, centre, axes=1, epsilon=EPSILON):
    v, gamma, beta = v.double(), gamma.double(), torch.as_tensor(beta).double()
    dims = tuple(range(-axes, 0))
    centred = v - v.mean(dims, keepdim=True) if centre else v
    gain = gamma / (centred.square().mean(dims, keepdim=True) + epsilon).sqrt()
    # The statistics round once for each element, and the formula a few times more.
    magnitude = (v.abs() + v.abs().mean(dims, keepdim=True)) * gain.abs() + beta.abs()
    return centred * gain + beta, f32_error(v.shape[-axes:].numel() + 8, magnitude)


def summed(*terms):
    return sum(term.double() for term in terms), f32_error(len(terms), sum(term.double().abs() for term in terms))


class Inputs:
    def __init__(self, dtype, shape=(2, 3, 77), row=(77,)):
        random = Random()
        self.x, self.res = random.normal(dtype, *shape) + 0.5, random.normal(dtype, *shape)
        self.gamma, self.beta, self.bias = (random.normal(dtype, *row) for _ in range(3))
        # The largest values saturate at this scale.
        self.grid = torch.tensor([0.021], dtype=dtype), torch.tensor([-7], dtype=torch.int8)


@pytest.fixture(params=[((2, 3, 77), (77,)), ((5, 259), (1, 259)), ((1, 3), (3,))], ids=str)
def given(request, dtype):
    return Inputs(dtype, *request.param)


@each_float
@pytest.mark.parametrize(("axis", "axes"), [(0, 3), (1, 2), (2, 1), (-1, 1), (-2, 2)])
def test_layer_norm_spans_the_axes_from_begin_norm_axis(dtype, axis, axes):
    operation = ops.Operation(layer_param("NORM", epsilon=EPSILON, begin_norm_axis=axis, begin_params_axis=1))
    for shape in [(2, 3, 37), (3, 1, 130)]:
        given = Inputs(dtype, shape, shape[-axes:])
        (y,) = run(operation, given.x, given.gamma, given.beta)
        assert_close(y, dtype, *normalized(given.x, given.gamma, given.beta, centre=True, axes=axes))


@each_float
@pytest.mark.parametrize("size", [0.003, 400], ids=["epsilon matters", "squares overflow float16"])
def test_default_norms_of_small_and_large_values(dtype, size):
    given = Inputs(dtype, (3, 37), (3, 37))
    x = given.x * size
    (y,) = run(layer_param("NORM"), x, given.gamma, given.beta)
    assert_close(y, dtype, *normalized(x, given.gamma, given.beta, centre=True, axes=2, epsilon=1e-5))
    (y,) = run(rms_param("NORM"), x, given.gamma[0])
    assert_close(y, dtype, *normalized(x, given.gamma[0], centre=False, epsilon=1e-5))


@each_float
def test_layer_norm_int8(dtype, given):
    (y,) = run(layer_param("NORM", epsilon=EPSILON, **INT8), given.x, given.gamma, given.beta, *given.grid)
    exact, slack = normalized(given.x, given.gamma, given.beta, centre=True)
    assert_quantized(y, exact, *given.grid, slack)


@each_float
@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("make_param", [layer_param, rms_param])
def test_dynamic_int8(dtype, given, asymmetric, make_param):
    param = make_param("NORM", epsilon=EPSILON, dynamic_quant_type=DYNAMIC[asymmetric], **INT8)
    expected = normalized(given.x, given.gamma, given.beta, centre=make_param is layer_param)
    assert_dynamically_quantized(run(param, given.x, given.gamma, given.beta), asymmetric, *expected)


@each_float
def test_layer_norm_with_a_residual(dtype, given):
    fields = {"epsilon": EPSILON, "op_mode": 1, "zoom_scale_value": 0.75}
    tensors = given.x, given.res, given.gamma, given.beta
    total, total_slack = summed(given.x, 0.75 * given.res.double())
    expected = normalized(total, given.gamma, given.beta, centre=True)
    y, s = run(layer_param("PRENORM", **fields), *tensors)
    assert_close(y, dtype, *expected)
    assert_close(s, dtype, total, total_slack)
    (y,) = run(layer_param("POSTNORM", **fields), *tensors)
    assert_close(y, dtype, *expected)


@each_float
def test_layer_postnorm_int8_has_no_zoom(dtype, given):
    param = layer_param("POSTNORM", epsilon=EPSILON, zoom_scale_value=0.75, **INT8)
    y, quantized = run(param, given.x, given.res, given.gamma, given.beta, *given.grid)
    exact, slack = normalized(given.x.double() + given.res, given.gamma, given.beta, centre=True)
    assert_close(y, dtype, exact, slack)
    assert_quantized(quantized, exact, *given.grid, slack)


@each_float
@pytest.mark.parametrize("fields", [{"layer_norm_eps": 9.0}, FAST, GEMMA], ids=["llama", "fast", "gemma"])
def test_rms_norm(dtype, given, fields):
    (y,) = run(rms_param("NORM", epsilon=EPSILON, **fields), given.x, given.gamma)
    assert_close(y, dtype, *normalized(given.x, given.gamma.double() + (fields is GEMMA), centre=False))


@each_float
@pytest.mark.parametrize("dims", [(-1,), (-2, -1)], ids=str)
def test_rms_norm_rstd_spans_the_axes_of_gamma(dtype, dims):
    operation = ops.Operation(rms_param("NORM", epsilon=EPSILON, rstd=True))
    for shape in [(2, 3, 37), (4, 2, 5, 9)]:
        given = Inputs(dtype, shape, shape[-len(dims) :])
        y, rstd = run(operation, given.x, given.gamma)
        assert_close(y, dtype, *normalized(given.x, given.gamma, centre=False, axes=len(dims)))
        exact = (given.x.double().square().mean(dims, keepdim=True) + EPSILON).rsqrt()
        assert_close(rstd, torch.float32, exact, f32_error(given.gamma.numel() + 4, exact))


@each_float
@pytest.mark.parametrize("has_bias", [False, True])
def test_rms_norm_with_a_residual(dtype, given, has_bias):
    terms = [given.x, given.bias, given.res] if has_bias else [given.x, given.res]
    total, total_slack = summed(*terms)
    expected = normalized(total, given.gamma, centre=False)
    y, s = run(rms_param("PRENORM", epsilon=EPSILON, has_bias=has_bias), *terms, given.gamma)
    assert_close(y, dtype, *expected)
    assert_close(s, dtype, total, total_slack)
    (y,) = run(rms_param("POSTNORM", epsilon=EPSILON, has_bias=has_bias), *terms, given.gamma)
    assert_close(y, dtype, *expected)


@each_float
def test_rms_norm_int8(dtype, given):
    (y,) = run(rms_param("NORM", epsilon=EPSILON, **INT8), given.x, given.gamma, given.beta, *given.grid)
    exact, slack = normalized(given.x, given.gamma, given.beta, centre=False)
    assert_quantized(y, exact, *given.grid, slack)


@each_float
def test_rms_norm_int8_with_a_residual(dtype, given):
    total, total_slack = summed(given.x, given.res)
    tensors = given.x, given.res, given.gamma
    quantized, s = run(rms_param("PRENORM", epsilon=EPSILON, **INT8), *tensors, given.beta, *given.grid)
    exact, slack = normalized(total, given.gamma, given.beta, centre=False)
    assert_quantized(quantized, exact, *given.grid, slack)
    assert_close(s, dtype, total, total_slack)

    quantized, y = run(rms_param("POSTNORM", epsilon=EPSILON, **INT8), *tensors, *given.grid)
    exact, slack = normalized(total, given.gamma, centre=False)
    assert_quantized(quantized, exact, *given.grid, slack)
    assert_close(y, dtype, exact, slack)


@pytest.mark.parametrize("make_param", [layer_param, rms_param])
@pytest.mark.parametrize("kind", SECTIONS)
@pytest.mark.parametrize("name", ["QUANT_INT4", "QUANT_INT16", "QUANT_FLOAT8", "QUANT_FLOAT16"])
def test_other_quant_types_are_refused(make_param, kind, name):
    assert_refused(make_param(kind, quant_type=getattr(ops, name)), "quant_type", name)


def test_invalid_kinds_are_refused():
    assert_refused(Layer(), "layer_type")
    assert_refused(Layer(Layer.LayerNormType.LAYER_NORM_MAX), "layer_type")
    assert_refused(Rms(), "layer_type")


def test_options_that_exclude_each_other_are_refused():
    options = [{"rstd": True}, GEMMA, FAST, INT8]
    for index, first in enumerate(options):
        for second in options[:index]:
            assert_refused(rms_param("NORM", **first, **second), *first, *second, "GEMMA_MODEL", "QUANT_INT8")
    for kind in ["PRENORM", "POSTNORM"]:
        assert_refused(rms_param(kind, has_bias=True, **INT8), "has_bias")
    assert_refused(layer_param("PRENORM", **INT8), "quant_type", "QUANT_INT8")


@pytest.mark.parametrize("param", [layer_param("POSTNORM", **INT8), rms_param("PRENORM", **INT8)], ids=["layer", "rms"])
def test_bad_inputs(param):
    given = Inputs(torch.float16)
    scale, offset = given.grid
    assert_checks_inputs(
        param,
        {"x": given.x, "res": given.res, "gamma": given.gamma, "beta": given.beta, "scale": scale, "offset": offset},
        ("x", given.x.int()),
        ("res", given.res[:, :2], "x"),
        ("res", given.res.bfloat16(), "x"),
        ("gamma", given.gamma[:-1], "x"),
        ("gamma", given.gamma.int()),
        ("beta", given.beta.repeat(2, 1), "gamma"),
        ("scale", scale.repeat(2)),
        ("offset", offset.half()),
    )


def test_layer_norm_axes_must_fit():
    given = Inputs(torch.float16)
    inputs = {"x": given.x[0, 0][None, None], "gamma": given.gamma, "beta": given.beta}
    assert_checks_inputs(layer_param("NORM", begin_norm_axis=2), inputs, ("x", given.x[0]))
    inputs = {"x": given.x, "gamma": given.x, "beta": given.x}
    assert_checks_inputs(layer_param("NORM"), inputs, ("gamma", given.gamma, "x"))
