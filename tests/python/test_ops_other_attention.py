import math

import pytest
import torch
from ops_support import (
    Random,
    assert_checks_inputs,
    assert_close,
    assert_refused,
    attend,
    each_float,
    f32_error,
    int32,
    joined,
    run,
)

from planish import ops

Relay, Razor = ops.RelayAttentionParam, ops.RazorFusionAttentionParam
QK_SCALE = 0.1875


def relay_case(dtype, kv_heads, size, share_len):
    random, share_map, own_len = Random(), [1, -1, 0, 1], [3, 9, 0, 1]
    q = random.normal(dtype, 4, 1, 6, size)
    k, v = (random.normal(dtype, 4, 11, kv_heads, size) for _ in range(2))
    k_share, v_share = (random.normal(dtype, 2, max(share_len) + 2, kv_heads, size) for _ in range(2))
    for tensor, lengths in [(k, own_len), (v, own_len), (k_share, share_len), (v_share, share_len)]:
        tensor[torch.arange(tensor.shape[1]) >= int32(lengths)[:, None]] = math.nan
    results, totals = [], []
    for index, (group, own) in enumerate(zip(share_map, own_len, strict=True)):
        shared = share_len[group] if group >= 0 else 0
        keys = torch.cat([k_share[group, :shared], k[index, :own]])
        values = torch.cat([v_share[group, :shared], v[index, :own]])
        results.append(attend(q[index], keys, values, QK_SCALE))
        totals.append(shared + own)
    inputs = {"q": q.flatten(1), "k": k, "v": v, "k_share": k_share, "v_share": v_share}
    inputs |= {"mask": random.normal(dtype, 4, 11), "seq_len": int32([1] * 4), "kv_seq_len": int32(totals)}
    return inputs | {"share_map": int32(share_map), "share_len": int32(share_len)}, joined(results, 4, -1)


@each_float
@pytest.mark.parametrize("kv_heads", [0, 1, 2])
def test_relay(dtype, kv_heads):
    operation = ops.Operation(Relay(6, QK_SCALE, kv_heads))
    inputs, expected = relay_case(dtype, kv_heads or 6, 24, [5, 17])
    assert_close(run(operation, *inputs.values())[0], dtype, *expected)
    inputs, expected = relay_case(dtype, kv_heads or 6, 64, [303, 1])
    inputs |= {name: inputs[name].flatten(2) for name in ["k", "v", "k_share", "v_share"]}
    assert_close(run(operation, *inputs.values())[0], dtype, *expected)


def test_relay_errors():
    assert_refused(Relay(), "head_num")
    assert_refused(Relay(6, kv_head_num=4), "kv_head_num")
    assert_refused(Relay(6, mask_type=Relay.MaskType.MASK_TYPE_NORM), "mask_type", "MASK_TYPE_NORM")
    inputs, _ = relay_case(torch.float16, 2, 24, [5, 17])
    assert_checks_inputs(
        Relay(6, QK_SCALE, expected_kv_head_num=2),
        inputs,
        ("q", inputs["q"][:, :-1]),
        ("v", inputs["v"][:3], "k"),
        ("k_share", inputs["k_share"].float()),
        ("seq_len", int32([1, 2, 1, 1])),
        ("kv_seq_len", int32([20, 12, 5, 18]), "k"),
        ("kv_seq_len", int32([16, 9, 5, 18]), "share_len"),
        ("share_map", int32([2, -1, 0, 1])),
        ("share_map", int32([1, -2, 0, 1])),
        ("share_len", int32([5, 20]), "k_share", "kv_seq_len"),
    )


@each_float
@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "razor_len", "before", "after", "tiles", "texts"),
    [
        (1, 1, 128, 259, 1, 1, (1, 2), (0, 0)),
        (4, 2, 24, 261, 2, 1, (1, 1), (3, 5)),
        (1, 1, 40, 300, 1, 2, (2, 1), (7, 0)),
        (2, 1, 24, 133, 0, 2, (2, 2), (0, 3)),
    ],
)
def test_razor_fusion(dtype, heads, kv_heads, size, razor_len, before, after, tiles, texts):
    random = Random()
    param = Razor(heads, kv_heads, QK_SCALE, razor_len, 128 * before, 128 * after, *tiles, *texts)
    i, j = (torch.arange(razor_len * count + text) for count, text in zip(tiles, texts, strict=True))
    a, c = (i % razor_len // 128)[:, None], j % razor_len // 128
    visible = (a - before < c) & (c < a + after) | (i >= razor_len * tiles[0])[:, None] | (j >= razor_len * tiles[1])
    mask = torch.zeros(visible.shape).masked_fill(~visible, -math.inf)
    operation = ops.Operation(param)
    for batch, merged in [(2, True), (1, False)]:
        q = random.normal(dtype, batch, len(i), heads, size)
        k, v = (random.normal(dtype, batch, len(j), kv_heads, size) for _ in range(2))
        results = [attend(*sequence, QK_SCALE, mask) for sequence in zip(q, k, v, strict=True)]
        tensors = [tensor.flatten(0, 1).flatten(1 if merged else 2) for tensor in [q, k, v]]
        assert_close(run(operation, *tensors)[0], dtype, *joined(results, *tensors[0].shape))


def test_razor_fusion_errors():
    fields = {"razor_len": 4, "pre_tokens": 128, "next_tokens": 128, "tile_q": 1, "tile_kv": 2, "text_q_len": 1}
    for name, value in [("pre_tokens", 100), ("next_tokens", 129), ("head_num", 0), ("kv_head_num", 2)]:
        assert_refused(Razor(**fields | {name: value}), name)
    q, k = torch.ones(10, 24).half(), torch.ones(16, 24).half()
    assert_checks_inputs(
        Razor(**fields),
        {"q": q, "k": k, "v": k},
        ("q", q[:9]),
        ("q", q.int()),
        ("k", k[:8], "q", "v"),
        ("k", k[:, :16], "q"),
        ("v", k[:15], "k"),
    )


@pytest.mark.parametrize("shards", [1, 2, 5])
def test_fa_update(shards):
    random, operation = Random(), ops.Operation(ops.FaUpdateParam(sp=shards))
    # exp(200) overflows float32 unless the maximum is taken off first.
    for rows, size, level in [(37, 40, 0), (3, 7, 200)]:
        lse, o = random.normal(torch.float32, shards, rows) + level, random.normal(torch.float32, shards, rows, size)
        # Shards that held no keys.
        lse[1:, 0] = -math.inf
        terms = lse.double().softmax(0)[..., None] * o
        # A weight carries the error of its exp, of the shift before it and of the sum.
        slack = f32_error(2 * shards + 24, terms.abs().sum(0))
        assert_close(run(operation, lse, o)[0], torch.float32, terms.sum(0), slack)


def test_fa_update_errors():
    assert_refused(ops.FaUpdateParam(sp=0), "sp")
    lse, o = torch.ones(2, 3), torch.ones(2, 3, 8)
    faults = [("lse", lse[:1]), ("lse", lse.half()), ("o", o[:, :2], "lse"), ("o", o[0]), ("o", o.int())]
    assert_checks_inputs(ops.FaUpdateParam(sp=2), {"lse": lse, "o": o}, *faults)
