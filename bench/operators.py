"""Times the layer of examples/ops against eager PyTorch as they decode, small calls, and sparse products."""

import argparse
import importlib
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers
from planish import ops
from torch.nn import functional

from rounds import ratios, spread

Layers = Callable[[Any, int], Any]


def eager_layers(llama: Any) -> Layers:
    """As lean as eager PyTorch gets: joined weights, a cache that is written in place, and its fused attention."""
    config = llama.source.config
    heads, kv_heads, size = config.num_attention_heads, config.num_key_value_heads, config.head_dim
    weights = [(w[0], torch.cat(w[1:4]), w[4], w[5], torch.cat(w[6:8]), w[8]) for w in llama.weights]
    caches = [cache.view(len(weights), 1, -1, kv_heads, size).transpose(2, 3).contiguous() for cache in llama.caches]
    cosines, sines = (table.to(llama.source.dtype) for table in llama.tables)
    sines = sines * torch.tensor([-1, 1]).repeat_interleave(size // 2)

    def run(x: Any, start: int) -> Any:
        cos, sin = cosines[start], sines[start]
        for (first_gain, w_qkv, w_out, second_gain, w_wide, w_down), keys, values in zip(weights, *caches, strict=True):
            h = functional.rms_norm(x, x.shape[1:], first_gain, config.rms_norm_eps)
            qk, v = functional.linear(h, w_qkv).view(-1, size).split([heads + kv_heads, kv_heads])
            qk = torch.addcmul(qk * cos, qk.roll(size // 2, -1), sin)
            keys[0, :, start], values[0, :, start] = qk[heads:], v
            q = qk[:heads].view(1, kv_heads, -1, size)
            mixed = functional.scaled_dot_product_attention(q, keys[:, :, : start + 1], values[:, :, : start + 1])
            x = x + functional.linear(mixed.reshape(1, -1), w_out)
            h = functional.rms_norm(x, x.shape[1:], second_gain, config.rms_norm_eps)
            gate, up = functional.linear(h, w_wide).chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * up, w_down)
        return x

    return run


def library_layers(llama: Any, tokens: Any) -> Layers:
    model = llama.source.model
    cache = model(tokens[None], use_cache=True).past_key_values

    def run(x: Any, start: int) -> Any:
        x = x[None]
        angles = tuple(table[None, start : start + 1].to(x.dtype) for table in llama.tables)
        for layer in model.layers:
            x = layer(x, position_embeddings=angles, cache=cache)
        cache.crop(-1)
        return x[0]

    return run


def time_layers(arguments: argparse.Namespace, dtype: str) -> str:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "examples/ops"))
    source = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=getattr(torch, dtype))
    depth = arguments.depth
    llama = importlib.import_module("llama").Llama(source, depth + 1)
    tokens = torch.randint(100, 10_000, (depth + 1,), generator=torch.Generator().manual_seed(0))
    rows = source.model.embed_tokens(tokens)
    llama.run_layers(rows[:depth], 0)
    contenders = {
        "planish": llama.run_layers,
        "lean": eager_layers(llama),
        "transformers": library_layers(llama, tokens[:depth]),
    }
    results = [run(rows[depth:], depth).float() for run in contenders.values()]
    error = max(float((result - results[0]).norm() / result.norm()) for result in results)
    if not error < (1e-3 if dtype == "float32" else 0.1):
        sys.exit(f"error: the results in {dtype} differ by {error:.2g}")
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for index in range(arguments.rounds):
        for name, run in list(contenders.items())[:: -1 if index % 2 else 1]:
            time.sleep(0.3)  # the others' threads stop spinning
            steps = timeit.repeat(lambda run=run: run(rows[depth:], depth), number=1, repeat=12)  # type: ignore[misc]
            seconds[name].append(median(steps))
    each = median(seconds["planish"]) / len(llama.weights) * 1e6
    gains = " | ".join(spread(ratios(seconds[peer], seconds["planish"])) for peer in ("transformers", "lean"))
    return f"| {dtype} | {each:.0f} | {gains} | {error:.1g} |"


def time_small_calls() -> str:
    x = torch.ones(4, 64, dtype=torch.float16)
    cases = {
        "add": (ops.Operation(ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_ADD)), [x, x]),
        "RMS norm": (ops.Operation(ops.RmsNormParam(ops.RmsNormParam.RmsNormType.RMS_NORM_NORM)), [x, x[0]]),
    }
    lines = ["| Call on f16 [4, 64] | PyTorch's tensors, µs | NumPy's, µs |", "|---|---|---|"]
    for name, (operation, tensors) in cases.items():
        names = [
            {"forward": operation.forward, "inputs": inputs} for inputs in (tensors, [each.numpy() for each in tensors])
        ]
        times = [
            median(timeit.repeat("forward(inputs)", number=10_000, repeat=9, globals=each)) * 100 for each in names
        ]
        lines.append(f"| {name} | {times[0]:.1f} | {times[1]:.1f} |")
    return "\n".join(lines)


def time_sparse_products(rounds: int) -> str:
    size = 8192
    dense = [torch.randint(-127, 128, (size, size), dtype=torch.int8) for _ in range(3)]  # more than the caches hold
    for weight in dense:
        weight.view(size, -1, 4)[:, :, 1:3] = 0
    forms = [[(weight, torch.zeros(1, dtype=torch.int8)) for weight in dense], list(map(ops.compress_sparse, dense))]
    operation = ops.Operation(ops.LinearSparseParam())
    bias, scales = torch.zeros(size, dtype=torch.int32), torch.full((size,), 1e-4)

    def products(x: Any, weights: list[tuple[Any, Any]]) -> Any:
        return torch.cat([operation.forward([x, weight, bias, scales, places])[0] for weight, places in weights])

    lines = [f"| Rows | 2:4 against dense, {size} x {size} |", "|---|---|"]
    for rows in (1, 64):
        x = torch.randint(-127, 128, (rows, size), dtype=torch.int8)
        if not torch.equal(*(products(x, form) for form in forms)):
            sys.exit("error: the sparse product differs from the dense one")
        times = [[timeit.timeit(partial(products, x, form), number=2) for form in forms] for _ in range(rounds)]
        lines.append(f"| {rows} | {spread([slow / fast for slow, fast in times])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--depth", type=int, default=128, help="tokens in the cache")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(time_small_calls(), time_sparse_products(arguments.rounds), sep="\n\n", end="\n\n")
    print(
        "| Type | µs a layer | Against transformers' layer | Against a lean one | Relative difference |\n"
        "|---|---|---|---|---|"
    )
    with torch.inference_mode():
        for dtype in ("bfloat16", "float16", "float32"):
            print(time_layers(arguments, dtype), flush=True)


if __name__ == "__main__":
    main()
