import itertools

import pytest
import torch
from ops_support import (
    FLOATS,
    Random,
    assert_checks_inputs,
    assert_close,
    assert_refused,
    assert_rejected,
    assert_same,
    changed,
    each_float,
    f32_error,
    int32,
    run,
)

from planish import ops

each_type = pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.int32, torch.int64, torch.bool], ids=str)


def sample(dtype, *shape, seed=0):
    random = Random(seed)
    return random.normal(torch.float32, *shape) > 0 if dtype == torch.bool else random.values(dtype, *shape)


@each_type
@pytest.mark.parametrize(
    ("dim", "count", "sizes"), [(0, 2, []), (1, 3, []), (-1, 5, []), (-2, 2, [1, 8]), (2, 3, [17, 1, 17])], ids=str
)
def test_split(dtype, dim, count, sizes):
    x = sample(dtype, 2, 9, 35)
    parts = run(ops.SplitParam(dim, count, sizes), x)
    for part, expected in zip(parts, x.split(sizes or x.shape[dim] // count, dim), strict=True):
        assert_same(part, expected)


@each_type
@pytest.mark.parametrize("dim", [0, 1, -1, -3])
def test_concat(dtype, dim):
    operation = ops.Operation(ops.ConcatParam(dim))
    for shape in [(3, 5, 7), (5, 4, 3, 33)]:
        x, y = sample(dtype, *shape), sample(dtype, *shape, seed=1).narrow(dim, 1, 2)
        assert_same(run(operation, x, y)[0], torch.cat([x, y], dim))


@each_type
def test_slice(dtype):
    operation = ops.Operation(ops.SliceParam([1, -4, -3, 0], [-1, 2, -1, 5]))
    for shape in [(3, 7, 5, 9), (2, 4, 3, 5)]:
        x = sample(dtype, *shape)
        assert_same(run(operation, x)[0], x[1:, -4:-2, -3:, :5])


@each_type
@pytest.mark.parametrize("perm", [[0], [1, 0], [0, 2, 1], [1, 2, 0], [2, 0, 1, 3], [7, 0, 5, 2, 3, 6, 1, 4]], ids=str)
def test_transpose(dtype, perm):
    x = sample(dtype, *[35, 3, 17, 2, 1, 2, 1, 2][: len(perm)])
    assert_same(run(ops.TransposeParam(perm), x)[0], x.permute(perm))


@each_type
@pytest.mark.parametrize(
    ("axis", "batch_dims", "idx_shape"),
    [(0, 0, (5,)), (1, 0, (2, 4)), (3, 0, (9,)), (1, 1, (2, 5)), (2, 1, (2, 3, 2)), (2, 2, (2, 3, 4)), (3, 2, (2, 3))],
    ids=str,
)
def test_gather(dtype, axis, batch_dims, idx_shape):
    x = sample(dtype, 2, 3, 5, 7)
    idx = Random().integers(torch.int64, *idx_shape, low=0, high=x.shape[axis] - 1)
    expected = torch.empty(x.shape[:axis] + idx.shape[batch_dims:] + x.shape[axis + 1 :], dtype=dtype)
    for leading in itertools.product(*map(range, x.shape[:axis])):
        expected[leading] = x[leading][idx[leading[:batch_dims]]]
    for index_type in [torch.int32, torch.int64, torch.uint32]:
        assert_same(run(ops.GatherParam(axis, batch_dims), x, idx.to(index_type))[0], expected)


@each_type
@pytest.mark.parametrize(
    ("size", "stride", "offset"), [([3, 4], [1, 9], 2), ([2, 3, 5], [0, 2, 1], 0), ([5, 7], [7, 1], 0), ([2], [30], 4)]
)
def test_as_strided_copies(dtype, size, stride, offset):
    # The strides count elements in row-major order, however x is stored.
    for x in [sample(dtype, 5, 7), sample(dtype, 7, 5).T]:
        (y,) = run(ops.AsStridedParam(size, stride, [offset]), x)
        expected = x.flatten().as_strided(size, stride, offset).clone()
        x.zero_()
        assert_same(y, expected)


@each_float
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum(dtype, axis, exclusive, reverse):
    x = sample(dtype, 3, 5, 301)
    rows, count = x.double().movedim(axis, -1), x.shape[axis]
    terms = torch.ones(count, count, dtype=torch.float64).triu(int(exclusive))
    terms = terms.T if reverse else terms
    (y,) = run(ops.CumsumParam([axis], exclusive, reverse), x)
    slack = f32_error(terms.sum(0), rows.abs() @ terms)
    assert_close(y, dtype, (rows @ terms).movedim(-1, axis), slack.movedim(-1, axis))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32], ids=str)
@pytest.mark.parametrize("mask_type", [torch.bool, torch.int8], ids=str)
def test_fill_with_a_mask(dtype, mask_type):
    operation = ops.Operation(ops.FillParam(True, [-10000.0]))
    for mask_shape in [(3, 5, 37), (37,), (3, 1, 37), (5, 1)]:
        x, mask = sample(dtype, 3, 5, 37), sample(torch.bool, *mask_shape, seed=1)
        assert_same(run(operation, x, mask.to(mask_type))[0], x.masked_fill(mask, -10000))
        assert_same(x, sample(dtype, 3, 5, 37))


def test_fill_without_a_mask():
    param = ops.FillParam(False, [0.3], [3, 1, 37])
    assert_same(run(param)[0], torch.full((3, 1, 37), 0.3, dtype=torch.float16))
    assert_rejected(param, [torch.ones(1)], "inputs")


@pytest.mark.parametrize(
    ("param", "fields"),
    [
        (ops.SplitParam(0, 0), ["split_num"]),
        (ops.SplitParam(0, 2, [4, 0]), ["split_sizes"]),
        (ops.SplitParam(0, 2, [1, 1, 2]), ["split_sizes"]),
        (ops.SliceParam([0, 0], [1]), ["offsets", "size"]),
        (ops.SliceParam([0, 0], [1, -2]), ["size"]),
        (ops.TransposeParam([0, 0]), ["perm"]),
        (ops.TransposeParam([0, 2]), ["perm"]),
        (ops.GatherParam(-1), ["axis"]),
        (ops.GatherParam(1, 2), ["batch_dims"]),
        (ops.GatherParam(1, -1), ["batch_dims"]),
        (ops.AsStridedParam([0], [1], [0]), ["size"]),
        (ops.AsStridedParam([2], [-1], [3]), ["stride"]),
        (ops.AsStridedParam([2, 2], [1], [0]), ["size", "stride"]),
        (ops.AsStridedParam([2], [1], [-1]), ["offset"]),
        (ops.AsStridedParam([2], [1], []), ["offset"]),
        (ops.AsStridedParam([2], [1], [0, 0]), ["offset"]),
        (ops.CumsumParam([]), ["axes"]),
        (ops.CumsumParam([0, 1]), ["axes"]),
        (ops.FillParam(True, []), ["value"]),
        (ops.FillParam(False, [1.0], [2, -1]), ["out_dim"]),
    ],
)
def test_bad_params(param, fields):
    assert_refused(param, *fields)


def test_bad_inputs():
    x = torch.ones(4, 6).half()
    assert_checks_inputs(ops.SplitParam(1, 3), {"x": x}, ("x", x[:, :5]), ("x", x[0]))
    assert_checks_inputs(ops.SplitParam(0, 2, [1, 3]), {"x": x}, ("x", x[:3]), ("x", x.T))
    assert_checks_inputs(
        ops.ConcatParam(1), {"x": x, "y": x}, ("y", x[:3], "x"), ("y", x.float(), "x"), ("y", x[0], "x")
    )
    assert_rejected(ops.ConcatParam(-3), [x, x], "'x'", "concat_dim")
    assert_checks_inputs(ops.SliceParam([-4, 2], [1, 4]), {"x": x}, ("x", x[:3]), ("x", x[:, :5]), ("x", x[None]))
    assert_checks_inputs(ops.TransposeParam([1, 0]), {"x": x}, ("x", x[None]))
    assert_checks_inputs(ops.AsStridedParam([2, 3], [16, 2], [3]), {"x": x}, ("x", x.flatten()[:-1]))
    assert_checks_inputs(ops.CumsumParam([1]), {"x": x}, ("x", x[0]))
    assert_checks_inputs(
        ops.FillParam(True, [1.0]),
        {"x": x, "mask": x > 0},
        ("mask", x),
        ("mask", x[:3] > 0, "x"),
        ("mask", x.repeat(2, 1, 1) > 0, "x"),
    )


def test_bad_gather_inputs():
    x, idx = torch.ones(2, 6), int32([[0, 5], [1, 2]])
    assert_checks_inputs(
        ops.GatherParam(1, 1),
        {"x": x, "idx": idx},
        ("x", x[:, 0]),
        ("idx", idx.float()),
        ("idx", idx[:1], "x"),
        ("idx", changed(idx, (1, 1), 6)),
        ("idx", changed(idx, (1, 1), -1)),
        ("idx", changed(idx.long(), (1, 1), 2**32)),
        ("idx", changed(idx, (1, 1), -1).view(torch.uint32)),
    )
