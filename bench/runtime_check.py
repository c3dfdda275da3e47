"""Sets what `planish bench --backend ort` reports beside a plain Python timing loop, in turns."""

import argparse
import os
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

from common import run_json


def plain_loop(model: Path, batch: int, args: argparse.Namespace) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(model, options)
    ids = np.random.default_rng(1).integers(1000, 20000, (batch, 128))
    usual = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    feed = {port.name: usual[port.name] for port in session.get_inputs()}
    times = []
    for _ in range(1 + args.iters):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def through_planish(model: Path, batch: int, args: argparse.Namespace) -> float:
    how = ["--backend", "ort", "--threads", args.threads, "--rounds", 1, "--iters", args.iters, "--json"]
    return float(
        run_json(args.planish, "bench", model, "--batch-sizes", batch, *how)["results"][0]["latency_ms"]["p50"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="text encoders as ONNX")
    parser.add_argument("--planish", default="planish")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--iters", type=int, default=15)
    args = parser.parse_args()
    os.environ["PLANISH_ONNXRUNTIME"] = str(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")))
    for model in args.models:
        for batch in args.batch_sizes:
            turns = [(through_planish(model, batch, args), plain_loop(model, batch, args)) for _ in range(args.rounds)]
            ours, plain = (statistics.median(times) for times in zip(*turns, strict=True))
            print(
                f"{model.name}, batch {batch}: bench {ours:.1f} ms, plain loop {plain:.1f} ms, ratio {ours / plain:.3f}"
            )


if __name__ == "__main__":
    main()
