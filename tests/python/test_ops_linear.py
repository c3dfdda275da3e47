import pytest
import torch
from ops_support import (
    HALVES,
    Random,
    assert_checks_inputs,
    assert_close,
    assert_refused,
    assert_rejected,
    assert_same,
    each_float,
    each_half,
    f32_error,
    packed,
    run,
)

from planish import ops

Linear = ops.LinearParam
EIN_SUM = {"matmul_type": Linear.MatmulType.MATMUL_EIN_SUM}
PER_TOKEN = {"quant_mode": Linear.QuantMode.PER_TOKEN}
# The shapes of x and w after the flags are applied, and that of bias and deq.
SHAPES = [
    ((1, 131), (131, 37), (37,)),
    ((19, 259), (259, 67), (1, 67)),
    ((3, 1), (1, 1), (1,)),
    ((2, 5, 33), (33, 17), (17,)),
    ((3, 5, 33), (3, 33, 17), (17,)),
    ((3, 3, 33), (3, 33, 17), (3, 17)),
]
each_transpose = pytest.mark.parametrize("flags", [(False, True), (False, False), (True, True), (True, False)], ids=str)


def stored(tensors, flags):
    return [tensor.mT.contiguous() if flag else tensor for tensor, flag in zip(tensors, flags, strict=True)]


def per_column(values):
    return values.double()[:, None] if values.dim() == 2 and len(values) > 1 else values.double()


def product(x, w, addend=0.0):
    x, w = x.double(), w.double()
    # One rounding for each term of the dot product.
    return x @ w + addend, f32_error(x.shape[-1] + 2, x.abs() @ w.abs() + abs(addend))


def int8_inputs(x_shape, w_shape, row):
    random = Random()
    x, w = random.integers(torch.int8, *x_shape), random.integers(torch.int8, *w_shape)
    bias = random.integers(torch.int32, *row, low=-50000, high=50000)
    return x, w, bias, random.normal(torch.float32, *row, spread=1e-3)


def assert_dequantized(y, dtype, exact):
    # The sum is exact; only its conversion and the scales round.
    assert_close(y, dtype, exact, f32_error(3, exact.abs()))


@each_float
@each_transpose
@pytest.mark.parametrize("bias_kind", ["none", "same type", "float32"])
def test_float(dtype, flags, bias_kind):
    random, operation = Random(), ops.Operation(Linear(*flags, has_bias=bias_kind != "none"))
    for x_shape, w_shape, row in SHAPES:
        x, w = random.normal(dtype, *x_shape), random.normal(dtype, *w_shape)
        bias = [] if bias_kind == "none" else [random.normal(torch.float32 if bias_kind == "float32" else dtype, *row)]
        (y,) = run(operation, *stored([x, w], flags), *bias)
        assert_close(y, dtype, *product(x, w, *map(per_column, bias)))


@each_float
@pytest.mark.parametrize("rows", [1, 7, 9])
@pytest.mark.parametrize("stack", [(), (2,)])
def test_large_weights_by_columns(dtype, rows, stack):
    random = Random()
    x, w = random.normal(dtype, *stack, rows, 67), random.normal(dtype, *stack, 67, 4203)
    assert_close(run(Linear(transpose_b=False, has_bias=False), x, w)[0], dtype, *product(x, w))


@each_float
def test_strided_inputs_and_weights_that_change_between_calls(dtype):
    random, operation = Random(), ops.Operation(Linear(has_bias=False))
    x, w = random.normal(dtype, 5, 66)[:, ::2], random.normal(dtype, 17, 33)
    for _ in range(2):
        assert_close(run(operation, x, w)[0], dtype, *product(x, w.T))
        w.copy_(random.normal(dtype, 17, 33))


@each_float
@each_transpose
def test_accumulation_is_in_place(dtype, flags):
    random, operation = Random(), ops.Operation(Linear(*flags, has_bias=False, en_accum=True))
    for x_shape, w_shape, _ in SHAPES:
        x, w = random.normal(dtype, *x_shape), random.normal(dtype, *w_shape)
        acc = random.normal(torch.float32, *x_shape[:-1], w_shape[-1])
        expected = product(x, w, acc.double())
        (y,) = run(operation, *stored([x, w], flags), acc)
        assert_close(y, torch.float32, *expected)
        assert_same(acc, y)


@each_half
@each_transpose
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("mode", ["QUANT_UNDEFINED", "PER_CHANNEL"])
def test_int8(dtype, flags, has_bias, mode):
    operation = ops.Operation(Linear(*flags, has_bias, HALVES[dtype], quant_mode=getattr(Linear.QuantMode, mode)))
    for shapes in SHAPES:
        x, w, bias, deq = int8_inputs(*shapes)
        exact = (x.double() @ w.double() + per_column(bias) * has_bias) * per_column(deq)
        for given_deq in [deq, packed(deq), packed(deq, torch.uint64)]:
            (y,) = run(operation, *stored([x, w], flags), *[bias] * has_bias, given_deq)
            assert_dequantized(y, dtype, exact)


def test_int8_is_summed_in_int32():
    # The sum is odd and above 2^24, and the bias leaves only its lowest digits.
    x, w = torch.full((2, 2051), 127, dtype=torch.int8), torch.full((3, 2051), -127, dtype=torch.int8)
    bias = torch.arange(3, dtype=torch.int32) + 127 * 127 * 2051
    (y,) = run(Linear(out_data_type=ops.ACL_FLOAT16), x, w, bias, torch.ones(3))
    assert_same(y, torch.arange(3).repeat(2, 1).half())


@each_half
@each_transpose
def test_int8_per_token(dtype, flags):
    x, w, _, deq = int8_inputs((19, 131), (131, 37), (37,))
    tok = Random(1).uniform(torch.float32, 19, low=0.2, high=2)
    for given_deq in [deq, packed(deq)]:
        (y,) = run(Linear(*flags, False, HALVES[dtype], **PER_TOKEN), *stored([x, w], flags), given_deq, tok)
        assert_dequantized(y, dtype, x.double() @ w.double() * deq * tok[:, None])


@each_float
@pytest.mark.parametrize("transpose_b", [False, True])
def test_ein_sum(dtype, transpose_b):
    random = Random()
    x, w = random.normal(dtype, 5, 3, 67), random.normal(dtype, 3, 67, 19)
    (y,) = run(Linear(False, transpose_b, False, **EIN_SUM), *stored([x, w], [False, transpose_b]))
    assert_close(y, dtype, *(tensor.transpose(0, 1) for tensor in product(x.transpose(0, 1), w)))


@pytest.mark.parametrize(
    "fields",
    [
        {"en_accum": True, "has_bias": True},
        {"en_accum": True, "out_data_type": ops.ACL_FLOAT16},
        {"has_bias": True, "out_data_type": ops.ACL_FLOAT16, **PER_TOKEN},
        {"has_bias": True, **EIN_SUM},
        {"en_accum": True, **EIN_SUM},
        {"transpose_a": True, **EIN_SUM},
        {"out_data_type": ops.ACL_BF16, **EIN_SUM},
        {"out_data_type": ops.ACL_FLOAT},
        {"out_data_type": ops.ACL_INT8},
    ],
    ids=" ".join,
)
def test_bad_params(fields):
    assert_refused(Linear(**{"has_bias": False} | fields), *fields, "MATMUL_EIN_SUM")


def test_bad_float_inputs():
    x, w, bias, acc = torch.ones(2, 5, 32).half(), torch.ones(7, 32).half(), torch.ones(7).half(), torch.ones(5, 7)
    assert_checks_inputs(
        Linear(),
        {"x": x, "w": w, "bias": bias},
        ("x", x.to(torch.int8), "w"),
        ("x", x[0, 0]),
        ("w", w[:, :-1], "x"),
        ("w", w.bfloat16(), "x"),
        ("w", w.repeat(3, 1, 1), "x"),
        ("w", w.view(1, 2, 7, 16)),
        ("bias", bias[:-1], "w"),
        ("bias", bias.repeat(2, 1), "w"),
        ("bias", bias.int()),
    )
    assert_checks_inputs(
        Linear(has_bias=False, en_accum=True),
        {"x": x[0], "w": w, "acc": acc},
        ("acc", acc.half()),
        ("acc", acc[:-1]),
        ("acc", torch.ones(7, 5).T),
    )
    assert_checks_inputs(Linear(has_bias=False, **EIN_SUM), {"x": x, "w": w.repeat(5, 1, 1)}, ("w", w[None], "x"))


def test_bad_int8_inputs():
    x, w, bias, deq = int8_inputs((5, 33), (7, 33), (7,))
    assert_checks_inputs(
        Linear(out_data_type=ops.ACL_BF16),
        {"x": x, "w": w, "bias": bias, "deq": deq},
        ("x", x.half()),
        ("w", w.half()),
        ("bias", bias.float()),
        ("deq", deq.half()),
        ("deq", deq[:-1]),
    )
    assert_checks_inputs(
        Linear(has_bias=False, out_data_type=ops.ACL_BF16, **PER_TOKEN),
        {"x": x, "w": w, "deq": deq, "tok": torch.ones(5)},
        ("tok", torch.ones(4)),
        ("tok", torch.ones(5).int()),
    )


def two_of_four(n, k):
    """Some groups of four keep fewer than two values, and the first row keeps none."""
    random = Random(1)
    kept = random.uniform(torch.float32, n, (k + 3) // 4, 4).argsort(-1) < 2
    w = random.integers(torch.int8, n, k) * kept.flatten(1)[:, :k] * (random.uniform(torch.float32, n, k) < 0.8)
    w[0] = 0
    return w


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1024, 37), (19, 259, 67), (5, 130, 3), (2, 1, 4), (3, 61, 16)])
def test_sparse_forms_give_the_dense_result(m, k, n):
    operation = ops.Operation(ops.LinearSparseParam())
    x, full, bias, deq = int8_inputs((m, k), (n, k), (n,))
    for w, given_bias in [(full, bias[None]), (two_of_four(n, k), bias)]:
        (dense,) = run(operation, x, w, given_bias, packed(deq), torch.ones(11, dtype=torch.int8))
        assert_dequantized(dense, torch.float16, (x.double() @ w.double().T + bias) * deq)
    values, idx = ops.compress_sparse(w)
    assert idx.dtype == torch.uint8
    assert_same(run(operation, x, values, bias, packed(deq), idx)[0], dense)


def test_compressed_weights_are_smaller():
    w = two_of_four(37, 1024)
    values, idx = ops.compress_sparse(w)
    assert values.nbytes + idx.nbytes <= w.nbytes * 5 / 8


@pytest.mark.parametrize("columns", [[0, 1, 3], [4, 5, 6, 7], [8, 9, 10]], ids=str)
def test_three_values_in_four_columns_cannot_be_compressed(columns):
    w = torch.zeros(3, 11, dtype=torch.int8)
    w[2, columns] = 1
    with pytest.raises(RuntimeError):
        ops.compress_sparse(w)


@pytest.mark.parametrize("fields", [{"transpose_a": True}, {"transpose_b": False}, {"tiling_k": 4}, {"tiling_n": 16}])
def test_sparse_takes_only_the_defaults(fields):
    assert_refused(ops.LinearSparseParam(**fields), *fields)


def test_bad_sparse_inputs():
    x, w, bias, deq = int8_inputs((5, 64), (7, 64), (7,))
    assert_checks_inputs(
        ops.LinearSparseParam(),
        {"x": x, "w": w, "bias": bias, "deq": packed(deq), "idx": torch.ones(8, dtype=torch.int8)},
        ("x", x.half()),
        ("w", w.flatten()),
        ("w", w[:, :-1], "x"),
        ("bias", bias[:-1], "w"),
        ("deq", packed(deq)[:-1]),
    )
    values, idx = ops.compress_sparse(two_of_four(7, 64))
    assert_rejected(ops.LinearSparseParam(), [x, values, bias, packed(deq), idx[..., :-1]], "'idx'", "'w'")
