"""Result files for the tests of `report`. Every figure is invented, and the machine's name says so."""

import json
import math

MACHINE = {"cpu": "Invented CPU", "instruction_set": "avx2", "threads": 8, "memory_bytes": 32e9, "system": "Linux"}


def header(kind):
    stamp = {"format": f"planish.{kind}", "version": 1, "planish": "0.1.0", "date": "2000-01-01T00:00:00Z"}
    return stamp | {"machine": MACHINE}


def case(model, throughput, backend="cpu", batch=1, **fields):
    p50 = 1000 * batch / throughput
    return {
        "model": model,
        "backend": backend,
        "batch": batch,
        "bytes": 100e6,
        "latency_ms": {"p50": p50, "p95": 1.1 * p50, "p99": 1.2 * p50},
        "spread": 0.02,
        "throughput": throughput,
        "throughput_unit": "samples/s",
    } | fields


def failed(model, backend, error, batch=1):
    return {"model": model, "backend": backend, "batch": batch, "error": error, "latency_ms": None, "throughput": None}


def bench(*cases, **fields):
    settings = {"seq_len": 128, "prompt_tokens": 512, "new_tokens": 64, "depth": 0, "warmup": 2, "iters": 20}
    shared = {"settings": settings, "reference": cases[0]["model"], "data": "invented samples", "results": list(cases)}
    return header("bench") | shared | fields


def evaluation(*results, **fields):
    return header("eval") | {"data": "invented labels", "backend": "cpu", "results": list(results)} | fields


def thirty_results(prefix="models/", language=False):
    """Five precisions on two back ends at three batch sizes. The fastest is badly damaged, and one case fails."""
    cases = []
    for precision, bits, speed, error, accuracy in [
        ("f32", 32, 1, 0, 0.924),
        ("f16", 16, 1.03, 0.001, 0.924),
        ("int8", 8.2, 2.7, 0.03, 0.921),
        ("int4", 4.6, 2.2, 0.14, 0.897),
        ("int2", 2.7, 3.2, 0.6, 0.61),
    ]:
        for backend, factor in [("cpu", 1), ("ort", 0.98 if bits > 9 else 0.8)]:
            for batch in (1, 8, 32):
                rate = 21 * speed * factor * (1 + 0.13 * math.log2(batch))
                size = int(bits * 13.7e6)
                fields = {"precision": precision, "bytes": size, "peak_rss_bytes": size / factor + 60e6 + 4e6 * batch}
                fields |= {"load_ms": size / 1e6, "count": 872, "notes": ["exported first"] if backend == "ort" else []}
                if language:
                    fields |= {"throughput_unit": "tokens/s", "prompt_tokens_per_s": 900 * speed * factor}
                    fields |= {"first_token_ms": 570 / speed, "kl": error, "kl_stderr": error / 20}
                else:
                    fields |= {"relative_error": error, "accuracy": accuracy, "accuracy_stderr": 0.009}
                cases.append(case(f"{prefix}net-{precision}.onnx", rate, backend, batch, **fields))
    cases[-1] = failed(cases[-1]["model"], "ort", "out of memory", 32)
    return bench(*cases, versions={"onnxruntime": "1.0"})


def quantization(layer_count, **fields):
    types = [("int4", 4.3, 0.09), ("int4", 4.3, 0.1), ("int6", 6.3, 0.02), ("int5", 5.3, 0.05), ("f16", 16, None)]
    layers = [
        {"name": f"blocks.{index}.weight", "type": name, "weights": 65536 * (1 + index % 3), "bits": bits}
        | {"error": error and error * (1 + 0.3 * math.sin(index))}
        for index in range(layer_count)
        for name, bits, error in [types[index * index % 13 % 4 if index else 4]]
    ]
    source = {"source": "invented/talker", "source_bytes": 540e6, "source_precision": "f32"}
    source |= {"source_bits_per_weight": 32, "source_decode_tokens_per_s": 40, "source_prompt_tokens_per_s": 500}
    result = {"output": "talker.planish", "bytes": 80e6, "precision": "int4+int6", "bits_per_weight": 4.75}
    result |= {"decode_tokens_per_s": 160, "prompt_tokens_per_s": 900, "latency_ms": 0, "source_latency_ms": 0}
    scores = {"kl": 0.05, "kl_stderr": 0.002, "top1_agreement": 0.84, "top1_agreement_stderr": 0.004, "count": 8000}
    scores |= {"verdict": "close to the source: small changes in wording", "data": "invented text", "backend": "cpu"}
    return header("quantize") | source | result | scores | {"layers": layers} | fields


def save(folder, documents):
    paths = [folder / f"results-{index}.json" for index in range(len(documents))]
    for path, document in zip(paths, documents, strict=True):
        path.write_text(json.dumps(document))
    return paths
