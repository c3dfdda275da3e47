"""Checks of the collectives and LinearParallel, which all ranks run in step, as processes or as threads.

A rank draws every rank's inputs from one seed, so it knows what to expect without being told.
"""

import itertools
import math
import os

import torch
from ops_support import (
    FLOATS,
    HALVES,
    Random,
    assert_close,
    assert_refused,
    assert_rejected,
    assert_same,
    f32_error,
    packed,
    run,
)

from planish import ops

Parallel = ops.LinearParallelParam
DTYPES = [*FLOATS, torch.int8, torch.int16, torch.int32, torch.int64]
REDUCTIONS = {"sum": torch.sum, "max": torch.amax, "min": torch.amin, "prod": torch.prod}
ONE_STEP_TYPES = ["LINEAR_ALL_REDUCE", "LINEAR_REDUCE_SCATTER", "ALL_GATHER_LINEAR", "PURE_LINEAR"]
K, N, GROUP_SIZE = 37, 19, 16


def all_inputs(size, dtype, *shape):
    """Every rank's x, stacked. The product of four of the integers fits int8."""
    random = Random()
    if dtype.is_floating_point:
        return random.normal(dtype, size, *shape)
    return random.integers(dtype, size, *shape, low=-3, high=3)


def assert_reduced(actual, inputs, reduction):
    if inputs.dtype.is_floating_point and reduction in ["sum", "prod"]:
        exact, magnitude = (REDUCTIONS[reduction](terms, 0) for terms in [inputs.double(), inputs.double().abs()])
        assert_close(actual, inputs.dtype, exact, f32_error(len(inputs), magnitude))
    else:
        assert_same(actual, REDUCTIONS[reduction](inputs, 0).to(inputs.dtype))


def check_all_gather(rank, size, **common):
    operation = ops.Operation(ops.AllGatherParam(rank, size, **common))
    for dtype, shape in itertools.product(DTYPES, [(3, 37), (1,)]):
        inputs = all_inputs(size, dtype, *shape)
        assert_same(run(operation, inputs[rank])[0], inputs)


def check_all_reduce(rank, size, **common):
    for reduction in REDUCTIONS:
        operation = ops.Operation(ops.AllReduceParam(rank, size, all_reduce_type=reduction, **common))
        for dtype, shape in itertools.product(DTYPES, [(3, 37), (1,)]):
            inputs = all_inputs(size, dtype, *shape)
            x = inputs[rank].clone()
            assert_reduced(run(operation, x)[0], inputs, reduction)
            assert_same(x, inputs[rank])


def check_all_reduce_keeps_large_integers(rank, size, **common):
    for dtype in [torch.int32, torch.int64]:
        inputs = all_inputs(size, dtype, 37) + torch.iinfo(dtype).max // 8
        assert_reduced(run(ops.AllReduceParam(rank, size, **common), inputs[rank])[0], inputs, "sum")


def check_quantized_all_reduce(rank, size, **common):
    random = Random()
    for name, channels in [("QUANT_TYPE_PER_TENSOR", 1), ("QUANT_TYPE_PER_CHANNEL", 37)]:
        inputs = random.integers(torch.int8, size, 3, 37)
        scale, offset = random.uniform(torch.float16, channels, low=0.01, high=0.1), torch.tensor([2.5]).half()
        quant_type = getattr(ops.AllReduceParam.QuantType, name)
        param = ops.AllReduceParam(rank, size, quant_type=quant_type, out_data_type=ops.ACL_FLOAT16, **common)
        terms = (inputs.double() + offset) * scale
        (y,) = run(param, inputs[rank], scale, offset)
        assert_close(y, torch.float16, terms.sum(0), f32_error(size + 2, terms.abs().sum(0)))


def check_broadcast(rank, size, **common):
    for root, dtype in itertools.product(range(size), DTYPES):
        inputs = all_inputs(size, dtype, 3, 37)
        x = inputs[rank].clone()
        assert run(ops.BroadcastParam(rank, size, root, **common), x) == []
        assert_same(x, inputs[root])


def check_reduce_scatter(rank, size, **common):
    for reduction in ["sum", "max", "min"]:
        operation = ops.Operation(ops.ReduceScatterParam(rank, size, reduce_type=reduction, **common))
        for dtype, shape in itertools.product(DTYPES, [(3 * size, 5, 7), (size,)]):
            inputs = all_inputs(size, dtype, *shape)
            assert_reduced(run(operation, inputs[rank])[0], inputs.chunk(size, 1)[rank], reduction)


def check_reduce_scatter_v(rank, size, **common):
    # The pieces are out of order, have gaps between them and end inside rows. One is empty.
    counts, starts = torch.tensor([7, 10, 0, 3][:size]), torch.tensor([21, 1, 15, 32][:size])
    count, start = int(counts[rank]), int(starts[rank])
    rows = count // 5 + 1
    overridden = {"send_counts": [1] * size, "sdispls": list(range(size)), "recv_count": 1}
    for reduction, dtype in itertools.product(["sum", "max", "min"], DTYPES):
        inputs = all_inputs(size, dtype, 7, 5)
        param = ops.ReduceScatterVParam(rank, size, reduce_type=reduction, **overridden, **common)
        (y,) = run(param, inputs[rank], counts, starts, torch.tensor([count]), torch.ones(rows, dtype=dtype))
        pieces = torch.zeros(size, rows * 5, dtype=dtype)
        pieces[:, :count] = inputs.flatten(1)[:, start : start + count]
        assert_reduced(y, pieces.view(size, rows, 5), reduction)


def check_all_to_all(rank, size, **common):
    flat, transposing = (ops.Operation(ops.AllToAllParam(rank, size, transpose=on, **common)) for on in [False, True])
    for dtype, shape in itertools.product(DTYPES, [(5, 7 * size), (size, size)]):
        inputs = all_inputs(size, dtype, *shape)
        assert_same(run(flat, inputs[rank])[0], inputs.view(size, size, -1)[:, rank].reshape(shape))
        assert_same(run(transposing, inputs[rank])[0], inputs.chunk(size, 2)[rank].flatten(0, 1))


def parallel_param(kind, rank, size, **fields):
    return Parallel(rank=rank, rank_size=size, type=getattr(Parallel.ParallelType, kind), **fields)


def terms_of_output(kind, rank, x, multiply):
    """Stacks the products whose sum is this rank's output. `multiply(x, r)` uses rank r's weights."""
    if kind == "PURE_LINEAR":
        return multiply(x[rank], rank)[None]
    if kind == "ALL_GATHER_LINEAR":
        return multiply(x.flatten(0, 1), rank)[None]
    terms = torch.stack([multiply(x[other], other) for other in range(len(x))])
    if kind == "LINEAR_REDUCE_SCATTER":
        return terms.chunk(len(x), 2 if x.shape[1] == 1 and x.dim() == 4 else 1)[rank]
    return terms


def float_output(kind, rank, x, w):
    x, w = x.double(), w.double()
    exact = terms_of_output(kind, rank, x, lambda rows, other: rows @ w[other]).sum(0)
    magnitude = terms_of_output(kind, rank, x.abs(), lambda rows, other: rows @ w[other].abs()).sum(0)
    # A rounding for each term of a dot product and for each rank, and a few for scales and the residual.
    return exact, f32_error(K + len(x) + 4, magnitude)


def stored(w, trans_weight):
    return w.T.contiguous() if trans_weight else w


def check_linear_parallel(rank, size, **common):
    random = Random()
    for kind, dtype, trans_weight, has_residual in itertools.product(ONE_STEP_TYPES, FLOATS, *[[False, True]] * 2):
        keep = kind == "ALL_GATHER_LINEAR" and trans_weight
        fields = {"trans_weight": trans_weight, "has_residual": has_residual, "keep_intermediate": keep}
        operation = ops.Operation(parallel_param(kind, rank, size, **fields, **common))
        for rows, row in [((3 * size,), (N,)), ((2 * size, 3), (1, N)), ((1, 3 * size), (N,))]:
            x, w = random.normal(dtype, size, *rows, K), random.normal(dtype, size, K, N)
            residual = random.normal(dtype, *row)
            outputs = run(operation, x[rank], stored(w[rank], trans_weight), *[residual] * has_residual)
            exact, slack = float_output(kind, rank, x, w)
            assert len(outputs) == 1 + keep
            assert_close(outputs[0], dtype, exact + residual * has_residual, slack)
            if keep:
                assert_same(outputs[1], x.flatten(0, 1))


def check_linear_parallel_in_two_dimensions(rank, size, **common):
    random = Random()
    divisors = [count for count in range(1, size + 1) if size % count == 0]
    for ag_dim, inner_is_ag, dtype in itertools.product(divisors, [1, 0], FLOATS):
        rs_dim = size // ag_dim
        # Each row of the grid gathers, and each column scatters.
        ranks = torch.arange(size)
        grid = ranks.view(rs_dim, ag_dim) if inner_is_ag else ranks.view(ag_dim, rs_dim).T
        row, column = (grid == rank).nonzero()[0].tolist()
        x, w = random.normal(dtype, size, 3 * rs_dim, K), random.normal(dtype, size, K, N)
        residual = random.normal(dtype, N)
        fields = {"two_dim_TP_info": Parallel.TwoDimTPInfo(ag_dim, rs_dim, inner_is_ag), "has_residual": True}
        param = parallel_param("ALL_GATHER_LINEAR_REDUCE_SCATTER", rank, size, **fields, **common)
        (y,) = run(param, x[rank], stored(w[rank], True), residual)
        exact, slack = float_output("LINEAR_REDUCE_SCATTER", row, x[grid].flatten(1, 2), w[grid[:, column]])
        assert_close(y, dtype, exact + residual, slack)


def quantized_cases(granularities):
    """Yields the type, the granularity, and whether there is a bias."""
    for kind, granularity, has_bias in itertools.product(ONE_STEP_TYPES, granularities, [False, True]):
        if granularity != "TOKEN" or kind == "LINEAR_ALL_REDUCE":
            yield kind, granularity, has_bias


def run_quantized(kind, granularity, rank, size, x, w, bias, scale, expected, **fields):
    """Adds a residual and token scales, the same on every rank, to the call and to the expected output."""
    random, (exact, slack), dtype = Random(1), expected, fields.pop("dtype")
    extra = [random.normal(dtype, N)]
    if granularity == "TOKEN":
        extra.append(random.uniform(torch.float32, len(x), low=0.5, high=2))
        exact, slack = exact * extra[1][:, None], slack * extra[1][:, None]
    fields |= {"quant_type": getattr(Parallel.QuantType, f"QUANT_TYPE_PER_{granularity}"), "has_residual": True}
    for trans_weight in [False, True]:
        param = parallel_param(kind, rank, size, trans_weight=trans_weight, **fields)
        (y,) = run(param, x, stored(w, trans_weight), bias, scale, *extra)
        assert_close(y, dtype, exact + extra[0], slack)


def check_linear_parallel_with_int8_weights(rank, size, **common):
    random, shapes = Random(), {"TENSOR": [1], "CHANNEL": [N], "GROUP": [math.ceil(K / GROUP_SIZE), N], "TOKEN": [N]}
    for (kind, granularity, has_bias), dtype in itertools.product(quantized_cases(shapes), FLOATS):
        x, w = random.normal(dtype, size, 3 * size, K), random.integers(torch.int8, size, K, N)
        bias = random.normal(dtype, size, *shapes[granularity], spread=20) * has_bias
        scale = random.uniform(dtype, *bias.shape, low=0.005, high=0.02)
        group_size = GROUP_SIZE if granularity == "GROUP" else 0
        groups = torch.arange(K) // (group_size or K)
        row_bias, row_scale = (part.double().view(size, -1, part.shape[-1])[:, groups] for part in [bias, scale])
        expected = float_output(kind, rank, x, (w + row_bias) * row_scale)
        tensors = x[rank], w[rank], bias[rank] if has_bias else bias.new_empty(0), scale[rank]
        fields = {"dtype": dtype, "quant_group_size": group_size, **common}
        run_quantized(kind, granularity, rank, size, *tensors, expected, **fields)


def check_linear_parallel_in_int8(rank, size, **common):
    random, widths = Random(), {"TENSOR": 1, "CHANNEL": N, "TOKEN": N}
    for (kind, granularity, has_bias), dtype in itertools.product(quantized_cases(widths), HALVES):
        x, w = random.integers(torch.int8, size, 3 * size, K), random.integers(torch.int8, size, K, N)
        bias = random.integers(torch.int32, size, widths[granularity], low=-30000, high=30000) * has_bias
        scale = random.uniform(torch.float32, *bias.shape, low=1e-5, high=1e-4)
        terms = terms_of_output(
            kind, rank, x.double(), lambda rows, r, w=w, b=bias, s=scale: (rows @ w[r].double() + b[r]) * s[r]
        )
        # Each rank's product is rounded to the output type, and their sum may be too before the residual.
        expected = terms.sum(0), torch.finfo(dtype).eps * terms.abs().sum(0)
        deq = packed(scale[rank]) if dtype == torch.float16 else scale[rank]
        tensors = x[rank], w[rank], bias[rank] if has_bias else bias.new_empty(0), deq
        fields = {"dtype": dtype, "out_data_type": HALVES[dtype], **common}
        run_quantized(kind, granularity, rank, size, *tensors, expected, **fields)


def check_bad_params(rank, size, **common):
    place = {"rank": rank, "rank_size": size, **common}
    names = ["AllGather", "AllReduce", "Broadcast", "ReduceScatter", "ReduceScatterV", "AllToAll", "LinearParallel"]
    faults = [("rank", size), ("rank", -1), ("rank_root", size), ("rank_size", 0), ("backend", "gloo")]
    faults += [("rank_table_file", "ranks.json"), ("hccl_comm", 1), ("rank_size", 1025)]
    for name, (field, value) in itertools.product(names, faults):
        assert_refused(getattr(ops, f"{name}Param")(**place | {field: value}), field)

    assert_refused(ops.AllReduceParam(all_reduce_type="mean", **place), "all_reduce_type")
    for param_type in [ops.ReduceScatterParam, ops.ReduceScatterVParam]:
        assert_refused(param_type(reduce_type="mean", **place), "reduce_type")
    assert_refused(ops.ReduceScatterParam(reduce_type="prod", **place), "reduce_type")
    quant = ops.AllReduceParam.QuantType
    quantized = place | {"quant_type": quant.QUANT_TYPE_PER_TENSOR, "out_data_type": ops.ACL_FLOAT16}
    faults = {"quant_type": quant.QUANT_TYPE_MAX, "all_reduce_type": "max", "out_data_type": ops.ACL_BF16}
    for field, value in faults.items():
        assert_refused(ops.AllReduceParam(**quantized | {field: value}), field)

    quant, grid = Parallel.QuantType, {"two_dim_TP_info": Parallel.TwoDimTPInfo(size, 1)}
    two_steps = "ALL_GATHER_LINEAR_REDUCE_SCATTER"
    for kind, fields, words in [
        ("UNDEFINED", {}, "type"),
        ("MAX", {}, "type"),
        ("LINEAR_ALL_REDUCE", {"keep_intermediate": True}, "keep_intermediate"),
        ("PURE_LINEAR", {"quant_type": quant.QUANT_TYPE_MAX}, "quant_type"),
        ("PURE_LINEAR", {"quant_type": quant.QUANT_TYPE_PER_GROUP}, "quant_group_size"),
        ("PURE_LINEAR", {"quant_type": quant.QUANT_TYPE_PER_TOKEN}, "quant_type PER_TOKEN"),
        (two_steps, {"two_dim_TP_info": Parallel.TwoDimTPInfo(size, 2)}, "two_dim_TP_info ag_dim"),
        (two_steps, grid | {"quant_type": quant.QUANT_TYPE_PER_CHANNEL}, "quant_type PER_CHANNEL"),
    ]:
        assert_refused(parallel_param(kind, rank, size, **fields, **common), *words.split())


def check_bad_inputs(rank, size, **common):
    """Every rank makes the same mistake, so none is left waiting."""
    place = {"rank": rank, "rank_size": size, **common}
    x, w = torch.ones(size, K).half(), torch.ones(N, K).half()
    for name in [
        "AllGather",
        "AllReduce",
        "Broadcast",
        "ReduceScatter",
        "ReduceScatterV",
        "AllToAll",
        "LinearParallel",
    ]:
        assert_rejected(getattr(ops, f"{name}Param")(**place), [x] * 3, "inputs")
    assert_rejected(ops.BroadcastParam(**place), [w.T], "'x'")
    counts = torch.full((size,), K)
    tensors = [x, counts, counts * size, counts[:1], x[0, :1]]
    assert_rejected(ops.ReduceScatterVParam(**place), tensors, "'sdispls'", "'send_counts'")
    assert_rejected(Parallel(**place), [x, w[:, :-1]], "'w'", "'x'")
    assert_rejected(Parallel(has_residual=True, **place), [x, w, w[0]], "'residual'")
    per_group = {"quant_type": Parallel.QuantType.QUANT_TYPE_PER_GROUP, "quant_group_size": GROUP_SIZE}
    too_few_groups = torch.ones(K // GROUP_SIZE, N).half()
    assert_rejected(Parallel(**per_group, **place), [x, w.to(torch.int8), x.new_empty(0), too_few_groups], "'scale'")
    if size > 1:
        uneven = torch.ones(size + 1, K).half()
        for param in [
            ops.ReduceScatterParam(**place),
            *(ops.AllToAllParam(transpose=on, **place) for on in [False, True]),
        ]:
            assert_rejected(param, [uneven], "'x'")
        assert_rejected(parallel_param("LINEAR_REDUCE_SCATTER", rank, size, **common), [uneven, w], "'x'")


CHECKS = [
    check_all_gather,
    check_all_reduce,
    check_all_reduce_keeps_large_integers,
    check_quantized_all_reduce,
    check_broadcast,
    check_reduce_scatter,
    check_reduce_scatter_v,
    check_all_to_all,
    check_linear_parallel,
    check_linear_parallel_in_two_dimensions,
    check_linear_parallel_with_int8_weights,
    check_linear_parallel_in_int8,
    check_bad_params,
    check_bad_inputs,
]

if __name__ == "__main__":
    for check in CHECKS:
        check(int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"]))
    print("ok")
