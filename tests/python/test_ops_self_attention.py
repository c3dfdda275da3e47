import math

import pytest
import torch
from ops_support import (
    HALVES,
    Random,
    assert_checks_inputs,
    assert_close,
    assert_refused,
    assert_same,
    attend,
    changed,
    each_float,
    each_half,
    int32,
    joined,
    paged_cache,
    run,
    shuffled_block_tables,
    unused,
)

from planish import ops

Param = ops.SelfAttentionParam
HEADS, KV_HEADS, QK_SCALE, WINDOW = 4, 2, 0.1875, 5
BYPASS = {"kvcache_cfg": Param.KvCacheCfg.K_BYPASS_V_BYPASS}
BNSD = {"input_layout": ops.TYPE_BNSD}
LOGN = {"scale_type": Param.ScaleType.SCALE_TYPE_LOGN}
CLAMP = {"clamp_type": Param.ClampType.CLAMP_TYPE_MIN_MAX, "clamp_min": -0.5, "clamp_max": 0.75}
RING = {"cache_type": Param.CacheType.CACHE_TYPE_SWA}
OFFLINE = {"quant_type": Param.QuantType.TYPE_QUANT_QKV_OFFLINE}
ONLINE = {"quant_type": Param.QuantType.TYPE_QUANT_QKV_ONLINE}
INT8_OUTPUT = {"out_data_type": ops.ACL_FLOAT16}
# A mask is named by its type and then its shape.
GIVEN_MASKS = ["NORM S,S", "NORM B,S,S", "NORM B,1,S", "NORM B,1,S,S", "ALIBI H,S,S", "ALIBI B,H,S,S", "ALIBI B,H,1,S"]
ALIBI_TILES = [f"ALIBI_COMPRESS{kind} {shape}" for kind in ["", "_SQRT"] for shape in ["256,256", "H,S,128"]]
LEFT_TILES = ["ALIBI_COMPRESS_LEFT_ALIGN 256,256", "ALIBI_COMPRESS_LEFT_ALIGN H,S,128"]
CAUSAL_TILE, BAND, BAND_TILE = "NORM_COMPRESS 128,128", "SLIDING_WINDOW_NORM S,S", "SLIDING_WINDOW_COMPRESS 512,512"


def make_param(calc, mask="UNDEFINED", **fields):
    defaults = {
        "head_num": HEADS,
        "kv_head_num": KV_HEADS,
        "qk_scale": QK_SCALE,
        "calc_type": getattr(Param.CalcType, calc),
        "mask_type": getattr(Param.MaskType, f"MASK_TYPE_{mask.split()[0]}"),
        "window_size": WINDOW if mask.startswith("SLIDING") else 0,
    }
    return Param(**defaults | fields)


class Mask:
    """Holds the mask and slopes inputs, and gives what they add to a sequence's scores."""

    def __init__(self, name, dtype, batch, size, causal=False):
        random = Random(7)
        self.kind, _, shape = name.partition(" ")
        self.axes = shape.split(",")
        self.input, self.slopes = {}, {}
        if not shape:
            return
        shape = [{"B": batch, "H": HEADS, "S": size}.get(axis) or int(axis) for axis in self.axes]
        self.added = random.normal(dtype, *shape)
        given = self.added
        if self.kind in ["NORM", "SLIDING_WINDOW_NORM"]:
            distance = torch.arange(size)[:, None] - torch.arange(size)
            if self.kind == "NORM" and not causal:
                hidden = changed(random.uniform(torch.float32, *shape) < 0.4, (..., 0), False)
            else:
                hidden = (distance < 0) | (distance >= (size if causal else WINDOW))
                self.added = torch.zeros_like(self.added)
            given = self.added = self.added.masked_fill(hidden, -10000)
            if dtype == torch.bfloat16:
                # Any value but zero hides a key: these are 1 and -3.
                given = (hidden * (1 - 4 * random.integers(torch.int32, *shape, low=0, high=1))).to(dtype)
                self.added = torch.zeros(shape).masked_fill(hidden, -math.inf)
        self.input = {"mask": given}
        if self.kind.startswith("ALIBI_COMPRESS"):
            slopes = random.uniform(torch.float32, HEADS, low=0.02, high=0.5)
            self.slopes = {"slopes": slopes if self.kind.endswith("LEFT_ALIGN") else -slopes}

    def __call__(self, sequence, queries, keys):
        if self.kind == "UNDEFINED":
            return 0.0
        if self.kind in ["NORM", "ALIBI"]:
            return (self.added[sequence] if self.axes[0] == "B" else self.added)[..., :queries, :keys].double()
        key = torch.arange(keys).double()
        distance = torch.arange(keys - queries, keys)[:, None] - key
        added = torch.zeros_like(distance)
        if self.slopes:
            terms = {"COMPRESS": distance, "SQRT": distance.abs().sqrt(), "ALIGN": key}
            added = added + self.slopes["slopes"][:, None, None] * terms[self.kind.split("_")[-1]]
        reach = WINDOW if self.kind.startswith("SLIDING") else keys
        return added.masked_fill((distance < 0) | (distance >= reach), -math.inf)


class Batch:
    """The queries, keys and values of each sequence, as [tokens, heads, size]."""

    def __init__(self, dtype, q_lens, kv_lens, size=24, v_size=40, kv_heads=KV_HEADS):
        random = Random()
        self.dtype, self.q_lens, self.kv_lens = dtype, q_lens, kv_lens
        self.q = [random.values(dtype, length, HEADS, size) for length in q_lens]
        self.k = [random.values(dtype, length, kv_heads, size) for length in kv_lens]
        self.v = [random.values(dtype, length, kv_heads, v_size) for length in kv_lens]
        self.logn = random.uniform(torch.float32, max(*kv_lens, len(kv_lens)), low=0.5, high=2)

    def mask(self, name, dtype=None, **options):
        return Mask(name, dtype or self.dtype, len(self.q), max(self.kv_lens) + 2, **options)

    def packed(self):
        return {"q": torch.cat(self.q), "k": torch.cat(self.k), "v": torch.cat(self.v)}

    def lengths(self):
        return int32(self.q_lens if self.q_lens == self.kv_lens else [self.q_lens, self.kv_lens])

    def expected(self, mask, scale=QK_SCALE, logn=None, **options):
        """Gives a result for each sequence that has queries and keys. `logn` is "prefill" or "decode"."""
        results = []
        for index, (q, k, v) in enumerate(zip(self.q, self.k, self.v, strict=True)):
            if len(q) and len(k):
                factor = {None: 1, "prefill": self.logn[: len(q), None], "decode": self.logn[index]}[logn]
                results.append(attend(q, k, v, scale * factor, mask(index, len(q), len(k)), **options))
        return results

    def caches(self, lengths, layers=2):
        """Contiguous caches whose last layer holds the first `lengths` tokens."""
        caches = []
        for histories in [self.k, self.v]:
            known = [history[:length] for history, length in zip(histories, lengths, strict=True)]
            layer = padded(known, max(self.kv_lens) + 2).transpose(1, 2).flatten(2)
            caches.append(changed(unused(self.dtype, layers, *layer.shape), -1, layer))
        return caches

    def cached_inputs(self, mask):
        old = [keys - queries for queries, keys in zip(self.q_lens, self.kv_lens, strict=True)]
        k_cache, v_cache = self.caches(old)
        k, v = (torch.cat([rows[start:] for rows, start in zip(part, old, strict=True)]) for part in [self.k, self.v])
        new = {"q": torch.cat(self.q).flatten(1), "k": k.flatten(1), "v": v.flatten(1)}
        lengths = {"token_offset": int32(self.kv_lens), "seq_len": int32(self.q_lens), "layer_id": int32([1])}
        return new | {"k_cache": k_cache, "v_cache": v_cache} | mask.input | lengths

    def prefix_inputs(self, mask, block_size):
        tables, blocks = shuffled_block_tables(Random(), self.kv_lens, block_size)
        k_cache, v_cache = (paged_cache(histories, tables, blocks, block_size) for histories in [self.k, self.v])
        tensors = {"q": torch.cat(self.q), "k_cache": k_cache, "v_cache": v_cache, "block_tables": tables}
        return tensors | mask.input | {"seq_len": int32(self.q_lens), "kv_seq_len": int32(self.kv_lens)} | mask.slopes


def padded(sequences, length, zeros=False):
    """Lays [tokens, heads, size] tensors out as [batch, heads, length, size]."""
    result = unused(sequences[0].dtype, len(sequences), length, *sequences[0].shape[1:])
    for rows, sequence in zip(result.zero_() if zeros else result, sequences, strict=True):
        rows[: len(sequence)] = sequence
    return result.transpose(1, 2).contiguous()


def padded_results(results, length):
    return [padded(parts, length, zeros=True) for parts in zip(*results, strict=True)]


@each_float
@pytest.mark.parametrize("name", ["UNDEFINED", *GIVEN_MASKS, CAUSAL_TILE, *ALIBI_TILES, *LEFT_TILES, BAND, BAND_TILE])
def test_prefill_masks(dtype, name):
    operation = ops.Operation(make_param("PA_ENCODER", name, q_scale=3))
    for q_lens, kv_lens in [([7, 1, 37], [7, 1, 37]), ([3, 18], [3, 18] if name == BAND else [11, 70])]:
        batch = Batch(dtype, q_lens, kv_lens)
        mask = batch.mask(name)
        (out,) = run(operation, *batch.packed().values(), *mask.input.values(), batch.lengths(), *mask.slopes.values())
        assert_close(out, dtype, *joined(batch.expected(mask)))


@each_float
@pytest.mark.parametrize("name", ["NORM S,S", CAUSAL_TILE, ALIBI_TILES[0], BAND_TILE])
def test_long_causal_prefill(dtype, name):
    batch = Batch(dtype, [307, 0, 2], [307, 0, 2], 64, 64)
    mask = batch.mask(name, causal=True)
    param = make_param("PA_ENCODER", name, is_triu_mask=1, kernel_type=Param.KernelType.KERNELTYPE_HIGH_PRECISION)
    (out,) = run(param, *batch.packed().values(), *mask.input.values(), batch.lengths(), *mask.slopes.values())
    assert_close(out, dtype, *joined(batch.expected(mask)))


@each_float
@pytest.mark.parametrize("kv_heads", [0, 1, 2])
@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("latent", [0, 24])
def test_prefill_head_layouts(dtype, kv_heads, merged, latent):
    batch = Batch(dtype, [5, 9], [6, 33], 40, 24, kv_heads or HEADS)
    tensors = [tensor.flatten(1) if merged else tensor for tensor in batch.packed().values()]
    if latent:
        batch.v = [k[..., :latent] for k in batch.k]
        tensors.pop()
    param = Param(head_num=HEADS, kv_head_num=kv_heads, calc_type=Param.CalcType.PA_ENCODER, mla_v_head_size=latent)
    (out,) = run(param, *tensors, batch.lengths())
    assert_close(out, dtype, *joined(batch.expected(batch.mask("UNDEFINED"), 1.0), *[14, -1] * merged))


@each_float
@pytest.mark.parametrize("name", ["UNDEFINED", "NORM B,S,S", CAUSAL_TILE])
@pytest.mark.parametrize("kv_lens", [[5, 9, 1], [6, 21, 3]], ids=str)
def test_padded_prefill(dtype, name, kv_lens):
    batch = Batch(dtype, [5, 9, 1], kv_lens)
    mask = batch.mask(name)
    tensors = padded(batch.q, 10), padded(batch.k, max(kv_lens) + 1), padded(batch.v, max(kv_lens) + 1)
    (out,) = run(make_param("PA_ENCODER", name, **BNSD), *tensors, *mask.input.values(), batch.lengths())
    assert_close(out, dtype, *padded_results(batch.expected(mask), 10))


@each_float
@pytest.mark.parametrize("clamp", [None, (-0.5, 0.75)], ids=str)
def test_prefill_logn_and_clamp_come_before_the_mask(dtype, clamp):
    batch = Batch(dtype, [5, 9], [6, 21])
    mask = batch.mask(ALIBI_TILES[0])
    param = make_param("PA_ENCODER", ALIBI_TILES[0], **LOGN, **(CLAMP if clamp else {}))
    tensors = [*batch.packed().values(), mask.input["mask"], batch.lengths(), mask.slopes["slopes"], batch.logn]
    assert_close(run(param, *tensors)[0], dtype, *joined(batch.expected(mask, logn="prefill", clamp=clamp)))


def int8_scales(offline):
    random, zeros = Random(3), torch.zeros(HEADS, dtype=torch.int32)
    qk_descale, v_descale = (random.uniform(torch.float32, HEADS, low=low, high=3 * low) for low in [1e-4, 0.01])
    scales = {"qk_descale": qk_descale, "qk_offset": zeros, "v_descale": v_descale, "v_offset": zeros}
    # The first head's largest weights saturate.
    return scales | ({"p_scale": 1 / torch.tensor([170.0, 127, 90, 31])} if offline else {})


@each_half
@pytest.mark.parametrize("quant", [OFFLINE, ONLINE], ids=["offline", "online"])
@pytest.mark.parametrize("name", ["UNDEFINED", "NORM S,S", ALIBI_TILES[0]])
def test_int8_prefill(dtype, quant, name):
    batch, scales = Batch(torch.int8, [7, 5], [7, 303]), int8_scales(quant is OFFLINE)
    mask = batch.mask(name, dtype)
    inputs = batch.packed() | mask.input | {"seq_len": batch.lengths()} | mask.slopes | scales
    (out,) = run(make_param("PA_ENCODER", name, out_data_type=HALVES[dtype], **quant), *inputs.values())
    scale = QK_SCALE * scales["qk_descale"].double()[:, None, None]
    expected = batch.expected(mask, scale, v_descale=scales["v_descale"], p_scale=scales.get("p_scale"))
    assert_close(out, dtype, *joined(expected))


def assert_caches_are_complete(inputs, batch):
    for name, expected in zip(["k_cache", "v_cache"], batch.caches(batch.kv_lens), strict=True):
        assert_same(inputs[name], expected)


@each_float
@pytest.mark.parametrize(
    ("calc", "name"),
    [(calc, name) for calc in ["ENCODER", "DECODER"] for name in ["UNDEFINED", *GIVEN_MASKS]]
    + [("UNDEFINED", "NORM B,S,S"), ("ENCODER", CAUSAL_TILE), ("ENCODER", BAND), ("ENCODER", BAND_TILE)]
    + [("DECODER", "SLIDING_WINDOW_NORM")],
)
def test_contiguous_cache(dtype, calc, name):
    writing, reading = (ops.Operation(make_param(calc, name, q_scale=1.5, **fields)) for fields in [{}, BYPASS])
    for q_lens, kv_lens in [([7, 1, 18], [7, 4, 37]), ([3, 2], [3, 305 if name == "UNDEFINED" else 9])]:
        q_lens = [1] * len(q_lens) if calc == "DECODER" else kv_lens if name == BAND else q_lens
        batch = Batch(dtype, q_lens, kv_lens)
        mask = batch.mask(name)
        inputs, expected = batch.cached_inputs(mask), joined(batch.expected(mask, 1.5 * QK_SCALE), sum(q_lens), -1)
        assert_close(run(writing, *inputs.values())[0], dtype, *expected)
        assert_caches_are_complete(inputs, batch)
        del inputs["k"], inputs["v"]
        assert_close(run(reading, *inputs.values())[0], dtype, *expected)


@each_float
@pytest.mark.parametrize(("calc", "queries", "logn"), [("ENCODER", 4, "prefill"), ("DECODER", 1, "decode")])
def test_four_axes_with_logn_and_clamp(dtype, calc, queries, logn):
    batch = Batch(dtype, [queries] * 3, [4, 19, 6])
    mask = batch.mask("NORM B,1,S")
    inputs = batch.cached_inputs(mask) | {"logn": batch.logn[:3] if logn == "decode" else batch.logn}
    for name, heads in [("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)]:
        inputs[name] = inputs[name].view(3, queries, heads, -1)
    (out,) = run(make_param(calc, "NORM", **LOGN, **CLAMP), *inputs.values())
    assert_close(out, dtype, *joined(batch.expected(mask, logn=logn, clamp=(-0.5, 0.75)), 3, queries, -1))
    assert_caches_are_complete(inputs, batch)


@each_float
@pytest.mark.parametrize(("calc", "q_lens"), [("ENCODER", [4, 2, 3]), ("DECODER", [1, 1, 1])])
def test_padded_cache(dtype, calc, q_lens):
    batch = Batch(dtype, q_lens, [4, 19, 6])
    mask = batch.mask("ALIBI B,H,S,S")
    caches = [padded(histories, 21) for histories in [batch.k, batch.v]]
    caches = [torch.stack([cache, unused(dtype, *cache.shape)]) for cache in caches]
    tensors = [padded(batch.q, max(q_lens)), *caches, mask.input["mask"], int32(batch.kv_lens), int32(q_lens)]
    (out,) = run(make_param(calc, "ALIBI", **BNSD, **BYPASS), *tensors, int32([0]))
    assert_close(out, dtype, *padded_results(batch.expected(mask), max(q_lens)))


@each_float
@pytest.mark.parametrize(("calc", "q_lens"), [("ENCODER", [4, 0, 3]), ("DECODER", [1, 1, 1])])
def test_batch_status_skips_a_sequence(dtype, calc, q_lens):
    batch = Batch(dtype, q_lens, [4, 19, 6])
    mask = batch.mask("NORM B,S,S")
    inputs = batch.cached_inputs(mask) | {"batch_status": int32([1, 0, 1])}
    inputs |= {"k_cache": inputs["k_cache"][1], "v_cache": inputs["v_cache"][1], "layer_id": int32([0])}
    inputs["seq_len"][1] = 1
    (out,) = run(make_param(calc, "NORM", batch_run_status_enable=True), *inputs.values())
    expected = joined(batch.expected(mask), sum(q_lens), -1)
    assert_close(out, dtype, *(changed(part, 1, 0) if calc == "DECODER" else part for part in expected))
    for name, cache in zip(["k_cache", "v_cache"], batch.caches([4, 19 - q_lens[1], 6]), strict=True):
        assert_same(inputs[name], cache[1])


def test_decoding_an_empty_sequence_gives_zeros():
    batch = Batch(torch.float16, [1, 1, 1], [4, 2, 6])
    tensors = [torch.cat(batch.q).flatten(1), *batch.caches([4, 0, 6]), int32([4, 0, 6]), int32([1, 1, 1]), int32([1])]
    (out,) = run(make_param("DECODER", **BYPASS), *tensors)
    expected = joined(batch.expected(batch.mask("UNDEFINED")), 3, -1)
    assert_close(out, torch.float16, *(changed(part, 1, 0) for part in expected))


@each_float
def test_a_window_cache_wraps_around(dtype):
    steps = 2 * WINDOW + 3
    batch = Batch(dtype, [steps], [steps])
    q, k, v = (tensor.flatten(1) for tensor in batch.packed().values())
    exact, slack = joined(batch.expected(batch.mask(BAND)), steps, 1, -1)
    k_cache, v_cache = (unused(dtype, 1, 1, WINDOW, tensor.shape[1]) for tensor in [k, v])
    operation = ops.Operation(make_param("DECODER", BAND, **RING))
    for step in range(steps):
        new = [tensor[step][None] for tensor in [q, k, v]]
        (out,) = run(operation, *new, k_cache, v_cache, int32([step + 1]), int32([1]), int32([0]))
        assert_close(out, dtype, exact[step], slack[step])
        assert_same(k_cache[0, 0, step % WINDOW], k[step])
        assert_same(v_cache[0, 0, step % WINDOW], v[step])


@each_float
@pytest.mark.parametrize("name", [CAUSAL_TILE, *ALIBI_TILES])
def test_prefix_encoder(dtype, name):
    operation = ops.Operation(make_param("PREFIX_ENCODER", name))
    for block_size, size, q_lens, kv_lens in [(5, 40, [7, 1, 18], [7, 10, 33]), (16, 64, [9, 2], [311, 16])]:
        batch = Batch(dtype, q_lens, kv_lens, size, size)
        mask = batch.mask(name)
        inputs = batch.prefix_inputs(mask, block_size)
        if block_size == 16:
            inputs |= {merged: inputs[merged].flatten(-2) for merged in ["q", "k_cache", "v_cache"]}
        assert_close(run(operation, *inputs.values())[0], dtype, *joined(batch.expected(mask), *inputs["q"].shape))


@pytest.mark.parametrize(
    ("calc", "mask", "fields", "words"),
    [
        ("PA_ENCODER", "UNDEFINED", {"head_num": 0}, "head_num"),
        ("PA_ENCODER", "UNDEFINED", {"kv_head_num": 3}, "kv_head_num"),
        ("PA_ENCODER", "UNDEFINED", {"kv_head_num": -2}, "kv_head_num"),
        ("PA_ENCODER", "UNDEFINED", {"scale_type": Param.ScaleType.SCALE_TYPE_MAX}, "scale_type"),
        ("PA_ENCODER", "UNDEFINED", {"is_triu_mask": 1}, "is_triu_mask"),
        ("PA_ENCODER", "UNDEFINED", {"quant_type": Param.QuantType.TYPE_DEQUANT_FUSION}, "quant_type DEQUANT_FUSION"),
        ("PA_ENCODER", "UNDEFINED", ONLINE, "out_data_type"),
        ("PA_ENCODER", "UNDEFINED", OFFLINE | {"out_data_type": ops.ACL_FLOAT}, "out_data_type"),
        ("PA_ENCODER", "UNDEFINED", ONLINE | INT8_OUTPUT | LOGN, "scale_type LOGN"),
        ("ENCODER", "UNDEFINED", ONLINE | INT8_OUTPUT, "quant_type QKV"),
        ("DECODER", "UNDEFINED", OFFLINE | INT8_OUTPUT, "quant_type QKV"),
        ("PREFIX_ENCODER", CAUSAL_TILE, ONLINE | INT8_OUTPUT, "quant_type QKV"),
        ("ENCODER", "UNDEFINED", BNSD, "input_layout BNSD"),
        ("PA_ENCODER", "NORM", {"window_size": 5}, "window_size"),
        ("PA_ENCODER", BAND, {"window_size": 0}, "window_size"),
        ("ENCODER", BAND_TILE, {"window_size": 0}, "window_size"),
        ("DECODER", "UNDEFINED", RING, "cache_type CACHE_TYPE_SWA"),
        ("DECODER", BAND_TILE, {}, "mask_type MASK_TYPE"),
        *[("PREFIX_ENCODER", mask, {}, "mask_type MASK_TYPE") for mask in ["UNDEFINED", "NORM", LEFT_TILES[0], BAND]],
        *[("ENCODER", mask, {}, "mask_type MASK_TYPE") for mask in [*ALIBI_TILES[::2], LEFT_TILES[0]]],
    ],
)
def test_bad_params(calc, mask, fields, words):
    assert_refused(make_param(calc, mask, **fields), *words.split())


def test_bad_prefill_inputs():
    batch = Batch(torch.float16, [3, 14], [3, 14])
    inputs = batch.packed() | batch.mask("NORM B,S,S").input | {"seq_len": batch.lengths(), "logn": batch.logn}
    q, k, v, mask, seq_len, logn = inputs.values()
    assert_checks_inputs(
        make_param("PA_ENCODER", "NORM", **LOGN),
        inputs,
        ("q", q.int()),
        ("q", q[:, :3]),
        ("k", k[..., :-1], "q"),
        ("k", k.bfloat16(), "q"),
        ("v", v[:-1], "k", "seq_len"),
        ("mask", mask[:, :13], "seq_len"),
        ("mask", mask[..., :13], "seq_len"),
        ("mask", mask.bfloat16()),
        ("mask", mask.view(2, 1, 1, 16, 16)),
        ("seq_len", seq_len.float()),
        ("seq_len", int32([4, 14]), "q"),
        ("seq_len", int32([-1, 18]), "mask"),
        ("seq_len", seq_len.repeat(3, 1)),
        ("logn", logn[:-1], "seq_len"),
    )


def test_bad_int8_inputs():
    batch = Batch(torch.int8, [3], [3])
    mask = batch.mask(ALIBI_TILES[0], torch.float16)
    inputs = batch.packed() | mask.input | {"seq_len": batch.lengths()} | mask.slopes | int8_scales(offline=True)
    assert_checks_inputs(
        make_param("PA_ENCODER", ALIBI_TILES[0], **OFFLINE, **INT8_OUTPUT),
        inputs,
        ("q", inputs["q"].half()),
        *[(name, inputs[name][:-1]) for name in ["slopes", "qk_descale", "v_descale", "p_scale"]],
        *[(name, changed(inputs[name], -1, 1)) for name in ["qk_offset", "v_offset"]],
    )


def test_bad_cache_inputs():
    batch = Batch(torch.float16, [2, 3], [4, 9])
    inputs = batch.cached_inputs(batch.mask("UNDEFINED"))
    assert_checks_inputs(
        make_param("ENCODER"),
        inputs,
        ("k", inputs["k"][:-1], "q", "v", "seq_len"),
        ("k_cache", inputs["k_cache"].float(), "k"),
        ("k_cache", inputs["k_cache"].mT.contiguous().mT),
        ("v_cache", inputs["v_cache"][:, :, :-1].contiguous(), "k_cache"),
        ("token_offset", int32([4, 12]), "k_cache"),
        ("token_offset", int32([1, 9]), "seq_len"),
        ("token_offset", int32([4]), "seq_len", "k_cache"),
        ("seq_len", int32([2, 2]), "q"),
        ("layer_id", int32([2])),
        ("layer_id", int32([-1])),
    )


def test_bad_prefix_inputs():
    batch = Batch(torch.float16, [2, 3], [4, 9], 24, 24)
    inputs = batch.prefix_inputs(batch.mask(CAUSAL_TILE), 5)
    assert_checks_inputs(
        make_param("PREFIX_ENCODER", CAUSAL_TILE),
        inputs,
        ("block_tables", changed(inputs["block_tables"], (1, 1), len(inputs["k_cache"]))),
        ("block_tables", changed(inputs["block_tables"], (0, 0), -1)),
        ("seq_len", int32([2, 4]), "q"),
        ("kv_seq_len", int32([4, 16]), "block_tables"),
    )
