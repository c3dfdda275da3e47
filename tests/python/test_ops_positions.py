import pytest
import torch
from ops_support import (
    HALVES,
    Random,
    assert_checks_inputs,
    assert_close,
    assert_refused,
    assert_rejected,
    each_float,
    each_half,
    f32_error,
    int32,
    run,
)

from planish import ops


def rotated(x, cos, sin, coefficient):
    tokens, size = cos.shape
    heads = x.double().reshape(tokens, -1, size)
    a, b = heads.unflatten(-1, (-1, 2, size // coefficient)).unbind(-2)
    straight = heads * cos.double()[:, None]
    crossed = torch.stack([-b, a], -2).flatten(-3) * sin.double()[:, None]
    return (straight + crossed).view(x.shape), f32_error(2, straight.abs() + crossed.abs()).view(x.shape)


@each_float
@pytest.mark.parametrize(("size", "coefficient"), [(24, 2), (40, 4), (24, 24), (64, 2), (64, 4), (64, 64)])
@pytest.mark.parametrize("cos_format", [0, 1])
@pytest.mark.parametrize("float32_tables", [False, True])
def test_rope(dtype, size, coefficient, cos_format, float32_tables):
    random, operation = Random(), ops.Operation(ops.RopeParam(coefficient, cos_format))
    for lengths, four_axes in [([5, 1, 9], False), ([3, 3], True)]:
        q, k = (random.normal(dtype, sum(lengths), heads * size) for heads in (6, 2))
        seq_len = int32(lengths)
        if four_axes:
            q, k, seq_len = q.view(2, 3, 6, size), k.view(2, 3, 2, size), seq_len.to(torch.uint32)
        table_type, table_rows = torch.float32 if float32_tables else dtype, 11 if cos_format else sum(lengths)
        cos, sin = (random.uniform(table_type, table_rows, size, low=-1) for _ in range(2))
        rows = torch.cat([torch.arange(length) for length in lengths]) if cos_format else slice(None)
        new_q, new_k = run(operation, q, k, cos, sin, seq_len)
        assert_close(new_q, dtype, *rotated(q, cos[rows], sin[rows], coefficient))
        assert_close(new_k, dtype, *rotated(k, cos[rows], sin[rows], coefficient))


def rope_inputs():
    random = Random()
    shapes = {"q": (5, 48), "k": (5, 24), "cos": (5, 24), "sin": (5, 24)}
    return {name: random.normal(torch.float16, *shape) for name, shape in shapes.items()} | {"seq_len": int32([2, 3])}


def test_default_rope_rotates_each_half_and_ignores_the_lengths():
    q, k, cos, sin, _ = rope_inputs().values()
    new_q, _ = run(ops.RopeParam(), q, k, cos, sin, int32([1]))
    assert_close(new_q, torch.float16, *rotated(q, cos, sin, 4))


def test_bad_rope_params():
    assert_refused(ops.RopeParam(2, 2), "cos_format")
    for coefficient in [-2, 0, 1, 3, 8, 12, 48]:
        assert_rejected(ops.RopeParam(coefficient), rope_inputs().values(), "rotary_coeff")


def test_bad_rope_inputs():
    inputs = rope_inputs()
    q, k, cos, sin, seq_len = inputs.values()
    assert_checks_inputs(
        ops.RopeParam(),
        inputs,
        ("q", q.int()),
        ("q", q[:, :40], "cos"),
        ("k", k[:4], "q"),
        ("k", k.bfloat16(), "q"),
        ("cos", cos[:4], "sin", "q"),
        ("sin", sin[:, :12], "cos"),
        ("seq_len", seq_len.float()),
    )
    assert_checks_inputs(ops.RopeParam(2, 1), inputs, ("seq_len", int32([2, 4])), ("seq_len", int32([6, -1])))
    assert_rejected(ops.RopeParam(2, 1), [q, k, cos[:2], sin[:2], seq_len], "'seq_len'", "'cos'")


@each_half
def test_dynamic_ntk(dtype):
    random, operation = Random(), ops.Operation(ops.DynamicNTKParam(HALVES[dtype]))
    for lengths, size in [([5, 1, 31], 40), ([3], 6)]:
        pos = random.integers(torch.int32, sum(lengths), low=0, high=5000)
        inv_freq = random.uniform(torch.float32, len(lengths), size // 2) ** 4
        angles = pos[:, None] * inv_freq.double().repeat_interleave(int32(lengths), 0).repeat(1, 2)
        sin, cos = run(operation, pos, inv_freq, int32(lengths))
        # Rounding the angle to float32 moves its sine by as much.
        slack = f32_error(1, angles) + f32_error(4, 1)
        assert_close(sin, dtype, angles.sin(), slack)
        assert_close(cos, dtype, angles.cos(), slack)


def test_dynamic_ntk_errors():
    assert_refused(ops.DynamicNTKParam(), "out_data_type")
    assert_refused(ops.DynamicNTKParam(ops.ACL_FLOAT), "out_data_type")
    assert_checks_inputs(
        ops.DynamicNTKParam(ops.ACL_BF16),
        {"pos": int32([0, 1, 0]), "inv_freq": torch.ones(2, 4), "seq_len": int32([2, 1])},
        ("pos", torch.ones(3)),
        ("inv_freq", torch.ones(2, 4).int()),
        ("inv_freq", torch.ones(3, 4), "seq_len"),
        ("seq_len", int32([2, 2]), "pos"),
        ("seq_len", int32([4, -1])),
    )
