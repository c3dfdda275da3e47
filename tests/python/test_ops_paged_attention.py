import itertools

import pytest
import torch
from ops_support import (
    FLOATS,
    HALVES,
    Random,
    assert_checks_inputs,
    assert_close,
    assert_refused,
    assert_rejected,
    assert_same,
    attend,
    changed,
    each_float,
    each_half,
    f32_error,
    int32,
    joined,
    packed,
    paged_cache,
    run,
    shuffled_block_tables,
)

from planish import ops

Param, Store = ops.PagedAttentionParam, ops.ReshapeAndCacheParam
HEADS, KV_HEADS, QK_SCALE = 6, 2, 0.1875
MODES = {
    "spec": {"calc_type": Param.CalcType.CALC_TYPE_SPEC},
    "logn": {"scale_type": Param.ScaleType.SCALE_TYPE_LOGN},
    "bnsd": {"input_layout": ops.TYPE_BNSD},
    "status": {"batch_run_status_enable": True},
    "dequant": {"quant_type": Param.QuantType.TYPE_DEQUANT_FUSION},
    "offsets": {"has_quant_offset": True},
    "offline": {"quant_type": Param.QuantType.TYPE_QUANT_QKV_OFFLINE},
    "online": {"quant_type": Param.QuantType.TYPE_QUANT_QKV_ONLINE},
    "kvhead": {"compress_type": Param.CompressType.COMPRESS_TYPE_KVHEAD},
    "razor": {"compress_type": Param.CompressType.COMPRESS_TYPE_KVHEAD_ROPE},
}
INPUT_ORDER = [
    *["q", "k_cache", "v_cache", "block_tables", "context_lens", "mask", "batch_status"],
    *["k_descale", "k_offset", "v_descale", "v_offset", "q_seq_len", "razor_offset", "p_scale", "logn"],
]
# A mask is named by its type and then its shape.
MASKS = ["NORM B,1,L", "NORM 1,L", "ALIBI B,H,1,L", "ALIBI H,1,L"]
SIZES = [
    {"lengths": [7, 5, 33, 10], "block_size": 5, "size": 24, "v_size": 40},
    {"lengths": [309, 16, 4], "block_size": 16, "size": 64, "v_size": 64},
]


def make_param(modes, mask="", dtype=torch.float16, **fields):
    defaults = {"head_num": HEADS, "qk_scale": QK_SCALE, "kv_head_num": KV_HEADS}
    for mode in modes:
        defaults |= MODES[mode]
    if mask:
        defaults["mask_type"] = getattr(Param.MaskType, f"MASK_TYPE_{mask.split()[0]}")
    if {"offline", "online"} & set(modes):
        defaults["out_data_type"] = HALVES[dtype]
    return Param(**defaults | fields)


def make_case(modes, mask, dtype, lengths, block_size, size, v_size, kv_heads=KV_HEADS):
    """Gives the inputs by name, in order, and the expected output with its error bound."""
    random, batch, group = Random(), len(lengths), HEADS // kv_heads
    int8, compressed = bool({"offline", "online"} & set(modes)), bool({"kvhead", "razor"} & set(modes))
    q_lens = [3, 1, 4, 2][:batch] if "spec" in modes else [int(length > 0) for length in lengths]
    inputs = {}
    if "status" in modes:
        q_lens[1] = 0
        inputs["batch_status"] = int32([index != 1 for index in range(batch)])
    queries = [random.values(torch.int8 if int8 else dtype, count, HEADS, size) for count in q_lens]

    # With compression a row of the tables is one KV head of a sequence, and each has its own length.
    rows, row_heads = (kv_heads, 1) if compressed else (1, kv_heads)
    row_lens = [max(length - 3 * head, 1) if head else length for length in lengths for head in range(rows)]
    cache_type = torch.int8 if int8 or "dequant" in modes else dtype
    tables, blocks = shuffled_block_tables(random, row_lens, block_size)
    inputs |= {"q": torch.cat(queries), "block_tables": tables, "context_lens": int32(row_lens)}
    histories = {}
    for name, width in [("k", size), ("v", v_size)]:
        histories[name] = [random.values(cache_type, length, row_heads, width) for length in row_lens]
        cache = paged_cache(histories[name], tables, blocks, block_size)
        inputs[f"{name}_cache"] = cache.transpose(1, 2).contiguous() if "bnsd" in modes else cache
        if "dequant" in modes:
            descale = random.uniform(torch.float32, rows, row_heads, width, low=0.005, high=0.02)
            offset = random.integers(torch.int32, *descale.shape, low=-20, high=20) * ("offsets" in modes)
            inputs[f"{name}_descale"] = descale.flatten()
            inputs |= {f"{name}_offset": offset.flatten()} if "offsets" in modes else {}
            histories[name] = [
                (history.double() + offset[row % rows]) * descale[row % rows]
                for row, history in enumerate(histories[name])
            ]

    scales, int8_options = torch.full((batch, HEADS, 1, 1), QK_SCALE, dtype=torch.float64), {}
    if int8:
        inputs["k_descale"] = random.uniform(torch.float32, HEADS, low=1e-4, high=3e-4)
        scales *= inputs["k_descale"][:, None, None]
        int8_options["v_descale"] = random.uniform(torch.float32, HEADS, low=0.01, high=0.03)
    if "offline" in modes:
        # The first head's largest weights saturate.
        int8_options["p_scale"] = 1 / torch.tensor([170.0, 127, 90, 31, 100, 64])
    inputs |= int8_options
    if "logn" in modes:
        inputs["logn"] = random.uniform(torch.float32, batch, low=0.5, high=2)
        scales *= inputs["logn"][:, None, None, None]
    if "spec" in modes:
        inputs["q_seq_len"] = int32(q_lens)
    key_offsets = [random.normal(torch.float32, length, spread=4) * ("razor" in modes) for length in row_lens]
    if "razor" in modes:
        inputs["razor_offset"] = paged_cache(key_offsets, tables, blocks, block_size)
    if mask:
        extents = {"B": batch, "H": HEADS, "T": sum(q_lens), "L": max(lengths) + 2, "1": 1}
        shape = [extents[axis] for axis in mask.split()[1].split(",")]
        hidden = changed(random.uniform(torch.float32, *shape) < 0.3, (..., 0), False)
        inputs["mask"] = random.normal(dtype, *shape).masked_fill(hidden, -10000)

    results = []
    for row, keys in enumerate(row_lens):
        index, kv_head = divmod(row, rows)
        count, heads = q_lens[index], slice(kv_head * group, (kv_head + 1) * group) if compressed else slice(None)
        if not count:
            continue
        added = 0.0
        if mask:
            first_row = {"SPEC T,L": sum(q_lens[:index]), "NORM L,L": keys - count}.get(mask, 0)
            added = inputs["mask"][index] if " B," in mask else inputs["mask"]
            added = added[..., first_row : first_row + count, :keys].double().expand(HEADS, count, keys)[heads]
        tensors = queries[index][:, heads], histories["k"][row], histories["v"][row]
        results.append(attend(*tensors, scales[index, heads], added, key_offset=key_offsets[row], **int8_options))
    return {name: inputs[name] for name in INPUT_ORDER if name in inputs}, joined(results, -1, HEADS, v_size)


def check(modes, mask, dtype):
    operation = ops.Operation(make_param(modes.split(), mask, dtype))
    for sizes in SIZES:
        inputs, expected = make_case(modes.split(), mask, dtype, **sizes)
        assert_close(run(operation, *inputs.values())[0], dtype, *expected)


@each_float
@pytest.mark.parametrize(
    ("modes", "mask"),
    [
        *itertools.product(["", "status", "kvhead"], ["", *MASKS]),
        *itertools.product(["bnsd", "logn", "dequant", "dequant offsets"], ["", MASKS[0]]),
        *[(f"{modes} status", MASKS[2]) for modes in ["bnsd", "logn", "dequant offsets", "kvhead"]],
        ("spec", "SPEC T,L"),
        ("spec", "NORM L,L"),
        ("razor", ""),
        ("kvhead dequant offsets", MASKS[3]),
        ("razor dequant", ""),
    ],
)
def test_float_queries(dtype, modes, mask):
    check(modes, mask, dtype)


@each_half
@pytest.mark.parametrize("modes", ["offline", "online", "offline status"])
@pytest.mark.parametrize("mask", ["", MASKS[0], MASKS[3]])
def test_int8_queries(dtype, modes, mask):
    check(modes, mask, dtype)


@each_float
@pytest.mark.parametrize("kv_heads", [0, 1, 3])
def test_head_groups_and_an_empty_sequence(dtype, kv_heads):
    inputs, expected = make_case([], "", dtype, [1, 0, 21], 5, 40, 24, kv_heads or HEADS)
    assert_close(run(make_param([], kv_head_num=kv_heads), *inputs.values())[0], dtype, *expected)


@pytest.mark.parametrize("word", [torch.int64, torch.uint64], ids=str)
def test_packed_descales(word):
    modes = ["dequant", "offsets"]
    inputs, expected = make_case(modes, "", torch.float16, **SIZES[0])
    inputs |= {name: packed(inputs[name], word) for name in ["k_descale", "v_descale"]}
    assert_close(run(make_param(modes), *inputs.values())[0], torch.float16, *expected)


@pytest.mark.parametrize(
    "modes",
    [
        *itertools.combinations(["spec", "logn", "bnsd"], 2),
        *itertools.product(["spec", "logn", "bnsd"], ["offline", "online", "dequant", "kvhead", "razor"]),
        *itertools.product(["offline", "online"], ["kvhead", "razor"]),
        ("spec", "status"),
        ("razor", "status"),
    ],
    ids=" ".join,
)
def test_modes_that_exclude_each_other_are_refused(modes):
    fields = MODES[modes[0]] | MODES[modes[1]]
    words = [*fields, *(value.name for value in fields.values() if value is not True)]
    assert_refused(make_param(modes, "NORM" if "spec" in modes else ""), *words)


def test_bad_params():
    assert_refused(Param(), "head_num")
    assert_refused(make_param([], kv_head_num=4), "kv_head_num")
    assert_refused(make_param([], compress_type=Param.CompressType.COMPRESS_TYPE_MAX), "compress_type")
    assert_refused(make_param([], scale_type=Param.ScaleType.SCALE_TYPE_MAX), "scale_type")
    assert_refused(make_param(["online"], out_data_type=ops.ACL_DT_UNDEFINED), "out_data_type")
    assert_refused(make_param(["offline"], out_data_type=ops.ACL_FLOAT), "out_data_type")
    for mode, mask in [("spec", ""), ("spec", "ALIBI"), ("razor", "NORM")]:
        assert_refused(make_param([mode], mask), "mask_type", "MASK_TYPE")


def test_bad_inputs():
    inputs, _ = make_case([], MASKS[0], torch.float16, **SIZES[0])
    q, k_cache, v_cache, tables, lengths, mask = inputs.values()
    assert_checks_inputs(
        make_param([], MASKS[0]),
        inputs,
        ("q", q.int()),
        ("q", q[:, :4]),
        ("q", q[:3], "context_lens", "block_tables"),
        ("k_cache", k_cache[..., :16], "q"),
        ("k_cache", k_cache.bfloat16(), "q"),
        ("k_cache", k_cache[..., None].expand(*k_cache.shape, 16)),
        ("v_cache", v_cache[:-1], "k_cache"),
        ("block_tables", tables.float()),
        ("block_tables", tables[:3], "context_lens", "q"),
        ("block_tables", tables[:, :6], "context_lens"),
        ("block_tables", changed(tables, (2, 6), len(k_cache))),
        ("block_tables", changed(tables, (0, 1), -1)),
        ("context_lens", changed(lengths, 0, -1)),
        ("mask", mask[..., :32], "context_lens"),
        ("mask", mask[:3]),
    )


@pytest.mark.parametrize(
    ("modes", "mask"),
    [("dequant offsets status", ""), ("offline", ""), ("razor", ""), ("logn", ""), ("spec", "SPEC T,L")],
)
def test_optional_inputs_that_are_too_short(modes, mask):
    inputs, _ = make_case(modes.split(), mask, torch.float16, **SIZES[0])
    faults = [(name, inputs[name][:-1]) for name in list(inputs)[5:]]
    assert_checks_inputs(make_param(modes.split(), mask), inputs, *faults)


def store_inputs(dtype, tokens, block_size, cache_heads, bypass=False):
    """Gives the new rows and the caches: k's, and v's unless it is bypassed."""
    random, sizes = Random(), [24] if bypass else [24, 40]
    new = [random.values(dtype, tokens, 3, size) for size in sizes]
    return new, [random.values(dtype, 14, block_size, cache_heads, size) for size in sizes]


def store_param(compression="UNDEFINED", bypass=False):
    config = Store.KvCacheCfg.K_CACHE_V_BYPASS if bypass else Store.KvCacheCfg.K_CACHE_V_CACHE
    return Store(getattr(Store.CompressType, f"COMPRESS_TYPE_{compression}"), config)


def assert_aliases(outputs, caches):
    assert [(out.data_ptr(), out.shape) for out in outputs] == [(cache.data_ptr(), cache.shape) for cache in caches]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8], ids=str)
@pytest.mark.parametrize("bypass", [False, True])
def test_reshape_and_cache(dtype, bypass):
    operation = ops.Operation(store_param(bypass=bypass))
    for tokens, block_size in [(37, 5), (4, 16)]:
        new, caches = store_inputs(dtype, tokens, block_size, 3, bypass)
        slots = changed(Random().permutation(14 * block_size)[:tokens], [1, 2], torch.tensor([-1, -7]))
        kept = slots >= 0
        expected = [changed(old.flatten(0, 1), slots[kept], rows[kept]) for rows, old in zip(new, caches, strict=True)]
        assert_aliases(run(operation, *new, *caches, slots.int()), caches)
        for cache, rows in zip(caches, expected, strict=True):
            assert_same(cache.flatten(0, 1), rows)


@pytest.mark.parametrize(
    ("compression", "dtype"), [*itertools.product(["KVHEAD", "KVHEAD_ROPE"], FLOATS), ("KVHEAD", torch.int8)], ids=str
)
def test_compressed_caching(compression, dtype):
    lengths, slots = [7, 11], [31, 2, -1, 43, 13, 59]
    wins, starts = [3, 7, 2, 0, 4, 5], [2, 0, 1, 3, -1, 6]
    new, caches = store_inputs(dtype, sum(lengths), 5, 1)
    expected = [cache.flatten(0, 2).to(torch.float64, copy=True) for cache in caches]
    merged = torch.zeros(14 * 5, dtype=torch.bool)
    for tensor, cache_rows in zip(new, expected, strict=True):
        histories = [head for sequence in tensor.double().split(lengths) for head in sequence.unbind(1)]
        for rows, slot, window, start in zip(histories, slots, wins, starts, strict=True):
            if slot < 0:
                continue
            if compression == "KVHEAD":
                rows = rows[len(rows) - window :]
            elif window and start >= 0:
                rows = torch.cat([rows[:start], rows[start : start + window].mean(0)[None], rows[start + window :]])
                merged[slot + start] = True
            cache_rows[slot : slot + len(rows)] = rows
    extra = [int32(starts)] if compression == "KVHEAD_ROPE" else []
    outputs = run(store_param(compression), *new, *caches, int32(slots), int32(wins), int32(lengths), *extra)
    assert_aliases(outputs, caches)
    for tensor, cache, rows in zip(new, caches, expected, strict=True):
        assert_same(cache.flatten(0, 2)[~merged], rows[~merged].to(dtype))
        if extra:
            slack = f32_error(max(wins) + 1, tensor.double().abs().max())
            assert_close(cache.flatten(0, 2)[merged], dtype, rows[merged], slack)


def test_bad_caching_inputs():
    (k, v), (k_cache, v_cache) = store_inputs(torch.float16, 2, 5, 3)
    assert_checks_inputs(
        store_param(),
        {"k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache, "slots": int32([0, 69])},
        ("k", k[:, :2], "v", "k_cache"),
        ("v", v[:1], "k", "slots"),
        ("k_cache", k_cache.float(), "k"),
        ("k_cache", k_cache.mT.contiguous().mT),
        ("v_cache", v_cache[..., :24].contiguous(), "v"),
        ("slots", int32([0, 70])),
        ("slots", int32([0]), "k"),
        ("slots", torch.zeros(2)),
    )


def test_bad_compressed_caching_inputs():
    (k, v), (k_cache, v_cache) = store_inputs(torch.float16, 4, 5, 1)
    inputs = {"k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache, "slots": int32([0, 10, 67])}
    inputs |= {"wins": int32([2, 2, 2]), "seq_len": int32([4])}
    assert_rejected(store_param("KVHEAD"), (inputs | {"slots": int32([0, 10, 69])}).values(), "'slots'", "'wins'")
    assert_checks_inputs(
        store_param("KVHEAD_ROPE"),
        inputs | {"offset_index": int32([0, 1, 2])},
        ("slots", int32([0, 10, 68])),
        ("wins", int32([2, 2]), "slots"),
        ("seq_len", int32([5]), "k"),
        ("offset_index", int32([0, 3, 2]), "wins"),
    )
