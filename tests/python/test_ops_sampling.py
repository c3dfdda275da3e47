import ctypes
import itertools
import math

import pytest
import torch
from ops_support import (
    Random,
    assert_checks_inputs,
    assert_close,
    assert_refused,
    assert_rejected,
    assert_same,
    assert_type,
    each_float,
    f32_error,
    int32,
    run,
)

from planish import ops

Sampling = ops.TopkToppSamplingParam
SEEDS = [0, 1, 12345, 0x9E3779B9]
BATCH_MODES = ["MULTINOMIAL", "EXPONENTIAL", "MULTINOMIAL_LOGPROBS", "EXPONENTIAL_LOGPROBS"]
LOG_PROBS_SIZE = 6


def draws(seed, count):
    glibc = ctypes.CDLL("libc.so.6")
    glibc.srand(ctypes.c_uint(seed))
    return [glibc.rand() / (2**31 - 1) for _ in range(count)]


def distributions(dtype, rows, size):
    """Multiples of 1/1024, with ties and zeros. Their running sums are exact, so one answer is right."""
    random = Random()
    picks = (random.uniform(torch.float64, rows, 1024) ** 1.5 * (size - 3)).long()
    counts = torch.stack([row.bincount(minlength=size)[random.permutation(size)] for row in picks])
    assert counts.max() <= 256, "bfloat16 has eight bits"
    return (counts / 1024).to(dtype)


@pytest.mark.parametrize(
    ("per_token", "count", "listed"), [(1, 8, []), (3, 13, []), (2, 200, []), (3, 13, [2, 3, 12]), (2, 8, [6, 0, 7])]
)
@pytest.mark.parametrize("wide", [False, True])
def test_gating(per_token, count, listed, wide):
    operation = ops.Operation(ops.GatingParam(per_token, count, wide, listed))
    for total in [311 * per_token, per_token]:
        # The last expert gets no token.
        experts = Random().integers(torch.int32, total, low=0, high=count - 2).tolist()
        groups = [[i for i in range(total) if experts[i] == expert] for expert in sorted(listed) or range(count)]
        kept = [index for group in groups for index in group]
        original = int32(kept + [0] * (total - len(kept)))
        cum_sum = int32([len(group) for group in groups]).cumsum(0).to(torch.int64 if wide else torch.int32)
        expected = [original // per_token, cum_sum, original] + ([int32([len(kept)])] if listed else [])
        for output, wanted in zip(run(operation, int32(experts), int32(range(total))), expected, strict=True):
            assert_same(output, wanted)


def test_gating_without_experts_only_sorts():
    token_index, cum_sum, original = run(ops.GatingParam(), int32([9, 2, 9, 0, 2]), int32(range(5)))
    assert_same(token_index, int32([0] * 5))
    assert_same(cum_sum, int32([0]))
    assert_same(original, int32([3, 1, 4, 0, 2]))


def test_gating_errors():
    assert_refused(ops.GatingParam(2, 0), "topk_expert_num", "cum_sum_num")
    assert_refused(ops.GatingParam(0, 4), "topk_expert_num")
    assert_refused(ops.GatingParam(1, -1), "cum_sum_num")
    for listed in [[1, 1], [4], [-1]]:
        assert_refused(ops.GatingParam(1, 4, False, listed), "device_expert")
    assert_checks_inputs(
        ops.GatingParam(2, 4),
        {"experts": int32([0, 3, 1, 2]), "idx": int32(range(4))},
        ("experts", int32([0, 4, 1, 2])),
        ("experts", int32([0, -1, 1, 2])),
        ("experts", torch.zeros(4)),
        ("idx", int32(range(6)), "experts"),
    )


@each_float
@pytest.mark.parametrize("seed", SEEDS)
def test_multinomial_reseeds_on_every_call(dtype, seed):
    # More draws than the generator has words of state.
    operation, points = (
        ops.Operation(ops.MultinomialParam(37, seed)),
        torch.tensor(draws(seed, 37), dtype=torch.float64),
    )
    for probs in [distributions(dtype, 3, 301), distributions(dtype, 1, 41)]:
        expected = (probs.double().cumsum(1)[:, None] <= points[:, None]).sum(2)
        assert_same(run(operation, probs)[0], expected.int())


def test_multinomial_falls_back_to_the_last_possible_index():
    (samples,) = run(ops.MultinomialParam(6, 1), torch.tensor([[0, 0.25, 0.125, 0, 0.125, 0]]))
    assert_same(samples, int32([[1 if u < 0.25 else 2 if u < 0.375 else 4 for u in draws(1, 6)]]))


def test_multinomial_seeded_by_the_clock():
    probs = distributions(torch.float16, 3, 301)
    (samples,) = run(ops.MultinomialParam(50, 0xFFFFFFFF), probs)
    assert_type(samples, torch.int32, (3, 50))
    assert probs.gather(1, samples.long()).all()


def test_multinomial_errors():
    assert_refused(ops.MultinomialParam(0), "num_samples")
    probs = torch.full((2, 4), 0.25)
    assert_checks_inputs(ops.MultinomialParam(), {"probs": probs}, ("probs", probs.int()), ("probs", probs[None]))


def sample(probs, mode, k, p, noise):
    """Gives the index drawn from one row, and the row's log-probabilities."""
    order = sorted(range(len(probs)), key=lambda index: -probs[index])
    s = [probs[index] for index in order]
    s = s[:k] if mode == "SINGLE" else [value for value in s if value >= s[min(k, len(s) - 1)]]
    c = list(itertools.accumulate(s))
    exponential = mode.startswith("EXPONENTIAL")
    m = max((j for j in range(len(s)) if (c[j] <= p if exponential else c[j] < p)), default=0)
    if exponential:
        pick = max(range(m + 1), key=lambda j: s[j] / noise[j])
    else:
        pick = next(j for j in range(m + 1) if (c[j] > noise * c[m] if mode == "SINGLE" else c[j] >= noise * c[m]))
    return order[pick], [math.log(s[j] / c[m]) if j <= m else -9999 for j in range(LOG_PROBS_SIZE)]


def assert_samples(outputs, probs, mode, k, p, noise):
    rows = zip(probs.tolist(), k, p.flatten().tolist(), noise, strict=True)
    indices, logprobs = zip(*(sample(row, mode, *settings) for row, *settings in rows), strict=True)
    assert len(outputs) == 2 + mode.endswith("LOGPROBS")
    assert_same(outputs[0], int32(indices)[:, None])
    assert_same(outputs[1], probs.gather(1, torch.tensor(indices)[:, None]))
    if mode.endswith("LOGPROBS"):
        # As ln s - ln c, it is the difference of two rounded logarithms of up to 7.
        assert_close(outputs[2], torch.float32, torch.tensor(logprobs, dtype=torch.float64), f32_error(2, 14))


def batch_param(mode, **fields):
    return Sampling(getattr(Sampling.TopkToppSamplingType, f"BATCH_TOPK_{mode}_SAMPLING"), **fields)


def check_batch(mode, probs, k, p, u=None):
    random, seeds = Random(1), [SEEDS[row % 4] + row // 4 for row in range(len(k))]
    p = torch.tensor(p, dtype=probs.dtype)[:, None]
    if mode == "MULTINOMIAL":
        extra, noise = [], [draws(seed, 1)[0] for seed in seeds]
    elif mode == "MULTINOMIAL_LOGPROBS":
        u = random.uniform(torch.float32, len(k)) if u is None else torch.tensor(u)
        extra, noise = [u[:, None]], u.tolist()
    else:
        e = -random.uniform(torch.float32, *probs.shape, low=0.001, high=0.999).log().to(probs.dtype)
        extra, noise = [e], e.tolist()
    fields = {"log_probs_size": LOG_PROBS_SIZE} if mode.endswith("LOGPROBS") else {}
    operation = ops.Operation(batch_param(mode, rand_seeds=seeds if mode == "MULTINOMIAL" else [], **fields))
    for _ in range(2):
        assert_samples(run(operation, probs, int32(k)[:, None], p, *extra), probs, mode, k, p, noise)


@each_float
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("topk", [1, 7, 41])
def test_single_topk(dtype, seed, topk):
    operation = ops.Operation(Sampling(rand_seed=seed, topk=topk))
    for rows, size, p in [(37, 301, Random().uniform(dtype, 37, 1)), (5, 41, torch.tensor([[0.75]], dtype=dtype))]:
        probs = distributions(dtype, rows, size)
        assert_samples(run(operation, probs, p), probs, "SINGLE", [topk] * rows, p.expand(rows, 1), draws(seed, rows))


@each_float
@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize("size", [41, 301])
def test_batch_topk(dtype, mode, size):
    k, p = zip(*itertools.product([0, 1, 3, 20, size - 1, size + 5], [0.001, 0.2, 0.5, 0.95]), (4, 1.0), strict=True)
    check_batch(mode, distributions(dtype, len(k), size), k, p)


@each_float
@pytest.mark.parametrize("mode", BATCH_MODES)
def test_batch_topk_on_the_boundaries(dtype, mode):
    # The running sums are 8, 12, 13, 14, 15 and 16 sixteenths, and p or u times the total lands on them.
    probs = torch.tensor([1, 4, 0, 1, 8, 1, 1], dtype=dtype).repeat(7, 1) / 16
    k, p = [5, 5, 5, 1, 2, 2, 2], [0.5, 0.75, 0.875, 2, 2, 2, 2]
    check_batch(mode, probs, k, p, u=[0.9, 0.9, 1.0, 1.0, 0.75, 0.875, 0.0])


def test_sampling_errors():
    for name in ["SAMPLING_UNDEFINED", "SAMPLING_MAX"]:
        assert_refused(Sampling(getattr(Sampling.TopkToppSamplingType, name)), "topk_topp_sampling_type")
    probs, k, p = torch.full((2, 4), 0.25).half(), int32([[1], [2]]), torch.ones(2, 1).half()
    for topk in [0, 5]:
        assert_rejected(Sampling(topk=topk), [probs, p], "topk")
    assert_rejected(batch_param("MULTINOMIAL", rand_seeds=[1]), [probs, k, p], "rand_seeds")
    assert_checks_inputs(Sampling(topk=4), {"probs": probs, "p": p}, ("probs", probs.int()), ("p", p.repeat(2, 1)))
    inputs = {"probs": probs, "k": k, "p": p}
    assert_checks_inputs(
        batch_param("EXPONENTIAL"),
        inputs | {"e": probs},
        ("probs", probs[None]),
        ("k", k.float()),
        ("k", k.repeat(2, 1), "probs"),
        ("k", -k),
        ("p", p.int()),
        ("e", probs[:, :3], "probs"),
    )
    param = batch_param("MULTINOMIAL_LOGPROBS", log_probs_size=2)
    assert_checks_inputs(param, inputs | {"u": p.float()}, ("u", torch.ones(3, 1)), ("u", k))
