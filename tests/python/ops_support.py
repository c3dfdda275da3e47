"""What the tests of planish.ops share: seeded inputs, error bounds, the attention formula and checks of errors."""

import math
import os

import pytest
import torch
from emulated_tensors import EmulatedTensor

from planish import ops

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
HALVES = {torch.float16: ops.ACL_FLOAT16, torch.bfloat16: ops.ACL_BF16}
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
each_half = pytest.mark.parametrize("dtype", list(HALVES), ids=str)


def run(param_or_operation, *tensors):
    """Gives the outputs on the CPU, even when PLANISH_TEST_GPU is 1 or `emulated`, and has a GPU compute them."""
    is_operation = isinstance(param_or_operation, ops.Operation)
    operation = param_or_operation if is_operation else ops.Operation(param_or_operation)
    gpu = os.environ.get("PLANISH_TEST_GPU")
    if not gpu or not all(tensor.is_contiguous() for tensor in tensors):
        return list(operation.forward(list(tensors)))
    card = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
    if gpu == "emulated":
        moved = [EmulatedTensor(tensor, card % int(os.environ.get("PLANISH_EMULATED_CARDS", 1))) for tensor in tensors]
    else:
        moved = [tensor.cuda(card % torch.cuda.device_count()) for tensor in tensors]
    outputs = operation.forward(moved)
    originals = {}
    for tensor, copy in zip(tensors, moved, strict=True):
        originals[id(copy)] = tensor
        if not torch.equal(bits(tensor), bits(copy.cpu())):
            tensor.copy_(copy.cpu())
    # An output that aliases an input still does so afterwards.
    return [originals.get(id(output), output.cpu()) for output in outputs]


class Random:
    """Has its own generator, so that ranks on threads do not disturb each other."""

    def __init__(self, seed=0):
        self.generator = torch.Generator().manual_seed(seed)

    def normal(self, dtype, *shape, spread=1.0):
        return (torch.randn(shape, generator=self.generator) * spread).to(dtype)

    def uniform(self, dtype, *shape, low=0.0, high=1.0):
        return (torch.rand(shape, generator=self.generator) * (high - low) + low).to(dtype)

    def integers(self, dtype, *shape, low=-128, high=127):
        return torch.randint(low, high + 1, shape, generator=self.generator).to(dtype)

    def values(self, dtype, *shape):
        return self.normal(dtype, *shape) if dtype.is_floating_point else self.integers(dtype, *shape)

    def permutation(self, count):
        return torch.randperm(count, generator=self.generator)


def int32(values):
    return torch.tensor(values, dtype=torch.int32)


def bits(tensor):
    return tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def packed(scales, dtype=torch.int64):
    """Float32 bit patterns in the low halves of 64-bit words. The high halves hold a bit that must be ignored."""
    return (scales.view(torch.int32).long() & 0xFFFFFFFF | 1 << 46).view(dtype)


def q8(values):
    return values.round().clamp(-128, 127)


def f32_error(roundings, magnitude):
    """The most that this many float32 roundings move a sum whose terms' absolute values add up to `magnitude`."""
    return roundings * 2.0**-24 * magnitude


def assert_type(actual, dtype, shape):
    assert (actual.dtype, actual.shape) == (dtype, shape), f"{actual.dtype} {actual.shape} is not {dtype} {shape}"


def assert_same(actual, expected):
    """Compares bits, so a NaN equals itself."""
    assert_type(actual, expected.dtype, expected.shape)
    assert torch.equal(bits(actual), bits(expected)), f"{actual} is not {expected}"


def assert_within(actual, low, high):
    wrong = ~((low <= actual.double()) & (actual.double() <= high))
    assert not wrong.any(), (
        f"{int(wrong.sum())} of {wrong.numel()} are wrong; at {wrong.nonzero()[0].tolist()}, "
        f"{actual[wrong][0].item()} is outside [{low[wrong][0].item()}, {high[wrong][0].item()}]"
    )


def assert_close(actual, dtype, exact, slack=0.0):
    """Allows one unit in the last place for the final rounding, and `slack` for the float32 arithmetic before it."""
    assert_type(actual, dtype, exact.shape)
    bound = torch.finfo(dtype).eps * exact.abs().clamp(min=torch.finfo(dtype).tiny) + slack
    assert_within(actual, exact - bound, exact + bound)


def assert_quantized(actual, values, scale, offset, slack=0.0):
    """Checks q8(values / scale + offset). Either neighbour will do only where float32 error can cross a tie."""
    steps, offset = values.double() / scale.double(), offset.double()
    slack = slack / scale.double() + f32_error(4, steps.abs() + offset.abs())
    assert_type(actual, torch.int8, values.shape)
    assert_within(actual, q8(steps + offset - slack), q8(steps + offset + slack))


def assert_dynamically_quantized(outputs, asymmetric, values, slack):
    assert len(outputs) == 2 + asymmetric
    high, low, peak = values.amax(-1), values.amin(-1), values.abs().amax(-1)
    scale = (high - low) / 255 if asymmetric else peak / 127
    scale = scale.where(scale != 0, 1.0)
    extreme_error = slack.amax(-1) + f32_error(4, peak)
    assert_close(outputs[1], torch.float32, scale, extreme_error / 127)
    offset = torch.zeros_like(scale)
    if asymmetric:
        exact = -(high + low) / (2 * scale)
        # The offset inherits the error of the extremes and that of the scale.
        assert_close(outputs[2], torch.float32, exact, extreme_error / scale * (1 + exact.abs() / 127))
        offset = outputs[2]
    assert_quantized(outputs[0], values, outputs[1][..., None], offset[..., None], slack)


def attend(q, k, v, scale, mask=0.0, clamp=None, key_offset=0.0, v_descale=None, p_scale=None):
    """One sequence's attention [Lq,H,Dv] and a bound on its float32 error, from q [Lq,H,D] and k, v [Lk,Hk,*].

    `scale`, `mask` and `key_offset` broadcast to the scores, [H,Lq,Lk]. With `v_descale` the weights become int8.
    """
    group = q.shape[1] // k.shape[1]
    q = q.double().transpose(0, 1)
    k, v = (tensor.double().repeat_interleave(group, 1).transpose(0, 1) for tensor in (k, v))
    scores = (q @ k.mT + key_offset) * scale
    scores = (scores.clamp(*clamp) if clamp else scores) + mask
    shifted = scores - scores.amax(-1, keepdim=True)
    weights = shifted.exp()
    total = weights.sum(-1, keepdim=True)

    # An absolute error in a score is a relative error in its weight. An int8 dot product is exact.
    dot_roundings = q.shape[-1] + 4 if v_descale is None else 4
    drift = f32_error(dot_roundings, (q.abs() @ k.abs().mT + abs(key_offset)) * scale)
    drift = (drift + f32_error(4, scores.abs() + shifted.abs() + 4)).where(weights > 0, 0.0)
    total_drift = (weights * drift).sum(-1, keepdim=True) / total + f32_error(2 * k.shape[1], 1)
    weight_error = weights * drift
    if v_descale is not None:
        v = v * v_descale.double()[:, None, None]
        step = 1 / 127 if p_scale is None else p_scale.double()[:, None, None]
        drift = drift + drift.gather(-1, scores.argmax(-1, keepdim=True))
        # A rounded weight is exact unless its error can cross a tie.
        weight_error = (q8(weights * (1 + drift) / step) - q8(weights * (1 - drift) / step)) * step
        weights = q8(weights / step) * step
    slack = (weight_error + weights * total_drift) @ v.abs() / total
    return (weights @ v / total).transpose(0, 1), slack.transpose(0, 1)


def joined(results, *shape):
    """Packs several results of `attend` along the token axis."""
    tensors = [torch.cat(parts) for parts in zip(*results, strict=True)]
    return [tensor.reshape(shape or tensor.shape) for tensor in tensors]


def unused(dtype, *shape):
    """Rows that spoil the result if they are read."""
    return torch.full(shape, math.nan if dtype.is_floating_point else 127, dtype=dtype)


def shuffled_block_tables(random, lengths, block_size):
    """Gives the tables and the size of the cache. Entries past a sequence's end name a spare block."""
    counts = [math.ceil(length / block_size) for length in lengths]
    *owned, spare = random.permutation(sum(counts) + 1).split([*counts, 1])
    tables = [torch.cat([blocks, spare.repeat(max(counts) + 1 - len(blocks))]) for blocks in owned]
    return torch.stack(tables).int(), sum(counts) + 1


def paged_cache(histories, tables, blocks, block_size):
    cache = unused(histories[0].dtype, blocks, block_size, *histories[0].shape[1:])
    for history, table in zip(histories, tables, strict=True):
        positions = torch.arange(len(history))
        cache[table[positions // block_size].long(), positions % block_size] = history
    return cache


def changed(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


def assert_names(error, param, words):
    message = str(error.value)
    assert type(param).__name__.removesuffix("Param") + "Operation" in message, message
    assert any(word in message for word in words), f"none of {words} is in: {message}"


def assert_refused(param, *words):
    """The Param is invalid, and the error names the operation and one of the words."""
    with pytest.raises(RuntimeError) as error:
        ops.Operation(param)
    assert_names(error, param, words)


def assert_rejected(param, tensors, *words):
    """The call fails, and the error names the operation and one of the words."""
    with pytest.raises(RuntimeError) as error:
        run(param, *tensors)
    assert_names(error, param, words)


def assert_checks_inputs(param, inputs, *faults):
    """`inputs` are valid. A fault is an input's name, a bad value for it, and other inputs that may be blamed."""
    tensors = list(inputs.values())
    run(param, *tensors)
    assert_rejected(param, tensors[:-1], "inputs")
    assert_rejected(param, [*tensors, tensors[-1]], "inputs")
    for name, bad, *others in faults:
        assert name in inputs
        assert_rejected(param, (inputs | {name: bad}).values(), *(f"'{blamed}'" for blamed in (name, *others)))
